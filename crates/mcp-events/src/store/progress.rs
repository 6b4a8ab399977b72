//! How far delivery has come. A delivery that succeeds writes nothing of its own.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Digest, Key, QueueRecord, Result, Retry, Shard, Spill};
use crate::protocol::Position;
use crate::time::WallTime;

#[async_trait]
pub(crate) trait Progress: Send + Sync + 'static {
    /// The router's position at the last checkpoint, and the lanes that were behind it. A node among several
    /// starts with no shard, and so gets the head of the log and no lanes.
    async fn at_start(&self) -> Result<(Position, HashMap<Key, QueueRecord>)>;
    async fn checkpoint(&self, checkpoint: Arc<Checkpoint>) -> Result<()>;
    /// Reads a lane's shelf. The rows stay until a checkpoint has them as `reloaded`.
    async fn spill(&self, query: SpillQuery) -> Result<SpillPage>;
    /// A subscription's digest, by its last position. `None` once retention has removed that.
    async fn digest(&self, key: Key, through: Position) -> Result<Option<Digest>>;
}

/// All of it is saved together or not at all.
#[derive(Debug, Default)]
pub(crate) struct Checkpoint {
    /// The router's position in each shard that this node holds.
    pub(crate) positions: Vec<(Shard, Position)>,
    /// The lanes that changed. `None` is a lane that has caught up.
    pub(crate) queues: Vec<(Key, Option<QueueRecord>)>,
    /// Retries that have left their shelves. Their rows go, before the new ones are saved.
    pub(crate) reloaded: Vec<(Key, Position)>,
    pub(crate) spilled: Vec<(Key, Vec<Retry>)>,
    /// Given-up deliveries that are waiting again. Their exceptions go, before the new ones are saved.
    pub(crate) resent: Vec<(Key, Position)>,
    pub(crate) missed: Vec<MissedDelivery>,
    /// Those that have closed, and those that were delivered with events withheld.
    pub(crate) digests: Vec<(Key, Digest)>,
}

/// A matching event that a subscription did not get. Any other up to its watermark was delivered.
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

/// Up to `limit` of a lane's shelved retries that are due by a time, soonest first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpillQuery {
    pub(crate) key: Key,
    pub(crate) due_by: WallTime,
    pub(crate) limit: usize,
}

#[derive(Debug)]
pub(crate) struct SpillPage {
    pub(crate) retries: Vec<Retry>,
    /// What is left without them.
    pub(crate) rest: Option<Spill>,
    /// Retention had removed the log through this position. Retries of those events are not counted.
    pub(crate) trimmed: Position,
}

impl SpillQuery {
    /// How many rows [`page`](Self::page) needs in each order.
    pub(crate) fn rows(self) -> usize {
        self.limit + 1
    }

    /// The answer, from the shelf's first rows by due time and its first by position.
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
