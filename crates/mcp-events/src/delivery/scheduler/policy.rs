//! The possible outcomes of an attempt, and how long a delivery waits before its retry.

use std::time::Duration;

use http::StatusCode;

use crate::egress::Failure;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// The wait after each failed attempt. A delivery gets one attempt more than there are waits.
    pub(crate) retry: Vec<Duration>,
    pub(crate) suspend_after: Duration,
    pub(crate) abandon_after: Duration,
    /// How long an attempt can take.
    pub(crate) timeout: Duration,
}

impl Policy {
    /// The longest `Retry-After` that is honoured. A longer one is cut to this.
    pub(super) const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

    /// Returns the wait after a failed attempt, or `None` if that was the last attempt. `earlier` is how many
    /// attempts had failed before it.
    pub(crate) fn wait(
        &self,
        earlier: u32,
        jitter: f64,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        let scheduled = Self::jittered(*self.retry.get(earlier as usize)?, jitter);
        Some(
            retry_after
                .unwrap_or_default()
                .min(Self::MAX_RETRY_AFTER)
                .max(scheduled),
        )
    }

    /// Moves a wait by up to 20% either way. `jitter` is a random number in `0.0..1.0`.
    pub(super) fn jittered(wait: Duration, jitter: f64) -> Duration {
        wait.mul_f64(0.8 + 0.4 * jitter)
    }

    /// Returns the longest wait in the retry schedule, or [`Self::MAX_RETRY_AFTER`] if the schedule is empty.
    pub(super) fn longest_retry(&self) -> Duration {
        self.retry
            .iter()
            .copied()
            .max()
            .unwrap_or(Self::MAX_RETRY_AFTER)
    }

    /// The longest that a delivery can be made to wait.
    pub(super) fn longest_wait(&self) -> Duration {
        Self::jittered(self.longest_retry(), 1.0).max(Self::MAX_RETRY_AFTER)
    }

    #[cfg(test)]
    pub(crate) fn example() -> Self {
        Self {
            retry: [5, 30, 120, 600].map(Duration::from_secs).into(),
            suspend_after: Duration::from_secs(12 * 3600),
            abandon_after: Duration::from_secs(7 * 24 * 3600),
            timeout: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Attempted {
    Delivered,
    Failed {
        failure: Failure,
        fault: Fault,
        retry_after: Option<Duration>,
    },
    /// 410 or 413: the callback is alive, and does not want this event.
    Refused(Failure),
    /// The hook has allowed the event, or the digest has been counted. The attempt gave up its slot for that, so
    /// nothing is sent until the delivery gets a slot again.
    Cleared,
    /// The visibility rule does not allow the subscriber to see the event.
    Withheld,
    /// Retention removed the event before it could be sent.
    Trimmed,
    /// Nothing was sent, through no fault of the callback. The delivery is tried again, and no attempt is counted.
    Postponed,
}

/// What a failure says about the queue's other events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The callback rejected this event, so it may well accept the others.
    Event,
    /// The callback is unreachable or overloaded, so the other events would fail too.
    Callback,
    /// The fault could lie with either the event or the callback.
    Unclear,
}

impl Fault {
    pub(crate) fn of_status(status: StatusCode) -> Self {
        match status.as_u16() {
            400 | 409 | 415 | 422 => Self::Event,
            408 | 429 | 502..=504 => Self::Callback,
            _ => Self::Unclear,
        }
    }
}

/// What has become of a delivery after an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Settled,
    GivenUp,
    RetryIn(Duration),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_moves_a_wait_by_a_fifth_either_way() {
        let wait = |jitter| Policy::example().wait(0, jitter, None).unwrap().as_millis();
        assert_eq!((wait(0.0), wait(0.5), wait(0.9999)), (4000, 5000, 5999));
    }
}
