//! Turns what other services send, or answer when asked, into events for [`mcp_events`].
//!
//! It knows how GitHub, GitLab, Slack, Stripe and others sign their webhooks, and has event types for each. It keeps
//! strangers' words, hidden text and providers' secrets from agents.
//!
//! ```
//! use mcp_events::{Access, Catalog, Events, StaticTokens};
//! use mcp_events_sources::{Provider, SourceConfig};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! # let store = directory.path().join("events.db").display().to_string();
//! # let (secret, tokens, headers, body) = ("secret", StaticTokens::default(), http::HeaderMap::new(), b"{}");
//! let github = SourceConfig::new("github", Provider::Github, Access::Authenticated).webhook(&[secret])?;
//! let events = Events::builder(store, Catalog::new(github.event_types())?, tokens).open().await?;
//!
//! // In the handler of the route that GitHub posts to:
//! let (status, answer) = match github.receive(&events, &headers, body).await {
//!     Ok(receipt) => (http::StatusCode::OK, receipt.body.to_string()),
//!     Err(rejection) => (rejection.status, rejection.cause),
//! };
//! # assert_eq!(status, 401, "{answer}");
//! # Ok(()) }
//! ```
//!
//! A provider is a file in `catalogs/`. It describes how requests are signed, and has mappings in the form that a
//! user writes in the config. `webhook.rs` reads a request, and [`changes`] reads a poll's answer. Both make `Item`s,
//! which pass the checks in `screen/` and are then mapped to events.

#![allow(
    missing_debug_implementations,
    reason = "many of its types hold secrets"
)]

mod catalog;
pub mod changes;
mod config;
mod connections;
mod derived;
mod example;
mod feed;
mod field;
mod mapping;
mod place;
mod poll_config;
mod provider;
mod receive;
mod schedule;
mod screen;
mod signature;
mod silence;
mod verifier;
pub mod watch;
mod webhook;

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use mcp_events::{EventType, NewEvent};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use self::catalog::Mappings;
pub use self::config::{ConfigError, Owner, SourceConfig, is_source_name};
pub use self::connections::NewConnection;
pub use self::derived::at_least;
pub use self::example::Example;
pub use self::field::Field;
pub use self::mapping::{Mapping, SourceFilter};
pub use self::place::{Header, Place, Pointer};
pub use self::poll_config::{PollConfig, Target};
pub use self::provider::Provider;
use self::provider::{Description, Writers};
pub use self::receive::{Endpoint, Receipt, Rejection, Request};
pub use self::schedule::Schedule;
use self::screen::Screen;
pub use self::screen::Strangers;
use self::screen::Withheld;
pub use self::signature::Signature;
pub use self::silence::{Expectation, Rule, Vigil};
use self::verifier::Verifier;
pub use self::webhook::Reading;

/// The largest body that is stored as a record. Of a larger body, only the summary is kept.
const MAX_RECORD: usize = 4 << 20;
/// A Unix time from this number up is read as milliseconds. As seconds it is in the year 5138, and as
/// milliseconds in 1973.
const FIRST_MILLISECONDS: i64 = 100_000_000_000;

/// One sender of webhooks, one thing that is polled, or one kind of thing that subscribers can ask to be watched. A [`SourceConfig`] makes it.
#[derive(Clone)]
pub struct Source {
    /// The source's name, which is the prefix of the names of its event types.
    pub name: String,
    /// The provider, which decides how requests are verified and which built-in event types the source has.
    pub provider: Provider,
    /// The provider's description, with the config's overrides applied.
    pub(crate) description: Description,
    pub(crate) arrival: Arrival,
    /// The principals who may see the source's events, if the config limits that.
    pub audience: Option<Vec<String>>,
    /// The tenant that the source belongs to, if it belongs to just one.
    pub tenant: Option<String>,
    /// For GitHub: where the hooks are listed whose failed deliveries are fetched, and how often.
    pub catch_up: Option<PollConfig>,
    /// When the source expects to hear, if it says.
    pub expectation: Option<Expectation>,
    /// For a source that is on demand: the shortest period that a subscriber gets.
    pub min_every: Duration,
    pub(crate) screen: Screen,
    pub(crate) mappings: Vec<Mapping>,
    /// The mappings that `types` has left out. They make no event, but still show when a subject changes its state.
    left_out: Vec<Mapping>,
    /// Each event type, with its name within the source.
    event_types: Vec<(String, EventType)>,
    /// Whether the source has no event types from its provider's catalog or from the config, and so uses
    /// the plain catalog.
    pub(crate) is_plain: bool,
}

#[derive(Clone)]
pub(crate) enum Arrival {
    Webhook(Verifier),
    /// Webhooks, each verified with the secrets of its connection.
    Connections,
    Poll(Box<PollConfig>),
    OnDemand,
}

/// The unit that is mapped to events: a whole body, or one element of the list in a body.
pub(crate) struct Item<'a> {
    pub(crate) id: Option<String>,
    /// The item's kind, or empty if it has none.
    pub(crate) kind: String,
    /// The JSON as it was received. This is stored as the record, unless the screen has changed `value`.
    json: &'a RawValue,
    /// The parsed JSON, with the derived values added at `/derived`.
    value: Value,
    is_changed: bool,
    has_lost_strangers_text: bool,
}

impl<'a> Item<'a> {
    fn new(provider: Provider, json: &'a RawValue, mut value: Value) -> Self {
        derived::add(provider, &mut value);
        Self {
            id: None,
            kind: String::new(),
            json,
            value,
            is_changed: false,
            has_lost_strangers_text: false,
        }
    }
}

/// An event that an item makes.
pub(crate) struct Summary<'a> {
    mapping: &'a Mapping,
    name: String,
    pub(crate) data: Value,
    identity: Option<String>,
    subject: Option<Value>,
}

/// What becomes of an item.
pub(crate) enum Outcome {
    /// The item's events. The list is empty if no mapping takes the item.
    Events(Vec<NewEvent>),
    Withheld(Withheld),
}

impl Source {
    /// Returns the source's event types, for the [`Catalog`](mcp_events::Catalog).
    pub fn event_types(&self) -> Vec<EventType> {
        self.event_types.iter().map(|(_, it)| it.clone()).collect()
    }

    /// Returns the names of the source's event types.
    pub fn event_type_names(&self) -> impl Iterator<Item = String> {
        self.event_types
            .iter()
            .map(|(name, _)| format!("{}.{name}", self.name))
    }

    /// Returns what the source polls and how often, or `None` if it is not polled.
    pub fn poll_config(&self) -> Option<&PollConfig> {
        match &self.arrival {
            Arrival::Poll(poll_config) => Some(poll_config),
            Arrival::Webhook(_) | Arrival::Connections | Arrival::OnDemand => None,
        }
    }

    /// Whether the source has a URL of its own that takes webhooks.
    pub fn takes_webhooks(&self) -> bool {
        matches!(self.arrival, Arrival::Webhook(_))
    }

    /// Whether the source takes webhooks through its tenants' connections.
    pub fn has_connections(&self) -> bool {
        matches!(self.arrival, Arrival::Connections)
    }

    /// Whether direct messages and confidential items make events.
    pub fn includes_private(&self) -> bool {
        self.screen.include_private
    }

    /// Whether any of the source's event types takes bodies of this kind.
    pub fn takes_kind(&self, kind: &str) -> bool {
        self.mappings.iter().any(|it| it.takes_kind(kind))
    }

    /// Returns the steps for setting up the webhook at the provider, if the source is served at `url`.
    pub fn setup_steps(&self, url: &str, secret: &str) -> Vec<String> {
        self.description.steps(url, secret)
    }

    fn item<'a>(&self, json: &'a RawValue) -> serde_json::Result<Item<'a>> {
        Ok(Item::new(
            self.provider,
            json,
            mcp_events_util::json::parse(json.get())?,
        ))
    }

    /// Screens an item, and returns a summary for each mapping that takes it.
    pub(crate) fn summaries(&self, item: &mut Item<'_>) -> Result<Vec<Summary<'_>>, Withheld> {
        let mut summaries = Vec::new();
        for mapping in self.mappings.iter().filter(|mapping| mapping.takes(item)) {
            let name = self.event_type(mapping);
            let data = mapping.summary(&name, item);
            // The identity is made before the screen runs, so that it does not depend on the screen's config. That
            // leaks nothing, because only a hash of the identity is stored.
            let identity = mapping.identity(&item.value, &data);
            summaries.push(Summary {
                mapping,
                name,
                data,
                identity,
                subject: mapping.subject(&item.value),
            });
        }
        let Some(first) = summaries.first() else {
            return Ok(summaries);
        };
        derived::remove(self.provider, &mut item.value);
        self.screen(item, &first.name)?;
        derived::add(self.provider, &mut item.value);
        for summary in summaries.iter_mut().filter(|_| item.is_changed) {
            summary.data = summary.mapping.summary(&summary.name, item);
        }
        Ok(summaries)
    }

    pub(crate) fn events(&self, mut item: Item<'_>) -> serde_json::Result<Outcome> {
        let summaries = match self.summaries(&mut item) {
            Ok(summaries) => summaries,
            Err(withheld) => return Ok(Outcome::Withheld(withheld)),
        };
        let timestamps =
            Vec::from_iter(summaries.iter().map(|it| it.mapping.timestamp(&item.value)));
        let record = if item.is_changed {
            derived::remove(self.provider, &mut item.value);
            Cow::Owned(to_raw_value(&item.value)?)
        } else {
            Cow::Borrowed(item.json)
        };
        let mut events = Vec::new();
        for (summary, timestamp) in summaries.iter().zip(timestamps) {
            let mut event = NewEvent::new(&summary.name, &summary.data)?;
            // Only a webhook's id becomes the event's id. A polled item can change many times, and each change is an
            // event with a new id.
            if let (Arrival::Webhook(_) | Arrival::Connections, Some(id)) =
                (&self.arrival, &item.id)
            {
                event = event.id(id);
            }
            if let Some(identity) = &summary.identity {
                event = event.identity(identity);
            }
            if let Some(subject) = &summary.subject {
                // The events that one body makes of a subject report one state together.
                let siblings = summaries.iter().filter(|it| it.subject == summary.subject);
                let state = Vec::from_iter(siblings.map(|it| (&it.name, &it.identity)));
                event = event.state(self.subject(subject), json!(state).to_string());
            }
            if let Some(timestamp) = timestamp {
                event = event.timestamp(timestamp.to_string());
            }
            if let Some(audience) = &self.audience {
                event = event.audience(audience);
            }
            if record.get().len() <= MAX_RECORD {
                event = event.record(&record)?;
            }
            events.push(event);
        }
        Ok(Outcome::Events(events))
    }

    /// Returns the subjects whose change of state only a left-out event type would have reported.
    pub(crate) fn unreported_subjects(&self, item: &Item<'_>) -> Vec<String> {
        let subjects = |mappings: &[Mapping]| {
            let taking = mappings.iter().filter(|it| it.takes(item));
            Vec::from_iter(taking.filter_map(|it| it.subject(&item.value)))
        };
        let unreported = subjects(&self.left_out).into_iter();
        let unreported = unreported.filter(|it| !subjects(&self.mappings).contains(it));
        unreported.map(|it| self.subject(&it)).collect()
    }

    fn subject(&self, own: &Value) -> String {
        json!([self.name, own]).to_string()
    }

    pub(crate) fn event_type(&self, mapping: &Mapping) -> String {
        format!("{}.{}", self.name, mapping.name)
    }
}

/// Parses Unix seconds or milliseconds, or a time with a zone in one of the formats that programs print.
fn time(text: &str) -> Option<Timestamp> {
    let time = match text.parse::<i64>() {
        Ok(number @ FIRST_MILLISECONDS..) => Timestamp::from_millisecond(number).ok()?,
        Ok(number) => Timestamp::from_second(number).ok()?,
        Err(_) => mcp_events::to_rfc3339(text)?.parse().ok()?,
    };
    // Go writes the year 1 for a time that is not set.
    Some(time).filter(|time| *time >= Timestamp::UNIX_EPOCH)
}

/// Whether an event type has a digest, and what that lists.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write digest = true, or digest = { latest_by = [\"some_field\"] }"
)]
pub enum Digest {
    /// On or off.
    Switch(bool),
    /// On, and listing only some events.
    Table {
        /// It lists only the latest event for each value of these top-level payload fields.
        #[serde(default)]
        latest_by: OneOrMore,
    },
}

impl Digest {
    /// Gives an event type this digest.
    pub fn apply(&self, event_type: EventType) -> EventType {
        match self {
            Self::Switch(is_on) => event_type.digest(*is_on),
            Self::Table { latest_by } => event_type.latest_by(latest_by.all()),
        }
    }
}

/// One value, or a list of them.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(untagged, expecting = "write a string or a list of strings")]
pub enum OneOrMore {
    /// One value.
    One(String),
    /// A list.
    More(Vec<String>),
}

impl OneOrMore {
    fn all(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::More(more) => more,
        }
    }
}

impl Default for OneOrMore {
    fn default() -> Self {
        Self::More(Vec::new())
    }
}

/// For `cargo fuzz`: checks that no made-up request passes the signature check, and that reading any
/// body does not panic.
#[cfg(fuzzing)]
pub fn fuzz_request(source: &Source, headers: &http::HeaderMap, body: &[u8]) {
    let Arrival::Webhook(verifier) = &source.arrival else {
        unreachable!("none is polled");
    };
    drop(verifier.check_head(headers, None));
    let now = Timestamp::from_second(1_700_000_000).expect("it is in range");
    let is_forged = verifier.check_signature(headers, body, now).is_ok();
    assert!(!is_forged, "a signature cannot be made up");
    drop(webhook::read(source, headers, body));
}
