//! The matching positions that a lane or a stream has yet to take up, in bounded memory.
//!
//! In log order they are: a queue; then, for a reader that is behind, a stretch of the log to be read
//! again; and then the router's latest few matches.

use std::collections::VecDeque;

use crate::protocol::Position;
use crate::time::WallTime;

/// Past this many in the queue, a reader falls behind.
const CAPACITY: usize = 1024;
/// A read is made when this many positions will fit, so that the queue never runs dry waiting for one.
pub(crate) const READ_SIZE: usize = CAPACITY / 2;
/// Matches kept beyond the unread stretch. With them a reader can catch up while events keep coming.
const LATEST: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Matches {
    queue: VecDeque<Position>,
    unread: Option<Unread>,
    /// Every match after `unread`.
    latest: VecDeque<Position>,
}

/// The positions in `after + 1 ..= through`, which may hold matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unread {
    pub(crate) after: Position,
    /// [`Position::MAX`] while the router has set the reader aside, and offers it nothing.
    pub(crate) through: Position,
    /// The router offered each of them, so a read need not try the filters again.
    pub(crate) all_match: bool,
    /// The reader was set aside for its cost, so its reads must not delay other readers' reads.
    pub(crate) is_costly: bool,
}

/// What a read of the log found for one reader.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub(crate) matches: Vec<Position>,
    /// Of the first match.
    pub(crate) first_stored_at: Option<WallTime>,
    pub(crate) reached: Position,
    /// Retention had removed everything through this position.
    pub(crate) trimmed: Position,
}

impl Matches {
    /// For a reader that has seen everything through `after`, and that the router tells of all after `routed`.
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

    /// Takes the router's next match. True if it will be wanted soon.
    pub(crate) fn offer(&mut self, position: Position) -> bool {
        if self.unread.is_none() && self.queue.len() < CAPACITY {
            self.queue.push_back(position);
            return true;
        }
        if self.is_aside() {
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

    /// The router offers nothing after `routed`, until [`rejoin`](Self::rejoin).
    pub(crate) fn set_aside(&mut self, routed: Position) {
        let after = self.unread.map_or(routed, |unread| unread.after);
        self.unread = Some(Unread {
            after,
            through: Position::MAX,
            all_match: false,
            is_costly: true,
        });
        self.latest.clear();
    }

    /// The router offers every match after `routed` again.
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

    pub(crate) fn is_aside(&self) -> bool {
        self.unread
            .is_some_and(|unread| unread.through == Position::MAX)
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.unread.is_some()
    }

    pub(crate) fn wanted_read(&self) -> Option<Unread> {
        self.unread.filter(|_| self.has_room())
    }

    /// Takes the matches that a read found, up to `reached`.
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

    /// A read may find this position again.
    pub(super) fn pop_newest(&mut self) -> Option<Position> {
        let newest = self.latest.pop_back().or_else(|| self.queue.pop_back());
        self.close_if_read();
        newest
    }

    /// No match through this position is here. `None` if none at all is.
    pub(crate) fn resume_after(&self) -> Option<Position> {
        self.oldest()
            .map(Position::previous)
            .or(self.unread.map(|unread| unread.after))
    }

    /// Forgets what retention has removed. True if anything may have been lost.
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
    fn a_reader_that_was_set_aside_reads_all_that_it_was_not_offered() {
        let mut matches = offered([1]);
        matches.set_aside(Position(3));
        matches.catch_up([Position(5)], Position(6));
        matches.rejoin(Position(8));
        matches.offer(Position(9));
        let unread = matches.wanted_read().unwrap();
        assert_eq!((unread.after.0, unread.through.0), (6, 8));
        matches.catch_up([Position(7)], Position(8));
        assert_eq!(drain(&mut matches), [1, 5, 7, 9]);
    }
}
