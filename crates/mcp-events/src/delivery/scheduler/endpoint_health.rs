//! A callback's health over hours and days, which decides when its subscription is suspended or abandoned.

use std::time::Instant;

use super::policy::Policy;
use crate::protocol::Reason;
use crate::store::{Health, QueueRecord};
use crate::time::{Now, WallTime};

/// Once this many different events fail with no success between, the callback counts as failing.
const FAILING: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct EndpointHealth {
    pub(super) health: Health,
    distinct_failures: u32,
    failing: Option<Failing>,
    suspended_at: Option<Now>,
}

/// The deadlines of a failing callback. They are on the steady clock, so that a jump of the wall clock cannot suspend
/// or abandon a subscription.
#[derive(Clone, Copy, Debug)]
struct Failing {
    /// When the callback began to count as failing, or the time of the latest refresh since then.
    since: WallTime,
    suspend_at: Instant,
    abandon_at: Instant,
}

impl Failing {
    fn new(since: WallTime, policy: &Policy, now: Now) -> Self {
        let deadline = |span| now.deadline(since + span, span);
        Self {
            since,
            suspend_at: deadline(policy.suspend_after),
            abandon_at: deadline(policy.abandon_after),
        }
    }
}

impl EndpointHealth {
    pub(super) fn new(health: Health) -> Self {
        Self {
            health,
            ..Self::default()
        }
    }

    pub(super) fn restore(record: &QueueRecord, policy: &Policy, now: Now) -> Self {
        Self {
            health: record.health,
            distinct_failures: record.distinct_failures,
            failing: record
                .failing_since
                .map(|since| Failing::new(since, policy, now)),
            suspended_at: record.suspended_at.map(|wall| Now {
                wall,
                steady: now.steady,
            }),
        }
    }

    pub(super) fn fill(&self, record: &mut QueueRecord) {
        record.health = self.health;
        record.distinct_failures = self.distinct_failures;
        record.failing_since = self.failing.map(|failing| failing.since);
        record.suspended_at = self.suspended_at.map(|at| at.wall);
    }

    /// Returns the time from which retries' waits are measured. That is usually `now`. During a suspension the waits
    /// are frozen, so it is the time at which the suspension began.
    pub(super) fn clock(&self, now: Now) -> Now {
        self.suspended_at.unwrap_or(now)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.distinct_failures >= FAILING
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.suspended_at.is_some()
    }

    pub(super) fn abandon_at(&self) -> Option<Instant> {
        self.failing.map(|failing| failing.abandon_at)
    }

    pub(super) fn failed(&mut self, reason: Reason, is_new_event: bool, policy: &Policy, now: Now) {
        self.health.last_error = Some(reason);
        self.health.failed_since.get_or_insert(now.wall);
        self.distinct_failures = self.distinct_failures.saturating_add(is_new_event.into());
        if !self.is_failing() {
            return;
        }
        let failing = self
            .failing
            .get_or_insert_with(|| Failing::new(now.wall, policy, now));
        if failing.suspend_at <= now.steady {
            self.suspended_at.get_or_insert(now);
        }
    }

    /// Restarts the deadlines for suspension and abandonment, since a refresh shows that the subscriber is still there.
    pub(super) fn refresh(&mut self, policy: &Policy, now: Now) {
        self.failing = self.failing.map(|_| Failing::new(now.wall, policy, now));
    }

    /// Forgets the run of failures. If that ends a suspension, returns when the suspension began.
    pub(super) fn recover(&mut self) -> Option<Instant> {
        self.health.failed_since = None;
        self.distinct_failures = 0;
        self.failing = None;
        self.suspended_at.take().map(|at| at.steady)
    }
}
