//! How far delivery has come. Progress is saved in checkpoints, so a successful delivery writes no row of its own.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Digest, Key, QueueRecord, Result, Retry, Shard, Spill};
use crate::protocol::Position;
use crate::time::WallTime;

#[async_trait]
pub(crate) trait Progress: Send + Sync + 'static {
    /// Returns the router's position at the last checkpoint, and the queues that were behind that position.
    ///
    /// A node in a cluster starts with no shard, so it gets the head of the log and no queues.
    async fn at_start(&self) -> Result<(Position, HashMap<Key, QueueRecord>)>;
    /// Saves a checkpoint. A shared store skips the parts that concern shards which this node no longer holds.
    async fn checkpoint(&self, checkpoint: Arc<Checkpoint>) -> Result<()>;
    /// Reads a page of a queue's spilled retries. The rows stay in the store until a checkpoint lists them as
    /// `reloaded`.
    async fn spill(&self, query: SpillQuery) -> Result<SpillPage>;
    /// Returns the subscription's digest that ends at `through`. `None` once retention has removed that position.
    async fn digest(&self, key: Key, through: Position) -> Result<Option<Digest>>;
}

/// The progress of delivery since the last checkpoint. All of it is saved in one transaction.
#[derive(Debug, Default)]
pub(crate) struct Checkpoint {
    /// The router's position in each shard that this node holds.
    pub(crate) positions: Vec<(Shard, Position)>,
    /// The queues that changed. `None` means that the queue has caught up, and its record is deleted.
    pub(crate) queues: Vec<(Key, Option<QueueRecord>)>,
    /// Spilled retries that their queues have loaded back into memory. Their rows are deleted before `spilled` is
    /// saved.
    pub(crate) reloaded: Vec<(Key, Position)>,
    pub(crate) spilled: Vec<(Key, Vec<Retry>)>,
    /// Given-up deliveries that are being sent again. Their missed-delivery rows are deleted before `missed` is saved.
    pub(crate) resent: Vec<(Key, Position)>,
    pub(crate) missed: Vec<MissedDelivery>,
    /// The digests that have closed, and the digests that were delivered with some events withheld.
    pub(crate) digests: Vec<(Key, Digest)>,
}

/// A matching event that a subscription did not get, because the delivery was given up or withheld. Every other
/// matching event up to the subscription's watermark was delivered.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MissedDelivery {
    pub(crate) key: Key,
    pub(crate) position: Position,
    pub(crate) kind: MissKind,
    pub(crate) cause: String,
    pub(crate) at: WallTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MissKind {
    GivenUp,
    Withheld,
}

/// Asks for up to `limit` of a queue's spilled retries that are due by `due_by`, soonest first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpillQuery {
    pub(crate) key: Key,
    pub(crate) due_by: WallTime,
    pub(crate) limit: usize,
}

#[derive(Debug)]
pub(crate) struct SpillPage {
    pub(crate) retries: Vec<Retry>,
    /// A summary of the spilled retries that are not in this page. `None` if there are no others.
    pub(crate) rest: Option<Spill>,
    /// Retention had removed the log through this position. Retries of the removed events are left out.
    pub(crate) trimmed: Position,
}

impl SpillQuery {
    /// Returns how many rows [`page`](Self::page) needs in each of its two lists.
    pub(crate) fn rows(self) -> usize {
        self.limit + 1
    }

    /// Builds the page from the queue's first spilled retries by due time (`soonest`) and by position (`lowest`).
    pub(crate) fn page(
        self,
        mut soonest: Vec<Retry>,
        lowest: &[Position],
        trimmed: Position,
    ) -> SpillPage {
        let taken = soonest
            .iter()
            .take(self.limit)
            .take_while(|retry| retry.due <= self.due_by)
            .count();
        let next_due = soonest.get(taken).map(|retry| retry.due);
        soonest.truncate(taken);
        let taken: foldhash::HashSet<Position> =
            soonest.iter().map(|retry| retry.position).collect();
        let lowest = lowest
            .iter()
            .copied()
            .find(|position| !taken.contains(position));
        let rest = lowest
            .zip(next_due)
            .map(|(lowest, next_due)| Spill { lowest, next_due });
        SpillPage {
            retries: soonest,
            rest,
            trimmed,
        }
    }
}
