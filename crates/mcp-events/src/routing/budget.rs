//! Charges the work that the index cannot save to the principals that cause it.
//!
//! While the router keeps up, any cost is fine. Once it has been busy for a while, and the events that wait
//! would keep it so, the costly readers are set aside. They then read the log at their own pace.

use foldhash::{HashMap, HashSet};

use super::reader::{Reader, ReaderId};
use crate::access::Account;

/// In comparisons of two short values, of which this is some 10 ms.
const ALLOWANCE: usize = 200_000;
/// An event that costs less than this costs about as much to parse. Setting readers aside would gain nothing.
const TRIVIAL: usize = 256;
/// A principal that causes one part in this many of an event's cost is set aside before the others are.
const LARGE_PART: usize = 8;

#[derive(Default)]
pub(super) struct Budget {
    /// Since the router was last level with the log.
    spent: usize,
}

impl Budget {
    pub(super) fn rest(&mut self) {
        self.spent = 0;
    }

    /// Charges an event of this size, with `waiting` more behind it. Returns the candidates that are not to
    /// be tried, and leaves the others.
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

        // It is a crowd. Those whom the index has singled out are no part of it, unless they are most of the cost.
        let mut spared = singled_out();
        let cost_of_spared: usize = candidates
            .iter()
            .filter(|it| spared.contains(&it.id()))
            .map(|it| cost_of(it))
            .sum();
        if cost_of_spared > cost / 2 {
            spared.clear();
        }
        // Nor are those who cost far less than is usual.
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

    /// The principals whose readers are still tried after a run of events, with `waiting` more behind each.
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
