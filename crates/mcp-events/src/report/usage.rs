//! What each tenant has used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Narrows a list of usage.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageFilter {
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// The first day, as in 2026-10-01. A time with a zone stands for its whole UTC day.
    pub since: Option<String>,
    /// The last day, in the same forms.
    pub until: Option<String>,
}

/// A part of the list of usage.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UsagePage {
    /// Oldest first, and then by tenant. A tenant has no row for a day on which it used nothing.
    pub usage: Vec<Usage>,
    /// What to pass as `after` for more. Null on the last page.
    pub next: Option<String>,
}

/// What one tenant used on one day.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// Null for shared events, and for subscribers who have no tenant.
    pub tenant: Option<String>,
    /// The UTC date.
    pub day: String,
    /// The tenant's events that were stored, less duplicates.
    pub events: u64,
    /// The webhooks that its subscribers' callbacks accepted. A digest is one.
    pub deliveries: u64,
    /// The attempts at those callbacks that failed.
    pub failures: u64,
}
