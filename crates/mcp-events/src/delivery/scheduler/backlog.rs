//! The deliveries that a subscription's queue has yet to settle, in bounded memory.
//!
//! Untried deliveries that do not fit stay in the log, and are read again later. Retries that do not fit are spilled:
//! they move to the store, and are reloaded when they are nearly due. So however many events keep failing, there is
//! room to begin a new delivery.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::delivery::{Found, Matches};
use crate::protocol::Position;
use crate::store::{QueueRecord, Retry, Spill, SpillPage};
use crate::time::{Now, WallTime};

/// How many retries stay in memory, and so in the queue's saved record, no matter when they are due.
const KEPT: usize = 256;
/// How many retries stay in memory if they are due within [`SOON`]. It is also the most spilled retries that one read
/// reloads. At five reads a second, that is more than one callback can take.
const KEPT_IF_SOON: usize = 1024;
/// A spilled retry is reloaded once it is due within this time. Spilled retries are read only after a checkpoint, so
/// this is several times the interval between checkpoints.
const SOON: Duration = Duration::from_secs(1);
/// No new delivery begins while `begun` holds this many. Only checkpoints spill retries, so this is what bounds memory
/// while checkpoints are failing.
const MAX_BEGUN: usize = 8192;
/// The most positions in `ahead`. At this limit, no more deliveries begin out of order.
const MAX_AHEAD: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    pub(super) untried: Matches,
    /// Unsettled deliveries that have been tried or are being tried, except for spilled retries.
    begun: BTreeMap<Position, Begun>,
    /// The deliveries in `begun` that wait for a retry, ordered by when they are due.
    retries: BTreeSet<(Instant, Position)>,
    /// The deliveries in `begun` that wait only for a slot, each with the time at which the hook allowed it
    /// or its digest was counted.
    cleared: VecDeque<(Position, Instant)>,
    /// Positions that were begun while earlier positions were still untried. A read of the log must skip them, or they
    /// would be delivered twice.
    ahead: BTreeSet<Position>,
    /// A summary of the spilled retries, if there are any, and when the earliest of them is due.
    spill: Option<(Spill, Instant)>,
    /// Whether `spill` may be inexact, because retention removed some spilled retries or a checkpoint failed. The next
    /// read of the spilled retries corrects it.
    is_spill_stale: bool,
}

#[derive(Debug, Default)]
struct Begun {
    attempts: u32,
    /// When the retry is due. `None` unless the delivery is in `retries`.
    due: Option<Instant>,
}

/// Where a queue's next delivery comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pick {
    Cleared,
    Retry,
    Oldest,
    Newest,
}

/// A delivery that has been picked for an attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PickedDelivery {
    pub(crate) position: Position,
    /// Attempts made before this one.
    pub(crate) spent: u32,
    /// When the hook allowed the delivery or its digest was counted, if that has already happened for this attempt.
    pub(crate) cleared_at: Option<Instant>,
}

impl Backlog {
    /// Rebuilds a backlog from its saved record. The retries' waits count from `clock`, and are capped at `longest`.
    pub(super) fn restore(
        record: &QueueRecord,
        routed: Position,
        longest: Duration,
        clock: Now,
    ) -> Self {
        let mut backlog = Self {
            untried: Matches::between(record.resume_after.unwrap_or(routed), routed),
            ahead: record.ahead.iter().copied().collect(),
            spill: record
                .spill
                .map(|spill| (spill, clock.deadline(spill.next_due, longest))),
            ..Self::default()
        };
        for retry in &record.pending {
            backlog.retry(
                retry.position,
                retry.attempts,
                clock.deadline(retry.due, longest),
            );
        }
        backlog
    }

    /// Returns a queue record with the backlog's fields filled in. An in-flight attempt is saved as due at once.
    pub(super) fn record(&self, routed: Position, clock: Now) -> QueueRecord {
        let retry = |(&position, begun): (&Position, &Begun)| Retry {
            position,
            attempts: begun.attempts,
            due: begun.due.map_or(clock.wall, |due| clock.wall_at(due)),
        };
        let spill = self.spill.map(|(spill, _)| spill);
        QueueRecord {
            resume_after: self.untried.resume_after().or(spill.map(|_| routed)),
            pending: self.begun.iter().map(retry).collect(),
            ahead: self.ahead.iter().copied().collect(),
            spill,
            ..QueueRecord::default()
        }
    }

    /// Returns the position through which every delivery is settled, or `None` if nothing is unsettled.
    pub(super) fn watermark(&self) -> Option<Position> {
        let begun = self
            .begun
            .first_key_value()
            .map(|(position, _)| position.previous());
        let spilled = self.spill.map(|(spill, _)| spill.lowest.previous());
        [begun, spilled, self.untried.resume_after()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The position before the first delivery that has had no attempt.
    pub(super) fn before_unattempted(&self) -> Option<Position> {
        let begun = self.begun.iter().find(|(_, begun)| begun.attempts == 0);
        let begun = begun.map(|(position, _)| position.previous());
        begun.into_iter().chain(self.untried.resume_after()).min()
    }

    pub(super) fn has(&self, pick: Pick, now: Instant) -> bool {
        let has_room = self.begun.len() < MAX_BEGUN;
        match pick {
            Pick::Cleared => !self.cleared.is_empty(),
            Pick::Retry => self.next_retry().is_some_and(|due| due <= now),
            Pick::Oldest => has_room && self.untried.oldest().is_some(),
            Pick::Newest => has_room && self.untried.has_newest() && self.ahead.len() < MAX_AHEAD,
        }
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|&(due, _)| due)
    }

    pub(super) fn begin(&mut self, pick: Pick) -> Option<PickedDelivery> {
        let (position, cleared_at) = match pick {
            Pick::Cleared => self
                .cleared
                .pop_front()
                .map(|(position, at)| (position, Some(at)))?,
            Pick::Retry => (self.retries.pop_first()?.1, None),
            Pick::Oldest => (self.untried.pop_oldest()?, None),
            Pick::Newest => (self.untried.pop_newest()?, None),
        };
        if pick == Pick::Newest {
            self.ahead.insert(position);
        }
        self.forget_passed();
        let begun = self.begun.entry(position).or_default();
        begun.due = None;
        Some(PickedDelivery {
            position,
            spent: begun.attempts,
            cleared_at,
        })
    }

    /// Adds a delivery that counts as unsettled, but is not tried until it is passed to [`retry`](Self::retry).
    pub(super) fn hold(&mut self, position: Position) {
        self.begun.insert(position, Begun::default());
    }

    pub(super) fn clear(&mut self, position: Position, now: Instant) {
        self.cleared.push_back((position, now));
    }

    pub(super) fn retry(&mut self, position: Position, attempts: u32, due: Instant) {
        self.begun.insert(
            position,
            Begun {
                attempts,
                due: Some(due),
            },
        );
        self.retries.insert((due, position));
    }

    pub(super) fn settle(&mut self, position: Position) {
        self.begun.remove(&position);
    }

    /// Schedules a delivery that was given up, with its count of attempts reset. Returns false if the delivery is
    /// already waiting, or there is no room.
    pub(super) fn resend(&mut self, position: Position, due: Instant) -> bool {
        let is_untried = self
            .untried
            .resume_after()
            .is_some_and(|after| position > after)
            && !self.ahead.contains(&position);
        let is_taken =
            self.begun.len() < KEPT_IF_SOON && !self.begun.contains_key(&position) && !is_untried;
        if is_taken {
            self.retry(position, 0, due);
        }
        is_taken
    }

    pub(super) fn delay_retries(&mut self, by: Duration) {
        for (due, position) in std::mem::take(&mut self.retries) {
            self.retry(position, self.begun[&position].attempts, due + by);
        }
    }

    pub(super) fn catch_up(&mut self, found: &Found) {
        let new = found
            .matches
            .iter()
            .copied()
            .filter(|position| !self.ahead.contains(position));
        self.untried.catch_up(new, found.reached);
        self.forget_passed();
    }

    /// Drops the positions through `trimmed`, which retention has removed. Deliveries that are in flight or cleared
    /// stay. Returns true if an undelivered event may have been dropped.
    pub(super) fn drop_through(&mut self, trimmed: Position) -> bool {
        let mut lost = self.untried.drop_through(trimmed);
        for (position, begun) in self
            .begun
            .extract_if(..=trimmed, |_, begun| begun.due.is_some())
        {
            lost |= begun
                .due
                .is_some_and(|due| self.retries.remove(&(due, position)));
        }
        if let Some((spill, _)) = self
            .spill
            .as_mut()
            .filter(|(spill, _)| spill.lowest <= trimmed)
        {
            spill.lowest = trimmed.next();
            self.is_spill_stale = true;
            lost = true;
        }
        self.forget_passed();
        lost
    }

    /// Removes the retries that do not fit in memory, latest due first, and returns them for a checkpoint to store.
    pub(super) fn spill_retries(&mut self, clock: Now) -> Vec<Retry> {
        let mut spilled = Vec::new();
        while let Some(&(due, position)) = self.retries.last() {
            let kept = if due <= clock.steady + SOON {
                KEPT_IF_SOON
            } else {
                KEPT
            };
            if self.retries.len() <= kept {
                break;
            }
            self.retries.pop_last();
            let attempts = self
                .begun
                .remove(&position)
                .map_or(0, |begun| begun.attempts);
            let retry = Retry {
                position,
                attempts,
                due: clock.wall_at(due),
            };
            let first = (
                Spill {
                    lowest: position,
                    next_due: retry.due,
                },
                due,
            );
            let (spill, deadline) = self.spill.get_or_insert(first);
            spill.lowest = spill.lowest.min(position);
            spill.next_due = spill.next_due.min(retry.due);
            *deadline = due.min(*deadline);
            spilled.push(retry);
        }
        spilled
    }

    /// Returns how many spilled retries to reload now, and the time by which they must be due. `None` if no read is
    /// needed. A count of 0 asks for a read that only corrects a stale `spill`.
    pub(super) fn wanted_from_spill(&self, now: Now) -> Option<(usize, WallTime)> {
        let (spill, deadline) = self.spill?;
        let soon = now + SOON;
        let is_running_low = || {
            self.retries
                .iter()
                .nth(KEPT_IF_SOON / 2)
                .is_none_or(|&(due, _)| due > soon.steady)
        };
        if deadline <= soon.steady && is_running_low() {
            // If the wall clock has been set back, the stored due times look further off than they are. So the query
            // always reaches past the earliest of them.
            return Some((KEPT_IF_SOON, soon.wall.max(spill.next_due + SOON)));
        }
        self.is_spill_stale.then_some((0, now.wall))
    }

    /// Takes spilled retries back into memory. `longest` caps the wait for the retries that remain in the store.
    pub(super) fn reload_spilled(&mut self, page: &SpillPage, longest: Duration, now: Now) {
        self.take_back(&page.retries, SOON, now);
        self.spill = page
            .rest
            .map(|spill| (spill, now.deadline(spill.next_due, longest)));
        self.is_spill_stale = false;
    }

    /// Takes back into memory the retries that a failed checkpoint was to spill, since the store may not have them.
    pub(super) fn spilling_failed(&mut self, retries: &[Retry], longest: Duration, clock: Now) {
        self.take_back(retries, longest, clock);
        self.is_spill_stale = true;
    }

    pub(super) fn has_spill(&self) -> bool {
        self.spill.is_some()
    }

    pub(super) fn is_spill_stale(&self) -> bool {
        self.is_spill_stale
    }

    fn take_back(&mut self, retries: &[Retry], longest: Duration, clock: Now) {
        for retry in retries {
            if !self.begun.contains_key(&retry.position) {
                self.retry(
                    retry.position,
                    retry.attempts,
                    clock.deadline(retry.due, longest),
                );
            }
        }
    }

    fn forget_passed(&mut self) {
        while let Some(&first) = self.ahead.first()
            && self
                .untried
                .resume_after()
                .is_none_or(|after| first <= after)
        {
            self.ahead.pop_first();
        }
    }
}
