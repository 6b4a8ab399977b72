//! Checks that nothing is lost when anything happens in any order: crashes, moves of shards, reloads, pauses,
//! resends, retention, restores of the store and jumps of the clock.

mod branching;
mod invariants;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use self::branching::Backup;
use super::super::{Attempted, Command, Fate, Fault, Policy, Read, Scheduler, Ticket};
use super::store::FakeStore;
use super::{catalog, failed, positions, reselected, subscription};
use crate::Catalog;
use crate::delivery::{Found, READ_SIZE, Subscription};
use crate::egress::Failure;
use crate::protocol::{Position, Reason};
use crate::store::{EndReason, Key, PauseReason, QueueRecord, Shard};
use crate::time::{Now, WallTime};

const SHARDS: usize = 2;
const ATTEMPTS: u32 = 4;

#[test]
fn every_history_delivers_at_least_once_within_bounds_and_never_after_the_end() {
    let mut seen = HashSet::new();
    for seed in 0..600 {
        let mut world = World::new(seed);
        (0..100).for_each(|_| world.step());
        world.finish();
        seen.extend(world.seen);
    }
    for rarity in [
        "abandoned",
        "branched",
        "gap",
        "reselected",
        "resent",
        "resumed",
        "reloaded",
        "withheld",
    ] {
        assert!(seen.contains(rarity), "no history has {rarity}");
    }
}

fn scheduler(seed: u64) -> Scheduler {
    let retry = [1500, 100, 10_000].map(Duration::from_millis).into();
    let (suspend_after, abandon_after) = (Duration::from_secs(5), Duration::from_secs(15));
    Scheduler::new(
        Policy {
            retry,
            suspend_after,
            abandon_after,
            ..Policy::example()
        },
        SHARDS,
        512,
        seed,
    )
}

struct World {
    seed: u64,
    random: fastrand::Rng,
    now: Now,
    /// Each reload switches to the other catalog. The second has the stricter filters.
    catalogs: [Catalog; 2],
    in_force: usize,
    scheduler: Scheduler,
    is_held: [bool; SHARDS],
    /// Attempts and commands that the scheduler has handed out, and whose results it has yet to get.
    work: Vec<Work>,
    /// For each event, the document that it is about. Subscribers filter on this.
    log: Vec<u8>,
    store: FakeStore,
    backup: Option<Backup>,
    subscribers: BTreeMap<Key, Subscriber>,
    seen: HashSet<&'static str>,
}

enum Work {
    Attempt(Ticket),
    Command(Command),
}

#[derive(Clone)]
struct Subscriber {
    subscription: Arc<Subscription>,
    /// The document that the subscriber filters on. `None` matches every document.
    document: Option<u8>,
    has_ended: bool,
    delivered: HashSet<Position>,
    /// Missed deliveries: given up or withheld, and not resent since.
    missed: HashSet<Position>,
    /// Attempts at each position since the shard was last taken. Taking a shard may repeat the latest attempts.
    attempts: HashMap<Position, u32>,
    /// Retention removed everything through this position, and a refresh has reported the gap.
    excused: Position,
    failures: usize,
}

/// How callbacks answer.
#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Random,
    Accepting,
    Rejecting,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            seed,
            random: fastrand::Rng::with_seed(seed),
            now: Now {
                wall: WallTime(1 << 40),
                ..Now::read()
            },
            catalogs: [catalog(), catalog()],
            in_force: 0,
            scheduler: scheduler(seed),
            is_held: [false; SHARDS],
            work: Vec::new(),
            log: Vec::new(),
            store: FakeStore::new(SHARDS),
            backup: None,
            subscribers: BTreeMap::new(),
            seen: HashSet::new(),
        };
        (0..SHARDS).for_each(|shard| world.take_shard(shard));
        world
    }

    fn step(&mut self) {
        let key = Key(self.random.i64(1..=self.subscribers.len() as i64 + 1));
        match self.random.u8(..108) {
            0..6 => self.subscribe(),
            6..24 if self.random.u16(..200) == 0 => self.flood(),
            6..24 => {
                let count = self.random.usize(1..6);
                self.publish(count);
            }
            24..64 if !self.work.is_empty() => {
                let index = self.random.usize(..self.work.len());
                self.complete(index, Mood::Random);
            }
            64..76 => self.now = self.now + Duration::from_millis(self.random.u64(0..3000)),
            76..85 => self.checkpoint(),
            85..87 => self.crash(),
            87..90 => self.move_shard(key.shard(SHARDS)),
            90..92 => self.refresh(key),
            92..94 => self.resend(key),
            94 => self.reload(),
            95 => self.now.wall.0 += self.random.i64(-3_600_000..3_600_000),
            96 => self.end(key),
            97 => {
                let routed = self.store.routed.iter().min().unwrap();
                self.store.trimmed = Position(self.random.i64(self.store.trimmed.0..=routed.0));
                self.scheduler.trim(self.store.trimmed, self.now);
            }
            98..102 => self.set_paused(
                key,
                self.subscribers
                    .get(&key)
                    .is_some_and(|it| !it.subscription.is_paused()),
            ),
            102..104 => self.back_up(),
            104 => self.restore(),
            _ => {}
        }
        self.pump();
    }

    fn head(&self) -> Position {
        Position::START.plus(self.log.len())
    }

    fn subscribe(&mut self) {
        let key = Key(self.subscribers.len() as i64 + 1);
        let start = Position(self.random.i64(self.store.trimmed.0..=self.head().0));
        let principal = if self.random.bool() { "a" } else { "b" };
        let mut subscription = subscription(&self.catalogs[self.in_force], key, principal, start);
        subscription.expires_at = self
            .random
            .bool()
            .then(|| WallTime(self.now.wall.0 + self.random.i64(0..20_000)));
        let subscription = Arc::new(subscription);
        let queue = QueueRecord::starting_after(start);
        self.store.queues.insert(key, serde_json::json!(queue));
        self.scheduler
            .upsert(subscription.clone(), Some(&queue), self.now);
        let document = self.random.bool().then(|| self.random.u8(..2));
        let (has_ended, delivered, missed, attempts, excused, failures) = Default::default();
        let subscriber = Subscriber {
            subscription,
            document,
            has_ended,
            delivered,
            missed,
            attempts,
            excused,
            failures,
        };
        self.subscribers.insert(key, subscriber);
    }

    fn end(&mut self, key: Key) {
        self.scheduler.remove(key);
        self.subscribers
            .entry(key)
            .and_modify(|subscriber| subscriber.has_ended = true);
    }

    fn refresh(&mut self, key: Key) {
        if self
            .scheduler
            .refresh(key, self.now)
            .is_some_and(|status| status.truncated)
        {
            self.subscribers.get_mut(&key).unwrap().excused = self.store.trimmed;
        }
    }

    /// Resends a given-up delivery as the engine does: it saves a checkpoint, picks a missed delivery from the store,
    /// resends it, and saves another checkpoint.
    fn resend(&mut self, key: Key) {
        self.save();
        let is_kept =
            |&(of, position): &(Key, Position)| of == key && position > self.store.trimmed;
        let Some(delivery) = self.store.missed.iter().copied().filter(is_kept).min() else {
            return;
        };
        if self.scheduler.resend(&[delivery], self.now) == 1 {
            let subscriber = self.subscribers.get_mut(&key).unwrap();
            subscriber.missed.remove(&delivery.1);
            subscriber.attempts.remove(&delivery.1);
            self.seen.insert("resent");
            self.save();
        }
    }

    fn reload(&mut self) {
        self.in_force = 1 - self.in_force;
        for subscriber in self
            .subscribers
            .values_mut()
            .filter(|subscriber| !subscriber.has_ended)
        {
            subscriber.subscription =
                reselected(&subscriber.subscription, &self.catalogs[self.in_force]);
            self.scheduler
                .upsert(subscriber.subscription.clone(), None, self.now);
        }
    }

    /// Pauses or resumes a subscription, as a config that comes and goes does.
    fn set_paused(&mut self, key: Key, is_paused: bool) {
        let Some(subscriber) = self.subscribers.get_mut(&key).filter(|it| !it.has_ended) else {
            return;
        };
        if subscriber.subscription.is_paused() && !is_paused {
            self.seen.insert("resumed");
        }
        subscriber.subscription = Arc::new(Subscription {
            paused: is_paused.then_some(PauseReason::EventTypeRemoved),
            ..Subscription::clone(&subscriber.subscription)
        });
        self.scheduler
            .upsert(subscriber.subscription.clone(), None, self.now);
    }

    fn publish(&mut self, count: usize) {
        self.log.extend((0..count).map(|_| self.random.u8(..2)));
        self.route();
    }

    /// Publishes enough events to make queues fall behind, and rejects enough of them to make queues spill retries.
    fn flood(&mut self) {
        self.publish(1500);
        for _ in 0..self.random.usize(..2000) {
            self.pump();
            if !self.work.is_empty() {
                self.complete(0, Mood::Rejecting);
            }
        }
        // Few histories would otherwise last until the spilled retries are due.
        if self.random.bool() {
            self.save();
            self.now = self.now + Duration::from_secs(1);
        }
    }

    fn route(&mut self) {
        let Some(lowest) = self.scheduler.shards.lowest() else {
            return;
        };
        for position in positions(lowest, self.head()) {
            let subscribers = self.subscribers.iter().filter(|(_, it)| {
                !it.subscription.is_paused() && self.matches(&it.subscription, position)
            });
            let matched: Vec<Key> = subscribers.map(|(&key, _)| key).collect();
            self.scheduler
                .route(position, self.now.wall, matched, self.now);
        }
    }

    /// Takes a checkpoint, which sometimes fails. A checkpoint that fails may have been saved all the same.
    fn checkpoint(&mut self) {
        if self.random.u8(..4) > 0 {
            self.save();
            if self.store.serve_spills(&mut self.scheduler, self.now) > 0 {
                self.seen.insert("reloaded");
            }
        } else if let Some(checkpoint) = self.scheduler.checkpoint(self.now) {
            if self.random.bool() {
                self.store.save(&checkpoint);
            }
            self.scheduler.checkpoint_failed(&checkpoint, self.now);
        }
    }

    fn save(&mut self) {
        if let Some(checkpoint) = self.scheduler.checkpoint(self.now) {
            self.store.save(&checkpoint);
        }
        self.subscribers
            .keys()
            .for_each(|&key| self.assert_the_store_accounts_for_all(key));
    }

    fn crash(&mut self) {
        self.work.clear();
        self.scheduler = scheduler(self.seed);
        (0..SHARDS).for_each(|shard| self.take_shard(shard));
    }

    /// Drops a shard, or takes it back. Its in-flight attempts continue, and so report to a scheduler that has lost the
    /// shard or has taken it again.
    fn move_shard(&mut self, shard: Shard) {
        if self.is_held[shard] {
            self.scheduler.drop_shard(shard);
            self.is_held[shard] = false;
        } else {
            self.take_shard(shard);
        }
    }

    fn take_shard(&mut self, shard: Shard) {
        self.is_held[shard] = true;
        self.scheduler.shards.hold(shard, self.store.routed[shard]);
        for (&key, subscriber) in &mut self.subscribers {
            if key.shard(SHARDS) == shard && !subscriber.has_ended {
                subscriber.attempts.clear();
                subscriber
                    .missed
                    .retain(|&position| self.store.missed.contains(&(key, position)));
                self.scheduler.upsert(
                    subscriber.subscription.clone(),
                    self.store.queue(key).as_ref(),
                    self.now,
                );
            }
        }
        self.route();
    }

    fn pump(&mut self) {
        while let Some(ticket) = self.scheduler.next_ticket(self.now) {
            let (key, position) = (ticket.subscription.key, ticket.picked.position);
            let subscriber = &self.subscribers[&key];
            assert!(
                !subscriber.has_ended
                    && !subscriber.subscription.is_paused()
                    && self.is_held[key.shard(SHARDS)],
                "seed {}",
                self.seed
            );
            assert!(
                position > subscriber.subscription.start && ticket.watermark < position,
                "seed {}",
                self.seed
            );
            assert!(
                !ticket.is_matched || self.matches(&subscriber.subscription, position),
                "seed {}",
                self.seed
            );
            self.work.push(Work::Attempt(ticket));
        }
        self.work
            .extend(std::iter::from_fn(|| self.scheduler.next_command()).map(Work::Command));
        if self.log.len() < 200 {
            self.subscribers
                .keys()
                .for_each(|&key| self.assert_settled_through_the_watermark(key));
        }
    }

    fn complete(&mut self, index: usize, mood: Mood) {
        match self.work.swap_remove(index) {
            Work::Attempt(ticket) => self.attempt(ticket, mood),
            Work::Command(Command::Read(read)) => self.read(read, mood),
            Work::Command(Command::ReadForDigest(_) | Command::Pause(_)) => {
                unreachable!("only a sender asks for it")
            }
            Work::Command(Command::AnnounceGap(key)) => {
                self.seen.insert("gap");
                self.scheduler.gap_announced(key, self.now);
            }
            Work::Command(Command::End(key, end_reason)) => {
                let subscriber = &self.subscribers[&key];
                let is_due =
                    subscriber.subscription.expires_at.is_none() && subscriber.failures >= 3;
                assert!(
                    end_reason == EndReason::Abandoned && is_due,
                    "seed {}",
                    self.seed
                );
                self.seen.insert("abandoned");
                self.end(key);
            }
        }
    }

    /// Reads one page.
    fn read(&mut self, mut read: Read, mood: Mood) {
        if mood == Mood::Random && self.random.u8(..8) == 0 {
            return self.scheduler.read_failed(&read, self.now);
        }
        let after = read.unread.after.max(self.store.trimmed);
        let reached = read
            .unread
            .through
            .min(after.plus(self.random.usize(1..=READ_SIZE)));
        let is_match = |&position: &Position| {
            read.unread.all_match || self.matches(&read.subscription, position)
        };
        let matches = positions(after, reached).filter(is_match).collect();
        if self.scheduler.catch_up(
            &read,
            &Found {
                first_stored_at: None,
                matches,
                reached,
                trimmed: self.store.trimmed,
            },
            self.now,
        ) {
            read.unread.after = reached;
            self.work.push(Work::Command(Command::Read(read)));
        }
    }

    fn attempt(&mut self, mut ticket: Ticket, mood: Mood) {
        let (key, picked) = (ticket.subscription.key, ticket.picked);
        let outcome = self.outcome(&ticket, mood);
        if matches!(outcome, Attempted::Cleared) {
            self.scheduler.wait_for_hook(&mut ticket, self.now);
        }
        let fate = self.scheduler.settle(ticket, &outcome, self.now);
        let subscriber = self.subscribers.get_mut(&key).unwrap();
        if matches!(outcome, Attempted::Delivered) {
            subscriber.delivered.insert(picked.position);
        }
        let Some(fate) = fate else { return };
        let is_last = match outcome {
            Attempted::Postponed | Attempted::Cleared | Attempted::Trimmed => return,
            Attempted::Failed { .. } => picked.spent + 1 == ATTEMPTS,
            Attempted::Delivered | Attempted::Refused(_) | Attempted::Withheld => true,
        };
        subscriber.failures += usize::from(matches!(outcome, Attempted::Failed { .. }));
        let attempts = subscriber.attempts.entry(picked.position).or_default();
        *attempts += 1;
        assert!(
            *attempts <= picked.spent + 1 && picked.spent < ATTEMPTS,
            "seed {}",
            self.seed
        );
        assert_eq!(
            matches!(fate, Fate::Settled | Fate::GivenUp),
            is_last,
            "seed {}",
            self.seed
        );
        if is_last {
            // Any further attempt at this delivery now fails the check above, unless a crash or a resend comes first.
            *attempts = ATTEMPTS;
            if !matches!(outcome, Attempted::Delivered) {
                subscriber.missed.insert(picked.position);
            }
        }
    }

    fn outcome(&mut self, ticket: &Ticket, mood: Mood) -> Attempted {
        let (key, position) = (ticket.subscription.key, ticket.picked.position);
        let subscriber = &self.subscribers[&key];
        let has_expired = subscriber
            .subscription
            .expires_at
            .is_some_and(|at| at <= self.now.wall);
        let is_over = subscriber.has_ended
            || has_expired
            || subscriber.subscription.is_paused()
            || !self.is_held[key.shard(SHARDS)];
        assert_eq!(
            self.scheduler.connected(ticket, self.now),
            !is_over,
            "seed {}",
            self.seed
        );
        if position <= self.store.trimmed {
            return Attempted::Trimmed;
        }
        if is_over {
            return Attempted::Postponed;
        }
        if !self.matches(&ticket.subscription, position) {
            self.seen.insert("reselected");
            return Attempted::Withheld;
        }
        match (mood, self.random.u8(..20)) {
            (Mood::Accepting, _) | (Mood::Rejecting, 0) | (Mood::Random, 0..5) => {
                Attempted::Delivered
            }
            (Mood::Rejecting, _) | (Mood::Random, 5..8) => failed(Fault::Event, None),
            (Mood::Random, 8..10) => Attempted::Postponed,
            (Mood::Random, 10) => Attempted::Refused(Failure::new(Reason::Http4xx, "simulated")),
            (Mood::Random, 11) => Attempted::Cleared,
            (Mood::Random, 12) => {
                self.seen.insert("withheld");
                Attempted::Withheld
            }
            (Mood::Random, 13) => failed(Fault::Callback, Some(Duration::from_secs(2))),
            (Mood::Random, _) => failed(Fault::Unclear, None),
        }
    }

    /// Makes every callback accept, and checks that every subscription that is still live catches up.
    fn finish(&mut self) {
        let keys: Vec<Key> = self.subscribers.keys().copied().collect();
        for &key in &keys {
            if self.subscribers[&key].subscription.expires_at.is_some() {
                self.end(key);
            }
            self.set_paused(key, false);
        }
        for shard in 0..SHARDS {
            if !self.is_held[shard] {
                self.take_shard(shard);
            }
        }
        // Short waits come first, so that failing queues recover before they are abandoned. The long waits are for
        // retries that were saved before the clock was set back.
        for seconds in [[4; 10], [3600; 10]].concat() {
            keys.iter().for_each(|&key| self.refresh(key));
            self.now = self.now + Duration::from_secs(seconds);
            self.save();
            self.store.serve_spills(&mut self.scheduler, self.now);
            self.pump();
            while !self.work.is_empty() {
                self.complete(0, Mood::Accepting);
                self.pump();
            }
        }
        for &key in keys.iter().filter(|key| !self.subscribers[key].has_ended) {
            assert_eq!(
                self.scheduler.status(key).unwrap().watermark,
                self.head(),
                "seed {}",
                self.seed
            );
            self.assert_settled_through_the_watermark(key);
        }
        assert!(
            self.scheduler.draining.is_empty() && self.scheduler.slots.used() == 0,
            "seed {}",
            self.seed
        );
    }

    fn matches(&self, subscription: &Subscription, position: Position) -> bool {
        let is_strict = Arc::ptr_eq(
            &subscription.selection.event_type,
            self.catalogs[1].get("t").unwrap(),
        );
        self.passes(&self.subscribers[&subscription.key], position, is_strict)
    }

    fn passes(&self, subscriber: &Subscriber, position: Position, is_strict: bool) -> bool {
        let document = self.log[position.since(Position::START) - 1];
        subscriber.document.is_none_or(|wanted| wanted == document)
            && !(is_strict && position.0 % 5 == 0)
    }
}
