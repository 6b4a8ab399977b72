//! Keeps the scheduler behind a lock. Each call that changes the scheduler also starts the attempts and commands that
//! the change makes possible.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;

use super::cache::Cache;
use super::scheduler::{Command, Scheduler, Ticket};
use super::sender::Sender;
use crate::protocol::Event;
use crate::task::Tasks;
use crate::time::Now;

/// How many times a thread tries the lock before it blocks. The tries take a few microseconds, as most updates do.
const SPINS: usize = 200;

pub(crate) struct Dispatcher {
    state: Mutex<State>,
    cache: Arc<Cache>,
    sender: Sender,
    /// The channel needs no bound, since each queue has only a few commands outstanding at a time.
    commands: mpsc::UnboundedSender<Command>,
    tasks: Tasks,
    this: Weak<Self>,
}

struct State {
    scheduler: Scheduler,
    /// False while the subscriptions are being loaded.
    has_started: bool,
}

/// An attempt to make.
pub(super) struct Job {
    pub(super) ticket: Ticket,
    /// The event, if it was cached. Its size has then already been counted against the slots.
    pub(super) event: Option<Arc<Event>>,
}

impl Dispatcher {
    pub(super) fn new(
        scheduler: Scheduler,
        cache: Arc<Cache>,
        sender: Sender,
        commands: mpsc::UnboundedSender<Command>,
        tasks: Tasks,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            scheduler,
            has_started: false,
        });
        Arc::new_cyclic(|this| Self {
            state,
            cache,
            sender,
            commands,
            tasks,
            this: this.clone(),
        })
    }

    pub(super) fn start(&self) {
        self.lock().has_started = true;
        self.update(|_, _| ());
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&Scheduler) -> T) -> T {
        look(&self.lock().scheduler)
    }

    /// Applies `change` to the scheduler, and then starts the attempts and commands that are ready.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Scheduler, Now) -> T) -> T {
        let (result, kept) = self.update_keeping_one(change);
        if let Some(job) = kept {
            self.spawn(job);
        }
        result
    }

    /// Like [`update`](Self::update), but returns one of the attempts for the caller to make, and spawns only the rest.
    pub(super) fn update_keeping_one<T>(
        &self,
        change: impl FnOnce(&mut Scheduler, Now) -> T,
    ) -> (T, Option<Job>) {
        let is_stopping = self.tasks.is_stopping();
        let (mut kept, mut others) = (None, Vec::new());
        let mut state = self.lock();
        let now = Now::read();
        let result = change(&mut state.scheduler, now);
        if state.has_started && !is_stopping {
            kept = self.next_job(&mut state.scheduler, now);
            if kept.is_some() {
                others.extend(std::iter::from_fn(|| {
                    self.next_job(&mut state.scheduler, now)
                }));
            }
            while let Some(command) = state.scheduler.next_command() {
                self.run(command);
            }
        }
        drop(state);
        others.into_iter().for_each(|job| self.spawn(job));
        (result, kept)
    }

    pub(super) fn run(&self, command: Command) {
        // Sending fails only during a shutdown.
        drop(self.commands.send(command));
    }

    /// Takes the lock, spinning first. The mutex alone yields after a microsecond, which costs a context switch in
    /// about one attempt in twelve.
    fn lock(&self) -> MutexGuard<'_, State> {
        for _ in 0..SPINS {
            if let Some(state) = self.state.try_lock() {
                return state;
            }
            std::hint::spin_loop();
        }
        self.state.lock()
    }

    fn next_job(&self, scheduler: &mut Scheduler, now: Now) -> Option<Job> {
        let mut ticket = scheduler.next_ticket(now)?;
        let event = match ticket.digest {
            Some(_) => None,
            None => self.cache.take(ticket.picked.position),
        };
        if let Some(event) = &event {
            scheduler.weigh(&mut ticket, event.size());
        }
        Some(Job { ticket, event })
    }

    /// Spawns a task for an attempt. If the end of that attempt lets another start, the same task makes it, which saves
    /// spawning a task for every attempt.
    fn spawn(&self, first: Job) {
        let Some(this) = self.this.upgrade() else {
            return;
        };
        let attempts = async move {
            let mut next = Some(first);
            while let Some(job) = next {
                next = this.sender.attempt(&this, job).await;
            }
        };
        // The future takes kilobytes. Unboxed, each wrapper on the way to the runtime would copy it, and
        // reserve room for it twice.
        self.tasks.spawn("an attempt", Box::pin(attempts));
    }
}
