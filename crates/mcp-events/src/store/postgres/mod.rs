//! The store in a PostgreSQL schema, for any number of nodes. The logic that needs a lock is in `functions.sql`.

mod append;
mod connections;
mod deliveries;
mod diagnostics;
mod dial;
mod erasing;
mod head;
mod import;
mod inspection;
mod install;
mod key_values;
mod log;
mod migrations;
mod open;
mod polling;
mod pool;
mod progress;
mod rekeying;
mod rows;
mod shared;
mod statement;
mod subscriptions;
mod usage;
mod watches;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::append::Appender;
#[cfg(fuzzing)]
pub(crate) use self::dial::settings::fuzz as fuzz_url;
use self::dial::{Connection, Dialer};
use self::head::{Head, Memory};
pub use self::import::migrate;
pub use self::install::install_schema;
use self::pool::Pool;
use self::statement::query;
use super::{GivenKeys, Keys, MasterKey, OpenError, Opened, Shard, Store, StoreError};
use crate::crypto;

/// The size of the general pool: enough for the router, the node's background tasks and several requests at once.
const GENERAL_CONNECTIONS: usize = 7;
/// The size of the reserved pool: one connection each for the appender, the checkpointer and cluster membership.
const RESERVED_CONNECTIONS: usize = 3;

pub(super) struct Postgres {
    dialer: Dialer,
    /// This node's secret key and its previous one, for opening the store again.
    master_keys: (MasterKey, Option<MasterKey>),
    pool: Pool,
    /// A separate pool for leases, checkpoints and publishes, so that a flood of requests cannot hold them up.
    reserved: Pool,
    appender: Appender,
    head: Head,
    keys: Arc<Keys>,
    /// Numbers the checkpoints, so that a checkpoint that timed out cannot be applied after a later one.
    checkpoints: AtomicI64,
    /// The id of this process among the nodes.
    node: String,
    /// The fingerprint of the config that this node last proposed.
    config: Mutex<String>,
    /// The fencing token under which each shard was last loaded.
    fences: Mutex<HashMap<Shard, i64>>,
}

impl Postgres {
    pub(super) async fn open(url: &str, given: GivenKeys) -> Result<Opened, OpenError> {
        let advice = "secret_key is required with PostgreSQL, the same on every node; make one with `openssl rand -base64 32`";
        let own = given
            .own
            .ok_or_else(|| OpenError::Settings(advice.into()))?;
        let (dialer, connection) = Dialer::start(url).await?;
        open::check_prepared_statements(&dialer, &connection.client).await?;
        Self::open_on(dialer, connection, (own, given.previous), None).await
    }

    async fn open_on(
        dialer: Dialer,
        connection: Connection,
        master_keys: (MasterKey, Option<MasterKey>),
        memory: Option<Memory>,
    ) -> Result<Opened, OpenError> {
        let (keys, epoch) = open::open(connection, master_keys.clone(), memory).await?;
        let (keys, head) = (Arc::new(keys), Head::new(epoch));
        let pool = |size| Pool::new(dialer.clone(), head.clone(), size);
        let reserved = pool(RESERVED_CONNECTIONS);
        let store = Arc::new(Self {
            pool: pool(GENERAL_CONNECTIONS),
            appender: Appender::start(reserved.clone(), head.clone()),
            dialer,
            master_keys,
            reserved,
            head,
            checkpoints: AtomicI64::default(),
            node: crypto::random_id(),
            keys: keys.clone(),
            config: Mutex::default(),
            fences: Mutex::default(),
        });
        Ok(Opened {
            store: store.clone(),
            shared: Some(store),
            keys,
        })
    }
}

#[async_trait]
impl Store for Postgres {
    async fn check(&self) -> Result<(), StoreError> {
        self.appender.check()?;
        let row = self
            .pool
            .one(query(
                "SELECT current_setting('transaction_read_only')::boolean",
            ))
            .await?;
        if row.try_get(0)? {
            Err(StoreError("the database is read-only".into()))
        } else {
            Ok(())
        }
    }

    async fn close(&self) {
        if let Err(cause) = self
            .reserved
            .run(query("SELECT mcp_events.leave($1)").bind(&self.node))
            .await
            && !self.head.is_over.is_cancelled()
        {
            tracing::warn!(%cause, "cannot hand this node's shards back; they move when their leases run out");
        }
        tokio::join!(self.pool.close(), self.reserved.close());
    }
}
