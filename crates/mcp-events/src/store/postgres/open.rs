//! Connecting, migrating, and checking the key.

use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Transaction};

use super::dial::Dialer;
use super::rows::describe;
use crate::crypto;
use crate::protocol::Position;
use crate::store::keys::Epochs;
use crate::store::{KeyRecords, Keyring, Keys, MasterKey, OpenError};

/// Each runs once, in order. `migrations` lists those that have. A released one never changes.
/// A node refuses to start on a store with one that it does not know.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];
/// Like migrations, but earlier releases work beside them, and can be started again after them.
const ADDITIONS: &[&str] = &[
    include_str!("addition-1.sql"),
    include_str!("addition-2.sql"),
    include_str!("addition-3.sql"),
];
/// Version 2 has no script. It is listed once an event type has tenants, to keep the first release out.
const KNOWN_VERSION: usize = 2;

pub(super) async fn open(
    url: &str,
    own: MasterKey,
    previous: Option<MasterKey>,
) -> Result<(Dialer, Keys), OpenError> {
    let (dialer, mut connection) = Dialer::start(url).await?;
    let transaction = prepare(&mut connection.client).await?;
    let ring = claim(&transaction, own, previous).await?;
    let in_force: Vec<u8> = scalar(&transaction, "SELECT key_fingerprint FROM store").await?;
    let (mut current, mut ended) = (None, Vec::new());
    for row in transaction
        .query("SELECT id, last_position FROM epochs", &[])
        .await?
    {
        let id: i64 = row.try_get(0)?;
        match row.try_get::<_, Option<Position>>(1)? {
            Some(end) => ended.push((id, end)),
            // All nodes share one run, so that each takes the others' cursors.
            None => current = Some(id),
        }
    }
    transaction.commit().await?;
    connection.close().await;
    let current = current.ok_or_else(|| OpenError::Damaged("it has no epoch".into()))?;
    let ended = ended.into_iter().collect();
    let keys = Keys::new(&ring, Epochs { current, ended });
    keys.adopt(&in_force);
    Ok((dialer, keys))
}

/// It leaves its transaction open, so that a refusal changes nothing. Nodes that start together take turns.
pub(super) async fn prepare(client: &mut Client) -> Result<Transaction<'_>, OpenError> {
    let transaction = client.transaction().await?;
    let begin = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL search_path = mcp_events;
                 SELECT pg_advisory_xact_lock(x'4d435045'::int, 0)";
    transaction.batch_execute(begin).await?;
    let settings = "SELECT current_setting('server_version_num')::int >= 150000
                        AND current_setting('server_encoding') = 'UTF8'
                        AND current_setting('default_transaction_isolation') = 'read committed'
                        AND current_setting('synchronous_commit') <> 'off'";
    if !scalar::<bool>(&transaction, settings).await? {
        let needs = "PostgreSQL 15 or later, UTF8, read committed as the default isolation, and synchronous_commit on";
        return Err(OpenError::Settings(format!(
            "the store needs {needs}; ALTER ROLE can set the last two"
        )));
    }
    let exists = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'mcp_events')";
    if !scalar::<bool>(&transaction, exists).await? {
        transaction
            .batch_execute("CREATE SCHEMA mcp_events")
            .await?;
    }
    let found = migrate(&transaction, "migrations", MIGRATIONS).await?;
    if found > KNOWN_VERSION {
        return Err(OpenError::Newer {
            found,
            known: KNOWN_VERSION,
        });
    }
    migrate(&transaction, "additions", ADDITIONS).await?;
    if found == 0 {
        let epoch = i64::from_be_bytes(crypto::random());
        transaction
            .execute("INSERT INTO store VALUES ('', 0)", &[])
            .await?;
        transaction
            .execute("INSERT INTO epochs VALUES ($1)", &[&epoch])
            .await?;
    }
    Ok(transaction)
}

/// Checks the keys against the store's. One that has no key yet takes `own`.
pub(super) async fn claim(
    transaction: &Transaction<'_>,
    own: MasterKey,
    previous: Option<MasterKey>,
) -> Result<Keyring, OpenError> {
    let mut records = KeyRecords {
        in_force: scalar(transaction, "SELECT nullif(key_fingerprint, '') FROM store").await?,
        keyrings: Vec::new(),
    };
    for row in transaction
        .query("SELECT fingerprint, earlier FROM keyrings", &[])
        .await?
    {
        records.keyrings.push((row.try_get(0)?, row.try_get(1)?));
    }
    let ring = Keyring::open(own, previous, &records)?;
    let fingerprint = ring.own.fingerprint();
    let take = "UPDATE store SET key_fingerprint = $1 WHERE key_fingerprint = ''";
    transaction.execute(take, &[&fingerprint]).await?;
    if let Some(earlier) = ring.sealed() {
        let keep = "INSERT INTO keyrings VALUES ($1, $2) ON CONFLICT DO NOTHING";
        transaction.execute(keep, &[&fingerprint, &earlier]).await?;
    }
    Ok(ring)
}

/// Runs the scripts that `table` does not list yet. Returns how many it listed before.
async fn migrate(
    transaction: &Transaction<'_>,
    table: &str,
    scripts: &[&str],
) -> Result<usize, OpenError> {
    let create = format!("CREATE TABLE IF NOT EXISTS {table} (version bigint PRIMARY KEY)");
    transaction.batch_execute(&create).await?;
    let count = format!("SELECT coalesce(max(version), 0) FROM {table}");
    let found = scalar::<i64>(transaction, &count).await? as usize;
    for (script, version) in scripts.iter().zip(1_i64..).skip(found) {
        transaction.batch_execute(script).await?;
        transaction
            .execute(&format!("INSERT INTO {table} VALUES ($1)"), &[&version])
            .await?;
    }
    Ok(found)
}

pub(super) async fn scalar<T: FromSqlOwned>(
    transaction: &Transaction<'_>,
    query: &str,
) -> Result<T, OpenError> {
    Ok(transaction.query_one(query, &[]).await?.try_get(0)?)
}

impl From<tokio_postgres::Error> for OpenError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Unavailable(describe(&error))
    }
}
