//! Decides which events the command gets next, and what follows a failure. No IO.
//!
//! A batch that fails is bisected until the event at fault fails alone. An exit status does not say whether the event or
//! the agent is at fault, so only a success tells the two apart:
//!
//! - If a run has succeeded since a batch first failed, the batch is *suspect*. It is retried at its own pace, holds up
//!   no other batch, and is set aside once it is one event that has used its attempts.
//! - Otherwise the agent may be down. All batches wait out one backoff, and nothing is set aside.

use std::num::NonZeroU32;
use std::time::Duration;

use mcp_events_util::backoff::Backoff;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause before a failed command runs again. It is long because each run may be a paid call to a model.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How many suspect batches may fail with no success between, before the agent is taken to be down again. Bisecting the
/// largest batch takes 14 runs, and this leaves room for several bad events side by side.
const MAX_SUSPECT_FAILURES: u32 = 32;
/// After this many events have failed alone with no success between, `--once` gives up. The pauses add up to 15 seconds.
const FAILURES_WITH_ONCE: u32 = 5;

/// The batches that have been taken from the inbox and not yet handled.
///
/// [`next`](Self::next) says what to run. The caller reports each run with [`succeeded`](Self::succeeded) or
/// [`failed`](Self::failed). An index is good until one of those calls.
pub(super) struct Retries<T> {
    /// Oldest first.
    batches: Vec<Batch<T>>,
    max_attempts: NonZeroU32,
    streak: Streak,
}

struct Batch<T> {
    events: Vec<T>,
    has_failed: bool,
    is_suspect: bool,
    /// How often the batch has failed as a single event.
    attempts: u32,
    /// Paces the attempts of a suspect event.
    backoff: Backoff,
    due: Instant,
}

/// The failures since the last success.
struct Streak {
    has_begun: bool,
    suspect_failures: u32,
    /// Grows with each event that fails alone while the agent may be down.
    backoff: Backoff,
    retries_due: Instant,
    /// New events have a backoff of their own, so one bad event that has failed for hours does not delay them.
    new_backoff: Backoff,
    new_due: Instant,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// Take a batch from the inbox, [`add`](Retries::add) it, and run it.
    New,
    Retry(usize),
    /// Ask again at this time, or when the inbox has a batch.
    Wait(Option<Instant>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Split(Duration),
    Retry(Duration),
    /// Store the event elsewhere, and then [`remove`](Retries::remove) it. Until then it is retried.
    SetAside,
}

impl<T> Retries<T> {
    pub(super) fn new(max_attempts: NonZeroU32, now: Instant) -> Self {
        Self {
            batches: Vec::new(),
            max_attempts,
            streak: Streak::new(now),
        }
    }

    /// Returns what to run now. `has_new` says whether the inbox has a batch.
    pub(super) fn next(&self, has_new: bool, now: Instant) -> Next {
        let due_at = |batch: &Batch<T>| batch.due.max(self.streak.retries_due);
        let due = self
            .batches
            .iter()
            .enumerate()
            .filter(|(_, batch)| due_at(batch) <= now);
        // Each choice comes with its attempts so far.
        let retries = due.map(|(index, batch)| (Next::Retry(index), batch.attempts));
        let new = (has_new && self.streak.new_due <= now).then_some((Next::New, 0));
        let mut choices = retries.chain(new);
        // While runs succeed, the oldest events go first. After a failure, the least tried are the likeliest to succeed.
        // They are taken from each end in turn, so that a row of bad events does not look like an outage for long.
        let failures = self.streak.backoff.failures();
        let chosen = if !self.streak.has_begun {
            choices.next()
        } else if failures > 0 && failures.is_multiple_of(2) {
            choices.rev().min_by_key(|(_, attempts)| *attempts)
        } else {
            choices.min_by_key(|(_, attempts)| *attempts)
        };
        let times = self
            .batches
            .iter()
            .map(due_at)
            .chain(has_new.then_some(self.streak.new_due));
        chosen.map_or_else(|| Next::Wait(times.min()), |(next, _)| next)
    }

    /// Adds a batch that is about to run for the first time, and returns its index.
    pub(super) fn add(&mut self, events: Vec<T>) -> usize {
        self.batches.push(Batch {
            events,
            has_failed: false,
            is_suspect: false,
            attempts: 0,
            backoff: backoff(),
            due: self.streak.new_due,
        });
        self.batches.len() - 1
    }

    pub(super) fn events(&self, index: usize) -> &[T] {
        &self.batches[index].events
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Whether `--once` should give up, because the agent seems to be down and no event can be set aside.
    /// `is_exhausted` says that no new events will come.
    pub(super) fn is_stuck(&self, is_exhausted: bool) -> bool {
        let can_be_set_aside = |it: &Batch<T>| {
            // An event that is still here after it was to be set aside could not be stored.
            it.is_suspect && (it.attempts < self.max_attempts.get() || it.backoff.failures() == 0)
        };
        let has_tried_all = is_exhausted && self.batches.iter().all(|it| it.attempts > 0);
        !self.is_empty()
            && !self.batches.iter().any(can_be_set_aside)
            && (has_tried_all || self.streak.backoff.failures() >= FAILURES_WITH_ONCE)
    }

    /// Removes a batch that the command has handled, and returns its events.
    pub(super) fn succeeded(&mut self, index: usize, now: Instant) -> Vec<T> {
        self.streak = Streak::new(now);
        for batch in &mut self.batches {
            batch.is_suspect = true;
        }
        self.remove(index)
    }

    pub(super) fn failed(&mut self, index: usize, now: Instant) -> Verdict {
        let (streak, batch) = (&mut self.streak, &mut self.batches[index]);
        streak.has_begun = true;
        if !std::mem::replace(&mut batch.has_failed, true) {
            streak.new_due = now + streak.new_backoff.next_pause();
        }
        if batch.is_suspect && batch.backoff.failures() == 0 {
            streak.suspect_failures += 1;
        }
        let is_alone = batch.events.len() == 1;
        let may_be_down = !batch.is_suspect || streak.suspect_failures > MAX_SUSPECT_FAILURES;
        let pause = match (may_be_down, is_alone) {
            (true, true) => streak.backoff.next_pause(),
            // Bisecting does not lengthen the pause, or one bad event among hundreds would hold up the rest for an hour.
            (true, false) => FIRST_PAUSE,
            (false, _) => Duration::ZERO,
        };
        streak.retries_due = streak.retries_due.max(now + pause);

        if !is_alone {
            let second_half = Batch {
                events: batch.events.split_off(batch.events.len() / 2),
                backoff: backoff(),
                ..*batch
            };
            self.batches.insert(index + 1, second_half);
            return Verdict::Split(streak.retries_due - now);
        }
        batch.attempts += 1;
        if batch.is_suspect {
            batch.due = now + batch.backoff.next_pause();
            if batch.attempts >= self.max_attempts.get() {
                return Verdict::SetAside;
            }
        }
        Verdict::Retry(batch.due.max(streak.retries_due) - now)
    }

    pub(super) fn remove(&mut self, index: usize) -> Vec<T> {
        self.batches.remove(index).events
    }
}

impl Streak {
    fn new(now: Instant) -> Self {
        Self {
            has_begun: false,
            suspect_failures: 0,
            backoff: backoff(),
            retries_due: now,
            new_backoff: backoff(),
            new_due: now,
        }
    }
}

fn backoff() -> Backoff {
    Backoff::new(FIRST_PAUSE, MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const HOUR: u64 = 3600;

    #[derive(Default)]
    struct Ledger {
        handled: Vec<u32>,
        set_aside: Vec<u32>,
        /// The second at which each run began, and its events.
        runs: Vec<(u64, Vec<u32>)>,
    }

    /// Runs an agent for up to a day of simulated time. `arrivals` has the second at which each batch comes, and
    /// `succeeds` is given the second and the events of a run.
    fn simulate(
        arrivals: impl IntoIterator<Item = (u64, Vec<u32>)>,
        mut succeeds: impl FnMut(u64, &[u32]) -> bool,
    ) -> Ledger {
        let (start, mut second) = (Instant::now(), 0);
        let mut retries = Retries::new(NonZeroU32::new(5).unwrap(), start);
        let (mut arrivals, mut ledger) = (VecDeque::from_iter(arrivals), Ledger::default());
        while second < 24 * HOUR {
            let now = start + Duration::from_secs(second);
            let arrived = arrivals.iter().take_while(|(at, _)| *at <= second).count();
            let index = match retries.next(arrived > 0, now) {
                Next::New => retries.add(arrivals.drain(..arrived).flat_map(|it| it.1).collect()),
                Next::Retry(index) => index,
                Next::Wait(until) => {
                    let arrival = arrivals.front().map(|it| it.0).filter(|_| arrived == 0);
                    let times = until
                        .map(|it| (it - start).as_secs())
                        .into_iter()
                        .chain(arrival);
                    second = times.min().unwrap_or(u64::MAX);
                    continue;
                }
            };
            ledger.runs.push((second, retries.events(index).to_vec()));
            if succeeds(second, retries.events(index)) {
                ledger.handled.extend(retries.succeeded(index, now));
            } else if retries.failed(index, now) == Verdict::SetAside {
                ledger.set_aside.extend(retries.remove(index));
            }
        }
        ledger
    }

    fn backlog(count: u32) -> [(u64, Vec<u32>); 1] {
        [(0, (0..count).collect())]
    }

    impl Ledger {
        fn last_run(&self) -> u64 {
            self.runs.last().unwrap().0
        }
    }

    #[test]
    fn one_bad_event_among_a_thousand_is_set_aside_after_five_attempts_alone_and_few_runs() {
        for bad in [0, 1, 500, 999] {
            let ledger = simulate(backlog(1000), |_, events| !events.contains(&bad));
            assert_eq!(ledger.set_aside, [bad]);
            assert_eq!(
                ledger.handled,
                Vec::from_iter((0..1000).filter(|it| *it != bad))
            );
            assert_eq!(
                ledger
                    .runs
                    .iter()
                    .filter(|(_, events)| *events == [bad])
                    .count(),
                5
            );
            assert!(ledger.runs.len() <= 25 && ledger.last_run() <= 30, "{bad}");
        }
    }

    #[test]
    fn an_agent_that_refuses_large_batches_gets_all_events_in_order() {
        let ledger = simulate(backlog(1000), |_, events| events.len() <= 20);
        assert_eq!(ledger.handled, Vec::from_iter(0..1000));
        assert!(ledger.last_run() <= 10);
    }

    #[test]
    fn while_the_agent_is_down_runs_are_rare_and_nothing_is_set_aside() {
        let trickle = (1..3000).map(|event| (u64::from(event) * 10, vec![1000 + event]));
        let arrivals = backlog(1000).into_iter().chain(trickle);
        let ledger = simulate(arrivals, |second, _| second >= 8 * HOUR);
        assert_eq!((ledger.handled.len(), ledger.set_aside.len()), (3999, 0));
        let while_down = ledger.runs.iter().filter(|(second, _)| *second < 8 * HOUR);
        assert!(while_down.count() <= 8 * 60);
    }

    #[test]
    fn a_lone_bad_event_waits_for_a_success_and_does_not_delay_the_event_that_brings_it() {
        let ledger = simulate([(0, vec![0]), (HOUR, vec![1])], |_, events| events == [1]);
        let seconds = Vec::from_iter(ledger.runs.iter().map(|(second, _)| *second));
        assert_eq!(seconds[..5], [0, 1, 3, 7, 15]);
        assert_eq!(
            ledger.runs[seconds.len() - 2..],
            [(HOUR, vec![1]), (HOUR, vec![0])]
        );
        assert_eq!(ledger.set_aside, [0]);
    }

    #[test]
    fn a_row_of_bad_events_at_the_front_does_not_hide_the_good_ones() {
        let ledger = simulate(backlog(20), |_, events| events.iter().all(|it| *it >= 10));
        assert_eq!((ledger.handled.len(), ledger.set_aside.len()), (10, 10));
        assert!(ledger.last_run() <= 60);
    }

    #[test]
    fn an_agent_that_goes_down_again_after_one_success_does_not_have_its_backlog_set_aside() {
        let mut runs = 0;
        let ledger = simulate(backlog(1000), |second, _| {
            runs += 1;
            runs == 5 || second >= 8 * HOUR
        });
        assert_eq!((ledger.handled.len(), ledger.set_aside.len()), (1000, 0));
    }

    #[test]
    fn new_events_that_keep_coming_do_not_put_off_a_bad_events_attempts() {
        let arrivals = (0..100).map(|event| (u64::from(event), vec![event]));
        let ledger = simulate(arrivals, |_, events| !events.contains(&0));
        let last_attempt = ledger.runs.iter().rfind(|(_, events)| *events == [0]);
        assert!(last_attempt.unwrap().0 <= 20);
        assert_eq!(ledger.set_aside, [0]);
    }
}
