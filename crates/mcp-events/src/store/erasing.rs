//! Erasing, in steps that are short enough to share the writer with everyone else.

use async_trait::async_trait;

use super::{AccountFilter, Result};
use crate::protocol::Event;

#[async_trait]
pub(crate) trait Erasing: Send + Sync + 'static {
    /// Leaves only the position and time of receipt of some of these events, which ascend, and removes their
    /// records. Returns how many.
    async fn tombstone(&self, events: Vec<Event>) -> Result<usize>;
    /// Gives each event its new audience, unless the old one has changed since it was read. Returns how many.
    async fn readdress(&self, changes: Vec<(Event, Vec<String>)>) -> Result<usize>;
    /// Deletes some subscriptions that have ended, with all that belongs to them, and at last their callbacks'
    /// passes. Returns how many.
    async fn delete_ended(&self, accounts: &AccountFilter) -> Result<usize>;
    /// Overwrites what the store's files still hold of deleted rows, as far as it can.
    async fn scrub(&self) -> Result<()>;
}
