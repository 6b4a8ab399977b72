//! Checks that a good event is delivered within a time limit, whatever other events and subscriptions do. Each callback
//! has a fixed behaviour, its [`Habit`], and time runs in steps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::super::{Attempted, Command, Fault, Policy, Scheduler, Ticket};
use super::store::FakeStore;
use super::{catalog, failed, positions, subscription};
use crate::Catalog;
use crate::delivery::{Found, READ_SIZE};
use crate::protocol::Position;
use crate::store::Key;
use crate::time::Now;

const STEP: Duration = Duration::from_millis(5);
const SECOND: Duration = Duration::from_secs(1);
/// The number of slots in a process that may open 4,096 files.
const SLOTS: usize = 1536;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    Quick,
    /// Answers 400 to the events that are marked bad.
    Picky,
    Flaky,
    Hanging,
    /// Is quick for its first 100 attempts, and then takes 5 s to accept each event.
    Tiring,
    /// Answers 429, with `Retry-After: 30`.
    Overloaded,
}

#[test]
fn a_bystander_waits_for_no_crowd_whatever_its_habit() {
    for seed in 0..12 {
        let mut world = World::new(seed);
        let bystander = world.subscribe("bystander", Habit::Quick);
        world.publish(&[bystander], false);
        world.run(SECOND);

        let habit = [Habit::Quick, Habit::Flaky, Habit::Hanging, Habit::Tiring][seed as usize % 4];
        let (users, each, events) = [(2000, 1, 2), (2, 1000, 2), (20, 1, 1000)][seed as usize / 4];
        let crowd: Vec<Key> = (0..users * each)
            .map(|n| world.subscribe(&format!("u{}", n % users), habit))
            .collect();
        (0..events).for_each(|_| _ = world.publish(&crowd, false));
        for _ in 0..50 {
            let position = world.publish(&[bystander], false);
            world.run(Duration::from_millis(250));
            assert!(
                world.has_delivered(bystander, position),
                "beside {users} users who are {habit:?}"
            );
        }
    }
}

#[test]
fn a_good_event_gets_past_any_number_that_are_rejected() {
    for bad in [200, 5000] {
        let mut world = World::new(bad);
        let picky = world.subscribe("a", Habit::Picky);
        (0..bad).for_each(|_| _ = world.publish(&[picky], true));
        let good = world.publish(&[picky], false);
        world.run(5 * SECOND);
        assert!(world.has_delivered(picky, good), "behind {bad}");
    }
}

#[test]
fn retries_past_the_bound_wait_in_the_store_while_good_events_go_on() {
    let mut world = World::new(0);
    let picky = world.subscribe("a", Habit::Picky);
    (0..30_000).for_each(|n| _ = world.publish(&[picky], n % 10 == 0));
    world.run(10 * SECOND);
    assert_eq!(world.callbacks[&picky].delivered.len(), 27_000);
    world.run(10 * SECOND);
    let in_record = world.store.queue(picky).unwrap().pending.len();
    assert_eq!((in_record, world.store.spills.len()), (256, 3000 - 256));
    assert_eq!(
        world.callbacks[&picky].attempts,
        27_000 + 2 * 3000,
        "each has had its first retry, and no more"
    );
}

#[test]
fn retry_after_pauses_the_whole_subscription_and_no_other() {
    let mut world = World::new(0);
    let (overloaded, other) = (
        world.subscribe("a", Habit::Overloaded),
        world.subscribe("a", Habit::Quick),
    );
    for _ in 0..100 {
        world.publish(&[overloaded, other], false);
        world.run(Duration::from_millis(290));
    }
    assert_eq!(
        (
            world.callbacks[&overloaded].attempts,
            world.callbacks[&other].delivered.len()
        ),
        (1, 100)
    );
    world.run(2 * SECOND);
    assert!(world.callbacks[&overloaded].attempts > 1);
}

#[test]
fn a_dead_callback_costs_a_small_record_and_few_attempts_however_much_waits() {
    let mut world = World::new(0);
    let dead = world.subscribe("a", Habit::Hanging);
    (0..20_000).for_each(|_| _ = world.publish(&[dead], false));
    world.run(120 * SECOND);
    assert!(
        (5..20).contains(&world.callbacks[&dead].attempts),
        "{}",
        world.callbacks[&dead].attempts
    );
    assert!(world.store.queues[&dead].to_string().len() < 1000);
}

struct World {
    random: fastrand::Rng,
    now: Now,
    steps: u64,
    catalog: Catalog,
    scheduler: Scheduler,
    store: FakeStore,
    /// Whether each event is bad.
    log: Vec<bool>,
    callbacks: HashMap<Key, Callback>,
    /// The in-flight attempts and their outcomes, keyed by when they end.
    in_flight: BTreeMap<Instant, Vec<(Ticket, Attempted)>>,
}

struct Callback {
    habit: Habit,
    matched: Vec<Position>,
    attempts: usize,
    delivered: Vec<Position>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut scheduler = Scheduler::new(Policy::example(), 1, SLOTS, seed);
        scheduler.shards.hold(0, Position::START);
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: Now::read(),
            steps: 0,
            catalog: catalog(),
            scheduler,
            store: FakeStore::new(1),
            log: Vec::new(),
            callbacks: HashMap::new(),
            in_flight: BTreeMap::new(),
        }
    }

    fn subscribe(&mut self, principal: &str, habit: Habit) -> Key {
        let key = Key(self.callbacks.len() as i64 + 1);
        let subscription = subscription(
            &self.catalog,
            key,
            principal,
            Position::START.plus(self.log.len()),
        );
        self.scheduler
            .upsert(Arc::new(subscription), None, self.now);
        self.callbacks.insert(
            key,
            Callback {
                habit,
                matched: Vec::new(),
                attempts: 0,
                delivered: Vec::new(),
            },
        );
        key
    }

    fn publish(&mut self, to: &[Key], is_bad: bool) -> Position {
        self.log.push(is_bad);
        let position = Position::START.plus(self.log.len());
        to.iter()
            .for_each(|key| self.callbacks.get_mut(key).unwrap().matched.push(position));
        self.scheduler
            .route(position, self.now.wall, to.iter().copied(), self.now);
        position
    }

    fn has_delivered(&self, key: Key, position: Position) -> bool {
        self.callbacks[&key].delivered.contains(&position)
    }

    fn run(&mut self, span: Duration) {
        let until = self.now.steady + span;
        while self.now.steady < until {
            self.start_work();
            self.now = self.now + STEP;
            self.steps += 1;
            for (ticket, outcome) in self.in_flight.remove(&self.now.steady).unwrap_or_default() {
                if matches!(outcome, Attempted::Delivered) {
                    self.callbacks
                        .get_mut(&ticket.subscription.key)
                        .unwrap()
                        .delivered
                        .push(ticket.picked.position);
                }
                self.scheduler.settle(ticket, &outcome, self.now);
            }
            if self.steps.is_multiple_of(40) {
                if let Some(checkpoint) = self.scheduler.checkpoint(self.now) {
                    self.store.save(&checkpoint);
                }
                self.store.serve_spills(&mut self.scheduler, self.now);
            }
        }
    }

    fn start_work(&mut self) {
        while let Some(Command::Read(mut read)) = self.scheduler.next_command() {
            loop {
                let reached = read.unread.through.min(read.unread.after.plus(READ_SIZE));
                let matched = &self.callbacks[&read.subscription.key].matched;
                let matches = positions(read.unread.after, reached)
                    .filter(|it| matched.binary_search(it).is_ok());
                let found = Found {
                    first_stored_at: None,
                    matches: matches.collect(),
                    reached,
                    trimmed: Position::START,
                };
                if !self.scheduler.catch_up(&read, &found, self.now) {
                    break;
                }
                read.unread.after = reached;
            }
        }
        // Connections are made only between steps, as if each took that long.
        let tickets: Vec<Ticket> =
            std::iter::from_fn(|| self.scheduler.next_ticket(self.now)).collect();
        for ticket in tickets {
            assert!(self.scheduler.connected(&ticket, self.now));
            let (took, outcome) = self.answer(&ticket);
            self.in_flight
                .entry(self.now.steady + took)
                .or_default()
                .push((ticket, outcome));
        }
    }

    fn answer(&mut self, ticket: &Ticket) -> (Duration, Attempted) {
        let callback = self.callbacks.get_mut(&ticket.subscription.key).unwrap();
        callback.attempts += 1;
        match callback.habit {
            Habit::Picky if self.log[ticket.picked.position.0 as usize - 1] => {
                (STEP, failed(Fault::Event, None))
            }
            Habit::Flaky if self.random.u8(..10) < 3 => (STEP, failed(Fault::Unclear, None)),
            Habit::Hanging => (10 * SECOND, failed(Fault::Unclear, None)),
            Habit::Tiring if callback.attempts > 100 => (5 * SECOND, Attempted::Delivered),
            Habit::Overloaded => (STEP, failed(Fault::Callback, Some(30 * SECOND))),
            Habit::Quick | Habit::Picky | Habit::Flaky | Habit::Tiring => {
                (STEP, Attempted::Delivered)
            }
        }
    }
}
