//! Keeps the newest events in memory, so that the router need not read them back from the file.

use std::collections::VecDeque;

use crate::protocol::{Event, Position};

/// Room for a few batches. A router that is further behind reads the file.
const MAX_BYTES: usize = 2 << 20;
const OVERHEAD: usize = 400;

/// The newest events, at consecutive positions. Events past the log's head belong to a transaction that is still
/// open, or that failed.
#[derive(Default)]
pub(super) struct Tail {
    events: VecDeque<Event>,
    bytes: usize,
}

impl Tail {
    pub(super) fn push(&mut self, event: Event) {
        // A position is used again only after a failed commit, so drop the events that the failed commit pushed.
        while let Some(undone) = self
            .events
            .pop_back_if(|last| last.position >= event.position)
        {
            self.bytes -= OVERHEAD + undone.size();
        }
        self.bytes += OVERHEAD + event.size();
        self.events.push_back(event);
        while self.bytes > MAX_BYTES && self.pop_through(Position::MAX).is_some() {}
    }

    /// Removes and returns the events in `after + 1 ..= through`. Returns nothing if the first of them is not here.
    pub(super) fn take(&mut self, after: Position, through: Position) -> Vec<Event> {
        while self.pop_through(after).is_some() {}
        let has_first = self
            .events
            .front()
            .is_some_and(|first| first.position == after.next());
        std::iter::from_fn(|| has_first.then(|| self.pop_through(through))?).collect()
    }

    fn pop_through(&mut self, position: Position) -> Option<Event> {
        let event = self
            .events
            .pop_front_if(|first| first.position <= position)?;
        self.bytes -= OVERHEAD + event.size();
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn names(events: Vec<Event>) -> Vec<String> {
        events.into_iter().map(|event| event.name).collect()
    }

    #[test]
    fn what_a_failed_commit_wrote_is_never_given_out() {
        let mut tail = Tail::default();
        for (position, name) in [
            (1, "kept"),
            (2, "failed"),
            (3, "failed"),
            (2, "next"),
            (3, "open"),
        ] {
            tail.push(Event::example(position, name, &json!({})));
        }
        assert_eq!(names(tail.take(Position(0), Position(2))), ["kept", "next"]);
    }

    #[test]
    fn a_reader_that_has_fallen_off_the_end_gets_nothing_rather_than_a_hole() {
        let mut tail = Tail::default();
        (1..=30).for_each(|position| {
            tail.push(Event::example(position, "t", &json!("x".repeat(100_000))))
        });
        assert!(tail.take(Position(0), Position(30)).is_empty());
        assert_eq!(
            (tail.take(Position(25), Position(30)).len(), tail.bytes),
            (5, 0)
        );
    }
}
