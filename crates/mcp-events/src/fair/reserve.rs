//! Slots that are kept back for when a crowd has taken the others, and does not return them.
//!
//! Until it has tried, nothing tells a healthy newcomer from the crowd, except that it came later. So half
//! of the reserve is lent to the latest to arrive, too slowly to run out even if every loan hangs. Whoever
//! returns a loan quickly is trusted for a moment, and may borrow from the other half with no wait.
//! Whoever was served quickly just before the crowd came may borrow one slot so, to earn that trust.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{FairQueue, Owner};

/// Arrivals that are remembered. Earlier ones wait their turn in the queue.
const NEWCOMERS: usize = 64;
/// Loans that may be made together after a quiet spell.
const BURST: u32 = 4;
const QUICK: Duration = Duration::from_millis(250);
const TRUST: Duration = Duration::from_secs(1);
/// Owners that are trusted at once. Each is looked at whenever a slot is wanted and none is free.
const TRUSTED: usize = 16;

pub(crate) struct Reserve {
    size: usize,
    lent: usize,
    /// The time between loans to those who are not trusted.
    pace: Duration,
    /// When the loans so far will have been paid for, at that pace.
    paid_until: Option<Instant>,
    /// The latest last.
    newcomers: VecDeque<Owner>,
    /// Those that returned a loan quickly.
    trusted: Recent,
    /// Those that returned another slot quickly. They are many, and must not push the trusted out.
    vouched_for: Recent,
}

/// The last few owners that did something within [`TRUST`], each with the end of that time.
#[derive(Default)]
struct Recent(VecDeque<(Owner, Instant)>);

/// A slot from the reserve.
#[derive(Debug)]
pub(crate) struct Loan {
    since: Instant,
}

impl Reserve {
    /// `longest` is how long a slot can be held.
    pub(crate) fn new(size: usize, longest: Duration) -> Self {
        let pace = longest / (size as u32 / 2).max(1);
        Self {
            size,
            lent: 0,
            pace,
            paid_until: None,
            newcomers: VecDeque::new(),
            trusted: Recent::default(),
            vouched_for: Recent::default(),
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

    /// The queue counts the slot against its owner, as it does any other.
    pub(crate) fn lend<T>(
        &mut self,
        queue: &mut FairQueue<T>,
        now: Instant,
    ) -> Option<(Owner, T, Loan)> {
        if self.lent >= self.size || !queue.is_waiting() {
            return None;
        }
        let (owner, item) = self
            .next_trusted(queue, now)
            .or_else(|| self.next_untried(queue, now))?;
        self.lent += 1;
        Some((owner, item, Loan { since: now }))
    }

    pub(crate) fn repay(&mut self, loan: Loan, owner: Owner, succeeded: bool, now: Instant) {
        self.lent -= 1;
        // After a slow success, trust runs out by itself. A pause of this process makes any return slow.
        if !succeeded {
            self.trusted.remove(owner);
            self.vouched_for.remove(owner);
        } else if now < loan.since + QUICK {
            self.trusted.add(owner, now);
        }
    }

    /// Notes a success in a slot that was no loan. A busy owner may have all its requests waiting while a
    /// crowd is still arriving, and would then never be the latest newcomer.
    pub(super) fn vouch(&mut self, owner: Owner, since: Instant, now: Instant) {
        if now < since + QUICK {
            self.vouched_for.add(owner, now);
        }
    }

    pub(super) fn pace(&self) -> Duration {
        self.pace
    }

    fn next_trusted<T>(&mut self, queue: &mut FairQueue<T>, now: Instant) -> Option<(Owner, T)> {
        // Loans that hang can fill the paced half, so the trusted go by what is left beyond a margin for it.
        if self.lent + self.size / 4 >= self.size {
            return None;
        }
        let mut next_of = |recent: &Recent, limit| {
            let mut owners = recent.at(now);
            owners.find_map(|owner| Some((owner, queue.pop_for(owner, limit)?)))
        };
        next_of(&self.trusted, self.share()).or_else(|| next_of(&self.vouched_for, 1))
    }

    fn next_untried<T>(&mut self, queue: &mut FairQueue<T>, now: Instant) -> Option<(Owner, T)> {
        let paid_until = self.paid_until.map_or(now, |until| until.max(now));
        if paid_until >= now + self.pace * BURST {
            return None;
        }
        let share = self.share();
        let mut newcomers = std::iter::from_fn(|| self.newcomers.pop_back());
        let latest = newcomers.find_map(|owner| Some((owner, queue.pop_for(owner, share)?)));
        let next = latest.or_else(|| queue.pop(share))?;
        self.paid_until = Some(paid_until + self.pace);
        Some(next)
    }

    /// Nothing is lent to a principal that holds this much.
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
                .lend(&mut queue, start + Duration::from_millis(millisecond))
                .is_some()
            {}
        }
        assert_eq!(reserve.lent, 32 + BURST as usize);

        arrive(&mut queue, &mut reserve, "healthy");
        let now = start + LONGEST + reserve.pace();
        let (owner, name, loan) = reserve.lend(&mut queue, now).unwrap();
        assert_eq!(name, "healthy");

        reserve.repay(loan, owner, true, now);
        (0..8).for_each(|_| queue.push(owner, "healthy".into()));
        let lent = std::iter::from_fn(|| reserve.lend(&mut queue, now))
            .filter(|(_, name, _)| name == "healthy");
        assert_eq!(lent.count(), 8, "a quick return earns loans with no wait");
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
            let (owner, _, first) = reserve.lend(&mut queue, start).unwrap();
            let (_, _, second) = reserve.lend(&mut queue, start).unwrap();
            reserve.repay(first, owner, true, start);
            reserve.repay(second, owner, succeeded, start + QUICK);
            assert_eq!(reserve.trusted.0.len(), usize::from(succeeded));
        }
    }

    #[test]
    fn an_owner_that_is_vouched_for_gets_one_loan_with_no_wait() {
        let (mut queue, mut reserve, now) = (
            FairQueue::default(),
            Reserve::new(64, LONGEST),
            Instant::now(),
        );
        reserve.vouch(Owner::new("a", ()), now, now);
        (0..8).for_each(|_| arrive(&mut queue, &mut reserve, "a"));
        (0..100).for_each(|user| arrive(&mut queue, &mut reserve, &user.to_string()));
        let lent = std::iter::from_fn(|| reserve.lend(&mut queue, now));
        assert_eq!(lent.filter(|(_, name, _)| name == "a").count(), 1);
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
            let (owner, _, loan) = reserve.lend(&mut queue, start).unwrap();
            reserve.repay(loan, owner, succeeded, start + took);
            assert!(reserve.trusted.0.is_empty());
        }
    }
}
