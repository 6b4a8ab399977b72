//! The storage layer, with one trait for each job.
//!
//! [`Log`] holds the events, [`Subscriptions`] the webhook subscriptions, and [`Progress`] how far delivery has come.
//! [`Inspection`] reads all three for an operator, and [`Erasing`] removes data from them. [`DiagnosticsStore`] holds
//! failures and refusals, [`UsageStore`] what each tenant has used, [`ConnectionStore`] the tenants' connections to
//! sources, [`Polling`] what polled sources have seen, [`WatchStore`] what subscribers have asked to be watched, and
//! [`KeyValueStore`] the state of the code around the library. [`Rekeying`] rotates the secret key. A store that several
//! nodes can use also implements [`Shared`].
//!
//! Each write is one transaction, and is durable before the method returns. If the method's future is dropped, the
//! write may or may not happen. A type in these files that derives `Serialize` is a stored format.
//!
//! The tests in `contract/` check every store against these traits.

mod connections;
#[cfg(test)]
mod contract;
mod diagnostics;
mod digest;
mod epochs;
mod erasing;
mod error;
mod inspection;
mod key_values;
mod keyring;
mod keys;
mod log;
mod migration;
pub(crate) mod pattern;
mod polling;
#[cfg(feature = "postgres")]
mod postgres;
mod progress;
mod queue;
#[cfg_attr(
    not(feature = "postgres"),
    allow(dead_code, reason = "only PostgreSQL is shared")
)]
mod shared;
mod sqlite;
mod subscriptions;
mod usage;
mod watches;

use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::connections::{
    ConnectionQuery, ConnectionRow, ConnectionStore, NewConnection,
};
pub(crate) use self::diagnostics::{
    AttemptId, ConnectionRecord, DeliveryStats, DiagnosticsBatch, DiagnosticsStore, RefusalQuery,
    RefusalRow, SavedAttempt, SourceRecord,
};
pub(crate) use self::digest::{Digest, DigestsRecord, OpenDigest};
pub(crate) use self::erasing::Erasing;
pub use self::error::OpenError;
pub(crate) use self::error::StoreError;
pub(crate) use self::inspection::{
    AttemptKind, Deliveries, DeliveryStatus, End, EventQuery, EventWithRules, GivenUp, Inspection,
    KeptDelivery, Listed, Order, SavedMiss, Search,
};
pub(crate) use self::key_values::{KeyValue, KeyValueStore};
pub(crate) use self::keyring::{GivenKeys, KeyState, Rekeying};
use self::keyring::{KeyRecords, Keyring};
pub(crate) use self::keys::Keys;
use self::keys::MasterKey;
pub(crate) use self::log::{
    Appended, Identity, Log, LogPage, Partition, Scan, Scope, Trimmed, Unstored,
};
pub(crate) use self::polling::Polling;
pub use self::polling::{Seen, SeenChange};
#[cfg(all(fuzzing, feature = "postgres"))]
pub(crate) use self::postgres::fuzz_url;
#[cfg(feature = "postgres")]
pub use self::postgres::{install_schema, migrate};
pub(crate) use self::progress::{
    Checkpoint, MissKind, MissedDelivery, Progress, SpillPage, SpillQuery,
};
pub(crate) use self::queue::{Health, QueueRecord, Retry, Spill};
pub(crate) use self::shared::{Addressees, Claim, LEASE, Lease, MessageId, Shared};
pub use self::sqlite::backup;
pub(crate) use self::subscriptions::{
    AccountFilter, Allowance, Change, EndReason, Grant, Granted, InForce, Key, PauseReason,
    RequestNumber, Saved, Shard, Stored, SubscriptionParams, Subscriptions,
};
pub(crate) use self::usage::{UsageQuery, UsageRow, UsageStore};
pub(crate) use self::watches::{
    DueTarget, DueWatch, Hold, NewWatch, POLLERS, WatchStatus, WatchStore, WatchUpdate,
};
use crate::protocol::Tenant;

/// Returns the value of a `tenant` column, in which the empty text means no tenant. [`Tenant::new`] reads it back.
fn tenant_column(tenant: Option<&Tenant>) -> &str {
    tenant.map_or("", |tenant| tenant)
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[async_trait]
pub(crate) trait Store:
    Log
    + Subscriptions
    + Progress
    + Inspection
    + DiagnosticsStore
    + UsageStore
    + ConnectionStore
    + Polling
    + WatchStore
    + KeyValueStore
    + Erasing
    + Rekeying
{
    /// Fails while the store cannot take writes.
    async fn check(&self) -> Result<()>;
    /// Finishes the writes that are under way, and closes the store.
    async fn close(&self);
}

pub(crate) struct Opened {
    pub(crate) store: Arc<dyn Store>,
    /// The same store, if other nodes may share it.
    pub(crate) shared: Option<Arc<dyn Shared>>,
    pub(crate) keys: Arc<Keys>,
}

/// Opens the store at `location`, making it if it is not there.
pub(crate) async fn open(
    location: &str,
    keys: GivenKeys,
) -> std::result::Result<Opened, OpenError> {
    match location.split_once("://") {
        None => sqlite::Sqlite::open(location.into(), keys).await,
        #[cfg(feature = "postgres")]
        // SQLAlchemy's URLs name a driver too, as in `postgresql+asyncpg://`.
        Some((scheme, _))
            if matches!(scheme.split('+').next(), Some("postgres" | "postgresql")) =>
        {
            postgres::Postgres::open(location, keys).await
        }
        Some(_) => Err(OpenError::Settings(
            "store must be a path, or with the postgres feature a postgres:// URL".into(),
        )),
    }
}
