//! Checking an event and putting it in the log.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::catalog::{Access, Catalog};
use crate::crypto;
use crate::error::OperationError;
use crate::journal::{Journal, Refusal};
use crate::metrics::Metrics;
use crate::protocol::{CURSOR_LENGTH, Event, Position, json, safe_event_id, tenant};
use crate::report::RefusalKind;
use crate::store::{Appended, Log, Polling, SeenChange, StoreError, Unstored};
use crate::time::{self, Wall};
use crate::webhook::MAX_BODY;

const MAX_BATCH: usize = 1000;
const MAX_RECORD: usize = 4 << 20;
/// Well inside what JSON parsers take, even once `data` is wrapped in a notification or a tool result.
const MAX_DEPTH: usize = 64;
/// The total length of an audience's principals, in bytes.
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
    #[serde(skip)]
    identity: Option<String>,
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
            identity: None,
        })
    }

    /// Your own id for it. The same type and id again, within its tenant and retention, is a duplicate.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self {
            event_id: Some(id.into()),
            ..self
        }
    }

    /// Names the thing that happened, for a sender that can tell of it under several ids. The same type
    /// and identity again, within retention, is a duplicate of the first, and is answered with its id.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self {
            identity: Some(identity.into()),
            ..self
        }
    }

    /// When it happened, in RFC 3339 with a zone. The default is when it is published.
    pub fn timestamp(self, timestamp: impl Into<String>) -> Self {
        Self {
            timestamp: Some(timestamp.into()),
            ..self
        }
    }

    /// Limits it to these principals.
    pub fn audience(self, principals: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            audience: Some(principals.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// The full thing behind it, up to 4 MiB. It is never delivered; the `get_event` tool reads it.
    pub fn record(self, record: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        Ok(Self {
            record: Some(serde_json::value::to_raw_value(record)?),
            ..self
        })
    }

    pub(crate) fn check(
        self,
        catalog: &Catalog,
        now: Wall,
    ) -> Result<Unstored, (PublishErrorKind, String)> {
        use PublishErrorKind::{Malformed, Mismatch, TooLarge};

        let Some(listing) = catalog.get(&self.name) else {
            let known: Vec<_> = catalog
                .sources()
                .map(|listing| listing.name.as_str())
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
        if listing.is_digest() {
            let (name, source) = (&self.name, listing.source());
            return Err((
                Mismatch,
                format!("{name} is made from {source} events; publish those"),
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
        if listing.access == Access::Audience && self.audience.is_none() {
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
            received_at: now,
        };
        let cursor = "c".repeat(CURSOR_LENGTH);
        let size =
            event.webhook_body(listing.replay.then_some(&cursor)).len() + self.data.get().len();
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
        event.tenant = listing.tenant_in(&data).map(Into::into);
        if let (Some(field), None) = (&listing.tenant, &event.tenant) {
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
        listing.check_payload(&data).map_err(mismatch)?;
        let identity = self.identity.map(|identity| match &event.tenant {
            Some(tenant) => crypto::derived_id(&[&event.name, &identity, tenant]),
            None => crypto::derived_id(&[&event.name, &identity]),
        });
        Ok(Unstored {
            event,
            record,
            identity,
        })
    }
}

fn event_id(given: Option<String>, now: Wall) -> String {
    // An empty id is how some languages leave a field unset. As an id, it would make every event a duplicate.
    match given.filter(|id| !id.is_empty()) {
        Some(id) => safe_event_id(id),
        // Time comes first so that the store's index grows at one end.
        None => format!("evt_{:012x}{}", now.0, &crypto::random_id()[..20]),
    }
}

/// An event that is in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Published {
    /// The id that subscribers see.
    pub event_id: String,
    /// Whether it was there already, and so is not delivered again.
    pub duplicate: bool,
}

impl Published {
    fn of((id, appended): (String, Appended)) -> Self {
        Self {
            event_id: appended.earlier_id.unwrap_or(id),
            duplicate: appended.is_duplicate,
        }
    }
}

/// Why nothing was published.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
#[non_exhaustive]
pub struct PublishError {
    /// Who is at fault.
    pub kind: PublishErrorKind,
    /// The place in the batch, from 0, of the event at fault.
    pub index: Option<usize>,
    detail: String,
}

impl From<serde_json::Error> for PublishError {
    fn from(error: serde_json::Error) -> Self {
        Self {
            kind: PublishErrorKind::Malformed,
            index: None,
            detail: format!("it cannot be written as JSON: {error}"),
        }
    }
}

/// The kinds of [`PublishError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishErrorKind {
    /// The event is not well formed.
    Malformed,
    /// The event or the batch is over a limit.
    TooLarge,
    /// The catalog has no such event type, or the event does not fit it.
    Mismatch,
    /// The store cannot take it now. Publish it again, with the same id.
    Unavailable,
}

pub(crate) struct Publisher {
    pub(super) log: Arc<dyn Log>,
    pub(super) polling: Arc<dyn Polling>,
    pub(super) journal: Arc<Journal>,
    pub(super) catalog: watch::Receiver<Arc<Catalog>>,
    pub(super) metrics: Arc<Metrics>,
}

impl Publisher {
    /// Publishes the events of a batch of JSON that are good, and gives the reason for each that is not.
    pub(super) async fn publish_each(
        &self,
        batch: &[String],
    ) -> Result<Vec<Option<String>>, StoreError> {
        let (catalog, now) = (self.catalog.borrow().clone(), Wall::now());
        let (mut good, mut reasons) = (Vec::new(), Vec::new());
        for json in batch {
            let event = serde_json::from_str::<NewEvent>(json).map_err(|error| error.to_string());
            match event.and_then(|event| event.check(&catalog, now).map_err(|(_, why)| why)) {
                Ok(event) => {
                    good.push(event);
                    reasons.push(None);
                }
                Err(why) => reasons.push(Some(why)),
            }
        }
        self.append(good).await?;
        for reason in reasons.iter().flatten() {
            self.metrics.rejected_sql_events.inc();
            let cause = format!("published in SQL, and set aside: {reason}");
            self.journal
                .refused(&Refusal::new(RefusalKind::Publish, &cause));
        }
        Ok(reasons)
    }

    pub(super) async fn publish(
        &self,
        batch: Vec<NewEvent>,
    ) -> Result<Vec<Published>, PublishError> {
        self.check_and_append(batch).await.inspect_err(|error| {
            self.journal
                .refused(&Refusal::new(RefusalKind::Publish, &error.detail));
        })
    }

    /// Stores those of a source's events that are good, with the change to what it has seen if it is polled.
    /// Each of the others is noted as a refusal. `None` if that change is out of date, and so nothing was stored.
    pub(crate) async fn publish_from_source(
        &self,
        source: &str,
        events: Vec<NewEvent>,
        seen: Option<SeenChange>,
    ) -> Result<Option<Vec<Published>>, OperationError> {
        let is_polled = seen.is_some();
        let published = self
            .check_and_append_from_source(source, events, seen)
            .await;
        // A poller notes each poll that fails, whatever the cause.
        if let Err(error) = &published
            && !is_polled
        {
            self.journal
                .source_refused(source, RefusalKind::Source, &error.to_string());
        }
        published
    }

    async fn check_and_append_from_source(
        &self,
        source: &str,
        events: Vec<NewEvent>,
        seen: Option<SeenChange>,
    ) -> Result<Option<Vec<Published>>, OperationError> {
        let (catalog, now) = (self.catalog.borrow().clone(), Wall::now());
        let mut good = Vec::new();
        for event in events {
            match event.check(&catalog, now) {
                Ok(event) => good.push(event),
                // Among several nodes, the catalog may be another's for now. The event must then come again.
                Err((PublishErrorKind::Mismatch, cause)) => {
                    return Err(OperationError::Invalid(cause));
                }
                Err((_, cause)) => self
                    .journal
                    .source_refused(source, RefusalKind::Source, &cause),
            }
            tokio::task::coop::consume_budget().await;
        }
        let ids = ids_of(&good);
        let appended = match seen {
            Some(change) => self.polling.append_seen(change, good).await?,
            None => Some(self.log.append(good).await?),
        };
        let Some(appended) = appended else {
            return Ok(None);
        };
        let new = self.count_new(&appended);
        self.journal.source_heard(source, new);
        Ok(Some(
            ids.into_iter().zip(appended).map(Published::of).collect(),
        ))
    }

    async fn check_and_append(&self, batch: Vec<NewEvent>) -> Result<Vec<Published>, PublishError> {
        if batch.len() > MAX_BATCH {
            let detail = format!(
                "the batch has {} events, and the limit is {MAX_BATCH}",
                batch.len()
            );
            return Err(PublishError {
                kind: PublishErrorKind::TooLarge,
                index: None,
                detail,
            });
        }
        let (catalog, now) = (self.catalog.borrow().clone(), Wall::now());
        let mut events = Vec::with_capacity(batch.len());
        for (index, event) in batch.into_iter().enumerate() {
            let at_fault = |(kind, detail)| PublishError {
                kind,
                index: Some(index),
                detail,
            };
            events.push(event.check(&catalog, now).map_err(at_fault)?);
            tokio::task::coop::consume_budget().await;
        }
        let ids = ids_of(&events);
        let appended = self.append(events).await.map_err(|cause| {
            tracing::error!(%cause, "cannot store events");
            let detail = format!("the store cannot take events now: {cause}");
            PublishError {
                kind: PublishErrorKind::Unavailable,
                index: None,
                detail,
            }
        })?;
        Ok(ids.into_iter().zip(appended).map(Published::of).collect())
    }

    async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>, StoreError> {
        let appended = self.log.append(events).await?;
        self.count_new(&appended);
        Ok(appended)
    }

    /// Adds those that were not duplicates to the metric, and returns how many they are.
    fn count_new(&self, appended: &[Appended]) -> usize {
        let new = appended.iter().filter(|it| !it.is_duplicate).count();
        self.metrics.published.inc_by(new as u64);
        new
    }
}

fn ids_of(events: &[Unstored]) -> Vec<String> {
    events.iter().map(|it| it.event.id.clone()).collect()
}
