//! Finds the readers that an event might match, at a cost that grows with the matches and not with all the readers.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use foldhash::HashSet;
use serde_json::Value;

use super::fragment::{Fragment, Fragments};
use super::reader::{Reader, ReaderId};
use super::threshold::{Axis, Threshold};
use crate::access::Selection;
use crate::catalog::{Access, Field, Tenancy};
use crate::protocol::{Event, json};

/// A bucket with this many entries counts as large. A search for the emptiest bucket stops counting there.
const LARGE_BUCKET: usize = 16;

/// A hash of a [`Stock`] and a [`Requirement`]. A collision only adds a candidate, which is harmless because the router
/// then checks every candidate's whole selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket(u64);

/// The events that a reader chooses from: those of one type, and if that has tenants, of one tenant.
#[derive(Clone, Copy, Hash)]
struct Stock<'a> {
    name: &'a str,
    tenant: Option<&'a str>,
}

impl<'a> Stock<'a> {
    fn of(
        Selection {
            caller, event_type, ..
        }: &'a Selection,
    ) -> Self {
        Self {
            name: event_type.published_name(),
            tenant: caller.tenant().filter(|_| event_type.tenant.is_some()),
        }
    }
}

/// The readers, filed by what an event must have to match them.
///
/// Each reader is filed under just one of its conditions, in one bucket for each value that would meet the condition. A
/// reader that also has a filter on a number goes in `by_threshold`, where a bucket is sorted by threshold. A lookup
/// then skips all the readers whose thresholds the event does not reach.
#[derive(Default)]
pub(super) struct Index {
    entries: BTreeMap<(Bucket, ReaderId), Reader>,
    by_threshold: BTreeMap<(Bucket, AxisId, Threshold, ReaderId), Reader>,
    /// The fields to look up in an event's payload, by the name of the event type.
    fields: HashMap<String, Fields>,
    hasher: std::hash::RandomState,
}

/// The payload fields that readers have been filed under. The catalog bounds their number.
#[derive(Default)]
struct Fields {
    /// Each way of finding an event's tenant that readers of this type use. `None` is for readers of the type without
    /// tenants. There is more than one entry only after a reload.
    tenant: Vec<Option<Tenancy>>,
    equal: Vec<Field>,
    text: HashMap<Field, Fragments>,
    axes: Vec<Axis>,
}

/// An index into an event type's `axes`.
type AxisId = usize;

#[derive(Hash)]
enum Requirement<'a> {
    Nothing,
    Audience(&'a str),
    /// A field, and a canonical value.
    Equal(&'a Field, String),
    Text(&'a Field, Fragment),
}

impl Index {
    pub(super) fn insert(&mut self, reader: Reader) {
        let selection = reader.selection();
        let (name, stock) = (selection.event_type.published_name(), Stock::of(selection));
        self.record_type(selection);
        let threshold = self.threshold(selection);
        let readers_met = |choice: &Vec<Requirement<'_>>| {
            choice
                .iter()
                .flat_map(|requirement| self.filed(self.bucket(stock, requirement)))
                .take(LARGE_BUCKET)
                .count()
        };
        let choices = exact_choices(selection).chain(self.text_choices(selection));
        let emptiest = choices
            .min_by_key(readers_met)
            .unwrap_or_else(|| vec![Requirement::Nothing]);
        for requirement in emptiest {
            let (bucket, id) = (self.bucket(stock, &requirement), reader.id());
            let replaced = match threshold {
                Some((axis, least)) => self
                    .by_threshold
                    .insert((bucket, axis, least, id), reader.clone()),
                None => self.entries.insert((bucket, id), reader.clone()),
            };
            let Some(fields) = self.fields.get_mut(name).filter(|_| replaced.is_none()) else {
                continue;
            };
            match requirement {
                Requirement::Equal(field, _)
                    if !fields.equal.iter().any(|known| known == field) =>
                {
                    fields.equal.push(field.clone());
                }
                Requirement::Text(field, fragment) => {
                    fields.text.entry(field.clone()).or_default().add(fragment)
                }
                _ => {}
            }
        }
    }

    /// Removes a reader. The index does not record which condition the reader was filed under, so this tries each.
    pub(super) fn remove(&mut self, reader: &Reader) {
        let selection = reader.selection();
        let (name, stock) = (selection.event_type.published_name(), Stock::of(selection));
        let threshold = self.threshold(selection);
        let fragments = selection
            .conditions
            .substrings()
            .flat_map(|(field, words)| {
                let fragments = words
                    .iter()
                    .filter_map(Value::as_str)
                    .flat_map(Fragment::of_word);
                fragments.map(move |fragment| Requirement::Text(field, fragment))
            });
        for requirement in exact_choices(selection)
            .flatten()
            .chain(fragments)
            .chain([Requirement::Nothing])
        {
            let (bucket, id) = (self.bucket(stock, &requirement), reader.id());
            let removed = match threshold {
                Some((axis, least)) => self.by_threshold.remove(&(bucket, axis, least, id)),
                None => self.entries.remove(&(bucket, id)),
            };
            if removed.is_some()
                && let Requirement::Text(field, fragment) = requirement
                && let Some(fragments) = self
                    .fields
                    .get_mut(name)
                    .and_then(|fields| fields.text.get_mut(field))
            {
                fragments.remove(fragment);
            }
        }
    }

    /// Whether a reader of this event type has ever been filed. If not, the event's payload need not be parsed.
    pub(super) fn knows(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Returns every reader whose selection matches the event, and perhaps some that do not match. None is repeated.
    pub(super) fn candidates(&self, event: &Event, payload: &Value) -> Vec<&Reader> {
        let (buckets, reaches) = (self.buckets(event, payload), self.reaches(event, payload));
        let mut found = Vec::new();
        for bucket in buckets {
            found.extend(self.met(bucket, &reaches));
        }
        // `found` consists of sorted runs, which the stable sort merges quickly.
        found.sort_by_key(|&(id, _)| id);
        found.dedup_by_key(|&mut (id, _)| id);
        found.into_iter().map(|(_, reader)| reader).collect()
    }

    /// Returns the candidates that were found in a small bucket, one where the event meets at most [`LARGE_BUCKET`] readers.
    pub(super) fn singled_out(&self, event: &Event, payload: &Value) -> HashSet<ReaderId> {
        let (buckets, reaches) = (self.buckets(event, payload), self.reaches(event, payload));
        let mut found = HashSet::default();
        for bucket in buckets {
            if self.met(bucket, &reaches).nth(LARGE_BUCKET).is_none() {
                found.extend(self.met(bucket, &reaches).map(|(id, _)| id));
            }
        }
        found
    }

    fn record_type(&mut self, Selection { event_type, .. }: &Selection) {
        let known = self.fields.get(event_type.published_name());
        if known.is_none_or(|fields| !fields.tenant.contains(&event_type.tenant)) {
            let fields = self
                .fields
                .entry(event_type.published_name().into())
                .or_default();
            fields.tenant.push(event_type.tenant.clone());
        }
    }

    /// Returns the axis and threshold of a selection's filter on a number, if it has one. Records the axis as in use.
    fn threshold(&mut self, selection: &Selection) -> Option<(AxisId, Threshold)> {
        let name = selection.event_type.published_name();
        let (axis, least) = Axis::of(&selection.conditions)?;
        let axes = &mut self.fields.get_mut(name)?.axes;
        if !axes.contains(&axis) {
            axes.push(axis.clone());
        }
        Some((axes.iter().position(|known| *known == axis)?, least))
    }

    /// Returns how far the event reaches on each axis for which its payload has a number.
    fn reaches(&self, event: &Event, payload: &Value) -> Vec<(AxisId, Threshold)> {
        let axes = self
            .fields
            .get(&event.name)
            .into_iter()
            .flat_map(|it| &it.axes);
        axes.enumerate()
            .filter_map(|(id, axis)| Some((id, axis.reach(payload)?)))
            .collect()
    }

    /// Returns the buckets whose requirement the event meets.
    fn buckets(&self, event: &Event, payload: &Value) -> Vec<Bucket> {
        let Some(fields) = self.fields.get(&event.name) else {
            return Vec::new();
        };
        let mut buckets = Vec::new();
        let mut meets = |requirement| {
            for tenancy in &fields.tenant {
                let tenant = tenancy.as_ref().and_then(|it| it.of(payload));
                let stock = Stock {
                    name: &event.name,
                    tenant: tenant.as_deref(),
                };
                buckets.push(self.bucket(stock, &requirement));
            }
        };
        meets(Requirement::Nothing);
        for principal in event.audience.iter().flatten() {
            meets(Requirement::Audience(principal));
        }
        for field in &fields.equal {
            field
                .values(payload)
                .iter()
                .for_each(|value| meets(Requirement::Equal(field, json::canonical(value))));
        }
        for (field, fragments) in &fields.text {
            let values = field.values(payload);
            let texts = values.iter().filter_map(Value::as_str);
            let found: HashSet<_> = texts.flat_map(|text| fragments.found_in(text)).collect();
            found
                .into_iter()
                .for_each(|fragment| meets(Requirement::Text(field, fragment)));
        }
        buckets.sort_unstable();
        buckets.dedup();
        buckets
    }

    /// Returns the ways to file a selection by text: for each text condition, the least used fragment of each word.
    fn text_choices<'a>(&self, selection: &'a Selection) -> Vec<Vec<Requirement<'a>>> {
        let choice = |(field, words): (&'a Field, &[Value])| {
            let in_use = self
                .fields
                .get(selection.event_type.published_name())
                .and_then(|fields| fields.text.get(field));
            let least_used = |word: &Value| {
                let fragments = Fragment::of_word(word.as_str()?).into_iter();
                let fragment =
                    fragments.min_by_key(|&it| in_use.map_or(0, |in_use| in_use.count(it)))?;
                Some(Requirement::Text(field, fragment))
            };
            words.iter().map(least_used).collect::<Option<Vec<_>>>()
        };
        selection
            .conditions
            .substrings()
            .filter_map(choice)
            .collect()
    }

    fn bucket(&self, stock: Stock<'_>, requirement: &Requirement<'_>) -> Bucket {
        Bucket(self.hasher.hash_one((stock, requirement)))
    }

    /// Returns every reader in a bucket, whatever its threshold.
    fn filed(&self, bucket: Bucket) -> impl Iterator<Item = &Reader> {
        let lowest = (bucket, AxisId::MIN, Threshold::MIN, ReaderId::MIN);
        let highest = (bucket, AxisId::MAX, Threshold::MAX, ReaderId::MAX);
        let by_threshold = self.by_threshold.range(lowest..=highest).map(|(_, it)| it);
        self.met(bucket, &[]).map(|(_, it)| it).chain(by_threshold)
    }

    /// Returns the readers in a bucket that have no threshold, or whose threshold the event reaches.
    fn met<'a>(
        &'a self,
        bucket: Bucket,
        reaches: &[(AxisId, Threshold)],
    ) -> impl Iterator<Item = (ReaderId, &'a Reader)> {
        let plain = self
            .entries
            .range((bucket, ReaderId::MIN)..=(bucket, ReaderId::MAX));
        let reached = reaches.iter().flat_map(move |&(axis, reach)| {
            let lowest = (bucket, axis, Threshold::MIN, ReaderId::MIN);
            self.by_threshold
                .range(lowest..=(bucket, axis, reach, ReaderId::MAX))
        });
        let plain = plain.map(|(&(_, id), reader)| (id, reader));
        plain.chain(reached.map(|(&(.., id), reader)| (id, reader)))
    }
}

/// Returns the ways to file a selection by its audience or by an equality. Each way is a list of requirements, and a
/// matching event meets at least one requirement in every list.
fn exact_choices(selection: &Selection) -> impl Iterator<Item = Vec<Requirement<'_>>> {
    let has_audience = selection.event_type.access == Access::Audience;
    let by_audience =
        has_audience.then(|| vec![Requirement::Audience(selection.caller.principal())]);
    let by_value = selection.conditions.equalities().map(|(field, values)| {
        values
            .iter()
            .map(|value| Requirement::Equal(field, json::canonical(value)))
            .collect()
    });
    by_audience.into_iter().chain(by_value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn index_of(count: i64, arguments: impl Fn(i64) -> Value) -> Index {
        let mut index = Index::default();
        (1..=count).for_each(|key| index.insert(Reader::example(key, "p", &arguments(key))));
        index
    }

    fn candidates(index: &Index, payload: &Value) -> Vec<ReaderId> {
        index
            .candidates(&Event::example(1, "t", payload), payload)
            .into_iter()
            .map(Reader::id)
            .collect()
    }

    #[test]
    fn no_match_is_missed_and_removal_leaves_nothing() {
        let mut random = fastrand::Rng::with_seed(7);
        let values = [
            json!(1),
            json!(1.0),
            json!("1"),
            json!([1, 2]),
            json!([]),
            json!(null),
            json!({ "x": 2.0 }),
        ];
        let mut object = |texts: &[&str], longest| -> Value {
            let mut members = serde_json::Map::new();
            for field in ["a", "b"] {
                members.extend(
                    values
                        .get(random.usize(..2 * values.len()))
                        .map(|it| (field.into(), it.clone())),
                );
            }
            for &field in texts {
                let count = random.usize(..3);
                let mut word = || {
                    (0..random.usize(..longest))
                        .map(|_| ["x", "é"][random.usize(..2)])
                        .collect::<String>()
                };
                members.extend(
                    (count > 0).then(|| (field.into(), (0..count).map(|_| word()).collect())),
                );
            }
            for limit in ["min", "under"] {
                if texts.len() > 1 && random.u8(..4) == 0 {
                    members.insert(limit.into(), (f64::from(random.i8(-2..6)) / 2.0).into());
                }
            }
            members.into()
        };
        let readers: Vec<_> = (1..300)
            .map(|key| Reader::example(key, "p", &object(&["has", "starts"], 9)))
            .collect();
        let mut index = Index::default();
        readers
            .iter()
            .for_each(|reader| index.insert(reader.clone()));
        let mut matches = 0;
        for _ in 0..200 {
            let payload = object(&["text"], 30);
            let (event, candidates) = (
                Event::example(1, "t", &payload),
                candidates(&index, &payload),
            );
            for reader in readers
                .iter()
                .filter(|reader| reader.selection().matches(&event, &payload))
            {
                assert!(
                    candidates.contains(&reader.id()),
                    "{:?} {payload}",
                    reader.selection().arguments
                );
                matches += 1;
            }
        }
        assert!(matches > 500);
        readers.iter().for_each(|reader| index.remove(reader));
        assert!(index.by_threshold.is_empty());
        assert!(
            index.entries.is_empty() && index.fields["t"].text.values().all(Fragments::is_empty)
        );
    }

    #[test]
    fn a_value_that_everyone_shares_does_not_make_everyone_a_candidate() {
        let index = index_of(500, |key| json!({ "a": "shared", "b": key }));
        assert_eq!(
            candidates(&index, &json!({ "a": "shared", "b": 321 })).len(),
            2
        );
    }

    #[test]
    fn only_the_thresholds_that_an_event_reaches_are_candidates() {
        let index = index_of(5000, |key| json!({ "a": "shared", "min": key }));
        assert_eq!(
            candidates(&index, &json!({ "a": "shared", "b": 7 })).len(),
            7
        );
        assert_eq!(candidates(&index, &json!({ "a": "other", "b": 7 })), []);
        assert_eq!(candidates(&index, &json!({ "a": "shared", "b": "7" })), []);
        let index = index_of(5000, |key| json!({ "under": -key }));
        assert_eq!(candidates(&index, &json!({ "b": -3.5 })).len(), 3);
    }

    #[test]
    fn a_filter_that_ignores_case_is_indexed_like_any_other() {
        let index = index_of(500, |key| json!({ "like": format!("Repo-É{key}") }));
        assert_eq!(candidates(&index, &json!({ "text": "REPO-é321" })).len(), 1);
        let index = index_of(500, |key| json!({ "mentions": format!("Ticket {key}É") }));
        let found = candidates(&index, &json!({ "text": "see TICKET 321é" }));
        assert!(found.len() < 20 && found.contains(&Reader::example(321, "p", &json!({})).id()));
    }

    #[test]
    fn text_filters_are_candidates_only_for_texts_like_their_words() {
        for argument in ["has", "starts"] {
            let index = index_of(
                5000,
                |key| json!({ argument: format!("the project number {key}!") }),
            );
            assert!(
                candidates(
                    &index,
                    &json!({ "text": "the project number 4321! and so on" })
                )
                .len()
                    < 20
            );
            assert_eq!(candidates(&index, &json!({ "text": "something else" })), []);
        }
    }
}
