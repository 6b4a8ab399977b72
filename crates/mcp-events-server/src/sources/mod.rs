//! The sources in force: receives their webhooks, polls them, watches what subscribers ask for, and reports their status.

mod catch_up;
mod memory;
mod metrics;
mod poller;
mod receive;
mod silence;
mod status;
mod watcher;
mod web;

use std::collections::HashMap;
use std::sync::Arc;

use mcp_events::Events;
use mcp_events_sources::Source;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(super) use self::catch_up::warn_of_downtime;
use self::metrics::Metrics;
pub(super) use self::receive::receive;
pub(super) use self::status::SourceStatus;
pub(super) use self::watcher::{ByName, Watcher};
use super::intake::Intake;
use crate::poll::Upstream;

#[derive(Clone)]
pub(super) struct Sources(Arc<Shared>);

struct Shared {
    events: Events,
    surroundings: Surroundings,
    by_name: ByName,
    /// For each polled source, the channel that gives its poller the source after a reload. A poller outlives a reload,
    /// so that its polls never overlap. It ends when its sender is dropped.
    pollers: Mutex<HashMap<String, watch::Sender<Arc<Source>>>>,
    intake: Intake,
    metrics: Metrics,
}

pub(super) struct Surroundings {
    /// Where providers reach the public listener.
    pub(super) base_url: String,
    pub(super) upstream: Option<Upstream>,
    pub(super) stop: CancellationToken,
    pub(super) tasks: TaskTracker,
}

impl Sources {
    pub(super) fn new(events: &Events, by_name: ByName, surroundings: Surroundings) -> Self {
        let shared = Arc::new(Shared {
            events: events.clone(),
            surroundings,
            by_name,
            pollers: Mutex::default(),
            intake: Intake::new(receive::LIMITS),
            metrics: Metrics::new(),
        });
        let Surroundings { stop, tasks, .. } = &shared.surroundings;
        tasks.spawn(
            stop.clone()
                .run_until_cancelled_owned(silence::run(shared.clone())),
        );
        Self(shared)
    }

    pub(super) fn set(&self, sources: &[Source]) {
        let by_name = by_name(sources);
        let is_polled = |source: &Arc<Source>| poller::polled(source).is_some();
        let mut pollers = self.0.pollers.lock();
        pollers.retain(|name, _| by_name.get(name).is_some_and(is_polled));
        for source in by_name.values().filter(|source| is_polled(source)) {
            if let Some(poller) = pollers.get(&source.name) {
                poller.send_replace(source.clone());
                continue;
            }
            let (sender, receiver) = watch::channel(source.clone());
            pollers.insert(source.name.clone(), sender);
            let Surroundings { stop, tasks, .. } = &self.0.surroundings;
            tasks.spawn(
                stop.clone()
                    .run_until_cancelled_owned(poller::run(self.0.clone(), receiver)),
            );
        }
        *self.0.by_name.write() = by_name;
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Source>> {
        self.0.by_name.read().get(name).cloned()
    }

    /// Returns the URL at which providers reach a source.
    pub(super) fn url(&self, name: &str) -> String {
        format!("{}/sources/{name}", self.0.surroundings.base_url)
    }

    /// Returns the sources, sorted by name.
    pub(super) fn all(&self) -> Vec<Arc<Source>> {
        let mut sources = Vec::from_iter(self.0.by_name.read().values().cloned());
        sources.sort_by(|one, other| one.name.cmp(&other.name));
        sources
    }

    pub(super) fn metrics(&self) -> String {
        self.0.metrics.text()
    }
}

pub(super) fn by_name(sources: &[Source]) -> HashMap<String, Arc<Source>> {
    let named = |source: &Source| (source.name.clone(), Arc::new(source.clone()));
    sources.iter().map(named).collect()
}
