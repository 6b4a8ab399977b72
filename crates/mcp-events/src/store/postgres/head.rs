//! Tracks the head of the log as this node knows it, and detects a database that has lost commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use crate::protocol::Position;
use crate::store::{Result, StoreError};

/// The latest position that this node has seen.
///
/// After a restore, or a failover to a replica that lagged, the database's head can be behind this position. New events
/// would then take positions that this node's router has passed. So once the node sees the head go back, it refuses to
/// work until it is restarted.
#[derive(Clone, Default)]
pub(super) struct Head {
    pub(super) latest: watch::Sender<Position>,
    went_back: Arc<AtomicBool>,
}

impl Head {
    pub(super) fn known(&self) -> Result<Position> {
        if self.went_back.load(Ordering::Relaxed) {
            return Err(StoreError(
                "the database has lost commits that this node saw; restart every node".into(),
            ));
        }
        Ok(*self.latest.borrow())
    }

    /// Moves the head forward to `latest`. A lower position is ignored, because answers can arrive out of order.
    pub(super) fn advance(&self, latest: Position) {
        self.latest
            .send_if_modified(|known| latest > std::mem::replace(known, latest.max(*known)));
    }

    /// Records the head that a query found (`latest`), and returns it. `known` is the head from before that query was
    /// sent. Fails, now and from then on, if `latest` is behind `known`.
    pub(super) fn observe(&self, known: Position, latest: Position) -> Result<Position> {
        self.went_back.fetch_or(latest < known, Ordering::Relaxed);
        self.advance(latest);
        self.known().and(Ok(latest))
    }
}
