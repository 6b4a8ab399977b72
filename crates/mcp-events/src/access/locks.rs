//! Keeps concurrent changes to subscriptions from racing.
//!
//! A subscribe request waits for the hook and for its challenge with no lock held, so that a slow answer blocks nothing
//! else. Meanwhile the request is listed as pending, so that an unsubscribe or a revocation can cancel it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Selection;

/// How many locks the subscription ids are hashed to. With this many, concurrent subscribe requests seldom wait for the
/// same lock, so their writes can share an fsync.
const STRIPES: usize = 512;

pub(crate) struct Locks {
    all: RwLock<()>,
    stripes: [tokio::sync::Mutex<()>; STRIPES],
    hasher: RandomState,
    pending: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    last_number: u64,
    by_number: HashMap<u64, Request>,
}

struct Request {
    /// The subscription's id. `None` if the request is for a stream.
    id: Option<String>,
    selection: Selection,
    is_cancelled: bool,
}

impl Locks {
    /// Locks the subscription with this id. The guards also exclude [`all_subscriptions`](Self::all_subscriptions).
    pub(crate) async fn one_subscription(
        &self,
        id: &str,
    ) -> (MutexGuard<'_, ()>, RwLockReadGuard<'_, ()>) {
        (self.stripe(id).lock().await, self.steady_catalog().await)
    }

    /// Keeps the catalog from changing. The guard excludes only [`all_subscriptions`](Self::all_subscriptions), which
    /// is held while the catalog is changed.
    pub(crate) async fn steady_catalog(&self) -> RwLockReadGuard<'_, ()> {
        self.all.read().await
    }

    pub(crate) async fn all_subscriptions(&self) -> RwLockWriteGuard<'_, ()> {
        self.all.write().await
    }

    /// Lists a request as pending until the result is dropped. `id` is the subscription's id, or `None` for a stream.
    pub(crate) fn begin(&self, id: Option<&str>, selection: &Selection) -> Pending<'_> {
        let request = Request {
            id: id.map(Into::into),
            selection: selection.clone(),
            is_cancelled: false,
        };
        let requests = &mut *self.pending.lock();
        requests.last_number += 1;
        requests.by_number.insert(requests.last_number, request);
        Pending {
            locks: self,
            number: requests.last_number,
        }
    }

    /// Cancels the pending requests for which `picks` returns true, and returns their subscription ids.
    ///
    /// For some requests it may be too late, because they are about to be granted: see [`settled`](Self::settled).
    pub(crate) fn cancel(&self, picks: impl Fn(Option<&str>, &Selection) -> bool) -> Vec<String> {
        let mut ids = Vec::new();
        for request in self.pending.lock().by_number.values_mut() {
            if picks(request.id.as_deref(), &request.selection) {
                request.is_cancelled = true;
                ids.extend(request.id.clone());
            }
        }
        ids
    }

    /// Waits until each of these cancelled requests has either been stored, or never will be.
    pub(crate) async fn settled(&self, ids: &[String]) {
        for id in ids {
            drop(self.stripe(id).lock().await);
        }
    }

    fn stripe(&self, id: &str) -> &tokio::sync::Mutex<()> {
        &self.stripes[self.hasher.hash_one(id) as usize % STRIPES]
    }
}

impl Default for Locks {
    fn default() -> Self {
        Self {
            all: RwLock::default(),
            stripes: std::array::from_fn(|_| Default::default()),
            hasher: RandomState::new(),
            pending: Mutex::default(),
        }
    }
}

pub(crate) struct Pending<'a> {
    locks: &'a Locks,
    number: u64,
}

impl Pending<'_> {
    pub(crate) fn is_cancelled(&self) -> bool {
        self.locks.pending.lock().by_number[&self.number].is_cancelled
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.locks.pending.lock().by_number.remove(&self.number);
    }
}
