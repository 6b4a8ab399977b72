//! Short pieces of text, by which `contains`, `word` and `prefix` filters are indexed.
//!
//! A text that contains a word also contains every fragment of that word. So a filter is indexed under one fragment of
//! its word, and an event's text is looked up fragment by fragment. Unlike an automaton over all the words, this index
//! needs no rebuilding when a subscription comes or goes.

use foldhash::HashMap;

/// The lengths that a fragment can have, in bytes. There are few, because each length in use costs one
/// pass over an event's text.
const LENGTHS: [usize; 4] = [8, 5, 3, 1];
/// Only this many of a long word's fragments are considered for the index.
const CONSIDERED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fragment {
    /// The index of the fragment's length in [`LENGTHS`].
    size: usize,
    /// The fragment's bytes, packed with the last byte in the lowest bits.
    bytes: u64,
}

impl Fragment {
    /// Returns a word's first [`CONSIDERED`] fragments, of the longest length that fits. An empty word has none.
    pub(super) fn of_word(word: &str) -> Vec<Self> {
        let size = LENGTHS.iter().position(|&length| length <= word.len());
        size.map(|size| Self::all(word, size).take(CONSIDERED).collect())
            .unwrap_or_default()
    }

    fn all(text: &str, size: usize) -> impl Iterator<Item = Self> {
        let length = LENGTHS[size];
        let mask = u64::MAX >> (64 - 8 * length);
        let mut bytes = 0_u64;
        let windows = text.bytes().map(move |byte| {
            bytes = (bytes << 8 | u64::from(byte)) & mask;
            Self { size, bytes }
        });
        windows.skip(length - 1)
    }
}

/// The fragments under which the filters on one field are indexed.
#[derive(Default)]
pub(super) struct Fragments {
    /// For each length, how many index entries use each fragment.
    counts: [HashMap<u64, usize>; LENGTHS.len()],
}

impl Fragments {
    pub(super) fn add(&mut self, fragment: Fragment) {
        *self.counts[fragment.size]
            .entry(fragment.bytes)
            .or_default() += 1;
    }

    pub(super) fn remove(&mut self, fragment: Fragment) {
        let counts = &mut self.counts[fragment.size];
        if let Some(left @ 1..) = counts.remove(&fragment.bytes).map(|count| count - 1) {
            counts.insert(fragment.bytes, left);
        }
    }

    pub(super) fn count(&self, fragment: Fragment) -> usize {
        self.counts[fragment.size]
            .get(&fragment.bytes)
            .copied()
            .unwrap_or(0)
    }

    /// Returns the indexed fragments that occur in `text`, once for each occurrence.
    pub(super) fn found_in(&self, text: &str) -> impl Iterator<Item = Fragment> {
        let in_use = self
            .counts
            .iter()
            .enumerate()
            .filter(|(_, counts)| !counts.is_empty());
        in_use.flat_map(|(size, counts)| {
            Fragment::all(text, size).filter(|it| counts.contains_key(&it.bytes))
        })
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.counts.iter().all(HashMap::is_empty)
    }
}
