//! What each tenant has used, by day.
//!
//! Events are counted from the log, in the same transaction that records how far the count has come, so each is counted
//! exactly once. Attempts are counted in memory, and saved with the other diagnostics.

use async_trait::async_trait;
use serde::Serialize;

use super::Result;
use crate::protocol::{Position, Tenant};
use crate::time::Day;

/// How many events one step counts. That takes a few milliseconds of the writer's time.
pub(super) const STEP: usize = 5000;

#[async_trait]
pub(crate) trait UsageStore: Send + Sync + 'static {
    /// Adds some of the events that are not yet counted to their tenants' usage. Returns the position through which
    /// all are now counted.
    async fn count_events(&self) -> Result<Position>;
    /// Counts every event through this position.
    async fn count_events_through(&self, position: Position) -> Result<()> {
        while self.count_events().await? < position {}
        Ok(())
    }
    /// Returns the rows that match the query, by day and then by tenant.
    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>>;
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct UsageRow {
    /// Empty for no tenant.
    pub(crate) tenant: String,
    pub(crate) day: Day,
    pub(crate) events: i64,
    pub(crate) deliveries: i64,
    pub(crate) failures: i64,
}

#[derive(Debug)]
pub(crate) struct UsageQuery {
    pub(crate) tenant: Option<Tenant>,
    /// The first day and tenant to include.
    pub(crate) from: (Day, String),
    pub(crate) until: Day,
    pub(crate) limit: usize,
}

/// Returns the SQL of [`UsageStore::usage`], valid in both stores. Its parameters are the query's fields, in order.
pub(super) fn select(table: &str, query: &UsageQuery) -> String {
    let of_tenant = match query.tenant {
        Some(_) => "tenant = $1",
        None => "$1 IS NULL",
    };
    format!(
        "SELECT tenant, day, events, deliveries, failures FROM {table}
         WHERE {of_tenant} AND (day, tenant) >= ($2, $3) AND day <= $4 ORDER BY day, tenant LIMIT $5"
    )
}
