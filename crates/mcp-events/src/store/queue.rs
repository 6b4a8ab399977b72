//! The saved state of a subscription's queue, which is stored as JSON.

use serde::{Deserialize, Serialize};

use super::DigestsRecord;
use crate::protocol::{Position, Reason};
use crate::time::WallTime;

/// The state of a queue that is behind the router. A subscription with no record has no unsettled deliveries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QueueRecord {
    /// No event after this position has been tried, except those in `ahead`. `None` means the router's position.
    pub(crate) resume_after: Option<Position>,
    /// The deliveries that have begun and are not settled, in order of position. Spilled retries are not included.
    pub(crate) pending: Vec<Retry>,
    /// The events after `resume_after` whose delivery was begun out of order.
    pub(crate) ahead: Vec<Position>,
    pub(crate) spill: Option<Spill>,
    pub(crate) health: Health,
    pub(crate) distinct_failures: u32,
    pub(crate) failing_since: Option<WallTime>,
    pub(crate) suspended_at: Option<WallTime>,
    /// The callback has asked for no request before this time.
    pub(crate) paused_until: Option<WallTime>,
    /// Retention removed events that the queue had not delivered, and no refresh has told the subscriber yet.
    pub(crate) truncated: bool,
    /// The `gap` envelope that announces such a loss has yet to be settled.
    pub(crate) gap_unsent: bool,
    pub(crate) digests: Option<DigestsRecord>,
}

impl QueueRecord {
    pub(crate) fn starting_after(position: Position) -> Self {
        Self {
            resume_after: Some(position),
            ..Self::default()
        }
    }

    /// Returns the position through which every delivery is settled. `None` means the router's position.
    pub(crate) fn watermark(&self) -> Option<Position> {
        let pending = self.pending.first().map(|retry| retry.position.previous());
        let spilled = self.spill.map(|spill| spill.lowest.previous());
        let digests = self.digests.as_ref().and_then(DigestsRecord::watermark);
        [pending, spilled, self.resume_after, digests]
            .into_iter()
            .flatten()
            .min()
    }
}

/// A delivery that has begun and is not settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Position, u32, WallTime)", into = "(Position, u32, WallTime)")]
pub(crate) struct Retry {
    pub(crate) position: Position,
    /// How many attempts have been used up.
    pub(crate) attempts: u32,
    pub(crate) due: WallTime,
}

impl From<(Position, u32, WallTime)> for Retry {
    fn from((position, attempts, due): (Position, u32, WallTime)) -> Self {
        Self {
            position,
            attempts,
            due,
        }
    }
}

impl From<Retry> for (Position, u32, WallTime) {
    fn from(retry: Retry) -> Self {
        (retry.position, retry.attempts, retry.due)
    }
}

/// A summary of a queue's spilled retries. These did not fit in memory, so each waits in a row of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spill {
    pub(crate) lowest: Position,
    pub(crate) next_due: WallTime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Health {
    pub(crate) delivered_at: Option<WallTime>,
    pub(crate) last_error: Option<Reason>,
    pub(crate) failed_since: Option<WallTime>,
}
