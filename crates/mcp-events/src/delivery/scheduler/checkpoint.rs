//! Collects what the next checkpoint has to save, and reloads spilled retries after it is saved.
//!
//! An unsettled or missed delivery is stored in one of three places: its queue's record, the spilled retries, or the
//! missed deliveries. A move between them must happen within one checkpoint, because a delivery that is in none of
//! them counts as delivered.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::queues::QueueId;
use super::{Scheduler, Shards};
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest, Key, MissedDelivery, Shard, SpillPage, SpillQuery};
use crate::time::Now;

/// The most queues whose spilled retries are read after one checkpoint. The next checkpoint waits for these reads,
/// so the queues take turns.
const SPILLS_READ: usize = 32;

#[derive(Default)]
pub(super) struct Unsaved {
    pub(super) missed: Vec<MissedDelivery>,
    pub(super) digests: Vec<(Key, Digest)>,
    resent: HashSet<(Key, Position)>,
    /// Spilled retries that are back in memory, and whose rows the next checkpoint deletes from the store.
    reloaded: Vec<(Key, Position)>,
    /// The router's position in each shard, as of the last checkpoint.
    saved_positions: Vec<(Shard, Position)>,
}

impl Unsaved {
    /// Drops the unsaved changes of shards that this node no longer holds. If the node takes such a shard again, it
    /// starts from what the store has, and these stale changes must not be saved over that.
    pub(super) fn forget_unheld(&mut self, shards: &Shards) {
        let is_held = |key| shards.position(key).is_some();
        self.missed.retain(|miss| is_held(miss.key));
        self.digests.retain(|&(key, _)| is_held(key));
        self.resent.retain(|&(key, _)| is_held(key));
        self.reloaded.retain(|&(key, _)| is_held(key));
    }
}

/// The queues that may have spilled retries. They are read round robin, starting after `last_read`.
#[derive(Default)]
pub(super) struct Spills {
    keys: BTreeSet<Key>,
    last_read: Key,
}

impl Scheduler {
    /// Returns what has changed since the last checkpoint, or `None` if nothing has. It also closes the digests that
    /// are due, and the queues that have become idle.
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

    /// Marks a failed checkpoint's contents as unsaved again, so that the next checkpoint includes them. The store may
    /// or may not have saved the failed one.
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

    /// Returns the queries for spilled retries to run now. Call it only after a checkpoint was saved, and pass the
    /// results to [`reload_spilled`](Self::reload_spilled) before the next checkpoint is taken.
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
            let limit = if open.queue.is_held_back() { 0 } else { limit };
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

    /// Schedules given-up deliveries again, and returns how many it scheduled. It skips a delivery that is already
    /// waiting, whose subscription is not on this node, or whose queue has no room.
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

    /// Notes that a queue may have spilled retries.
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
