//! What must hold at every moment of a history: each event that a subscriber should get is still accounted for.

use super::super::positions;
use super::{SHARDS, Subscriber, World};
use crate::protocol::Position;
use crate::store::Key;

impl World {
    /// Checks that each matching event through the watermark was delivered, missed, or lost in a reported gap. A
    /// subscriber that keeps a cursor relies on this.
    pub(super) fn assert_settled_through_the_watermark(&self, key: Key) {
        let (Some(status), subscriber) = (self.scheduler.status(key), &self.subscribers[&key])
        else {
            return;
        };
        let excused = if status.truncated {
            self.store.trimmed
        } else {
            subscriber.excused
        };
        for position in self.undelivered(subscriber, excused, status.watermark) {
            assert!(
                subscriber.missed.contains(&position),
                "seed {}: {key:?} is owed {position:?}",
                self.seed
            );
        }
    }

    /// Checks that the store has each undelivered event as untried, pending, spilled or missed. A restart
    /// and `explain` rely on this.
    pub(super) fn assert_the_store_accounts_for_all(&self, key: Key) {
        let subscriber = &self.subscribers[&key];
        if subscriber.has_ended {
            return;
        }
        let (routed, queue) = (
            self.store.routed[key.shard(SHARDS)],
            self.store.queue(key).unwrap_or_default(),
        );
        for position in self.undelivered(subscriber, self.store.trimmed, self.head()) {
            if self.store.missed.contains(&(key, position)) {
                continue;
            }
            let is_untried =
                position > queue.resume_after.unwrap_or(routed) && !queue.ahead.contains(&position);
            let is_pending = queue
                .pending
                .binary_search_by_key(&position, |retry| retry.position)
                .is_ok();
            let is_spilled =
                queue.spill.is_some() && self.store.spills.contains_key(&(key, position));
            assert!(
                is_untried || is_pending || is_spilled,
                "seed {}: {key:?} has lost {position:?}",
                self.seed
            );
        }
    }

    /// Returns the events in a range that match under both catalogs' filters, and that the subscriber's
    /// callback has not accepted.
    fn undelivered(
        &self,
        subscriber: &Subscriber,
        after: Position,
        through: Position,
    ) -> Vec<Position> {
        let is_owed = |position: &Position| {
            self.passes(subscriber, *position, true) && !subscriber.delivered.contains(position)
        };
        positions(after.max(subscriber.subscription.start), through)
            .filter(is_owed)
            .collect()
    }
}
