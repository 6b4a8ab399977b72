//! Tracks the head of the log as this node knows it, and notices when the node's epoch is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::protocol::Position;
use crate::store::{Result, StoreError};

/// The latest position that this node has seen, in the epoch in which it opened the store. Clones share it.
///
/// Once that epoch is over, no position or key in the node's memory can be trusted. So every statement fails from then
/// on, and the engine opens the store again.
#[derive(Clone)]
pub(super) struct Head {
    pub(super) epoch: i64,
    pub(super) latest: watch::Sender<Position>,
    pub(super) is_over: CancellationToken,
    /// As the SQL function `join_epoch` takes it. Each renewal of the lease sets it.
    pub(super) has_seen_all: Arc<AtomicBool>,
}

/// What a node remembers of an epoch that is over.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) epoch: i64,
    pub(super) head: Position,
    pub(super) has_seen_all: bool,
}

impl Head {
    pub(super) fn new(epoch: i64) -> Self {
        Self {
            epoch,
            latest: watch::Sender::default(),
            is_over: CancellationToken::new(),
            has_seen_all: Arc::default(),
        }
    }

    pub(super) fn known(&self) -> Result<Position> {
        if self.is_over.is_cancelled() {
            return Err(StoreError(
                "the database has been restarted or replaced, and this node is opening it again"
                    .into(),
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
    /// sent. If `latest` is behind `known`, the epoch is over.
    pub(super) fn observe(&self, known: Position, latest: Position) -> Result<Position> {
        self.go_on_if(latest >= known)?;
        self.advance(latest);
        Ok(latest)
    }

    /// Ends the epoch unless `is_intact`, and fails if the epoch is over.
    pub(super) fn go_on_if(&self, is_intact: bool) -> Result<()> {
        if !is_intact {
            self.is_over.cancel();
        }
        self.known().map(drop)
    }

    pub(super) fn memory(&self) -> Memory {
        Memory {
            epoch: self.epoch,
            head: *self.latest.borrow(),
            has_seen_all: self.has_seen_all.load(Ordering::Relaxed),
        }
    }
}
