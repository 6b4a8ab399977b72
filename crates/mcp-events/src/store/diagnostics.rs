//! Diagnostics, which are stored so that an operator can see what happened: failed attempts, each subscription's counts
//! and latest delivery, refusals, and what each source has sent. No request or delivery waits for them to be written.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{AccountFilter, Key, Result, UsageRow};
use crate::protocol::{Position, Tenant};
use crate::report::RefusalKind;
use crate::time::{Period, WallTime};

#[async_trait]
pub(crate) trait DiagnosticsStore: Send + Sync + 'static {
    /// Saves a batch, and deletes the oldest failures and refusals that are then over their limits. Failures and
    /// stats are dropped if their subscription has been deleted.
    async fn save_diagnostics(&self, diagnostics: Arc<DiagnosticsBatch>) -> Result<()>;
    /// Returns the saved time of a subscription's latest successful delivery.
    async fn last_delivery(&self, key: Key) -> Result<Option<WallTime>>;
    /// Returns the refusals that match the query, newest first.
    async fn refusals(&self, query: RefusalQuery) -> Result<Vec<RefusalRow>>;
    /// Deletes the refusals of a principal, or the refusals and the usage of a whole tenant, as part of an erasure.
    async fn delete_diagnostics(&self, accounts: &AccountFilter) -> Result<()>;
    /// Returns the totals of every source.
    async fn source_records(&self) -> Result<Vec<SourceRecord>>;
}

#[derive(Debug, Default)]
pub(crate) struct DiagnosticsBatch {
    pub(crate) failures: Vec<SavedAttempt>,
    /// Each is added to the stored row of its subscription.
    pub(crate) stats: Vec<(Option<Tenant>, Key, DeliveryStats)>,
    /// Each row's deliveries and failures are added to the stored row of its tenant and day.
    pub(crate) usage: Vec<UsageRow>,
    /// Each refusal is merged into the stored row that has its id, or else starts a new row.
    pub(crate) refusals: Vec<RefusalRow>,
    /// Each record is merged into the stored row of its source.
    pub(crate) sources: Vec<SourceRecord>,
    pub(crate) connections: Vec<ConnectionRecord>,
    /// The subscriptions whose `terminated` envelope needs no further attempt.
    pub(crate) settled_envelopes: Vec<Key>,
}

impl DiagnosticsBatch {
    pub(crate) fn is_empty(&self) -> bool {
        self.failures.is_empty()
            && self.stats.is_empty()
            && self.usage.is_empty()
            && self.refusals.is_empty()
            && self.sources.is_empty()
            && self.connections.is_empty()
            && self.settled_envelopes.is_empty()
    }
}

/// The id of a delivery attempt. Ids sort the attempts of all nodes by time.
///
/// From the high bits down, an id holds the time in milliseconds, ten bits that count the attempts within that
/// millisecond, and ten random bits that stand for the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AttemptId(pub(crate) i64);

impl AttemptId {
    pub(crate) const MAX: Self = Self(i64::MAX);
    const NODES: i64 = 1 << 10;
    const PER_MILLISECOND: i64 = 1 << 10;

    /// Picks the bits that stand for a node that has just started. Call [`next`](Self::next) for its first real id.
    pub(crate) fn of_new_node() -> Self {
        Self(fastrand::i64(0..Self::NODES))
    }

    /// Returns the lowest id that an attempt at or after `time` can have.
    pub(crate) fn first_at(time: WallTime) -> Self {
        Self(time.0.saturating_mul(Self::PER_MILLISECOND * Self::NODES))
    }

    /// Returns the same node's next id. The new id is higher even if the clock has been set back.
    pub(crate) fn next(self, at: WallTime) -> Self {
        let first_of_millisecond = Self(Self::first_at(at).0 + self.0 % Self::NODES);
        let next_in_count = Self(self.0 + Self::NODES);
        first_of_millisecond.max(next_in_count)
    }
}

/// An attempt, without its request.
#[derive(Clone, Debug)]
pub(crate) struct SavedAttempt {
    pub(crate) id: AttemptId,
    pub(crate) key: Key,
    pub(crate) position: Position,
    pub(crate) number: u32,
    pub(crate) at: WallTime,
    pub(crate) took: Duration,
    pub(crate) http_status: Option<u16>,
    /// Why it failed. `None` if it succeeded.
    pub(crate) cause: Option<String>,
    /// When the next attempt is due. `None` if this was the last attempt.
    pub(crate) retry_at: Option<WallTime>,
}

impl SavedAttempt {
    /// How many of each subscription's latest failed attempts are kept.
    pub(crate) const KEPT: usize = 100;
}

/// How many of a subscription's attempts succeeded and failed, with the latest that succeeded.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeliveryStats {
    pub(crate) deliveries: i64,
    pub(crate) failures: i64,
    pub(crate) latest: Option<SavedAttempt>,
}

impl DeliveryStats {
    pub(crate) fn add(&mut self, more: Self) {
        self.deliveries += more.deliveries;
        self.failures += more.failures;
        let id = |stats: &Self| stats.latest.as_ref().map(|it| it.id);
        if id(&more) > id(self) {
            self.latest = more.latest;
        }
    }
}

/// A group of similar refusals, stored as one row with a count.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RefusalRow {
    /// A hash of what the refusals have in common: their owner, their event type, and their cause without the
    /// parts that vary between requests.
    pub(crate) id: i64,
    /// A hash of the kind, source, connection, principal and tenant. Each owner has its own limit on rows, so that one noisy owner
    /// does not evict the rows of the others.
    pub(crate) owner: i64,
    pub(crate) kind: RefusalKind,
    pub(crate) source: Option<String>,
    pub(crate) connection: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) tenant: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) cause: String,
    pub(crate) count: i64,
    pub(crate) first_at: WallTime,
    pub(crate) at: WallTime,
}

impl RefusalRow {
    pub(crate) const KEPT_OF_OWNER: usize = 50;
    /// How many rows of each kind are kept for all principals together. The limit for each owner is not enough, because
    /// one person can make a great many accounts at a public OAuth issuer.
    pub(crate) const KEPT_OF_PRINCIPALS: usize = 1000;
}

#[derive(Debug)]
pub(crate) struct RefusalQuery {
    pub(crate) kind: Option<RefusalKind>,
    pub(crate) source: Option<String>,
    pub(crate) connection: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) principal_contains: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) period: Period,
    /// Where the page starts: only rows whose time and id sort before this pair are returned.
    pub(crate) before: (WallTime, i64),
    pub(crate) limit: usize,
}

impl RefusalQuery {
    pub(crate) fn latest(kind: RefusalKind, limit: usize) -> Self {
        Self {
            kind: Some(kind),
            source: None,
            connection: None,
            principal: None,
            principal_contains: None,
            tenant: None,
            period: Period::default(),
            before: (WallTime(i64::MAX), i64::MAX),
            limit,
        }
    }
}

/// What a source has sent.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct SourceRecord {
    pub(crate) name: String,
    /// The time of the latest request that had the source's secret, or of the latest successful poll.
    pub(crate) heard_at: Option<WallTime>,
    pub(crate) stored_at: Option<WallTime>,
    /// How many events were stored, not counting duplicates.
    pub(crate) stored: i64,
    pub(crate) ignored: i64,
    pub(crate) refused: i64,
    pub(crate) polled_at: Option<WallTime>,
    /// Why the poll at `polled_at` failed, if it did.
    pub(crate) poll_error: Option<String>,
}

impl SourceRecord {
    pub(crate) fn add(&mut self, more: &Self) {
        self.heard_at = self.heard_at.max(more.heard_at);
        self.stored_at = self.stored_at.max(more.stored_at);
        self.stored += more.stored;
        self.ignored += more.ignored;
        self.refused += more.refused;
        if more.polled_at >= self.polled_at {
            (self.polled_at, self.poll_error) = (more.polled_at, more.poll_error.clone());
        }
    }
}

/// What has come through a connection. It is merged into the connection's row.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct ConnectionRecord {
    pub(crate) id: String,
    pub(crate) heard_at: Option<WallTime>,
    pub(crate) refused_at: Option<WallTime>,
    pub(crate) stored: i64,
    pub(crate) ignored: i64,
    pub(crate) refused: i64,
}

impl ConnectionRecord {
    pub(crate) fn add(&mut self, more: &Self) {
        self.heard_at = self.heard_at.max(more.heard_at);
        self.refused_at = self.refused_at.max(more.refused_at);
        self.stored += more.stored;
        self.ignored += more.ignored;
        self.refused += more.refused;
    }
}
