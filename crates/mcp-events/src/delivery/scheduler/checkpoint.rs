//! What the next checkpoint has to save, and what comes back from the shelves after it.
//!
//! A delivery moves between a lane, its shelf and an exception in one checkpoint, since one that is in none
//! of them counts as delivered.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::queues::QueueId;
use super::{Scheduler, Shards};
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest, Key, MissedDelivery, Shard, SpillPage, SpillQuery};
use crate::time::Now;

/// Shelves that are read after one checkpoint. They take turns, and the next checkpoint waits for these.
const SPILLS_READ: usize = 32;

#[derive(Default)]
pub(super) struct Unsaved {
    pub(super) missed: Vec<MissedDelivery>,
    pub(super) digests: Vec<(Key, Digest)>,
    resent: HashSet<(Key, Position)>,
    /// Retries that are back in memory, and still have a row on their shelf.
    reloaded: Vec<(Key, Position)>,
    /// The router's, as the store has them.
    saved_positions: Vec<(Shard, Position)>,
}

impl Unsaved {
    /// A shard that is taken again starts from the store, so what was unsaved of it must not be saved then.
    pub(super) fn forget_unheld(&mut self, shards: &Shards) {
        let is_held = |key| shards.position(key).is_some();
        self.missed.retain(|miss| is_held(miss.key));
        self.digests.retain(|&(key, _)| is_held(key));
        self.resent.retain(|&(key, _)| is_held(key));
        self.reloaded.retain(|&(key, _)| is_held(key));
    }
}

/// The lanes that may have a shelf, in a ring.
#[derive(Default)]
pub(super) struct Spills {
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
            reloaded: std::mem::take(&mut self.unsaved.reloaded),
            missed: std::mem::take(&mut self.unsaved.missed),
            ..Checkpoint::default()
        };
        for key in self.queues.take_changed() {
            self.add_queue(&mut checkpoint, key, now);
        }
        let has_moved = self.unsaved.saved_positions != checkpoint.positions;
        self.unsaved
            .saved_positions
            .clone_from(&checkpoint.positions);
        let Checkpoint {
            queues,
            resent,
            reloaded,
            missed,
            digests,
            ..
        } = &checkpoint;
        let is_quiet = queues.is_empty()
            && resent.is_empty()
            && reloaded.is_empty()
            && missed.is_empty()
            && digests.is_empty();
        (has_moved || !is_quiet).then_some(checkpoint)
    }

    /// Takes back a checkpoint that the store may not have saved, so that the next one covers it.
    pub(crate) fn checkpoint_failed(&mut self, checkpoint: &Checkpoint, now: Now) {
        let Unsaved {
            missed,
            resent,
            reloaded,
            saved_positions,
            digests,
        } = &mut self.unsaved;
        saved_positions.clear();
        digests.extend(checkpoint.digests.iter().cloned());
        missed.extend(
            checkpoint
                .missed
                .iter()
                .filter(|it| !resent.contains(&(it.key, it.position)))
                .cloned(),
        );
        resent.extend(&checkpoint.resent);
        reloaded.extend(&checkpoint.reloaded);
        for (key, retries) in &checkpoint.spilled {
            let Some(open) = self.queues.get_mut(*key) else {
                continue;
            };
            let clock = open.queue.endpoint_health.clock(now);
            open.queue
                .backlog
                .spilling_failed(retries, self.policy.longest_wait(), clock);
            self.unsaved
                .reloaded
                .extend(retries.iter().map(|retry| (*key, retry.position)));
            self.wake(*key, now);
        }
        self.unsaved.forget_unheld(&self.shards);
        for &(key, _) in &checkpoint.queues {
            let Some(open) = self.open_queue(key) else {
                continue;
            };
            open.is_recorded = true;
            self.queues.mark_changed(key);
        }
    }

    pub(crate) fn has_unsaved(&self, key: Key) -> bool {
        self.queues.has_changed(key)
    }

    /// The shelves to read. Ask only after a checkpoint was saved, and answer before the next is taken.
    pub(crate) fn wanted_from_spills(&mut self, now: Now) -> Vec<(QueueId, SpillQuery)> {
        let Spills { keys, last_read } = &mut self.spills;
        keys.retain(|&key| {
            self.queues
                .get(key)
                .is_some_and(|open| open.queue.backlog.has_spill())
        });
        let query = |&key: &Key| {
            let open = self.queues.get(key)?;
            let (limit, due_by) = open.queue.backlog.wanted_from_spill(now)?;
            let limit = if open.queue.endpoint_health.is_suspended() {
                0
            } else {
                limit
            };
            Some((open.id, SpillQuery { key, due_by, limit }))
                .filter(|_| limit > 0 || open.queue.backlog.is_spill_stale())
        };
        let ring = keys
            .range(Key(last_read.0 + 1)..)
            .chain(keys.range(..=*last_read));
        let wanted: Vec<_> = ring.filter_map(query).take(SPILLS_READ).collect();
        if let Some((id, _)) = wanted.last() {
            *last_read = id.key;
        }
        wanted
    }

    pub(crate) fn reload_spilled(&mut self, id: QueueId, page: &SpillPage, now: Now) {
        let Some(queue) = self.queues.find(id) else {
            return;
        };
        let lost = queue.drop_through(page.trimmed);
        queue
            .backlog
            .reload_spilled(page, self.policy.longest_wait(), now);
        self.unsaved
            .reloaded
            .extend(page.retries.iter().map(|retry| (id.key, retry.position)));
        if lost {
            self.record_gap(id.key);
        }
        self.wake(id.key, now);
    }

    /// Takes up deliveries that were given up, as far as their lanes are here and have room. Returns how many.
    pub(crate) fn resend(&mut self, deliveries: &[(Key, Position)], now: Now) -> usize {
        let mut taken = HashSet::default();
        for &(key, position) in deliveries {
            let Some(open) = self.open_queue(key) else {
                continue;
            };
            let due = open.queue.endpoint_health.clock(now).steady;
            if open.queue.backlog.resend(position, due) {
                taken.insert((key, position));
            }
            self.wake(key, now);
        }
        self.unsaved
            .missed
            .retain(|it| !taken.contains(&(it.key, it.position)));
        self.unsaved.resent.extend(&taken);
        taken.len()
    }

    /// Notes a lane that may have a shelf.
    pub(super) fn watch_spill(&mut self, key: Key) {
        self.spills.keys.insert(key);
    }

    fn add_queue(&mut self, checkpoint: &mut Checkpoint, key: Key, now: Now) {
        let Some((routed, open)) = self.routed(key).zip(self.queues.get_mut(key)) else {
            return;
        };
        let clock = open.queue.endpoint_health.clock(now);
        let spilled = open.queue.backlog.spill_retries(clock);
        let record = open.queue.record(routed, now);
        let was_recorded = std::mem::replace(&mut open.is_recorded, record.is_some());
        if record.is_none()
            && !open.queue.is_awaited()
            && let Some((queue, entry)) = self.queues.close(key).zip(self.entries.get_mut(&key))
        {
            **entry.reputation.get_or_insert_default() = queue.reputation();
        }
        if record.is_some() || was_recorded {
            checkpoint.queues.push((key, record));
        }
        if !spilled.is_empty() {
            checkpoint.spilled.push((key, spilled));
            self.watch_spill(key);
        }
    }
}
