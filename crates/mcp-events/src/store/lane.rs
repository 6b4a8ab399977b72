//! The record of a lane, and its stored form.
//!
//! An earlier release may take over a shard during an upgrade, and it knows no shelf and no delivery that
//! was begun out of order. So the members that it reads describe a lane that is further behind than this
//! one: it repeats some deliveries, and loses none. The rest is in the member `further`.

use serde::{Deserialize, Serialize};

use super::DigestsRecord;
use crate::protocol::{Position, Reason};
use crate::time::Wall;

/// A lane that is not level with the router. A subscription without one has nothing unsettled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredForm", into = "StoredForm")]
pub(crate) struct LaneRecord {
    /// No event after this position has been tried, bar those in `ahead`. `None` is the router's position.
    pub(crate) resume_after: Option<Position>,
    /// The deliveries that are begun and not settled, less those on the shelf, by position.
    pub(crate) pending: Vec<Retry>,
    pub(crate) ahead: Vec<Position>,
    pub(crate) shelf: Option<Shelf>,
    pub(crate) health: Health,
    pub(crate) distinct_failures: u32,
    pub(crate) failing_since: Option<Wall>,
    pub(crate) suspended_at: Option<Wall>,
    /// The callback has asked for no request before this time.
    pub(crate) paused_until: Option<Wall>,
    /// Retention overtook the lane, and no refresh has said so yet.
    pub(crate) truncated: bool,
    /// The `gap` envelope for that has yet to be settled.
    pub(crate) gap_unsent: bool,
    pub(crate) digests: Option<DigestsRecord>,
}

impl LaneRecord {
    pub(crate) fn starting_after(position: Position) -> Self {
        Self {
            resume_after: Some(position),
            ..Self::default()
        }
    }

    /// The position through which everything is settled. `None` is the router's position.
    pub(crate) fn watermark(&self) -> Option<Position> {
        let pending = self.pending.first().map(|retry| retry.position.previous());
        let digests = self.digests.as_ref().and_then(DigestsRecord::watermark);
        [pending, self.before_shelf(), self.resume_after, digests]
            .into_iter()
            .flatten()
            .min()
    }

    fn before_shelf(&self) -> Option<Position> {
        self.shelf.map(|shelf| shelf.lowest.previous())
    }
}

/// A delivery that is begun and not settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Position, u32, Wall)", into = "(Position, u32, Wall)")]
pub(crate) struct Retry {
    pub(crate) position: Position,
    /// How many have been spent.
    pub(crate) attempts: u32,
    pub(crate) due: Wall,
}

impl From<(Position, u32, Wall)> for Retry {
    fn from((position, attempts, due): (Position, u32, Wall)) -> Self {
        Self {
            position,
            attempts,
            due,
        }
    }
}

impl From<Retry> for (Position, u32, Wall) {
    fn from(retry: Retry) -> Self {
        (retry.position, retry.attempts, retry.due)
    }
}

/// What a lane knows of its retries that wait in the store, each in a row of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shelf {
    pub(crate) lowest: Position,
    pub(crate) next_due: Wall,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Health {
    pub(crate) delivered_at: Option<Wall>,
    pub(crate) last_error: Option<Reason>,
    pub(crate) failed_since: Option<Wall>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredForm {
    /// Nothing on the shelf lies at or before it.
    resume_after: Option<Position>,
    /// Only those at or before `resume_after`.
    pending: Vec<Retry>,
    health: Health,
    distinct_failures: u32,
    failing_since: Option<Wall>,
    suspended_at: Option<Wall>,
    truncated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    gap_unsent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    paused_until: Option<Wall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    further: Option<Further>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digests: Option<DigestsRecord>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Further {
    resume_after: Option<Position>,
    /// The others.
    pending: Vec<Retry>,
    ahead: Vec<Position>,
    shelf: Option<Shelf>,
}

impl From<LaneRecord> for StoredForm {
    fn from(record: LaneRecord) -> Self {
        let resume_after = [record.resume_after, record.before_shelf()]
            .into_iter()
            .flatten()
            .min();
        let is_before = |retry: &Retry| resume_after.is_none_or(|after| retry.position <= after);
        let (pending, later): (Vec<_>, Vec<_>) = record.pending.into_iter().partition(is_before);
        let is_plain = record.shelf.is_none() && record.ahead.is_empty() && later.is_empty();
        let further = Further {
            resume_after: record.resume_after,
            pending: later,
            ahead: record.ahead,
            shelf: record.shelf,
        };
        Self {
            resume_after,
            pending,
            health: record.health,
            distinct_failures: record.distinct_failures,
            failing_since: record.failing_since,
            suspended_at: record.suspended_at,
            truncated: record.truncated,
            gap_unsent: record.gap_unsent,
            paused_until: record.paused_until,
            further: (!is_plain).then_some(further),
            digests: record.digests,
        }
    }
}

impl From<StoredForm> for LaneRecord {
    fn from(form: StoredForm) -> Self {
        let further = form.further.unwrap_or_default();
        Self {
            resume_after: further.resume_after.or(form.resume_after),
            pending: [form.pending, further.pending].concat(),
            ahead: further.ahead,
            shelf: further.shelf,
            health: form.health,
            distinct_failures: form.distinct_failures,
            failing_since: form.failing_since,
            suspended_at: form.suspended_at,
            paused_until: form.paused_until,
            truncated: form.truncated,
            gap_unsent: form.gap_unsent,
            digests: form.digests,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reader_that_knows_no_shelf_finds_every_unsettled_delivery_still_ahead_of_it() {
        let retry = |position| Retry {
            position: Position(position),
            attempts: 1,
            due: Wall(5),
        };
        let record = LaneRecord {
            resume_after: Some(Position(90)),
            pending: vec![retry(10), retry(50), retry(95)],
            ahead: vec![Position(95), Position(96)],
            shelf: Some(Shelf {
                lowest: Position(20),
                next_due: Wall(7),
            }),
            ..LaneRecord::default()
        };
        let stored = json!(record);
        assert_eq!(
            (&stored["resume_after"], &stored["pending"]),
            (&json!(19), &json!([[10, 1, 5]]))
        );
        assert_eq!(
            serde_json::from_value::<LaneRecord>(stored).unwrap(),
            record
        );
    }
}
