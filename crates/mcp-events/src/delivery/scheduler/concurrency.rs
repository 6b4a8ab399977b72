//! The concurrency window of one subscription's queue: how many attempts may be in flight at once, and how long
//! to back off after failures.

use std::time::{Duration, Instant};

use super::policy::{Fault, Policy};

/// The window is how many attempts may be in flight at once. It starts with room for a slow event beside quick ones. It
/// grows with each success up to [`MAX_WINDOW`], which keeps a 50 ms receiver above 1,000 deliveries a second.
const FIRST_WINDOW: usize = 4;
const MAX_WINDOW: usize = 64;
/// How much each success adds to the window, until an attempt fails. After that, each success adds one. A
/// queue that opens with a backlog reaches the full window in two round trips, even if a burst leaves it
/// only one slot for the first.
const FIRST_GROWTH: usize = 7;
/// After this many failures in a row, the queue sends only probes: single attempts, with a backoff between them.
const RUN_BEFORE_PROBES: usize = FIRST_WINDOW;
/// After this many different events are rejected in a row, further rejections count as the callback's failures.
const MAX_REJECTIONS: u32 = 1000;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// During a backoff, the longest that a new event waits after a failure that may have been specific to another event.
const NEW_EVENT_BACKOFF: Duration = Duration::from_secs(3);
/// This many postponed attempts in a row pause the queue. Fewer do not, since the hook may fail for just one event.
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
    /// Attempts in a row that were postponed, usually because the hook or the store failed.
    postponements: u32,
    backoff: Option<Backoff>,
    /// The end of the callback's `Retry-After`.
    asked_until: Option<Instant>,
    /// The end of a pause that follows a failure of the hook or the store.
    paused_until: Option<Instant>,
}

#[derive(Debug)]
struct Backoff {
    /// Probes that have been sent.
    probes: u32,
    /// When the next probe may start. `None` from the start of a probe until it fails.
    next_probe: Option<Instant>,
    /// When a new event may be tried without waiting for `next_probe`. `None` if the latest failure was clearly the
    /// callback's fault, since a new event would then fail too.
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

    /// Returns the window of a queue restored from the store. If its callback was failing, it allows only one attempt
    /// at first, and one more failure starts the backoff.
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

    /// Records that an attempt begins. Returns true if it begins before the next probe is due, which only an
    /// attempt for a new event may do.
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

    /// Forgets the run of failures. A wait that the callback asked for with `Retry-After` still applies.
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
        // If the operator configured short waits between retries, the waits between probes are no longer than those.
        let longest = MAX_BACKOFF.min(policy.longest_retry());
        let wait = FIRST_BACKOFF
            .saturating_mul(2_u32.saturating_pow(backoff.probes))
            .min(longest);
        backoff
            .next_probe
            .get_or_insert(now + Policy::jittered(wait, jitter));
        backoff.next_for_new_event = (fault != Fault::Callback).then(|| now + NEW_EVENT_BACKOFF);
    }

    /// Records the callback's `Retry-After`. It holds back the whole queue, and not only the event that failed.
    pub(super) fn asked_to_wait(&mut self, until: Instant) {
        self.asked_until = self.asked_until.max(Some(until));
    }

    pub(super) fn postponed(&mut self, now: Instant) {
        self.postponements = self.postponements.saturating_add(1);
        if self.postponements >= RUN_OF_POSTPONEMENTS {
            self.pause(now);
        }
    }

    /// Ends the run of postponements, because an attempt reached a decision, such as an answer from the hook.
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
