//! A log that branches: the store goes back to a backup or to a standby that lagged, and new events use the lost
//! positions again.

use std::collections::BTreeMap;

use serde_json::json;

use super::{FakeStore, Key, Subscriber, World};
use crate::protocol::Position;

pub(super) struct Backup {
    log: Vec<u8>,
    store: FakeStore,
    subscribers: BTreeMap<Key, Subscriber>,
}

impl World {
    pub(super) fn back_up(&mut self) {
        self.backup = Some(Backup {
            log: self.log.clone(),
            store: self.store.clone(),
            subscribers: self.subscribers.clone(),
        });
    }

    /// Restores the backup, gives every queue a gap as a new epoch does, and starts a new scheduler on it.
    pub(super) fn restore(&mut self) {
        let Some(backup) = self.backup.take() else {
            return;
        };
        if backup.log.len() < self.log.len() {
            self.seen.insert("branched");
        }
        let lost = std::mem::replace(&mut self.subscribers, backup.subscribers);
        (self.log, self.store) = (backup.log, backup.store);
        let branch = self.head();
        for (&key, subscriber) in self.subscribers.iter_mut().filter(|(_, it)| !it.has_ended) {
            // A callback keeps what it was sent, but an event at a lost position is another event now.
            let kept = lost[&key]
                .delivered
                .iter()
                .filter(|&&position: &&Position| position <= branch);
            subscriber.delivered.extend(kept);
            subscriber.subscription =
                super::reselected(&subscriber.subscription, &self.catalogs[self.in_force]);
            let mut queue = self.store.queue(key).unwrap_or_default();
            (queue.truncated, queue.gap_unsent) = (true, true);
            self.store.queues.insert(key, json!(queue));
        }
        self.crash();
        for (&key, _) in self.subscribers.iter().filter(|(_, it)| !it.has_ended) {
            assert!(
                self.scheduler.status(key).unwrap().truncated,
                "seed {}",
                self.seed
            );
        }
    }
}
