//! One subscription's queue of deliveries: which delivery comes next, when, and what each outcome changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Pick, PickedDelivery};
use super::concurrency::{ConcurrencyWindow, PAUSE};
use super::digests::Digests;
use super::endpoint_health::EndpointHealth;
use super::gap::Gap;
use super::in_flight::{InFlight, Speed};
use super::policy::{Attempted, Fate, Fault, Policy};
use super::slots::Class;
use crate::delivery::{Subscription, Unread};
use crate::protocol::Position;
use crate::store::{Health, QueueRecord};
use crate::time::Now;

/// Retries and new events take turns, so that neither can hold up the other.
const USUAL_ORDER: &[Pick] = &[Pick::Retry, Pick::Oldest];
/// The order after a run of failures. It also tries the newest events, because the oldest may all be failing for a
/// reason that does not apply to newer ones.
const DEGRADED_ORDER: &[Pick] = &[Pick::Retry, Pick::Newest, Pick::Oldest, Pick::Newest];

/// What is remembered about a callback after its queue closes. The subscription's next queue starts from it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reputation {
    pub(super) health: Health,
    speed: Speed,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub(super) subscription: Arc<Subscription>,
    pub(super) backlog: Backlog,
    pub(super) in_flight: InFlight,
    pub(super) endpoint_health: EndpointHealth,
    pub(super) gap: Gap,
    /// Set if the subscription is to digests. Each delivery in the backlog is then a closed digest, not an event.
    pub(super) digests: Option<Box<Digests>>,
    pub(super) concurrency: ConcurrencyWindow,
    round_robin: RoundRobin,
    is_reading: bool,
}

/// Rotates through [`USUAL_ORDER`] or [`DEGRADED_ORDER`] to choose where the next delivery comes from.
#[derive(Debug, Default)]
struct RoundRobin {
    next: usize,
    is_degraded: bool,
    /// Whether the router has offered an event since [`Pick::Newest`] was last picked.
    has_new_event: bool,
}

impl Queue {
    pub(super) fn new(subscription: Arc<Subscription>, reputation: Reputation) -> Self {
        let timing = subscription.selection.timing();
        Self {
            subscription,
            digests: timing.map(|timing| Box::new(Digests::new(timing))),
            backlog: Backlog::default(),
            in_flight: InFlight::new(reputation.speed),
            endpoint_health: EndpointHealth::new(reputation.health),
            gap: Gap::default(),
            concurrency: ConcurrencyWindow::new(),
            round_robin: RoundRobin::default(),
            is_reading: false,
        }
    }

    pub(super) fn restore(
        &mut self,
        record: &QueueRecord,
        routed: Position,
        policy: &Policy,
        now: Now,
    ) {
        self.endpoint_health = EndpointHealth::restore(record, policy, now);
        self.backlog = Backlog::restore(
            record,
            routed,
            policy.longest_wait(),
            self.endpoint_health.clock(now),
        );
        self.gap = Gap::restored(record.truncated, record.gap_unsent);
        if let Some((digests, record)) = self.digests.as_mut().zip(record.digests.as_ref()) {
            digests.restore(record, now);
        }
        let asked_until = record
            .paused_until
            .map(|until| now.deadline(until, Policy::MAX_RETRY_AFTER));
        self.concurrency =
            ConcurrencyWindow::restored(self.endpoint_health.is_failing(), asked_until);
        if self.endpoint_health.is_failing() {
            self.in_flight.speed = Speed::Failing;
        }
    }

    /// Returns the record that a checkpoint saves for this queue, or `None` if there is nothing to save.
    pub(super) fn record(&self, routed: Position, now: Now) -> Option<QueueRecord> {
        let asked_until = self
            .concurrency
            .asked_until()
            .filter(|&until| until > now.steady);
        let is_well = self.endpoint_health.health.failed_since.is_none()
            && !self.gap.is_untold
            && !self.gap.is_being_announced()
            && asked_until.is_none();
        let digests = self.digests.as_ref().and_then(|it| it.record(now));
        if is_well && self.backlog.watermark().is_none() && digests.is_none() {
            return None;
        }
        let mut record = self.backlog.record(routed, self.endpoint_health.clock(now));
        self.endpoint_health.fill(&mut record);
        record.truncated = self.gap.is_untold;
        record.gap_unsent = self.gap.is_being_announced();
        record.paused_until = asked_until.map(|until| now.wall_at(until));
        record.digests = digests;
        Some(record)
    }

    /// Gives the queue its subscription's new parameters. If they end a pause, the queue reads the log through `routed`.
    pub(super) fn set_params(&mut self, subscription: Arc<Subscription>, routed: Position) {
        if self.subscription.is_paused() && !subscription.is_paused() {
            self.backlog.untried.rejoin(routed);
        }
        let event_type = &subscription.selection.event_type;
        // A placeholder can only guess from its name whether it stands for a digest.
        self.digests.take_if(|_| !event_type.is_digest());
        if let Some(digests) = &mut self.digests
            && !Arc::ptr_eq(event_type, &self.subscription.selection.event_type)
        {
            digests.forget_matches();
        }
        self.subscription = subscription;
    }

    /// Returns the position through which every delivery is settled, or `None` if nothing is unsettled.
    pub(super) fn watermark(&self) -> Option<Position> {
        let in_digests = self.digests.as_ref().and_then(|it| it.watermark());
        in_digests.into_iter().chain(self.backlog.watermark()).min()
    }

    /// Drops the positions through `trimmed`, which retention has removed. Returns true if an undelivered event
    /// may have been among them.
    pub(super) fn drop_through(&mut self, trimmed: Position) -> bool {
        let digests = self.digests.as_mut();
        let from_digests = digests.is_some_and(|digests| digests.drop_through(trimmed));
        self.backlog.drop_through(trimmed) || from_digests
    }

    /// Whether a read of the log or a gap announcement has yet to report back. If so, the queue must stay open even
    /// when it has nothing unsettled.
    pub(super) fn is_awaited(&self) -> bool {
        self.is_reading || self.gap.is_being_announced()
    }

    /// Whether the callback is failing, has asked for a pause with `Retry-After`, or has in-flight attempts to answer.
    pub(super) fn waits_for_callback(&self, now: Instant) -> bool {
        self.endpoint_health.health.failed_since.is_some()
            || self
                .concurrency
                .asked_until()
                .is_some_and(|until| now < until)
            || self.in_flight.sending() > 0
    }

    /// Whether the queue keeps its place and sends nothing, because it is suspended or its subscription is paused.
    pub(super) fn is_held_back(&self) -> bool {
        self.endpoint_health.is_suspended() || self.subscription.is_paused()
    }

    pub(super) fn reputation(&self) -> Reputation {
        Reputation {
            health: self.endpoint_health.health,
            speed: self.in_flight.speed,
        }
    }

    /// Adds the router's next match. Returns true if the event will be needed soon, and so is worth caching.
    pub(super) fn offer(&mut self, position: Position, now: Instant) -> bool {
        self.in_flight.offered(now);
        self.round_robin.has_new_event = true;
        self.backlog.untried.offer(position)
    }

    /// Returns the class of slot that the next attempt needs, or `None` if no attempt can start now.
    pub(super) fn wanted_attempt(&self, now: Instant) -> Option<Class> {
        self.attempt_time(now).filter(|&time| time <= now)?;
        Some(self.in_flight.class(self.backlog.untried.is_behind(), now))
    }

    /// Returns the range of the log to read now, if any. No other read begins until [`end_read`](Self::end_read).
    pub(super) fn begin_read(&mut self, now: Instant) -> Option<Unread> {
        let is_paused = self
            .concurrency
            .paused_until()
            .is_some_and(|until| now < until);
        if self.is_reading || is_paused || self.is_held_back() {
            return None;
        }
        let unread = self.backlog.untried.wanted_read()?;
        self.is_reading = true;
        Some(unread)
    }

    pub(super) fn end_read(&mut self, failed: bool, now: Instant) {
        self.is_reading = false;
        if failed {
            self.concurrency.pause(now);
        }
    }

    /// Returns the next time at which the queue needs attention even if nothing else happens, such as a retry's.
    pub(super) fn wake_time(&self, now: Instant) -> Option<Instant> {
        let times = [
            self.attempt_time(now),
            self.concurrency.paused_until(),
            self.abandon_time(),
            self.closing_time(),
            self.digests.as_ref().and_then(|it| it.rests_until()),
        ];
        times.into_iter().flatten().filter(|&time| time > now).min()
    }

    /// Returns when to end the subscription because its callback keeps failing. This applies only to a subscription
    /// with no expiry, which nothing else would ever end.
    pub(super) fn abandon_time(&self) -> Option<Instant> {
        self.endpoint_health
            .abandon_at()
            .filter(|_| self.subscription.expires_at.is_none() && !self.subscription.is_paused())
    }

    pub(super) fn begin(&mut self, now: Instant) -> Option<PickedDelivery> {
        let pick = self.next_pick(now)?;
        let picked = self.backlog.begin(pick)?;
        self.round_robin.has_new_event &= pick != Pick::Newest;
        self.in_flight.begin(now);
        Some(picked)
    }

    /// Applies an attempt's outcome, and returns what becomes of the delivery. `took` is how long
    /// the attempt held its slot.
    pub(super) fn settle(
        &mut self,
        picked: PickedDelivery,
        outcome: &Attempted,
        took: Duration,
        policy: &Policy,
        jitter: f64,
        now: Now,
    ) -> Fate {
        let fate = match outcome {
            Attempted::Delivered => {
                self.endpoint_health.health.delivered_at = Some(now.wall);
                self.endpoint_health.health.last_error = None;
                self.in_flight.answered(took, now.steady);
                self.concurrency.delivered();
                self.recover(now);
                let was_in_order = self
                    .backlog
                    .untried
                    .resume_after()
                    .is_none_or(|after| picked.position <= after);
                self.round_robin.is_degraded &= !was_in_order;
                Fate::Settled
            }
            Attempted::Refused(failure) => {
                self.endpoint_health.health.last_error = Some(failure.reason);
                self.in_flight.answered(took, now.steady);
                self.recover(now);
                Fate::GivenUp
            }
            Attempted::Failed {
                failure,
                fault,
                retry_after,
            } => {
                self.endpoint_health
                    .failed(failure.reason, picked.spent == 0, policy, now);
                self.concurrency
                    .failed(*fault, picked.spent == 0, policy, jitter, now.steady);
                self.record_failure(*fault, took, now.steady);
                if let Some(wait) = retry_after {
                    self.concurrency
                        .asked_to_wait(now.steady + Policy::MAX_RETRY_AFTER.min(*wait));
                }
                policy
                    .wait(picked.spent, jitter, *retry_after)
                    .map_or(Fate::GivenUp, Fate::RetryIn)
            }
            Attempted::Cleared => {
                self.concurrency.judged();
                self.backlog.clear(picked.position, now.steady);
                return Fate::RetryIn(Duration::ZERO);
            }
            Attempted::Postponed => {
                self.concurrency.postponed(now.steady);
                self.round_robin.is_degraded |= self.concurrency.is_in_trouble();
                self.backlog
                    .retry(picked.position, picked.spent, now.steady + PAUSE);
                return Fate::RetryIn(PAUSE);
            }
            Attempted::Withheld | Attempted::Trimmed => {
                self.concurrency.judged();
                Fate::Settled
            }
        };
        match fate {
            Fate::RetryIn(wait) => {
                self.backlog
                    .retry(picked.position, picked.spent + 1, now.steady + wait)
            }
            Fate::Settled | Fate::GivenUp => self.backlog.settle(picked.position),
        }
        if let Some(digests) = &mut self.digests {
            digests.attempted(picked.position, outcome, fate, now.steady);
        }
        fate
    }

    /// Handles a refresh: marks any gap as reported to the subscriber, and resumes the queue if it is suspended.
    pub(super) fn refresh(&mut self, policy: &Policy, now: Now) {
        self.gap.is_untold = false;
        self.endpoint_health.refresh(policy, now);
        if self.endpoint_health.is_suspended() {
            self.recover(now);
        }
    }

    fn record_failure(&mut self, fault: Fault, took: Duration, now: Instant) {
        self.round_robin.is_degraded |= self.concurrency.is_in_trouble();
        if fault == Fault::Event && !self.concurrency.is_in_trouble() {
            self.in_flight.answered(took, now);
        } else {
            self.in_flight.speed = Speed::Failing;
        }
    }

    /// Forgets the run of failures. If that ends a suspension, each retry in memory is delayed by the time spent
    /// suspended. Spilled retries keep their due times.
    fn recover(&mut self, now: Now) {
        self.concurrency.forgive();
        if let Some(suspended_at) = self.endpoint_health.recover() {
            self.backlog.delay_retries(now.steady - suspended_at);
        }
    }

    fn attempt_time(&self, now: Instant) -> Option<Instant> {
        // A queue attempts only one digest at a time.
        let limit = match self.digests {
            Some(_) => 1,
            None => self.concurrency.limit(),
        };
        if self.is_held_back() || self.in_flight.under_way() >= limit {
            return None;
        }
        if self.backlog.has(Pick::Cleared, now) && self.concurrency.is_in_trouble() {
            // This delivery is the probe, which the hook has now allowed. So it skips the backoff, and waits
            // only for any `Retry-After`.
            return self.concurrency.asked_until().max(Some(now));
        }
        let has_newest = self.round_robin.is_degraded && self.backlog.has(Pick::Newest, now);
        let has_more = has_newest
            || self.backlog.has(Pick::Oldest, now)
            || self.backlog.has(Pick::Cleared, now);
        let earliest = if has_more {
            now
        } else {
            self.backlog.next_retry()?
        };
        self.concurrency
            .not_before(has_newest && self.round_robin.has_new_event)
            .max(Some(earliest))
    }

    fn next_pick(&mut self, now: Instant) -> Option<Pick> {
        if self.backlog.has(Pick::Cleared, now) {
            return Some(Pick::Cleared);
        }
        let is_for_new_event = self.concurrency.begin(now);
        if is_for_new_event {
            return Some(Pick::Newest);
        }
        let turns = if self.round_robin.is_degraded {
            DEGRADED_ORDER
        } else {
            USUAL_ORDER
        };
        for _ in turns {
            let pick = turns[self.round_robin.next % turns.len()];
            self.round_robin.next = self.round_robin.next.wrapping_add(1);
            if self.backlog.has(pick, now) {
                return Some(pick);
            }
        }
        None
    }
}
