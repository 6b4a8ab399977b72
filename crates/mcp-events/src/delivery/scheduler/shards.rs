//! The shards that this node delivers, and how far the router has come in each.

use std::time::Instant;

use crate::protocol::Position;
use crate::store::{Key, Shard};

pub(crate) struct Shards {
    held: Vec<Option<Held>>,
    /// When the lease stops being fresh. After that, another node may hold the shards, or a subscription may have ended
    /// without this node hearing of it. `None` on a node that is not in a cluster.
    fresh_until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Held {
    /// Every event through this position has been routed.
    position: Position,
    /// Whether the shard is being handed over to another node. If so, nothing new is sent.
    leaving: bool,
}

impl Shards {
    pub(super) fn new(count: usize) -> Self {
        Self {
            held: vec![None; count],
            fresh_until: None,
        }
    }

    pub(crate) fn hold(&mut self, shard: Shard, position: Position) {
        self.held[shard] = Some(Held {
            position,
            leaving: false,
        });
    }

    pub(crate) fn begin_leaving(&mut self, shard: Shard) {
        if let Some(held) = &mut self.held[shard] {
            held.leaving = true;
        }
    }

    /// Keeps the lease fresh, and so lets attempts start, until `moment`.
    pub(crate) fn keep_fresh_until(&mut self, moment: Instant) {
        self.fresh_until = Some(moment);
    }

    pub(crate) fn is_lease_fresh(&self, now: Instant) -> bool {
        self.fresh_until.is_none_or(|until| now < until)
    }

    /// Whether work with this hash falls to this node now.
    pub(crate) fn is_ours(&self, hash: usize, now: Instant) -> bool {
        self.held[hash % self.held.len()].is_some_and(|it| !it.leaving) && self.is_lease_fresh(now)
    }

    /// Returns the lowest position of any held shard. The router has to continue reading after it.
    pub(crate) fn lowest(&self) -> Option<Position> {
        self.held.iter().flatten().map(|held| held.position).min()
    }

    pub(super) fn remove(&mut self, shard: Shard) {
        self.held[shard] = None;
    }

    pub(super) fn of(&self, key: Key) -> Shard {
        key.shard(self.held.len())
    }

    pub(super) fn position(&self, key: Key) -> Option<Position> {
        self.held[self.of(key)].map(|held| held.position)
    }

    pub(super) fn positions(&self) -> Vec<(Shard, Position)> {
        self.held
            .iter()
            .enumerate()
            .filter_map(|(shard, held)| Some((shard, held.as_ref()?.position)))
            .collect()
    }

    pub(super) fn may_send(&self, key: Key, now: Instant) -> bool {
        self.is_lease_fresh(now) && self.held[self.of(key)].is_some_and(|held| !held.leaving)
    }

    /// Moves each shard that is just before `position` on to it. A shard that is further behind must not skip events,
    /// so it stays where it is until the router goes back for it.
    pub(super) fn advance(&mut self, position: Position) {
        for held in self
            .held
            .iter_mut()
            .flatten()
            .filter(|held| held.position == position.previous())
        {
            held.position = position;
        }
    }
}
