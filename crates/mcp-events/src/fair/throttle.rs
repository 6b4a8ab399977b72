//! Shares the CPU in time slices among many tasks that each have much work to do.
//!
//! The runtime polls all ready tasks in rotation. If a thousand are ready, each step of every other task waits for all
//! of them. The throttle makes the busy tasks wait outside the runtime's queue, and wakes a few at a time.

use tokio::sync::{mpsc, oneshot};

use crate::task::Tasks;

/// How many bytes of work are admitted before the throttle yields to the runtime: about a millisecond of CPU time.
const ROUND: usize = 192 << 10;

/// Hands out time slices in order of arrival. A task does not hold or release its slice, so a task that stalls during
/// its slice keeps nobody waiting.
pub(crate) struct CpuThrottle(mpsc::UnboundedSender<Waiter>);

struct Waiter {
    bytes: usize,
    call: oneshot::Sender<()>,
}

impl CpuThrottle {
    /// Starts the throttle's task. Its channel needs no bound, because each waiting task has only one entry in it.
    pub(crate) fn start(name: &'static str, tasks: &Tasks) -> Self {
        let (line, mut queue) = mpsc::unbounded_channel::<Waiter>();
        tasks.spawn_vital(name, async move {
            let mut let_in = 0;
            while let Some(waiter) = queue.recv().await {
                waiter.call.send(()).unwrap_or_default();
                let_in += waiter.bytes;
                if let_in >= ROUND {
                    let_in = 0;
                    tokio::task::yield_now().await;
                }
            }
        });
        Self(line)
    }

    /// Waits for a time slice in which to process this many bytes. Returns at once if the throttle's task has stopped,
    /// as it does at a shutdown.
    pub(crate) async fn wait(&self, bytes: usize) {
        let (call, called) = oneshot::channel();
        drop(self.0.send(Waiter { bytes, call }));
        called.await.unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn another_task_runs_again_before_most_of_a_crowd_has_had_a_turn() {
        const AT_ONCE: usize = 16;
        let turns = Arc::new(CpuThrottle::start("turns", &Tasks::default()));
        let taken = Arc::new(AtomicUsize::new(0));
        for _ in 0..1000 {
            let (turns, taken) = (turns.clone(), taken.clone());
            tokio::spawn(async move {
                for _ in 0..10 {
                    turns.wait(ROUND / AT_ONCE).await;
                    taken.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let mut before = 0;
        while before < 10_000 {
            tokio::task::yield_now().await;
            let now = taken.load(Ordering::Relaxed);
            assert!(
                now - before <= 4 * AT_ONCE,
                "{} turns at once",
                now - before
            );
            before = now;
        }
    }
}
