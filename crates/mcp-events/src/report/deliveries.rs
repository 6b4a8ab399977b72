//! Attempts, and sending deliveries again.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Outcome;

/// Narrows a list of attempts, or chooses what to send again.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeliveryFilter {
    /// Only those to the subscription with this id.
    pub subscription: Option<String>,
    /// Only those to this principal.
    pub principal: Option<String>,
    /// Only those to principals whose name has this text, in any case.
    pub principal_contains: Option<String>,
    /// Only those to this tenant.
    pub tenant: Option<String>,
    /// Only those of this event type.
    pub name: Option<String>,
    /// Only those of the event or digest with this id. A digest is also found by any event that it holds.
    pub event_id: Option<String>,
    /// With `given_up` the list is read from the store, and holds each delivery until it is sent again.
    pub status: Option<Status>,
    /// Only those that ended at or after this time.
    pub since: Option<String>,
    /// Only those that ended at or before this time.
    pub until: Option<String>,
    /// Makes a list fit to show to `tenant` or `principal`: no attempt has its request, and a cause says only
    /// whether the callback answered.
    pub redact: Option<bool>,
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
    /// The subscription's filters.
    #[serde(default)]
    pub arguments: Value,
    /// Its callback, without the path.
    #[serde(default)]
    pub origin: String,
    /// The event's id.
    pub event_id: String,
    /// What came of it.
    pub status: Status,
    /// For one that was given up and then sent again, how the delivery stands now: `waiting` or `delivered`; `not_visible`
    /// if the hook withheld it; `expired` if its subscription ended first, or `unknown` if that cannot be told.
    pub later_outcome: Option<Outcome>,
    /// When it ended.
    pub at: String,
    /// Its number, from 1. Null once all that is kept is that the delivery was given up.
    pub attempt: Option<u32>,
    /// How long it took.
    pub duration_ms: Option<f64>,
    /// What the callback answered, if it did.
    pub http_status: Option<u16>,
    /// Why it failed.
    pub cause: Option<String>,
    /// When the next attempt was due.
    pub retry_at: Option<String>,
    /// What was sent, or would have been if the callback could be reached. Only the latest attempts keep it.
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

/// The given-up deliveries that a filter chooses, by what a request to send them again would do.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Resendable {
    /// They would go out at once.
    pub ready: usize,
    /// They would wait until the client refreshes its suspended subscription, or until its pause ends.
    pub suspended: usize,
    /// They would not be sent, since their subscription has ended.
    pub ended: usize,
    /// Whether there are more than were counted.
    pub more: bool,
}
