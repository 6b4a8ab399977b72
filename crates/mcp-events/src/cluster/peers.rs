//! Operations on all nodes at once: on this one directly, and on the others by a query.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::Notify;

use super::query::{
    AnyQuery, Cancel, Ended, HealthOf, Paused, Query, Refresh, Resend, Revoke, Told,
};
use super::{ANSWER_LIMIT, Node};
use crate::access::{Erasure, Revocation};
use crate::catalog::Catalog;
use crate::delivery::{AttemptQuery, RecentAttempt, Status};
use crate::protocol::Position;
use crate::routing::{Consumer, ConsumerQuery};
use crate::store::{Change, Health, Key, PauseReason, Shared, StoreError, Stored};
use crate::time::WallTime;

const ANSWER_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Peers {
    pub(crate) node: Arc<Node>,
    /// `None` if this node is not in a cluster.
    shared: Option<Arc<dyn Shared>>,
    /// Wakes this node's `Member` when a query has been sent, since this node may itself be an addressee.
    pub(super) asked: Notify,
}

impl Peers {
    pub(crate) fn new(node: Node, shared: Option<Arc<dyn Shared>>) -> Self {
        Self {
            node: Arc::new(node),
            shared,
            asked: Notify::new(),
        }
    }

    /// Passes a change that this node has just stored to the node that delivers the subscription.
    ///
    /// Without a cluster, the change is applied here. In a cluster, the shared store carries each change to the shard's
    /// holder, in order. The end of a subscription is also applied here at once, because its order does not matter.
    pub(crate) fn carry(&self, change: &Change, catalog: &Catalog) {
        if self.shared.is_none() || matches!(change, Change::Ended(_)) {
            // The caller has checked the change against this catalog, under a lock that prevents a reload, so it fits.
            let _fits = self.node.routing.apply(change, catalog);
        }
    }

    /// Like [`carry`](Self::carry), for a change to a subscription's scopes or pause.
    pub(crate) fn amend(&self, stored: &Stored, catalog: &Catalog) {
        if self.shared.is_none() {
            self.node.routing.amend(stored, catalog);
        }
    }

    /// Pauses these subscriptions in the nodes that deliver them, whether or not the store has recorded that. Once this
    /// returns, no attempt starts for any of them.
    pub(crate) async fn paused(&self, pauses: &[(Key, PauseReason)]) -> Result<(), StoreError> {
        let (keys, reasons) = pauses.iter().copied().unzip();
        let paused = Paused(keys, reasons);
        if self.shared.is_none() {
            self.node.pause(&paused);
        }
        self.ask(paused).await.map(drop)
    }

    /// Resumes a subscription that was refreshed, and returns its delivery status. If no node answers for the
    /// subscription, the status comes from its last checkpoint. If that shows it suspended, nothing has resumed it, so
    /// this returns `None` and the client must try again.
    pub(crate) async fn refresh(&self, stored: &Stored) -> Result<Option<Status>, StoreError> {
        let Some(shared) = &self.shared else {
            return Ok(self.node.refresh(stored.key));
        };
        if let Some(status) = self.ask(Refresh(stored.key)).await?.pop().flatten() {
            return Ok(Some(status));
        }
        let (routed, queue) = shared.saved_progress(stored.key).await?;
        let queue = queue.unwrap_or_default();
        let watermark = queue.watermark().unwrap_or(routed.max(stored.start));
        let status = Status {
            watermark,
            truncated: queue.truncated,
            suspended: false,
            health: queue.health,
        };
        Ok(queue.suspended_at.is_none().then_some(status))
    }

    /// Waits until no more attempts can start for these subscriptions, which the store has ended or is about
    /// to end. Without a cluster, it only waits for the in-flight attempts of subscriptions that were
    /// already removed from memory.
    pub(crate) async fn ended(&self, keys: Vec<Key>) -> Result<(), StoreError> {
        if self.shared.is_none() {
            self.node.drained(&keys).await;
        }
        self.ask(Ended(keys)).await.map(drop)
    }

    /// Applies a revocation on every node, and returns how many streams ended. Once it returns, no node is still
    /// granting a request on the strength of an answer that the hook gave before the revocation.
    pub(crate) async fn revoke(
        &self,
        revocation: &Revocation,
        consumers: Vec<Consumer>,
    ) -> Result<usize, StoreError> {
        let revoke = Revoke(revocation.clone(), consumers);
        let here = self.node.revoke(&revoke);
        let elsewhere: usize = self.ask(revoke).await?.iter().sum();
        Ok(self.node.settle(here).await + elsewhere)
    }

    /// Tells every node of an erasure. Once it returns, no node sends or shows what the store has erased.
    pub(crate) async fn erased(&self, erasure: &Erasure) -> Result<(), StoreError> {
        self.node.delivery.forget(erasure.clone());
        self.node.delete_diagnostics(erasure).await?;
        self.ask(erasure.clone()).await.map(drop)
    }

    /// Returns the streams and pollers that any node remembers.
    pub(crate) async fn consumers(
        &self,
        query: ConsumerQuery,
    ) -> Result<Vec<Consumer>, StoreError> {
        let mut found = self.node.routing.consumers.find(&query, WallTime::now());
        found.extend(self.ask(query).await?.into_iter().flatten());
        Ok(Consumer::merge(found))
    }

    /// Tells every node that a revoked poller is about to learn of it, so that no other node refuses it a second time.
    pub(crate) async fn told(&self, mut poller: Consumer) -> Result<(), StoreError> {
        poller.owes_refusal = false;
        self.ask(Told(vec![poller.clone()])).await?;
        self.node.routing.consumers.mark(&[poller], WallTime::now());
        Ok(())
    }

    /// Cancels the pending requests for a subscription id on the other nodes. True if there were any.
    pub(crate) async fn cancel_elsewhere(&self, id: &str) -> Result<bool, StoreError> {
        Ok(self.ask(Cancel(id.into())).await?.contains(&true))
    }

    /// Returns the health of each subscription, from the node that delivers it. The store cannot say, because it keeps
    /// no queue record for a healthy, idle subscription.
    pub(crate) async fn health(&self, keys: Vec<Key>) -> Result<HashMap<Key, Health>, StoreError> {
        let mut found = self.node.health(&keys);
        let elsewhere: Vec<Key> = keys
            .into_iter()
            .filter(|key| !found.contains_key(key))
            .collect();
        if !elsewhere.is_empty() {
            found.extend(self.ask(HealthOf(elsewhere)).await?.into_iter().flatten());
        }
        Ok(found)
    }

    /// Returns the attempts that match the query from every node's history, newest first.
    pub(crate) async fn recall(
        &self,
        recall: AttemptQuery,
    ) -> Result<Vec<RecentAttempt>, StoreError> {
        self.catch_up().await?;
        let (mut found, limit) = (self.node.delivery.history.recall(&recall), recall.limit);
        found.extend(self.ask(recall).await?.into_iter().flatten());
        Ok(RecentAttempt::newest(found, limit))
    }

    /// Schedules given-up deliveries again, on the nodes that deliver them. Returns how many were scheduled.
    pub(crate) async fn resend(
        &self,
        deliveries: Vec<(Key, Position)>,
    ) -> Result<usize, StoreError> {
        let here = self.node.resend(&deliveries).await?;
        let elsewhere: usize = self
            .ask(Resend(deliveries))
            .await?
            .into_iter()
            .flatten()
            .sum();
        Ok(here + elsewhere)
    }

    /// Waits until this node has read its messages. Until then, its memory may hold what has been erased.
    async fn catch_up(&self) -> Result<(), StoreError> {
        let deadline = Instant::now() + ANSWER_LIMIT;
        while !self.node.is_lease_fresh() {
            if Instant::now() >= deadline {
                return Err(StoreError(
                    "this node has yet to catch up with the others".into(),
                ));
            }
            tokio::time::sleep(ANSWER_POLL).await;
        }
        Ok(())
    }

    /// Sends a query to its addressees, and returns the answers that arrive within [`ANSWER_LIMIT`]. Without a
    /// cluster, there are no answers.
    async fn ask<Q: Query>(&self, query: Q) -> Result<Vec<Q::Answer>, StoreError> {
        let Some(shared) = &self.shared else {
            return Ok(Vec::new());
        };
        let any_query: AnyQuery = query.clone().into();
        let ids = shared.ask(query.addressees(), &json!(any_query)).await?;
        self.asked.notify_one();

        let (deadline, mut answers) = (Instant::now() + ANSWER_LIMIT, Vec::new());
        while answers.len() < ids.len() && Instant::now() < deadline {
            tokio::time::sleep(ANSWER_POLL).await;
            answers.extend(shared.take_answers(&ids).await?);
        }
        // Withdraw an unanswered refresh. If it were handled late, it would mark a gap as reported although the
        // subscriber never got that answer. A late pause could undo a resumption that came after it.
        if answers.len() < ids.len()
            && matches!(any_query, AnyQuery::Refresh(_) | AnyQuery::Paused(_))
        {
            shared.dismiss(&ids).await?;
        }
        let answers = answers.into_iter().map(serde_json::from_value);
        answers
            .collect::<Result<_, _>>()
            .map_err(|error| StoreError(format!("another node's answer cannot be read: {error}")))
    }
}
