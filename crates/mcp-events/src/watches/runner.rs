//! The loop that checks watches when they are due.
//!
//! Watches with the same target are checked together, so a URL is fetched once for all of them. Each host belongs to a
//! shard, so one node fetches it. Nothing is claimed in the store: a result is saved only if its watch still has the
//! version that was read, so a check that two nodes make, or that a crash cuts short, makes its events once.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use url::Url;

use super::{Checked, Watch, Watcher, Watches};
use crate::catalog::Catalog;
use crate::crypto;
use crate::delivery::Dispatcher;
use crate::metrics::Metrics;
use crate::protocol::json;
use crate::store::{DueTarget, DueWatch, StoreError, Unstored, WatchUpdate};
use crate::task::Tasks;
use crate::time::WallTime;

const TICK: Duration = Duration::from_millis(200);
/// How often the store is asked while no event type is on demand. Only watches of removed types can be due then.
const QUIET_TICK: Duration = Duration::from_secs(60);
/// Every watch comes due at least this often, which is when it is found to have no hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);
/// The pause of a watch whose event type is missing, and of a target whose check could not be saved.
const MISSING_PAUSE: Duration = Duration::from_secs(10);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
/// The most watches that are checked in one transaction.
const BATCH: usize = 1000;
/// The most reads and writes at once, which leaves most of PostgreSQL's pool to others.
const STORE_CALLS: usize = 3;

pub(crate) struct Runner {
    pub(crate) watches: Arc<Watches>,
    pub(crate) catalog: watch::Receiver<Arc<Catalog>>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) retention: Duration,
    pub(crate) tasks: Tasks,
}

/// The update of a watch's row, and its events.
type ToSave = (WatchUpdate, Vec<Unstored>);

struct Running {
    runner: Runner,
    watcher: Arc<dyn Watcher>,
    /// The targets that are being checked, or that wait for their turn.
    busy: Mutex<HashSet<String>>,
    store_calls: Semaphore,
}

/// Returns the time to store for a due time that a watcher asks for.
pub(super) fn due_time(due: SystemTime) -> WallTime {
    let since_epoch = due
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    (WallTime::EPOCH + since_epoch).min(WallTime::now() + LONGEST_SLEEP)
}

impl Runner {
    pub(crate) async fn run(self, watcher: Arc<dyn Watcher>) {
        let running = Arc::new(Running {
            runner: self,
            watcher,
            busy: Mutex::default(),
            store_calls: Semaphore::new(STORE_CALLS),
        });
        let (
            Self {
                watches, catalog, ..
            },
            mut asked_at,
        ) = (&running.runner, Instant::now());
        loop {
            sleep(TICK).await;
            if !catalog.borrow().has_on_demand() && asked_at.elapsed() < QUIET_TICK {
                continue;
            }
            asked_at = Instant::now();
            watches.visits.forget_unused_hosts();
            // A store that fails is reported by the other loops.
            for due in watches
                .store
                .due_targets(WallTime::now())
                .await
                .unwrap_or_default()
            {
                running.spawn(due);
            }
            // Each look reads the whole backlog, so a long one is looked at less often.
            sleep((asked_at.elapsed() * 10).min(FAILURE_PAUSE)).await;
        }
    }
}

impl Running {
    fn spawn(self: &Arc<Self>, due: DueTarget) {
        if self.busy.lock().contains(&due.target) {
            return;
        }
        let url = Url::parse(&due.target).ok();
        if !self.is_ours(url.as_ref().and_then(Url::host_str).unwrap_or(&due.target)) {
            return;
        }
        self.busy.lock().insert(due.target.clone());
        let running = self.clone();
        self.runner.tasks.spawn("the check of a watch", async move {
            let check = async {
                let outcome = AssertUnwindSafe(running.check(&due, url.as_ref()))
                    .catch_unwind()
                    .await;
                if let Err(cause) =
                    outcome.unwrap_or_else(|_| Err(StoreError("it panicked".into())))
                {
                    tracing::error!(%cause, "cannot check a watch");
                    sleep(FAILURE_PAUSE).await;
                }
            };
            running.runner.tasks.unless_stopping(check).await;
            running.busy.lock().remove(&due.target);
        });
    }

    fn is_ours(&self, host: &str) -> bool {
        let hash = usize::from_str_radix(&crypto::derived_id(&[host])[..4], 16).unwrap_or_default();
        let dispatcher = &self.runner.dispatcher;
        dispatcher.read(|scheduler| scheduler.shards.is_ours(hash, Instant::now()))
    }

    async fn check(&self, due: &DueTarget, url: Option<&Url>) -> Result<(), StoreError> {
        let Watches { store, visits, .. } = &*self.runner.watches;
        let visit = visits.begin(&due.account, url).await;
        // Boxed, so that a task which waits for its turn is small.
        Box::pin(async {
            let (catalog, now) = (self.runner.catalog.borrow().clone(), WallTime::now());
            let rows = self
                .in_turn(store.due_watches(&due.target, now, BATCH))
                .await?;
            let (wanted, unwanted): (Vec<_>, Vec<_>) = rows.into_iter().partition(|it| it.is_held);
            if !unwanted.is_empty() {
                let seen = unwanted.into_iter().map(|it| (it.id, it.held_at)).collect();
                self.in_turn(store.retire(seen, now + self.runner.retention))
                    .await?;
            }
            let (known, missing): (Vec<_>, Vec<_>) = wanted
                .into_iter()
                .partition(|it| catalog.get(&it.name).is_some_and(|it| it.is_on_demand()));
            let postponed = |it: &DueWatch| (it.postponed(now + MISSING_PAUSE), Vec::new());
            let mut results = Vec::from_iter(missing.iter().map(postponed));
            let watches = Vec::from_iter(known.iter().map(watch));
            if !watches.is_empty() {
                for (row, checked) in known.iter().zip(self.watcher.check(&watches, &visit).await) {
                    results.push(to_save(row, checked, &catalog));
                    tokio::task::coop::consume_budget().await;
                }
            }
            self.save(&results).await
        })
        .await
    }

    /// Saves results in one transaction if it can. A batch that has an outdated result is split until that one is alone.
    async fn save(&self, results: &[ToSave]) -> Result<(), StoreError> {
        let mut batches = vec![results];
        while let Some(batch) = batches.pop().filter(|it| !it.is_empty()) {
            let (updates, events): (_, Vec<_>) = batch.iter().cloned().unzip();
            let events = Vec::from_iter(events.into_iter().flatten());
            let count = events.len() as u64;
            if self
                .in_turn(self.runner.watches.store.save_checks(updates, events))
                .await?
            {
                self.runner.metrics.published.inc_by(count);
            } else if batch.len() > 1 {
                batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2)));
            }
        }
        Ok(())
    }

    async fn in_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let _permit = self.store_calls.acquire().await;
        call.await
    }
}

fn watch(row: &DueWatch) -> Watch {
    Watch {
        principal: row.account.principal.to_string(),
        name: row.name.clone(),
        arguments: json::parse(&row.arguments),
        state: json::parse(&row.state),
        is_restarted: row.is_restarted,
    }
}

fn to_save(row: &DueWatch, checked: Checked, catalog: &Catalog) -> ToSave {
    let (now, mut error, mut events) = (WallTime::now(), checked.error, Vec::new());
    // A restart that met a failure is still to be answered.
    let is_restarted = row.is_restarted && error.is_some();
    for event in checked.events {
        match event.check_for_watch(&row.id, &row.account, catalog, now) {
            Ok(event) => events.push(event),
            Err(cause) => error = Some(format!("an event could not be stored: {cause}")),
        }
    }
    let update = WatchUpdate {
        id: row.id.clone(),
        version: row.version,
        due: due_time(checked.due),
        state: Some(checked.state.to_string()).filter(|state| *state != row.state),
        is_restarted,
        checked_at: Some(now),
        error: error.as_deref().map(crate::diagnostics::keepable),
    };
    (update, events)
}
