//! Works out what became of a delivery that was unsettled when its subscription ended. No IO.
//!
//! The end keeps the queue as the last checkpoint saved it. An attempt may have been made since that checkpoint, and
//! one that was under way at the end is allowed to finish. So the answer comes from the attempts.

use crate::report::{Attempt, Outcome, Status};
use crate::store::{End, EndReason};
use crate::time::WallTime;

pub(super) struct Interrupted<'a> {
    pub(super) end: End,
    /// No attempt that the saved queue does not know of can have ended before this time.
    pub(super) due: WallTime,
    /// The time of the subscription's latest success, at any delivery.
    pub(super) delivered_at: Option<WallTime>,
    /// The latest attempt at this delivery that a node remembers.
    pub(super) latest: Option<&'a Attempt>,
}

impl Interrupted<'_> {
    /// Returns `Delivered`, `Expired` or `Unknown`.
    pub(super) fn outcome(&self) -> Outcome {
        if self.latest.is_some_and(|it| it.status == Status::Delivered) {
            Outcome::Delivered
        } else if self.due > self.end.at || self.has_failed_last() || self.has_had_no_success() {
            Outcome::Expired
        } else {
            Outcome::Unknown
        }
    }

    /// Whether the latest attempt failed too late for another to follow.
    fn has_failed_last(&self) -> bool {
        // These times have a fixed width, so they sort as text.
        let end = self.end.at.rfc3339();
        self.latest
            .is_some_and(|it| *it.retry_at.as_ref().unwrap_or(&it.at) >= end)
    }

    /// Whether the callback has accepted nothing at all since the delivery came due. A subscription can expire while
    /// the server is down after a crash, which loses the last successes, so then their absence proves nothing.
    fn has_had_no_success(&self) -> bool {
        self.end.end_reason != EndReason::Expired && self.delivered_at < Some(self.due)
    }
}
