//! Ending subscriptions: in the store, in whichever node delivers to them, and at their callbacks.

use std::sync::Arc;

use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::cluster::Peers;
use crate::delivery::{Checkpointer, Dispatcher, Envelopes};
use crate::metrics::Metrics;
use crate::protocol::json;
use crate::store::{Change, EndReason, Key, StoreError, Subscriptions};
use crate::time::WallTime;

pub(super) struct Terminator {
    pub(super) store: Arc<dyn Subscriptions>,
    pub(super) catalog: watch::Receiver<Arc<Catalog>>,
    pub(super) peers: Arc<Peers>,
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) checkpointer: Arc<Checkpointer>,
    pub(super) envelopes: Arc<Envelopes>,
    pub(super) metrics: Arc<Metrics>,
}

impl Terminator {
    /// Ends these subscriptions. Once this returns, no attempt starts for any of them, on any node.
    pub(super) async fn end(&self, to_end: Vec<(Key, EndReason)>) -> Result<(), StoreError> {
        if to_end.is_empty() {
            return Ok(());
        }
        let keys: Vec<Key> = to_end.iter().map(|&(key, _)| key).collect();
        // An ended subscription keeps its queue as last saved, for `explain`. So save any newer progress first.
        if self
            .dispatcher
            .read(|scheduler| keys.iter().any(|&key| scheduler.has_unsaved(key)))
        {
            self.checkpointer.save().await?;
        }
        let ended = self.store.end(to_end, WallTime::now()).await?;
        self.stop_delivering(&keys);
        for (stored, end_reason) in ended {
            tracing::info!(subscription = %stored.params.id, end_reason = %json::word(end_reason), "a subscription ended");
            self.count(end_reason, 1);
            self.envelopes.announce_end(stored, end_reason);
        }
        self.peers.ended(keys).await
    }

    pub(super) fn count(&self, end_reason: EndReason, count: usize) {
        let counter = self
            .metrics
            .endings
            .with_label_values(&[json::word(end_reason)]);
        counter.inc_by(count as u64);
    }

    /// Stops this node's delivery to these subscriptions. It does not change the store, or tell other nodes.
    pub(super) fn stop_delivering(&self, keys: &[Key]) {
        let catalog = self.catalog.borrow().clone();
        for &key in keys {
            self.peers.carry(&Change::Ended(key), &catalog);
        }
    }
}
