//! Bounds the memory that large requests take while they are read and served, for each caller and in all.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::access::Account;

/// The budgets, in KiB.
const PER_CALLER: usize = 32 << 10;
const IN_ALL: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct BodyBudget {
    all: Arc<Semaphore>,
    by_caller: Mutex<HashMap<Account, Weak<Semaphore>>>,
}

/// A body's part of the budgets, which is given back when this is dropped.
pub(super) type Room = [OwnedSemaphorePermit; 2];

impl BodyBudget {
    /// Waits for room for a body of this many bytes. A body that is larger than a caller's budget takes all of it.
    pub(super) async fn room(&self, account: &Account, bytes: usize) -> Option<Room> {
        let kibibytes = bytes.div_ceil(1024).min(PER_CALLER) as u32;
        let own = self.of(account).acquire_many_owned(kibibytes).await.ok()?;
        Some([
            own,
            self.all.clone().acquire_many_owned(kibibytes).await.ok()?,
        ])
    }

    fn of(&self, account: &Account) -> Arc<Semaphore> {
        let mut by_caller = self.by_caller.lock();
        by_caller
            .get(account)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                by_caller.retain(|_, budget| budget.strong_count() > 0);
                let budget = Arc::new(Semaphore::new(PER_CALLER));
                by_caller.insert(account.clone(), Arc::downgrade(&budget));
                budget
            })
    }
}

impl Default for BodyBudget {
    fn default() -> Self {
        Self {
            all: Arc::new(Semaphore::new(IN_ALL)),
            by_caller: Mutex::default(),
        }
    }
}
