//! What the next checkpoint has to save, and what comes back from the shelves after it.
//!
//! A delivery moves between a lane, its shelf and an exception in one checkpoint, since one that is in none
//! of them counts as delivered.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::lanes::LaneId;
use super::{Scheduler, Shards};
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest, Exception, Key, Shard, ShelfPage, ShelfQuery};
use crate::time::Now;

/// Shelves that are read after one checkpoint. They take turns, and the next checkpoint waits for these.
const SHELVES_READ: usize = 32;

#[derive(Default)]
pub(super) struct Unsaved {
    pub(super) exceptions: Vec<Exception>,
    pub(super) digests: Vec<(Key, Digest)>,
    resent: HashSet<(Key, Position)>,
    /// Retries that are back in memory, and still have a row on their shelf.
    unshelved: Vec<(Key, Position)>,
    /// The router's, as the store has them.
    saved_positions: Vec<(Shard, Position)>,
}

impl Unsaved {
    /// A shard that is taken again starts from the store, so what was unsaved of it must not be saved then.
    pub(super) fn forget_unheld(&mut self, shards: &Shards) {
        let is_held = |key| shards.position(key).is_some();
        self.exceptions.retain(|exception| is_held(exception.key));
        self.digests.retain(|&(key, _)| is_held(key));
        self.resent.retain(|&(key, _)| is_held(key));
        self.unshelved.retain(|&(key, _)| is_held(key));
    }
}

/// The lanes that may have a shelf, in a ring.
#[derive(Default)]
pub(super) struct Shelves {
    keys: BTreeSet<Key>,
    last_read: Key,
}

impl Scheduler {
    /// What has changed since the last checkpoint, if anything. Lanes that have gone quiet close here.
    pub(crate) fn checkpoint(&mut self, now: Now) -> Option<Checkpoint> {
        self.close_digests(now);
        let mut checkpoint = Checkpoint {
            digests: std::mem::take(&mut self.unsaved.digests),
            positions: self.shards.positions(),
            resent: self.unsaved.resent.drain().collect(),
            unshelved: std::mem::take(&mut self.unsaved.unshelved),
            exceptions: std::mem::take(&mut self.unsaved.exceptions),
            ..Checkpoint::default()
        };
        for key in self.lanes.take_changed() {
            self.add_lane(&mut checkpoint, key, now);
        }
        let has_moved = self.unsaved.saved_positions != checkpoint.positions;
        self.unsaved
            .saved_positions
            .clone_from(&checkpoint.positions);
        let Checkpoint {
            lanes,
            resent,
            unshelved,
            exceptions,
            digests,
            ..
        } = &checkpoint;
        let is_quiet = lanes.is_empty()
            && resent.is_empty()
            && unshelved.is_empty()
            && exceptions.is_empty()
            && digests.is_empty();
        (has_moved || !is_quiet).then_some(checkpoint)
    }

    /// Takes back a checkpoint that the store may not have saved, so that the next one covers it.
    pub(crate) fn checkpoint_failed(&mut self, checkpoint: &Checkpoint, now: Now) {
        let Unsaved {
            exceptions,
            resent,
            unshelved,
            saved_positions,
            digests,
        } = &mut self.unsaved;
        saved_positions.clear();
        digests.extend(checkpoint.digests.iter().cloned());
        exceptions.extend(
            checkpoint
                .exceptions
                .iter()
                .filter(|it| !resent.contains(&(it.key, it.position)))
                .cloned(),
        );
        resent.extend(&checkpoint.resent);
        unshelved.extend(&checkpoint.unshelved);
        for (key, retries) in &checkpoint.shelved {
            let Some(open) = self.lanes.get_mut(*key) else {
                continue;
            };
            let clock = open.lane.standing.clock(now);
            open.lane
                .backlog
                .shelving_failed(retries, self.policy.longest_wait(), clock);
            self.unsaved
                .unshelved
                .extend(retries.iter().map(|retry| (*key, retry.position)));
            self.wake(*key, now);
        }
        self.unsaved.forget_unheld(&self.shards);
        for &(key, _) in &checkpoint.lanes {
            let Some(open) = self.open_lane(key) else {
                continue;
            };
            open.is_recorded = true;
            self.lanes.mark_changed(key);
        }
    }

    pub(crate) fn has_unsaved(&self, key: Key) -> bool {
        self.lanes.has_changed(key)
    }

    /// The shelves to read. Ask only after a checkpoint was saved, and answer before the next is taken.
    pub(crate) fn wanted_from_shelves(&mut self, now: Now) -> Vec<(LaneId, ShelfQuery)> {
        let Shelves { keys, last_read } = &mut self.shelves;
        keys.retain(|&key| {
            self.lanes
                .get(key)
                .is_some_and(|open| open.lane.backlog.has_shelf())
        });
        let query = |&key: &Key| {
            let open = self.lanes.get(key)?;
            let (limit, due_by) = open.lane.backlog.wanted_from_shelf(now)?;
            let limit = if open.lane.standing.is_suspended() {
                0
            } else {
                limit
            };
            Some((open.id, ShelfQuery { key, due_by, limit }))
                .filter(|_| limit > 0 || open.lane.backlog.is_shelf_stale())
        };
        let ring = keys
            .range(Key(last_read.0 + 1)..)
            .chain(keys.range(..=*last_read));
        let wanted: Vec<_> = ring.filter_map(query).take(SHELVES_READ).collect();
        if let Some((id, _)) = wanted.last() {
            *last_read = id.key;
        }
        wanted
    }

    pub(crate) fn unshelve(&mut self, id: LaneId, page: &ShelfPage, now: Now) {
        let Some(lane) = self.lanes.find(id) else {
            return;
        };
        let lost = lane.drop_through(page.trimmed);
        lane.backlog.unshelve(page, self.policy.longest_wait(), now);
        self.unsaved
            .unshelved
            .extend(page.retries.iter().map(|retry| (id.key, retry.position)));
        if lost {
            self.note_gap(id.key);
        }
        self.wake(id.key, now);
    }

    /// Takes up deliveries that were given up, as far as their lanes are here and have room. Returns how many.
    pub(crate) fn resend(&mut self, deliveries: &[(Key, Position)], now: Now) -> usize {
        let mut taken = HashSet::default();
        for &(key, position) in deliveries {
            let Some(open) = self.open_lane(key) else {
                continue;
            };
            let due = open.lane.standing.clock(now).steady;
            if open.lane.backlog.resend(position, due) {
                taken.insert((key, position));
            }
            self.wake(key, now);
        }
        self.unsaved
            .exceptions
            .retain(|it| !taken.contains(&(it.key, it.position)));
        self.unsaved.resent.extend(&taken);
        taken.len()
    }

    /// Notes a lane that may have a shelf.
    pub(super) fn watch_shelf(&mut self, key: Key) {
        self.shelves.keys.insert(key);
    }

    fn add_lane(&mut self, checkpoint: &mut Checkpoint, key: Key, now: Now) {
        let Some((routed, open)) = self.routed(key).zip(self.lanes.get_mut(key)) else {
            return;
        };
        let clock = open.lane.standing.clock(now);
        let shelved = open.lane.backlog.shelve(clock);
        let record = open.lane.record(routed, now);
        let was_recorded = std::mem::replace(&mut open.is_recorded, record.is_some());
        if record.is_none()
            && !open.lane.is_awaited()
            && let Some((lane, entry)) = self.lanes.close(key).zip(self.entries.get_mut(&key))
        {
            **entry.reputation.get_or_insert_default() = lane.reputation();
        }
        if record.is_some() || was_recorded {
            checkpoint.lanes.push((key, record));
        }
        if !shelved.is_empty() {
            checkpoint.shelved.push((key, shelved));
            self.watch_shelf(key);
        }
    }
}
