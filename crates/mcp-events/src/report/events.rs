//! The events in the log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// Narrows a list of events.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventFilter {
    /// Only those of this event type.
    pub name: Option<String>,
    /// Only those that were stored at or after this time.
    pub since: Option<String>,
    /// Only those that were stored at or before this time.
    pub until: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those with this text anywhere in their data, in any case, or as their id.
    pub contains: Option<String>,
    /// To follow the log: the `latest` of an earlier page, or `0` for its start. The list is then oldest first,
    /// and goes on by `latest` and not by `next`.
    pub newer_than: Option<String>,
    /// Makes it fit to show to `tenant`: no event has its data, its audience or its trace context.
    pub redact: Option<bool>,
}

/// A part of the list of events.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventPage {
    /// The events, newest first.
    pub items: Vec<Event>,
    /// What to pass as `after` for more. Null on the last page.
    pub next: Option<String>,
    /// Whether the search ran out of its budget before the page was full. It goes on from `next`.
    pub incomplete: bool,
    /// With `incomplete`, when the oldest event that it looked at was stored.
    pub searched_back_to: Option<String>,
    /// What to pass as `newerThan` for the events that come after these.
    pub latest: String,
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
    /// The trace context that it was published with.
    pub traceparent: Option<String>,
    /// Its payload.
    #[schemars(with = "serde_json::Map<String, Value>")]
    pub data: Box<RawValue>,
}
