//! Keeps this node in the cluster: renews its leases, loads and hands over shards, and reads its messages.
//!
//! This task never waits for the engine's locks, because a holder of those locks may be waiting
//! for it to answer a query. Nor does it wait for a checkpoint, which can take longer than a lease.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::{oneshot, watch};

use super::{FRESH_FOR, Node, PAUSE, POLL, Peers, latest_catalog};
use crate::catalog::Catalog;
use crate::error::OperationError;
use crate::store::{Change, EndReason, Key, LEASE, Lease, MessageId, Shard, Shared};
use crate::task::Tasks;

pub(crate) struct Member {
    shared: Arc<dyn Shared>,
    peers: Arc<Peers>,
    node: Arc<Node>,
    catalog: watch::Receiver<Arc<Catalog>>,
    tasks: Tasks,
    /// The shards that are loaded, with the fence of each lease.
    held: BTreeMap<Shard, i64>,
    leaving: BTreeSet<Shard>,
    /// The handover that is under way. It gives the shards that it has taken out of memory.
    handover: Option<oneshot::Receiver<Vec<Shard>>>,
    renew_at: Instant,
    /// When the latest renewal that succeeded was sent.
    renewed_at: Instant,
    /// The queries that this node has begun to answer. A query stays in the inbox until its answer is stored,
    /// and must not be run twice.
    answering: HashSet<MessageId>,
    has_first_shard: watch::Sender<bool>,
}

impl Member {
    /// Joins the cluster and takes this node's first shards. No attempt starts until the node has read its messages.
    pub(crate) async fn join(
        shared: Arc<dyn Shared>,
        peers: Arc<Peers>,
        catalog: watch::Receiver<Arc<Catalog>>,
        tasks: Tasks,
    ) -> Result<Self, OperationError> {
        let now = Instant::now();
        let mut member = Self {
            shared,
            node: peers.node.clone(),
            peers,
            catalog,
            tasks,
            held: BTreeMap::new(),
            leaving: BTreeSet::new(),
            handover: None,
            renew_at: now,
            renewed_at: now,
            answering: HashSet::new(),
            has_first_shard: watch::Sender::new(false),
        };
        member
            .node
            .delivery
            .dispatcher
            .update(|scheduler, _| scheduler.shards.keep_fresh_until(now));
        while member.step().await? {}
        Ok(member)
    }

    /// Returns a watch on whether this node holds shard 0. That is true on about one node at a time, so it picks the
    /// node for work that only one node needs to do.
    pub(crate) fn has_first_shard(&self) -> watch::Receiver<bool> {
        self.has_first_shard.subscribe()
    }

    pub(crate) async fn run(mut self) {
        loop {
            match self.step().await {
                Ok(true) => {}
                Ok(false) => tokio::time::timeout(POLL, self.peers.asked.notified())
                    .await
                    .unwrap_or_default(),
                Err(cause) => {
                    tracing::error!(%cause, "cannot keep this node's leases, so it will stop delivering");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    /// Renews the leases if that is due, handles this node's messages, and continues any handovers. Returns true if the
    /// next step should follow without a wait.
    async fn step(&mut self) -> Result<bool, OperationError> {
        let began = Instant::now();
        if began >= self.renew_at {
            self.renew_at = began + self.renew().await?;
        }
        let inbox = self
            .shared
            .inbox(&Vec::from_iter(self.held.keys().copied()))
            .await?;
        let (ids, changes): (Vec<_>, Vec<_>) = inbox.changes.into_iter().unzip();
        self.apply(&changes).await?;
        self.answer(inbox.queries);
        if !inbox.cut {
            self.node
                .delivery
                .dispatcher
                .update(|scheduler, _| scheduler.shards.keep_fresh_until(began + FRESH_FOR));
        }
        if !ids.is_empty() {
            self.shared.dismiss(&ids).await?;
        }
        self.hand_over();
        Ok(inbox.cut || began >= self.renew_at)
    }

    /// Renews this node's leases, drops the shards that it lost and loads those that it gained. Returns how long to
    /// wait before the next renewal. After gaining a shard that is no time at all, since more may be free.
    async fn renew(&mut self) -> Result<Duration, OperationError> {
        let began = Instant::now();
        let leases = self.shared.renew().await?;
        if self.renewed_at.elapsed() >= LEASE {
            // The lease ran out, so the other nodes took this node for dead, and may not have told it
            // of revocations or erasures.
            self.node.routing.table.close_streams();
            self.node.routing.consumers.forget(|it| !it.owes_refusal);
            self.node.guard.forget(None);
            self.node.delivery.forget_all();
        }
        self.renewed_at = began;
        for (shard, fence) in self.held.clone() {
            if !leases
                .held
                .iter()
                .any(|lease| (lease.shard, lease.fence) == (shard, fence))
            {
                if !self.leaving.contains(&shard) {
                    tracing::warn!(shard, "this node's lease ran out");
                }
                self.forget(shard);
            }
        }

        let new: Vec<_> = leases
            .held
            .iter()
            .filter(|lease| !self.held.contains_key(&lease.shard))
            .collect();
        // A checkpoint or a handover that began under an earlier lease on a shard must not end under the new lease.
        if !new.is_empty()
            && (self.handover.is_some() || self.node.delivery.checkpointer.is_saving())
        {
            return Ok(POLL);
        }
        for lease in &new {
            self.take(lease).await?;
        }
        self.leaving.extend(self.held.keys().skip(leases.share));
        self.has_first_shard
            .send_replace(self.held.contains_key(&0));
        Ok(if new.is_empty() {
            LEASE / 5
        } else {
            Duration::ZERO
        })
    }

    async fn take(&mut self, lease: &Lease) -> Result<(), OperationError> {
        let saved = self.shared.load(lease).await?;
        // Another node may have granted subscriptions under a newer catalog that this node has yet to hear of.
        let latest = if saved.is_empty() {
            None
        } else {
            Some(latest_catalog(&*self.shared).await?.1)
        };
        let own = self.catalog.borrow_and_update().clone();
        let catalogs = [&own, latest.as_ref().unwrap_or(&own)];
        for (key, end_reason) in
            self.node
                .routing
                .take_shard(lease.shard, lease.routed, saved, catalogs)
        {
            self.end_soon(key, end_reason);
        }
        self.held.insert(lease.shard, lease.fence);
        self.catch_up_with_catalog();
        Ok(())
    }

    async fn apply(&mut self, changes: &[Change]) -> Result<(), OperationError> {
        let own = self.catalog.borrow_and_update().clone();
        let mut latest = None;
        for change in changes {
            let (Err(_), Change::Saved(saved)) = (self.node.routing.apply(change, &own), change)
            else {
                continue;
            };
            let latest = match &latest {
                Some(latest) => latest,
                None => latest.insert(latest_catalog(&*self.shared).await?.1),
            };
            if let Err(end_reason) = self.node.routing.apply(change, latest) {
                self.end_soon(saved.stored.key, end_reason);
            }
        }
        self.catch_up_with_catalog();
        Ok(())
    }

    fn answer(&mut self, queries: Vec<(MessageId, Value)>) {
        let open = queries.iter().map(|(id, _)| *id).collect();
        let answering = std::mem::replace(&mut self.answering, open);
        for (id, query) in queries
            .into_iter()
            .filter(|(id, _)| !answering.contains(id))
        {
            let query = match serde_json::from_value(query) {
                Ok(query) => query,
                Err(cause) => {
                    tracing::error!(%cause, "cannot read another node's query; run one release on every node");
                    continue;
                }
            };
            let (answer, shared) = (self.node.clone().answer(query), self.shared.clone());
            self.tasks.spawn("an answer to another node", async move {
                if let Err(cause) = shared.answer(id, &answer.await).await {
                    tracing::error!(%cause, "cannot answer another node");
                }
            });
        }
    }

    /// Continues to hand the leaving shards over to other nodes. A shard is released only once its in-flight attempts
    /// have ended and a checkpoint is saved, so that no delivery is repeated.
    fn hand_over(&mut self) {
        match self.handover.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(oneshot::error::TryRecvError::Empty)) => return,
            Some(Ok(dropped)) => dropped.into_iter().for_each(|shard| self.forget(shard)),
            Some(Err(_)) | None => {}
        }
        self.handover = None;
        let is_quiet = |&shard: &Shard| {
            self.node.delivery.dispatcher.update(|scheduler, _| {
                scheduler.shards.begin_leaving(shard);
                !scheduler.is_sending(shard)
            })
        };
        let quiet = Vec::from_iter(self.leaving.iter().copied().filter(is_quiet));
        if quiet.is_empty() {
            return;
        }
        let (done, handover) = oneshot::channel();
        self.handover = Some(handover);
        let (node, shared) = (self.node.clone(), self.shared.clone());
        self.tasks.spawn("a handover", async move {
            if node.delivery.checkpointer.save().await.is_err() {
                return;
            }
            for &shard in &quiet {
                node.routing.table.drop_shard(shard);
                if let Err(cause) = shared.release(shard).await {
                    tracing::error!(%cause, "cannot hand a shard over");
                }
            }
            drop(done.send(quiet));
        });
    }

    /// Applies the catalog again if it changed while subscriptions were being loaded. A reload itself updates only the
    /// subscriptions that were already in memory.
    fn catch_up_with_catalog(&mut self) {
        if self.catalog.has_changed().unwrap_or(false) {
            let catalog = self.catalog.borrow_and_update().clone();
            self.node.routing.reselect_all(&catalog);
        }
    }

    fn end_soon(&self, key: Key, end_reason: EndReason) {
        self.node
            .delivery
            .dispatcher
            .update(|scheduler, _| scheduler.end_soon(key, end_reason));
    }

    fn forget(&mut self, shard: Shard) {
        self.node.routing.table.drop_shard(shard);
        self.held.remove(&shard);
        self.leaving.remove(&shard);
        self.has_first_shard
            .send_replace(self.held.contains_key(&0));
    }
}
