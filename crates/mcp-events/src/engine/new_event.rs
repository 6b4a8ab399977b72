//! An event as its publisher gives it, and the checks that it must pass to be stored.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{PublishError, PublishErrorKind};
use crate::access::Account;
use crate::catalog::{Access, Catalog, WATCH};
use crate::crypto;
use crate::protocol::{
    CURSOR_LENGTH, Event, Position, Tenant, json, safe_event_id, tenant, traceparent,
};
use crate::store::{Identity, Unstored};
use crate::time::{self, WallTime};
use crate::webhook::MAX_BODY;

const MAX_RECORD: usize = 4 << 20;
/// The deepest nesting of `data`. This is well within what JSON parsers accept, even once `data` is wrapped in a
/// notification or a tool result.
const MAX_DEPTH: usize = 64;
/// The limit on the total length of an audience's principals, in bytes.
const MAX_AUDIENCE: usize = 256 << 10;

/// An event to publish. It deserializes from the JSON that `POST /v1/events` takes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an event: an object with name and data"
)]
pub struct NewEvent {
    /// Its event type.
    name: String,
    /// Its payload, which must fit the type's payload schema.
    #[schemars(with = "serde_json::Map<String, Value>")]
    data: Box<RawValue>,
    /// The same type and id again, within its tenant and retention, is a duplicate.
    event_id: Option<String>,
    /// When it happened, in RFC 3339 with a zone.
    timestamp: Option<String>,
    /// The principals that it is limited to.
    audience: Option<Vec<String>>,
    /// The full thing behind it, up to 4 MiB, for the `get_event` tool.
    #[schemars(with = "Option<Value>")]
    record: Option<Box<RawValue>>,
    /// A W3C trace context, which its webhooks get as a header. A malformed one is dropped.
    #[serde(default, deserialize_with = "well_formed_traceparent")]
    #[schemars(with = "Option<String>")]
    traceparent: Option<String>,
    #[serde(skip)]
    identity: Option<String>,
    #[serde(skip)]
    state: Option<(String, String)>,
}

impl NewEvent {
    /// An event of the named type. `data` must serialize to an object that fits the payload schema.
    pub fn new(
        name: impl Into<String>,
        data: &(impl Serialize + ?Sized),
    ) -> serde_json::Result<Self> {
        let data = serde_json::value::to_raw_value(data)?;
        Ok(Self {
            name: name.into(),
            data,
            event_id: None,
            timestamp: None,
            audience: None,
            record: None,
            traceparent: None,
            identity: None,
            state: None,
        })
    }

    /// Sets your own id for the event. Another event with the same type, tenant and id is a duplicate, for as long as
    /// retention keeps the first.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self {
            event_id: Some(id.into()),
            ..self
        }
    }

    /// Sets the event's identity, which is a deduplication key. Use it when a sender can report one occurrence under
    /// several ids.
    ///
    /// Within retention, another event with the same type, tenant and identity is a duplicate. Publishing that
    /// duplicate returns the first event's id.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self {
            identity: Some(identity.into()),
            ..self
        }
    }

    /// Says that the event reports a state of a thing, such as an alert that fires and resolves. `subject` names the
    /// thing across all event types. Once an event reports another state of it, the [identities](Self::identity) of
    /// its earlier events are forgotten, so a state that returns is no duplicate.
    pub fn state(self, subject: impl Into<String>, state: impl Into<String>) -> Self {
        Self {
            state: Some((subject.into(), state.into())),
            ..self
        }
    }

    /// Sets when the event happened, in RFC 3339 with a zone. The default is the time of publishing.
    pub fn timestamp(self, timestamp: impl Into<String>) -> Self {
        Self {
            timestamp: Some(timestamp.into()),
            ..self
        }
    }

    /// Limits the event to these principals.
    pub fn audience(self, principals: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            audience: Some(principals.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Attaches the full record behind the event, up to 4 MiB. The record is never delivered; the `get_event` tool
    /// reads it.
    pub fn record(self, record: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        Ok(Self {
            record: Some(serde_json::value::to_raw_value(record)?),
            ..self
        })
    }

    /// Sets the [W3C trace context](https://www.w3.org/TR/trace-context/) that the event's webhooks get as a header,
    /// unless the event has one already. A malformed one is dropped.
    pub fn traceparent(self, traceparent: &str) -> Self {
        Self {
            traceparent: self
                .traceparent
                .or_else(|| traceparent::checked(traceparent)),
            ..self
        }
    }

    /// Fails if a server with this catalog would refuse the event. It stores nothing, so an app's tests can call it.
    pub fn validate(self, catalog: &Catalog) -> Result<(), PublishError> {
        let checked = self.check(catalog, WallTime::now());
        checked
            .map(drop)
            .map_err(|fault| PublishError::new(fault, None))
    }

    pub(crate) fn check(
        self,
        catalog: &Catalog,
        now: WallTime,
    ) -> Result<Unstored, (PublishErrorKind, String)> {
        use PublishErrorKind::{Malformed, Mismatch, TooLarge};

        let Some(event_type) = catalog.get(&self.name) else {
            let known: Vec<_> = catalog
                .published()
                .map(|event_type| event_type.name.as_str())
                .take(50)
                .collect();
            return Err((
                Mismatch,
                format!(
                    "there is no event type {:.128?}; there are {known:?}",
                    self.name
                ),
            ));
        };
        if event_type.is_digest() {
            let (name, published_name) = (&self.name, event_type.published_name());
            return Err((
                Mismatch,
                format!("{name} is made from {published_name} events; publish those"),
            ));
        }
        let timestamp = match &self.timestamp {
            Some(text) => time::to_rfc3339(text).ok_or_else(|| {
                let advice =
                    "must be a date and a time with a zone, as in RFC 3339: 2026-10-01T12:05:00Z";
                (
                    Malformed,
                    format!("timestamp {advice}, and it is {:?}", format!("{text:.64}")),
                )
            })?,
            None => now.rfc3339(),
        };
        if event_type.access == Access::Audience && self.audience.is_none() {
            return Err((
                Mismatch,
                format!(
                    "{} needs an audience: the principals who may see the event",
                    self.name
                ),
            ));
        }
        if self
            .audience
            .iter()
            .flatten()
            .map(|principal| principal.len() + 1)
            .sum::<usize>()
            > MAX_AUDIENCE
        {
            return Err((
                TooLarge,
                format!("the audience is over {MAX_AUDIENCE} bytes; use hook access instead"),
            ));
        }
        let record = self
            .record
            .map(|record| Box::<str>::from(record).into_string());
        if let Some(size) = record
            .as_ref()
            .map(String::len)
            .filter(|&size| size > MAX_RECORD)
        {
            return Err((
                TooLarge,
                format!("the record is {size} bytes, and the limit is {MAX_RECORD}"),
            ));
        }

        let mut event = Event {
            position: Position::START,
            id: event_id(self.event_id, now),
            name: self.name,
            tenant: None,
            timestamp,
            data: String::new(),
            audience: self.audience,
            traceparent: self.traceparent,
            received_at: now,
        };
        let cursor = "c".repeat(CURSOR_LENGTH);
        let size = event
            .webhook_body(event_type.replay.then_some(&cursor))
            .len()
            + self.data.get().len();
        if size > MAX_BODY {
            let advice = "send a summary in data, and the whole in record";
            return Err((
                TooLarge,
                format!("its webhook would be {size} bytes, and the limit is {MAX_BODY}; {advice}"),
            ));
        }
        event.data = Box::<str>::from(self.data).into_string();
        let data: Value = serde_json::from_str(&event.data)
            .map_err(|error| (Malformed, format!("in data: {error}")))?;
        if json::depth(&data) > MAX_DEPTH {
            return Err((
                Malformed,
                format!("data is nested more than {MAX_DEPTH} deep"),
            ));
        }
        event.tenant = event_type.tenant_in(&data).and_then(|it| Tenant::new(&it));
        if let (Some(field), None) = (event_type.tenant_field(), &event.tenant) {
            let (name, form) = (&event.name, tenant::FORM);
            return Err((
                Mismatch,
                format!("{name} needs its tenant in data.{field}, as {form}"),
            ));
        }
        let mismatch = |problem| {
            (
                Mismatch,
                format!(
                    "data does not fit the payload schema of {}: {problem}",
                    event.name
                ),
            )
        };
        event_type.check_payload(&data).map_err(mismatch)?;
        let hash = |one: &str, other: &str| hash(one, other, event.tenant.as_deref());
        let identity = self.identity.map(|identity| Identity {
            key: hash(&event.name, &identity),
            subject: self.state.as_ref().map(|(subject, _)| hash("", subject)),
            state: self.state.as_ref().map(|(_, state)| hash("", state)),
        });
        Ok(Unstored {
            event,
            record,
            identity,
        })
    }

    /// Makes this the event of one account's watch, and checks it. The error says why it cannot be stored.
    pub(crate) fn check_for_watch(
        mut self,
        watch: &str,
        account: &Account,
        catalog: &Catalog,
        now: WallTime,
    ) -> Result<Unstored, String> {
        self.set_field(WATCH, watch)?;
        self.audience = Some(vec![account.principal.to_string()]);
        // Two subscribers' events must not count as duplicates of each other.
        (self.event_id, self.identity) = (None, None);
        let mut unstored = self.check(catalog, now).map_err(|(_, cause)| cause)?;
        unstored.event.tenant.clone_from(&account.tenant);
        Ok(unstored)
    }

    /// Makes this an event of one tenant, whatever its payload says.
    pub(super) fn in_tenant(mut self, tenant: &str, catalog: &Catalog) -> Result<Self, String> {
        let Some(field) = catalog.get(&self.name).and_then(|it| it.tenant_field()) else {
            let name = &self.name;
            return Err(format!(
                "{name:.128} has no tenant field, so a connection cannot make it"
            ));
        };
        self.set_field(field, tenant)?;
        Ok(self)
    }

    fn set_field(&mut self, name: &str, value: &str) -> Result<(), String> {
        let mut data: serde_json::Map<String, Value> =
            serde_json::from_str(self.data.get()).map_err(|error| error.to_string())?;
        data.insert(name.into(), value.into());
        self.data = serde_json::value::to_raw_value(&data).map_err(|error| error.to_string())?;
        Ok(())
    }
}

/// Reads any JSON value, and keeps it only if it is a `traceparent`. A bad one must not cost the event.
fn well_formed_traceparent<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<String>, D::Error> {
    let given = Box::<RawValue>::deserialize(input)?;
    let text = serde_json::from_str::<String>(given.get()).ok();
    Ok(text.and_then(|text| traceparent::checked(&text)))
}

/// Returns the stored form of an identity, a subject or a state. `name` is the event type's for an identity, and
/// otherwise empty.
pub(super) fn hash(name: &str, text: &str, tenant: Option<&str>) -> String {
    match tenant {
        Some(tenant) => crypto::derived_id(&[name, text, tenant]),
        None => crypto::derived_id(&[name, text]),
    }
}

fn event_id(given: Option<String>, now: WallTime) -> String {
    // Treat an empty id as no id. Some languages send it for an unset field, and it would make every event a duplicate.
    match given.filter(|id| !id.is_empty()) {
        Some(id) => safe_event_id(id),
        // Time comes first so that the store's index grows at one end.
        None => format!("evt_{:012x}{}", now.0, &crypto::random_id()[..20]),
    }
}
