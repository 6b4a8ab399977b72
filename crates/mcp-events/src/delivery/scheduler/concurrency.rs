//! How hard one callback is pressed: how many attempts at once, and how long to hold off after failures.

use std::time::{Duration, Instant};

use super::policy::{Fault, Policy};

/// Attempts at once. It starts with room for a slow event beside quick ones, and grows with each success
/// to what keeps a 50 ms receiver above 1,000 deliveries a second.
const FIRST_WINDOW: usize = 4;
const MAX_WINDOW: usize = 64;
/// What a success adds to the window until an attempt fails. A lane that opens on a backlog has all of it after
/// two round trips, even if a crowd leaves it one slot for the first. After a failure, a success adds one.
const FIRST_GROWTH: usize = 7;
/// After this many failures in a row, the lane sends only spaced probes.
const RUN_BEFORE_PROBES: usize = FIRST_WINDOW;
/// After this many events are rejected in a row, it is no longer believed that the events are at fault.
const MAX_REJECTIONS: u32 = 1000;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// How long a new event waits behind a failure that may have been about another event.
const NEW_EVENT_BACKOFF: Duration = Duration::from_secs(3);
/// The hook may fail for one event alone, so only a run of postponements slows the lane.
const RUN_OF_POSTPONEMENTS: u32 = 3;
/// The wait after the hook or the store has failed.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct ConcurrencyWindow {
    window: usize,
    has_failed: bool,
    /// Failures in a row that may be the callback's fault.
    failures: usize,
    /// Failures in a row that the callback blamed on the event.
    rejections: u32,
    /// Attempts in a row that the hook or the store put off.
    postponements: u32,
    backoff: Option<Backoff>,
    /// The end of the callback's `Retry-After`.
    asked_until: Option<Instant>,
    /// The end of a pause for the hook or the store.
    paused_until: Option<Instant>,
}

#[derive(Debug)]
struct Backoff {
    /// Probes that have been sent.
    probes: u32,
    /// `None` while a probe is out.
    next_probe: Option<Instant>,
    /// When a new event may be tried ahead of that, if the latest failure left the event in doubt.
    next_for_new_event: Option<Instant>,
}

impl ConcurrencyWindow {
    pub(super) fn new() -> Self {
        Self {
            window: FIRST_WINDOW,
            has_failed: false,
            failures: 0,
            rejections: 0,
            postponements: 0,
            backoff: None,
            asked_until: None,
            paused_until: None,
        }
    }

    /// A lane that was failing begins with a single attempt.
    pub(super) fn restored(was_failing: bool, asked_until: Option<Instant>) -> Self {
        Self {
            has_failed: was_failing,
            failures: if was_failing {
                RUN_BEFORE_PROBES - 1
            } else {
                0
            },
            asked_until,
            ..Self::new()
        }
    }

    /// Attempts that may be under way at once.
    pub(super) fn limit(&self) -> usize {
        if self.is_in_trouble() {
            1
        } else if self.failures > 0 {
            RUN_BEFORE_PROBES - self.failures
        } else {
            self.window
        }
    }

    /// The earliest time for the next attempt, if there is any reason to wait.
    pub(super) fn not_before(&self, has_new_event: bool) -> Option<Instant> {
        let probe = self.backoff.as_ref().and_then(|backoff| {
            let early = backoff.next_for_new_event.filter(|_| has_new_event);
            backoff
                .next_probe
                .map(|probe| early.map_or(probe, |early| early.min(probe)))
        });
        probe.max(self.asked_until).max(self.paused_until)
    }

    pub(super) fn is_in_trouble(&self) -> bool {
        self.backoff.is_some() || self.postponements >= RUN_OF_POSTPONEMENTS
    }

    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub(super) fn asked_until(&self) -> Option<Instant> {
        self.asked_until
    }

    /// Notes that an attempt begins. True if it is ahead of the next probe, and so is for a new event.
    pub(super) fn begin(&mut self, now: Instant) -> bool {
        let Some(backoff) = &mut self.backoff else {
            return false;
        };
        if backoff.next_probe.take_if(|probe| *probe <= now).is_some() {
            backoff.probes += 1;
        }
        backoff.next_probe.is_some()
    }

    pub(super) fn delivered(&mut self) {
        let growth = if self.has_failed { 1 } else { FIRST_GROWTH };
        self.window = MAX_WINDOW.min(self.window + growth);
        self.forgive();
    }

    /// Forgets the run of failures. What the callback asked for with `Retry-After` still holds.
    pub(super) fn forgive(&mut self) {
        self.failures = 0;
        self.rejections = 0;
        self.postponements = 0;
        self.backoff = None;
    }

    pub(super) fn failed(
        &mut self,
        fault: Fault,
        is_first_attempt: bool,
        policy: &Policy,
        jitter: f64,
        now: Instant,
    ) {
        self.window = FIRST_WINDOW.max(self.window - 1);
        self.has_failed = true;
        self.postponements = 0;
        if fault == Fault::Event && self.rejections < MAX_REJECTIONS {
            // An event that is rejected again says nothing new about the callback.
            self.rejections += u32::from(is_first_attempt);
            self.failures = 0;
            self.backoff = None;
            return;
        }
        self.failures += 1;
        if self.failures < RUN_BEFORE_PROBES {
            return;
        }
        let backoff = self.backoff.get_or_insert(Backoff {
            probes: 0,
            next_probe: None,
            next_for_new_event: None,
        });
        // An operator who chose short waits between attempts does not expect longer ones between probes.
        let longest = MAX_BACKOFF.min(policy.longest_retry());
        let wait = FIRST_BACKOFF
            .saturating_mul(2_u32.saturating_pow(backoff.probes))
            .min(longest);
        backoff
            .next_probe
            .get_or_insert(now + Policy::jittered(wait, jitter));
        backoff.next_for_new_event = (fault != Fault::Callback).then(|| now + NEW_EVENT_BACKOFF);
    }

    /// The callback said `Retry-After`, which is about the callback and not the event.
    pub(super) fn asked_to_wait(&mut self, until: Instant) {
        self.asked_until = self.asked_until.max(Some(until));
    }

    pub(super) fn postponed(&mut self, now: Instant) {
        self.postponements = self.postponements.saturating_add(1);
        if self.postponements >= RUN_OF_POSTPONEMENTS {
            self.pause(now);
        }
    }

    /// The hook gave an answer.
    pub(super) fn judged(&mut self) {
        self.postponements = 0;
    }

    pub(super) fn pause(&mut self, now: Instant) {
        self.paused_until = Some(now + PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_JITTER: f64 = 0.5;

    fn after_failures(fault: Fault, count: usize, now: Instant) -> ConcurrencyWindow {
        let mut concurrency = ConcurrencyWindow::new();
        (0..count)
            .for_each(|_| concurrency.failed(fault, true, &Policy::example(), NO_JITTER, now));
        concurrency
    }

    #[test]
    fn the_window_opens_in_two_round_trips_unless_the_callback_has_failed() {
        let limits = |mut concurrency: ConcurrencyWindow| {
            [(); 3].map(|()| {
                (0..concurrency.limit()).for_each(|_| concurrency.delivered());
                concurrency.limit()
            })
        };
        assert_eq!(limits(ConcurrencyWindow::new()), [32, 64, 64]);
        let mut delivered_one = ConcurrencyWindow::new();
        delivered_one.delivered();
        assert_eq!(limits(delivered_one), [64, 64, 64]);
        let failed_once = after_failures(Fault::Event, 1, Instant::now());
        assert_eq!(limits(failed_once), [8, 16, 32]);
        assert_eq!(limits(ConcurrencyWindow::restored(true, None)), [5, 10, 20]);
    }

    #[test]
    fn probes_of_a_callback_that_is_away_are_spaced_further_and_further() {
        let mut now = Instant::now();
        let mut concurrency = after_failures(Fault::Callback, 4, now);
        let mut waits = Vec::new();
        for _ in 0..8 {
            let probe = concurrency.not_before(true).unwrap();
            waits.push((probe - now).as_secs());
            now = probe;
            concurrency.begin(now);
            concurrency.failed(Fault::Callback, true, &Policy::example(), NO_JITTER, now);
        }
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);
        concurrency.delivered();
        assert_eq!(
            (concurrency.not_before(false), concurrency.limit()),
            (None, 5)
        );
    }

    #[test]
    fn rejected_events_do_not_slow_the_queue_until_there_are_too_many_to_believe() {
        let now = Instant::now();
        let concurrency = after_failures(Fault::Event, 1000, now);
        assert_eq!(
            (concurrency.not_before(false), concurrency.limit()),
            (None, FIRST_WINDOW)
        );
        assert!(after_failures(Fault::Event, 1004, now).is_in_trouble());
    }

    #[test]
    fn a_success_does_not_cut_short_what_the_callback_asked_for() {
        let (mut concurrency, until) = (
            ConcurrencyWindow::new(),
            Instant::now() + Duration::from_secs(30),
        );
        concurrency.asked_to_wait(until);
        concurrency.delivered();
        assert_eq!(concurrency.not_before(true), Some(until));
    }
}
