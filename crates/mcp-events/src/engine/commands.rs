//! Hands the scheduler's errands to the parts that run them, so that delivery need not know those parts.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::terminator::Terminator;
use crate::delivery::{Command, Envelopes};
use crate::routing::Routing;
use crate::task::Tasks;

/// The endings among this many errands share one write.
const BATCH: usize = 1000;

pub(super) struct CommandRunner {
    pub(super) routing: Arc<Routing>,
    pub(super) envelopes: Arc<Envelopes>,
    pub(super) terminator: Arc<Terminator>,
    pub(super) tasks: Tasks,
}

impl CommandRunner {
    pub(super) async fn run(self, mut queue: mpsc::UnboundedReceiver<Command>) {
        let mut commands = Vec::new();
        while queue.recv_many(&mut commands, BATCH).await > 0 {
            let mut to_end = Vec::new();
            for command in commands.drain(..) {
                match command {
                    Command::Read(read) => self.routing.read_for_queue(read),
                    Command::ReadForDigest(read) => self.routing.read_for_digest(read),
                    Command::AnnounceGap(key) => self.envelopes.announce_gap(key),
                    Command::End(key, end_reason) => to_end.push((key, end_reason)),
                }
            }
            if !to_end.is_empty() {
                let endings = self.terminator.clone();
                self.tasks.spawn("an ending", async move {
                    // Each lane finds the same reason again, and asks again.
                    if let Err(cause) = endings.end(to_end).await {
                        tracing::error!(%cause, "cannot end a subscription");
                    }
                });
            }
        }
    }
}
