//! The engine: every operation that changes something, and the subscribers' reads. It knows nothing of inbound HTTP.
//!
//! The engine owns the other parts, and [`start`] gives each part only what it needs.

mod audit;
mod builder;
mod change;
mod commands;
mod config;
mod connections;
mod erase;
mod fetch;
mod hook_pauses;
mod key_values;
mod maintenance;
mod match_counts;
mod my_subscriptions;
mod new_event;
mod operate;
mod publish;
mod read;
mod recent;
mod reconciliation;
mod redact;
mod rekey;
mod revoke;
mod settings;
mod source;
mod start;
mod stream;
mod subscribe;
mod supervisor;
mod tenants;
mod terminator;
mod verify;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

pub use self::audit::Reapplied;
pub use self::builder::Builder;
pub use self::connections::Connection;
use self::hook_pauses::HookPauses;
pub use self::key_values::{Entry, KeyValues};
pub use self::new_event::NewEvent;
use self::publish::Publisher;
pub use self::publish::{PublishError, PublishErrorKind, Published};
pub(crate) use self::read::Resume;
pub(crate) use self::recent::Recent;
use self::reconciliation::Reconciler;
pub use self::settings::Settings;
pub use self::source::SourceHandle;
pub(crate) use self::stream::Item;
use self::stream::StreamCounts;
pub(crate) use self::subscribe::Subscribe;
use self::supervisor::Supervisor;
use self::terminator::Terminator;
use self::verify::ChallengeLimits;
use crate::access::{Authenticator, Caller, Guard, Locks, Selection};
use crate::catalog::Catalog;
use crate::cluster::Peers;
use crate::delivery::{Delivery, WebhookClient};
use crate::diagnostics::Diagnostics;
use crate::error::OperationError;
use crate::fair::{CpuThrottle, Limiter};
use crate::inspect::Inspector;
use crate::metrics::Metrics;
use crate::protocol::{Error, Position};
use crate::routing::Routing;
use crate::store::{Keys, Shared, Store};
use crate::task::{Tasks, to_completion};
use crate::watches::Watches;

/// How long a shutdown waits for attempts in flight.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

/// A running MCP Events server, without a listener. Clones share the same server.
///
/// Delivery runs in the background until [`shutdown`](Self::shutdown), or until the last clone is dropped.
#[derive(Clone)]
pub struct Events(Arc<Supervisor>);

impl Events {
    /// Starts describing a server. `store` is the path of a SQLite file, which is made if it is missing,
    /// or with the `postgres` feature a `postgres://` URL.
    pub fn builder(
        store: impl Into<String>,
        catalog: Catalog,
        authenticator: impl Authenticator,
    ) -> Builder {
        Builder::new(store.into(), catalog, Arc::new(authenticator))
    }

    /// Stores an event for delivery. Once this returns, the event would survive a power cut.
    /// If the future is dropped, the event may still be stored.
    pub async fn publish(&self, event: NewEvent) -> Result<Published, PublishError> {
        Ok(self
            .engine()
            .publisher
            .publish(vec![event])
            .await?
            .swap_remove(0))
    }

    /// Stores an event of this type with this payload and a new id. To set other fields, publish a [`NewEvent`].
    pub async fn publish_data(
        &self,
        name: &str,
        data: &(impl serde::Serialize + Sync + ?Sized),
    ) -> Result<Published, PublishError> {
        self.publish(NewEvent::new(name, data)?).await
    }

    /// Stores up to 1,000 events, all or none, and returns a result for each in the same order.
    pub async fn publish_batch(
        &self,
        events: Vec<NewEvent>,
    ) -> Result<Vec<Published>, PublishError> {
        self.engine().publisher.publish(events).await
    }

    /// Replaces the catalog and [rechecks](Authenticator::recheck) every subscriber. It ends just the
    /// subscriptions and streams that the change breaks, and returns how many. ChatGPT cannot be told of an end, so its
    /// subscriptions are paused instead, and go on if a later catalog fits them again.
    ///
    /// After [`OperationError::Unfinished`] the new catalog is in force. After any other error nothing has changed.
    pub async fn reload(&self, catalog: Catalog) -> Result<usize, OperationError> {
        self.engine()
            .guard
            .can_decide(&catalog, &*self.engine().authenticator)
            .map_err(OperationError::Invalid)?;
        let reconciler = self.engine().reconciler.clone();
        to_completion(async move { reconciler.reload(catalog).await }).await
    }

    /// Whether this node's catalog and credentials are in force. They are not while other nodes run later ones.
    pub async fn is_config_in_force(&self) -> Result<bool, OperationError> {
        match &self.engine().shared {
            Some(shared) => Ok(shared.config(0).await?.is_ours),
            None => Ok(true),
        }
    }

    /// Fails while events cannot be stored or delivered, and once the server has [failed](Self::failed).
    pub async fn ready(&self) -> Result<(), OperationError> {
        if let Some(cause) = self.engine().tasks.failure() {
            return Err(OperationError::Broken(cause));
        }
        let engine = self.engine();
        engine.store.check().await?;
        if !engine.is_lease_fresh() {
            let cause = "this node cannot keep its leases, so it delivers nothing";
            return Err(OperationError::Unavailable(cause.into()));
        }
        Ok(())
    }

    /// Resolves if a background task dies, which happens only through a bug. Events may then be stored but not
    /// delivered, so shut down and start again. A restart loses nothing.
    pub async fn failed(&self) -> OperationError {
        OperationError::Broken(self.engine().tasks.failed().await)
    }

    /// Closes the open streams, gives attempts in flight five seconds, and closes the store.
    /// What is undelivered goes out after the next start.
    pub async fn shutdown(&self) {
        self.0.tasks.stop(SHUTDOWN_LIMIT).await;
        let engine = self.engine();
        if !engine.tasks.stop(SHUTDOWN_LIMIT).await {
            tracing::warn!(
                "some attempts are still unanswered; they will be repeated after a restart"
            );
        }
        tokio::join!(engine.delivery.finish(), engine.diagnostics.finish());
        engine.store.close().await;
    }

    /// Closes the open streams and starts no further attempt, but goes on taking requests. Call it before
    /// waiting for an HTTP server to finish its responses, since a stream never finishes by itself.
    pub fn begin_shutdown(&self) {
        self.0.tasks.begin_stopping();
    }

    pub(crate) fn engine(&self) -> Arc<Engine> {
        self.0.engine()
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

pub(crate) struct Engine {
    pub(crate) authenticator: Arc<dyn Authenticator>,
    pub(crate) catalog: watch::Receiver<Arc<Catalog>>,
    settings: Settings,
    pub(crate) store: Arc<dyn Store>,
    /// The same store as `store`, if it is one that other nodes may share.
    shared: Option<Arc<dyn Shared>>,
    /// Whether this node holds shard 0, which one node does at a time. `None` if this node is not in a cluster.
    has_first_shard: Option<watch::Receiver<bool>>,
    pub(crate) keys: Arc<Keys>,
    guard: Arc<Guard>,
    locks: Arc<Locks>,
    pub(crate) publisher: Arc<Publisher>,
    routing: Arc<Routing>,
    delivery: Delivery,
    webhook_client: Arc<WebhookClient>,
    peers: Arc<Peers>,
    terminator: Arc<Terminator>,
    hook_pauses: Arc<HookPauses>,
    watches: Arc<Watches>,
    reconciler: Arc<Reconciler>,
    pub(crate) inspector: Inspector,
    pub(crate) diagnostics: Arc<Diagnostics>,
    pub(crate) metrics: Arc<Metrics>,
    challenges: ChallengeLimits,
    /// Makes erasures run one at a time, so that several load the store no more than one does.
    erasing: tokio::sync::Mutex<()>,
    streams: StreamCounts,
    /// Shares reads of the log among callers.
    reads: Limiter,
    stream_throttle: CpuThrottle,
    tasks: Tasks,
    _stop: DropGuard,
}

impl Engine {
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// Resolves when the server begins to shut down.
    pub(crate) async fn stopped(&self) {
        self.tasks.stopping().await;
    }

    fn select(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Option<&Value>,
    ) -> Result<Selection, Error> {
        Selection::new(&self.catalog(), caller, name, arguments)
    }

    /// Fails if the catalog has no such event type or argument. Without this check, a misspelling would look like an
    /// operation that found nothing to do.
    fn check_spelling<'a>(
        &self,
        name: Option<&str>,
        arguments: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), OperationError> {
        let catalog = self.catalog();
        let compiled: Vec<_> = catalog
            .iter()
            .filter(|event_type| name.is_none_or(|name| name == event_type.name))
            .collect();
        let is_unknown =
            |argument: &&String| !compiled.iter().any(|event_type| event_type.takes(argument));
        match (name, arguments.into_iter().find(is_unknown)) {
            (Some(name), _) if compiled.is_empty() => Err(OperationError::Invalid(format!(
                "there is no event type {name:.128?}"
            ))),
            (_, Some(argument)) => Err(OperationError::Invalid(format!(
                "there is no argument {argument:.128?} to go by"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether this node should do the work that only one node does: it holds shard 0, or is not in a cluster, and
    /// its lease is fresh.
    pub(crate) fn is_first(&self) -> bool {
        self.has_first_shard.as_ref().is_none_or(|it| *it.borrow()) && self.is_lease_fresh()
    }

    fn is_lease_fresh(&self) -> bool {
        self.peers.node.is_lease_fresh()
    }

    /// Returns the cursor for a position, or `None` for an event type without replay.
    fn cursor(&self, selection: &Selection, position: Position) -> Option<String> {
        selection
            .event_type
            .replay
            .then(|| self.keys.cursor(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StaticTokens;

    #[tokio::test]
    async fn a_task_that_dies_makes_the_server_fail_and_not_ready() {
        let directory = tempfile::tempdir().unwrap();
        let store = directory.path().join("events.db").display().to_string();
        let events = Events::builder(store, Catalog::new([]).unwrap(), StaticTokens::default())
            .open()
            .await
            .unwrap();
        events.ready().await.unwrap();
        events.0.tasks.spawn_vital("a loop", async {});
        assert_eq!(
            events.failed().await.to_string(),
            "a loop has ended, so the server must be restarted"
        );
        assert!(matches!(
            events.ready().await,
            Err(OperationError::Broken(_))
        ));
    }
}
