//! Bounds the memory that large requests take while they are read and served, for each caller and in all.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::access::Account;
use crate::fair::Semaphores;

/// The budgets, in KiB.
const PER_CALLER: usize = 32 << 10;
const IN_ALL: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct BodyBudget {
    all: Arc<Semaphore>,
    by_caller: Semaphores<Account>,
}

/// A body's part of the budgets, which is given back when this is dropped.
pub(super) type Room = [OwnedSemaphorePermit; 2];

impl BodyBudget {
    /// Waits for room for a body of this many bytes. A body that is larger than a caller's budget takes all of it.
    pub(super) async fn room(&self, account: &Account, bytes: usize) -> Option<Room> {
        let kibibytes = bytes.div_ceil(1024).min(PER_CALLER) as u32;
        let own = self
            .by_caller
            .of(account)
            .acquire_many_owned(kibibytes)
            .await
            .ok()?;
        Some([
            own,
            self.all.clone().acquire_many_owned(kibibytes).await.ok()?,
        ])
    }
}

impl Default for BodyBudget {
    fn default() -> Self {
        Self {
            all: Arc::new(Semaphore::new(IN_ALL)),
            by_caller: Semaphores::new(PER_CALLER),
        }
    }
}
