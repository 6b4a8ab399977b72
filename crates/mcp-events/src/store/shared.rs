//! What a store must add so that several nodes can share it: leases on shards, messages between nodes, one catalog for
//! the whole cluster, and events that were published in SQL.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

use super::{Change, Key, OpenError, Opened, QueueRecord, Result, Saved, Shard};
use crate::protocol::Position;

/// A node that has not renewed its leases for this long loses them.
pub(crate) const LEASE: Duration = Duration::from_secs(5);

#[async_trait]
pub(crate) trait Shared: Send + Sync + 'static {
    /// Resolves once the store has been restarted, restored or failed over. Every other method fails from then on.
    async fn epoch_ended(&self);
    /// Opens the store again, in its new epoch.
    async fn reopen(&self) -> std::result::Result<Opened, OpenError>;

    /// Returns how many shards the subscriptions are divided into.
    fn shard_count(&self) -> usize;
    /// Renews this node's leases, and takes some free shards if it holds less than its share.
    async fn renew(&self) -> Result<Leases>;
    /// Gives up this node's lease on a shard, so that another node can take it.
    async fn release(&self, shard: Shard) -> Result<()>;
    /// Returns a shard's live subscriptions, with their queues. Later checkpoints of the shard are saved under this
    /// lease.
    async fn load(&self, lease: &Lease) -> Result<Vec<Saved>>;
    /// Returns the router's position in a subscription's shard, and the subscription's queue, as of the last
    /// checkpoint.
    async fn saved_progress(&self, key: Key) -> Result<(Position, Option<QueueRecord>)>;

    /// Returns the oldest messages for this node and for these shards. It also brings the store's `head` up to date.
    async fn inbox(&self, shards: &[Shard]) -> Result<Inbox>;
    /// Deletes messages: changes that this node has applied, or queries that it no longer wants answered.
    async fn dismiss(&self, ids: &[MessageId]) -> Result<()>;
    /// Leaves a copy of a query for each addressee, and returns the ids of the copies.
    async fn ask(&self, addressees: Addressees<'_>, query: &Value) -> Result<Vec<MessageId>>;
    /// Saves this node's answer to a query, where the node that asked will find it.
    async fn answer(&self, id: MessageId, answer: &Value) -> Result<()>;
    /// Returns the answers that have come to these queries, and deletes the answered queries.
    async fn take_answers(&self, ids: &[MessageId]) -> Result<Vec<Value>>;

    /// Makes a config the cluster's config, and returns whether it is in force now.
    async fn propose(&self, fingerprint: &str, catalog: &Value, claim: Claim) -> Result<bool>;
    /// Returns the config that is in force, with its catalog unless its version is `known`.
    async fn config(&self, known: i64) -> Result<ClusterConfig>;

    /// Returns the oldest committed events that were published in SQL and are not in the log yet. Each comes as its row
    /// id and the JSON that `POST /v1/events` takes.
    async fn staged(&self) -> Result<Vec<(i64, String)>>;
    /// Removes staged events by row id. An event that comes with a reason is kept as rejected, for the operator to see.
    async fn unstage(&self, events: Vec<(i64, Option<String>)>) -> Result<()>;
    /// Waits until every event that SQL has committed so far is in the log or has been rejected. Fails if that takes
    /// too long.
    async fn flush_staged(&self) -> Result<()>;
    /// Passes each rejected event to `revise`, and stores the result in its place. A result of `None` deletes the
    /// event.
    async fn revise_rejected(
        &self,
        revise: &mut (dyn for<'a> FnMut(&'a str) -> Option<String> + Send),
    ) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MessageId(pub(super) i64);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Addressees<'a> {
    /// The nodes that hold the shards of these subscriptions, this node included. A shard that no node holds is not
    /// asked, because the node that takes it next reads the store first.
    HoldersOf(&'a [Key]),
    OtherNodes,
}

/// Why a node proposes its config. A config that the cluster has never had comes into force whatever the reason.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Claim {
    /// The operator asked for this config, so it always comes into force.
    Reload,
    /// The node is starting. An earlier config comes back unless a live node runs a
    /// later one. So a node that restarts with an old config does not undo a newer one.
    Start,
    /// No node runs the config in force. The rule is the same as for a start.
    Fallback,
    /// The node has opened the store again. An earlier config does not come back, since the nodes that run later ones
    /// may be about to return.
    Rejoin,
}

/// The config that is in force in the cluster.
#[derive(Clone, Debug)]
pub(crate) struct ClusterConfig {
    pub(crate) version: i64,
    pub(crate) catalog: Option<Value>,
    /// Whether the cluster's config is the config that this node last proposed.
    pub(crate) is_ours: bool,
    /// Whether some live node proposed the cluster's config.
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
    /// The fencing token, which grows each time a node takes the shard. A checkpoint with an older token is not saved.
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
