//! Counts attempts for each tenant and each subscription until they are saved. No IO.
//!
//! A round saves a bounded number of rows. Tenants take turns at them, and so do a tenant's subscriptions, so a tenant
//! with many busy subscriptions does not delay another's rows.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::protocol::Tenant;
use crate::store::{DeliveryStats, Key, UsageRow};
use crate::time::Day;

/// The most rows that one round saves. They take a few milliseconds of the store's writer.
const STATS_A_ROUND: usize = 200;
const USAGE_A_ROUND: usize = 2000;

/// Values that wait under their keys, in the order in which the keys came.
struct Waiting<K, V> {
    values: HashMap<K, V>,
    order: VecDeque<K>,
}

impl<K, V> Default for Waiting<K, V> {
    fn default() -> Self {
        Self {
            values: HashMap::default(),
            order: VecDeque::new(),
        }
    }
}

impl<K: Clone + Eq + std::hash::Hash, V: Default> Waiting<K, V> {
    fn entry(&mut self, key: K) -> &mut V {
        self.values.entry(key).or_insert_with_key(|key| {
            self.order.push_back(key.clone());
            V::default()
        })
    }

    fn pop(&mut self) -> Option<(K, V)> {
        self.values.remove_entry(&self.order.pop_front()?)
    }
}

#[derive(Default)]
pub(super) struct Counts {
    /// The deliveries and failures of each tenant and day.
    usage: Waiting<(Option<Tenant>, Day), (i64, i64)>,
    stats: Waiting<Option<Tenant>, Waiting<Key, DeliveryStats>>,
}

impl Counts {
    pub(super) fn add_usage(
        &mut self,
        tenant: Option<Tenant>,
        day: Day,
        deliveries: i64,
        failures: i64,
    ) {
        let used = self.usage.entry((tenant, day));
        *used = (used.0 + deliveries, used.1 + failures);
    }

    pub(super) fn add_stats(&mut self, tenant: Option<Tenant>, key: Key, stats: DeliveryStats) {
        self.stats.entry(tenant).entry(key).add(stats);
    }

    pub(super) fn take_usage(&mut self) -> Vec<UsageRow> {
        let row = |((tenant, day), (deliveries, failures)): ((Option<Tenant>, _), _)| UsageRow {
            tenant: tenant.map(Into::into).unwrap_or_default(),
            day,
            events: 0,
            deliveries,
            failures,
        };
        let taken = std::iter::from_fn(|| self.usage.pop());
        taken.take(USAGE_A_ROUND).map(row).collect()
    }

    pub(super) fn take_stats(&mut self) -> Vec<(Option<Tenant>, Key, DeliveryStats)> {
        let mut taken = Vec::new();
        while taken.len() < STATS_A_ROUND
            && let Some((tenant, mut own)) = self.stats.pop()
        {
            taken.extend(own.pop().map(|(key, stats)| (tenant.clone(), key, stats)));
            if !own.order.is_empty() {
                *self.stats.entry(tenant) = own;
            }
        }
        taken
    }

    pub(super) fn forget_usage(&mut self, tenant: &Tenant) {
        let is_other = |(it, _): &(Option<Tenant>, Day)| it.as_ref() != Some(tenant);
        self.usage.values.retain(|key, _| is_other(key));
        self.usage.order.retain(is_other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_delivery() -> DeliveryStats {
        DeliveryStats {
            deliveries: 1,
            ..DeliveryStats::default()
        }
    }

    #[test]
    fn a_busy_subscription_does_not_keep_anothers_stats_from_being_saved() {
        let (mut counts, mut saved) = (Counts::default(), HashMap::default());
        for _ in 0..3 {
            for key in 0..3 * STATS_A_ROUND as i64 {
                counts.add_stats(None, Key(key), one_delivery());
            }
            saved.extend(
                counts
                    .take_stats()
                    .into_iter()
                    .map(|(_, key, it)| (key, it)),
            );
        }
        assert_eq!(saved.len(), 3 * STATS_A_ROUND);
    }

    #[test]
    fn a_quiet_tenants_stats_are_in_the_next_round_however_many_wait() {
        let mut counts = Counts::default();
        for key in 1..100_000 {
            counts.add_stats(Tenant::new("busy"), Key(key), one_delivery());
        }
        counts.add_stats(Tenant::new("quiet"), Key(0), one_delivery());
        assert!(counts.take_stats().iter().any(|(_, key, _)| *key == Key(0)));
    }
}
