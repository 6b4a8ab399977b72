//! Decides who gets the next slot: the group that holds the fewest, and of its principals the one that holds the fewest.
//!
//! Ordering by the slots held gives everyone an equal share of slot-time. An owner that keeps each slot ten times as
//! long is served a tenth as often.
//!
//! A principal's group is its tenant. For deliveries to a principal with no tenant, it is the callback's host.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use foldhash::HashMap;

/// A group may hold up to this many times the number of slots that are still free. One group can then have nearly all the
/// slots, which is needed because all of ChatGPT's users are on one host, and there is still room for other groups.
const GROUP_FACTOR: usize = 16;
/// How many groups `pop` searches for a principal that is within its share. More are seldom needed, and trying every
/// group would make each `pop` a full scan.
const GROUPS_TRIED: usize = 4;

/// A keyed hash of a name, which is cheaper to copy and compare than the name.
type Id = u64;

/// The principal and the group that a slot is counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    principal: Id,
    group: Id,
}

impl Owner {
    pub(crate) fn new(principal: impl Hash, group: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self {
            principal: HASHER.hash_one(principal),
            group: HASHER.hash_one(group),
        }
    }
}

pub(crate) struct FairQueue<T> {
    principals: HashMap<Id, Principal<T>>,
    groups: HashMap<Id, Group>,
    /// The groups that have an item waiting, in the order that they will be served.
    line: BTreeSet<Place>,
    /// A counter that stamps each arrival in a line, so that those who hold equally many slots are served round robin.
    arrivals: u64,
}

struct Principal<T> {
    /// The group of the principal's first request. All the principal's slots count against that group, so using many
    /// groups does not get a principal more slots.
    group: Id,
    held: usize,
    waiting: VecDeque<T>,
    arrival: u64,
}

#[derive(Default)]
struct Group {
    held: usize,
    /// This group's principals that have an item waiting, in the order that they will be served.
    line: BTreeSet<Place>,
    arrival: u64,
}

/// An entry in a line of groups or principals. The derived ordering depends on the order of the fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    held: usize,
    arrival: u64,
    id: Id,
}

impl<T> FairQueue<T> {
    pub(crate) fn push(&mut self, owner: Owner, item: T) {
        match self.principals.get_mut(&owner.principal) {
            // The principal is in line already, and a further item does not move it.
            Some(principal) if !principal.waiting.is_empty() => principal.waiting.push_back(item),
            _ => self.change(owner, |principal| principal.waiting.push_back(item)),
        }
    }

    /// Returns the next waiting item and charges its owner one unit, or returns `None` if the next owners have
    /// their share already.
    ///
    /// A principal is served only while it holds fewer units than are `free`. So a principal that is alone gets half of
    /// the units, and some stay free for the next to arrive.
    pub(crate) fn pop(&mut self, free: usize) -> Option<(Owner, T)> {
        let groups = self.line.iter().take(GROUPS_TRIED);
        let owner = groups
            .take_while(|group| group.held < free.saturating_mul(GROUP_FACTOR))
            .find_map(|group| {
                let first = self.groups[&group.id].line.first()?;
                (first.held < free).then_some(Owner {
                    principal: first.id,
                    group: group.id,
                })
            })?;
        Some((owner, self.pop_for(owner, usize::MAX)?))
    }

    /// Returns this owner's next item out of turn and charges it one unit, if the owner holds fewer than `limit` units.
    pub(super) fn pop_for(&mut self, owner: Owner, limit: usize) -> Option<T> {
        self.principals
            .get(&owner.principal)
            .filter(|it| it.held < limit && !it.waiting.is_empty())?;
        self.change(owner, |principal| {
            principal.held += 1;
            principal.waiting.pop_front()
        })
    }

    /// Counts further units against an owner, whether or not they are free.
    pub(crate) fn charge(&mut self, owner: Owner, units: usize) {
        self.change(owner, |principal| principal.held += units);
    }

    pub(crate) fn release(&mut self, owner: Owner, units: usize) {
        self.change(owner, |principal| principal.held -= units);
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.line.is_empty()
    }

    /// Takes a principal and its group out of their lines, changes the principal, and puts both back.
    fn change<R>(&mut self, owner: Owner, change: impl FnOnce(&mut Principal<T>) -> R) -> R {
        let id = owner.principal;
        let newcomer = || Principal {
            group: owner.group,
            held: 0,
            waiting: VecDeque::new(),
            arrival: 0,
        };
        let principal = self.principals.entry(id).or_insert_with(newcomer);
        let group_id = principal.group;
        let group = self.groups.entry(group_id).or_default();

        let group_waited = !group.line.is_empty();
        if group_waited {
            self.line.remove(&Place {
                held: group.held,
                arrival: group.arrival,
                id: group_id,
            });
        }
        let (held, waited) = (principal.held, principal.waiting.len());
        if waited > 0 {
            group.line.remove(&Place {
                held,
                arrival: principal.arrival,
                id,
            });
        }

        let result = change(principal);

        group.held = group.held - held + principal.held;
        self.arrivals += 1;
        let was_served = principal.waiting.len() < waited;
        if was_served || waited == 0 {
            principal.arrival = self.arrivals;
        }
        if was_served || !group_waited {
            group.arrival = self.arrivals;
        }
        if !principal.waiting.is_empty() {
            group.line.insert(Place {
                held: principal.held,
                arrival: principal.arrival,
                id,
            });
        } else if principal.held == 0 {
            self.principals.remove(&id);
        }
        if !group.line.is_empty() {
            self.line.insert(Place {
                held: group.held,
                arrival: group.arrival,
                id: group_id,
            });
        } else if group.held == 0 {
            self.groups.remove(&group_id);
        }
        result
    }
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            principals: HashMap::default(),
            groups: HashMap::default(),
            line: BTreeSet::new(),
            arrivals: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pops items until the shares allow no more of the `size` units to be given out.
    fn fill<T>(queue: &mut FairQueue<T>, size: usize) -> Vec<T> {
        (1..=size)
            .rev()
            .map_while(|free| queue.pop(free))
            .map(|(_, item)| item)
            .collect()
    }

    #[test]
    fn a_principal_alone_gets_half_however_many_groups_it_has() {
        let mut queue = FairQueue::default();
        (0..100).for_each(|group| queue.push(Owner::new("greedy", group), ()));
        assert_eq!(fill(&mut queue, 40).len(), 20);
    }

    #[test]
    fn whoever_holds_least_goes_first_and_equals_take_turns() {
        let mut queue = FairQueue::default();
        queue.charge(Owner::new("slow", "group"), 2);
        for name in ["slow", "slow", "a", "a", "a", "b", "b", "b"] {
            queue.push(Owner::new(name, "group"), name);
        }
        assert_eq!(
            fill(&mut queue, 100),
            ["a", "b", "a", "b", "slow", "a", "b", "slow"]
        );
    }

    #[test]
    fn a_crowd_on_one_group_leaves_room_for_another_group() {
        let mut queue = FairQueue::default();
        (0..1000).for_each(|user| queue.push(Owner::new(user.to_string(), "crowded"), "crowd"));
        assert_eq!(fill(&mut queue, 170).len(), 160);
        queue.push(Owner::new("other", "quiet"), "other");
        assert_eq!(fill(&mut queue, 10), ["other"]);
    }

    #[test]
    fn nothing_is_kept_of_those_who_have_left() {
        let (mut queue, owner) = (FairQueue::default(), Owner::new("a", "group"));
        queue.push(owner, ());
        queue.pop(1).unwrap();
        queue.charge(Owner::new("a", "another group"), 3);
        queue.release(owner, 4);
        assert!(queue.principals.is_empty() && queue.groups.is_empty() && !queue.is_waiting());
    }
}
