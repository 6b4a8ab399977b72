//! What an operator asks of a running server, and what it answers. These types are also the admin API's
//! JSON. Times are RFC 3339.

mod changes;
mod connections;
mod deliveries;
mod event_types;
mod events;
mod explanation;
mod refusals;
mod usage;
mod watches;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::changes::{Erased, Erasure, Loss, Revocation};
pub use self::connections::{Connection, ConnectionFilter};
pub use self::deliveries::{Attempt, DeliveryFilter, Request, Resendable, Resent, Status};
pub use self::event_types::EventType;
pub use self::events::{Event, EventFilter, EventPage};
pub use self::explanation::{Explanation, ExplanationFilter, Finding, Outcome};
pub use self::refusals::{Refusal, RefusalFilter, RefusalKind, SourceStats};
pub use self::usage::{Usage, UsageFilter, UsagePage};
pub use self::watches::Watch;
pub use crate::protocol::Mode;

/// Which part of a list to give.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Paging {
    /// The most items to give. The default is 50.
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// A part of a list, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// What to pass as `after` for more. Null on the last page.
    pub next: Option<String>,
}

/// Narrows a list of subscriptions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct SubscriptionFilter {
    /// Only this principal's.
    pub principal: Option<String>,
    /// Only those of principals whose name has this text, in any case.
    pub principal_contains: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those to this event type.
    pub name: Option<String>,
    /// Only those of this mode.
    pub mode: Option<Mode>,
    /// The default is `live`.
    pub state: Option<StateFilter>,
    /// Makes it fit to show to `tenant` or `principal`: each callback is cut to its origin, and no credential is named.
    pub redact: Option<bool>,
}

/// Which subscriptions to include.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StateFilter {
    /// Those that have not ended.
    Live,
    /// Those that are failing or suspended.
    Failing,
    /// Those that are paused.
    Paused,
    /// Those that have ended, within retention.
    Ended,
    /// Live and ended.
    All,
}

/// A webhook subscription and its health, or a stream or a poller.
///
/// One principal's streams with the same event type and arguments are one item, and so are its polls. The nodes remember
/// each for a day, and not across a restart.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Subscription {
    /// The id that its subscriber knows. It is the same if the subscription ends and is made again.
    pub id: String,
    /// How events reach it.
    #[serde(default)]
    pub mode: Mode,
    /// Whose it is.
    pub principal: String,
    /// Its principal's tenant.
    pub tenant: Option<String>,
    /// The scopes of the credential that last made or refreshed it.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// That credential's label, which holds no secret.
    #[serde(default)]
    pub credential: String,
    /// Its event type.
    pub name: String,
    /// Its filters.
    pub arguments: Value,
    /// Its callback, whose path may be a secret. Empty for a stream or a poller.
    pub url: String,
    /// `chatgpt` or `sep-3415`.
    pub dialect: String,
    /// How it stands.
    pub state: State,
    /// When it began.
    pub created_at: String,
    /// For a poller, its latest poll. For a stream, the last moment at which it was open.
    pub last_seen_at: Option<String>,
    /// When it ends without a refresh. Null is never.
    pub expires_at: Option<String>,
    /// When it ended.
    pub ended_at: Option<String>,
    /// Why it ended: `unsubscribed`, `expired`, `revoked`, `event_type_removed`, `input_schema_changed`,
    /// `payload_schema_changed` or `abandoned`. A stream that has closed, or a poller that has been silent for five
    /// minutes, is `disconnected`.
    pub ending: Option<String>,
    /// Why it is paused: `hook_refused`, `not_allowed`, `event_type_removed`, `input_schema_changed` or
    /// `payload_schema_changed`.
    pub pause_reason: Option<String>,
    /// The latest delivery.
    pub last_delivery_at: Option<String>,
    /// The event or digest of the latest delivery that is saved, while retention keeps it.
    pub last_event_id: Option<String>,
    /// How many webhooks its callback has accepted, or how many events a stream or a poller was given.
    #[serde(default)]
    pub deliveries: u64,
    /// How many attempts have failed.
    #[serde(default)]
    pub failures: u64,
    /// The kind of failure since the latest delivery, as the subscriber is told it.
    pub last_error: Option<String>,
    /// While it is failing, what the callback answered to the latest attempt, if it answered.
    pub last_http_status: Option<u16>,
    /// Since when every attempt has failed.
    pub failed_since: Option<String>,
    /// With an on-demand event type, what it has asked to be watched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<Watch>,
}

/// How a subscription stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Its callback accepted the latest attempt, refused just that event with 410 or 413, or has had none.
    Healthy,
    /// Its latest attempt failed. After a 410 or a 413, this needs a callback that has refused two events in a row or
    /// has never accepted one, and delivery goes on as if it were healthy.
    Failing,
    /// It failed for so long that delivery waits for a refresh.
    Suspended,
    /// It is ChatGPT's, and the config or the hook does not allow it now. Nothing is sent, and it keeps its place.
    Paused,
    /// Nothing more is sent to it.
    Ended,
}
