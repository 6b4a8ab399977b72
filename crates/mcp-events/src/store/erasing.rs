//! Erasing data from the store. The work is done in short steps, so that other writes do not wait long.

use async_trait::async_trait;

use super::{AccountFilter, Result};
use crate::protocol::Event;

#[async_trait]
pub(crate) trait Erasing: Send + Sync + 'static {
    /// Replaces events with tombstones, which keep only the position and the time of receipt, and deletes the events'
    /// records. `events` must be in ascending order of position.
    ///
    /// Returns how many events were erased. A store may stop early to keep the write short, so call again for the rest.
    async fn tombstone(&self, events: Vec<Event>) -> Result<usize>;
    /// Gives each event its new audience, and returns how many events were changed. An event is skipped if its audience
    /// has changed since it was read.
    async fn readdress(&self, changes: Vec<(Event, Vec<String>)>) -> Result<usize>;
    /// Deletes a batch of these accounts' ended subscriptions, with all the rows that belong to them, and returns how
    /// many subscriptions that was. Call it until it returns 0: that last call deletes the accounts' callback
    /// verifications.
    async fn delete_ended(&self, accounts: &AccountFilter) -> Result<usize>;
    /// Overwrites what the store's files still hold of deleted rows, as far as the store is able to.
    async fn scrub(&self) -> Result<()>;
}
