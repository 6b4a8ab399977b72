//! The chores of one node among several: agreeing on a config, and bringing events that were published in
//! SQL into the log. They may wait on the engine's locks, and so are apart from the task that keeps the leases.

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
    /// Of the cluster's config, as this node last saw it.
    version: i64,
    /// The catalog that it was started with, if that was an earlier config of the cluster's. It is a
    /// rollback, and so comes into force, once no node runs the version that it found.
    superseded: Option<Arc<Catalog>>,
    /// Since when every look has found no node that runs the cluster's config.
    deserted_since: Option<Instant>,
}

impl ConfigFollower {
    /// Offers the cluster this node's config, and takes up whichever is then in force.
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

    /// `is_sequencer` says whether this node is the one to bring SQL's events into the log.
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

    /// True if there is more to do at once.
    async fn step(&mut self, is_sequencer: bool) -> Result<bool, OperationError> {
        // Read first, so that no event is judged by a catalog older than the one that let it in.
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
        // Each has an id, so one that is appended again after a crash here is a duplicate.
        let reasons = self.publisher.publish_each(&events).await?;
        for reason in reasons.iter().flatten() {
            tracing::warn!(
                ?reason,
                "an event that was published in SQL is set aside in mcp_events.rejected"
            );
        }
        self.shared
            .unstage(ids.into_iter().zip(reasons).collect())
            .await?;
        Ok(true)
    }

    async fn keep_config(&mut self) -> Result<(), OperationError> {
        // Taken out first, so that a failure starts the count again: after an outage, every lease has lapsed.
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

    /// Every node serves the cluster's catalog, whichever it was started with.
    async fn follow(&mut self) -> Result<(), OperationError> {
        if self.shared.config(self.version).await?.0 == self.version {
            return Ok(());
        }
        // Asked again under the lock, in case this node's own reload has moved it on.
        let _alone = self.reconciler.locks.all_subscriptions().await;
        let (version, catalog) = latest_catalog(&*self.shared).await?;
        if catalog.to_json() != self.reconciler.in_force().to_json() {
            self.reconciler.follow(Arc::new(catalog));
        }
        (self.version, self.superseded, self.deserted_since) = (version, None, None);
        Ok(())
    }
}
