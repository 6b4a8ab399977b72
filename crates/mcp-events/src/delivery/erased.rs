//! The latest erasures, for the copies of events that were in memory when the store lost them.
//!
//! A task that holds such a copy cannot be reached. So the copy is recognised where it would be cached, sent or
//! remembered.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;

use crate::access::{Caller, Erasure};
use crate::protocol::Event;
use crate::time::WallTime;

/// As long as an attempt can take, and then some.
const KEPT: Duration = Duration::from_secs(65 * 60);
/// Each costs a comparison for every attempt at an event from before it.
const MOST: usize = 256;

#[derive(Default)]
pub(crate) struct Erased {
    /// No event after this position is concerned, which spares live delivery the lock.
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

    /// The same for an attempt, which also goes with the subscription that it was made to.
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

    /// Whether the caller has been erased since a request of its began.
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
