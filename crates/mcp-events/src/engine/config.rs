//! Two background jobs of a node in a cluster: agreeing on a config, and moving events that were published in SQL into
//! the log. Both may wait for the engine's locks, so they do not run in the task that renews the leases.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::publish::Publisher;
use super::reconciliation::Reconciler;
use crate::cluster::{PAUSE, POLL, latest_catalog};
use crate::error::OperationError;
use crate::store::{Claim, LEASE, Shared};

pub(super) struct ConfigFollower {
    shared: Arc<dyn Shared>,
    reconciler: Arc<Reconciler>,
    publisher: Arc<Publisher>,
    /// The version of the cluster's config, as this node last saw it.
    version: i64,
    /// Since when every check has found that no node runs the cluster's config.
    deserted_since: Option<Instant>,
}

impl ConfigFollower {
    /// Proposes this node's config to the cluster, and then adopts whichever config is in force.
    pub(super) async fn join(
        shared: Arc<dyn Shared>,
        reconciler: Arc<Reconciler>,
        publisher: Arc<Publisher>,
        claim: Claim,
    ) -> Result<Self, OperationError> {
        if !reconciler.claim(claim).await? {
            tracing::warn!(
                "other nodes run a later config, so this one serves their event types; SIGHUP makes its own win"
            );
        }
        let mut follower = Self {
            shared,
            reconciler,
            publisher,
            version: 0,
            deserted_since: None,
        };
        follower.keep_config().await?;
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

    /// Adopts the cluster's catalog if it has changed: every node serves that catalog, whichever it was started with.
    /// But once no node has run that config for a lease's length, this node claims its own.
    async fn keep_config(&mut self) -> Result<(), OperationError> {
        // Take the time out first, so that an error below restarts the wait. After an outage of the store every lease
        // has lapsed, which must not look as if the other nodes had gone.
        let deserted_since = self.deserted_since.take().unwrap_or_else(Instant::now);
        let config = self.shared.config(self.version).await?;
        if config.version != self.version {
            return self.follow().await;
        }
        if config.is_ours || config.is_run {
            return Ok(());
        }
        if deserted_since.elapsed() < LEASE {
            self.deserted_since = Some(deserted_since);
        } else if self.reconciler.claim(Claim::Fallback).await? {
            tracing::info!("no node runs the later config any more, so this one's is in force");
        }
        Ok(())
    }

    async fn follow(&mut self) -> Result<(), OperationError> {
        // Read the config again under the lock, in case a reload on this node has changed it meanwhile.
        let _alone = self.reconciler.locks.all_subscriptions().await;
        let (version, catalog) = latest_catalog(&*self.shared).await?;
        if catalog.to_json() != self.reconciler.in_force().to_json() {
            self.reconciler.follow(Arc::new(catalog));
        }
        self.version = version;
        Ok(())
    }
}
