//! How positions reach the lanes: from the router, and from reads of the log for those that are behind.

use std::sync::Arc;

use super::queues::QueueId;
use super::{Command, Scheduler};
use crate::delivery::{Found, Subscription, Unread};
use crate::protocol::Position;
use crate::store::Key;
use crate::time::{Now, WallTime};

/// A lane's request to have the log read for it.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) unread: Unread,
    pub(super) queue: QueueId,
}

impl Scheduler {
    /// Takes the event at `position`, and the subscriptions that it matches. Shards that are at another
    /// position ignore it. Returns how many lanes will want the event soon.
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
                // This changes nothing that is saved, or that the lane waits for.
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

    /// The router will offer this subscription nothing more, so its lane reads the log instead.
    pub(crate) fn set_aside(&mut self, key: Key, now: Now) {
        if let Some((routed, open)) = self.routed(key).zip(self.open_queue(key)) {
            open.queue.backlog.untried.set_aside(routed);
            self.wake(key, now);
        }
    }

    /// Takes what one page of the log held for a read. True if the read is to go on.
    pub(crate) fn catch_up(&mut self, read: &Read, found: &Found, now: Now) -> bool {
        let key = read.subscription.key;
        let Some((routed, queue)) = self.routed(key).zip(self.queues.find(read.queue)) else {
            return false;
        };
        // Matches under filters that have been replaced since are of no use.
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

    /// Ends a lane's time aside, if it was. The router must then offer the returned subscription every match.
    pub(crate) fn rejoin(&mut self, read: &Read) -> Option<Arc<Subscription>> {
        let routed = self.routed(read.queue.key)?;
        let queue = self
            .queues
            .find(read.queue)
            .filter(|queue| queue.backlog.untried.is_aside())?;
        queue.backlog.untried.rejoin(routed);
        Some(queue.subscription.clone())
    }

    pub(crate) fn read_failed(&mut self, read: &Read, now: Now) {
        if let Some(queue) = self.queues.find(read.queue) {
            queue.end_read(true, now.steady);
            self.wake(read.queue.key, now);
        }
    }

    /// Retention has removed the log through this position.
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
