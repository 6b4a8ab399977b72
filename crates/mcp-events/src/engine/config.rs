//! Two background jobs of a node in a cluster: agreeing on a config, and moving events that were published in SQL into
//! the log. Both may wait for the engine's locks, so they do not run in the task that renews the leases.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::publish::Publisher;
use super::reconciliation::Reconciler;
use crate::catalog::Catalog;
use crate::cluster::{ANSWER_LIMIT, PAUSE, POLL, latest_catalog};
use crate::error::OperationError;
use crate::store::{LEASE, Shared};

pub(super) struct ConfigFollower {
    shared: Arc<dyn Shared>,
    reconciler: Arc<Reconciler>,
    publisher: Arc<Publisher>,
    /// The version of the cluster's config, as this node last saw it.
    version: i64,
    /// The catalog that this node was started with, if the cluster had already moved on from that config. If no node
    /// runs the cluster's config for a while, the start is taken for a rollback and this catalog comes into force.
    superseded: Option<Arc<Catalog>>,
    /// Since when every check has found that no node runs the cluster's config.
    deserted_since: Option<Instant>,
}

impl ConfigFollower {
    /// Proposes this node's config to the cluster, and then adopts whichever config is in force.
    pub(super) async fn join(
        shared: Arc<dyn Shared>,
        reconciler: Arc<Reconciler>,
        publisher: Arc<Publisher>,
    ) -> Result<Self, OperationError> {
        let own = reconciler.in_force();
        let is_in_force = reconciler.propose(&own, false).await?;
        if is_in_force {
            reconciler.lead().await?;
        } else {
            tracing::warn!(
                "other nodes run a later config, so this one serves their event types; SIGHUP makes its own win"
            );
        }
        let mut follower = Self {
            shared,
            reconciler,
            publisher,
            version: 0,
            superseded: None,
            deserted_since: None,
        };
        follower.follow().await?;
        follower.superseded = (!is_in_force).then_some(own);
        Ok(follower)
    }

    /// Runs both jobs for ever. `is_sequencer` says whether this node is the one that moves events from SQL into the
    /// log.
    pub(super) async fn run(mut self, is_sequencer: watch::Receiver<bool>) {
        loop {
            let is_sequencer = *is_sequencer.borrow();
            match self.step(is_sequencer).await {
                Ok(true) => {}
                Ok(false) => tokio::time::sleep(POLL).await,
                Err(cause) => {
                    tracing::error!(%cause, "cannot follow the cluster");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    /// Follows the cluster's config, and moves one batch of events from SQL. Returns true if more may be waiting.
    async fn step(&mut self, is_sequencer: bool) -> Result<bool, OperationError> {
        // Read the events before the config, so that no event is checked against an older catalog than the one that
        // accepted it.
        let staged = if is_sequencer {
            self.shared.staged().await
        } else {
            Ok(Vec::new())
        };
        self.keep_config().await?;
        let (ids, events): (Vec<_>, Vec<_>) = staged?.into_iter().unzip();
        if events.is_empty() {
            return Ok(false);
        }
        // Each staged event has an id. So if the node crashes before `unstage`, appending it again is a harmless
        // duplicate.
        let reasons = self.publisher.publish_each(&events).await?;
        for reason in reasons.iter().flatten() {
            tracing::warn!(
                ?reason,
                "an event that was published in SQL was rejected, and is in mcp_events.rejected"
            );
        }
        self.shared
            .unstage(ids.into_iter().zip(reasons).collect())
            .await?;
        Ok(true)
    }

    async fn keep_config(&mut self) -> Result<(), OperationError> {
        // Take the time out first, so that an error below restarts the wait. After an outage of the store every lease
        // has lapsed, which must not look as if the other nodes had gone.
        let deserted_since = self.deserted_since.take().unwrap_or_else(Instant::now);
        self.follow().await?;
        let Some(own) = self.superseded.clone() else {
            return Ok(());
        };
        if self.shared.config_use().await?.is_run {
            return Ok(());
        }
        self.deserted_since = Some(deserted_since);
        if deserted_since.elapsed() > 2 * LEASE && self.reconciler.propose(&own, false).await? {
            tracing::info!("no node runs the later config any more, so this one's is in force");
            self.reconciler.reconcile_again(ANSWER_LIMIT);
            self.follow().await?;
        }
        Ok(())
    }

    /// Adopts the cluster's catalog if it has changed. Every node serves that catalog, whichever it was started with.
    async fn follow(&mut self) -> Result<(), OperationError> {
        if self.shared.config(self.version).await?.0 == self.version {
            return Ok(());
        }
        // Read the config again under the lock, in case a reload on this node has changed it meanwhile.
        let _alone = self.reconciler.locks.all_subscriptions().await;
        let (version, catalog) = latest_catalog(&*self.shared).await?;
        if catalog.to_json() != self.reconciler.in_force().to_json() {
            self.reconciler.follow(Arc::new(catalog));
        }
        (self.version, self.superseded, self.deserted_since) = (version, None, None);
        Ok(())
    }
}
