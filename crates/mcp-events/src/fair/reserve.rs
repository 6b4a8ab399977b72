//! Slots that are kept in reserve for when a burst of calls has taken all the others, and hangs.
//!
//! Before a healthy newcomer has made a call, the only thing that tells it from the burst is that it arrived later. So
//! reserved permits go to the latest arrival first, at intervals long enough that only about half of the reserve is in
//! use even if every call hangs. An owner whose call succeeds quickly is trusted for a moment, and may take more
//! reserved permits without waiting for the interval.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{FairQueue, Owner};

/// How many of the latest arrivals are remembered. Earlier arrivals wait their turn in the queue.
const NEWCOMERS: usize = 64;
/// How many reserved permits may be taken at once after a quiet period, without waiting for the interval.
const BURST: u32 = 4;
const QUICK: Duration = Duration::from_millis(250);
const TRUST: Duration = Duration::from_secs(1);
/// The most owners that are trusted at a time. The list is searched whenever a slot is wanted and none is free.
const TRUSTED: usize = 16;

pub(crate) struct Reserve {
    size: usize,
    in_use: usize,
    /// The time between permits for owners that are not trusted.
    interval: Duration,
    /// The state of the rate limit. Each permit for an untrusted owner moves this time one `interval` later, and no
    /// such permit is given while it is [`BURST`] intervals or more in the future.
    paid_until: Option<Instant>,
    /// The owners that most recently began to wait, with the latest at the back.
    newcomers: VecDeque<Owner>,
    /// The owners that recently released a reserved permit after a quick success.
    trusted: Recent,
}

/// The last few owners that were added, each with the time at which its [`TRUST`] runs out.
#[derive(Default)]
struct Recent(VecDeque<(Owner, Instant)>);

/// A slot from the reserve.
#[derive(Debug)]
pub(crate) struct ReservedPermit {
    since: Instant,
}

impl Reserve {
    /// Makes a reserve of `size` slots. `longest` is how long a slot can be held.
    pub(crate) fn new(size: usize, longest: Duration) -> Self {
        let interval = longest / (size as u32 / 2).max(1);
        Self {
            size,
            in_use: 0,
            interval,
            paid_until: None,
            newcomers: VecDeque::new(),
            trusted: Recent::default(),
        }
    }

    /// Notes an owner that has just begun to wait.
    pub(crate) fn welcome(&mut self, owner: Owner) {
        if self.newcomers.back() == Some(&owner) {
            return;
        }
        if self.newcomers.len() == NEWCOMERS {
            self.newcomers.pop_front();
        }
        self.newcomers.push_back(owner);
    }

    /// Takes a waiting item from `queue` and gives it a reserved permit, if one can be given now. The queue counts the
    /// slot against its owner, like any other slot.
    pub(crate) fn take<T>(
        &mut self,
        queue: &mut FairQueue<T>,
        now: Instant,
    ) -> Option<(Owner, T, ReservedPermit)> {
        if self.in_use >= self.size || !queue.is_waiting() {
            return None;
        }
        let (owner, item) = self
            .next_trusted(queue, now)
            .or_else(|| self.next_untried(queue, now))?;
        self.in_use += 1;
        Some((owner, item, ReservedPermit { since: now }))
    }

    pub(crate) fn release(
        &mut self,
        reserved: ReservedPermit,
        owner: Owner,
        succeeded: bool,
        now: Instant,
    ) {
        self.in_use -= 1;
        // A slow success does not remove trust, because a pause of this process makes every call look slow. The trust
        // then expires by itself.
        if !succeeded {
            self.trusted.remove(owner);
        } else if now < reserved.since + QUICK {
            self.trusted.add(owner, now);
        }
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    fn next_trusted<T>(&mut self, queue: &mut FairQueue<T>, now: Instant) -> Option<(Owner, T)> {
        // Trusted owners may not take the last quarter of the reserve, so that they do not shut newcomers out.
        if self.in_use + self.size / 4 >= self.size {
            return None;
        }
        let share = self.share();
        let mut trusted = self.trusted.at(now);
        trusted.find_map(|owner| Some((owner, queue.pop_for(owner, share)?)))
    }

    fn next_untried<T>(&mut self, queue: &mut FairQueue<T>, now: Instant) -> Option<(Owner, T)> {
        let paid_until = self.paid_until.map_or(now, |until| until.max(now));
        if paid_until >= now + self.interval * BURST {
            return None;
        }
        let share = self.share();
        let mut newcomers = std::iter::from_fn(|| self.newcomers.pop_back());
        let latest = newcomers.find_map(|owner| Some((owner, queue.pop_for(owner, share)?)));
        let next = latest.or_else(|| queue.pop(share))?;
        self.paid_until = Some(paid_until + self.interval);
        Some(next)
    }

    /// Returns a principal's share: a principal that holds this many slots gets no reserved permit.
    fn share(&self) -> usize {
        (self.size / 4).max(1)
    }
}

impl Recent {
    fn add(&mut self, owner: Owner, now: Instant) {
        self.remove(owner);
        if self.0.len() == TRUSTED {
            self.0.pop_front();
        }
        self.0.push_back((owner, now + TRUST));
    }

    fn remove(&mut self, owner: Owner) {
        self.0.retain(|&(it, _)| it != owner);
    }

    fn at(&self, now: Instant) -> impl Iterator<Item = Owner> {
        let current = self.0.iter().filter(move |(_, until)| now < *until);
        current.map(|&(owner, _)| owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_secs(5);

    fn arrive(queue: &mut FairQueue<String>, reserve: &mut Reserve, name: &str) {
        queue.push(Owner::new(name, ()), name.into());
        reserve.welcome(Owner::new(name, ()));
    }

    #[test]
    fn a_newcomer_passes_a_crowd_whose_loans_all_hang() {
        let (mut queue, mut reserve, start) = (
            FairQueue::default(),
            Reserve::new(64, LONGEST),
            Instant::now(),
        );
        (0..5000).for_each(|user| arrive(&mut queue, &mut reserve, &user.to_string()));
        for millisecond in 0..5000 {
            while reserve
                .take(&mut queue, start + Duration::from_millis(millisecond))
                .is_some()
            {}
        }
        assert_eq!(reserve.in_use, 32 + BURST as usize);

        arrive(&mut queue, &mut reserve, "healthy");
        let now = start + LONGEST + reserve.interval();
        let (owner, name, reserved) = reserve.take(&mut queue, now).unwrap();
        assert_eq!(name, "healthy");

        reserve.release(reserved, owner, true, now);
        (0..8).for_each(|_| queue.push(owner, "healthy".into()));
        let in_use = std::iter::from_fn(|| reserve.take(&mut queue, now))
            .filter(|(_, name, _)| name == "healthy");
        assert_eq!(in_use.count(), 8, "a quick return earns loans with no wait");
    }

    #[test]
    fn trust_outlasts_a_slow_success_and_not_a_failure() {
        for succeeded in [true, false] {
            let (mut queue, mut reserve, start) = (
                FairQueue::default(),
                Reserve::new(64, LONGEST),
                Instant::now(),
            );
            (0..2).for_each(|_| arrive(&mut queue, &mut reserve, "a"));
            let (owner, _, first) = reserve.take(&mut queue, start).unwrap();
            let (_, _, second) = reserve.take(&mut queue, start).unwrap();
            reserve.release(first, owner, true, start);
            reserve.release(second, owner, succeeded, start + QUICK);
            assert_eq!(reserve.trusted.0.len(), usize::from(succeeded));
        }
    }

    #[test]
    fn a_failed_or_slow_return_earns_no_trust() {
        for (succeeded, took) in [(false, Duration::ZERO), (true, QUICK)] {
            let (mut queue, mut reserve, start) = (
                FairQueue::default(),
                Reserve::new(64, LONGEST),
                Instant::now(),
            );
            arrive(&mut queue, &mut reserve, "a");
            let (owner, _, reserved) = reserve.take(&mut queue, start).unwrap();
            reserve.release(reserved, owner, succeeded, start + took);
            assert!(reserve.trusted.0.is_empty());
        }
    }
}
