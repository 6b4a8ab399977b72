//! Hands the scheduler's errands to the parts that run them, so that delivery need not know those parts.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::endings::Endings;
use crate::delivery::{Envelopes, Errand};
use crate::routing::Routing;
use crate::task::Tasks;

/// The endings among this many errands share one write.
const BATCH: usize = 1000;

pub(super) struct Errands {
    pub(super) routing: Arc<Routing>,
    pub(super) envelopes: Arc<Envelopes>,
    pub(super) endings: Arc<Endings>,
    pub(super) tasks: Tasks,
}

impl Errands {
    pub(super) async fn run(self, mut queue: mpsc::UnboundedReceiver<Errand>) {
        let mut errands = Vec::new();
        while queue.recv_many(&mut errands, BATCH).await > 0 {
            let mut to_end = Vec::new();
            for errand in errands.drain(..) {
                match errand {
                    Errand::Read(read) => self.routing.read_for_lane(read),
                    Errand::ReadForDigest(read) => self.routing.read_for_digest(read),
                    Errand::AnnounceGap(key) => self.envelopes.announce_gap(key),
                    Errand::End(key, ending) => to_end.push((key, ending)),
                }
            }
            if !to_end.is_empty() {
                let endings = self.endings.clone();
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
