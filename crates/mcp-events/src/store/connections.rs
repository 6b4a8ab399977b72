//! Connections. Each is one tenant's own way into a source, with its own secrets.

use async_trait::async_trait;

use super::Result;
use crate::protocol::Tenant;
use crate::time::WallTime;

#[async_trait]
pub(crate) trait ConnectionStore: Send + Sync + 'static {
    /// Adds a connection, unless its tenant has `most` to that source. Returns whether it did.
    async fn add_connection(&self, new: NewConnection, most: usize) -> Result<bool>;
    /// Returns the connection with this id.
    async fn connection(&self, id: &str) -> Result<Option<ConnectionRow>>;
    /// Returns the connections that match the query, newest first.
    async fn connections(&self, query: ConnectionQuery) -> Result<Vec<ConnectionRow>>;
    /// Returns how many connections a source has.
    async fn count_connections(&self, source: &str) -> Result<i64>;
    /// Replaces a connection's sealed secrets, if they are still `was`. Returns whether it did.
    async fn swap_connection_secrets(&self, id: &str, was: Vec<u8>, is: Vec<u8>) -> Result<bool>;
    /// Deletes a source's connection. Returns whether there was one.
    async fn delete_connection(&self, source: &str, id: &str) -> Result<bool>;
    /// Deletes all of a tenant's connections, and returns how many it had.
    async fn delete_connections_of(&self, tenant: &Tenant) -> Result<usize>;
}

#[derive(Debug)]
pub(crate) struct NewConnection {
    pub(crate) id: String,
    pub(crate) source: String,
    pub(crate) tenant: Tenant,
    pub(crate) secrets: Vec<u8>,
    pub(crate) created_at: WallTime,
}

#[derive(Debug)]
pub(crate) struct ConnectionRow {
    /// Rises with each new connection.
    pub(crate) key: i64,
    pub(crate) id: String,
    pub(crate) source: String,
    pub(crate) tenant: String,
    /// Sealed JSON. `engine/connections.rs` has its form.
    pub(crate) secrets: Vec<u8>,
    pub(crate) created_at: WallTime,
    pub(crate) heard_at: Option<WallTime>,
    pub(crate) refused_at: Option<WallTime>,
    pub(crate) stored: i64,
    pub(crate) ignored: i64,
    pub(crate) refused: i64,
}

impl ConnectionRow {
    /// Whether the latest request was refused.
    pub(crate) fn is_failing(&self) -> bool {
        self.refused_at.is_some() && self.refused_at >= self.heard_at
    }
}

/// A field that is `None` matches every connection.
#[derive(Debug)]
pub(crate) struct ConnectionQuery {
    pub(crate) source: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    /// Only those with a lower key.
    pub(crate) before: i64,
    pub(crate) limit: usize,
}

/// Returns the SQL of [`ConnectionStore::connections`], valid in both stores. Its parameters are the query's fields, in
/// order.
pub(super) fn select(table: &str, query: &ConnectionQuery) -> String {
    let of_tenant = match query.tenant {
        Some(_) => "tenant = $2",
        None => "$2 IS NULL",
    };
    format!(
        "SELECT * FROM {table} WHERE ($1 IS NULL OR source = $1) AND {of_tenant} AND key < $3 ORDER BY key DESC LIMIT $4"
    )
}
