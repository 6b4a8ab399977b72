//! The pages, feeds and times that subscribers have asked to be watched.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::json;
use crate::store::WatchStatus;
use crate::time::WallTime;

/// A page, a feed or a schedule that a subscriber has asked for, with its latest check.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Watch {
    /// Its id, which its events have as `data.watch`.
    pub id: String,
    /// Whose it is.
    pub principal: String,
    /// Its principal's tenant.
    pub tenant: Option<String>,
    /// Its event type.
    pub name: String,
    /// What is watched.
    pub arguments: Value,
    /// When it was last fetched or checked.
    pub checked_at: Option<String>,
    /// Why that failed.
    pub error: Option<String>,
}

impl Watch {
    pub(crate) fn of(status: &WatchStatus) -> Self {
        Self {
            id: status.id.clone(),
            principal: status.account.principal.to_string(),
            tenant: status.account.tenant.clone().map(Into::into),
            name: status.name.clone(),
            arguments: json::parse(&status.arguments),
            checked_at: status.checked_at.map(WallTime::rfc3339),
            error: status.error.clone(),
        }
    }
}
