//! Turns on the processor, for a crowd of tasks that each have much to do.
//!
//! The runtime goes round all tasks that are ready. If a thousand are, every step of every other task waits for
//! all of them. Here they wait outside the runtime's queue, and a few at a time are let in.

use tokio::sync::{mpsc, oneshot};

use crate::task::Tasks;

/// The bytes of work that are let in each time the runtime has gone round: about a millisecond.
const ROUND: usize = 192 << 10;

/// A turn is not held and given back, so a task that stalls during its turn keeps nobody waiting.
pub(crate) struct CpuThrottle(mpsc::UnboundedSender<Waiter>);

struct Waiter {
    bytes: usize,
    call: oneshot::Sender<()>,
}

impl CpuThrottle {
    /// The queue is as long as the tasks that wait, each of which is in it once.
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

    /// For a turn in which to handle this many bytes. At a shutdown it is everyone's turn.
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
