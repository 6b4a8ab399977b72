//! A semaphore for each key that is in use.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

#[derive(Debug)]
pub(crate) struct Semaphores<K> {
    permits: usize,
    by_key: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Clone + Eq + Hash> Semaphores<K> {
    pub(crate) fn new(permits: usize) -> Self {
        Self {
            permits,
            by_key: Mutex::default(),
        }
    }

    pub(crate) fn of(&self, key: &K) -> Arc<Semaphore> {
        let mut by_key = self.by_key.lock();
        by_key.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            by_key.retain(|_, semaphore| semaphore.strong_count() > 0);
            let semaphore = Arc::new(Semaphore::new(self.permits));
            by_key.insert(key.clone(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}
