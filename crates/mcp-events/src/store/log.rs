//! The log: every event, at consecutive positions, until retention removes the oldest.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use super::Result;
use crate::protocol::{Event, Position, Tenant};
use crate::time::{Period, WallTime};

#[async_trait]
pub(crate) trait Log: Send + Sync + 'static {
    /// Appends the events that are new, and says of each whether it was a duplicate.
    async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>>;
    /// For the router alone: the next committed events, if the store still has them in memory.
    fn take_fresh(&self, _after: Position, _through: Position) -> Vec<Event> {
        Vec::new()
    }
    /// The latest committed position that this node has heard of.
    fn head(&self) -> watch::Receiver<Position>;
    /// The latest committed position.
    async fn latest(&self) -> Result<Position>;
    async fn read(&self, scan: Scan) -> Result<LogPage>;
    /// The events that are still kept at these positions, which must ascend.
    async fn pick(&self, positions: Vec<Position>) -> Result<LogPage>;
    /// An event by its type and id, with its record: the tenant's, or else one of no tenant.
    async fn find(
        &self,
        name: &str,
        id: &str,
        tenant: Option<&Tenant>,
    ) -> Result<Option<(Event, Option<String>)>>;
    /// The position through which everything was received before `time`, or else the last that was trimmed.
    ///
    /// An event that was stamped by a clock that ran ahead counts as no younger than the next one.
    async fn position_before(&self, time: WallTime) -> Result<Position>;
    /// The position after which a period begins, and its last, which is at most `head`.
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
    /// One small step of retention.
    async fn trim(&self, before: WallTime) -> Result<Trimmed>;
}

#[derive(Debug)]
pub(crate) struct Unstored {
    pub(crate) event: Event,
    pub(crate) record: Option<String>,
    /// A hash. The event takes the id of the first that came with it, which makes it a duplicate.
    pub(crate) identity: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Appended {
    pub(crate) is_duplicate: bool,
    /// The id that it took in place of its own, for its identity.
    pub(crate) earlier_id: Option<String>,
}

impl Unstored {
    /// In bytes, with the record.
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

/// Which events a scan reads. An index serves each kind, so other events cost nothing.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    All,
    /// One event type, in every tenant.
    Type(String),
    Partitions(Vec<Partition>),
}

/// The events of one type that were published in one tenant, or in none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: String,
}

impl Partition {
    /// Where a caller's events of one type can be. An event that has no tenant is shared, or else was published
    /// before its type had tenants. The visibility rule still judges each.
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
    /// Whether it may have stopped short of what was asked for.
    pub(crate) cut: bool,
    /// Retention had removed everything through this position when it was read.
    pub(crate) trimmed: Position,
}

impl LogPage {
    /// An excerpt stops once it holds this much data.
    pub(crate) const MAX_BYTES: usize = 1 << 20;

    /// Where a forward scan to `through` goes on from.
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
    /// Rows that one step removes from a table: a few milliseconds of the writer's time.
    pub(super) const STEP: usize = 1000;
}
