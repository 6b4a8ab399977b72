//! Moving the store to a new key: waiting until every node has the key, and then resealing each secret under it.
//!
//! A secret can be opened whichever key of the keyring sealed it. So the work can stop at any point, and the next start
//! continues it.

use std::sync::Arc;
use std::time::Duration;

use super::{connections, key_values};
use crate::store::{AccountFilter, Key, KeyState, Keys, LEASE, Store, StoreError, Stored};

/// The most secrets that one write reseals. That takes a few milliseconds of the writer's time.
const PAGE: usize = 250;
const INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Rekeyer {
    pub(super) store: Arc<dyn Store>,
    pub(super) keys: Arc<Keys>,
    pub(super) is_shared: bool,
}

impl Rekeyer {
    pub(super) async fn run(self) {
        let mut has_told = false;
        loop {
            match self.step().await {
                Ok(KeyState::Settled) => return,
                Ok(KeyState::Waiting) if !std::mem::replace(&mut has_told, true) => {
                    tracing::info!("the new secret_key comes into force once every node has it");
                }
                Ok(_) => {}
                Err(cause) => tracing::error!(%cause, "cannot move the store to the new key yet"),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn step(&self) -> Result<KeyState, StoreError> {
        let state = self.store.take_up_key().await?;
        if state != KeyState::Resealing {
            return Ok(state);
        }
        if self.is_shared {
            // After one lease, every node has either switched to the new key or lost its leases.
            tokio::time::sleep(LEASE).await;
        }
        while self.reseal().await? > 0 {}
        key_values::reseal(&*self.store, &self.keys).await?;
        connections::reseal(&*self.store, &self.keys).await?;
        self.store.finish_resealing().await?;
        tracing::info!(
            "the store has moved to the new secret_key, and previous_secret_key can be taken out"
        );
        Ok(KeyState::Settled)
    }

    /// Goes through the subscriptions once, and reseals the secrets that are under an earlier key. Returns how many
    /// subscriptions had such a secret.
    async fn reseal(&self) -> Result<usize, StoreError> {
        let (mut after, mut found) = (Key::BEFORE_ALL, 0);
        loop {
            let page = self
                .store
                .unended(&AccountFilter::default(), after, PAGE)
                .await?;
            let Some(last) = page.last() else {
                return Ok(found);
            };
            after = last.key;
            let resealed = page.into_iter().filter_map(|Stored { key, params, .. }| {
                Some((key, params.secret.clone(), self.keys.resealed(params)?))
            });
            let resealed = Vec::from_iter(resealed);
            if !resealed.is_empty() {
                found += resealed.len();
                self.store.replace_secrets(resealed).await?;
            }
        }
    }
}
