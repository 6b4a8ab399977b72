//! The statements that count and read usage.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::statement::query;
use crate::protocol::Position;
use crate::store::usage::{STEP, select};
use crate::store::{Result, UsageQuery, UsageRow, UsageStore};
use crate::time::Day;

#[async_trait]
impl UsageStore for Postgres {
    async fn count_events(&self) -> Result<Position> {
        let statement = query("SELECT mcp_events.count_events($1)").bind(STEP as i64);
        Ok(self.pool.one(statement).await?.try_get(0)?)
    }

    async fn usage(&self, wanted: UsageQuery) -> Result<Vec<UsageRow>> {
        let (day, tenant) = &wanted.from;
        let statement = query(select("mcp_events.usage", &wanted))
            .bind(wanted.tenant.as_deref())
            .bind(day.0)
            .bind(tenant)
            .bind(wanted.until.0)
            .bind(wanted.limit as i64);
        self.pool.all(statement).await?.iter().map(usage).collect()
    }
}

fn usage(row: &Row) -> Result<UsageRow> {
    Ok(UsageRow {
        tenant: row.try_get("tenant")?,
        day: Day(row.try_get("day")?),
        events: row.try_get("events")?,
        deliveries: row.try_get("deliveries")?,
        failures: row.try_get("failures")?,
    })
}
