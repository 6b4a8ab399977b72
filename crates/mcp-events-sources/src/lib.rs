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

pub mod changes;
mod config;
mod derived;
mod example;
mod feed;
mod feed_person;
mod feed_xml;
mod field;
mod mapping;
mod place;
mod poll_config;
mod provider;
mod receive;
mod screen;
mod signature;
mod verifier;
mod webhook;

use std::borrow::Cow;

use jiff::Timestamp;
use mcp_events::{EventType, NewEvent};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub use self::config::{ConfigError, Owner, SourceConfig, is_source_name};
pub use self::derived::at_least;
pub use self::example::Example;
pub use self::field::Field;
use self::mapping::Mappings;
pub use self::mapping::{Mapping, SourceFilter};
pub use self::place::{Header, Place, Pointer};
pub use self::poll_config::{PollConfig, Target};
pub use self::provider::Provider;
use self::provider::{Description, Writers};
pub use self::receive::{Receipt, Rejection, Request};
use self::screen::Screen;
pub use self::screen::Strangers;
use self::screen::Withheld;
pub use self::signature::Signature;
use self::verifier::Verifier;
pub use self::webhook::Reading;

/// A larger body is too large for a record, so only its summary is kept.
const MAX_RECORD: usize = 4 << 20;
/// As seconds this is in the year 5138, and as milliseconds in 1973.
const FIRST_MILLISECONDS: i64 = 100_000_000_000;

/// One sender of webhooks, or one thing that is polled. A [`SourceConfig`] makes it.
#[derive(Clone)]
pub struct Source {
    /// It starts the names of its event types.
    pub name: String,
    /// Whose signatures and built-in event types it takes.
    pub provider: Provider,
    /// The provider's, with what the config says in its place.
    pub(crate) description: Description,
    pub(crate) arrival: Arrival,
    /// The principals who may see its events, if it limits that.
    pub audience: Option<Vec<String>>,
    /// The tenant that it belongs to, if it is one tenant's.
    pub tenant: Option<String>,
    pub(crate) screen: Screen,
    pub(crate) mappings: Vec<Mapping>,
    event_types: Vec<EventType>,
    /// Whether it has neither a catalog nor mappings of its own.
    pub(crate) is_plain: bool,
}

#[derive(Clone)]
pub(crate) enum Arrival {
    Webhook(Verifier),
    Poll(Box<PollConfig>),
}

/// A body, or one of the list in it.
pub(crate) struct Item<'a> {
    pub(crate) id: Option<String>,
    /// Empty if it has none.
    pub(crate) kind: String,
    /// As it came. It is the record, unless the screen has changed the value.
    json: &'a RawValue,
    /// With what is derived from it.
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
}

/// What becomes of an item.
pub(crate) enum Outcome {
    /// There are none if no mapping takes it.
    Events(Vec<NewEvent>),
    Withheld(Withheld),
}

impl Source {
    /// The event types that it makes, for the [`Catalog`](mcp_events::Catalog).
    pub fn event_types(&self) -> Vec<EventType> {
        self.event_types.clone()
    }

    /// Their names.
    pub fn event_type_names(&self) -> impl Iterator<Item = String> {
        self.mappings.iter().map(|it| self.event_type(it))
    }

    /// What it asks and how often, or `None` if it takes webhooks.
    pub fn poll_config(&self) -> Option<&PollConfig> {
        match &self.arrival {
            Arrival::Poll(poll_config) => Some(poll_config),
            Arrival::Webhook(_) => None,
        }
    }

    /// Whether it takes direct messages and confidential items.
    pub fn includes_private(&self) -> bool {
        self.screen.include_private
    }

    /// What to paste where at the provider, if the source is served at `url`.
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

    /// Screens an item, and gives the events that it makes.
    pub(crate) fn summaries(&self, item: &mut Item<'_>) -> Result<Vec<Summary<'_>>, Withheld> {
        let mut summaries = Vec::new();
        for mapping in self.mappings.iter().filter(|mapping| mapping.takes(item)) {
            let name = self.event_type(mapping);
            let data = mapping.summary(&name, item);
            // It is stored only as a hash. Being of the body as it came, it does not change with the config.
            let identity = mapping.identity(&item.value, &data);
            summaries.push(Summary {
                mapping,
                name,
                data,
                identity,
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
        for (summary, timestamp) in summaries.into_iter().zip(timestamps) {
            let mut event = NewEvent::new(summary.name, &summary.data)?;
            // A polled item can change many times, and each is an event with an id of its own.
            if let (Arrival::Webhook(_), Some(id)) = (&self.arrival, &item.id) {
                event = event.id(id);
            }
            if let Some(identity) = summary.identity {
                event = event.identity(identity);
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

    pub(crate) fn event_type(&self, mapping: &Mapping) -> String {
        format!("{}.{}", self.name, mapping.name)
    }
}

/// Unix seconds or milliseconds, or a time with a zone as programs print it.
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

/// For `cargo fuzz`: no request passes for signed, and any body can be read as if it had.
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
