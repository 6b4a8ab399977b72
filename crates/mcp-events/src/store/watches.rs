//! The watches that subscribers have asked for, and who holds each. See `watches/mod.rs`.

use async_trait::async_trait;
use serde::Serialize;

use super::{AccountFilter, Result, Unstored};
use crate::access::Account;
use crate::time::WallTime;

/// The holder's name in the lease that an account's pollers share.
pub(crate) const POLLERS: &str = "poll";

#[async_trait]
pub(crate) trait WatchStore: Send + Sync + 'static {
    /// Stores the watches that are new, and the hold on all of them. A watch that was idle becomes due.
    ///
    /// To keep the account within `limit` watches, this deletes some that have no hold. If there are too few of those,
    /// it returns false and changes nothing.
    async fn hold(&self, hold: Hold, limit: usize, now: WallTime) -> Result<bool>;
    async fn release(&self, watches: Vec<String>, holder: &str) -> Result<()>;
    /// Returns each target that has a watch due, with the account of one such watch.
    async fn due_targets(&self, now: WallTime) -> Result<Vec<DueTarget>>;
    /// Returns a target's watches that are due, the earliest first.
    async fn due_watches(&self, target: &str, now: WallTime, limit: usize)
    -> Result<Vec<DueWatch>>;
    /// Makes watches idle until `until`, and deletes those that were idle already. Each is given with the `held_at` that
    /// was read, and is left alone if someone has taken a hold since.
    async fn retire(&self, watches: Vec<(String, WallTime)>, until: WallTime) -> Result<()>;
    /// Saves the results of checks and appends their events, in one transaction. Returns false, and does neither, unless
    /// every watch still has the version that was read.
    async fn save_checks(&self, updates: Vec<WatchUpdate>, events: Vec<Unstored>) -> Result<bool>;
    async fn watch_state(&self, id: &str) -> Result<Option<String>>;
    async fn watch_statuses(&self, ids: Vec<String>) -> Result<Vec<WatchStatus>>;
    /// Returns how many watches of an event type are held, and some of them, with those that are failing first.
    async fn held_watches(
        &self,
        name: &str,
        now: WallTime,
        limit: usize,
    ) -> Result<(u64, Vec<WatchStatus>)>;
    async fn delete_watches(&self, accounts: &AccountFilter) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Hold {
    /// One or more, all of one account.
    pub(crate) watches: Vec<NewWatch>,
    pub(crate) holder: String,
    /// The end of a lease. A subscription's hold has none, and lasts while a live subscription has the holder as its id.
    pub(crate) until: Option<WallTime>,
    /// Whether watches that exist already are marked as restarted, and made due.
    pub(crate) restarts: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct NewWatch {
    pub(crate) id: String,
    pub(crate) account: Account,
    pub(crate) name: String,
    pub(crate) arguments: String,
    /// Its URL, or else the name of a batch.
    pub(crate) target: String,
    pub(crate) state: String,
    pub(crate) due: WallTime,
    pub(crate) checked_at: Option<WallTime>,
}

#[derive(Debug)]
pub(crate) struct DueTarget {
    pub(crate) target: String,
    pub(crate) account: Account,
}

#[derive(Debug)]
pub(crate) struct DueWatch {
    pub(crate) id: String,
    pub(crate) account: Account,
    pub(crate) name: String,
    pub(crate) arguments: String,
    pub(crate) state: String,
    pub(crate) version: i64,
    pub(crate) is_held: bool,
    pub(crate) held_at: WallTime,
    pub(crate) is_restarted: bool,
}

impl DueWatch {
    pub(crate) fn postponed(&self, due: WallTime) -> WatchUpdate {
        WatchUpdate {
            id: self.id.clone(),
            version: self.version,
            due,
            state: None,
            is_restarted: self.is_restarted,
            checked_at: None,
            error: Some("its event type is not in the config".into()),
        }
    }
}

/// A `state` or `checked_at` that is `None` stays as it is.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct WatchUpdate {
    pub(crate) id: String,
    pub(crate) version: i64,
    pub(crate) due: WallTime,
    pub(crate) state: Option<String>,
    pub(crate) is_restarted: bool,
    pub(crate) checked_at: Option<WallTime>,
    pub(crate) error: Option<String>,
}

#[derive(Debug)]
pub(crate) struct WatchStatus {
    pub(crate) id: String,
    pub(crate) account: Account,
    pub(crate) name: String,
    pub(crate) arguments: String,
    pub(crate) checked_at: Option<WallTime>,
    pub(crate) error: Option<String>,
    /// The end of the pollers' lease, if there has been one.
    pub(crate) polled_until: Option<WallTime>,
}

/// Returns the SQL condition that the hold `h` is in force at the time `now`. `schema` comes before each table's name.
pub(super) fn is_in_force(schema: &str, now: &str) -> String {
    format!(
        "coalesce(h.until > {now}, EXISTS (SELECT 1 FROM {schema}subscriptions s
              WHERE s.id = h.holder AND s.ended_at IS NULL AND coalesce(s.expires_at > {now}, true)))"
    )
}

/// Returns the SQL condition that the watch `w` has a hold in force.
pub(super) fn is_held(schema: &str, now: &str) -> String {
    let is_in_force = is_in_force(schema, now);
    format!("EXISTS (SELECT 1 FROM {schema}holds h WHERE h.watch = w.id AND {is_in_force})")
}

/// Returns the SQL for the columns of a [`WatchStatus`].
pub(super) fn status_columns(schema: &str) -> String {
    format!(
        "id, principal, tenant, name, arguments, checked_at, error,
         (SELECT until FROM {schema}holds WHERE watch = w.id AND holder = '{POLLERS}') AS polled_until"
    )
}
