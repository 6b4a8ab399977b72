//! What is kept only so that an operator can look back: failed attempts, each subscription's latest delivery,
//! refusals, and what each source has sent. Nothing waits for these to be written.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{AccountFilter, Key, Result};
use crate::protocol::{Position, Tenant};
use crate::report::RefusalKind;
use crate::time::{Period, WallTime};

#[async_trait]
pub(crate) trait DiagnosticsStore: Send + Sync + 'static {
    /// Adds these, and removes what they push past a bound. Those of a subscription that is gone are dropped.
    async fn save_diagnostics(&self, diagnostics: Arc<DiagnosticsBatch>) -> Result<()>;
    async fn last_delivery(&self, key: Key) -> Result<Option<WallTime>>;
    /// The latest first.
    async fn refusals(&self, query: RefusalQuery) -> Result<Vec<RefusalRow>>;
    async fn delete_refusals(&self, accounts: &AccountFilter) -> Result<()>;
    async fn source_records(&self) -> Result<Vec<SourceRecord>>;
}

#[derive(Debug, Default)]
pub(crate) struct DiagnosticsBatch {
    pub(crate) failures: Vec<FailedAttempt>,
    pub(crate) last_deliveries: Vec<(Key, WallTime)>,
    /// Each is added to the row with its id.
    pub(crate) refusals: Vec<RefusalRow>,
    /// Each is added to its source's row.
    pub(crate) sources: Vec<SourceRecord>,
    /// The subscriptions whose `terminated` envelope needs no further attempt.
    pub(crate) settled_envelopes: Vec<Key>,
}

impl DiagnosticsBatch {
    pub(crate) fn is_empty(&self) -> bool {
        self.failures.is_empty()
            && self.last_deliveries.is_empty()
            && self.refusals.is_empty()
            && self.sources.is_empty()
            && self.settled_envelopes.is_empty()
    }
}

/// Sorts the attempts of all nodes by time. From the high bits down it is the millisecond, ten bits that
/// count attempts within it, and ten bits that stand for the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AttemptId(pub(crate) i64);

impl AttemptId {
    pub(crate) const MAX: Self = Self(i64::MAX);
    const NODES: i64 = 1 << 10;
    const PER_MILLISECOND: i64 = 1 << 10;

    /// What comes before the first id of a node that has just started.
    pub(crate) fn of_new_node() -> Self {
        Self(fastrand::i64(0..Self::NODES))
    }

    /// No attempt from this time on has a lower id.
    pub(crate) fn first_at(time: WallTime) -> Self {
        Self(time.0.saturating_mul(Self::PER_MILLISECOND * Self::NODES))
    }

    /// The same node's next id. It is higher even if the clock has been set back.
    pub(crate) fn next(self, at: WallTime) -> Self {
        let first_of_millisecond = Self(Self::first_at(at).0 + self.0 % Self::NODES);
        let next_in_count = Self(self.0 + Self::NODES);
        first_of_millisecond.max(next_in_count)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct FailedAttempt {
    pub(crate) id: AttemptId,
    pub(crate) key: Key,
    pub(crate) position: Position,
    pub(crate) number: u32,
    pub(crate) at: WallTime,
    pub(crate) took: Duration,
    pub(crate) http_status: Option<u16>,
    pub(crate) cause: String,
    /// `None` if it was the last.
    pub(crate) retry_at: Option<WallTime>,
}

impl FailedAttempt {
    /// The latest that are kept of each subscription.
    pub(crate) const KEPT: usize = 100;
}

/// Refusals that are alike.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RefusalRow {
    /// A hash of what makes them alike.
    pub(crate) id: i64,
    /// A hash of their kind and their source or principal. Rows push out only those of the same owner.
    pub(crate) owner: i64,
    pub(crate) kind: RefusalKind,
    pub(crate) source: Option<String>,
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
    /// Of each kind. Anyone may have a great many accounts at a public issuer.
    pub(crate) const KEPT_OF_PRINCIPALS: usize = 1000;
}

#[derive(Debug)]
pub(crate) struct RefusalQuery {
    pub(crate) kind: Option<RefusalKind>,
    pub(crate) source: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) principal_contains: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) period: Period,
    /// Only rows before this time and id.
    pub(crate) before: (WallTime, i64),
    pub(crate) limit: usize,
}

/// What a source has sent.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct SourceRecord {
    pub(crate) name: String,
    /// The latest request that had the source's secret.
    pub(crate) heard_at: Option<WallTime>,
    pub(crate) stored_at: Option<WallTime>,
    /// Events, less duplicates.
    pub(crate) stored: i64,
    pub(crate) ignored: i64,
    pub(crate) refused: i64,
    pub(crate) polled_at: Option<WallTime>,
    /// Why that poll failed.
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
