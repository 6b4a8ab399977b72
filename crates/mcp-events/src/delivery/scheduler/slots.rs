//! Limits how many attempts are in flight, and decides which subscription gets the next slot.
//!
//! A slot stands for a connection and 8 KiB of a body, so a large event takes several. Attempts are put in classes by
//! how their callbacks have behaved. Each class may fill the slots only up to its own ceiling, so attempts that are
//! likely to hang can never take the last slots. Within a class, a [`FairQueue`] shares the slots out.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::fair::{FairQueue, Owner, Reserve, ReservedPermit};
use crate::store::Key;

const BYTES_PER_SLOT: usize = 8 << 10;

/// The classes of attempt, in the order that they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// An additional concurrent attempt to a quick callback that is keeping up with new events.
    Live,
    /// An attempt of a subscription that has no other in flight, unless its last attempt failed.
    First,
    /// An additional concurrent attempt to a quick callback that is working off a backlog.
    Backlog,
    /// An additional concurrent attempt to a slow or untried callback, or any attempt to a failing callback.
    Slow,
}

/// The limits on one class.
struct Rule {
    /// The class gets no slot once this many sixteenths of all slots are in use.
    ceiling: usize,
    limit: Limit,
}

#[derive(Clone, Copy)]
enum Limit {
    /// At most this many of the class's attempts may be connecting. This keeps a burst of TLS handshakes from
    /// delaying all other work.
    Starting(usize),
    /// The class has this many slots, but a slot stops counting once it has been held for [`YOUNG`]. So callbacks that
    /// turn slow block the class for no longer than that.
    Young(usize),
    /// The class has this many slots, however long each is held.
    Held(usize),
}

/// How long an attempt can count as connecting. A connection that takes longer is waiting for the network, not the CPU.
const STARTING: Duration = Duration::from_millis(100);
/// How long a slot counts against [`Limit::Young`]. It is twice what a 50 ms receiver takes, and well below a delay
/// that other subscribers would notice.
const YOUNG: Duration = Duration::from_millis(100);

impl Class {
    pub(super) const ALL: [Self; 4] = [Self::Live, Self::First, Self::Backlog, Self::Slow];

    /// Returns the class's limits.
    ///
    /// A principal that is alone gets half of the 128 slots, which keeps a 50 ms receiver above 1,000 deliveries a
    /// second. More slots only cost cache misses. `First` and `Slow` have tight limits because their attempts mostly
    /// need a TLS handshake. With limits two to four times as high, a burst of handshakes on two slow cores keeps other
    /// subscribers waiting for a second.
    fn rule(self) -> Rule {
        let (ceiling, limit) = match self {
            Self::Live => (15, Limit::Young(128)),
            Self::Backlog => (14, Limit::Young(128)),
            Self::First => (13, Limit::Starting(32)),
            Self::Slow => (13, Limit::Held(320)),
        };
        Rule { ceiling, limit }
    }
}

/// The right to make one attempt. It must be given back to [`Slots::release`].
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) class: Class,
    pub(super) since: Instant,
    id: u64,
    owner: Owner,
    weight: usize,
    reserved: Option<ReservedPermit>,
}

impl Slot {
    /// Whether [`Slots::connected`] may make room for another attempt.
    pub(super) fn limits_connecting(&self) -> bool {
        matches!(self.class.rule().limit, Limit::Starting(_))
    }
}

pub(super) struct Slots {
    size: usize,
    used: usize,
    /// One pool for each class, indexed by `Class as usize`.
    pools: [Pool; Class::ALL.len()],
    last_id: u64,
}

struct Pool {
    queue: FairQueue<Key>,
    /// The slots that count against the class's limit, oldest first. The limits keep this list short.
    counted: VecDeque<Counted>,
    counted_weight: usize,
    reserve: Option<Reserve>,
}

struct Counted {
    id: u64,
    owner: Owner,
    weight: usize,
    since: Instant,
}

impl Slots {
    /// Makes `size` slots. `longest` is how long an attempt can take.
    pub(super) fn new(size: usize, longest: Duration) -> Self {
        let pool = |class| {
            // The reserve lies in the last sixteenth of the slots, which no class reaches.
            let reserve = (class == Class::First).then(|| Reserve::new(size / 32, longest));
            Pool {
                queue: FairQueue::default(),
                counted: VecDeque::new(),
                counted_weight: 0,
                reserve,
            }
        };
        Self {
            size,
            used: 0,
            pools: Class::ALL.map(pool),
            last_id: 0,
        }
    }

    /// Puts a subscription in line for a slot of this class. `is_news` says that it is waiting because of an event that
    /// has only just arrived, which makes it a newcomer for the reserve.
    pub(super) fn request(&mut self, class: Class, owner: Owner, key: Key, is_news: bool) {
        let pool = &mut self.pools[class as usize];
        pool.queue.push(owner, key);
        if let Some(reserve) = pool.reserve.as_mut().filter(|_| is_news) {
            reserve.welcome(owner);
        }
    }

    /// Gives a slot to the next waiting subscription. The slot must be released even if the subscription's queue no
    /// longer needs it.
    pub(super) fn grant(&mut self, now: Instant) -> Option<(Slot, Key)> {
        Class::ALL
            .into_iter()
            .find_map(|class| self.grant_in(class, now))
    }

    /// Adds the size of an attempt's event to the slot's weight, once the size is known. This may take the
    /// class over its limit.
    pub(super) fn weigh(&mut self, slot: &mut Slot, bytes: usize) {
        let extra = bytes / BYTES_PER_SLOT;
        if extra == 0 {
            return;
        }
        slot.weight += extra;
        self.used += extra;
        let pool = &mut self.pools[slot.class as usize];
        let counted = pool.place(slot.id).map(|place| &mut pool.counted[place]);
        if counted.is_some() || !matches!(slot.class.rule().limit, Limit::Young(_)) {
            pool.queue.charge(slot.owner, extra);
        }
        if let Some(counted) = counted {
            counted.weight += extra;
            pool.counted_weight += extra;
        }
    }

    /// Notes that the attempt has its connection, so that it no longer counts against a limit on connecting.
    pub(super) fn connected(&mut self, slot: &Slot) {
        if slot.limits_connecting() {
            self.pools[slot.class as usize].uncount(slot.id);
        }
    }

    pub(super) fn release(&mut self, slot: Slot, succeeded: bool, now: Instant) {
        self.used -= slot.weight;
        let pool = &mut self.pools[slot.class as usize];
        let was_counted = pool.uncount(slot.id).is_some();
        if was_counted || !matches!(slot.class.rule().limit, Limit::Young(_)) {
            pool.queue.release(slot.owner, slot.weight);
        }
        if let Some((reserved, reserve)) = slot.reserved.zip(pool.reserve.as_mut()) {
            reserve.release(reserved, slot.owner, succeeded, now);
        }
    }

    #[cfg(test)]
    pub(super) fn used(&self) -> usize {
        self.used
    }

    fn grant_in(&mut self, class: Class, now: Instant) -> Option<(Slot, Key)> {
        let pool = &mut self.pools[class as usize];
        if !pool.queue.is_waiting() {
            return None;
        }
        let Rule { ceiling, limit } = class.rule();
        pool.age(limit, now);
        let below_ceiling = (self.size * ceiling / 16).saturating_sub(self.used);
        let free = match limit {
            Limit::Starting(most) if pool.counted_weight >= most => 0,
            Limit::Starting(_) => below_ceiling,
            Limit::Young(most) | Limit::Held(most) => {
                below_ceiling.min(most.min(self.size / 8).saturating_sub(pool.counted_weight))
            }
        };
        let (owner, key, reserved) = match pool.queue.pop(free) {
            Some((owner, key)) => (owner, key, None),
            None if self.used >= self.size => return None,
            None => {
                let (owner, key, reserved) = pool.reserve.as_mut()?.take(&mut pool.queue, now)?;
                (owner, key, Some(reserved))
            }
        };
        self.used += 1;
        self.last_id += 1;
        pool.counted.push_back(Counted {
            id: self.last_id,
            owner,
            weight: 1,
            since: now,
        });
        pool.counted_weight += 1;
        Some((
            Slot {
                class,
                since: now,
                id: self.last_id,
                owner,
                weight: 1,
                reserved,
            },
            key,
        ))
    }
}

impl Pool {
    /// Stops counting the slots that have been held too long for this kind of limit.
    fn age(&mut self, limit: Limit, now: Instant) {
        let span = match limit {
            Limit::Starting(_) => STARTING,
            Limit::Young(_) => YOUNG,
            Limit::Held(_) => return,
        };
        while let Some(first) = self.counted.front()
            && first.since + span <= now
        {
            if let (Some(aged), Limit::Young(_)) = (self.uncount(first.id), limit) {
                self.queue.release(aged.owner, aged.weight);
            }
        }
    }

    fn uncount(&mut self, id: u64) -> Option<Counted> {
        let counted = self.counted.remove(self.place(id)?)?;
        self.counted_weight -= counted.weight;
        Some(counted)
    }

    fn place(&self, id: u64) -> Option<usize> {
        self.counted.binary_search_by_key(&id, |it| it.id).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn crowd(slots: &mut Slots, class: Class, users: i64) {
        (0..users).for_each(|user| {
            slots.request(class, Owner::new(user.to_string(), "host"), Key(user), true)
        });
    }

    /// Takes every slot on offer, connects each, and gives none back.
    fn hang(slots: &mut Slots, bytes: usize, now: Instant) -> Vec<Slot> {
        let mut held = Vec::new();
        while let Some((mut slot, _)) = slots.grant(now) {
            slots.weigh(&mut slot, bytes);
            slots.connected(&slot);
            held.push(slot);
        }
        held
    }

    #[test]
    fn no_crowd_that_hangs_keeps_a_newcomer_on_its_host_waiting() {
        for class in Class::ALL {
            let (mut slots, start) = (Slots::new(4096, TIMEOUT), Instant::now());
            crowd(&mut slots, class, 20_000);
            let mut now = start;
            while now < start + TIMEOUT {
                hang(&mut slots, 0, now);
                now += YOUNG;
            }
            now += YOUNG;
            slots.request(Class::First, Owner::new("newcomer", "host"), Key(-1), true);
            let granted: Vec<Key> = std::iter::from_fn(|| slots.grant(now))
                .map(|(_, key)| key)
                .collect();
            assert!(granted.contains(&Key(-1)), "{class:?}");
        }
    }

    #[test]
    fn bytes_in_flight_are_bounded_and_all_come_back() {
        for class in Class::ALL {
            let (mut slots, now) = (Slots::new(4096, TIMEOUT), Instant::now());
            crowd(&mut slots, class, 2500);
            let mut held = hang(&mut slots, 250_000, now);
            held.extend(hang(&mut slots, 250_000, now + YOUNG));
            assert!(
                !held.is_empty() && held.len() * 250_000 <= 4096 * BYTES_PER_SLOT,
                "{class:?}"
            );
            held.into_iter()
                .for_each(|slot| slots.release(slot, true, now));
            assert_eq!(
                (slots.used, slots.pools[class as usize].counted_weight),
                (0, 0)
            );
        }
    }

    #[test]
    fn only_a_few_of_a_crowd_connect_at_once() {
        let (mut slots, now) = (Slots::new(8192, TIMEOUT), Instant::now());
        crowd(&mut slots, Class::First, 5000);
        assert!((32..48).contains(&std::iter::from_fn(|| slots.grant(now)).count()));
        assert!(
            slots.grant(now + STARTING).is_some(),
            "a host that is slow to connect must not stop the rest"
        );
    }
}
