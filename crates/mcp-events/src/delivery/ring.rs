//! A bounded buffer of the latest entries, in which a busy tenant pushes out only its own. No IO.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::protocol::Tenant;

pub(super) struct Ring<T> {
    capacity: usize,
    weight: usize,
    by_tenant: HashMap<Option<Tenant>, Share<T>>,
    /// The tenants, starting with the next to be considered for an eviction.
    turns: VecDeque<Option<Tenant>>,
}

/// One tenant's entries with their weights, oldest first. It is never empty.
struct Share<T> {
    entries: VecDeque<(usize, T)>,
    weight: usize,
}

impl<T> Ring<T> {
    /// Makes a ring whose entries weigh at most `capacity` in all.
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            weight: 0,
            by_tenant: HashMap::default(),
            turns: VecDeque::new(),
        }
    }

    /// Adds an entry. To make room, it evicts the oldest entries of tenants that hold at least the average.
    pub(super) fn push(&mut self, tenant: Option<Tenant>, weight: usize, entry: T) {
        let share = self.by_tenant.entry(tenant).or_insert_with_key(|tenant| {
            self.turns.push_back(tenant.clone());
            Share {
                entries: VecDeque::new(),
                weight: 0,
            }
        });
        share.entries.push_back((weight, entry));
        share.weight += weight;
        self.weight += weight;
        while self.weight > self.capacity
            && let Some(tenant) = self.turns.front()
            && let Some(share) = self.by_tenant.get_mut(tenant)
        {
            if share.weight * self.turns.len() < self.weight {
                self.turns.rotate_left(1);
                continue;
            }
            let evicted = share.entries.pop_front().map_or(0, |(weight, _)| weight);
            share.weight -= evicted;
            self.weight -= evicted;
            if share.entries.is_empty() {
                self.by_tenant.remove(tenant);
                self.turns.pop_front();
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let entries = self.by_tenant.values().flat_map(|share| &share.entries);
        entries.map(|(_, entry)| entry)
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&T) -> bool) {
        let old = std::mem::replace(self, Self::new(self.capacity));
        for (tenant, share) in old.by_tenant {
            for (weight, entry) in share.entries.into_iter().filter(|(_, it)| is_kept(it)) {
                self.push(tenant.clone(), weight, entry);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_evicts_only_its_own_tenants_oldest_entries() {
        let mut ring = Ring::new(10);
        for (tenant, entries) in [("quiet", 0..3), ("busy", 3..1000), ("late", 1000..1001)] {
            entries.for_each(|entry| ring.push(Tenant::new(tenant), 1, entry));
        }
        let mut kept = Vec::from_iter(ring.iter().copied());
        kept.sort_unstable();
        assert_eq!(kept, [0, 1, 2, 994, 995, 996, 997, 998, 999, 1000]);
    }

    #[test]
    fn more_tenants_than_there_is_room_for_leave_the_latest() {
        let mut ring = Ring::new(10);
        (0..1000).for_each(|entry| ring.push(Tenant::new(&entry.to_string()), 1, entry));
        ring.retain(|entry| entry % 2 == 0);
        assert!(ring.iter().all(|entry| *entry >= 990));
        assert_eq!(
            (ring.weight, ring.turns.len(), ring.by_tenant.len()),
            (5, 5, 5)
        );
    }
}
