//! Remembers the latest erasures, to catch copies of events that were already in memory when the store erased them.
//!
//! A copy that a running task holds cannot be taken away from it. So each copy is checked against these erasures before
//! it is cached, sent or recorded in the history.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;

use crate::access::{Caller, Erasure};
use crate::protocol::Event;
use crate::time::WallTime;

/// How long an erasure is remembered: a little more than the longest timeout that an attempt can have.
const KEPT: Duration = Duration::from_secs(65 * 60);
/// The most erasures that are remembered. Each costs one comparison in every attempt at an event that is
/// older than the latest erasure.
const MOST: usize = 256;

#[derive(Default)]
pub(crate) struct Erased {
    /// No erasure affects an event after this position, so the delivery of new events need not take the lock.
    through: AtomicI64,
    latest: RwLock<VecDeque<(Erasure, WallTime)>>,
}

impl Erased {
    pub(super) fn add(&self, erasure: Erasure) {
        let (through, mut latest) = (erasure.through, self.latest.write());
        latest.push_back((erasure, WallTime::now()));
        if latest.len() > MOST {
            latest.pop_front();
        }
        self.through.fetch_max(through.0, Ordering::Release);
    }

    /// Whether this copy of an event, or of a digest, holds something that has been erased.
    pub(crate) fn invalidates(&self, copy: &Event) -> bool {
        self.any(copy, |erasure, _| erasure.invalidates(copy))
    }

    /// Whether the record of an attempt must be dropped: its event has been erased, or its subscriber has been erased
    /// since the attempt `began`.
    pub(super) fn invalidates_attempt(
        &self,
        copy: &Event,
        caller: &Caller,
        began: WallTime,
    ) -> bool {
        self.any(copy, |erasure, at| {
            erasure.invalidates(copy) || (began <= at && erasure.removes(caller))
        })
    }

    /// Whether the caller has been erased since `began`, the time at which the caller's request started.
    pub(crate) fn has_removed(&self, caller: &Caller, began: WallTime) -> bool {
        let latest = self.latest.read();
        latest
            .iter()
            .any(|(erasure, at)| began <= *at && erasure.removes(caller))
    }

    pub(super) fn sweep(&self) {
        let now = WallTime::now();
        self.latest.write().retain(|&(_, at)| now.since(at) < KEPT);
    }

    fn any(&self, copy: &Event, holds: impl Fn(&Erasure, WallTime) -> bool) -> bool {
        copy.position.0 <= self.through.load(Ordering::Acquire)
            && self
                .latest
                .read()
                .iter()
                .any(|(erasure, at)| holds(erasure, *at))
    }
}
