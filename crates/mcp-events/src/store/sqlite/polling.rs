//! The statements on what polled sources have seen.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{Sqlite, log};
use crate::store::{self, Appended, Polling, Seen, SeenChange, Unstored};

#[async_trait]
impl Polling for Sqlite {
    async fn seen(&self, source: &str, known: Option<i64>) -> store::Result<Option<Seen>> {
        let source = source.to_owned();
        self.threads.read(move |db| seen(db, &source, known)).await
    }

    async fn append_seen(
        &self,
        change: SeenChange,
        events: Vec<Unstored>,
    ) -> store::Result<Option<Vec<Appended>>> {
        let (tail, room) = (self.tail.clone(), self.room.clone());
        let write = move |db: &Connection| match room.take(&events) {
            Ok(()) if save(db, &change)? => Ok(Ok(Some(log::append(db, events, &tail)?))),
            refused => Ok(refused.map(|()| None)),
        };
        self.threads.write(write).await?
    }
}

fn seen(connection: &Connection, source: &str, known: Option<i64>) -> Result<Option<Seen>> {
    let mut select =
        connection.prepare_cached("SELECT version, note FROM polls WHERE source = ?")?;
    let poll = select
        .query_row([source], |row| row.try_into())
        .optional()?;
    let (version, note) = poll.unwrap_or_default();
    if Some(version) == known {
        return Ok(None);
    }
    let mut select = connection.prepare_cached("SELECT item, hash FROM seen WHERE source = ?")?;
    let items = select.query_map([source], |row| row.try_into())?;
    Ok(Some(Seen {
        version,
        note,
        items: items.collect::<Result<_>>()?,
    }))
}

/// Saves a change. Returns false, and saves nothing, if the stored version is not the version that the change is based
/// on.
fn save(connection: &Connection, change: &SeenChange) -> Result<bool> {
    let mut advance = connection.prepare_cached(
        "INSERT INTO polls VALUES (?1, ?2 + 1, ?3)
         ON CONFLICT DO UPDATE SET version = ?2 + 1, note = ?3 WHERE version = ?2",
    )?;
    if advance.execute(params![change.source, change.version, change.note])? == 0 {
        return Ok(false);
    }
    let mut keep = connection.prepare_cached("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)")?;
    let mut forget = connection.prepare_cached("DELETE FROM seen WHERE source = ? AND item = ?")?;
    for (item, hash) in &change.items {
        match hash {
            Some(hash) => keep.execute(params![change.source, item, hash])?,
            None => forget.execute(params![change.source, item])?,
        };
    }
    Ok(true)
}
