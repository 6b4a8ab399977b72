//! Background work: stopping it at a shutdown, noticing if it dies, and not leaving a change half done.

use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

/// The server's background tasks. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
    /// What went wrong with the first task that died.
    failure: watch::Sender<Option<String>>,
}

impl Tasks {
    /// Returns a group of tasks that can be stopped apart from these. It stops when these do, and its failure is theirs.
    pub(crate) fn child(&self) -> Self {
        Self {
            tracker: TaskTracker::new(),
            stop: self.stop.child_token(),
            failure: self.failure.clone(),
        }
    }

    /// Spawns a loop that the server cannot do without, and cancels it at shutdown. If the loop ends before then, the
    /// server has failed.
    pub(crate) fn spawn_vital(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let this = self.clone();
        self.spawn(name, async move {
            if this.stop.run_until_cancelled(task).await.is_some() && !this.is_stopping() {
                fail(&this.failure, format!("{name} has ended"));
            }
        });
    }

    /// Spawns work that a shutdown waits for. If the task panics, the server has failed, because whatever the task held
    /// is never given back.
    pub(crate) fn spawn(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let watch = PanicWatch {
            name,
            failure: self.failure.clone(),
        };
        self.tracker.spawn(async move {
            let _watch = watch;
            task.await;
        });
    }

    /// Runs a change like [`to_completion`], and also makes a shutdown wait for the change.
    pub(crate) async fn finish<T: Send + 'static>(
        &self,
        change: impl Future<Output = T> + Send + 'static,
    ) -> T {
        to_completion(self.tracker.track_future(change)).await
    }

    /// Awaits `wait` and returns its output, or returns `None` if the shutdown begins first.
    pub(crate) async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(wait).await
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(crate) async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    pub(crate) fn begin_stopping(&self) {
        self.stop.cancel();
    }

    pub(crate) fn stop_on_drop(&self) -> DropGuard {
        self.stop.clone().drop_guard()
    }

    /// Begins the shutdown and waits for all tasks. Returns false if some task is still running after `limit`.
    pub(crate) async fn stop(&self, limit: Duration) -> bool {
        self.begin_stopping();
        self.tracker.close();
        tokio::time::timeout(limit, self.tracker.wait())
            .await
            .is_ok()
    }

    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    pub(crate) async fn failed(&self) -> String {
        // `self` holds a sender, so the wait can end only with a failure.
        drop(self.failure.subscribe().wait_for(Option::is_some).await);
        self.failure().unwrap_or_default()
    }
}

struct PanicWatch {
    name: &'static str,
    failure: watch::Sender<Option<String>>,
}

impl Drop for PanicWatch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            fail(&self.failure, format!("{} has panicked", self.name));
        }
    }
}

fn fail(failure: &watch::Sender<Option<String>>, cause: String) {
    tracing::error!("{cause}");
    failure.send_modify(|first| _ = first.get_or_insert(cause));
}

/// Runs a change in a task of its own, so that a caller who hangs up cannot leave the store and the
/// scheduler disagreeing.
pub(crate) async fn to_completion<T: Send + 'static>(
    change: impl Future<Output = T> + Send + 'static,
) -> T {
    match tokio::spawn(change)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels the spawned task, and it is about to drop the calling task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_vital_task_that_ends_is_a_failure() {
        let tasks = Tasks::default();
        tasks.spawn_vital("the router", async {});
        assert_eq!(tasks.failed().await, "the router has ended");
    }

    #[tokio::test]
    async fn a_panic_in_any_task_is_a_failure() {
        let tasks = Tasks::default();
        tasks.spawn("an attempt", async { panic!("on purpose") });
        assert_eq!(tasks.failed().await, "an attempt has panicked");
    }

    #[tokio::test]
    async fn finished_work_and_a_shutdown_are_no_failure() {
        let tasks = Tasks::default();
        tasks.spawn("an attempt", async {});
        tasks.spawn_vital("the router", std::future::pending());
        assert!(tasks.stop(Duration::from_secs(60)).await);
        assert_eq!(tasks.failure(), None);
    }
}
