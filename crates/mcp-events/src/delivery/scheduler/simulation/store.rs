//! A fake store that holds what checkpoints have saved. After a simulated crash, the scheduler restarts from it.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::super::Scheduler;
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest, Key, QueueRecord, Retry, SpillPage, SpillQuery};
use crate::time::Now;

#[derive(Clone)]
pub(super) struct FakeStore {
    /// The router's position in each shard.
    pub(super) routed: Vec<Position>,
    pub(super) trimmed: Position,
    /// The queue records, as the JSON that a real store would hold.
    pub(super) queues: HashMap<Key, Value>,
    pub(super) spills: BTreeMap<(Key, Position), Retry>,
    pub(super) missed: HashSet<(Key, Position)>,
    pub(super) digests: BTreeMap<(Key, Position), Digest>,
}

impl FakeStore {
    pub(super) fn new(shards: usize) -> Self {
        let (trimmed, queues, spills, missed, digests) = Default::default();
        Self {
            routed: vec![Position::START; shards],
            trimmed,
            queues,
            spills,
            missed,
            digests,
        }
    }

    pub(super) fn queue(&self, key: Key) -> Option<QueueRecord> {
        self.queues
            .get(&key)
            .map(|stored| serde_json::from_value(stored.clone()).unwrap())
    }

    pub(super) fn save(&mut self, checkpoint: &Checkpoint) {
        for &(shard, position) in &checkpoint.positions {
            self.routed[shard] = position;
        }
        for (key, queue) in &checkpoint.queues {
            match queue {
                Some(queue) => self.queues.insert(*key, json!(queue)),
                None => self.queues.remove(key),
            };
        }
        for delivery in &checkpoint.reloaded {
            self.spills.remove(delivery);
        }
        for (key, retries) in &checkpoint.spilled {
            self.spills
                .extend(retries.iter().map(|retry| ((*key, retry.position), *retry)));
        }
        for (key, digest) in &checkpoint.digests {
            self.digests.insert((*key, digest.through), digest.clone());
        }
        for delivery in &checkpoint.resent {
            self.missed.remove(delivery);
        }
        self.missed.extend(
            checkpoint
                .missed
                .iter()
                .map(|miss| (miss.key, miss.position)),
        );
    }

    /// Reloads spilled retries, as the checkpointer does after each saved checkpoint. Returns how many it reloaded.
    pub(super) fn serve_spills(&self, scheduler: &mut Scheduler, now: Now) -> usize {
        let mut count = 0;
        for (queue, query) in scheduler.wanted_from_spills(now) {
            let page = self.spill(query);
            count += page.retries.len();
            scheduler.reload_spilled(queue, &page, now);
        }
        count
    }

    fn spill(&self, query: SpillQuery) -> SpillPage {
        let rows = self
            .spills
            .range((query.key, self.trimmed.next())..=(query.key, Position::MAX));
        let mut retries: Vec<Retry> = rows.map(|(_, retry)| *retry).collect();
        let lowest: Vec<Position> = retries
            .iter()
            .take(query.rows())
            .map(|retry| retry.position)
            .collect();
        retries.sort_by_key(|retry| retry.due);
        retries.truncate(query.rows());
        query.page(retries, &lowest, self.trimmed)
    }
}
