//! The history of the log, by which a cursor into lost history is recognised.
//!
//! A restore or a failover can take the log back in time, and new events then use the lost positions again. So the log's
//! history is divided into epochs, as PostgreSQL's own is divided into timelines. An epoch begins whenever the store
//! may have been replaced, and the one before it ends at the head of the log as it is found then. Each cursor names the
//! epoch in which it was made.

use std::collections::HashMap;

use crate::crypto;
use crate::protocol::Position;
use crate::time::WallTime;

/// An epoch's id is the time at which it began, followed by this many random bits.
const RANDOM_BITS: u32 = 20;
/// No log gets this long. A garbled cursor decrypts to a random position, which is below this once in 16 million.
const MAX_POSITION: Position = Position(1 << 40);

#[derive(Debug)]
pub(super) struct Epochs {
    pub(super) current: i64,
    ended: HashMap<i64, (Position, WallTime)>,
}

/// Where the holder of a cursor goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) position: Position,
    /// Whether the cursor is from history that was lost. `position` is then no later than where the history branched.
    pub(crate) is_lost: bool,
}

impl Epochs {
    /// `ended` has each earlier epoch's id, its last position, and when it ended.
    pub(super) fn new(
        current: i64,
        ended: impl IntoIterator<Item = (i64, Position, WallTime)>,
    ) -> Self {
        let ended = ended.into_iter().map(|(id, last, at)| (id, (last, at)));
        Self {
            current,
            ended: ended.collect(),
        }
    }

    pub(super) fn new_id(now: WallTime) -> i64 {
        now.0 << RANDOM_BITS | i64::from(u32::from_be_bytes(crypto::random()) >> (32 - RANDOM_BITS))
    }

    /// Returns the place of a cursor with this epoch and position, or `None` if it cannot be from this store.
    pub(super) fn locate(&self, epoch: i64, position: Position) -> Option<Place> {
        if !(Position::START..MAX_POSITION).contains(&position) {
            return None;
        }
        let (last, is_known) = match self.ended.get(&epoch) {
            _ if epoch == self.current => (position, true),
            Some(&(last, _)) => (last, true),
            None => (self.branch_before(WallTime(epoch >> RANDOM_BITS))?, false),
        };
        Some(Place {
            position: position.min(last),
            is_lost: !is_known || position > last,
        })
    }

    /// Returns where history branched from an epoch that began at this time, and that the store has never heard of.
    ///
    /// That epoch began after the backup was made, and before it was restored. The backup's last epoch ended with the
    /// restore, so it is the first one to have ended since. If none has, the cursor is from another store.
    fn branch_before(&self, began: WallTime) -> Option<Position> {
        let ended_since = self.ended.values().filter(|&&(_, at)| at > began);
        ended_since.map(|&(last, _)| last).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts, backs up and restores a log at random, and checks every cursor that was ever given out.
    #[test]
    fn whoever_holds_a_cursor_gets_every_later_event_and_is_told_if_its_history_was_lost() {
        #[derive(Clone, Default)]
        struct Store {
            events: Vec<u64>,
            current: i64,
            ended: Vec<(i64, Position, WallTime)>,
        }
        let mut lost = 0;
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut store = Store::default();
            let (mut backup, mut cursors) = (store.clone(), Vec::new());
            for now in (1..60).map(WallTime) {
                match random.u8(..8) {
                    0 => backup = store.clone(),
                    action @ (1 | 2) => {
                        if action == 1 {
                            store = backup.clone();
                        }
                        store.ended.push((
                            store.current,
                            Position::START.plus(store.events.len()),
                            now,
                        ));
                        store.current = Epochs::new_id(now);
                    }
                    _ => store.events.push(random.u64(..)),
                }
                cursors.push((
                    store.current,
                    store.events[..random.usize(..=store.events.len())].to_vec(),
                ));
            }
            let epochs = Epochs::new(store.current, store.ended);
            for (epoch, read) in cursors {
                let place = epochs
                    .locate(epoch, Position::START.plus(read.len()))
                    .unwrap();
                let in_common = read
                    .iter()
                    .zip(&store.events)
                    .take_while(|(a, b)| a == b)
                    .count();
                assert_eq!(
                    place.position,
                    Position::START.plus(in_common),
                    "seed {seed}"
                );
                assert!(place.is_lost || in_common == read.len(), "seed {seed}");
                lost += usize::from(place.is_lost);
            }
        }
        assert!(lost > 1000, "{lost}");
    }
}
