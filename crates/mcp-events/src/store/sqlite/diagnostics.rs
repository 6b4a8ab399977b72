//! The statements that save and read diagnostics.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, named_params, params};

use super::Sqlite;
use super::columns::Word;
use super::erasing::zeroing;
use super::subscriptions::is_of_accounts;
use crate::protocol::Tenant;
use crate::store::{
    self, AccountFilter, DeliveryStats, DiagnosticsBatch, DiagnosticsStore, Key, RefusalQuery,
    RefusalRow, SavedAttempt, SourceRecord, pattern,
};
use crate::time::WallTime;

#[async_trait]
impl DiagnosticsStore for Sqlite {
    async fn save_diagnostics(&self, diagnostics: Arc<DiagnosticsBatch>) -> store::Result<()> {
        self.threads.write(move |db| save(db, &diagnostics)).await
    }

    async fn last_delivery(&self, key: Key) -> store::Result<Option<WallTime>> {
        let read = move |db: &Connection| {
            db.prepare_cached(
                "SELECT at FROM delivery_stats WHERE subscription = ? AND at IS NOT NULL",
            )?
            .query_row([key], |row| row.get(0))
            .optional()
        };
        self.threads.read(read).await
    }

    async fn refusals(&self, query: RefusalQuery) -> store::Result<Vec<RefusalRow>> {
        self.threads.inspect(move |db| refusals(db, &query)).await
    }

    async fn delete_diagnostics(&self, accounts: &AccountFilter) -> store::Result<()> {
        let refusals = format!("DELETE FROM refusals WHERE {}", is_of_accounts(accounts));
        let usage = "DELETE FROM usage WHERE ?1 IS NULL AND tenant = ?2";
        let AccountFilter { principal, tenant } = accounts.clone();
        let write = move |db: &Connection| {
            let delete = |sql: &str| db.execute(sql, params![principal, tenant]).map(drop);
            zeroing(db, || [&refusals, usage].into_iter().try_for_each(delete))
        };
        self.threads.write(write).await
    }

    async fn source_records(&self) -> store::Result<Vec<SourceRecord>> {
        let read = |db: &Connection| {
            db.prepare_cached("SELECT * FROM sources")?
                .query_map([], source_record)?
                .collect()
        };
        self.threads.read(read).await
    }
}

fn save(connection: &Connection, diagnostics: &DiagnosticsBatch) -> Result<()> {
    save_failures(connection, &diagnostics.failures)?;
    save_refusals(connection, &diagnostics.refusals)?;
    save_stats(connection, &diagnostics.stats)?;
    for it in &diagnostics.usage {
        let mut add = connection.prepare_cached(
            "INSERT INTO usage VALUES (?1, ?2, 0, ?3, ?4)
             ON CONFLICT DO UPDATE SET deliveries = deliveries + ?3, failures = failures + ?4",
        )?;
        add.execute(params![it.tenant, it.day.0, it.deliveries, it.failures])?;
    }
    for it in &diagnostics.connections {
        let mut add = connection.prepare_cached(
            "UPDATE connections SET heard_at = coalesce(?2, heard_at), refused_at = coalesce(?3, refused_at),
                 stored = stored + ?4, ignored = ignored + ?5, refused = refused + ?6 WHERE id = ?1",
        )?;
        add.execute(params![
            it.id,
            it.heard_at,
            it.refused_at,
            it.stored,
            it.ignored,
            it.refused
        ])?;
    }
    for key in &diagnostics.settled_envelopes {
        let delete = "DELETE FROM envelopes WHERE subscription = ?";
        connection.prepare_cached(delete)?.execute([key])?;
    }
    for it in &diagnostics.sources {
        let mut add = connection.prepare_cached(
            "INSERT INTO sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
             SET heard_at = coalesce(?2, heard_at), stored_at = coalesce(?3, stored_at),
                 stored = stored + ?4, ignored = ignored + ?5, refused = refused + ?6,
                 polled_at = coalesce(?7, polled_at), poll_error = iif(?7 IS NULL, poll_error, ?8)",
        )?;
        add.execute(params![
            it.name,
            it.heard_at,
            it.stored_at,
            it.stored,
            it.ignored,
            it.refused,
            it.polled_at,
            it.poll_error
        ])?;
    }
    Ok(())
}

fn save_stats(
    connection: &Connection,
    stats: &[(Option<Tenant>, Key, DeliveryStats)],
) -> Result<()> {
    let mut count = connection.prepare_cached(
        "INSERT INTO delivery_stats (subscription, deliveries, failures) SELECT key, ?2, ?3 FROM subscriptions WHERE key = ?1
         ON CONFLICT DO UPDATE SET deliveries = deliveries + ?2, failures = failures + ?3",
    )?;
    let mut set_latest = connection.prepare_cached(
        "UPDATE delivery_stats SET (at, id, position, attempt, microseconds, http_status) = (?, ?, ?, ?, ?, ?) WHERE subscription = ?",
    )?;
    for (_, key, stats) in stats {
        count.execute(params![key, stats.deliveries, stats.failures])?;
        if let Some(it) = &stats.latest {
            let microseconds = it.took.as_micros() as i64;
            set_latest.execute(params![
                it.at,
                it.id,
                it.position,
                it.number,
                microseconds,
                it.http_status,
                key
            ])?;
        }
    }
    Ok(())
}

fn save_failures(connection: &Connection, failures: &[SavedAttempt]) -> Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT OR IGNORE INTO failures SELECT key, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9 FROM subscriptions WHERE key = ?1",
    )?;
    for it in failures {
        let microseconds = it.took.as_micros() as i64;
        insert.execute(params![
            it.key,
            it.id,
            it.position,
            it.number,
            it.at,
            microseconds,
            it.http_status,
            it.cause,
            it.retry_at
        ])?;
    }
    let mut prune = connection.prepare_cached(
        "DELETE FROM failures WHERE subscription = ?1
         AND id <= (SELECT id FROM failures WHERE subscription = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
    )?;
    for key in failures.iter().map(|it| it.key).collect::<HashSet<_>>() {
        prune.execute(params![key, SavedAttempt::KEPT as i64])?;
    }
    Ok(())
}

fn save_refusals(connection: &Connection, refusals: &[RefusalRow]) -> Result<()> {
    for it in refusals {
        let mut add = connection.prepare_cached(
            "INSERT INTO refusals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
             ON CONFLICT DO UPDATE SET cause = ?8, count = count + ?9, at = ?11",
        )?;
        add.execute(params![
            it.id,
            it.owner,
            Word(it.kind),
            it.source,
            it.principal,
            it.tenant,
            it.name,
            it.cause,
            it.count,
            it.first_at,
            it.at,
            it.connection
        ])?;
    }
    let prune = |rows: &str| {
        connection.prepare_cached(&format!(
            "DELETE FROM refusals WHERE id IN (SELECT id FROM refusals WHERE {rows} ORDER BY at DESC LIMIT -1 OFFSET ?)"
        ))
    };
    for owner in refusals.iter().map(|it| it.owner).collect::<HashSet<_>>() {
        prune("owner = ?")?.execute([owner, RefusalRow::KEPT_OF_OWNER as i64])?;
    }
    let of_principals = refusals.iter().filter(|it| it.principal.is_some());
    for kind in of_principals.map(|it| it.kind).collect::<HashSet<_>>() {
        prune("kind = ? AND principal IS NOT NULL")?
            .execute(params![Word(kind), RefusalRow::KEPT_OF_PRINCIPALS as i64])?;
    }
    Ok(())
}

fn refusals(connection: &Connection, query: &RefusalQuery) -> Result<Vec<RefusalRow>> {
    let mut select = connection.prepare_cached(
        "SELECT * FROM refusals WHERE (at, id) < (:at, :id)
             AND (:kind IS NULL OR kind = :kind) AND (:source IS NULL OR source = :source)
             AND (:principal IS NULL OR principal = :principal) AND (:part IS NULL OR principal GLOB :part)
             AND (:tenant IS NULL OR tenant = :tenant) AND (:connection IS NULL OR connection = :connection)
             AND (:since IS NULL OR at >= :since) AND (:until IS NULL OR first_at <= :until)
         ORDER BY at DESC, id DESC",
    )?;
    let values = named_params! {
        ":at": query.before.0,
        ":id": query.before.1,
        ":kind": query.kind.map(Word),
        ":source": query.source,
        ":connection": query.connection,
        ":principal": query.principal,
        ":part": query.principal_contains.as_deref().map(pattern::glob),
        ":tenant": query.tenant,
        ":since": query.period.since,
        ":until": query.period.until,
    };
    select
        .query_map(values, refusal_row)?
        .take(query.limit)
        .collect()
}

fn refusal_row(row: &Row<'_>) -> Result<RefusalRow> {
    Ok(RefusalRow {
        id: row.get("id")?,
        owner: row.get("owner")?,
        kind: row.get::<_, Word<_>>("kind")?.0,
        source: row.get("source")?,
        connection: row.get("connection")?,
        principal: row.get("principal")?,
        tenant: row.get("tenant")?,
        name: row.get("name")?,
        cause: row.get("cause")?,
        count: row.get("count")?,
        first_at: row.get("first_at")?,
        at: row.get("at")?,
    })
}

fn source_record(row: &Row<'_>) -> Result<SourceRecord> {
    Ok(SourceRecord {
        name: row.get("name")?,
        heard_at: row.get("heard_at")?,
        stored_at: row.get("stored_at")?,
        stored: row.get("stored")?,
        ignored: row.get("ignored")?,
        refused: row.get("refused")?,
        polled_at: row.get("polled_at")?,
        poll_error: row.get("poll_error")?,
    })
}
