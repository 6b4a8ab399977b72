//! What other services send, or answer when asked, turned into events. No IO.
//!
//! A provider is a file in `catalogs/`. It describes how requests are signed, and has mappings in the form that a
//! user writes in the config. [`webhook`] reads a request and [`changes`] a poll's answer. Both make [`Item`]s,
//! which pass the [`screen`] and are then mapped.

pub(crate) mod changes;
mod derived;
mod example;
mod feed;
mod feed_person;
mod feed_xml;
mod field;
mod mapping;
mod place;
mod provider;
mod recipe;
mod screen;
mod signature;
mod verifier;
pub(crate) mod webhook;

use std::borrow::Cow;

use jiff::Timestamp;
use mcp_events::{EventType, NewEvent};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub(crate) use self::derived::at_least;
pub(crate) use self::field::Field;
pub(crate) use self::mapping::{Mapping, Mappings, SourceFilter};
pub(crate) use self::place::{Place, Pointer};
pub(crate) use self::provider::{Description, Provider, Writers};
pub(crate) use self::recipe::{Recipe, Target};
pub(crate) use self::screen::{Screen, Strangers, Trusted, Withheld};
pub(crate) use self::signature::Signature;
pub(crate) use self::verifier::{Proof, Verifier};

/// A larger body is too large for a record, so only its summary is kept.
const MAX_RECORD: usize = 4 << 20;
/// As seconds this is in the year 5138, and as milliseconds in 1973.
const FIRST_MILLISECONDS: i64 = 100_000_000_000;

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) provider: Provider,
    /// The provider's, with what the config says in its place.
    pub(crate) description: Description,
    pub(crate) arrival: Arrival,
    pub(crate) audience: Option<Vec<String>>,
    pub(crate) tenant: Option<String>,
    pub(crate) screen: Screen,
    pub(crate) mappings: Vec<Mapping>,
    /// Whether it has neither a catalog nor mappings of its own.
    pub(crate) is_plain: bool,
}

#[derive(Clone)]
pub(crate) enum Arrival {
    Webhook(Verifier),
    Poll(Box<Recipe>),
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
    pub(crate) name: String,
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
    fn item<'a>(&self, json: &'a RawValue) -> serde_json::Result<Item<'a>> {
        Ok(Item::new(
            self.provider,
            json,
            crate::json::parse(json.get())?,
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
        Err(_) => mcp_events::host::to_rfc3339(text)?.parse().ok()?,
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
pub(crate) enum Digest {
    Switch(bool),
    Table {
        /// It lists only the latest event for each value of these top-level payload fields.
        #[serde(default)]
        latest_by: OneOrMore,
    },
}

impl Digest {
    pub(crate) fn apply(&self, event_type: EventType) -> EventType {
        match self {
            Self::Switch(is_on) => event_type.digest(*is_on),
            Self::Table { latest_by } => event_type.latest_by(latest_by.all()),
        }
    }
}

/// One value, or a list of them.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(untagged, expecting = "write a string or a list of strings")]
pub(crate) enum OneOrMore {
    One(String),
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
