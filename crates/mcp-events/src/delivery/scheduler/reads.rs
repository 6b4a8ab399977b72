//! How positions reach the lanes: from the router, and from reads of the log for those that are behind.

use std::sync::Arc;

use super::lanes::LaneId;
use super::{Errand, Scheduler};
use crate::delivery::{Found, Subscription, Unread};
use crate::protocol::Position;
use crate::store::Key;
use crate::time::{Now, Wall};

/// A lane's request to have the log read for it.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) unread: Unread,
    pub(super) lane: LaneId,
}

impl Scheduler {
    /// Takes the event at `position`, and the subscriptions that it matches. Shards that are at another
    /// position ignore it. Returns how many lanes will want the event soon.
    pub(crate) fn route(
        &mut self,
        position: Position,
        stored_at: Wall,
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
            let lane = &mut self
                .lanes
                .open(&entry.subscription, entry.reputation())
                .lane;
            match &mut lane.digests {
                None => wanted += usize::from(lane.offer(position, now.steady)),
                // This changes nothing that is saved, or that the lane waits for.
                Some(digests) if digests.is_open() => {
                    digests.add(position, stored_at, now);
                    continue;
                }
                Some(_) => {
                    lane.offer(position, now.steady);
                    lane.gather(position, stored_at, now);
                }
            }
            self.wake(key, now);
        }
        self.shards.advance(position);
        wanted
    }

    /// The router will offer this subscription nothing more, so its lane reads the log instead.
    pub(crate) fn set_aside(&mut self, key: Key, now: Now) {
        if let Some((routed, open)) = self.routed(key).zip(self.open_lane(key)) {
            open.lane.backlog.untried.set_aside(routed);
            self.wake(key, now);
        }
    }

    /// Takes what one page of the log held for a read. True if the read is to go on.
    pub(crate) fn catch_up(&mut self, read: &Read, found: &Found, now: Now) -> bool {
        let key = read.subscription.key;
        let Some((routed, lane)) = self.routed(key).zip(self.lanes.find(read.lane)) else {
            return false;
        };
        // Matches under filters that have been replaced since are of no use.
        let is_current = Arc::ptr_eq(
            &lane.subscription.selection.listing,
            &read.subscription.selection.listing,
        );
        let lost = is_current && lane.drop_through(found.trimmed);
        if is_current {
            lane.backlog.catch_up(found);
            lane.gather(routed, found.first_stored_at.unwrap_or(now.wall), now);
        }
        let goes_on = is_current
            && found.reached < read.unread.through
            && lane.backlog.untried.wanted_read().is_some();
        if !goes_on {
            lane.end_read(false, now.steady);
        }
        if lost {
            self.note_gap(key);
        }
        self.wake(key, now);
        goes_on
    }

    /// Ends a lane's time aside, if it was. The router must then offer the returned subscription every match.
    pub(crate) fn rejoin(&mut self, read: &Read) -> Option<Arc<Subscription>> {
        let routed = self.routed(read.lane.key)?;
        let lane = self
            .lanes
            .find(read.lane)
            .filter(|lane| lane.backlog.untried.is_aside())?;
        lane.backlog.untried.rejoin(routed);
        Some(lane.subscription.clone())
    }

    pub(crate) fn read_failed(&mut self, read: &Read, now: Now) {
        if let Some(lane) = self.lanes.find(read.lane) {
            lane.end_read(true, now.steady);
            self.wake(read.lane.key, now);
        }
    }

    /// Retention has removed the log through this position.
    pub(crate) fn trim(&mut self, trimmed: Position, now: Now) {
        let lanes = self.lanes.iter_mut();
        let overtaken: Vec<Key> = lanes
            .filter_map(|(key, lane)| lane.drop_through(trimmed).then_some(key))
            .collect();
        for key in overtaken {
            self.note_gap(key);
            self.wake(key, now);
        }
    }

    pub(crate) fn gap_announced(&mut self, key: Key, now: Now) {
        if self
            .lanes
            .get_mut(key)
            .is_some_and(|open| open.lane.gap.announced())
        {
            self.errands.push_back(Errand::AnnounceGap(key));
        }
        self.wake(key, now);
    }

    pub(super) fn note_gap(&mut self, key: Key) {
        let Some(open) = self.lanes.get_mut(key) else {
            return;
        };
        let target = open.lane.subscription.target.as_ref();
        if open
            .lane
            .gap
            .note(target.is_some_and(|target| target.dialect.knows_envelopes()))
        {
            self.errands.push_back(Errand::AnnounceGap(key));
        }
    }
}
