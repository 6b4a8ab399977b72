//! The record of a lane, which is stored as JSON.

use serde::{Deserialize, Serialize};

use super::DigestsRecord;
use crate::protocol::{Position, Reason};
use crate::time::WallTime;

/// A lane that is not level with the router. A subscription without one has nothing unsettled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QueueRecord {
    /// No event after this position has been tried, bar those in `ahead`. `None` is the router's position.
    pub(crate) resume_after: Option<Position>,
    /// The deliveries that are begun and not settled, less those on the shelf, by position.
    pub(crate) pending: Vec<Retry>,
    pub(crate) ahead: Vec<Position>,
    pub(crate) spill: Option<Spill>,
    pub(crate) health: Health,
    pub(crate) distinct_failures: u32,
    pub(crate) failing_since: Option<WallTime>,
    pub(crate) suspended_at: Option<WallTime>,
    /// The callback has asked for no request before this time.
    pub(crate) paused_until: Option<WallTime>,
    /// Retention overtook the lane, and no refresh has said so yet.
    pub(crate) truncated: bool,
    /// The `gap` envelope for that has yet to be settled.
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

    /// The position through which everything is settled. `None` is the router's position.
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

/// A delivery that is begun and not settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Position, u32, WallTime)", into = "(Position, u32, WallTime)")]
pub(crate) struct Retry {
    pub(crate) position: Position,
    /// How many have been spent.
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

/// What a lane knows of its retries that wait in the store, each in a row of its own.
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
