//! What became of one event.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, Mode, StateFilter};

/// Narrows an explanation.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExplanationFilter {
    /// Only this principal's subscriptions.
    pub principal: Option<String>,
    /// Only those of principals whose name has this text, in any case.
    pub principal_contains: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those to this event type, or to its digest.
    pub name: Option<String>,
    /// The default is all, but for those that had ended more than a day before the event.
    pub state: Option<StateFilter>,
    /// Only the items with this outcome. The counts still cover all.
    pub outcome: Option<Outcome>,
    /// Makes it fit to show to `principal` or `tenant`: it has no audience and no cause of a failure. It has an event's
    /// data only if that was delivered to `principal`.
    pub redact: Option<bool>,
}

/// What became of an event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// How many subscriptions have each outcome, on all pages. An outcome that none has is absent.
    #[serde(default)]
    pub counts: BTreeMap<String, usize>,
    /// How many are left out, since they had ended more than a day before the event.
    #[serde(default)]
    pub omitted: usize,
    /// Whether there are more than 10,000 subscriptions. The counts and the order then hold for 10,000 at a time.
    #[serde(default)]
    pub incomplete: bool,
    /// The events with that id. Two event types or two tenants can share one.
    pub events: Vec<Event>,
    /// One for each subscription to their types, and for each stream and poller, with what went wrong first.
    pub items: Vec<Finding>,
    /// What to pass as `after` for more. Null on the last page.
    pub next: Option<String>,
}

/// What became of an event for one subscription.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// The subscription's id.
    pub subscription: String,
    /// How events reach it.
    #[serde(default)]
    pub mode: Mode,
    /// Whose it is.
    pub principal: String,
    /// Its principal's tenant.
    pub tenant: Option<String>,
    /// Its event type.
    pub name: String,
    /// Its filters.
    pub arguments: Value,
    /// Its callback, without the path. Empty for a stream or a poller.
    #[serde(default)]
    pub origin: String,
    /// In a word.
    pub outcome: Outcome,
    /// With `expired`, why the subscription ended, as its `ending` has it.
    pub cause: Option<String>,
    /// In a sentence, for people.
    pub detail: String,
    /// With `filtered_out`, the first argument that the event does not satisfy.
    pub argument: Option<String>,
    /// With `waiting`, when its digest closes or the next attempt is due, if it has a time.
    pub until: Option<String>,
    /// The id of the digest that it is in, once that has closed. Attempts are listed under that id.
    pub digest: Option<String>,
    /// With an on-demand event type, what it has asked to be watched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<super::Watch>,
}

/// Whether an event reached a subscription, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The callback answered 2xx, or a stream or a poll gave it to the client.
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
