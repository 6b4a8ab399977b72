//! Erases data from the bytes of the file, and not only from its tables.
//!
//! The writer always zeroes what it deletes within a page. Zeroing a whole freed page costs an extra write, so the
//! writer does that only during an erasure. [`scrub`](Erasing::scrub) overwrites the pages that were freed at other
//! times, such as by retention.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::Sqlite;
use super::columns::Json;
use super::subscriptions::is_of_accounts;
use crate::protocol::Event;
use crate::store::{self, AccountFilter, Erasing, Key, StoreError};
use crate::time::CLOCK_JUMP;

/// The bytes that one step overwrites: a few milliseconds of the writer's time.
const STEP_BYTES: i64 = 1 << 20;
const STEP_SUBSCRIPTIONS: i64 = 200;
/// How long `scrub` waits for readers of the write-ahead log to finish.
const WAIT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);

#[async_trait]
impl Erasing for Sqlite {
    async fn tombstone(&self, events: Vec<Event>) -> store::Result<usize> {
        self.threads
            .write(move |db| zeroing(db, || tombstone(db, &events)))
            .await
    }

    async fn readdress(&self, changes: Vec<(Event, Vec<String>)>) -> store::Result<usize> {
        self.threads
            .write(move |db| zeroing(db, || readdress(db, &changes)))
            .await
    }

    async fn delete_ended(&self, accounts: &AccountFilter) -> store::Result<usize> {
        let accounts = accounts.clone();
        self.threads
            .write(move |db| zeroing(db, || delete_ended(db, &accounts)))
            .await
    }

    async fn scrub(&self) -> store::Result<()> {
        while self.threads.write(fill_free_pages).await? {}
        while self
            .threads
            .write(|db| zeroing(db, || free_filled_pages(db)))
            .await?
        {}

        let deadline = Instant::now() + WAIT;
        while !self.threads.empty_wal().await? {
            if Instant::now() > deadline {
                return Err(StoreError(
                    "the write-ahead log still holds what was erased, since something is reading it, \
                     such as a backup; erase again afterwards"
                        .into(),
                ));
            }
            tokio::time::sleep(RETRY).await;
        }
        Ok(())
    }
}

pub(super) fn zeroing<T>(connection: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    connection.pragma_update(None, "secure_delete", "ON")?;
    let outcome = work();
    connection.pragma_update(None, "secure_delete", "FAST")?;
    outcome
}

fn tombstone(connection: &Connection, events: &[Event]) -> Result<usize> {
    let mut update = connection.prepare_cached(
        "UPDATE events SET tenant = '', id = '#' || position, name = '', timestamp = '', audience = NULL, traceparent = NULL, data = '{}'
         WHERE position = ? AND name <> ''",
    )?;
    let mut delete = connection
        .prepare_cached("DELETE FROM records WHERE position = ? RETURNING octet_length(record)")?;
    let (mut count, mut bytes, mut ids) = (0, 0, Vec::new());
    for event in events {
        count += update.execute([event.position])?;
        let record: Option<i64> = delete
            .query_row([event.position], |row| row.get(0))
            .optional()?;
        bytes += record.unwrap_or(0);
        ids.push(&event.id);
        if bytes > STEP_BYTES {
            break;
        }
    }
    if let Some((first, last)) = events.first().zip(events.last()) {
        // A row of `identities` names only an event id. Keep the row if another tenant's event has the same id.
        connection.execute(
            "DELETE FROM identities WHERE at BETWEEN ? AND ? AND id IN (SELECT value FROM json_each(?))
                 AND NOT EXISTS (SELECT 1 FROM events e WHERE e.id = identities.id)",
            params![first.received_at - CLOCK_JUMP, last.received_at, Json(ids)],
        )?;
    }
    Ok(count)
}

fn readdress(connection: &Connection, changes: &[(Event, Vec<String>)]) -> Result<usize> {
    let mut update = connection
        .prepare_cached("UPDATE events SET audience = ? WHERE position = ? AND audience = ?")?;
    let mut count = 0;
    for (event, audience) in changes {
        count += update.execute(params![
            Json(audience),
            event.position,
            Json(&event.audience)
        ])?;
    }
    Ok(count)
}

fn delete_ended(connection: &Connection, accounts: &AccountFilter) -> Result<usize> {
    let AccountFilter { principal, tenant } = accounts;
    let mut delete = connection.prepare(&format!(
        "DELETE FROM subscriptions WHERE key IN (
             SELECT key FROM subscriptions WHERE {} AND +ended_at IS NOT NULL LIMIT ?3
         ) RETURNING key",
        is_of_accounts(accounts)
    ))?;
    let values = params![principal, tenant, STEP_SUBSCRIPTIONS];
    let keys: Vec<Key> = delete
        .query_map(values, |row| row.get(0))?
        .collect::<Result<_>>()?;
    if keys.is_empty() {
        for rows in ["verifications WHERE", "principals WHERE live = 0 AND"] {
            let delete = format!("DELETE FROM {rows} {}", is_of_accounts(accounts));
            connection.execute(&delete, params![principal, tenant])?;
        }
    } else {
        for table in ["missed", "retries", "digests"] {
            let delete = format!(
                "DELETE FROM {table} WHERE subscription IN (SELECT value FROM json_each(?))"
            );
            connection.execute(&delete, [Json(&keys)])?;
        }
    }
    Ok(keys.len())
}

/// Overwrites some free pages, by inserting a row of zeros that takes them. Returns false if no page was free.
fn fill_free_pages(connection: &Connection) -> Result<bool> {
    let free = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
    let free: i64 = connection.query_row(free, [], |row| row.get(0))?;
    if free > 0 {
        connection.execute(
            "INSERT INTO zeros VALUES (zeroblob(?))",
            [free.min(STEP_BYTES)],
        )?;
    }
    Ok(free > 0)
}

/// Deletes one row of zeros, and returns false if there was none. A row does not fill its last page, so the caller has
/// the pages zeroed again as they are freed.
fn free_filled_pages(connection: &Connection) -> Result<bool> {
    let delete = "DELETE FROM zeros WHERE rowid = (SELECT min(rowid) FROM zeros)";
    Ok(connection.execute(delete, [])? > 0)
}
