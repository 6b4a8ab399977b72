//! Answers an operator's questions: which events, subscriptions, attempts and refusals there are, what became of an
//! event, and the metrics. Its only write is to save this node's pending progress before it reads.

mod consumers;
mod deliveries;
mod events;
mod explain;
pub(crate) mod filters;
mod interrupted;
mod lists;
mod paging;
mod refusals;
mod text;
mod usage;
mod watches;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::cluster::Peers;
use crate::delivery::{Checkpointer, Dispatcher};
use crate::diagnostics::Diagnostics;
use crate::metrics::Metrics;
use crate::protocol::Position;
use crate::routing::Routing;
use crate::store::{Scan, Scope, Store};
use crate::time::WallTime;

/// How long a scrape waits for the store. Metrics matter most when the store is in trouble, so the wait is short.
const SCRAPE_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Inspector {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) catalog: watch::Receiver<Arc<Catalog>>,
    pub(crate) retention: Duration,
    pub(crate) diagnostics: Arc<Diagnostics>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) routing: Arc<Routing>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) checkpointer: Arc<Checkpointer>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Inspector {
    pub(crate) async fn scrape(&self) -> String {
        let (metrics, stats) = (
            &self.metrics,
            self.dispatcher
                .read(|scheduler| scheduler.stats(Instant::now())),
        );
        metrics.subscriptions.set(stats.subscriptions as f64);
        metrics.failing_subscriptions.set(stats.failing as f64);
        for (cause, count) in [
            ("config", stats.paused_by_config),
            ("hook", stats.paused_by_hook),
        ] {
            metrics
                .paused_subscriptions
                .with_label_values(&[cause])
                .set(count as f64);
        }
        metrics
            .streams
            .set(self.routing.table.stream_count() as f64);
        let (oldest, lag, check) = tokio::join!(
            self.age_after(stats.watermark),
            self.age_after(stats.own_watermark),
            tokio::time::timeout(SCRAPE_LIMIT, self.store.check()),
        );
        metrics.oldest_waiting.set(oldest);
        metrics.lag.set(lag);
        metrics.store_up.set(matches!(check, Ok(Ok(()))).into());
        metrics.render()
    }

    /// Returns the age in seconds of the first event after a watermark: 0 if there is none, and NaN if the store does
    /// not answer.
    async fn age_after(&self, watermark: Option<Position>) -> f64 {
        let age = match watermark {
            Some(watermark) => self.age_of_first_after(watermark).await,
            None => Some(Duration::ZERO),
        };
        age.map_or(f64::NAN, |age| age.as_secs_f64())
    }

    /// Returns the age of the first event after a position. `None` if the store fails, or does not answer in time.
    async fn age_of_first_after(&self, position: Position) -> Option<Duration> {
        let read = self
            .store
            .read(Scan::forward(Scope::All, position, Position::MAX, 1));
        let log_page = tokio::time::timeout(SCRAPE_LIMIT, read).await.ok()?.ok()?;
        Some(log_page.events.first().map_or(Duration::ZERO, |first| {
            WallTime::now().since(first.received_at)
        }))
    }

    /// Saves this node's checkpoint and diagnostics, so that the store is up to date. Errors are ignored: with a full
    /// disk the operator needs answers most, and they then come from the last checkpoint.
    async fn save_progress(&self) {
        drop(tokio::join!(
            self.checkpointer.save(),
            self.diagnostics.save()
        ));
    }
}
