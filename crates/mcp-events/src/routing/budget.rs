//! Limits the router's time on filters that the index cannot rule out, by charging it to the principals that cause it.
//!
//! While the router keeps up with the log, any cost is allowed. Once it has been busy for a while, and the waiting
//! events would keep it busy, the costly readers are throttled: they leave the router's index, and read the log
//! separately until they have caught up.

use foldhash::{HashMap, HashSet};

use super::reader::{Reader, ReaderId};
use crate::access::Account;

/// The cost that the router may spend before it throttles any reader. The unit is one comparison of two short values,
/// so this is about 10 ms.
const ALLOWANCE: usize = 200_000;
/// Below this cost, matching an event takes about as long as parsing it, so throttling readers would gain nothing.
const TRIVIAL: usize = 256;
/// A principal that causes at least `1 / LARGE_PART` of an event's cost is throttled before the others are.
const LARGE_PART: usize = 8;

#[derive(Default)]
pub(super) struct Budget {
    /// The cost spent since the router last caught up with the log.
    spent: usize,
}

impl Budget {
    pub(super) fn rest(&mut self) {
        self.spent = 0;
    }

    /// Charges the cost of matching an event of `bytes` bytes, which has `waiting` more events behind it. Removes the
    /// readers that must be throttled from `candidates`, and returns them. Usually there are none.
    pub(super) fn charge<'a>(
        &mut self,
        candidates: &mut Vec<&'a Reader>,
        bytes: usize,
        waiting: usize,
        singled_out: impl FnOnce() -> HashSet<ReaderId>,
    ) -> Vec<&'a Reader> {
        let cost_of = |reader: &Reader| reader.selection().conditions.cost(bytes);
        let cost: usize = candidates.iter().map(|reader| cost_of(reader)).sum();
        let is_overspent =
            self.spent + cost > ALLOWANCE && cost.saturating_mul(waiting + 1) > ALLOWANCE;
        if cost < TRIVIAL || !is_overspent {
            self.spent += cost;
            return Vec::new();
        }

        let mut by_principal = HashMap::<&Account, usize>::default();
        for reader in candidates.iter() {
            *by_principal
                .entry(reader.selection().caller.account())
                .or_default() += cost_of(reader);
        }
        by_principal.retain(|_, own| *own >= cost / LARGE_PART);
        if !by_principal.is_empty() {
            let is_costly = |reader: &mut &Reader| {
                by_principal.contains_key(reader.selection().caller.account())
            };
            return candidates.extract_if(.., is_costly).collect();
        }

        // No single principal stands out, so the cost comes from many users. Spare the readers that the index found in
        // a small bucket, unless those readers make up most of the cost.
        let mut spared = singled_out();
        let cost_of_spared: usize = candidates
            .iter()
            .filter(|it| spared.contains(&it.id()))
            .map(|it| cost_of(it))
            .sum();
        if cost_of_spared > cost / 2 {
            spared.clear();
        }
        // Also spare the readers that cost less than half the average.
        let usual = cost / candidates.len();
        candidates
            .extract_if(.., |reader| {
                2 * cost_of(reader) >= usual && !spared.contains(&reader.id())
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::index::Index;
    use super::*;
    use crate::protocol::Event;

    /// Returns the principals whose readers are not throttled after a run of events, with `waiting` more behind each.
    fn kept(readers: &[Reader], waiting: usize) -> Vec<&str> {
        let (mut budget, mut candidates) = (Budget::default(), Vec::from_iter(readers));
        let (mut index, payload) = (Index::default(), json!({ "a": "own", "text": "a word" }));
        readers
            .iter()
            .for_each(|reader| index.insert(reader.clone()));
        for _ in 0..200 {
            budget.charge(&mut candidates, 1000, waiting, || {
                index.singled_out(&Event::example(1, "t", &payload), &payload)
            });
        }
        let mut principals: Vec<_> = candidates
            .iter()
            .map(|reader| reader.selection().caller.principal())
            .collect();
        principals.dedup();
        principals
    }

    #[test]
    fn a_costly_principal_is_throttled_and_its_neighbour_is_not() {
        let mut readers: Vec<_> = (1..1000)
            .map(|key| Reader::example(key, "heavy", &json!({ "not": [1, 2] })))
            .collect();
        readers.push(Reader::example(1000, "light", &json!({ "not": [1, 2] })));
        assert_eq!(kept(&readers, 5000), ["light"]);
        assert_eq!(
            kept(&readers, 0),
            ["heavy", "light"],
            "a router that keeps up sets nobody aside"
        );
    }

    #[test]
    fn a_costly_crowd_is_throttled_and_a_reader_with_no_filter_or_a_filter_of_its_own_is_not() {
        let member =
            |key: i64| Reader::example(key, &key.to_string(), &json!({ "not": [1, 2, 3, 4] }));
        let mut readers: Vec<_> = (1..1000).map(member).collect();
        readers.push(Reader::example(1000, "light", &json!({})));
        readers.push(Reader::example(
            1001,
            "searching",
            &json!({ "has": "word" }),
        ));
        readers.push(Reader::example(
            1002,
            "exact",
            &json!({ "a": ["own", "other"] }),
        ));
        assert_eq!(kept(&readers, 5000), ["light", "searching", "exact"]);
    }
}
