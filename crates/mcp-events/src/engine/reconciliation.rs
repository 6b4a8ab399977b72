//! Bringing a catalog and credentials into force, at a start and at a reload, and ending the subscriptions that they
//! break.
//!
//! A reconciliation reads every subscription before it changes any. So an early failure leaves everything as it was.
//! After a later failure the new catalog stays in force, and the remaining work is done as soon as the store allows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::change::{Basis, Incoming};
use super::terminator::Terminator;
use crate::access::{Authenticator, Locks, Selection};
use crate::catalog::Catalog;
use crate::cluster::{ANSWER_LIMIT, Peers};
use crate::crypto;
use crate::error::OperationError;
use crate::routing::{Routing, select};
use crate::store::{
    AccountFilter, Change, EndReason, InForce, Key, QueueRecord, Saved, Shared, StoreError, Stored,
    Subscriptions,
};
use crate::time::WallTime;

/// How many subscriptions are read or written at once, so that a large store is never in memory twice.
const PAGE: usize = 2000;
/// How often the reconciler checks whether another reconciliation is due.
const INTERVAL: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Reconciler {
    pub(super) store: Arc<dyn Subscriptions>,
    pub(super) shared: Option<Arc<dyn Shared>>,
    pub(super) authenticator: Arc<dyn Authenticator>,
    pub(super) catalog: watch::Sender<Arc<Catalog>>,
    pub(super) locks: Arc<Locks>,
    pub(super) routing: Arc<Routing>,
    pub(super) peers: Arc<Peers>,
    pub(super) terminator: Arc<Terminator>,
    /// When to reconcile again. That is needed to finish a reconciliation that a store failure interrupted, and to
    /// catch the subscriptions that other nodes granted before they heard of the new catalog.
    pub(super) due: Mutex<Option<Instant>>,
    /// The subscriptions that must end, but that the store has failed to end so far. Delivery to them has stopped, so
    /// they end even if a later reload removes the reason.
    pub(super) owed: Mutex<HashMap<Key, EndReason>>,
}

/// The changes that a reconciliation has to make.
struct Reconciliation {
    incoming: Incoming,
    to_end: Vec<(Key, EndReason)>,
    /// The subscriptions whose callers' scopes have changed, with the new scopes.
    rescoped: Vec<Stored>,
    /// How many of `to_end` are done.
    ended: usize,
}

impl Reconciler {
    /// Starts a node that is not in a cluster. Each subscription that still fits the catalog is loaded with its queue,
    /// and the others are ended.
    pub(super) async fn restore(
        &self,
        mut queues: HashMap<Key, QueueRecord>,
    ) -> Result<(), OperationError> {
        let load = |stored: Stored, catalog: &Catalog| {
            let queue = queues.remove(&stored.key);
            self.routing
                .apply(&Change::Saved(Saved { stored, queue }), catalog)
        };
        let mut reconciliation = self.reconciliation(self.in_force(), load).await?;
        self.carry_out(&mut reconciliation).await?;
        Ok(self
            .remember(&reconciliation.incoming.catalog, true)
            .await?)
    }

    /// Starts a node in a cluster, when that node's config has just become the cluster's.
    pub(super) async fn lead(&self) -> Result<(), OperationError> {
        self.reconcile_again(ANSWER_LIMIT);
        self.enforce(self.reconciliation(self.in_force(), fits).await?)
            .await
            .map(drop)
    }

    /// Brings a new catalog into force, and returns how many subscriptions and streams that ended.
    pub(super) async fn reload(&self, catalog: Catalog) -> Result<usize, OperationError> {
        let _alone = self.locks.all_subscriptions().await;
        let reconciliation = self.reconciliation(Arc::new(catalog), fits).await?;
        if self.shared.is_some() {
            self.propose(&reconciliation.incoming.catalog, true).await?;
            self.reconcile_again(ANSWER_LIMIT);
        }
        let ended = self.enforce(reconciliation).await?;
        if let Err(cause) = self.remember(&self.in_force(), self.shared.is_none()).await {
            tracing::error!(%cause, "cannot save the new filters yet");
            self.reconcile_again(AFTER_FAILURE);
        }
        Ok(ended)
    }

    /// Adopts the catalog that another node has brought into force. The caller must hold the lock on all subscriptions.
    pub(super) fn follow(&self, catalog: Arc<Catalog>) {
        self.install(&Incoming::after(&self.in_force(), catalog));
    }

    /// Proposes this catalog to the cluster, with this node's credentials. Returns true if they are now in force.
    pub(super) async fn propose(&self, catalog: &Catalog, force: bool) -> Result<bool, StoreError> {
        let Some(shared) = &self.shared else {
            return Ok(true);
        };
        let catalog = catalog.to_json();
        let fingerprint =
            crypto::derived_id(&[&catalog.to_string(), &self.authenticator.fingerprint()]);
        shared.propose(&fingerprint, &catalog, force).await
    }

    pub(super) fn reconcile_again(&self, after: Duration) {
        *self.due.lock() = Some(Instant::now() + after);
    }

    pub(super) fn in_force(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let is_due = self
                .due
                .lock()
                .take_if(|due| *due <= Instant::now())
                .is_some();
            if is_due && let Err(cause) = self.finish().await {
                tracing::error!(%cause, "cannot finish reconciling the subscriptions with the config");
                self.reconcile_again(AFTER_FAILURE);
            }
        }
    }

    async fn finish(&self) -> Result<(), OperationError> {
        let _alone = self.locks.all_subscriptions().await;
        if let Some(shared) = &self.shared
            && !shared.config_use().await?.is_ours
        {
            return Ok(());
        }
        self.enforce(self.reconciliation(self.in_force(), fits).await?)
            .await?;
        Ok(self.remember(&self.in_force(), true).await?)
    }

    /// Judges every subscription that has not ended, and returns the changes to make. It writes nothing to the store.
    ///
    /// `place` is called for each subscription whose caller and payload schema are still fine. It returns an end reason
    /// if the subscription's arguments no longer fit the catalog.
    async fn reconciliation(
        &self,
        catalog: Arc<Catalog>,
        mut place: impl FnMut(Stored, &Catalog) -> Result<(), EndReason>,
    ) -> Result<Reconciliation, StoreError> {
        let incoming = Incoming::new(catalog, &self.store.payload_schemas().await?);
        let (mut to_end, mut rescoped) = (Vec::new(), Vec::new());
        let mut after = Key::BEFORE_ALL;
        loop {
            let page = self
                .store
                .unended(&AccountFilter::default(), after, PAGE)
                .await?;
            let Some(last) = page.last() else {
                return Ok(Reconciliation {
                    incoming,
                    to_end,
                    rescoped,
                    ended: 0,
                });
            };
            after = last.key;
            let now = WallTime::now();
            for mut stored in page {
                let (key, params) = (stored.key, &mut stored.params);
                if let Some(&end_reason) = self.owed.lock().get(&key) {
                    to_end.push((key, end_reason));
                    continue;
                }
                let has_expired = params.has_expired(now);
                let basis = Basis {
                    caller: &params.caller(),
                    name: &params.name,
                    arguments: &params.arguments,
                    ends_on_a_new_payload: params.dialect.ends_on_a_new_payload(),
                };
                let verdict = incoming.recheck(&*self.authenticator, &basis);
                let mut with_new_scopes = None;
                if let Ok(caller) = &verdict
                    && caller.scopes() != params.scopes
                {
                    params.scopes = caller.scopes().to_vec();
                    with_new_scopes = Some(stored.clone());
                }
                match verdict.and_then(|_| place(stored, &incoming.catalog)) {
                    Ok(()) => rescoped.extend(with_new_scopes),
                    Err(_) if has_expired => to_end.push((key, EndReason::Expired)),
                    Err(end_reason) => to_end.push((key, end_reason)),
                }
            }
        }
    }

    /// Carries out a reconciliation, and returns how many subscriptions and streams ended. The new catalog is in force
    /// afterwards, even if this fails.
    async fn enforce(&self, mut reconciliation: Reconciliation) -> Result<usize, OperationError> {
        let outcome = self.carry_out(&mut reconciliation).await;
        // If the store failed to end some subscriptions, stop delivering to them anyway.
        let owed = &reconciliation.to_end[reconciliation.ended..];
        *self.owed.lock() = owed.iter().copied().collect();
        let unended: Vec<Key> = owed.iter().map(|&(key, _)| key).collect();
        self.terminator.stop_delivering(&unended);
        let ended = reconciliation.ended + self.install(&reconciliation.incoming);
        for page in unended.chunks(PAGE) {
            // If the other nodes cannot be told either, the next reconciliation tells them when it ends these
            // subscriptions.
            if self.peers.ended(page.to_vec()).await.is_err() {
                break;
            }
        }
        outcome.map(|()| ended).map_err(|cause| {
            self.reconcile_again(AFTER_FAILURE);
            OperationError::Unfinished {
                ended,
                cause: cause.to_string(),
            }
        })
    }

    /// Writes a reconciliation's changes to the store. The new schemas are saved last, so that after a crash the next
    /// start finds the same changes and finishes the job.
    async fn carry_out(&self, reconciliation: &mut Reconciliation) -> Result<(), StoreError> {
        let catalog = &reconciliation.incoming.catalog;
        for page in reconciliation.to_end.chunks(PAGE) {
            self.terminator.end(page.to_vec()).await?;
            reconciliation.ended += page.len();
        }
        for page in reconciliation.rescoped.chunks(PAGE) {
            self.store
                .set_scopes(
                    page.iter()
                        .map(|it| (it.key, it.params.scopes.clone()))
                        .collect(),
                )
                .await?;
            for stored in page {
                self.peers.carry(
                    &Change::Saved(Saved {
                        stored: stored.clone(),
                        queue: None,
                    }),
                    catalog,
                );
            }
        }
        self.remember(catalog, false).await
    }

    /// Switches this node's memory to the new catalog. Returns how many streams that ended.
    fn install(&self, incoming: &Incoming) -> usize {
        let ended = self.routing.table.reconcile_streams(|old: &Selection| {
            let (name, arguments) = (&old.event_type.name, old.arguments_text());
            let basis = Basis {
                caller: &old.caller,
                name,
                arguments,
                ends_on_a_new_payload: true,
            };
            let caller = incoming.recheck(&*self.authenticator, &basis)?;
            select(&incoming.catalog, &caller, name, arguments).map(Some)
        });
        self.catalog.send_replace(incoming.catalog.clone());
        self.routing.reselect_all(&incoming.catalog);
        ended
    }

    /// Saves the catalog's event types in the store. `settled` says that no node still routes events by an earlier
    /// catalog.
    async fn remember(&self, catalog: &Catalog, settled: bool) -> Result<(), StoreError> {
        self.store
            .set_event_types(InForce::all_of(catalog), settled)
            .await
    }
}

fn fits(Stored { params, .. }: Stored, catalog: &Catalog) -> Result<(), EndReason> {
    select(catalog, &params.caller(), &params.name, &params.arguments).map(drop)
}
