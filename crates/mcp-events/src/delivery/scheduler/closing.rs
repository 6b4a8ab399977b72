//! How a digest becomes a delivery. A checkpoint closes the digests that are due, and they may be sent once
//! that checkpoint is saved.

use std::time::Instant;

use super::Scheduler;
use super::queue::Queue;
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest};
use crate::time::{CLOCK_JUMP, Now, WallTime};

/// The most digests that one checkpoint closes, which comes to 5,000 a second. Each digest adds two rows to the
/// checkpoint, and publishers wait while a checkpoint is written.
const PER_CHECKPOINT: usize = 1000;

impl Scheduler {
    /// Makes the digests that a checkpoint closed ready to send, now that the store has them.
    pub(crate) fn checkpoint_saved(&mut self, checkpoint: &Checkpoint, now: Now) {
        for (key, digest) in &checkpoint.digests {
            if let Some(open) = self.queues.get_mut(*key) {
                open.queue.digest_saved(digest.through, now.steady);
                self.wake(*key, now);
            }
        }
    }

    /// Makes every digest find and count its events in the log again, since some of them may have been erased.
    pub(crate) fn recount_digests(&mut self) {
        for digests in self
            .queues
            .iter_mut()
            .filter_map(|(_, queue)| queue.digests.as_mut())
        {
            digests.forget_matches();
            digests.tally = None;
        }
    }

    /// The steady clock stops while a laptop sleeps. So after a sleep, this brings each daily digest forward to its time of day.
    fn allow_for_sleep(&mut self, now: Now) {
        let before = self.checkpointed_at.replace(now).unwrap_or(now);
        if now.wall.since(before.wall_at(now.steady)) <= CLOCK_JUMP {
            return;
        }
        let moved = self.queues.iter_mut().filter_map(|(key, queue)| {
            queue
                .digests
                .as_mut()?
                .keep_time_of_day(before, now)
                .then_some(key)
        });
        for key in Vec::from_iter(moved) {
            self.wake(key, now);
        }
    }

    pub(super) fn close_digests(&mut self, now: Now) {
        self.allow_for_sleep(now);
        for _ in 0..PER_CHECKPOINT {
            let Some(id) = self.closing.pop_front() else {
                return;
            };
            let Some((through, queue)) = self.routed(id.key).zip(self.queues.find(id)) else {
                continue;
            };
            if let Some(first) = queue.close_digest(through, now.steady) {
                let digest = Digest {
                    // The id starts with the time, so that new rows go at the end of the store's index.
                    id: format!(
                        "dig_{:012x}{:020x}",
                        now.wall.0,
                        self.random.u128(..1 << 80)
                    ),
                    first,
                    through,
                    closed_at: now.wall,
                    withheld: Vec::new(),
                };
                self.unsaved.digests.push((id.key, digest));
            }
            self.wake(id.key, now);
        }
    }
}

/// A queue's methods for digests. They do nothing if the subscription is to single events.
impl Queue {
    /// Moves the queue's untried matches into the open digest, and opens a digest if needed. `stored_at` is when the
    /// first of those events was stored.
    pub(super) fn gather(&mut self, routed: Position, stored_at: WallTime, now: Now) {
        if self.subscription.is_paused() {
            return;
        }
        let (Some(digests), untried) = (&mut self.digests, &mut self.backlog.untried) else {
            return;
        };
        while let Some(position) = untried.pop_oldest() {
            digests.add(position, stored_at, now);
        }
        // Any match in the unread range belongs to the open digest too, so the range need not be read now. The digest
        // finds its events in the log when it is sent.
        if digests.is_open() && untried.is_behind() {
            digests.forget_matches();
            untried.drop_through(routed);
        }
    }

    /// Returns when the open digest may close. A digest keeps collecting events until it could be sent, so this is
    /// `None` while the queue is held back or has an attempt under way.
    pub(super) fn closing_time(&self) -> Option<Instant> {
        let due = self.digests.as_ref()?.closing_time()?;
        if self.is_held_back() || self.in_flight.under_way() > 0 {
            return None;
        }
        self.concurrency.not_before(false).max(Some(due))
    }

    /// Returns true if the queue should now be added to the scheduler's `closing` list. That happens once each time
    /// that its digest falls due.
    pub(super) fn joins_closing_line(&mut self, now: Instant) -> bool {
        let may_close = self.may_close(now);
        let digests = self.digests.as_mut().filter(|_| may_close);
        digests.is_some_and(|digests| !std::mem::replace(&mut digests.is_in_line, true))
    }

    /// Closes the open digest at `through` if it is still due, and returns its first position.
    fn close_digest(&mut self, through: Position, now: Instant) -> Option<Position> {
        let may_close = self.may_close(now);
        let digests = self.digests.as_mut()?;
        digests.is_in_line = false;
        if !may_close {
            return None;
        }
        if self.backlog.untried.drop_through(through) {
            digests.forget_matches();
        }
        let first = digests.close(through, now)?;
        self.backlog.hold(through);
        Some(first)
    }

    fn digest_saved(&mut self, through: Position, now: Instant) {
        if self.digests.as_mut().is_some_and(|it| it.saved(through)) {
            self.in_flight.offered(now);
            self.backlog.retry(through, 0, now);
        }
    }

    fn may_close(&self, now: Instant) -> bool {
        self.closing_time().is_some_and(|time| time <= now) && self.wanted_attempt(now).is_none()
    }
}
