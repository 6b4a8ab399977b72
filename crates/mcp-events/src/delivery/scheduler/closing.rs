//! How a digest becomes a delivery. A checkpoint closes those that are due, and they may be sent once it is saved.

use std::time::Instant;

use super::Scheduler;
use super::queue::Queue;
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest};
use crate::time::{Now, WallTime};

/// Each is two rows in the checkpoint, which publishers wait behind. This is 5,000 a second.
const PER_CHECKPOINT: usize = 1000;

impl Scheduler {
    /// Lets the digests of a checkpoint go out.
    pub(crate) fn checkpoint_saved(&mut self, checkpoint: &Checkpoint, now: Now) {
        for (key, digest) in &checkpoint.digests {
            if let Some(open) = self.queues.get_mut(*key) {
                open.queue.digest_saved(digest.through, now.steady);
                self.wake(*key, now);
            }
        }
    }

    /// Has each digest find its events in the log again, since some may have been erased.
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

    pub(super) fn close_digests(&mut self, now: Now) {
        for _ in 0..PER_CHECKPOINT {
            let Some(id) = self.closing.pop_front() else {
                return;
            };
            let Some((through, queue)) = self.routed(id.key).zip(self.queues.find(id)) else {
                continue;
            };
            if let Some(first) = queue.close_digest(through, now.steady) {
                let digest = Digest {
                    // Time comes first so that the store's index grows at one end.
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

/// These do nothing for a lane of single events.
impl Queue {
    /// Moves its untried matches into the open digest. The first of them was stored at `stored_at`.
    pub(super) fn gather(&mut self, routed: Position, stored_at: WallTime, now: Now) {
        let (Some(digests), untried) = (&mut self.digests, &mut self.backlog.untried) else {
            return;
        };
        while let Some(position) = untried.pop_oldest() {
            digests.add(position, stored_at, now);
        }
        // Whatever else has been routed belongs to that digest too, so it need not be read now.
        if digests.is_open() && untried.is_behind() {
            digests.forget_matches();
            untried.drop_through(routed);
        }
    }

    /// A digest goes on collecting until it could be sent.
    pub(super) fn closing_time(&self) -> Option<Instant> {
        let due = self.digests.as_ref()?.closing_time()?;
        if self.endpoint_health.is_suspended() || self.in_flight.under_way() > 0 {
            return None;
        }
        self.concurrency.not_before(false).max(Some(due))
    }

    /// True once for each time that its digest falls due.
    pub(super) fn joins_closing_line(&mut self, now: Instant) -> bool {
        let may_close = self.may_close(now);
        let digests = self.digests.as_mut().filter(|_| may_close);
        digests.is_some_and(|digests| !std::mem::replace(&mut digests.is_in_line, true))
    }

    /// Returns the digest's first position, if it is still due.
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
