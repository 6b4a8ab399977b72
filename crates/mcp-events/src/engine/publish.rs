//! Putting events in the log, whether they come from the app, from SQL or from a source.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::NewEvent;
use crate::catalog::Catalog;
use crate::diagnostics::{Diagnostics, Inlet, NewRefusal};
use crate::error::OperationError;
use crate::metrics::Metrics;
use crate::report::RefusalKind;
use crate::store::{Appended, Log, Polling, SeenChange, StoreError, Unstored};
use crate::time::WallTime;

const MAX_BATCH: usize = 1000;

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
    /// What went wrong.
    pub kind: PublishErrorKind,
    /// The index in the batch, from 0, of the event at fault.
    pub index: Option<usize>,
    detail: String,
}

impl PublishError {
    pub(super) fn new((kind, detail): (PublishErrorKind, String), index: Option<usize>) -> Self {
        Self {
            kind,
            index,
            detail,
        }
    }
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
    /// The store cannot take the event now. Publish it again, with the same id.
    Unavailable,
}

type Checked<T> = Result<T, (PublishErrorKind, String)>;

pub(crate) struct Publisher {
    pub(super) log: Arc<dyn Log>,
    pub(super) polling: Arc<dyn Polling>,
    pub(super) diagnostics: Arc<Diagnostics>,
    pub(super) catalog: watch::Receiver<Arc<Catalog>>,
    pub(super) metrics: Arc<Metrics>,
}

impl Publisher {
    /// Publishes the valid events in a batch of JSON from SQL. Returns, for each event in order, `None` if it was
    /// accepted, or else the reason why it was rejected.
    pub(super) async fn publish_each(
        &self,
        batch: &[String],
    ) -> Result<Vec<Option<String>>, StoreError> {
        let (mut good, mut reasons) = (Vec::new(), Vec::new());
        let malformed = |error: serde_json::Error| (PublishErrorKind::Malformed, error.to_string());
        let parsed = batch
            .iter()
            .map(|json| serde_json::from_str(json).map_err(malformed));
        for checked in self.check(parsed.collect()).await {
            reasons.push(
                checked
                    .map(|event| good.push(event))
                    .err()
                    .map(|(_, why)| why),
            );
        }
        self.append(good).await?;
        for reason in reasons.iter().flatten() {
            self.metrics.rejected_sql_events.inc();
            let cause = format!("published in SQL, and rejected: {reason}");
            self.diagnostics
                .refused(&NewRefusal::new(RefusalKind::Publish, &cause));
        }
        Ok(reasons)
    }

    pub(super) async fn publish(
        &self,
        batch: Vec<NewEvent>,
    ) -> Result<Vec<Published>, PublishError> {
        self.check_and_append(batch).await.inspect_err(|error| {
            self.diagnostics
                .refused(&NewRefusal::new(RefusalKind::Publish, &error.detail));
        })
    }

    /// Publishes a source's events. For a polled source, `seen` is saved in the same transaction.
    ///
    /// An event that is malformed or too large is skipped, and recorded as a refusal. An event that does not fit the
    /// catalog fails the whole call. Returns `None`, and stores nothing, if `seen` is based on an outdated version.
    pub(crate) async fn publish_from_source(
        &self,
        source: Inlet<'_>,
        events: Vec<NewEvent>,
        seen: Option<SeenChange>,
    ) -> Result<Option<Vec<Published>>, OperationError> {
        let is_polled = seen.is_some();
        let published = self
            .check_and_append_from_source(source, events, seen)
            .await;
        // Do not record a failed poll here, because the poller records each one itself.
        if let Err(error) = &published
            && !is_polled
        {
            self.diagnostics
                .source_refused(source, RefusalKind::Source, &error.to_string());
        }
        published
    }

    async fn check_and_append_from_source(
        &self,
        source: Inlet<'_>,
        events: Vec<NewEvent>,
        seen: Option<SeenChange>,
    ) -> Result<Option<Vec<Published>>, OperationError> {
        let (mut good, catalog) = (Vec::new(), self.catalog.borrow().clone());
        let owned = |event: NewEvent| match source.connection {
            Some((_, tenant)) => event
                .in_tenant(tenant, &catalog)
                .map_err(|cause| (PublishErrorKind::Mismatch, cause)),
            None => Ok(event),
        };
        for checked in self.check(events.into_iter().map(owned).collect()).await {
            match checked {
                Ok(event) => good.push(event),
                // In a cluster, another node's catalog may be in force for now. Fail, so that the event is sent again.
                Err((PublishErrorKind::Mismatch, cause)) => {
                    return Err(OperationError::Invalid(cause));
                }
                Err((_, cause)) => {
                    self.diagnostics
                        .source_refused(source, RefusalKind::Source, &cause)
                }
            }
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
        self.diagnostics.source_heard(source, new);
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
        let mut events = Vec::with_capacity(batch.len());
        let checked = self.check(batch.into_iter().map(Ok).collect()).await;
        for (index, event) in checked.into_iter().enumerate() {
            events.push(event.map_err(|fault| PublishError::new(fault, Some(index)))?);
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

    /// Checks each event against the catalog in force. An error that is already in the list is passed on.
    async fn check(&self, events: Vec<Checked<NewEvent>>) -> Vec<Checked<Unstored>> {
        let (catalog, now) = (self.catalog.borrow().clone(), WallTime::now());
        let mut checked = Vec::with_capacity(events.len());
        for event in events {
            checked.push(event.and_then(|event| event.check(&catalog, now)));
            tokio::task::coop::consume_budget().await;
        }
        checked
    }

    async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>, StoreError> {
        let appended = self.log.append(events).await?;
        self.count_new(&appended);
        Ok(appended)
    }

    /// Counts the events that were not duplicates, adds them to the metric, and returns the count.
    fn count_new(&self, appended: &[Appended]) -> usize {
        let new = appended.iter().filter(|it| !it.is_duplicate).count();
        self.metrics.published.inc_by(new as u64);
        new
    }
}

fn ids_of(events: &[Unstored]) -> Vec<String> {
    events.iter().map(|it| it.event.id.clone()).collect()
}
