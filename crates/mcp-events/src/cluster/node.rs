//! This node's part of each cluster-wide operation, whether the operation started here or on another node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::query::{
    AnyQuery, Cancel, Ended, HealthOf, Paused, Query, Refresh, Resend, Revoke, Told,
};
use crate::access::{Erasure, Guard, Locks, Selection};
use crate::delivery::{AttemptQuery, Delivery, Status};
use crate::diagnostics::Diagnostics;
use crate::protocol::Position;
use crate::routing::{ConsumerQuery, Routing};
use crate::store::{AccountFilter, EndReason, Health, Key, StoreError};
use crate::time::WallTime;

/// How long ending a subscription waits for its in-flight attempts.
const DRAIN_LIMIT: Duration = Duration::from_millis(250);
const DRAIN_POLL: Duration = Duration::from_millis(2);

pub(crate) struct Node {
    pub(crate) routing: Arc<Routing>,
    pub(crate) delivery: Delivery,
    pub(crate) guard: Arc<Guard>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) diagnostics: Arc<Diagnostics>,
}

/// A revocation that has taken effect in this node's memory.
pub(super) struct Revoked {
    streams: usize,
    /// The subscription ids of the pending requests that were cancelled. Some may have been too far along to stop.
    cancelled: Vec<String>,
}

impl Node {
    /// Handles a query, and returns a future for its answer. The end of a subscription, a revocation or an erasure
    /// takes effect in memory before this returns, without waiting for the future.
    pub(super) fn answer(self: Arc<Self>, query: AnyQuery) -> BoxFuture<'static, Value> {
        match query {
            AnyQuery::Refresh(Refresh(key)) => reply::<Refresh>(async move { self.refresh(key) }),
            AnyQuery::Ended(Ended(keys)) => {
                for &key in &keys {
                    self.routing.table.remove(key);
                }
                reply::<Ended>(async move { self.drained(&keys).await })
            }
            AnyQuery::Paused(paused) => {
                self.pause(&paused);
                reply::<Paused>(async {})
            }
            AnyQuery::Revoke(revocation) => {
                let revoked = self.revoke(&revocation);
                reply::<Revoke>(async move { self.settle(revoked).await })
            }
            AnyQuery::Cancel(Cancel(id)) => reply::<Cancel>(async move { self.cancel(&id).await }),
            AnyQuery::Health(HealthOf(keys)) => {
                reply::<HealthOf>(async move { self.health(&keys) })
            }
            AnyQuery::AttemptQuery(recall) => {
                reply::<AttemptQuery>(async move { self.delivery.history.recall(&recall) })
            }
            AnyQuery::Resend(Resend(deliveries)) => {
                reply::<Resend>(async move { self.resend(&deliveries).await.ok() })
            }
            AnyQuery::Erased(erasure) => {
                self.delivery.forget(erasure.clone());
                reply::<Erasure>(async move {
                    if let Err(cause) = self.delete_diagnostics(&erasure).await {
                        tracing::error!(%cause, "cannot delete the diagnostics of an erased caller");
                    }
                })
            }
            AnyQuery::Consumers(query) => reply::<ConsumerQuery>(async move {
                self.routing.consumers.find(&query, WallTime::now())
            }),
            AnyQuery::Told(Told(pollers)) => {
                self.routing.consumers.mark(&pollers, WallTime::now());
                reply::<Told>(async {})
            }
        }
    }

    pub(super) fn refresh(&self, key: Key) -> Option<Status> {
        self.delivery
            .dispatcher
            .update(|scheduler, now| scheduler.refresh(key, now))
    }

    pub(super) fn pause(&self, Paused(keys, reasons): &Paused) {
        for (&key, &reason) in keys.iter().zip(reasons) {
            self.routing.pause(key, reason);
        }
    }

    /// Waits up to [`DRAIN_LIMIT`] for the attempts that were in flight when these subscriptions were removed.
    pub(super) async fn drained(&self, keys: &[Key]) {
        let drained = async {
            for &key in keys {
                while self
                    .delivery
                    .dispatcher
                    .read(|scheduler| scheduler.is_draining(key))
                {
                    tokio::time::sleep(DRAIN_POLL).await;
                }
            }
        };
        tokio::time::timeout(DRAIN_LIMIT, drained)
            .await
            .unwrap_or_default();
    }

    /// Applies a revocation in memory: forgets the hook's answers, cancels pending requests and ends streams. It does
    /// not wait for the engine's locks. A stream that is opening meanwhile finds that its request was cancelled.
    pub(super) fn revoke(&self, Revoke(revocation, consumers): &Revoke) -> Revoked {
        self.routing.consumers.mark(consumers, WallTime::now());
        self.guard.forget(revocation.principal.as_deref());
        let cancelled = self
            .locks
            .cancel(|_, selection| revocation.covers_selection(selection));
        let judge = |selection: &Selection| {
            if revocation.covers_selection(selection) {
                Err(EndReason::Revoked)
            } else {
                Ok(None)
            }
        };
        Revoked {
            streams: self.routing.table.reconcile_streams(judge),
            cancelled,
        }
    }

    /// Waits until each request that the revocation cancelled either is in the store or never will be. Returns how many
    /// streams the revocation ended.
    pub(super) async fn settle(&self, revoked: Revoked) -> usize {
        self.locks.settled(&revoked.cancelled).await;
        revoked.streams
    }

    /// Cancels the pending requests for a subscription id, and waits for them to settle.
    /// Returns true if there were any.
    pub(super) async fn cancel(&self, id: &str) -> bool {
        let cancelled = self.locks.cancel(|pending, _| pending == Some(id));
        self.locks.settled(&cancelled).await;
        !cancelled.is_empty()
    }

    /// Deletes the diagnostics of an erased principal or tenant. Every node does this, since a node may have saved
    /// some just before it heard of the erasure.
    pub(super) async fn delete_diagnostics(&self, erasure: &Erasure) -> Result<(), StoreError> {
        if erasure.event.is_some() {
            return Ok(());
        }
        self.routing
            .consumers
            .forget(|it| erasure.removes(&it.caller()));
        let accounts = AccountFilter {
            principal: erasure.principal.clone(),
            tenant: erasure.tenant.clone(),
        };
        self.diagnostics.delete_diagnostics(&accounts).await
    }

    /// Whether this node has read its messages recently. If not, it may have missed a revocation or an erasure.
    pub(crate) fn is_lease_fresh(&self) -> bool {
        self.delivery
            .dispatcher
            .read(|scheduler| scheduler.shards.is_lease_fresh(Instant::now()))
    }

    pub(super) fn health(&self, keys: &[Key]) -> HashMap<Key, Health> {
        self.delivery.dispatcher.read(|scheduler| {
            keys.iter()
                .filter_map(|&key| Some((key, scheduler.status(key)?.health)))
                .collect()
        })
    }

    pub(super) async fn resend(&self, deliveries: &[(Key, Position)]) -> Result<usize, StoreError> {
        let taken = self
            .delivery
            .dispatcher
            .update(|scheduler, now| scheduler.resend(deliveries, now));
        self.delivery.checkpointer.save().await?;
        Ok(taken)
    }
}

/// Serializes an answer. The type parameter makes the compiler check that it is the type which the
/// querying node expects.
fn reply<Q: Query>(
    answer: impl Future<Output = Q::Answer> + Send + 'static,
) -> BoxFuture<'static, Value> {
    async move { json!(answer.await) }.boxed()
}
