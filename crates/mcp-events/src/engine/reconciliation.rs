//! Bringing a catalog and credentials into force, at a start and at a reload, and ending or pausing the
//! subscriptions that they break.
//!
//! A reconciliation reads every subscription before it changes any. So an early failure leaves everything as it was.
//! After a later failure the new catalog stays in force, and the remaining work is done as soon as the store allows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
use crate::protocol::json;
use crate::routing::{Routing, select};
use crate::store::{
    AccountFilter, Change, Claim, EndReason, InForce, Key, PauseReason, QueueRecord, Saved, Shared,
    StoreError, Stored, Subscriptions,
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
    /// The catalog that this node was started or last reloaded with. In a cluster, another may be in force.
    pub(super) own: Mutex<Arc<Catalog>>,
    /// As [`Incoming::is_deliberate`], for the latest time that this node brought its config into force.
    pub(super) is_deliberate: AtomicBool,
    pub(super) locks: Arc<Locks>,
    pub(super) routing: Arc<Routing>,
    pub(super) peers: Arc<Peers>,
    pub(super) terminator: Arc<Terminator>,
    /// When to reconcile again. That is needed to finish a reconciliation that a store failure interrupted, and to
    /// catch the subscriptions that other nodes granted before they heard of the new catalog.
    pub(super) due: Mutex<Option<Instant>>,
    pub(super) owed: Mutex<Owed>,
}

/// The changes that are in force in memory, but that the store has failed to save so far.
#[derive(Default)]
pub(super) struct Owed {
    /// Delivery to these subscriptions has stopped, so they end even if a later reload removes the reason.
    ends: HashMap<Key, EndReason>,
    /// The next reconciliation pauses or resumes these subscriptions, whatever the store says of them.
    pauses: HashSet<Key>,
}

/// The changes that a reconciliation has to make.
struct Reconciliation {
    incoming: Incoming,
    to_end: Vec<(Key, EndReason)>,
    to_pause: Vec<(Key, PauseReason)>,
    to_resume: Vec<Key>,
    /// The subscriptions whose callers' scopes have changed, with the new scopes.
    rescoped: Vec<Stored>,
    /// How many of `to_end` are done.
    ended: usize,
}

impl Reconciler {
    /// Starts a node that is not in a cluster. Each subscription that does not have to end is loaded with its queue.
    pub(super) async fn restore(
        &self,
        mut queues: HashMap<Key, QueueRecord>,
    ) -> Result<(), OperationError> {
        let catalog = self.in_force();
        let load = |stored: Stored| {
            let queue = queues.remove(&stored.key);
            // The subscription has just been checked against this catalog, so it fits or is paused.
            let _fits = self
                .routing
                .apply(&Change::Saved(Saved { stored, queue }), &catalog);
        };
        let mut reconciliation = self.reconciliation(catalog.clone(), load).await?;
        self.carry_out(&mut reconciliation).await?;
        self.resume(&reconciliation).await?;
        Ok(self.remember(&catalog, true).await?)
    }

    /// Offers the cluster this node's own config, and enforces it if it is accepted. Returns whether it was.
    pub(super) async fn claim(&self, claim: Claim) -> Result<bool, OperationError> {
        let _alone = self.locks.all_subscriptions().await;
        let own = self.own();
        if !self.propose(&own, claim).await? {
            return Ok(false);
        }
        self.is_deliberate
            .store(matches!(claim, Claim::Start), Ordering::Relaxed);
        self.reconcile_again(ANSWER_LIMIT);
        self.enforce(self.reconciliation(own, drop).await?).await?;
        Ok(true)
    }

    /// Brings a new catalog into force, and returns how many subscriptions and streams that ended.
    pub(super) async fn reload(&self, catalog: Catalog) -> Result<usize, OperationError> {
        let _alone = self.locks.all_subscriptions().await;
        self.is_deliberate.store(true, Ordering::Relaxed);
        let reconciliation = self.reconciliation(Arc::new(catalog), drop).await?;
        if self.shared.is_some() {
            self.propose(&reconciliation.incoming.catalog, Claim::Reload)
                .await?;
            self.reconcile_again(ANSWER_LIMIT);
        }
        *self.own.lock() = reconciliation.incoming.catalog.clone();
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
    async fn propose(&self, catalog: &Catalog, claim: Claim) -> Result<bool, StoreError> {
        let Some(shared) = &self.shared else {
            return Ok(true);
        };
        let catalog = catalog.to_json();
        let fingerprint =
            crypto::derived_id(&[&catalog.to_string(), &self.authenticator.fingerprint()]);
        shared.propose(&fingerprint, &catalog, claim).await
    }

    pub(super) fn own(&self) -> Arc<Catalog> {
        self.own.lock().clone()
    }

    fn reconcile_again(&self, after: Duration) {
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
            && !shared.config(0).await?.is_ours
        {
            return Ok(());
        }
        self.enforce(self.reconciliation(self.own(), drop).await?)
            .await?;
        Ok(self.remember(&self.in_force(), true).await?)
    }

    /// Judges every subscription that has not ended, and returns the changes to make. It writes nothing to the store.
    ///
    /// `keep` is called with each subscription that does not have to end, as it will be.
    async fn reconciliation(
        &self,
        catalog: Arc<Catalog>,
        mut keep: impl FnMut(Stored),
    ) -> Result<Reconciliation, StoreError> {
        let mut reconciliation = Reconciliation {
            incoming: Incoming::new(catalog, &self.store.payload_schemas().await?),
            to_end: Vec::new(),
            to_pause: Vec::new(),
            to_resume: Vec::new(),
            rescoped: Vec::new(),
            ended: 0,
        };
        reconciliation.incoming.is_deliberate = self.is_deliberate.load(Ordering::Relaxed);
        let mut after = Key::BEFORE_ALL;
        loop {
            let page = self
                .store
                .unended(&AccountFilter::default(), after, PAGE)
                .await?;
            let Some(last) = page.last() else {
                return Ok(reconciliation);
            };
            after = last.key;
            for mut stored in page {
                match self.judge(&mut stored, &mut reconciliation) {
                    Ok(()) => keep(stored),
                    Err(end_reason) => reconciliation.to_end.push((stored.key, end_reason)),
                }
            }
        }
    }

    /// Gives a subscription the pause and the scopes that it should have, and lists those changes. Fails if it must end.
    fn judge(
        &self,
        stored: &mut Stored,
        reconciliation: &mut Reconciliation,
    ) -> Result<(), EndReason> {
        let (key, params, incoming) = (stored.key, &stored.params, &reconciliation.incoming);
        let owed = self.owed.lock();
        if let Some(&end_reason) = owed.ends.get(&key) {
            return Err(end_reason);
        }
        let basis = Basis {
            caller: &params.caller(),
            name: &params.name,
            arguments: &params.arguments,
            ends_on_a_new_payload: params.dialect.ends_on_a_new_payload(),
            is_paused_by_payload: stored.paused == Some(PauseReason::PayloadSchemaChanged),
        };
        let caller = incoming.recheck(&*self.authenticator, &basis);
        let fit = caller.and_then(|it| select(&incoming.catalog, &it, basis.name, basis.arguments));
        let paused = match &fit {
            Ok(_) => stored
                .paused
                .filter(|&it| it == PauseReason::HookRefused && !owed.pauses.contains(&key)),
            Err(_) if params.has_expired(WallTime::now()) => return Err(EndReason::Expired),
            Err(end_reason) if !params.dialect.pauses() => return Err(*end_reason),
            &Err(end_reason) => Some(
                incoming
                    .pause_in_place_of(end_reason, &*self.authenticator, &basis)
                    .ok_or(end_reason)?,
            ),
        };
        let new_scopes = fit
            .ok()
            .map(|it| it.caller.scopes().to_vec())
            .filter(|it| *it != params.scopes);
        if let Some(scopes) = new_scopes {
            stored.params.scopes = scopes;
            reconciliation.rescoped.push(stored.clone());
        }
        if std::mem::replace(&mut stored.paused, paused) != paused || owed.pauses.contains(&key) {
            match paused {
                Some(reason) => reconciliation.to_pause.push((key, reason)),
                None => reconciliation.to_resume.push(key),
            }
        }
        Ok(())
    }

    /// Carries out a reconciliation, and returns how many subscriptions and streams ended. The new catalog is in force
    /// afterwards, even if this fails.
    async fn enforce(&self, mut reconciliation: Reconciliation) -> Result<usize, OperationError> {
        let mut outcome = self.carry_out(&mut reconciliation).await;
        // If the store failed to end or pause some subscriptions, stop delivering to them anyway.
        let unended = &reconciliation.to_end[reconciliation.ended..];
        let unended_keys = Vec::from_iter(unended.iter().map(|&(key, _)| key));
        self.terminator.stop_delivering(&unended_keys);
        for page in reconciliation.to_pause.chunks(PAGE) {
            outcome = outcome.and(self.peers.paused(page).await);
        }
        let ended = reconciliation.ended + self.install(&reconciliation.incoming);
        for page in unended_keys.chunks(PAGE) {
            // If the other nodes cannot be told either, the next reconciliation tells them when it ends these
            // subscriptions.
            if self.peers.ended(page.to_vec()).await.is_err() {
                break;
            }
        }
        if outcome.is_ok() {
            outcome = self.resume(&reconciliation).await;
        }
        let mut owed = self.owed.lock();
        owed.ends = unended.iter().copied().collect();
        owed.pauses
            .extend(reconciliation.to_pause.iter().map(|&(key, _)| key));
        if let Err(cause) = outcome {
            self.reconcile_again(AFTER_FAILURE);
            return Err(OperationError::Unfinished {
                ended,
                cause: cause.to_string(),
            });
        }
        owed.pauses.clear();
        Ok(ended)
    }

    /// Writes a reconciliation's changes to the store, except for resumptions. The new schemas are saved last, so that
    /// after a crash the next start finds the same changes and finishes the job.
    async fn carry_out(&self, reconciliation: &mut Reconciliation) -> Result<(), StoreError> {
        let catalog = &reconciliation.incoming.catalog;
        for page in reconciliation.to_end.chunks(PAGE) {
            self.terminator.end(page.to_vec()).await?;
            reconciliation.ended += page.len();
        }
        for page in reconciliation.to_pause.chunks(PAGE) {
            let changes = page.iter().map(|&(key, reason)| (key, Some(reason)));
            for Stored { params, paused, .. } in
                self.store.set_paused(changes.collect(), false).await?
            {
                let (subscription, reason) = (params.id, json::word(paused));
                tracing::warn!(%subscription, %reason, "the config does not allow a subscription, so it is paused");
            }
        }
        for page in reconciliation.rescoped.chunks(PAGE) {
            let changes = page.iter().map(|it| (it.key, it.params.scopes.clone()));
            self.store.set_scopes(changes.collect()).await?;
            page.iter()
                .for_each(|stored| self.peers.amend(stored, catalog));
        }
        self.remember(catalog, false).await
    }

    /// Resumes the subscriptions that fit again. Call it once the new catalog is in force.
    async fn resume(&self, reconciliation: &Reconciliation) -> Result<(), StoreError> {
        for page in reconciliation.to_resume.chunks(PAGE) {
            let changes = page.iter().map(|&key| (key, None));
            for stored in self.store.set_paused(changes.collect(), false).await? {
                tracing::info!(subscription = %stored.params.id, "the config allows a paused subscription again");
                self.peers.amend(&stored, &reconciliation.incoming.catalog);
            }
        }
        Ok(())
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
                is_paused_by_payload: false,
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
