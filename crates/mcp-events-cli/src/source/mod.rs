//! Other services' webhooks, turned into events. No IO.
//!
//! A provider is a signature scheme in [`provider`] and a file in `catalogs/`, which has the same form as
//! the mappings that a user writes in the config.

mod derived;
mod field;
mod mapping;
mod provider;

use mcp_events::{EventType, NewEvent};
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) use self::field::Field;
pub(crate) use self::mapping::{Mapping, Mappings, SourceFilter};
pub(crate) use self::provider::{Provider, Webhook};

/// A larger body is too large for a record, so only its summary is kept.
const MAX_RECORD: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) provider: Provider,
    pub(crate) secret: String,
    pub(crate) audience: Option<Vec<String>>,
    pub(crate) mappings: Vec<Mapping>,
}

impl Source {
    /// The events that a verified webhook makes: none, for a kind that no mapping takes.
    pub(crate) fn events(
        &self,
        webhook: &Webhook,
        json: &str,
        mut body: Value,
    ) -> serde_json::Result<Vec<NewEvent>> {
        derived::add(self.provider, &mut body);
        let body = &body;
        let event = |mapping: &Mapping| {
            let name = format!("{}.{}", self.name, mapping.name);
            let summary = mapping.summary(&name, body);
            let mut event = NewEvent::new(&name, &summary)?.id(&webhook.id);
            if let Some(identity) = mapping.identity(body, &summary) {
                event = event.identity(identity);
            }
            if let Some(timestamp) = mapping.timestamp(body) {
                event = event.timestamp(timestamp.to_string());
            }
            if let Some(audience) = &self.audience {
                event = event.audience(audience);
            }
            if json.len() <= MAX_RECORD {
                event.record(serde_json::from_str::<&RawValue>(json)?)
            } else {
                Ok(event)
            }
        };
        self.mappings
            .iter()
            .filter(|mapping| mapping.takes(&webhook.kind, body))
            .map(event)
            .collect()
    }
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
