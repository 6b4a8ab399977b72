//! Builds the engine's parts, in the order of an event's path, and starts their tasks.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::commands::CommandRunner;
use super::config::ConfigFollower;
use super::hook_pauses::HookPauses;
use super::maintenance::Maintenance;
use super::publish::Publisher;
use super::reconciliation::Reconciler;
use super::rekey::Rekeyer;
use super::terminator::Terminator;
use super::{Engine, Settings};
use crate::access::{Authenticator, Guard, Locks};
use crate::catalog::Catalog;
use crate::cluster::{Member, Node, Peers};
use crate::delivery::{Delivery, DeliveryDependencies, Scheduler, WebhookClient};
use crate::diagnostics::Diagnostics;
use crate::egress::{Dialer, Egress};
use crate::fair::{CpuThrottle, Limiter};
use crate::inspect::Inspector;
use crate::metrics::Metrics;
use crate::routing::Routing;
use crate::store::{Claim, OpenError, Opened};
use crate::task::Tasks;
use crate::watches::{Runner, Visits, Watcher, Watches};

/// The most attempts in flight, however many files the process may open.
const MAX_SLOTS: usize = 8192;
/// The most pages and feeds that are fetched at once.
const MAX_VISITS: usize = 1024;
const MAX_IDLE_CONNECTIONS: usize = 512;
/// The most pages of the log that polls, read tools and digests read and filter at once. So a read by the router waits
/// behind at most this many of theirs.
const MAX_READS: usize = 12;
const LONGEST_READ: Duration = Duration::from_secs(5);

/// What outlives an engine, and is handed to the next. The builder has already validated it.
#[derive(Clone)]
pub(super) struct Dependencies {
    pub(super) authenticator: Arc<dyn Authenticator>,
    pub(super) guard: Arc<Guard>,
    pub(super) watcher: Option<Arc<dyn Watcher>>,
    pub(super) webhook_client: Arc<WebhookClient>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) settings: Settings,
    /// If false, no event is sent and no watch is run.
    pub(super) delivers: bool,
    pub(super) tasks: Tasks,
}

pub(super) fn webhook_client(dialer: Dialer, settings: &Settings) -> WebhookClient {
    let slots = slots();
    WebhookClient {
        egress: Egress::new(
            dialer,
            settings.timeout,
            slots,
            MAX_IDLE_CONNECTIONS.min(slots / 8),
        ),
        log_attempts: settings.log_attempts,
    }
}

pub(super) async fn start(
    dependencies: Dependencies,
    Opened {
        store,
        shared,
        keys,
    }: Opened,
    own_catalog: Arc<Catalog>,
    claim: Claim,
) -> Result<Engine, OpenError> {
    let Dependencies {
        authenticator,
        guard,
        watcher,
        webhook_client,
        metrics,
        settings,
        delivers,
        tasks,
    } = dependencies;
    let (catalog, locks) = (
        watch::Sender::new(own_catalog.clone()),
        Arc::new(Locks::default()),
    );
    let tasks = tasks.child();
    let stop = tasks.stop_on_drop();
    let (routed, queues) = store.at_start().await?;

    let shards = shared.as_ref().map_or(1, |shared| shared.shard_count());
    let scheduler = Scheduler::new(settings.policy(), shards, slots(), fastrand::u64(..));
    let (commands, command_queue) = mpsc::unbounded_channel();
    let diagnostics = Arc::new(Diagnostics::new(store.clone(), tasks.clone()));
    let reads = Limiter::new(MAX_READS, LONGEST_READ);
    let dependencies = DeliveryDependencies {
        reads: reads.clone(),
        diagnostics: diagnostics.clone(),
        store: store.clone(),
        keys: keys.clone(),
        guard: guard.clone(),
        webhook_client: webhook_client.clone(),
        metrics: metrics.clone(),
        policy: settings.policy(),
        tasks: tasks.clone(),
    };
    let delivery = Delivery::new(dependencies, scheduler, commands);
    let Delivery {
        dispatcher,
        checkpointer,
        envelopes,
        cache,
        ..
    } = &delivery;

    let publisher = Arc::new(Publisher {
        log: store.clone(),
        polling: store.clone(),
        diagnostics: diagnostics.clone(),
        catalog: catalog.subscribe(),
        metrics: metrics.clone(),
    });
    let routing = Arc::new(Routing::new(
        store.clone(),
        keys.clone(),
        dispatcher.clone(),
        cache.clone(),
        routed,
        &tasks,
    ));
    let node = Node {
        routing: routing.clone(),
        delivery: delivery.clone(),
        guard: guard.clone(),
        locks: locks.clone(),
        diagnostics: diagnostics.clone(),
    };
    let peers = Arc::new(Peers::new(node, shared.clone()));
    let terminator = Arc::new(Terminator {
        store: store.clone(),
        catalog: catalog.subscribe(),
        peers: peers.clone(),
        dispatcher: dispatcher.clone(),
        checkpointer: checkpointer.clone(),
        envelopes: envelopes.clone(),
        metrics: metrics.clone(),
    });
    let reconciler = Arc::new(Reconciler {
        store: store.clone(),
        shared: shared.clone(),
        authenticator: authenticator.clone(),
        catalog: catalog.clone(),
        locks: locks.clone(),
        routing: routing.clone(),
        peers: peers.clone(),
        terminator: terminator.clone(),
        own: own_catalog.into(),
        is_deliberate: true.into(),
        due: Default::default(),
        owed: Default::default(),
    });
    let inspector = Inspector {
        store: store.clone(),
        catalog: catalog.subscribe(),
        retention: settings.retention,
        diagnostics: diagnostics.clone(),
        peers: peers.clone(),
        routing: routing.clone(),
        dispatcher: dispatcher.clone(),
        checkpointer: checkpointer.clone(),
        metrics: metrics.clone(),
    };
    let hook_pauses = Arc::new(HookPauses {
        store: store.clone(),
        catalog: catalog.subscribe(),
        guard: guard.clone(),
        locks: locks.clone(),
        peers: peers.clone(),
        dispatcher: dispatcher.clone(),
    });
    let commands = CommandRunner {
        hook_pauses: hook_pauses.clone(),
        routing: routing.clone(),
        envelopes: envelopes.clone(),
        terminator: terminator.clone(),
        tasks: tasks.clone(),
    };
    let maintenance = Maintenance {
        store: store.clone(),
        retention: settings.retention,
        locks: locks.clone(),
        terminator: terminator.clone(),
        dispatcher: dispatcher.clone(),
        webhook_client: webhook_client.clone(),
    };

    let mut has_first_shard = None;
    if let Some(shared) = shared.clone() {
        let follower =
            ConfigFollower::join(shared.clone(), reconciler.clone(), publisher.clone(), claim)
                .await?;
        let member =
            Member::join(shared, peers.clone(), catalog.subscribe(), tasks.clone()).await?;
        tasks.spawn_vital(
            "the follower of the cluster",
            follower.run(member.has_first_shard()),
        );
        has_first_shard = Some(member.has_first_shard());
        tasks.spawn_vital("the keeper of the leases", member.run());
    } else {
        dispatcher.update(|scheduler, _| scheduler.shards.hold(0, routed));
        reconciler.restore(queues).await?;
    }
    tasks.spawn_vital("the command runner", commands.run(command_queue));
    tasks.spawn_vital("the reconciler", reconciler.clone().run());
    tasks.spawn_vital(
        "the resumer of paused subscriptions",
        hook_pauses.clone().run(),
    );
    tasks.spawn_vital("maintenance", maintenance.run());
    tasks.spawn_vital("diagnostics", diagnostics.clone().run());
    let (own, adoption) = (tasks.clone(), envelopes.clone().adopt(shared.is_some()));
    tasks.spawn("the adoption of envelopes", async move {
        own.unless_stopping(adoption).await;
    });
    if keys.has_earlier() {
        let rekeyer = Rekeyer {
            store: store.clone(),
            keys: keys.clone(),
            is_shared: shared.is_some(),
        };
        let own = tasks.clone();
        tasks.spawn("the move to a new key", async move {
            own.unless_stopping(rekeyer.run()).await;
        });
    }
    let visits = Visits::new(
        webhook_client.clone(),
        MAX_VISITS.min(slots() / 4),
        settings.timeout,
    );
    let watches = Arc::new(Watches {
        store: store.clone(),
        watcher: watcher.clone(),
        visits: Arc::new(visits),
        limit: settings.subscriptions_per_principal,
    });
    if let Some(watcher) = watcher.filter(|_| delivers) {
        let runner = Runner {
            watches: watches.clone(),
            catalog: catalog.subscribe(),
            dispatcher: dispatcher.clone(),
            metrics: metrics.clone(),
            retention: settings.retention,
            tasks: tasks.clone(),
        };
        tasks.spawn_vital("the runner of watches", runner.run(watcher));
    }
    if delivers {
        delivery.start(&tasks);
        routing.start(&tasks);
    }

    Ok(Engine {
        authenticator,
        catalog: catalog.subscribe(),
        settings,
        store,
        shared,
        has_first_shard,
        keys,
        guard,
        locks,
        publisher,
        routing,
        delivery,
        webhook_client,
        peers,
        terminator,
        hook_pauses,
        watches,
        reconciler,
        inspector,
        diagnostics,
        metrics,
        reads,
        challenges: Default::default(),
        erasing: Default::default(),
        streams: Default::default(),
        stream_throttle: CpuThrottle::start("the throttle of streams", &tasks),
        tasks,
        _stop: stop,
    })
}

/// Returns the number of slots. Attempts get three eighths of the files that the process may open, which leaves most of
/// the files for the listeners.
fn slots() -> usize {
    #[cfg(unix)]
    let files = rlimit::Resource::NOFILE.get_soft().ok();
    #[cfg(not(unix))]
    let files: Option<u64> = None;
    files.map_or(MAX_SLOTS, |files| {
        MAX_SLOTS.min(usize::try_from(files / 8 * 3).unwrap_or(MAX_SLOTS))
    })
}
