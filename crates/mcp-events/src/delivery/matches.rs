//! The matching positions that a reader (a subscription's queue or a stream) has yet to process, in bounded memory.
//!
//! Usually they all fit in `queue`. A reader that is behind has three parts, in log order: `queue`; then `unread`, a
//! range of the log that must be read again to find its matches; and then `latest`, the router's last few matches.

use std::collections::VecDeque;

use crate::protocol::Position;
use crate::time::WallTime;

/// The most positions in `queue`. With more matches than this, a reader is behind.
const CAPACITY: usize = 1024;
/// The log is read as soon as `queue` has room for this many positions, so that it does not run empty during the read.
pub(crate) const READ_SIZE: usize = CAPACITY / 2;
/// The most matches that are kept after the unread range. They let a reader catch up while events keep coming.
const LATEST: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Matches {
    queue: VecDeque<Position>,
    unread: Option<Unread>,
    /// Every match after `unread`.
    latest: VecDeque<Position>,
}

/// A range of the log, `after + 1 ..= through`, that may hold matches and has yet to be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unread {
    pub(crate) after: Position,
    /// [`Position::MAX`] while the reader is throttled, since the router then offers it nothing.
    pub(crate) through: Position,
    /// Whether the router offered every position in the range, so that a read need not try the filters again.
    pub(crate) all_match: bool,
    /// Whether the read goes to the separate task for costly reads, where it cannot delay other readers. It is set for
    /// a throttled reader, and for a digest with costly filters.
    pub(crate) is_costly: bool,
}

/// What a read of the log found for one reader.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub(crate) matches: Vec<Position>,
    /// When the first match was stored.
    pub(crate) first_stored_at: Option<WallTime>,
    pub(crate) reached: Position,
    /// Retention had removed everything through this position.
    pub(crate) trimmed: Position,
}

impl Matches {
    /// Starts a reader that has seen every event through `after`. The router offers it the matches after `routed`, so
    /// any positions between the two must be read from the log.
    pub(crate) fn between(after: Position, routed: Position) -> Self {
        let unread = Unread {
            after,
            through: routed,
            all_match: false,
            is_costly: false,
        };
        Self {
            unread: (after < routed).then_some(unread),
            ..Self::default()
        }
    }

    /// Adds the router's next match. Returns true if the event will be needed soon, and so is worth caching.
    pub(crate) fn offer(&mut self, position: Position) -> bool {
        if self.unread.is_none() && self.queue.len() < CAPACITY {
            self.queue.push_back(position);
            return true;
        }
        if self.is_throttled() {
            return false;
        }
        let before = position.previous();
        let unread = self.unread.get_or_insert(Unread {
            after: before,
            through: before,
            all_match: true,
            is_costly: false,
        });
        if self.latest.len() == LATEST
            && let Some(forgotten) = self.latest.pop_front()
        {
            unread.all_match &= forgotten == unread.through.next();
            unread.through = forgotten;
        }
        self.latest.push_back(position);
        false
    }

    /// Throttles the reader: the router offers it nothing after `routed`, until [`rejoin`](Self::rejoin).
    pub(crate) fn throttle(&mut self, routed: Position) {
        let after = self.unread.map_or(routed, |unread| unread.after);
        self.unread = Some(Unread {
            after,
            through: Position::MAX,
            all_match: false,
            is_costly: true,
        });
        self.latest.clear();
    }

    /// Stops throttling the reader: the router again offers it every match after `routed`.
    pub(crate) fn rejoin(&mut self, routed: Position) {
        if let Some(unread) = self
            .unread
            .as_mut()
            .filter(|unread| unread.through == Position::MAX)
        {
            unread.through = routed;
            self.close_if_read();
        }
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.unread
            .is_some_and(|unread| unread.through == Position::MAX)
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.unread.is_some()
    }

    pub(crate) fn wanted_read(&self) -> Option<Unread> {
        self.unread.filter(|_| self.has_room())
    }

    /// Adds the matches that a read found, and marks the log as read through `reached`.
    pub(crate) fn catch_up(
        &mut self,
        matches: impl IntoIterator<Item = Position>,
        reached: Position,
    ) {
        let Some(unread) = &mut self.unread else {
            return;
        };
        let after = unread.after;
        self.queue
            .extend(matches.into_iter().filter(|&position| position > after));
        unread.after = after.max(reached);
        self.close_if_read();
    }

    pub(crate) fn oldest(&self) -> Option<Position> {
        self.queue.front().copied()
    }

    pub(crate) fn pop_oldest(&mut self) -> Option<Position> {
        let oldest = self.queue.pop_front();
        self.close_if_read();
        oldest
    }

    pub(super) fn has_newest(&self) -> bool {
        !self.latest.is_empty() || !self.queue.is_empty()
    }

    /// Removes and returns the newest match in memory. A later read of the log may find the same position again, so the
    /// caller must remember to skip it.
    pub(super) fn pop_newest(&mut self) -> Option<Position> {
        let newest = self.latest.pop_back().or_else(|| self.queue.pop_back());
        self.close_if_read();
        newest
    }

    /// Returns the position just before the first match or unread position, or `None` if there is neither.
    pub(crate) fn resume_after(&self) -> Option<Position> {
        self.oldest()
            .map(Position::previous)
            .or(self.unread.map(|unread| unread.after))
    }

    /// Drops the positions through `trimmed`, which retention has removed. Returns true if a match
    /// may have been among them.
    pub(crate) fn drop_through(&mut self, trimmed: Position) -> bool {
        if self.resume_after().is_none_or(|after| after >= trimmed) {
            return false;
        }
        self.queue.retain(|&position| position > trimmed);
        self.catch_up([], trimmed);
        true
    }

    fn has_room(&self) -> bool {
        self.queue.len() + READ_SIZE <= CAPACITY
    }

    fn close_if_read(&mut self) {
        let has_room = self.has_room();
        if let Some(unread) = self
            .unread
            .take_if(|unread| has_room && unread.after >= unread.through)
        {
            let latest = std::mem::take(&mut self.latest);
            self.queue.extend(
                latest
                    .into_iter()
                    .filter(|&position| position > unread.after),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: i64 = (CAPACITY + LATEST) as i64;

    fn offered(positions: impl IntoIterator<Item = i64>) -> Matches {
        let mut matches = Matches::default();
        positions
            .into_iter()
            .for_each(|position| _ = matches.offer(Position(position)));
        matches
    }

    fn drain(matches: &mut Matches) -> Vec<i64> {
        std::iter::from_fn(|| matches.pop_oldest())
            .map(|position| position.0)
            .collect()
    }

    #[test]
    fn a_reader_that_is_a_little_behind_needs_no_read() {
        let mut matches = offered(1..=HELD);
        assert_eq!(drain(&mut matches), Vec::from_iter(1..=HELD));
        assert_eq!(
            (matches.wanted_read(), matches.resume_after()),
            (None, None)
        );
    }

    #[test]
    fn one_read_is_enough_to_catch_up_while_events_keep_coming() {
        let mut matches = offered(1..=HELD + 2);
        drain(&mut matches);
        let Unread {
            after,
            through,
            all_match,
            ..
        } = matches.wanted_read().unwrap();
        assert_eq!((after.0, through.0, all_match), (1024, 1026, true));
        matches.catch_up([Position(1025), Position(1026)], through);
        assert!(matches.offer(Position(HELD + 3)));
        assert_eq!(drain(&mut matches), Vec::from_iter(1025..=HELD + 3));
    }

    #[test]
    fn one_event_that_does_not_match_means_that_the_filters_are_tried_again() {
        let mut matches = offered((1..=HELD + 9).filter(|&position| position != 1027));
        drain(&mut matches);
        assert!(!matches.wanted_read().unwrap().all_match);
    }

    #[test]
    fn a_reader_that_was_throttled_reads_all_that_it_was_not_offered() {
        let mut matches = offered([1]);
        matches.throttle(Position(3));
        matches.catch_up([Position(5)], Position(6));
        matches.rejoin(Position(8));
        matches.offer(Position(9));
        let unread = matches.wanted_read().unwrap();
        assert_eq!((unread.after.0, unread.through.0), (6, 8));
        matches.catch_up([Position(7)], Position(8));
        assert_eq!(drain(&mut matches), [1, 5, 7, 9]);
    }
}
