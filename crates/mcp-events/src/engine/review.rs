//! Bringing a catalog and credentials into force, at a start and at a reload, and ending what they break.
//!
//! A review reads every subscription before it changes one. So a failure either leaves all as it was, or
//! comes so late that the new catalog stays, and the rest is done as soon as the store allows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::change::{Basis, Incoming};
use super::endings::Endings;
use crate::access::{Authenticator, Locks, Selection};
use crate::catalog::Catalog;
use crate::cluster::{ANSWER_LIMIT, Peers};
use crate::crypto;
use crate::error::OperationError;
use crate::routing::{Routing, select};
use crate::store::{
    Change, Ending, InForce, Key, LaneRecord, Saved, Shared, StoreError, Stored, Subscriptions,
    Whose,
};
use crate::time::Wall;

/// Subscriptions that are read or written at once, so that a million are never in memory twice.
const PAGE: usize = 2000;
/// How often it looks whether another review is due.
const INTERVAL: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Reviewer {
    pub(super) store: Arc<dyn Subscriptions>,
    pub(super) shared: Option<Arc<dyn Shared>>,
    pub(super) authenticator: Arc<dyn Authenticator>,
    pub(super) catalog: watch::Sender<Arc<Catalog>>,
    pub(super) locks: Arc<Locks>,
    pub(super) routing: Arc<Routing>,
    pub(super) peers: Arc<Peers>,
    pub(super) endings: Arc<Endings>,
    /// When to review again: to finish a review that the store interrupted, or for what other nodes have
    /// granted before they heard of the last one.
    pub(super) due: Mutex<Option<Instant>>,
    /// Endings that the store has yet to take. Delivery to them has stopped, so they stand even if a later
    /// reload undoes their cause.
    pub(super) owed: Mutex<HashMap<Key, Ending>>,
}

/// What a review has found to do.
struct Review {
    incoming: Incoming,
    endings: Vec<(Key, Ending)>,
    /// With their new scopes.
    rescoped: Vec<Stored>,
    /// How many of `endings` are done.
    ended: usize,
}

impl Reviewer {
    /// Starts a node that is alone: each subscription that is fit is loaded, with its lane.
    pub(super) async fn restore(
        &self,
        mut lanes: HashMap<Key, LaneRecord>,
    ) -> Result<(), OperationError> {
        let load = |stored: Stored, catalog: &Catalog| {
            let lane = lanes.remove(&stored.key);
            self.routing
                .apply(&Change::Saved(Saved { stored, lane }), catalog)
        };
        let mut review = self.review(self.in_force(), load).await?;
        self.carry_out(&mut review).await?;
        Ok(self.remember(&review.incoming.catalog, true).await?)
    }

    /// Starts a node among several, whose config has just become the cluster's.
    pub(super) async fn lead(&self) -> Result<(), OperationError> {
        self.review_again(ANSWER_LIMIT);
        self.enforce(self.review(self.in_force(), fits).await?)
            .await
            .map(drop)
    }

    /// Returns how many subscriptions and streams it ended.
    pub(super) async fn reload(&self, catalog: Catalog) -> Result<usize, OperationError> {
        let _alone = self.locks.all_subscriptions().await;
        let review = self.review(Arc::new(catalog), fits).await?;
        if self.shared.is_some() {
            self.propose(&review.incoming.catalog, true).await?;
            self.review_again(ANSWER_LIMIT);
        }
        let ended = self.enforce(review).await?;
        if let Err(cause) = self.remember(&self.in_force(), self.shared.is_none()).await {
            tracing::error!(%cause, "cannot save the new filters yet");
            self.review_again(AFTER_FAILURE);
        }
        Ok(ended)
    }

    /// Takes the catalog that another node has brought into force. Hold the lock on all subscriptions.
    pub(super) fn follow(&self, catalog: Arc<Catalog>) {
        self.install(&Incoming::after(&self.in_force(), catalog));
    }

    /// Offers the cluster this catalog with this node's credentials. True if they are in force.
    pub(super) async fn propose(&self, catalog: &Catalog, force: bool) -> Result<bool, StoreError> {
        let Some(shared) = &self.shared else {
            return Ok(true);
        };
        let catalog = catalog.to_json();
        let fingerprint =
            crypto::derived_id(&[&catalog.to_string(), &self.authenticator.fingerprint()]);
        shared.propose(&fingerprint, &catalog, force).await
    }

    pub(super) fn review_again(&self, after: Duration) {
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
                tracing::error!(%cause, "cannot finish the review of the subscriptions");
                self.review_again(AFTER_FAILURE);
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
        self.enforce(self.review(self.in_force(), fits).await?)
            .await?;
        Ok(self.remember(&self.in_force(), true).await?)
    }

    /// Judges every stored subscription, and changes none. `place` is given those whose caller and payload
    /// schema are fine, and says whether the catalog has a place for their arguments.
    async fn review(
        &self,
        catalog: Arc<Catalog>,
        mut place: impl FnMut(Stored, &Catalog) -> Result<(), Ending>,
    ) -> Result<Review, StoreError> {
        let incoming = Incoming::new(catalog, &self.store.payload_schemas().await?);
        let (mut endings, mut rescoped) = (Vec::new(), Vec::new());
        let mut after = Key::BEFORE_ALL;
        loop {
            let page = self.store.unended(&Whose::default(), after, PAGE).await?;
            let Some(last) = page.last() else {
                return Ok(Review {
                    incoming,
                    endings,
                    rescoped,
                    ended: 0,
                });
            };
            after = last.key;
            let now = Wall::now();
            for mut stored in page {
                let (key, terms) = (stored.key, &mut stored.terms);
                if let Some(&ending) = self.owed.lock().get(&key) {
                    endings.push((key, ending));
                    continue;
                }
                let has_expired = terms.has_expired(now);
                let basis = Basis {
                    caller: &terms.caller(),
                    name: &terms.name,
                    arguments: &terms.arguments,
                    ends_on_a_new_payload: terms.dialect.ends_on_a_new_payload(),
                };
                let verdict = incoming.recheck(&*self.authenticator, &basis);
                let mut with_new_scopes = None;
                if let Ok(caller) = &verdict
                    && caller.scopes() != terms.scopes
                {
                    terms.scopes = caller.scopes().to_vec();
                    with_new_scopes = Some(stored.clone());
                }
                match verdict.and_then(|_| place(stored, &incoming.catalog)) {
                    Ok(()) => rescoped.extend(with_new_scopes),
                    Err(_) if has_expired => endings.push((key, Ending::Expired)),
                    Err(ending) => endings.push((key, ending)),
                }
            }
        }
    }

    /// The catalog is in force when this returns, whatever it returns.
    async fn enforce(&self, mut review: Review) -> Result<usize, OperationError> {
        let outcome = self.carry_out(&mut review).await;
        // What the store has yet to end must get nothing more meanwhile.
        let owed = &review.endings[review.ended..];
        *self.owed.lock() = owed.iter().copied().collect();
        let unended: Vec<Key> = owed.iter().map(|&(key, _)| key).collect();
        self.endings.stop_delivering(&unended);
        let ended = review.ended + self.install(&review.incoming);
        for page in unended.chunks(PAGE) {
            // A store that cannot carry this either is tried again with the endings.
            if self.peers.ended(page.to_vec()).await.is_err() {
                break;
            }
        }
        outcome.map(|()| ended).map_err(|cause| {
            self.review_again(AFTER_FAILURE);
            OperationError::Unfinished {
                ended,
                cause: cause.to_string(),
            }
        })
    }

    /// The new schemas are saved last, so a crash on the way makes the next start finish the job.
    async fn carry_out(&self, review: &mut Review) -> Result<(), StoreError> {
        let catalog = &review.incoming.catalog;
        for page in review.endings.chunks(PAGE) {
            self.endings.end(page.to_vec()).await?;
            review.ended += page.len();
        }
        for page in review.rescoped.chunks(PAGE) {
            self.store
                .set_scopes(
                    page.iter()
                        .map(|it| (it.key, it.terms.scopes.clone()))
                        .collect(),
                )
                .await?;
            for stored in page {
                self.peers.carry(
                    &Change::Saved(Saved {
                        stored: stored.clone(),
                        lane: None,
                    }),
                    catalog,
                );
            }
        }
        self.remember(catalog, false).await
    }

    /// Changes what is in this node's memory. Returns how many streams that ended.
    fn install(&self, incoming: &Incoming) -> usize {
        let ended = self.routing.table.review_streams(|old: &Selection| {
            let (name, arguments) = (&old.listing.name, old.arguments_text());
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

    /// `settled` says that no node still routes events by an earlier catalog.
    async fn remember(&self, catalog: &Catalog, settled: bool) -> Result<(), StoreError> {
        self.store
            .set_event_types(InForce::all_of(catalog), settled)
            .await
    }
}

fn fits(Stored { terms, .. }: Stored, catalog: &Catalog) -> Result<(), Ending> {
    select(catalog, &terms.caller(), &terms.name, &terms.arguments).map(drop)
}
