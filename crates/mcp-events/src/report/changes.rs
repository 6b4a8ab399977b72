//! Revocations, erasures, and what a change of config would end.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Which subscriptions, streams and pollers to end. It needs a principal or a tenant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Revocation {
    /// Only this principal's. If several tenants have one of that name, it needs `tenant` or `allTenants`.
    pub principal: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those to this event type.
    pub name: Option<String>,
    /// Only those that have each of these arguments.
    pub arguments: Option<serde_json::Map<String, Value>>,
    /// Only the subscription with this id, in place of `name` and `arguments`.
    pub subscription: Option<String>,
    /// In place of `tenant`: the principal of that name in every tenant.
    #[serde(default)]
    pub all_tenants: bool,
}

/// What to erase: a principal, a tenant, or one event by its type and id.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Erasure {
    /// Its subscriptions, its name in audiences, and the events that were for it alone.
    pub principal: Option<String>,
    /// Its events, subscriptions, connections and usage. Beside a principal or an event, it narrows those to this tenant.
    pub tenant: Option<String>,
    /// The event's type.
    pub name: Option<String>,
    /// The event's id.
    pub event_id: Option<String>,
    /// In place of `tenant`: the principal or the event in every tenant. Without either, one that several
    /// tenants have is refused.
    #[serde(default)]
    pub all_tenants: bool,
}

/// What an erasure removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Erased {
    /// Events, with their records.
    pub events: usize,
    /// Events that stay for others, and whose audience no longer names the principal.
    pub audiences: usize,
    /// Webhook subscriptions, live or ended.
    pub subscriptions: usize,
    /// A tenant's connections to sources. It is absent if there were none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub connections: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Harm that a change of config would do: it ends or pauses subscriptions to one event type, or shows that type to more callers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Loss {
    /// The event type, or `*` for any.
    pub name: String,
    /// As a subscription's `ending` would have it, or `access_widened`.
    pub cause: String,
    /// For people.
    pub detail: String,
    /// How many would end or be paused. Null where only catalogs were compared.
    pub subscriptions: Option<usize>,
}

impl Loss {
    /// The `cause` of a change that shows an event type to more callers.
    pub const ACCESS_WIDENED: &str = "access_widened";

    /// One that was found with no look at the live subscriptions.
    pub fn new(name: &str, cause: &str, detail: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            cause: cause.into(),
            detail: detail.into(),
            subscriptions: None,
        }
    }
}
