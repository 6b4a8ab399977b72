//! Buffers failed attempts until they are saved. Subscriptions take turns, so that a
//! busy subscription does not delay another's rows. No IO.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::store::{Key, SavedAttempt};

/// The most rows that one round saves. They take a few milliseconds of the store's writer.
const FAILURES_A_ROUND: usize = 500;
/// Once this many failures are waiting, a new failure replaces the oldest of the same subscription, or is added if that
/// subscription has none waiting. At twice this many, a failure of a subscription with none waiting is dropped.
const CROWDED: usize = 20_000;

#[derive(Default)]
pub(super) struct Failures {
    /// Each subscription's unsaved failures, in order of attempt id.
    by_subscription: HashMap<Key, VecDeque<SavedAttempt>>,
    turns: VecDeque<Key>,
    count: usize,
}

impl Failures {
    pub(super) fn record(&mut self, attempt: SavedAttempt) {
        if self.count >= 2 * CROWDED && !self.by_subscription.contains_key(&attempt.key) {
            return;
        }
        let waiting = self.by_subscription.entry(attempt.key).or_default();
        if waiting.is_empty() {
            self.turns.push_back(attempt.key);
        }
        waiting.insert(waiting.partition_point(|it| it.id < attempt.id), attempt);
        let most = if self.count >= CROWDED {
            1
        } else {
            SavedAttempt::KEPT
        };
        if waiting.len() > most {
            waiting.pop_front();
        } else {
            self.count += 1;
        }
    }

    /// Removes and returns the failures for one round. Subscriptions take turns, and each gives its newest first.
    pub(super) fn take(&mut self) -> Vec<SavedAttempt> {
        let mut taken = Vec::new();
        while taken.len() < FAILURES_A_ROUND
            && let Some(key) = self.turns.pop_front()
            && let Some(waiting) = self.by_subscription.get_mut(&key)
        {
            taken.extend(waiting.pop_back());
            if waiting.is_empty() {
                self.by_subscription.remove(&key);
            } else {
                self.turns.push_back(key);
            }
        }
        self.count -= taken.len();
        taken
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::Position;
    use crate::store::AttemptId;
    use crate::time::WallTime;

    fn failure(key: i64, id: i64) -> SavedAttempt {
        SavedAttempt {
            id: AttemptId(id),
            key: Key(key),
            position: Position(id),
            number: 1,
            at: WallTime::EPOCH,
            took: Duration::ZERO,
            http_status: None,
            cause: Some(String::new()),
            retry_at: None,
        }
    }

    #[test]
    fn a_crowd_of_failures_is_bounded_and_a_lone_one_is_in_the_next_round() {
        let mut failures = Failures::default();
        for id in 0..300_000 {
            failures.record(failure(id % 300, id));
        }
        failures.record(failure(1000, 0));
        assert_eq!(failures.count, CROWDED + 1);

        let round = failures.take();
        assert_eq!(round.len(), FAILURES_A_ROUND);
        assert!(round.iter().any(|it| it.key == Key(1000)));
        assert_eq!(round[0].id, AttemptId(299_700), "the newest goes first");
        while !failures.take().is_empty() {}
        assert!(failures.count == 0 && failures.by_subscription.is_empty());
    }
}
