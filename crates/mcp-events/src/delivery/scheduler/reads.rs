//! How matching positions reach the queues: from the router, or from reads of the log for a queue that is behind.

use std::sync::Arc;

use super::queues::QueueId;
use super::{Command, Scheduler};
use crate::delivery::{Found, Subscription, Unread};
use crate::protocol::Position;
use crate::store::Key;
use crate::time::{Now, WallTime};

/// A queue's request to read a range of the log.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) unread: Unread,
    pub(super) queue: QueueId,
}

impl Scheduler {
    /// Offers the event at `position` to the subscriptions that it matched, and advances the shards past it. A shard
    /// ignores the event unless it is the next one for that shard. Returns how many queues will need the event soon.
    pub(crate) fn route(
        &mut self,
        position: Position,
        stored_at: WallTime,
        matched: impl IntoIterator<Item = Key>,
        now: Now,
    ) -> usize {
        let mut wanted = 0;
        for key in matched {
            let is_next = self.shards.position(key) == Some(position.previous());
            let Some(entry) = self
                .entries
                .get(&key)
                .filter(|it| is_next && position > it.subscription.start)
            else {
                continue;
            };
            let queue = &mut self
                .queues
                .open(&entry.subscription, entry.reputation())
                .queue;
            match &mut queue.digests {
                None => wanted += usize::from(queue.offer(position, now.steady)),
                // Adding to an open digest changes neither the queue's record nor its timer, so skip `wake`.
                Some(digests) if digests.is_open() => {
                    digests.add(position, stored_at, now);
                    continue;
                }
                Some(_) => {
                    queue.offer(position, now.steady);
                    queue.gather(position, stored_at, now);
                }
            }
            self.wake(key, now);
        }
        self.shards.advance(position);
        wanted
    }

    /// Throttles a subscription: the router offers it no more matches, so its queue reads the log instead.
    pub(crate) fn throttle(&mut self, key: Key, now: Now) {
        if let Some((routed, open)) = self.routed(key).zip(self.open_queue(key)) {
            open.queue.backlog.untried.throttle(routed);
            self.wake(key, now);
        }
    }

    /// Gives a queue the matches that its read found in one page of the log. Returns true if the read should
    /// continue with the next page.
    pub(crate) fn catch_up(&mut self, read: &Read, found: &Found, now: Now) -> bool {
        let key = read.subscription.key;
        let Some((routed, queue)) = self.routed(key).zip(self.queues.find(read.queue)) else {
            return false;
        };
        // If the catalog was reloaded during the read, the matches came from the old filters and are discarded.
        let is_current = Arc::ptr_eq(
            &queue.subscription.selection.event_type,
            &read.subscription.selection.event_type,
        );
        let lost = is_current && queue.drop_through(found.trimmed);
        if is_current {
            queue.backlog.catch_up(found);
            queue.gather(routed, found.first_stored_at.unwrap_or(now.wall), now);
        }
        let goes_on = is_current
            && found.reached < read.unread.through
            && queue.backlog.untried.wanted_read().is_some();
        if !goes_on {
            queue.end_read(false, now.steady);
        }
        if lost {
            self.record_gap(key);
        }
        self.wake(key, now);
        goes_on
    }

    /// Stops throttling a queue and returns its subscription, to which the router must again offer every match. `None`
    /// if the queue was not throttled, or has closed.
    pub(crate) fn rejoin(&mut self, read: &Read) -> Option<Arc<Subscription>> {
        let routed = self.routed(read.queue.key)?;
        let queue = self.queues.find(read.queue).filter(|queue| {
            queue.backlog.untried.is_throttled() && !queue.subscription.is_paused()
        })?;
        queue.backlog.untried.rejoin(routed);
        Some(queue.subscription.clone())
    }

    pub(crate) fn read_failed(&mut self, read: &Read, now: Now) {
        if let Some(queue) = self.queues.find(read.queue) {
            queue.end_read(true, now.steady);
            self.wake(read.queue.key, now);
        }
    }

    /// Drops the positions through `trimmed`, which retention has removed, and records a gap for each queue
    /// that may have lost an event.
    pub(crate) fn trim(&mut self, trimmed: Position, now: Now) {
        let queues = self.queues.iter_mut();
        let overtaken: Vec<Key> = queues
            .filter_map(|(key, queue)| queue.drop_through(trimmed).then_some(key))
            .collect();
        for key in overtaken {
            self.record_gap(key);
            self.wake(key, now);
        }
    }

    pub(crate) fn gap_announced(&mut self, key: Key, now: Now) {
        if self
            .queues
            .get_mut(key)
            .is_some_and(|open| open.queue.gap.announced())
        {
            self.commands.push_back(Command::AnnounceGap(key));
        }
        self.wake(key, now);
    }

    pub(super) fn record_gap(&mut self, key: Key) {
        let Some(open) = self.queues.get_mut(key) else {
            return;
        };
        let target = open.queue.subscription.target.as_ref();
        if open
            .queue
            .gap
            .note(target.is_some_and(|target| target.dialect.knows_envelopes()))
        {
            self.commands.push_back(Command::AnnounceGap(key));
        }
    }
}
