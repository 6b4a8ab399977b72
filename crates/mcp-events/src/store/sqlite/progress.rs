//! The statements on the progress of delivery: queues, spilled retries, missed deliveries and digests.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::columns::{Json, Word};
use super::{Sqlite, log};
use crate::protocol::Position;
use crate::store::{
    self, Checkpoint, Digest, Key, MissedDelivery, Progress, QueueRecord, Retry, SpillPage,
    SpillQuery,
};

/// An SQL condition that the subscription `?1` has not ended. A checkpoint can arrive after a subscription has ended,
/// and must then not delete that subscription's spilled retries or missed deliveries.
const IS_LIVE: &str = "EXISTS (SELECT 1 FROM subscriptions WHERE key = ?1 AND ended_at IS NULL)";

/// The columns of `digests d` that [`digest`] reads.
pub(super) const DIGEST: &str =
    "d.id AS digest_id, first, d.position AS through, closed_at, withheld";

#[async_trait]
impl Progress for Sqlite {
    async fn at_start(&self) -> store::Result<(Position, HashMap<Key, QueueRecord>)> {
        self.threads.read(at_start).await
    }

    async fn checkpoint(&self, checkpoint: Arc<Checkpoint>) -> store::Result<()> {
        self.threads.write(move |db| save(db, &checkpoint)).await
    }

    async fn spill(&self, query: SpillQuery) -> store::Result<SpillPage> {
        self.threads.read(move |db| spill(db, query)).await
    }

    async fn digest(&self, key: Key, through: Position) -> store::Result<Option<Digest>> {
        let query =
            format!("SELECT {DIGEST} FROM digests d WHERE position = ? AND subscription = ?");
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(&query)?;
            select.query_row(params![through, key], digest).optional()
        };
        Ok(self.threads.read(read).await?.flatten())
    }
}

fn at_start(connection: &Connection) -> Result<(Position, HashMap<Key, QueueRecord>)> {
    let position = connection.query_row("SELECT routed FROM store", [], |row| row.get(0))?;
    let mut select = connection.prepare("SELECT subscription, queue FROM queues")?;
    let queues = select.query_map([], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?;
    Ok((position, queues.collect::<Result<_>>()?))
}

fn save(connection: &Connection, checkpoint: &Checkpoint) -> Result<()> {
    for (_, position) in &checkpoint.positions {
        connection
            .prepare_cached("UPDATE store SET routed = ?")?
            .execute([position])?;
    }
    for (key, queue) in &checkpoint.queues {
        save_queue(connection, *key, queue.as_ref())?;
    }
    for (table, deliveries) in [
        ("retries", &checkpoint.reloaded),
        ("missed", &checkpoint.resent),
    ] {
        let delete =
            format!("DELETE FROM {table} WHERE subscription = ?1 AND position = ?2 AND {IS_LIVE}");
        let mut delete = connection.prepare_cached(&delete)?;
        for (key, position) in deliveries {
            delete.execute(params![key, position])?;
        }
    }
    let mut spill_retries =
        connection.prepare_cached("INSERT OR REPLACE INTO retries VALUES (?, ?, ?, ?)")?;
    for (key, retries) in &checkpoint.spilled {
        for Retry {
            position,
            attempts,
            due,
        } in retries
        {
            spill_retries.execute(params![position, key, attempts, due])?;
        }
    }
    let mut record_miss =
        connection.prepare_cached("INSERT OR REPLACE INTO missed VALUES (?, ?, ?, ?, ?)")?;
    for MissedDelivery {
        key,
        position,
        kind,
        cause,
        at,
    } in &checkpoint.missed
    {
        record_miss.execute(params![position, key, Word(kind), cause, at])?;
    }
    let mut close = connection.prepare_cached(
        "INSERT INTO digests VALUES (?, ?, ?, ?, ?, ?)
         ON CONFLICT (position, subscription) DO UPDATE SET withheld = excluded.withheld",
    )?;
    for (key, it) in &checkpoint.digests {
        close.execute(params![
            it.through,
            key,
            it.first,
            it.id,
            it.closed_at,
            Json(&it.withheld)
        ])?;
    }
    Ok(())
}

/// Reads the [`DIGEST`] columns of a row. `None` if they are null, because an outer join found no digest.
pub(super) fn digest(row: &Row<'_>) -> Result<Option<Digest>> {
    let Some(id) = row.get("digest_id")? else {
        return Ok(None);
    };
    Ok(Some(Digest {
        id,
        first: row.get("first")?,
        through: row.get("through")?,
        closed_at: row.get("closed_at")?,
        withheld: row.get::<_, Json<_>>("withheld")?.0,
    }))
}

pub(super) fn save_queue(
    connection: &Connection,
    key: Key,
    queue: Option<&QueueRecord>,
) -> Result<()> {
    let save = "INSERT OR REPLACE INTO queues SELECT key, ?2 FROM subscriptions WHERE key = ?1 AND ended_at IS NULL";
    match queue {
        Some(queue) => connection
            .prepare_cached(save)?
            .execute(params![key, Json(queue)])?,
        None => connection
            .prepare_cached("DELETE FROM queues WHERE subscription = ?")?
            .execute([key])?,
    };
    Ok(())
}

fn spill(connection: &Connection, query: SpillQuery) -> Result<SpillPage> {
    let trimmed = log::trimmed(connection)?;
    let values = params![query.key, trimmed, query.rows() as i64];
    let mut by_due = connection.prepare_cached(
        "SELECT position, attempts, due FROM retries INDEXED BY retries_by_due
         WHERE subscription = ? AND position > ? ORDER BY due, position LIMIT ?",
    )?;
    let retry = |row: &Row<'_>| {
        Ok(Retry {
            position: row.get(0)?,
            attempts: row.get(1)?,
            due: row.get(2)?,
        })
    };
    let soonest = by_due.query_map(values, retry)?.collect::<Result<_>>()?;
    let mut by_position = connection.prepare_cached(
        "SELECT position FROM retries INDEXED BY retries_by_position
         WHERE subscription = ? AND position > ? ORDER BY position LIMIT ?",
    )?;
    let lowest: Vec<Position> = by_position
        .query_map(values, |row| row.get(0))?
        .collect::<Result<_>>()?;
    Ok(query.page(soonest, &lowest, trimmed))
}
