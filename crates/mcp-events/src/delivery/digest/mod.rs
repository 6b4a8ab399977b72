//! Builds the body of a digest from the log, again for each attempt.
//!
//! First the digest's events are found, checked against the visibility rule, and counted into a small [`Tally`]. That
//! can take long, and needs no slot. Once the attempt has a slot, the few events that the digest lists are read again
//! to make the body.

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
use crate::store::{Store, StoreError};
use crate::task::Tasks;

/// How many events are read and judged together. While a tally waits for the hook, it keeps a small record of each.
const CHUNK: usize = 64;
/// The most questions that one tally asks the hook at once.
const QUESTIONS: usize = 8;
/// How many bytes are parsed in one time slice of the CPU throttle.
const TIME_SLICE: usize = 32 << 10;
/// A selection whose filters cost more than this for an event of 1 KiB is read as a costly reader, so that it delays
/// no other reader.
const COSTLY: usize = 200;

/// A request to search the log for a digest's events, when the subscription's queue does not remember their positions.
#[derive(Debug)]
pub(crate) struct DigestRead {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) unread: Unread,
    /// Receives the first page that has a match, or else the last page. `None` means that the read failed.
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
    /// The positions of the digest's events, if the subscription's queue remembers them.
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

    /// Finds, judges and counts a digest's events. `Err` holds the outcome to report if the digest cannot be sent now.
    /// The future is safe to cancel.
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

        // Unless the hook or `latest_by` needs each payload, only the first event and the newest few are read. The
        // events between them are only counted.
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

    /// Reads the events that the tally lists, and returns the digest as an event that can be sent.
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

    /// Reads and judges the events at all the `unread` positions, and adds them to the tally.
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
                            .update(|scheduler, _| scheduler.refused(key));
                        return Err(Attempted::Postponed);
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes at least one position off the front of `unread`, and returns the events at the positions taken. Events
    /// that were erased or removed by retention are left out.
    async fn read_some(&self, unread: &mut VecDeque<Position>) -> Result<Vec<Event>, StoreError> {
        let positions: Vec<_> = unread.iter().take(CHUNK).copied().collect();
        let last = positions.last().copied().unwrap_or(Position::MAX);
        let mut log_page = self.store.pick(positions).await?;
        let reached = log_page.reached(last);
        unread.drain(..unread.partition_point(|&position| position <= reached));
        log_page.events.retain(|event| !event.is_erased());
        Ok(log_page.events)
    }

    /// Returns what the tally needs of each event, with the resource to ask the hook about if the hook must decide. An
    /// event that is hidden without asking the hook is left out.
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
    /// Returns some or all of the digest's matches after a position.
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
