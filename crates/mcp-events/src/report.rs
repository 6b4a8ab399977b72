//! What an operator asks of a running server, and what it answers. These types are also the admin API's
//! JSON. Times are RFC 3339.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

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

/// An event type that is in force.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventType {
    /// Its name.
    pub name: String,
    /// What it means.
    pub description: String,
    /// `authenticated`, `audience` or `hook`.
    pub access: String,
    /// What a caller needs to see it.
    pub scopes: Vec<String>,
    /// Whether clients get cursors.
    pub replay: bool,
    /// The JSON Schema of a subscription's arguments.
    pub input_schema: Value,
    /// The JSON Schema of an event's data.
    pub payload_schema: Value,
    /// For a digest, the event type that it sums up. Only that one can be published.
    pub digest_of: Option<String>,
    /// The payload field that names each event's tenant.
    pub tenant: Option<String>,
}

/// Narrows a list of subscriptions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SubscriptionFilter {
    /// Only this principal's.
    pub principal: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those to this event type.
    pub name: Option<String>,
    /// The default is `live` for a list, and `all` for an explanation.
    pub state: Option<StateFilter>,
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
    /// Those that have ended, within retention.
    Ended,
    /// Live and ended.
    All,
}

/// A webhook subscription and its health.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Subscription {
    /// The id that its subscriber knows. It is the same if the subscription ends and is made again.
    pub id: String,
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
    /// Its callback, whose path may be a secret.
    pub url: String,
    /// `chatgpt` or `sep-3415`.
    pub dialect: String,
    /// How it stands.
    pub state: State,
    /// When it began.
    pub created_at: String,
    /// When it ends without a refresh. Null is never.
    pub expires_at: Option<String>,
    /// When it ended.
    pub ended_at: Option<String>,
    /// Why it ended: `unsubscribed`, `expired`, `revoked`, `event_type_removed`, `input_schema_changed`,
    /// `payload_schema_changed` or `abandoned`.
    pub ending: Option<String>,
    /// The latest delivery. A restart may forget it.
    pub last_delivery_at: Option<String>,
    /// The kind of failure since then, as the subscriber is told it.
    pub last_error: Option<String>,
    /// Since when every attempt has failed.
    pub failed_since: Option<String>,
}

/// How a subscription stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Its callback accepted the latest attempt, refused just that event with 410 or 413, or has had none.
    Healthy,
    /// Its latest attempt failed.
    Failing,
    /// It failed for so long that delivery waits for a refresh.
    Suspended,
    /// Nothing more is sent to it.
    Ended,
}

/// Narrows a list of attempts, or chooses what to send again.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeliveryFilter {
    /// Only those to the subscription with this id.
    pub subscription: Option<String>,
    /// Only those to this principal.
    pub principal: Option<String>,
    /// Only those to this tenant.
    pub tenant: Option<String>,
    /// Only those of this event type.
    pub name: Option<String>,
    /// Only those of the event or digest with this id. A digest that was given up is also found by any of its events.
    pub event_id: Option<String>,
    /// With `given_up` the list is read from the store, and holds each delivery until it is sent again.
    pub status: Option<Status>,
}

/// One attempt at one delivery.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// Tells it from the others in its list.
    pub id: String,
    /// The subscription's id.
    pub subscription: String,
    /// Whose subscription it is.
    pub principal: String,
    /// Its principal's tenant.
    pub tenant: Option<String>,
    /// The event type.
    pub name: String,
    /// The event's id.
    pub event_id: String,
    /// What came of it.
    pub status: Status,
    /// When it ended.
    pub at: String,
    /// Its number, from 1. Null, like the request, once only the store remembers it.
    pub attempt: Option<u32>,
    /// How long it took.
    pub duration_ms: Option<f64>,
    /// What the callback answered, if it did.
    pub http_status: Option<u16>,
    /// Why it failed.
    pub cause: Option<String>,
    /// When the next attempt was due.
    pub retry_at: Option<String>,
    /// What was sent, or would have been if the callback could be reached.
    pub request: Option<Request>,
}

/// What came of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The callback answered 2xx.
    Delivered,
    /// It failed, and was not the last.
    Failed,
    /// It failed, and was the last.
    GivenUp,
}

/// A webhook, byte for byte.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Request {
    /// The callback.
    pub url: String,
    /// Every header.
    pub headers: BTreeMap<String, String>,
    /// The body.
    pub body: String,
    /// One line of shell that sends it again.
    pub curl: String,
}

/// What a request to send deliveries again did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Resent {
    /// How many deliveries are waiting again.
    pub resent: usize,
    /// Whether some were left for now. Ask again once these have gone out. Any that are given up again
    /// join the end of the line.
    pub more: bool,
}

/// Which subscriptions and streams to end. It needs a principal or a tenant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Revocation {
    /// Only this principal's. With no tenant, that is in every tenant.
    pub principal: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those to this event type.
    pub name: Option<String>,
    /// Only those that have each of these arguments.
    pub arguments: Option<serde_json::Map<String, Value>>,
    /// Only the subscription with this id, in place of `name` and `arguments`.
    pub subscription: Option<String>,
}

/// What to erase: a principal, a tenant, or one event by its type and id.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Erasure {
    /// Its subscriptions, its name in audiences, and the events that were for it alone.
    pub principal: Option<String>,
    /// Its events and subscriptions. Beside a principal or an event, it narrows those to this tenant.
    pub tenant: Option<String>,
    /// The event's type.
    pub name: Option<String>,
    /// The event's id.
    pub event_id: Option<String>,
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
}

/// Subscriptions to one event type that a change of config would end, for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Loss {
    /// The event type, or `*` for any.
    pub name: String,
    /// As a subscription's `ending` would have it.
    pub cause: String,
    /// For people.
    pub detail: String,
    /// How many. Null where only catalogs were compared.
    pub subscriptions: Option<usize>,
}

impl Loss {
    /// Of subscriptions to any event type, whose callers may lose their credentials.
    pub fn of_credentials(detail: impl Into<String>) -> Self {
        Self {
            name: "*".into(),
            cause: "revoked".into(),
            detail: detail.into(),
            subscriptions: None,
        }
    }
}

/// What became of an event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// The events with that id. Two event types or two tenants can share one.
    pub events: Vec<Event>,
    /// One for each webhook subscription to their types, newest first. Polls and streams leave no record.
    pub items: Vec<Finding>,
    /// What to pass as `after` for more. Null on the last page.
    pub next: Option<String>,
}

/// An event in the log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    /// Its id.
    pub event_id: String,
    /// Its event type.
    pub name: String,
    /// The tenant that it was published in.
    pub tenant: Option<String>,
    /// When it happened, as its publisher said.
    pub timestamp: String,
    /// When it was stored.
    pub received_at: String,
    /// The principals that it is limited to.
    pub audience: Option<Vec<String>>,
    /// Its payload.
    #[schemars(with = "serde_json::Map<String, Value>")]
    pub data: Box<RawValue>,
}

/// What became of an event for one subscription.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// The subscription's id.
    pub subscription: String,
    /// Whose it is.
    pub principal: String,
    /// Its principal's tenant.
    pub tenant: Option<String>,
    /// Its event type.
    pub name: String,
    /// Its filters.
    pub arguments: Value,
    /// In a word.
    pub outcome: Outcome,
    /// In a sentence, for people.
    pub detail: String,
    /// With `filtered_out`, the first argument that the event does not satisfy.
    pub argument: Option<String>,
    /// With `waiting`, when its digest closes or the next attempt is due, if it has a time.
    pub until: Option<String>,
    /// The id of the digest that it is in, once that has closed. Attempts are listed under that id.
    pub digest: Option<String>,
}

/// Whether an event reached a subscription, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The callback answered 2xx.
    Delivered,
    /// It does not satisfy an argument.
    FilteredOut,
    /// Its tenant, its audience or the authorization hook kept it from this principal.
    NotVisible,
    /// The subscription ended first, by expiry or otherwise.
    Expired,
    /// It has yet to be delivered.
    Waiting,
    /// Its attempts are over.
    GivenUp,
    /// The subscription began after it.
    SubscribedLater,
    /// What would tell is no longer kept.
    Unknown,
}
