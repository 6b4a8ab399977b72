//! Ending a principal's subscriptions and streams, on every node.

use super::Engine;
use crate::access::Revocation;
use crate::store::{Ending, Key, StoreError, Stored};
use crate::time::Wall;

impl Engine {
    pub(super) async fn revoke(&self, revocation: Revocation) -> Result<usize, StoreError> {
        // The nodes go first, so that the store then has every subscription that will ever be granted on an
        // answer from before.
        let streams = self.peers.revoke(&revocation).await?;
        let held = self
            .store
            .unended(Some(&revocation.principal), Key::BEFORE_ALL, usize::MAX)
            .await?;
        let catalog = self.catalog();
        let is_covered = |Stored { terms, .. }: &&Stored| {
            let listing = catalog.get(&terms.name).map(AsRef::as_ref);
            revocation.covers(&terms.principal, &terms.name, &terms.arguments, listing)
        };
        let endings: Vec<_> = held
            .iter()
            .filter(is_covered)
            .map(|stored| (stored.key, Ending::Revoked))
            .collect();
        let ended = streams + endings.len();
        self.endings.end(endings).await?;
        Ok(ended)
    }

    pub(super) async fn revoke_subscription(
        &self,
        principal: &str,
        id: &str,
    ) -> Result<bool, StoreError> {
        let _alone = self.locks.one_subscription(id).await;
        let live = self.store.live(id, Wall::now()).await?;
        let Some(live) = live.filter(|live| live.terms.principal == principal) else {
            return Ok(false);
        };
        self.endings.end(vec![(live.key, Ending::Revoked)]).await?;
        Ok(true)
    }
}
