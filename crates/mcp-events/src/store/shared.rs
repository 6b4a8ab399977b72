//! What a store that several nodes share adds: leases on shards, messages between nodes, one catalog
//! for all, and events that were published in SQL.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::{Change, Key, QueueRecord, Result, Saved, Shard};
use crate::protocol::Position;

/// A node that has not renewed its leases for this long loses them.
pub(crate) const LEASE: Duration = Duration::from_secs(5);

#[async_trait]
pub(crate) trait Shared: Send + Sync + 'static {
    fn shard_count(&self) -> usize;
    /// Renews this node's leases, and takes some free shards if it holds less than its share.
    async fn renew(&self) -> Result<Leases>;
    async fn release(&self, shard: Shard) -> Result<()>;
    /// A shard's live subscriptions.
    async fn load(&self, shard: Shard) -> Result<Vec<Saved>>;
    /// A subscription's lane and its shard's position, as of the last checkpoint.
    async fn saved_progress(&self, key: Key) -> Result<(Position, Option<QueueRecord>)>;

    /// The oldest messages for this node and these shards. It also brings the store's `head` up to date.
    async fn inbox(&self, shards: &[Shard]) -> Result<Inbox>;
    /// Takes changes out of the inbox, or withdraws queries.
    async fn dismiss(&self, ids: &[MessageId]) -> Result<()>;
    /// Leaves a copy of a query for each addressee.
    async fn ask(&self, addressees: Addressees<'_>, query: &Value) -> Result<Vec<MessageId>>;
    async fn answer(&self, id: MessageId, answer: &Value) -> Result<()>;
    /// Takes the answers that have come to these queries.
    async fn take_answers(&self, ids: &[MessageId]) -> Result<Vec<Value>>;

    /// Makes a config the cluster's, unless it is an earlier one and a live node runs the present one.
    /// With `force` it always does. True if it is the cluster's now.
    async fn propose(&self, fingerprint: &str, catalog: &Value, force: bool) -> Result<bool>;
    async fn config_use(&self) -> Result<ConfigUse>;
    /// The version of the cluster's config, with its catalog unless that version is `known`.
    async fn config(&self, known: i64) -> Result<(i64, Option<Value>)>;

    /// The oldest events that were published in SQL and have committed, as `POST /v1/events` takes them.
    async fn staged(&self) -> Result<Vec<(i64, String)>>;
    /// Removes staged events. Those with a reason are set aside for the operator.
    async fn unstage(&self, events: Vec<(i64, Option<String>)>) -> Result<()>;
    /// Returns once all that has committed so far is in the log, or has been set aside.
    async fn flush_staged(&self) -> Result<()>;
    /// Gives each event that was set aside to `revise`, and keeps what that returns in its place.
    async fn revise_rejected(
        &self,
        revise: &mut (dyn for<'a> FnMut(&'a str) -> Option<String> + Send),
    ) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MessageId(pub(super) i64);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Addressees<'a> {
    /// Whichever nodes hold the shards of these, this one included. A shard that nobody holds is not asked,
    /// since whoever takes it next reads the store first.
    HoldersOf(&'a [Key]),
    OtherNodes,
}

/// Who has the cluster's config.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConfigUse {
    /// It is the one that this node last proposed.
    pub(crate) is_ours: bool,
    /// Some live node proposed it.
    pub(crate) is_run: bool,
}

#[derive(Debug)]
pub(crate) struct Leases {
    pub(crate) held: Vec<Lease>,
    /// How many shards a node should hold.
    pub(crate) share: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub(crate) shard: Shard,
    /// Grows each time the shard is taken. A checkpoint under an older one is not saved.
    pub(crate) fence: i64,
    pub(crate) routed: Position,
}

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    pub(crate) changes: Vec<(MessageId, Change)>,
    pub(crate) queries: Vec<(MessageId, Value)>,
    /// Whether more messages wait.
    pub(crate) cut: bool,
}
