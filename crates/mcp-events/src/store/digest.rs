//! What is kept of digests: a row for each that has closed, and nothing for its events.

use serde::{Deserialize, Serialize};

use crate::protocol::Position;
use crate::time::WallTime;

/// A stretch of the log whose matching events a subscription gets together. It is stored before it is
/// first sent, so every later attempt, on any node, sends the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Digest {
    /// Its `eventId`.
    pub(crate) id: String,
    /// Of its first event.
    pub(crate) first: Position,
    /// Where the router stood when it closed. Retries and exceptions know the digest by this position.
    pub(crate) through: Position,
    pub(crate) closed_at: WallTime,
    /// The events that the hook kept out of it when it was delivered, in order.
    pub(crate) withheld: Vec<Position>,
}

impl Digest {
    /// With this many in `withheld`, nothing is known of the events after the last of them.
    pub(crate) const MAX_WITHHELD: usize = 1000;
}

/// The part of a lane's record that only a subscription to digests has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DigestsRecord {
    pub(crate) open: Option<OpenDigest>,
    /// The `first` and `through` of each that has closed and is not settled.
    pub(crate) unsettled: Vec<(Position, Position)>,
    /// None closes before this.
    pub(crate) rests_until: Option<WallTime>,
    /// How many have closed since the callback last answered one.
    pub(crate) unanswered: u32,
}

/// The digest that every match from `first` on goes into.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenDigest {
    pub(crate) first: Position,
    /// When its wait is over.
    pub(crate) due: WallTime,
}

impl DigestsRecord {
    /// The position before the first event that waits in a digest.
    pub(super) fn watermark(&self) -> Option<Position> {
        let closed = self.unsettled.iter().map(|&(first, _)| first);
        let first = closed.chain(self.open.map(|open| open.first)).min()?;
        Some(first.previous())
    }
}
