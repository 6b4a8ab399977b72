//! Collects what an operator may want to look back on, and saves it in the background.
//!
//! Recording something takes a short lock, and never waits for the store. Each round of saving writes a bounded amount,
//! so neither many dead callbacks nor a flood of bad requests can monopolise the store's writer.

mod attempts;
mod counts;
mod refusals;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::attempts::Failures;
use self::counts::Counts;
use self::refusals::Refusals;
pub(crate) use self::refusals::{NewRefusal, keepable};
use crate::protocol::Tenant;
use crate::report::RefusalKind;
use crate::store::{
    AccountFilter, ConnectionRecord, DeliveryStats, DiagnosticsBatch, DiagnosticsStore, Key,
    SavedAttempt, SourceRecord, StoreError,
};
use crate::task::Tasks;
use crate::time::{Day, WallTime};

/// The time between rounds of saving, the same as between checkpoints. A crash loses about this much of diagnostics.
const INTERVAL: Duration = Duration::from_millis(200);
/// How long a shutdown goes on saving a backlog.
const LAST_ROUNDS: Duration = Duration::from_secs(2);

/// Where a source's input came in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inlet<'a> {
    pub(crate) source: &'a str,
    /// The id and the tenant of the connection, if the source has connections.
    pub(crate) connection: Option<(&'a str, &'a str)>,
}

pub(crate) struct Diagnostics {
    store: Arc<dyn DiagnosticsStore>,
    tasks: Tasks,
    /// Kept apart from `unsaved`, since every successful delivery takes this lock.
    counts: Mutex<Counts>,
    unsaved: Mutex<Unsaved>,
    /// Held for the whole of a round, so that when a caller's round has finished, all earlier rounds have too.
    in_order: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Unsaved {
    failures: Failures,
    refusals: Refusals,
    sources: HashMap<String, SourceRecord>,
    connections: HashMap<String, ConnectionRecord>,
    settled_envelopes: Vec<Key>,
}

impl Diagnostics {
    pub(crate) fn new(store: Arc<dyn DiagnosticsStore>, tasks: Tasks) -> Self {
        Self {
            store,
            tasks,
            counts: Mutex::default(),
            unsaved: Mutex::default(),
            in_order: tokio::sync::Mutex::default(),
        }
    }

    /// Counts an attempt at a delivery to one of this tenant's subscriptions, and keeps it if it failed or is the latest.
    pub(crate) fn attempted(&self, tenant: Option<&Tenant>, attempt: SavedAttempt) {
        let (key, day) = (attempt.key, Day::of(attempt.at));
        let mut stats = DeliveryStats::default();
        if attempt.cause.is_some() {
            stats.failures = 1;
            self.unsaved.lock().failures.record(attempt);
        } else {
            (stats.deliveries, stats.latest) = (1, Some(attempt));
        }
        let mut counts = self.counts.lock();
        counts.add_usage(tenant.cloned(), day, stats.deliveries, stats.failures);
        counts.add_stats(tenant.cloned(), key, stats);
    }

    pub(crate) fn refused(&self, refusal: &NewRefusal<'_>) {
        let row = refusal.row(WallTime::now());
        self.unsaved.lock().refusals.record(row);
    }

    /// Records that a source was heard from, and that `stored` new events came of it.
    pub(crate) fn source_heard(&self, inlet: Inlet<'_>, stored: usize) {
        let now = WallTime::now();
        let news = SourceRecord {
            heard_at: Some(now),
            stored_at: (stored > 0).then_some(now),
            stored: stored as i64,
            ..SourceRecord::default()
        };
        self.count(inlet, news);
    }

    /// Records that a source's input was refused or ignored, as `kind` says.
    pub(crate) fn source_refused(&self, inlet: Inlet<'_>, kind: RefusalKind, cause: &str) {
        self.refused(&NewRefusal::of_source(inlet, kind, cause));
        let news = SourceRecord {
            ignored: (kind == RefusalKind::Ignored).into(),
            refused: (kind != RefusalKind::Ignored).into(),
            ..SourceRecord::default()
        };
        self.count(inlet, news);
    }

    /// Adds `news` to the totals of the source, and to those of the connection.
    fn count(&self, inlet: Inlet<'_>, news: SourceRecord) {
        if let Some((id, _)) = inlet.connection {
            self.heard_through(ConnectionRecord {
                id: id.into(),
                heard_at: news.heard_at,
                refused_at: (news.refused > 0).then(WallTime::now),
                stored: news.stored,
                ignored: news.ignored,
                refused: news.refused,
            });
        }
        let name = inlet.source.into();
        self.heard(SourceRecord { name, ..news });
    }

    fn heard_through(&self, news: ConnectionRecord) {
        let connections = &mut self.unsaved.lock().connections;
        match connections.get_mut(&news.id) {
            Some(record) => record.add(&news),
            None => drop(connections.insert(news.id.clone(), news)),
        }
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

    /// Deletes these callers' refusals, saved or not. If the callers are a whole tenant, deletes its usage too.
    pub(crate) async fn delete_diagnostics(
        &self,
        accounts: &AccountFilter,
    ) -> Result<(), StoreError> {
        let _in_order = self.in_order.lock().await;
        self.unsaved.lock().refusals.remove(accounts);
        if let (None, Some(tenant)) = (&accounts.principal, &accounts.tenant) {
            self.counts.lock().forget_usage(tenant);
        }
        self.store.delete_diagnostics(accounts).await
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
        let mut counts = self.counts.lock();
        let (stats, usage) = (counts.take_stats(), counts.take_usage());
        drop(counts);
        let mut unsaved = self.unsaved.lock();
        DiagnosticsBatch {
            stats,
            usage,
            failures: unsaved.failures.take(),
            refusals: unsaved.refusals.take(),
            sources: unsaved.sources.drain().map(|(_, it)| it).collect(),
            connections: unsaved.connections.drain().map(|(_, it)| it).collect(),
            settled_envelopes: std::mem::take(&mut unsaved.settled_envelopes),
        }
    }

    fn take_back(&self, diagnostics: &DiagnosticsBatch) {
        let mut counts = self.counts.lock();
        for (tenant, key, stats) in &diagnostics.stats {
            counts.add_stats(tenant.clone(), *key, stats.clone());
        }
        for it in &diagnostics.usage {
            counts.add_usage(Tenant::new(&it.tenant), it.day, it.deliveries, it.failures);
        }
        drop(counts);
        for record in &diagnostics.connections {
            self.heard_through(record.clone());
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
