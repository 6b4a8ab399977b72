//! How digests are stored. Each closed digest has one row, which holds its bounds and not its events.

use serde::{Deserialize, Serialize};

use crate::protocol::Position;
use crate::time::WallTime;

/// A range of the log whose matching events a subscription gets in one delivery. A digest is stored before it is first
/// sent, so every later attempt, on any node, covers the same range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Digest {
    /// The digest's `eventId`.
    pub(crate) id: String,
    /// The position of the digest's first event.
    pub(crate) first: Position,
    /// The router's position when the digest closed. Retries and missed deliveries refer to the digest by this
    /// position.
    pub(crate) through: Position,
    pub(crate) closed_at: WallTime,
    /// The events that the hook kept out of the digest when it was delivered, in order.
    pub(crate) withheld: Vec<Position>,
}

impl Digest {
    /// The most positions that `withheld` holds. If the list is full, later events may have been withheld too.
    pub(crate) const MAX_WITHHELD: usize = 1000;
}

/// The part of a queue's record that only a subscription to digests has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DigestsRecord {
    pub(crate) open: Option<OpenDigest>,
    /// The `first` and `through` of each digest that has closed and is not settled.
    pub(crate) unsettled: Vec<(Position, Position)>,
    /// No digest closes before this time, which keeps the interval between digests.
    pub(crate) rests_until: Option<WallTime>,
    /// How many digests have closed since the callback last answered one.
    pub(crate) unanswered: u32,
}

/// The digest that is still collecting. Every matching event from `first` on goes into it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenDigest {
    pub(crate) first: Position,
    /// When the subscription's wait is over, so that the digest may close.
    pub(crate) due: WallTime,
}

impl DigestsRecord {
    /// Returns the position before the first event that waits in a digest. `None` if no event waits.
    pub(super) fn watermark(&self) -> Option<Position> {
        let closed = self.unsettled.iter().map(|&(first, _)| first);
        let first = closed.chain(self.open.map(|open| open.first)).min()?;
        Some(first.previous())
    }
}
