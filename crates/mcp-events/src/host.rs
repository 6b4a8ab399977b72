//! What the `mcp-events` binary needs for its sources and listeners. It is no part of the library's API, and
//! may change in any release.

use crate::Events;
use crate::error::OperationError;
use crate::journal::Refusal;
use crate::report::RefusalKind;
use crate::store::SourceRecord;
use crate::time::Wall;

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
}

impl Host {
    pub fn new(events: &Events) -> Self {
        Self(events.clone())
    }

    /// For a request that never reached [`Events::publish`].
    pub fn refused(&self, kind: RefusalKind, cause: &str) {
        self.0.0.journal.refused(&Refusal::new(kind, cause));
    }

    /// A request had the source's secret, and made this many new events.
    pub fn source_heard(&self, source: &str, stored: usize) {
        let now = Wall::now();
        self.0.0.journal.heard(SourceRecord {
            name: source.into(),
            heard_at: Some(now),
            stored_at: (stored > 0).then_some(now),
            stored: stored as i64,
            ..SourceRecord::default()
        });
    }

    /// `kind` is `Source` or `Ignored`.
    pub fn source_refused(&self, source: &str, kind: RefusalKind, cause: &str) {
        let journal = &self.0.0.journal;
        journal.refused(&Refusal {
            source: Some(source),
            ..Refusal::new(kind, cause)
        });
        journal.heard(SourceRecord {
            name: source.into(),
            ignored: (kind == RefusalKind::Ignored).into(),
            refused: (kind != RefusalKind::Ignored).into(),
            ..SourceRecord::default()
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
        });
        Ok(counts.collect())
    }
}
