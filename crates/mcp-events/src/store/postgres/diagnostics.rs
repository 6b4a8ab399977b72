//! The statements that save and read diagnostics.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio_postgres::Row;

use super::Postgres;
use super::rows::{self, array, searchable};
use super::statement::query;
use crate::protocol::Tenant;
use crate::protocol::json::word;
use crate::store::{
    AccountFilter, DeliveryStats, DiagnosticsBatch, DiagnosticsStore, Key, RefusalQuery,
    RefusalRow, Result, SavedAttempt, SourceRecord, pattern,
};
use crate::time::WallTime;

#[async_trait]
impl DiagnosticsStore for Postgres {
    async fn save_diagnostics(&self, diagnostics: Arc<DiagnosticsBatch>) -> Result<()> {
        let statement = query(
            "SELECT mcp_events.save_diagnostics($1::json, $2::json, $3::json, $4::json, $5::json, $6::json, $7, $8, $9, $10)",
        )
        .bind(array(diagnostics.failures.iter().map(attempt_row)))
        .bind(array(diagnostics.stats.iter().map(stats_row)))
        .bind(json!(diagnostics.usage).to_string())
        .bind(json!(diagnostics.refusals).to_string())
        .bind(json!(diagnostics.sources).to_string())
        .bind(json!(diagnostics.connections).to_string())
        .bind(&diagnostics.settled_envelopes)
        .bind(SavedAttempt::KEPT as i64)
        .bind(RefusalRow::KEPT_OF_OWNER as i64)
        .bind(RefusalRow::KEPT_OF_PRINCIPALS as i64);
        self.pool.run(statement).await
    }

    async fn last_delivery(&self, key: Key) -> Result<Option<WallTime>> {
        let statement = query(
            "SELECT at FROM mcp_events.delivery_stats WHERE subscription = $1 AND at IS NOT NULL",
        );
        let row = self.pool.optional(statement.bind(key)).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    async fn refusals(&self, wanted: RefusalQuery) -> Result<Vec<RefusalRow>> {
        let statement = query(
            "SELECT * FROM mcp_events.refusals WHERE (at, id) < ($1, $2)
                 AND ($3 IS NULL OR kind = $3) AND ($4 IS NULL OR source = $4) AND ($5 IS NULL OR principal = $5)
                 AND ($6 IS NULL OR principal ~ $6) AND ($7 IS NULL OR tenant = $7)
                 AND ($8 IS NULL OR at >= $8) AND ($9 IS NULL OR first_at <= $9) AND ($11 IS NULL OR connection = $11)
             ORDER BY at DESC, id DESC LIMIT $10",
        );
        let statement = statement
            .bind(wanted.before.0)
            .bind(wanted.before.1)
            .bind(wanted.kind.map(word))
            .bind(wanted.source.as_deref().map(searchable))
            .bind(wanted.principal.as_deref().map(searchable))
            .bind(wanted.principal_contains.as_deref().map(pattern::regex))
            .bind(wanted.tenant.as_deref())
            .bind(wanted.period.since)
            .bind(wanted.period.until)
            .bind(wanted.limit as i64)
            .bind(wanted.connection.as_deref().map(searchable));
        self.pool
            .all(statement)
            .await?
            .iter()
            .map(refusal_row)
            .collect()
    }

    async fn delete_diagnostics(&self, accounts: &AccountFilter) -> Result<()> {
        for statement in [
            "DELETE FROM mcp_events.refusals WHERE ($1 IS NULL OR principal = $1) AND ($2 IS NULL OR tenant = $2)",
            "DELETE FROM mcp_events.usage WHERE $1 IS NULL AND tenant = $2",
        ] {
            let statement = query(statement)
                .bind(accounts.principal.as_deref().map(searchable))
                .bind(accounts.tenant.as_deref());
            self.pool.run(statement).await?;
        }
        Ok(())
    }

    async fn source_records(&self) -> Result<Vec<SourceRecord>> {
        let found = self.pool.all(query("SELECT * FROM mcp_events.sources"));
        found.await?.iter().map(source_record).collect()
    }
}

fn attempt_row(attempt: &SavedAttempt) -> Value {
    json!({
        "subscription": attempt.key,
        "id": attempt.id,
        "position": attempt.position,
        "attempt": attempt.number,
        "at": attempt.at,
        "microseconds": attempt.took.as_micros() as i64,
        "http_status": attempt.http_status,
        "cause": attempt.cause.as_ref().map(|cause| cause.replace('\0', "")),
        "retry_at": attempt.retry_at,
    })
}

fn stats_row((_, key, stats): &(Option<Tenant>, Key, DeliveryStats)) -> Value {
    let latest = stats.latest.as_ref().map(attempt_row);
    let mut row = latest.unwrap_or_else(|| json!({ "subscription": key }));
    row["deliveries"] = stats.deliveries.into();
    row["failures"] = stats.failures.into();
    row
}

fn refusal_row(row: &Row) -> Result<RefusalRow> {
    Ok(RefusalRow {
        id: row.try_get("id")?,
        owner: row.try_get("owner")?,
        kind: rows::word(row, "kind")?,
        source: row.try_get("source")?,
        connection: row.try_get("connection")?,
        principal: row.try_get("principal")?,
        tenant: row.try_get("tenant")?,
        name: row.try_get("name")?,
        cause: row.try_get("cause")?,
        count: row.try_get("count")?,
        first_at: row.try_get("first_at")?,
        at: row.try_get("at")?,
    })
}

fn source_record(row: &Row) -> Result<SourceRecord> {
    Ok(SourceRecord {
        name: row.try_get("name")?,
        heard_at: row.try_get("heard_at")?,
        stored_at: row.try_get("stored_at")?,
        stored: row.try_get("stored")?,
        ignored: row.try_get("ignored")?,
        refused: row.try_get("refused")?,
        polled_at: row.try_get("polled_at")?,
        poll_error: row.try_get("poll_error")?,
    })
}
