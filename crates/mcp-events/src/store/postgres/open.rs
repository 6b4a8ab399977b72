//! Connecting, migrating, and checking the key.

use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Transaction};

use super::dial::Dialer;
use super::migrations::migrate;
use super::rows::describe;
use crate::protocol::Position;
use crate::store::keys::Epochs;
use crate::store::{KeyRecords, Keyring, Keys, MasterKey, OpenError};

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
            // All nodes share one epoch, so that each node accepts the cursors of the others.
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

/// Checks the database's settings, and creates or migrates the schema. Nodes that start together take turns.
///
/// The transaction is returned uncommitted, so nothing changes if a later check refuses the start.
pub(super) async fn prepare(client: &mut Client) -> Result<Transaction<'_>, OpenError> {
    let transaction = client.transaction().await?;
    let begin = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL statement_timeout = 0;
                 SET LOCAL search_path = mcp_events;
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
    migrate(&transaction).await?;
    Ok(transaction)
}

/// Checks the given keys against the store's records, and returns the keyring. A store that has no key yet takes `own`.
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
