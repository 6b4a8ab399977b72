//! Connecting, migrating, checking the key, and joining the current epoch.

use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Transaction};

use super::dial::{Connection, Dialer};
use super::head::Memory;
use super::migrations::migrate;
use super::rows::describe;
use crate::store::epochs::Epochs;
use crate::store::{KeyRecords, Keyring, Keys, MasterKey, OpenError};
use crate::time::WallTime;

/// Opens the store, and returns its keys and the id of the current epoch. `memory` is given if this node had the store
/// open before. Such a node never creates the schema, since that would break a restore that is under way.
pub(super) async fn open(
    mut connection: Connection,
    (own, previous): (MasterKey, Option<MasterKey>),
    memory: Option<Memory>,
) -> Result<(Keys, i64), OpenError> {
    let transaction = prepare(&mut connection.client, memory.is_none()).await?;
    let ring = claim(&transaction, own, previous).await?;
    let in_force: Vec<u8> = scalar(&transaction, "SELECT key_fingerprint FROM store").await?;
    transaction.commit().await?;
    let epochs = join_epoch(&connection.client, memory).await?;
    connection.close().await;
    let current = epochs.current;
    let keys = Keys::new(&ring, epochs);
    keys.adopt(&in_force);
    Ok((keys, current))
}

async fn join_epoch(client: &Client, memory: Option<Memory>) -> Result<Epochs, OpenError> {
    let now = WallTime::now();
    let (epoch, head) = memory.map(|it| (it.epoch, it.head)).unzip();
    let has_seen_all = memory.is_some_and(|it| it.has_seen_all);
    let join = "SELECT mcp_events.join_epoch($1, $2, $3, $4, $5)";
    let joined = client
        .query_one(
            join,
            &[&Epochs::new_id(now), &now, &epoch, &head, &has_seen_all],
        )
        .await?;
    if joined.try_get(0)? {
        tracing::warn!(
            "the database may have lost its latest commits, so subscribers are told of a gap; \
             repeat the erasures and revocations that were logged since the backup or the failover"
        );
    }
    let (mut current, mut ended) = (None, Vec::new());
    for row in client
        .query(
            "SELECT id, last_position, ended_at FROM mcp_events.epochs",
            &[],
        )
        .await?
    {
        match row.try_get(1)? {
            Some(last) => ended.push((row.try_get(0)?, last, row.try_get(2)?)),
            None => current = Some(row.try_get(0)?),
        }
    }
    let current = current.ok_or_else(|| OpenError::Damaged("it has no epoch".into()))?;
    Ok(Epochs::new(current, ended))
}

/// Fails behind a pooler that loses prepared statements, as PgBouncer does in transaction mode before version 1.21.
///
/// A pooler tends to hand out the server connection that was used last. So a second client occupies that connection,
/// and the first then has to run its statement on another. Other clients can spoil one try, so there are several.
pub(super) async fn check_prepared_statements(
    dialer: &Dialer,
    client: &Client,
) -> Result<(), OpenError> {
    /// A pooler with no other server connection makes the statement wait.
    const WAIT: Duration = Duration::from_secs(2);
    let other = dialer.connect().await.map_err(OpenError::Unavailable)?;
    for _ in 0..3 {
        let statement = client.prepare("SELECT 1").await?;
        other.client.batch_execute("BEGIN; SELECT 1").await?;
        let outcome = timeout(WAIT, client.execute(&statement, &[])).await;
        other.client.batch_execute("ROLLBACK").await?;
        outcome.unwrap_or(Ok(0))?;
    }
    other.close().await;
    Ok(())
}

/// Checks the database's settings, and creates or migrates the schema. Nodes that start together take turns.
///
/// The transaction is returned uncommitted, so nothing changes if a later check refuses the start.
pub(super) async fn prepare(
    client: &mut Client,
    may_create: bool,
) -> Result<Transaction<'_>, OpenError> {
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
    migrate(&transaction, may_create).await?;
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
        let of_a_pooler = [
            SqlState::INVALID_SQL_STATEMENT_NAME,
            SqlState::DUPLICATE_PSTATEMENT,
        ];
        if error.code().is_some_and(|code| of_a_pooler.contains(code)) {
            return Self::Settings(
                "the store's URL leads to a pooler that does not keep prepared statements; connect to the database \
                 directly, or use session mode, or PgBouncer 1.21 or later with max_prepared_statements"
                    .into(),
            );
        }
        Self::Unavailable(describe(&error))
    }
}
