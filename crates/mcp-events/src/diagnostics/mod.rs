//! Collects what an operator may want to look back on, and saves it in the background.
//!
//! Recording something takes a short lock, and never waits for the store. Each round of saving writes a bounded amount,
//! so neither many dead callbacks nor a flood of bad requests can monopolise the store's writer.

mod attempts;
mod refusals;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::attempts::{Failures, LastDeliveries};
use self::refusals::Refusals;
pub(crate) use self::refusals::{NewRefusal, keepable};
use crate::report::RefusalKind;
use crate::store::{
    AccountFilter, DiagnosticsBatch, DiagnosticsStore, FailedAttempt, Key, SourceRecord, StoreError,
};
use crate::task::Tasks;
use crate::time::WallTime;

/// The time between rounds of saving, the same as between checkpoints. A crash loses about this much of diagnostics.
const INTERVAL: Duration = Duration::from_millis(200);
/// How long a shutdown goes on saving a backlog.
const LAST_ROUNDS: Duration = Duration::from_secs(2);

pub(crate) struct Diagnostics {
    store: Arc<dyn DiagnosticsStore>,
    tasks: Tasks,
    /// Kept apart from `unsaved`, since every successful delivery takes this lock.
    last_deliveries: Mutex<LastDeliveries>,
    unsaved: Mutex<Unsaved>,
    /// Held for the whole of a round, so that when a caller's round has finished, all earlier rounds have too.
    in_order: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Unsaved {
    failures: Failures,
    refusals: Refusals,
    sources: HashMap<String, SourceRecord>,
    settled_envelopes: Vec<Key>,
}

impl Diagnostics {
    pub(crate) fn new(store: Arc<dyn DiagnosticsStore>, tasks: Tasks) -> Self {
        Self {
            store,
            tasks,
            last_deliveries: Mutex::default(),
            unsaved: Mutex::default(),
            in_order: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn delivered(&self, key: Key, at: WallTime) {
        self.last_deliveries.lock().record(key, at);
    }

    pub(crate) fn failed(&self, attempt: FailedAttempt) {
        self.unsaved.lock().failures.record(attempt);
    }

    pub(crate) fn refused(&self, refusal: &NewRefusal<'_>) {
        let row = refusal.row(WallTime::now());
        self.unsaved.lock().refusals.record(row);
    }

    /// Records that a source was heard from, and that `stored` new events came of it.
    pub(crate) fn source_heard(&self, source: &str, stored: usize) {
        let now = WallTime::now();
        self.heard(SourceRecord {
            name: source.into(),
            heard_at: Some(now),
            stored_at: (stored > 0).then_some(now),
            stored: stored as i64,
            ..SourceRecord::default()
        });
    }

    /// Records that a source's input was refused or ignored, as `kind` says.
    pub(crate) fn source_refused(&self, source: &str, kind: RefusalKind, cause: &str) {
        self.refused(&NewRefusal {
            source: Some(source),
            ..NewRefusal::new(kind, cause)
        });
        self.heard(SourceRecord {
            name: source.into(),
            ignored: (kind == RefusalKind::Ignored).into(),
            refused: (kind != RefusalKind::Ignored).into(),
            ..SourceRecord::default()
        });
    }

    /// Merges `news` into the source's unsaved record.
    pub(crate) fn heard(&self, news: SourceRecord) {
        let sources = &mut self.unsaved.lock().sources;
        match sources.get_mut(&news.name) {
            Some(record) => record.add(&news),
            None => drop(sources.insert(news.name.clone(), news)),
        }
    }

    pub(crate) fn settled_envelope(&self, key: Key) {
        self.unsaved.lock().settled_envelopes.push(key);
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let saved = self.save().await;
            if let (Err(cause), false) = (&saved, was_failing) {
                tracing::error!(%cause, "cannot save failures and refusals yet");
            }
            was_failing = saved.is_err();
        }
    }

    /// Saves one round, and returns true if there was something to save. If the caller is cancelled, the save
    /// continues in its own task.
    pub(crate) async fn save(self: &Arc<Self>) -> Result<bool, StoreError> {
        let this = self.clone();
        self.tasks.finish(async move { this.round().await }).await
    }

    /// Deletes these callers' refusals, saved or not.
    pub(crate) async fn delete_refusals(&self, accounts: &AccountFilter) -> Result<(), StoreError> {
        let _in_order = self.in_order.lock().await;
        self.unsaved.lock().refusals.remove(accounts);
        self.store.delete_refusals(accounts).await
    }

    /// Saves what is left, once the tasks have stopped.
    pub(crate) async fn finish(&self) {
        let deadline = Instant::now() + LAST_ROUNDS;
        while matches!(self.round().await, Ok(true)) && Instant::now() < deadline {}
    }

    async fn round(&self) -> Result<bool, StoreError> {
        let _in_order = self.in_order.lock().await;
        let diagnostics = Arc::new(self.take());
        if diagnostics.is_empty() {
            return Ok(false);
        }
        let saved = self.store.save_diagnostics(diagnostics.clone()).await;
        if saved.is_err() {
            self.take_back(&diagnostics);
        }
        saved.map(|()| true)
    }

    fn take(&self) -> DiagnosticsBatch {
        let last_deliveries = self.last_deliveries.lock().take();
        let mut unsaved = self.unsaved.lock();
        DiagnosticsBatch {
            last_deliveries,
            failures: unsaved.failures.take(),
            refusals: unsaved.refusals.take(),
            sources: unsaved.sources.drain().map(|(_, it)| it).collect(),
            settled_envelopes: std::mem::take(&mut unsaved.settled_envelopes),
        }
    }

    fn take_back(&self, diagnostics: &DiagnosticsBatch) {
        for &(key, at) in &diagnostics.last_deliveries {
            self.delivered(key, at);
        }
        for record in &diagnostics.sources {
            self.heard(record.clone());
        }
        let mut unsaved = self.unsaved.lock();
        for attempt in &diagnostics.failures {
            unsaved.failures.record(attempt.clone());
        }
        for row in &diagnostics.refusals {
            unsaved.refusals.record(row.clone());
        }
        unsaved
            .settled_envelopes
            .extend(&diagnostics.settled_envelopes);
    }
}
