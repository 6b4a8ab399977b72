//! The tenants' connections to a source.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::store::ConnectionRow;
use crate::time::WallTime;

/// Narrows a list of connections.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConnectionFilter {
    /// Only this tenant's.
    pub tenant: Option<String>,
}

/// One tenant's own way into a source, and what has come through it. It holds no secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Connection {
    /// Its id, which ends its URL.
    pub id: String,
    /// The tenant that its events belong to.
    pub tenant: String,
    /// When it was made.
    pub created_at: String,
    /// The latest request that had its secret.
    pub heard_at: Option<String>,
    /// Whether its latest request was refused.
    pub failing: bool,
    /// The events that it has made, less duplicates.
    pub stored: u64,
    /// The bodies that no event type took.
    pub ignored: u64,
    /// The requests and items that were refused.
    pub refused: u64,
}

impl Connection {
    pub(crate) fn of(row: ConnectionRow) -> Self {
        Self {
            failing: row.is_failing(),
            id: row.id,
            tenant: row.tenant,
            created_at: row.created_at.rfc3339(),
            heard_at: row.heard_at.map(WallTime::rfc3339),
            stored: row.stored.unsigned_abs(),
            ignored: row.ignored.unsigned_abs(),
            refused: row.refused.unsigned_abs(),
        }
    }
}
