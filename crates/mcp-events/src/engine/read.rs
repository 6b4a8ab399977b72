//! Reads the log for a caller: resolves cursors, answers polls, and gets single events.

use std::time::Duration;

use serde_json::Value;

use super::Engine;
use crate::access::{Caller, Requester, Selection, Verdict};
use crate::catalog::Access;
use crate::fair::Permit;
use crate::protocol::{Error, Event, Mode, Position, safe_event_id};
use crate::store::{Partition, Scan, Scope};
use crate::time::WallTime;
use crate::watches::Holder;

/// The most events that one request looks at, however few of them match.
const SCAN: usize = 2000;
/// Once a request has taken this long, for example because the hook is slow, it answers with the events that it has.
pub(super) const TIME_BUDGET: Duration = Duration::from_secs(5);

/// Where a client wants to begin.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resume {
    /// `None` means to start from now.
    pub(crate) cursor: Option<String>,
    pub(crate) max_age: Option<Duration>,
    /// For a poll with no cursor, the time of receipt to start from in place of now.
    pub(crate) since: Option<WallTime>,
}

#[derive(Debug)]
pub(crate) struct Poll {
    pub(crate) events: Vec<Event>,
    pub(crate) cursor: Option<String>,
    pub(crate) truncated: bool,
    pub(crate) has_more: bool,
}

impl Scope {
    /// Returns the part of the log that holds every event that these selections can match.
    pub(super) fn of<'a>(selections: impl IntoIterator<Item = &'a Selection>) -> Self {
        let partitions = selections.into_iter().flat_map(|selection| {
            let tenant = selection.caller.account().tenant.clone();
            Partition::visible_to(tenant, selection.event_type.published_name())
        });
        Self::Partitions(partitions.collect())
    }
}

impl Engine {
    /// Returns the position after which to begin reading, and whether starting there may skip events that the
    /// client asked for.
    pub(super) async fn locate(
        &self,
        selection: &Selection,
        resume: &Resume,
    ) -> Result<(Position, bool), Error> {
        // Without a cursor no event is read, so the request need not wait for its turn.
        let _permit = match resume.cursor {
            Some(_) => Some(self.reads.acquire(selection.caller.account().owner()).await),
            None => None,
        };
        self.locate_with_permit(selection, resume).await
    }

    /// Like [`locate`](Self::locate), for a caller that holds a permit to read.
    async fn locate_with_permit(
        &self,
        selection: &Selection,
        resume: &Resume,
    ) -> Result<(Position, bool), Error> {
        let head = self.store.latest().await?;
        if let Some(since) = resume.since {
            let start = self.store.position_before(since).await?.min(head);
            let nothing = Scan::forward(Scope::of([selection]), start, start, SCAN);
            let trimmed = self.store.read(nothing).await?.trimmed;
            // If no older event is left, retention may have removed some that were received since that time.
            return Ok((start, start <= trimmed && trimmed > Position::default()));
        }
        let Some(cursor) = resume
            .cursor
            .as_ref()
            .filter(|_| selection.event_type.replay)
        else {
            return Ok((head, false));
        };
        let Some(place) = self.keys.place(cursor).filter(|it| it.position <= head) else {
            return Ok((head, true));
        };
        let asked = place.position;
        let oldest = resume
            .max_age
            .map_or(WallTime::EPOCH, |age| WallTime::now() - age);
        let floor = self.store.position_before(oldest).await?.min(head);
        if floor <= asked {
            return Ok((asked, place.is_lost));
        }
        let passed = self
            .store
            .read(Scan::forward(Scope::of([selection]), asked, floor, SCAN))
            .await?;
        // Filters must not run on events that the hook might hide, or `truncated` would reveal their contents.
        let is_hooked = matches!(selection.event_type.access, Access::Hook { .. });
        let missed = passed
            .events
            .iter()
            .any(|event| is_hooked || selection.matches(event, &event.payload()));
        Ok((
            floor,
            place.is_lost || missed || passed.cut || passed.trimmed > asked,
        ))
    }

    pub(crate) async fn poll(
        &self,
        caller: &Caller,
        (name, arguments): (&str, &Value),
        resume: &Resume,
        limit: usize,
    ) -> Result<Poll, Error> {
        let selection = self.select(caller, name, Some(arguments))?;
        if !selection.event_type.modes().contains(&Mode::Poll) {
            return Err(Error::UnsupportedMode("poll".into()));
        }
        if let Some(poller) = self.routing.consumers.owed_refusal(&selection) {
            self.peers.told(poller).await?;
            // A revocation is not a ban, and a poll with no cursor starts afresh.
            if resume.cursor.is_some() {
                return Err(Error::REVOKED);
            }
        }
        self.guard.admit(&selection).await?;
        let hold = self
            .watches
            .prepare(&selection, Holder::Poller, resume.cursor.is_some())
            .await?;
        let mut permit = Some(self.reads.acquire(caller.account().owner()).await);
        let (start, skipped) = self.locate_with_permit(&selection, resume).await?;
        if let Some(hold) = hold {
            self.watches.hold(hold).await?;
        }
        // `locate` has just refreshed the store's head, so the watched value is recent enough.
        let head = if resume.cursor.is_some() {
            start.max(*self.store.head().borrow())
        } else {
            start
        };
        let page = self
            .store
            .read(Scan::forward(Scope::of([&selection]), start, head, SCAN))
            .await?;
        let (truncated, mut reached) = (skipped || page.trimmed > start, page.reached(head));

        let began = std::time::Instant::now();
        let mut events = Vec::new();
        for event in page.events {
            let is_visible = self.is_visible(&selection, &event, &mut permit).await?;
            if is_visible && events.len() == limit {
                reached = event.position.previous();
                break;
            }
            let position = event.position;
            events.extend(is_visible.then_some(event));
            if began.elapsed() > TIME_BUDGET {
                reached = position;
                break;
            }
        }
        // A poll with `since` only asks for a cursor, which may be for a stream.
        if resume.since.is_none() {
            let (from, now) = ((start, resume.cursor.is_some()), WallTime::now());
            let record = self
                .routing
                .consumers
                .begin(&selection, Mode::Poll, from, now);
            let mut record = record.lock();
            record.read(start, reached);
            if let Some(last) = events.last() {
                record.gave(&last.id, events.len(), now);
            }
        }
        Ok(Poll {
            events,
            cursor: self.cursor(&selection, reached),
            truncated,
            has_more: reached < head,
        })
    }

    /// Returns an event with its record. Returns `None` both if the event does not exist and if the
    /// caller may not see it.
    pub(crate) async fn get(
        &self,
        caller: &Caller,
        name: &str,
        id: &str,
    ) -> Result<Option<(Event, Option<String>)>, Error> {
        let Ok(selection) = self.select(caller, name, None) else {
            return Ok(None);
        };
        let (name, id) = (
            selection.event_type.published_name(),
            safe_event_id(id.into()),
        );
        let mut permit = Some(self.reads.acquire(caller.account().owner()).await);
        let Some((event, record)) = self
            .store
            .find(name, &id, caller.account().tenant.as_ref())
            .await?
        else {
            return Ok(None);
        };
        Ok(self
            .is_visible(&selection, &event, &mut permit)
            .await?
            .then_some((event, record)))
    }

    /// Applies the visibility rule to an event. If the hook must be asked, this first releases the read permit, so that
    /// a slow hook holds up no other reader.
    pub(super) async fn judge(
        &self,
        selection: &Selection,
        event: &Event,
        permit: &mut Option<Permit>,
    ) -> Result<Verdict, Error> {
        if let Some(verdict) = self.guard.known_verdict(selection, event, false) {
            return Ok(verdict);
        }
        *permit = None;
        Ok(self
            .guard
            .judge(selection, event, Requester::Reader)
            .await?)
    }

    async fn is_visible(
        &self,
        selection: &Selection,
        event: &Event,
        permit: &mut Option<Permit>,
    ) -> Result<bool, Error> {
        match self.judge(selection, event, permit).await? {
            Verdict::Visible => Ok(true),
            Verdict::Hidden => Ok(false),
            Verdict::Revoked => Err(Error::REVOKED),
        }
    }
}
