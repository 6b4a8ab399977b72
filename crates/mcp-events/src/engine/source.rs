//! The API for sources of events: publishing, recording what a source sent, and remembering what its polls have seen.

use super::{Connection, Events, NewEvent, Published, new_event};
use crate::diagnostics::{Inlet, NewRefusal, keepable};
use crate::error::OperationError;
use crate::report::{RefusalKind, SourceStats, Watch};
use crate::store::{Seen, SeenChange, SourceRecord};
use crate::time::WallTime;

/// Publishes another service's events under a source's name, and records what the operator should know of them.
///
/// The `mcp-events-sources` crate uses this type for the providers that it supports.
#[derive(Clone, Debug)]
pub struct SourceHandle<'a> {
    pub(super) events: &'a Events,
    inlet: Inlet<'a>,
}

impl Events {
    /// Returns a handle for the source with this name. Any name will do, since a source need not be declared first.
    pub fn source<'a>(&'a self, name: &'a str) -> SourceHandle<'a> {
        SourceHandle {
            events: self,
            inlet: Inlet {
                source: name,
                connection: None,
            },
        }
    }

    /// Returns what each source has sent, over all nodes.
    pub async fn source_stats(&self) -> Result<Vec<SourceStats>, OperationError> {
        let records = self.engine().inspector.source_records().await?;
        let stats = records.into_iter().map(|record| SourceStats {
            name: record.name,
            heard_at: record.heard_at.map(WallTime::rfc3339),
            stored_at: record.stored_at.map(WallTime::rfc3339),
            stored: record.stored.unsigned_abs(),
            ignored: record.ignored.unsigned_abs(),
            refused: record.refused.unsigned_abs(),
            polled_at: record.polled_at.map(WallTime::rfc3339),
            poll_error: record.poll_error,
        });
        Ok(stats.collect())
    }

    /// Returns how many watches of an [on-demand](crate::EventType::on_demand) event type are running, and up to `limit`
    /// of them, with those that are failing first.
    pub async fn watches(
        &self,
        name: &str,
        limit: usize,
    ) -> Result<(u64, Vec<Watch>), OperationError> {
        Ok(self.engine().inspector.held_watches(name, limit).await?)
    }

    /// Whether this node should do the work that only one node does, such as polling. On SQLite it always should.
    pub fn is_leader(&self) -> bool {
        self.engine().is_first()
    }

    /// Adds to [`refusals`](Self::refusals) a request that your own code refused.
    pub fn record_refusal(&self, kind: RefusalKind, cause: &str) {
        self.engine()
            .diagnostics
            .refused(&NewRefusal::new(kind, cause));
    }
}

impl<'a> SourceHandle<'a> {
    /// Returns a handle for what comes through one of this source's connections. Its events belong to the connection's
    /// tenant, whatever their payloads say, and its refusals name the connection. Their types need a
    /// [tenant field](crate::EventType::tenant).
    pub fn through(mut self, connection: &'a Connection) -> Self {
        self.inlet.connection = Some((&connection.id, &connection.tenant));
        self
    }

    pub(super) fn name(&self) -> &'a str {
        self.inlet.source
    }

    /// Stores the events. An event that is malformed or too large is skipped, and recorded as a refusal. If an event
    /// does not fit the catalog, the call fails and no event is stored.
    pub async fn publish(&self, events: Vec<NewEvent>) -> Result<Vec<Published>, OperationError> {
        let publisher = &self.events.engine().publisher;
        let published = publisher.publish_from_source(self.inlet, events, None);
        Ok(published.await?.unwrap_or_default())
    }

    /// Like [`publish`](Self::publish), and in the same transaction saves what the poll has seen.
    /// Returns `None`, and stores nothing, if another node has saved a later version.
    pub async fn publish_polled(
        &self,
        events: Vec<NewEvent>,
        mut change: SeenChange,
    ) -> Result<Option<Vec<Published>>, OperationError> {
        change.source = self.name().into();
        let publisher = &self.events.engine().publisher;
        publisher
            .publish_from_source(self.inlet, events, Some(change))
            .await
    }

    /// Says that these [subjects](NewEvent::state) of a tenant have changed their state, though no event reports it.
    /// The next event about each is then no duplicate of an earlier one.
    pub async fn forget_states(
        &self,
        tenant: Option<&str>,
        subjects: &[String],
    ) -> Result<(), OperationError> {
        if subjects.is_empty() {
            return Ok(());
        }
        let hashes = subjects.iter().map(|it| new_event::hash("", it, tenant));
        Ok(self
            .events
            .engine()
            .store
            .forget_subjects(hashes.collect())
            .await?)
    }

    /// Returns what earlier polls have seen. `known` is the version that the caller has already, and the result is
    /// `None` if the store has that same version.
    pub async fn seen(&self, known: Option<i64>) -> Result<Option<Seen>, OperationError> {
        Ok(self.events.engine().store.seen(self.name(), known).await?)
    }

    /// Records that a request came with the source's secret.
    pub fn record_request(&self) {
        self.events.engine().diagnostics.source_heard(self.inlet, 0);
    }

    /// Records that a poll has ended, with its error if it failed.
    pub fn record_poll(&self, error: Option<&str>) {
        let now = WallTime::now();
        self.events.engine().diagnostics.heard(SourceRecord {
            name: self.name().into(),
            heard_at: error.is_none().then_some(now),
            polled_at: Some(now),
            poll_error: error.map(keepable),
            ..SourceRecord::default()
        });
    }

    /// Records that a request or an item was refused.
    pub fn record_refusal(&self, cause: &str) {
        let diagnostics = &self.events.engine().diagnostics;
        diagnostics.source_refused(self.inlet, RefusalKind::Source, cause);
    }

    /// Records that a valid item made no event.
    pub fn record_ignored(&self, cause: &str) {
        let diagnostics = &self.events.engine().diagnostics;
        diagnostics.source_refused(self.inlet, RefusalKind::Ignored, cause);
    }

    /// Records that an item from an untrusted author was held back from agents. Erasing `tenant` erases the record.
    pub fn record_held_back(&self, tenant: Option<&str>, cause: &str) {
        self.events.engine().diagnostics.refused(&NewRefusal {
            tenant,
            ..NewRefusal::of_source(self.inlet, RefusalKind::HeldBack, cause)
        });
    }
}
