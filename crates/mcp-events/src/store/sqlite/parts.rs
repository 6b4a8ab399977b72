//! Writing the texts of a large publish ahead of its events.
//!
//! A batch is stored whole or not at all, but one transaction of 30 MiB would keep every other write waiting.
//! So its data and records go first, as parts, in short transactions. Nothing reads a part until a last short
//! one has put the events in the log, and given each part its place.

use rusqlite::{Connection, Result, params};

use super::threads::Threads;
use crate::protocol::Position;
use crate::store::{self, Unstored};

/// The bytes in one transaction: a few milliseconds of the writer's time.
const STEP_BYTES: usize = 1 << 20;

/// In SQL: an event's data and its record, wherever they are kept. Neither is ever empty, since both are JSON.
pub(crate) const DATA: &str =
    "iif(octet_length(data), data, (SELECT text FROM places JOIN parts ON parts.id = part
    WHERE places.position = events.position AND kind = 'data'))";
pub(crate) const RECORD: &str =
    "iif(octet_length(record), record, (SELECT text FROM places JOIN parts ON parts.id = part
    WHERE places.position = records.position AND kind = 'record'))";

/// The parts of one event.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    data: i64,
    record: Option<i64>,
}

struct Texts {
    data: String,
    record: Option<String>,
}

/// Moves each event's texts into the store, and leaves empty ones. What it has written is added to `written`,
/// also if it fails.
pub(super) async fn write_ahead(
    threads: &Threads,
    events: &mut [Unstored],
    written: &mut Vec<Parts>,
) -> store::Result<()> {
    while written.len() < events.len() {
        let (mut step, mut bytes) = (Vec::new(), 0);
        for unstored in &mut events[written.len()..] {
            bytes += unstored.size();
            step.push(Texts {
                data: std::mem::take(&mut unstored.event.data),
                record: unstored.record.as_mut().map(std::mem::take),
            });
            if bytes >= STEP_BYTES {
                break;
            }
        }
        let write = move |db: &Connection| step.iter().map(|texts| insert(db, texts)).collect();
        let parts: Vec<Parts> = threads.write(write).await?;
        written.extend(parts);
        threads.copy_wal().await?;
    }
    Ok(())
}

/// Removes parts that got no place. Those that a failure leaves are removed at the next start.
pub(super) async fn discard(threads: &Threads, mut unplaced: Vec<Parts>) -> store::Result<()> {
    while !unplaced.is_empty() {
        let step = move |db: &Connection| {
            let mut bytes = 0;
            while bytes < STEP_BYTES as i64
                && let Some(Parts { data, record }) = unplaced.pop()
            {
                bytes += delete(db, "part IN (?, ?)", params![data, record])?;
            }
            Ok(unplaced)
        };
        unplaced = threads.write(step).await?;
    }
    Ok(())
}

pub(super) fn place(connection: &Connection, parts: Parts, position: Position) -> Result<()> {
    connection
        .prepare_cached("UPDATE places SET position = ? WHERE part IN (?, ?)")?
        .execute(params![position, parts.data, parts.record])?;
    Ok(())
}

/// Removes the parts of an event, if it has any. Returns their size in bytes.
pub(super) fn erase(connection: &Connection, position: Position) -> Result<i64> {
    delete(connection, "position = ?", params![position])
}

fn insert(connection: &Connection, texts: &Texts) -> Result<Parts> {
    let one = |kind: &str, text: &str| {
        let part = connection
            .prepare_cached("INSERT INTO parts (text) VALUES (?)")?
            .insert([text])?;
        connection
            .prepare_cached("INSERT INTO places (part, kind) VALUES (?, ?)")?
            .insert(params![part, kind])
    };
    Ok(Parts {
        data: one("data", &texts.data)?,
        record: match &texts.record {
            Some(record) => Some(one("record", record)?),
            None => None,
        },
    })
}

/// Deletes the parts whose places meet a condition. Returns their size in bytes.
fn delete(
    connection: &Connection,
    condition: &str,
    values: &[&dyn rusqlite::ToSql],
) -> Result<i64> {
    let size = format!(
        "SELECT coalesce(sum(octet_length(text)), 0) FROM places JOIN parts ON id = part WHERE {condition}"
    );
    let bytes = connection
        .prepare_cached(&size)?
        .query_row(values, |row| row.get(0))?;
    if bytes > 0 {
        connection
            .prepare_cached(&format!("DELETE FROM places WHERE {condition}"))?
            .execute(values)?;
    }
    Ok(bytes)
}
