//! The subscriptions' open queues, and what each is waiting for: a slot, a timer, or a checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::queue::{Queue, Reputation};
use super::slots::{Class, Slots};
use crate::delivery::Subscription;
use crate::fair::Owner;
use crate::store::Key;

/// Identifies one queue of a subscription. A queue can close while work for it is still running, and that work must not
/// change the subscription's next queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueId {
    pub(super) key: Key,
    serial: u64,
}

/// The open queues. A subscription has a queue only while it is busy, and for a moment afterwards.
#[derive(Default)]
pub(super) struct Queues {
    /// Boxed, so that the table stays small enough for the CPU's cache.
    open: HashMap<Key, Box<Open>>,
    timers: BTreeSet<(Instant, Key)>,
    /// The subscriptions whose queues have changed since the last checkpoint.
    changed: HashSet<Key>,
    opened: u64,
}

pub(super) struct Open {
    pub(super) queue: Queue,
    pub(super) id: QueueId,
    /// Whether the store may hold a record of this queue.
    pub(super) is_recorded: bool,
    owner: Owner,
    /// For each class, whether this queue is in line for a slot. Indexed by `Class as usize`.
    queued: [bool; Class::ALL.len()],
    timer: Option<Instant>,
}

impl Queues {
    pub(super) fn open(
        &mut self,
        subscription: &Arc<Subscription>,
        reputation: Reputation,
    ) -> &mut Open {
        let key = subscription.key;
        self.open.entry(key).or_insert_with(|| {
            self.opened += 1;
            Box::new(Open {
                queue: Queue::new(subscription.clone(), reputation),
                id: QueueId {
                    key,
                    serial: self.opened,
                },
                is_recorded: false,
                owner: subscription.owner(),
                queued: Default::default(),
                timer: None,
            })
        })
    }

    pub(super) fn close(&mut self, key: Key) -> Option<Queue> {
        let open = self.open.remove(&key)?;
        if let Some(time) = open.timer {
            self.timers.remove(&(time, key));
        }
        Some(open.queue)
    }

    pub(super) fn get(&self, key: Key) -> Option<&Open> {
        self.open.get(&key).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Open> {
        self.open.get_mut(&key).map(Box::as_mut)
    }

    /// Returns the queue with this id, or `None` if it has closed, even if its subscription now has another queue.
    pub(super) fn find(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.get_mut(id.key)
            .filter(|open| open.id == id)
            .map(|open| &mut open.queue)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &Queue)> {
        self.open.iter().map(|(&key, open)| (key, &open.queue))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut Queue)> {
        self.open
            .iter_mut()
            .map(|(&key, open)| (key, &mut open.queue))
    }

    /// Requests the slot that a queue now wants, and sets its timer to its next wake time, or to `latest` if that is
    /// sooner. Also marks the queue as changed. Call this after each change to a queue.
    pub(super) fn book(
        &mut self,
        key: Key,
        slots: &mut Slots,
        latest: Option<Instant>,
        now: Instant,
    ) {
        let Some(open) = self.open.get_mut(&key) else {
            return;
        };
        self.changed.insert(key);
        if let Some(class) = open.queue.wanted_attempt(now)
            && !std::mem::replace(&mut open.queued[class as usize], true)
        {
            slots.request(class, open.owner, key, open.queue.in_flight.is_live(now));
        }
        let time = [open.queue.wake_time(now), latest]
            .into_iter()
            .flatten()
            .min();
        if time != open.timer {
            if let Some(old) = std::mem::replace(&mut open.timer, time) {
                self.timers.remove(&(old, key));
            }
            self.timers.extend(time.map(|time| (time, key)));
        }
    }

    /// Returns the queue that has just been granted a slot of this class, and notes that it is no longer in that line.
    pub(super) fn called(&mut self, key: Key, class: Class) -> Option<&mut Open> {
        let open = self.open.get_mut(&key)?;
        open.queued[class as usize] = false;
        Some(open)
    }

    /// Clears the earliest timer that has run out, and returns the key of its queue.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Key> {
        self.timers.first().filter(|(time, _)| *time <= now)?;
        let (_, key) = self.timers.pop_first()?;
        self.open.get_mut(&key)?.timer = None;
        Some(key)
    }

    pub(super) fn mark_changed(&mut self, key: Key) {
        self.changed.insert(key);
    }

    pub(super) fn has_changed(&self, key: Key) -> bool {
        self.changed.contains(&key)
    }

    pub(super) fn take_changed(&mut self) -> HashSet<Key> {
        std::mem::take(&mut self.changed)
    }
}
