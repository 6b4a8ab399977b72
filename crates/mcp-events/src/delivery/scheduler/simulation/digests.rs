//! Simulates subscriptions to digests through crashes, refreshes, reloads, failed checkpoints and failed attempts.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::super::{Attempted, Command, Fault, Policy, Read, Scheduler, Ticket};
use super::store::FakeStore;
use super::{failed, positions};
use crate::access::Selection;
use crate::catalog::Timing;
use crate::delivery::{Found, Subscription};
use crate::protocol::Position;
use crate::store::{Digest, Key, QueueRecord};
use crate::time::{Now, WallTime};
use crate::{Access, Caller, Catalog, EventType};

/// The wait and the interval of each subscription, in seconds. A subscription's key is its index here plus 1.
const TIMINGS: [(u64, u64); 4] = [(0, 0), (2, 0), (1, 5), (30, 120)];

struct World {
    random: fastrand::Rng,
    now: Now,
    /// When each event was stored. The first is at position 1.
    log: Vec<WallTime>,
    store: FakeStore,
    scheduler: Scheduler,
    subscriptions: Vec<Arc<Subscription>>,
    reads: Vec<Read>,
    tickets: Vec<Ticket>,
    /// Every digest that a callback has seen, whatever it answered.
    seen: BTreeMap<(Key, Position), Digest>,
    accepted: HashSet<(Key, Position)>,
}

#[test]
fn each_event_is_in_exactly_one_digest_and_the_interval_is_kept() {
    let mut digests = 0;
    for seed in 0..40 {
        let mut world = World::new(seed);
        (0..1500).for_each(|_| world.step());
        world.settle_down();
        world.check();
        digests += world.seen.len();
    }
    assert!(digests > 2000, "{digests}");
}

#[test]
fn events_that_join_an_open_digest_write_nothing_and_an_idle_subscription_has_no_queue() {
    let mut world = World::new(0);
    world.subscribe(Key(4));
    world.publish(8);
    world.calm_step(0);
    world.publish(500);
    world.route();
    assert_eq!(world.scheduler.checkpoint(world.now).unwrap().queues, []);
    world.settle_down();
    assert_eq!(
        (world.seen.len(), world.scheduler.queues.iter().count()),
        (1, 0)
    );
    assert!(world.store.queues.is_empty());
}

#[test]
fn a_callback_that_was_away_for_an_hour_comes_back_to_a_few_digests() {
    // With short retries, a retry is always due, so the next digest stays open. With long retries, each new
    // digest closes and is tried.
    for (retry_seconds, expected) in [(3, 2), (3600, 8)] {
        let mut world = World::new(0);
        world.scheduler = retrying_after(retry_seconds, Position::START, 0);
        world.subscribe(Key(4));
        for _ in 0..3600 {
            world.publish(8);
            world.route();
            world.pass(1000);
            world.checkpoint();
            while let Some(ticket) = world.scheduler.next_ticket(world.now) {
                world.attempt(ticket, &failed(Fault::Callback, None));
            }
        }
        (0..3).for_each(|_| world.settle_down());
        assert_eq!(world.seen.len(), expected);
        world.check();
    }
}

fn matches(key: Key, position: Position) -> bool {
    position.0 % (key.0 + 1) == 0
}

fn timing(subscription: &Subscription) -> Timing {
    subscription.selection.timing().unwrap()
}

/// Returns a subscription to digests. Each call compiles a new catalog, as a reload does.
fn subscription(key: Key, start: Position) -> Arc<Subscription> {
    let event_type = EventType::new("t", Access::Authenticated).digest(true);
    let catalog = Catalog::new([event_type]).unwrap();
    let (wait, interval) = TIMINGS[key.0 as usize - 1];
    let arguments = json!({ "wait_seconds": wait, "interval_seconds": interval });
    let selection = Selection::new(&catalog, &Caller::new("p"), "t.digest", Some(&arguments));
    Arc::new(Subscription {
        selection: selection.unwrap(),
        ..super::subscription(&catalog, key, "p", start)
    })
}

fn scheduler(routed: Position, seed: u64) -> Scheduler {
    retrying_after(3, routed, seed)
}

fn retrying_after(seconds: u64, routed: Position, seed: u64) -> Scheduler {
    let policy = Policy {
        retry: vec![Duration::from_secs(seconds); 5000],
        ..Policy::example()
    };
    let mut scheduler = Scheduler::new(policy, 1, 256, seed);
    scheduler.shards.hold(0, routed);
    scheduler
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: Now::read(),
            log: Vec::new(),
            store: FakeStore::new(1),
            scheduler: scheduler(Position::START, seed),
            subscriptions: Vec::new(),
            reads: Vec::new(),
            tickets: Vec::new(),
            seen: BTreeMap::new(),
            accepted: HashSet::new(),
        }
    }

    fn step(&mut self) {
        let key = Key(self.random.i64(1..=TIMINGS.len() as i64));
        match self.random.u8(..100) {
            0..15 => {
                let count = if self.random.u8(..100) == 0 { 2500 } else { 2 };
                self.publish(count);
            }
            15..30 => self.route(),
            30..45 => {
                let milliseconds = self.random.u64(..2000);
                self.pass(milliseconds);
            }
            45..60 => self.checkpoint(),
            60..63 => self.checkpoint_fails(),
            63..83 => self.some_attempt(),
            83..90 => self.read(),
            90..93 => self.subscribe(key),
            93..96 => self.refresh(key),
            96..98 => self.scheduler.throttle(key, self.now),
            _ => self.crash(),
        }
        self.collect_work();
    }

    fn head(&self) -> Position {
        Position(self.log.len() as i64)
    }

    fn stored_at(&self, position: Position) -> WallTime {
        self.log[position.0 as usize - 1]
    }

    fn pass(&mut self, milliseconds: u64) {
        self.now = self.now + Duration::from_millis(milliseconds);
    }

    fn publish(&mut self, count: usize) {
        self.log.extend(vec![self.now.wall; count]);
    }

    fn route(&mut self) {
        for position in positions(self.scheduler.shards.lowest().unwrap(), self.head()) {
            let is_offered = |key: &Key| {
                let queue = self.scheduler.queues.get(*key);
                matches(*key, position)
                    && queue.is_none_or(|it| !it.queue.backlog.untried.is_throttled())
            };
            let keys = self.subscriptions.iter().map(|it| it.key);
            let keys: Vec<_> = keys.filter(is_offered).collect();
            self.scheduler
                .route(position, self.stored_at(position), keys, self.now);
        }
    }

    /// Adds a subscription that starts at a random position. If it exists already, moves it to a new catalog.
    fn subscribe(&mut self, key: Key) {
        if let Some(present) = self.subscriptions.iter_mut().find(|it| it.key == key) {
            *present = subscription(key, present.start);
            self.scheduler.upsert(present.clone(), None, self.now);
            return;
        }
        let start = Position(self.random.i64(0..=self.head().0));
        let (subscription, record) = (subscription(key, start), QueueRecord::starting_after(start));
        self.store.queues.insert(key, json!(record));
        self.scheduler
            .upsert(subscription.clone(), Some(&record), self.now);
        self.subscriptions.push(subscription);
    }

    /// Refreshes a subscription, and checks that a client that resumed from the returned cursor would miss nothing.
    fn refresh(&mut self, key: Key) {
        let Some(status) = self.scheduler.refresh(key, self.now) else {
            return;
        };
        let start = self.scheduler.get(key).unwrap().start;
        let last = positions(start, status.watermark).filter(|&it| matches(key, it));
        if let Some(position) = last.last() {
            let mut digests = self.seen.range((key, position)..=(key, Position::MAX));
            let (delivery, digest) = digests.next().unwrap();
            assert!(digest.first <= position && self.accepted.contains(delivery));
        }
    }

    fn checkpoint(&mut self) {
        if let Some(checkpoint) = self.scheduler.checkpoint(self.now) {
            self.store.save(&checkpoint);
            self.scheduler.checkpoint_saved(&checkpoint, self.now);
        }
    }

    fn checkpoint_fails(&mut self) {
        if let Some(checkpoint) = self.scheduler.checkpoint(self.now) {
            if self.random.bool() {
                self.store.save(&checkpoint);
            }
            self.scheduler.checkpoint_failed(&checkpoint, self.now);
        }
    }

    fn crash(&mut self) {
        self.scheduler = scheduler(self.store.routed[0], self.random.u64(..));
        self.reads.clear();
        self.tickets.clear();
        for subscription in &self.subscriptions {
            let record = self.store.queue(subscription.key);
            self.scheduler
                .upsert(subscription.clone(), record.as_ref(), self.now);
        }
    }

    fn collect_work(&mut self) {
        while let Some(ticket) = self.scheduler.next_ticket(self.now) {
            self.tickets.push(ticket);
        }
        while let Some(command) = self.scheduler.next_command() {
            let Command::Read(read) = command else {
                panic!("{command:?}")
            };
            self.reads.push(read);
        }
    }

    fn read(&mut self) {
        let Some(mut read) = self.reads.pop() else {
            return;
        };
        let (key, unread) = (read.subscription.key, read.unread);
        let reached = unread
            .through
            .min(unread.after.plus(self.random.usize(1..400)));
        let found: Vec<_> = positions(unread.after, reached)
            .filter(|&position| matches(key, position))
            .collect();
        let found = Found {
            first_stored_at: found.first().map(|&first| self.stored_at(first)),
            matches: found,
            reached,
            ..Found::default()
        };
        if unread.is_costly && reached >= unread.through {
            self.scheduler.rejoin(&read);
        }
        if self.scheduler.catch_up(&read, &found, self.now) {
            read.unread.after = reached;
            self.reads.insert(0, read);
        }
    }

    fn some_attempt(&mut self) {
        if self.tickets.is_empty() {
            return;
        }
        let ticket = self.tickets.remove(self.random.usize(..self.tickets.len()));
        let outcome = match self.random.u8(..12) {
            0 => failed(Fault::Event, None),
            1 => failed(Fault::Callback, Some(Duration::from_secs(2))),
            2 => failed(Fault::Unclear, None),
            3 => Attempted::Postponed,
            4 => Attempted::Cleared,
            _ => Attempted::Delivered,
        };
        self.attempt(ticket, &outcome);
    }

    fn attempt(&mut self, ticket: Ticket, outcome: &Attempted) {
        let delivery @ (key, through) = (ticket.subscription.key, ticket.picked.position);
        let digest = self.store.digests[&delivery].clone();
        if let Some(remembered) = &ticket.digest.as_ref().unwrap().matches {
            let all = positions(digest.first.previous(), through).filter(|&it| matches(key, it));
            assert_eq!(remembered.to_vec(), Vec::from_iter(all));
        }
        assert!(ticket.watermark < digest.first);
        assert_eq!(*self.seen.entry(delivery).or_insert(digest.clone()), digest);
        if matches!(outcome, Attempted::Delivered) {
            self.accepted.insert(delivery);
        }
        self.scheduler.settle(ticket, outcome, self.now);
    }

    fn calm_step(&mut self, milliseconds: u64) {
        self.pass(milliseconds);
        self.route();
        self.collect_work();
        while !self.reads.is_empty() || !self.tickets.is_empty() {
            self.read();
            if let Some(ticket) = self.tickets.pop() {
                self.attempt(ticket, &Attempted::Delivered);
            }
            self.collect_work();
        }
        self.checkpoint();
    }

    fn settle_down(&mut self) {
        (0..40).for_each(|_| self.calm_step(60_000));
    }

    fn check(&self) {
        for subscription in &self.subscriptions {
            let (key, Timing { wait, interval, .. }) = (subscription.key, timing(subscription));
            let mut covered = Vec::new();
            let mut earliest = WallTime::EPOCH;
            for (delivery, digest) in self
                .seen
                .range((key, Position::START)..=(key, Position::MAX))
            {
                assert!(self.accepted.contains(delivery), "{digest:?}");
                assert!(digest.closed_at >= earliest, "{digest:?}");
                assert!(digest.closed_at >= self.stored_at(digest.first) + wait);
                earliest = digest.closed_at + interval;
                let range_of = positions(digest.first.previous(), digest.through);
                covered.extend(range_of.filter(|&position| matches(key, position)));
            }
            let all = positions(subscription.start, self.head()).filter(|&it| matches(key, it));
            assert!(covered.into_iter().eq(all), "{key:?}");
        }
    }
}
