//! Passes the scheduler's commands to the components that run them, so that delivery does not depend on those
//! components.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::hook_pauses::HookPauses;
use super::terminator::Terminator;
use crate::delivery::{Command, Envelopes};
use crate::routing::Routing;
use crate::task::Tasks;

/// The most commands that are taken at once. All the subscriptions that a batch ends are ended in one write.
const BATCH: usize = 1000;

pub(super) struct CommandRunner {
    pub(super) routing: Arc<Routing>,
    pub(super) envelopes: Arc<Envelopes>,
    pub(super) terminator: Arc<Terminator>,
    pub(super) hook_pauses: Arc<HookPauses>,
    pub(super) tasks: Tasks,
}

impl CommandRunner {
    pub(super) async fn run(self, mut queue: mpsc::UnboundedReceiver<Command>) {
        let mut commands = Vec::new();
        while queue.recv_many(&mut commands, BATCH).await > 0 {
            let (mut to_end, mut to_pause) = (Vec::new(), BTreeSet::new());
            for command in commands.drain(..) {
                match command {
                    Command::Read(read) => self.routing.read_for_queue(read),
                    Command::ReadForDigest(read) => self.routing.read_for_digest(read),
                    Command::AnnounceGap(key) => self.envelopes.announce_gap(key),
                    Command::End(key, end_reason) => to_end.push((key, end_reason)),
                    Command::Pause(key) => drop(to_pause.insert(key)),
                }
            }
            if !to_pause.is_empty() {
                let hook_pauses = self.hook_pauses.clone();
                self.tasks.spawn("the pause of subscriptions", async move {
                    if let Err(cause) = hook_pauses.pause(Vec::from_iter(to_pause)).await {
                        tracing::error!(%cause, "cannot pause a subscription");
                    }
                });
            }
            if !to_end.is_empty() {
                let terminator = self.terminator.clone();
                self.tasks.spawn("the end of subscriptions", async move {
                    // No retry is needed here: each queue will find the same end reason again, and repeat its command.
                    if let Err(cause) = terminator.end(to_end).await {
                        tracing::error!(%cause, "cannot end a subscription");
                    }
                });
            }
        }
    }
}
