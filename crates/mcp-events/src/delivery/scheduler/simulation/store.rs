//! What checkpoints have saved, and so what a crash goes back to.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::super::Scheduler;
use crate::protocol::Position;
use crate::store::{Checkpoint, Digest, Key, LaneRecord, Retry, ShelfPage, ShelfQuery};
use crate::time::Now;

pub(super) struct FakeStore {
    /// By shard.
    pub(super) routed: Vec<Position>,
    pub(super) trimmed: Position,
    /// In their stored form.
    pub(super) lanes: HashMap<Key, Value>,
    pub(super) shelves: BTreeMap<(Key, Position), Retry>,
    pub(super) exceptions: HashSet<(Key, Position)>,
    pub(super) digests: BTreeMap<(Key, Position), Digest>,
}

impl FakeStore {
    pub(super) fn new(shards: usize) -> Self {
        let (trimmed, lanes, shelves, exceptions, digests) = Default::default();
        Self {
            routed: vec![Position::START; shards],
            trimmed,
            lanes,
            shelves,
            exceptions,
            digests,
        }
    }

    pub(super) fn lane(&self, key: Key) -> Option<LaneRecord> {
        self.lanes
            .get(&key)
            .map(|stored| serde_json::from_value(stored.clone()).unwrap())
    }

    pub(super) fn save(&mut self, checkpoint: &Checkpoint) {
        for &(shard, position) in &checkpoint.positions {
            self.routed[shard] = position;
        }
        for (key, lane) in &checkpoint.lanes {
            match lane {
                Some(lane) => self.lanes.insert(*key, json!(lane)),
                None => self.lanes.remove(key),
            };
        }
        for delivery in &checkpoint.unshelved {
            self.shelves.remove(delivery);
        }
        for (key, retries) in &checkpoint.shelved {
            self.shelves
                .extend(retries.iter().map(|retry| ((*key, retry.position), *retry)));
        }
        for (key, digest) in &checkpoint.digests {
            self.digests.insert((*key, digest.through), digest.clone());
        }
        for delivery in &checkpoint.resent {
            self.exceptions.remove(delivery);
        }
        self.exceptions.extend(
            checkpoint
                .exceptions
                .iter()
                .map(|exception| (exception.key, exception.position)),
        );
    }

    /// What the checkpointer does after each checkpoint that was saved. Returns how many retries came back.
    pub(super) fn serve_shelves(&self, scheduler: &mut Scheduler, now: Now) -> usize {
        let mut count = 0;
        for (lane, query) in scheduler.wanted_from_shelves(now) {
            let page = self.shelf(query);
            count += page.retries.len();
            scheduler.unshelve(lane, &page, now);
        }
        count
    }

    fn shelf(&self, query: ShelfQuery) -> ShelfPage {
        let rows = self
            .shelves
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
