//! The open lanes, and what each is waiting for: a slot, a time, or a checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::queue::{Queue, Reputation};
use super::slots::{Class, Slots};
use crate::delivery::Subscription;
use crate::fair::Owner;
use crate::store::Key;

/// Names one lane of a subscription. Work that is out may outlast its lane, and must not touch the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueId {
    pub(super) key: Key,
    serial: u64,
}

/// Only subscriptions that are busy, or were a moment ago, have a lane.
#[derive(Default)]
pub(super) struct Queues {
    /// Boxed, so that the table stays small enough for the processor's cache.
    open: HashMap<Key, Box<Open>>,
    timers: BTreeSet<(Instant, Key)>,
    /// Those that have changed since the last checkpoint.
    changed: HashSet<Key>,
    opened: u64,
}

pub(super) struct Open {
    pub(super) queue: Queue,
    pub(super) id: QueueId,
    /// Whether the store may hold a record of it.
    pub(super) is_recorded: bool,
    owner: Owner,
    /// The classes that it is queued in, by `Class as usize`.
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

    /// `None` if that lane has closed, even if its subscription has another.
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

    /// Follows a change to a lane: queues it for the slot that it now wants, and sets its timer to when it
    /// will want something, or to `latest` if that is sooner.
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

    /// The lane whose place in a class's queue has just come up.
    pub(super) fn called(&mut self, key: Key, class: Class) -> Option<&mut Open> {
        let open = self.open.get_mut(&key)?;
        open.queued[class as usize] = false;
        Some(open)
    }

    /// A lane whose timer has run out.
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
