//! The log: every event, at consecutive positions, until retention removes the oldest.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use super::Result;
use crate::protocol::{Event, Position, Tenant};
use crate::time::{Period, WallTime};

#[async_trait]
pub(crate) trait Log: Send + Sync + 'static {
    /// Appends the events that are new. Returns one result for each given event, in order, which says whether the event
    /// was a duplicate.
    async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>>;
    /// Ends the claims of every [`Identity`] that has one of these subjects.
    async fn forget_subjects(&self, subjects: Vec<String>) -> Result<()>;
    /// Takes the committed events after `after`, up to `through`, if the store still has them in memory. Otherwise it
    /// returns nothing, and the caller must [`read`](Self::read) them. Only the router may call this, because each
    /// event is handed out once.
    fn take_fresh(&self, _after: Position, _through: Position) -> Vec<Event> {
        Vec::new()
    }
    /// Returns a watch on the latest committed position that this node has heard of.
    fn head(&self) -> watch::Receiver<Position>;
    /// Returns the latest committed position, whichever node committed it.
    async fn latest(&self) -> Result<Position>;
    /// Reads one page of a scan, including any tombstones of erased events that are in its scope.
    async fn read(&self, scan: Scan) -> Result<LogPage>;
    /// Returns the events at these positions, leaving out those that retention has removed. The positions must be in
    /// ascending order.
    async fn pick(&self, positions: Vec<Position>) -> Result<LogPage>;
    /// Finds an event by its type and id, and returns it with its record. The tenant's own event is preferred to an
    /// event that has no tenant. Another tenant's event is never returned.
    async fn find(
        &self,
        name: &str,
        id: &str,
        tenant: Option<&Tenant>,
    ) -> Result<Option<(Event, Option<String>)>>;
    /// Returns the last position through which every event was received before `time`. If no event is that old, it
    /// returns the last position that retention has removed.
    ///
    /// An event whose time of receipt came from a clock that ran ahead counts as no younger than the event after it.
    async fn position_before(&self, time: WallTime) -> Result<Position>;
    /// Converts a period of time to a range of the log. Returns the position before the period's first event, and the
    /// period's last position, which is at most `head`.
    async fn range_of(&self, period: Period, head: Position) -> Result<(Position, Position)> {
        let after = match period.since {
            Some(since) => self.position_before(since).await?,
            None => Position::START,
        };
        let through = match period.until {
            Some(until) => {
                self.position_before(until + Duration::from_millis(1))
                    .await?
            }
            None => head,
        };
        Ok((after, through.min(head)))
    }
    /// Does one small step of retention, which removes the events and other rows that are older than `before`. It never
    /// removes an event that is past the router's checkpoint, or that usage has yet to count.
    async fn trim(&self, before: WallTime) -> Result<Trimmed>;
}

#[derive(Clone, Debug)]
pub(crate) struct Unstored {
    pub(crate) event: Event,
    pub(crate) record: Option<String>,
    pub(crate) identity: Option<Identity>,
}

/// An event's deduplication key. Each part is a hash.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// If an earlier event had the same key, this event takes that event's id, and so counts as a duplicate.
    pub(crate) key: String,
    /// The thing that the event is about. A new event ends the claims of those that reported another `state` of it.
    pub(crate) subject: Option<String>,
    pub(crate) state: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Appended {
    pub(crate) is_duplicate: bool,
    /// The id of the earlier event with the same identity, which this event took in place of its own.
    pub(crate) earlier_id: Option<String>,
}

impl Unstored {
    /// Returns the size of the event and its record, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.event.size() + self.record.as_ref().map_or(0, String::len)
    }
}

/// A bounded read of the positions in `after + 1 ..= through`.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    pub(crate) scope: Scope,
    pub(crate) after: Position,
    pub(crate) through: Position,
    pub(crate) limit: usize,
    pub(crate) newest_first: bool,
}

/// Which events a scan reads. An index serves each kind of scope, so events outside the scope cost nothing.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    All,
    /// One event type, in every tenant.
    Type(String),
    Partitions(Vec<Partition>),
}

/// The events of one type that were published in one tenant, or with no tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: String,
}

impl Partition {
    /// Returns the partitions that can hold a caller's events of one type: the partition with no tenant, and that of
    /// the caller's tenant.
    ///
    /// An event with no tenant is either shared, or was published before its type had tenants. So the visibility rule
    /// must still judge each event.
    pub(crate) fn visible_to(tenant: Option<Tenant>, name: &str) -> impl Iterator<Item = Self> {
        let tenants = std::iter::once(None).chain(tenant.map(Some));
        tenants.map(move |tenant| Self {
            tenant,
            name: name.into(),
        })
    }
}

impl Scan {
    pub(crate) fn forward(scope: Scope, after: Position, through: Position, limit: usize) -> Self {
        Self {
            scope,
            after,
            through,
            limit,
            newest_first: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct LogPage {
    pub(crate) events: Vec<Event>,
    /// Whether the read stopped at its limit on events or bytes, so that more events may follow.
    pub(crate) cut: bool,
    /// When the page was read, retention had removed every event through this position.
    pub(crate) trimmed: Position,
}

impl LogPage {
    /// A page ends once it holds this much data.
    pub(crate) const MAX_BYTES: usize = 1 << 20;

    /// Returns the position after which a forward scan to `through` continues.
    pub(crate) fn reached(&self, through: Position) -> Position {
        match self.events.last() {
            Some(last) if self.cut => last.position,
            _ => through,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Trimmed {
    pub(crate) through: Position,
    /// Whether another step has work to do.
    pub(crate) more: bool,
}

impl Trimmed {
    /// How many rows one step removes from a large table. That takes a few milliseconds of the writer's time.
    pub(super) const STEP: usize = 1000;
}
