//! What the `mcp-events` binary needs for its sources and listeners. It is no part of the library's API, and
//! may change in any release.

use crate::error::OperationError;
pub use crate::http::{Vetted, vet};
use crate::journal::{Refusal, keepable};
pub use crate::protocol::is_loopback;
use crate::report::RefusalKind;
use crate::store::SourceRecord;
pub use crate::store::{Seen, SeenChange};
use crate::time::Wall;
use crate::{Events, NewEvent, Published};

#[derive(Clone, Debug)]
pub struct Host(Events);

/// What a source has sent, on all nodes and since it was first heard.
#[derive(Clone, Debug, Default)]
pub struct SourceCounts {
    pub name: String,
    pub heard_at: Option<String>,
    pub stored_at: Option<String>,
    pub stored: u64,
    pub ignored: u64,
    pub refused: u64,
    pub polled_at: Option<String>,
    pub poll_error: Option<String>,
}

/// A time as programs print it, in RFC 3339. `None` if it has no zone.
pub fn to_rfc3339(text: &str) -> Option<String> {
    crate::time::to_rfc3339(text)
}

/// Whether the caller signed in with an OAuth token.
#[cfg(feature = "oauth")]
pub fn is_oauth(caller: &crate::Caller) -> bool {
    caller
        .credential()
        .starts_with(crate::oauth::CREDENTIAL_PREFIX)
}

impl Host {
    pub fn new(events: &Events) -> Self {
        Self(events.clone())
    }

    /// For a request that never reached [`Events::publish`].
    pub fn refused(&self, kind: RefusalKind, cause: &str) {
        self.0.0.journal.refused(&Refusal::new(kind, cause));
    }

    /// Stores those of a source's events that are good, with the change to what it has seen if it is polled.
    /// Each of the others is noted as a refusal. `None` if that change is out of date, and so nothing was stored.
    pub async fn publish(
        &self,
        source: &str,
        events: Vec<NewEvent>,
        seen: Option<SeenChange>,
    ) -> Result<Option<Vec<Published>>, OperationError> {
        let publisher = &self.0.0.publisher;
        publisher.publish_from_source(source, events, seen).await
    }

    /// Whether this node is the one that polls.
    pub fn polls(&self) -> bool {
        self.0.0.is_first()
    }

    /// `None` if its version is `known`.
    pub async fn seen(
        &self,
        source: &str,
        known: Option<i64>,
    ) -> Result<Option<Seen>, OperationError> {
        Ok(self.0.0.store.seen(source, known).await?)
    }

    pub fn source_polled(&self, source: &str, error: Option<&str>) {
        let now = Wall::now();
        self.0.0.journal.heard(SourceRecord {
            name: source.into(),
            heard_at: error.is_none().then_some(now),
            polled_at: Some(now),
            poll_error: error.map(keepable),
            ..SourceRecord::default()
        });
    }

    /// A request had the source's secret, and made this many new events.
    pub fn source_heard(&self, source: &str, stored: usize) {
        self.0.0.journal.source_heard(source, stored);
    }

    /// `kind` is `Source` or `Ignored`.
    pub fn source_refused(&self, source: &str, kind: RefusalKind, cause: &str) {
        self.0.0.journal.source_refused(source, kind, cause);
    }

    /// A stranger's item was kept from agents. The row is erased with the source's tenant.
    pub fn held_back(&self, source: &str, tenant: Option<&str>, cause: &str) {
        self.0.0.journal.refused(&Refusal {
            source: Some(source),
            tenant,
            ..Refusal::new(RefusalKind::HeldBack, cause)
        });
    }

    pub async fn source_counts(&self) -> Result<Vec<SourceCounts>, OperationError> {
        let records = self.0.0.inspector.source_records().await?;
        let counts = records.into_iter().map(|record| SourceCounts {
            name: record.name,
            heard_at: record.heard_at.map(Wall::rfc3339),
            stored_at: record.stored_at.map(Wall::rfc3339),
            stored: record.stored.unsigned_abs(),
            ignored: record.ignored.unsigned_abs(),
            refused: record.refused.unsigned_abs(),
            polled_at: record.polled_at.map(Wall::rfc3339),
            poll_error: record.poll_error,
        });
        Ok(counts.collect())
    }
}
