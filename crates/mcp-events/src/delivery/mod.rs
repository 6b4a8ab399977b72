//! Turns positions in the log into requests to the subscribers' callbacks.
//!
//! The [`scheduler`] decides what to send, with no IO. The [`Dispatcher`] keeps the scheduler behind a lock, and starts
//! a [`sender`] task for each attempt that the scheduler allows. The [`Checkpointer`] saves the progress of delivery.

mod cache;
mod checkpointer;
mod digest;
mod dispatcher;
mod envelope;
mod erased;
mod failure_log;
mod headers;
mod history;
mod matches;
mod reply;
mod ring;
mod scheduler;
mod sender;
mod subscription;
mod transcript;
mod webhook_client;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

pub(crate) use self::cache::{Cache, Loaded};
pub(crate) use self::checkpointer::Checkpointer;
pub(crate) use self::digest::DigestRead;
use self::digest::Digester;
pub(crate) use self::dispatcher::Dispatcher;
pub(crate) use self::envelope::Envelopes;
pub(crate) use self::erased::Erased;
use self::failure_log::FailureLog;
pub(crate) use self::headers::Message;
pub(crate) use self::history::{AttemptQuery, History, RecentAttempt};
pub(crate) use self::matches::{Found, Matches, READ_SIZE, Unread};
pub use self::reply::retry_after;
pub(crate) use self::scheduler::{Command, Policy, Read, Scheduler, Status};
use self::sender::Sender;
pub(crate) use self::subscription::{Subscription, Target};
pub(crate) use self::webhook_client::WebhookClient;
use crate::access::{Erasure, Guard};
use crate::diagnostics::Diagnostics;
use crate::fair::{CpuThrottle, Limiter};
use crate::metrics::Metrics;
use crate::store::{Keys, Store};
use crate::task::Tasks;

/// How often the scheduler's timers are checked, and so how late a retry can be.
const TICK: Duration = Duration::from_millis(25);

/// The parts of the engine that delivery needs.
pub(crate) struct DeliveryDependencies {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) webhook_client: Arc<WebhookClient>,
    pub(crate) diagnostics: Arc<Diagnostics>,
    pub(crate) metrics: Arc<Metrics>,
    /// Limits reads of the log. Digests share this limiter with polls and read tools.
    pub(crate) reads: Limiter,
    pub(crate) policy: Policy,
    pub(crate) tasks: Tasks,
}

/// The parts of delivery that other modules use. The engine passes each part to the modules that need it.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) checkpointer: Arc<Checkpointer>,
    pub(crate) envelopes: Arc<Envelopes>,
    pub(crate) history: Arc<History>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) erased: Arc<Erased>,
    failures: Arc<FailureLog>,
}

impl Delivery {
    /// Builds the parts of delivery. Nothing is sent before [`start`](Self::start). The caller must run the commands
    /// that the scheduler sends to `commands`.
    pub(crate) fn new(
        dependencies: DeliveryDependencies,
        scheduler: Scheduler,
        commands: mpsc::UnboundedSender<Command>,
    ) -> Self {
        let DeliveryDependencies {
            store,
            keys,
            guard,
            webhook_client,
            diagnostics,
            metrics,
            reads,
            policy,
            tasks,
        } = dependencies;
        let erased = Arc::new(Erased::default());
        let cache = Cache::start(store.clone(), erased.clone(), &tasks);
        let history = Arc::new(History::new(keys.clone(), erased.clone()));
        let failures = Arc::new(FailureLog::default());
        let sender = Sender {
            large_events: CpuThrottle::start("the throttle of large events", &tasks),
            cache: cache.clone(),
            erased: erased.clone(),
            digester: Digester::start(store.clone(), guard.clone(), reads, &tasks),
            guard,
            keys: keys.clone(),
            webhook_client: webhook_client.clone(),
            history: history.clone(),
            diagnostics: diagnostics.clone(),
            failures: failures.clone(),
            metrics,
            tasks: tasks.clone(),
        };
        let dispatcher = Dispatcher::new(scheduler, cache.clone(), sender, commands, tasks.clone());
        let checkpointer = Arc::new(Checkpointer::new(
            dispatcher.clone(),
            store.clone(),
            tasks.clone(),
        ));
        let envelopes = Arc::new(Envelopes {
            dispatcher: dispatcher.clone(),
            store,
            keys,
            webhook_client,
            diagnostics,
            failures: failures.clone(),
            limiter: Limiter::new(envelope::AT_ONCE, policy.timeout),
            policy,
            tasks,
        });
        Self {
            dispatcher,
            checkpointer,
            envelopes,
            history,
            cache,
            erased,
            failures,
        }
    }

    pub(crate) fn start(&self, tasks: &Tasks) {
        self.dispatcher.start();
        tasks.spawn_vital("the checkpointer", self.checkpointer.clone().run());
        let dispatcher = self.dispatcher.clone();
        tasks.spawn_vital(
            "the scheduler's clock",
            every(TICK, move || dispatcher.update(|_, _| ())),
        );
        let failures = self.failures.clone();
        tasks.spawn_vital(
            "the sums of failures",
            every(failure_log::SPELL, move || failures.sum_up()),
        );
        let erased = self.erased.clone();
        tasks.spawn_vital(
            "the memory of erasures",
            every(Duration::from_secs(60), move || erased.sweep()),
        );
    }

    /// Drops this node's copies of the events and subscriptions that the store has erased.
    pub(crate) fn forget(&self, erasure: Erasure) {
        self.erased.add(erasure);
        self.history.purge();
        self.forget_events();
    }

    /// Drops every cached event and the whole history of attempts. A node does this when it may have missed an erasure.
    pub(crate) fn forget_all(&self) {
        self.history.clear();
        self.forget_events();
    }

    fn forget_events(&self) {
        self.cache.clear();
        self.dispatcher
            .update(|scheduler, _| scheduler.recount_digests());
    }

    /// Logs the remaining failures and saves a last checkpoint. Call it once the tasks have stopped.
    pub(crate) async fn finish(&self) {
        self.failures.sum_up();
        // The checkpointer logs a failure, and the next start repeats what was not saved.
        drop(self.checkpointer.save().await);
    }
}

async fn every(interval: Duration, chore: impl Fn()) {
    loop {
        tokio::time::sleep(interval).await;
        chore();
    }
}
