//! Making the body of a digest from the log, afresh for each attempt.
//!
//! First its events are found, judged and counted into a small [`Tally`]. That can take long, and needs no
//! slot. Only once the attempt has a slot are the few listed events read again for the body.

mod tally;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::sync::mpsc;

use self::tally::Sighting;
pub(crate) use self::tally::Tally;
use super::scheduler::{Attempted, Command};
use super::{Dispatcher, Found, Subscription, Unread};
use crate::access::{Guard, Outage, Requester, Selection, Verdict, left_to_hook};
use crate::catalog::{Access, MAX_LISTED};
use crate::fair::{CpuThrottle, Limiter};
use crate::protocol::{Event, Position};
use crate::store::{EndReason, Store, StoreError};
use crate::task::Tasks;

/// Events that are read and judged together. A tally that waits for the hook holds a little of each.
const CHUNK: usize = 64;
/// Questions that one tally has out at once.
const QUESTIONS: usize = 8;
/// The bytes that are parsed in one turn on the processor.
const TIME_SLICE: usize = 32 << 10;
/// Filters that cost more than this, for an event of 1 KiB, are tried where they delay no other reader.
const COSTLY: usize = 200;

/// A request to have the log read for a digest whose matches are not remembered.
#[derive(Debug)]
pub(crate) struct DigestRead {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) unread: Unread,
    /// It takes the first page that has a match, or the last. `None` is a failure.
    pub(crate) reply: mpsc::UnboundedSender<Option<Found>>,
}

pub(super) struct Digester {
    store: Arc<dyn Store>,
    guard: Arc<Guard>,
    reads: Limiter,
    throttle: CpuThrottle,
}

/// One digest that is being counted.
pub(super) struct Counting<'a> {
    pub(super) dispatcher: &'a Dispatcher,
    pub(super) subscription: &'a Arc<Subscription>,
    pub(super) through: Position,
    /// If the lane remembers them.
    pub(super) matches: Option<Arc<[Position]>>,
    pub(super) requester: Requester,
}

impl Digester {
    pub(super) fn start(
        store: Arc<dyn Store>,
        guard: Arc<Guard>,
        reads: Limiter,
        tasks: &Tasks,
    ) -> Self {
        Self {
            store,
            guard,
            reads,
            throttle: CpuThrottle::start("the throttle of digests", tasks),
        }
    }

    /// `Err` is what has become of the delivery instead. It may be cancelled.
    pub(super) async fn tally(&self, counting: &Counting<'_>) -> Result<Tally, Attempted> {
        let Counting {
            subscription,
            through,
            ..
        } = *counting;
        let permit = self
            .reads
            .acquire(subscription.selection.caller.account().owner())
            .await;
        let digest = self.store.digest(subscription.key, through).await?;
        drop(permit);
        let event_type = &subscription.selection.event_type;
        let mut tally = Tally::new(digest.ok_or(Attempted::Trimmed)?, event_type.clone());

        // Unless each payload has a say, only the first event and the newest need be read.
        let (mut unread, mut unlisted) = (VecDeque::new(), 0);
        let mut after = tally.digest.first.previous();
        while after < through {
            let found = counting.next_matches(after).await?;
            after = found.reached;
            unread.extend(found.matches);
            if needs_payloads(&subscription.selection) {
                self.add(counting, &mut tally, &mut unread).await?;
            } else if unread.len() > 1 + MAX_LISTED {
                unlisted += unread.drain(1..unread.len() - MAX_LISTED).count();
            }
        }
        self.add(counting, &mut tally, &mut unread).await?;
        tally.add_unlisted(unlisted);
        tally.fit();
        if tally.is_empty() {
            return Err(Attempted::Withheld);
        }
        Ok(tally)
    }

    /// The digest as an event.
    pub(super) async fn assemble(
        &self,
        tally: &Tally,
        selection: &Selection,
    ) -> Result<Event, Attempted> {
        let (mut unread, mut entries) = (VecDeque::from(tally.listed()), Vec::new());
        while !unread.is_empty() {
            entries.extend(self.read_some(&mut unread).await?.iter().map(tally::entry));
        }
        let tenant = selection
            .event_type
            .tenant
            .as_ref()
            .and(selection.caller.account().tenant.clone());
        Ok(Event {
            tenant,
            ..tally.event(&entries)
        })
    }

    /// Reads and judges all of `unread`.
    async fn add(
        &self,
        counting: &Counting<'_>,
        tally: &mut Tally,
        unread: &mut VecDeque<Position>,
    ) -> Result<(), Attempted> {
        while !unread.is_empty() {
            let permit = self
                .reads
                .acquire(counting.subscription.selection.caller.account().owner())
                .await;
            let events = self.read_some(unread).await?;
            let sightings = self.look_at(&counting.subscription.selection, events).await;
            drop(permit);

            let resources = sightings.iter().filter_map(|(_, it)| it.clone()).collect();
            let verdicts = self.ask_hook(counting, resources).await?;
            for (sighting, resource) in sightings {
                match resource.map_or(Verdict::Visible, |resource| verdicts[&resource]) {
                    Verdict::Visible => tally.add(sighting),
                    Verdict::Hidden => tally.withhold(sighting.position),
                    Verdict::Revoked => {
                        let key = counting.subscription.key;
                        counting
                            .dispatcher
                            .update(|scheduler, _| scheduler.end_soon(key, EndReason::Revoked));
                        return Err(Attempted::Postponed);
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes at least one position off the front, and returns those of their events that are still kept.
    async fn read_some(&self, unread: &mut VecDeque<Position>) -> Result<Vec<Event>, StoreError> {
        let positions: Vec<_> = unread.iter().take(CHUNK).copied().collect();
        let last = positions.last().copied().unwrap_or(Position::MAX);
        let mut log_page = self.store.pick(positions).await?;
        let reached = log_page.reached(last);
        unread.drain(..unread.partition_point(|&position| position <= reached));
        log_page.events.retain(|event| !event.is_erased());
        Ok(log_page.events)
    }

    /// What is needed of each event, with the resource to ask the hook about if that has a say.
    async fn look_at(
        &self,
        selection: &Selection,
        events: Vec<Event>,
    ) -> Vec<(Sighting, Option<String>)> {
        let latest_by = selection.event_type.latest_by_fields();
        let (mut sightings, mut parsed) = (Vec::new(), 0);
        for event in events {
            if !needs_payloads(selection) {
                sightings.push((Sighting::of(&event, &Value::Null, latest_by), None));
                continue;
            }
            parsed += event.size();
            if parsed > TIME_SLICE {
                self.throttle.wait(std::mem::take(&mut parsed)).await;
            }
            let payload = event.payload();
            let resource = match left_to_hook(selection, &event, &payload) {
                ControlFlow::Continue(resource) => Some(resource),
                ControlFlow::Break(Verdict::Visible) => None,
                ControlFlow::Break(_) => continue,
            };
            sightings.push((Sighting::of(&event, &payload, latest_by), resource));
        }
        sightings
    }

    async fn ask_hook(
        &self,
        counting: &Counting<'_>,
        mut resources: Vec<String>,
    ) -> Result<HashMap<String, Verdict>, Outage> {
        resources.sort_unstable();
        resources.dedup();
        let (selection, mut verdicts) = (&counting.subscription.selection, Vec::new());
        for together in resources.chunks(QUESTIONS) {
            let mut questions = Vec::new();
            for resource in together {
                questions.push(
                    self.guard
                        .judge_resource(selection, resource, counting.requester),
                );
            }
            verdicts.extend(try_join_all(questions).await?);
        }
        Ok(resources.into_iter().zip(verdicts).collect())
    }
}

impl Counting<'_> {
    /// Some or all of the digest's matches after a position.
    async fn next_matches(&self, after: Position) -> Result<Found, Attempted> {
        if let Some(matches) = &self.matches {
            return Ok(Found {
                matches: matches.to_vec(),
                reached: self.through,
                ..Found::default()
            });
        }
        let key = self.subscription.key;
        if self.dispatcher.read(|it| it.get(key).is_none()) {
            return Err(Attempted::Postponed);
        }
        let (reply, mut replies) = mpsc::unbounded_channel();
        self.dispatcher.run(Command::ReadForDigest(DigestRead {
            subscription: self.subscription.clone(),
            unread: Unread {
                after,
                through: self.through,
                all_match: false,
                is_costly: self.subscription.selection.conditions.cost(1 << 10) > COSTLY,
            },
            reply,
        }));
        replies.recv().await.flatten().ok_or(Attempted::Postponed)
    }
}

fn needs_payloads(selection: &Selection) -> bool {
    let event_type = &selection.event_type;
    matches!(event_type.access, Access::Hook { .. }) || !event_type.latest_by_fields().is_empty()
}

impl From<StoreError> for Attempted {
    fn from(cause: StoreError) -> Self {
        tracing::error!(%cause, "cannot read the events of a digest");
        Self::Postponed
    }
}

impl From<Outage> for Attempted {
    fn from(_: Outage) -> Self {
        Self::Postponed
    }
}
