//! Works out which cursors are safe to save when events are handled out of order. No IO.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Cursors by the key of their place.
pub(super) type Cursors = BTreeMap<Arc<str>, String>;

/// Stands for an item that is being handled. Earlier items have lower tickets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// A cursor is safe once the item that it came with, and every earlier item, has been handled.
#[derive(Default)]
pub(super) struct Watermark {
    /// Each unhandled item, with the latest cursors that come after it and before the next unhandled item. So the
    /// memory used does not grow with the number of items that are handled behind one that keeps failing.
    unhandled: BTreeMap<Ticket, Cursors>,
    safe: Cursors,
    issued: u64,
}

impl Watermark {
    /// Adds an item that has yet to be handled, with the cursors after it.
    pub(super) fn begin(&mut self, cursors: Cursors) -> Ticket {
        self.issued += 1;
        self.unhandled.insert(Ticket(self.issued), cursors);
        Ticket(self.issued)
    }

    /// Adds cursors that came with nothing to handle.
    pub(super) fn pass(&mut self, cursors: Cursors) {
        let last = self.unhandled.values_mut().next_back();
        last.unwrap_or(&mut self.safe).extend(cursors);
    }

    pub(super) fn finish(&mut self, ticket: Ticket) {
        let cursors = self.unhandled.remove(&ticket).unwrap_or_default();
        let previous = self.unhandled.range_mut(..ticket).next_back();
        previous
            .map_or(&mut self.safe, |(_, cursors)| cursors)
            .extend(cursors);
    }

    /// Returns the cursors that have become safe since the last call.
    pub(super) fn take_safe(&mut self) -> Cursors {
        std::mem::take(&mut self.safe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursors(pairs: &[(&str, &str)]) -> Cursors {
        pairs
            .iter()
            .map(|&(key, cursor)| (key.into(), cursor.into()))
            .collect()
    }

    #[test]
    fn no_cursor_passes_an_unhandled_item() {
        let mut watermark = Watermark::default();
        let [first, second, third] =
            ["1", "2", "3"].map(|it| watermark.begin(cursors(&[("a", it)])));
        watermark.pass(cursors(&[("b", "4")]));
        watermark.finish(third);
        assert_eq!(watermark.take_safe(), cursors(&[]));
        watermark.finish(first);
        assert_eq!(watermark.take_safe(), cursors(&[("a", "1")]));
        watermark.finish(second);
        assert_eq!(watermark.take_safe(), cursors(&[("a", "3"), ("b", "4")]));
        watermark.pass(cursors(&[("b", "5")]));
        assert_eq!(watermark.take_safe(), cursors(&[("b", "5")]));
    }
}
