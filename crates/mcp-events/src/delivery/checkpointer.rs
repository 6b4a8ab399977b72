//! Saves how far delivery has come, and reloads spilled retries as they fall due.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::Dispatcher;
use crate::store::{Progress, StoreError};
use crate::task::Tasks;

/// The time between checkpoints. After a crash, the deliveries of about this long are repeated. Each checkpoint costs
/// one fsync, which is shared with publishers.
const INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Checkpointer {
    dispatcher: Arc<Dispatcher>,
    store: Arc<dyn Progress>,
    tasks: Tasks,
    /// Held from taking a checkpoint until it is saved, so that checkpoints reach the store in order.
    in_order: Mutex<()>,
}

impl Checkpointer {
    pub(super) fn new(dispatcher: Arc<Dispatcher>, store: Arc<dyn Progress>, tasks: Tasks) -> Self {
        Self {
            dispatcher,
            store,
            tasks,
            in_order: Mutex::new(()),
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let this = self.clone();
            let round = async move {
                let _in_order = this.in_order.lock().await;
                if this.take_and_save().await.is_ok() {
                    this.read_spills().await;
                }
            };
            self.tasks.finish(round).await;
        }
    }

    /// Takes and saves a checkpoint now. If the caller is cancelled, the save continues in its own task. Otherwise the
    /// checkpoint's changes would be neither saved nor returned to the scheduler.
    pub(crate) async fn save(self: &Arc<Self>) -> Result<(), StoreError> {
        let this = self.clone();
        let saving = async move {
            let _in_order = this.in_order.lock().await;
            this.take_and_save().await
        };
        self.tasks.finish(saving).await
    }

    pub(crate) fn is_saving(&self) -> bool {
        self.in_order.try_lock().is_err()
    }

    async fn take_and_save(&self) -> Result<(), StoreError> {
        let Some(checkpoint) = self
            .dispatcher
            .update(|scheduler, now| scheduler.checkpoint(now))
        else {
            return Ok(());
        };
        let checkpoint = Arc::new(checkpoint);
        let saved = self.store.checkpoint(checkpoint.clone()).await;
        if let Err(cause) = &saved {
            tracing::error!(%cause, "cannot save a checkpoint; a restart would repeat more deliveries");
            self.dispatcher
                .update(|scheduler, now| scheduler.checkpoint_failed(&checkpoint, now));
        } else if !checkpoint.digests.is_empty() {
            self.dispatcher
                .update(|scheduler, now| scheduler.checkpoint_saved(&checkpoint, now));
        }
        saved
    }

    async fn read_spills(&self) {
        for (queue, query) in self
            .dispatcher
            .update(|scheduler, now| scheduler.wanted_from_spills(now))
        {
            match self.store.spill(query).await {
                Ok(page) => self
                    .dispatcher
                    .update(|scheduler, now| scheduler.reload_spilled(queue, &page, now)),
                Err(cause) => {
                    return tracing::error!(%cause, "cannot read the retries that wait in the store");
                }
            }
        }
    }
}
