//! Moving a SQLite store into PostgreSQL.

use std::path::Path;

use rusqlite::types::ValueRef;
use serde_json::Value;

use super::dial::Dialer;
use super::open::{claim, prepare, scalar};
use super::rows::bytea;
use crate::store::{GivenKeys, OpenError, sqlite};

/// The tables that are the same in both stores.
const TABLES: [&str; 26] = [
    "epochs",
    "event_types",
    "events",
    "records",
    "subscriptions",
    "principals",
    "verifications",
    "queues",
    "missed",
    "retries",
    "clock_steps",
    "identities",
    "digests",
    "keyrings",
    "key_values",
    "failures",
    "delivery_stats",
    "usage",
    "connections",
    "envelopes",
    "refusals",
    "sources",
    "polls",
    "seen",
    "watches",
    "holds",
];
const STEP_BYTES: usize = 4 << 20;

/// Copies the store of a stopped server into a PostgreSQL database that has not been used yet. Either everything is
/// copied or nothing is. Ids, secrets, cursors and pending deliveries stay valid under the same key.
///
/// `secret_key` is as for [`Builder::secret_key`](crate::Builder::secret_key). `progress` is called with the number of
/// rows copied so far and the total. This function blocks its thread while it reads SQLite, so call it from a command
/// and not from a server.
pub async fn migrate(
    from: &Path,
    to: &str,
    secret_key: Option<&str>,
    mut progress: impl FnMut(u64, u64),
) -> Result<(), OpenError> {
    if !from.exists() {
        return Err(OpenError::Unavailable(format!(
            "there is no store at {}",
            from.display()
        )));
    }
    let source = sqlite::open::open(from, GivenKeys::parse(secret_key, None)?)?;
    let number = |query: &str| {
        source
            .writer
            .query_row(query, [], |row| row.get::<_, i64>(0))
    };
    let total = TABLES
        .iter()
        .map(|table| number(&format!("SELECT count(*) FROM {table}")))
        .sum::<Result<i64, _>>()?;

    let (_, mut connection) = Dialer::start(to).await?;
    let target = prepare(&mut connection.client, true).await?;
    claim(&target, source.ring.own.clone(), None).await?;
    let is_used = "SELECT head() > 0 OR EXISTS (SELECT FROM subscriptions) OR EXISTS (SELECT FROM nodes WHERE expires_at > now())";
    if scalar(&target, is_used).await? {
        return Err(OpenError::Settings(
            "the PostgreSQL store is in use or has been; migrate into a new database".into(),
        ));
    }
    target
        .batch_execute("DELETE FROM epochs; DELETE FROM event_types; DELETE FROM verifications; DELETE FROM keyrings;
             DELETE FROM key_values; DELETE FROM watches; DELETE FROM usage; DELETE FROM connections;
             DELETE FROM refusals; DELETE FROM sources; DELETE FROM polls; DELETE FROM seen")
        .await?;

    let mut copied = 0;
    for table in TABLES {
        let mut next = Some(i64::MIN);
        while let Some(first) = next {
            let rows;
            (rows, next) = step(&source.writer, table, first)?;
            copied += rows.len() as u64;
            let insert = format!(
                "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::text::json)"
            );
            target
                .execute(&insert, &[&Value::from(rows).to_string()])
                .await?;
            progress(copied, total as u64);
        }
    }
    let finish =
        "WITH store AS (UPDATE store SET trimmed = $1, counted = $4), shards AS (UPDATE shards SET routed = $2),
             continuity AS (UPDATE continuity SET epoch = (SELECT id FROM epochs WHERE last_position IS NULL))
                  SELECT setval(pg_get_serial_sequence('subscriptions', 'key'), $3::bigint + 1, false),
                      setval(pg_get_serial_sequence('connections', 'key'), (SELECT coalesce(max(key), 0) + 1 FROM connections)),
                      setval('request_numbers', (SELECT coalesce(max(request), 0) + 1 FROM subscriptions))";
    let trimmed = number("SELECT trimmed FROM store")?;
    let routed = number("SELECT routed FROM store")?;
    let counted = number("SELECT counted FROM store")?;
    let last_key = number("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")?;
    target
        .execute(finish, &[&trimmed, &routed, &last_key, &counted])
        .await?;
    target.commit().await?;
    connection.close().await;
    Ok(())
}

/// Returns a batch of rows as JSON objects, starting at the rowid `first`. Also returns the rowid at which the next
/// batch starts, if rows remain.
fn step(
    source: &rusqlite::Connection,
    table: &str,
    first: i64,
) -> rusqlite::Result<(Vec<Value>, Option<i64>)> {
    let mut select = source.prepare(&format!(
        "SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid"
    ))?;
    let columns: Vec<String> = select.column_names().map(Into::into).collect();
    let (mut found, mut rows, mut bytes) = (select.query([first])?, Vec::new(), 0);
    while let Some(row) = found.next()? {
        if bytes > STEP_BYTES {
            return Ok((rows, Some(row.get(0)?)));
        }
        let member = |(index, column): (usize, &String)| -> rusqlite::Result<_> {
            let value = match row.get_ref(index)? {
                ValueRef::Integer(number) => number.into(),
                ValueRef::Blob(bytes) => bytea(bytes).into(),
                _ => Value::from(row.get::<_, Option<String>>(index)?),
            };
            bytes += 32 + value.as_str().map_or(0, str::len);
            Ok((column.clone(), value))
        };
        rows.push(
            columns
                .iter()
                .enumerate()
                .skip(1)
                .map(member)
                .collect::<rusqlite::Result<Value>>()?,
        );
    }
    Ok((rows, None))
}
