//! Keeps an engine running, and replaces it when the database has been restarted, restored or failed over.
//!
//! Nearly everything in an engine's memory is a position in the log or the key of a subscription, and a database that
//! has gone back in time gives those out again. So nothing is repaired: a new engine starts from what the store has,
//! exactly as after a crash.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::DropGuard;

use super::Engine;
use super::start::{Dependencies, start};
use crate::catalog::Catalog;
use crate::cluster::PAUSE;
use crate::store::{Claim, OpenError, Opened, Shared};
use crate::task::Tasks;

pub(super) struct Supervisor {
    engine: Arc<RwLock<Arc<Engine>>>,
    /// The parent of each engine's tasks.
    pub(super) tasks: Tasks,
    _stop: DropGuard,
}

impl Supervisor {
    pub(super) async fn start(
        dependencies: Dependencies,
        opened: Opened,
        catalog: Catalog,
    ) -> Result<Self, OpenError> {
        let tasks = dependencies.tasks.clone();
        let engine = start(
            dependencies.clone(),
            opened,
            Arc::new(catalog),
            Claim::Start,
        )
        .await?;
        let engine = Arc::new(RwLock::new(Arc::new(engine)));
        tasks.spawn_vital(
            "the supervisor",
            replace_after_each_epoch(engine.clone(), dependencies),
        );
        Ok(Self {
            engine,
            _stop: tasks.stop_on_drop(),
            tasks,
        })
    }

    pub(super) fn engine(&self) -> Arc<Engine> {
        self.engine.read().clone()
    }
}

/// Until its successor has started, the old engine stays in place. Its store fails, so it answers as in any outage.
async fn replace_after_each_epoch(current: Arc<RwLock<Arc<Engine>>>, dependencies: Dependencies) {
    loop {
        let old = current.read().clone();
        let Some(shared) = &old.shared else {
            return std::future::pending().await;
        };
        shared.epoch_ended().await;
        tracing::warn!("the database has been restarted or replaced, so this node opens it again");
        old.tasks.begin_stopping();
        old.store.close().await;
        let new = loop {
            match succeed(&old, &**shared, dependencies.clone()).await {
                Ok(new) => break new,
                Err(cause) => tracing::error!(%cause, "cannot open the database again yet"),
            }
            tokio::time::sleep(PAUSE).await;
        };
        *current.write() = Arc::new(new);
        tracing::info!("this node has opened the database again");
    }
}

async fn succeed(
    old: &Engine,
    shared: &dyn Shared,
    dependencies: Dependencies,
) -> Result<Engine, OpenError> {
    let opened = shared.reopen().await?;
    // The node may have missed a revocation meanwhile.
    dependencies.guard.forget(None);
    start(dependencies, opened, old.reconciler.own(), Claim::Rejoin).await
}
