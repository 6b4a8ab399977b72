//! The digests of one lane: when one opens, when it closes, and which are not settled.
//!
//! The first match opens a digest. When it closes it takes the whole log up to the router's position, so
//! the events between change nothing that is saved. From then on the lane's backlog treats it as one delivery.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::policy::{Attempted, Fate, Fault};
use crate::catalog::Timing;
use crate::delivery::digest::Tally;
use crate::protocol::Position;
use crate::store::{DigestsRecord, OpenDigest};
use crate::time::{Now, WallTime};

/// Matches that are remembered. A digest with more finds its events by reading the log.
const REMEMBERED: usize = 1024;
/// With this many unsettled, the open one goes on collecting.
const MAX_UNSETTLED: usize = 256;
/// While a callback is away, the interval doubles up to this. Its agent then comes back to a few digests.
const LONGEST_STRETCH: Duration = Duration::from_secs(15 * 60);

#[derive(Debug)]
pub(super) struct Digests {
    timing: Timing,
    open: Option<Open>,
    /// The first position of each that has closed and is not settled, by its last.
    unsettled: BTreeMap<Position, Position>,
    latest: Option<Latest>,
    rests_until: Option<Instant>,
    /// How many have closed since the callback last answered one.
    unanswered: u32,
    /// Of the one that has been counted, and waits for a slot.
    pub(super) tally: Option<Arc<Tally>>,
    /// Whether the lane is in the line to have its digest closed.
    pub(super) is_in_line: bool,
}

#[derive(Debug)]
struct Open {
    first: Position,
    due: Instant,
    /// `None` unless these are all of them.
    matches: Option<Vec<Position>>,
}

/// The one that closed last.
#[derive(Debug)]
struct Latest {
    through: Position,
    matches: Option<Arc<[Position]>>,
    is_saved: bool,
}

impl Digests {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            open: None,
            unsettled: BTreeMap::new(),
            latest: None,
            rests_until: None,
            unanswered: 0,
            tally: None,
            is_in_line: false,
        }
    }

    pub(super) fn restore(&mut self, record: &DigestsRecord, now: Now) {
        self.open = record.open.map(|open| Open {
            first: open.first,
            due: now.deadline(open.due, self.timing.wait),
            matches: None,
        });
        let by_last = |&(first, through)| (through, first);
        self.unsettled = record.unsettled.iter().map(by_last).collect();
        self.unanswered = record.unanswered;
        self.rests_until = record
            .rests_until
            .map(|until| now.deadline(until, self.timing.interval.max(LONGEST_STRETCH)));
    }

    /// `None` if there is nothing to remember.
    pub(super) fn record(&self, now: Now) -> Option<DigestsRecord> {
        let rests_until = self.rests_until.filter(|&until| until > now.steady);
        if self.watermark().is_none() && rests_until.is_none() {
            return None;
        }
        let unsettled = self.unsettled.iter();
        Some(DigestsRecord {
            open: self.open.as_ref().map(|open| OpenDigest {
                first: open.first,
                due: now.wall_at(open.due),
            }),
            unsettled: unsettled
                .map(|(&through, &first)| (first, through))
                .collect(),
            rests_until: rests_until.map(|until| now.wall_at(until)),
            unanswered: self.unanswered,
        })
    }

    /// The position before the first event that waits in a digest.
    pub(super) fn watermark(&self) -> Option<Position> {
        let closed = self.unsettled.values().next().copied();
        let first = closed.or(self.open.as_ref().map(|open| open.first))?;
        Some(first.previous())
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Takes the next match. `stored_at` matters only if it opens a digest.
    pub(super) fn add(&mut self, position: Position, stored_at: WallTime, now: Now) {
        let open = self.open.get_or_insert_with(|| Open {
            first: position,
            due: now.deadline(stored_at + self.timing.wait, self.timing.wait),
            matches: Some(Vec::new()),
        });
        open.matches.take_if(|matches| matches.len() == REMEMBERED);
        if let Some(matches) = &mut open.matches {
            matches.push(position);
        }
    }

    /// Some matches were not offered, or were made by other filters.
    pub(super) fn forget_matches(&mut self) {
        if let Some(open) = &mut self.open {
            open.matches = None;
        }
        if let Some(latest) = &mut self.latest {
            latest.matches = None;
        }
    }

    /// Those of a closed digest, if they are remembered.
    pub(super) fn matches(&self, through: Position) -> Option<Arc<[Position]>> {
        let latest = self.latest.as_ref().filter(|it| it.through == through)?;
        latest.matches.clone()
    }

    /// When the open one may close, as far as the digests before it are concerned.
    pub(super) fn closing_time(&self) -> Option<Instant> {
        let is_saving = self.latest.as_ref().is_some_and(|it| !it.is_saved);
        if is_saving || self.unsettled.len() >= MAX_UNSETTLED {
            return None;
        }
        self.rests_until.max(Some(self.open.as_ref()?.due))
    }

    pub(super) fn rests_until(&self) -> Option<Instant> {
        self.rests_until
    }

    /// Closes the open one, and returns its first position. `None` if retention has left nothing of it.
    pub(super) fn close(&mut self, through: Position, now: Instant) -> Option<Position> {
        let Open { first, matches, .. } = self.open.take().filter(|open| open.first <= through)?;
        self.unsettled.insert(through, first);
        self.latest = Some(Latest {
            through,
            matches: matches.map(Arc::from),
            is_saved: false,
        });
        let interval = self.timing.interval;
        let stretched = interval.saturating_mul(2_u32.saturating_pow(self.unanswered));
        self.rests_until = Some(now + interval.max(stretched.min(LONGEST_STRETCH)));
        self.unanswered = self.unanswered.saturating_add(1);
        Some(first)
    }

    /// The store has a digest. True if it was waiting for that.
    pub(super) fn saved(&mut self, through: Position) -> bool {
        let latest = self.latest.as_mut().filter(|it| it.through == through);
        latest.is_some_and(|latest| !std::mem::replace(&mut latest.is_saved, true))
    }

    pub(super) fn attempted(
        &mut self,
        through: Position,
        outcome: &Attempted,
        fate: Fate,
        now: Instant,
    ) {
        // One that an operator has sent again has no part in the timing.
        if !self.unsettled.contains_key(&through) {
            return;
        }
        let is_latest = self.latest.as_ref().is_some_and(|it| it.through == through);
        match outcome {
            // The interval counts from the wake, however long retries have put that off.
            Attempted::Delivered => {
                self.unanswered = 0;
                self.rests_until = Some(now + self.timing.interval);
            }
            Attempted::Refused(_)
            | Attempted::Failed {
                fault: Fault::Event,
                ..
            } => self.unanswered = 0,
            // Events that its reader may not see must not delay those that it may.
            Attempted::Withheld if is_latest => {
                self.unanswered = self.unanswered.saturating_sub(1);
                self.rests_until = None;
            }
            _ => {}
        }
        if matches!(fate, Fate::Settled | Fate::GivenUp) {
            self.unsettled.remove(&through);
            self.latest.take_if(|_| is_latest);
        }
    }

    /// Forgets what retention has removed. True if anything may have been lost.
    pub(super) fn drop_through(&mut self, trimmed: Position) -> bool {
        if self.watermark().is_none_or(|after| after >= trimmed) {
            return false;
        }
        self.forget_matches();
        self.unsettled.retain(|&through, _| through > trimmed);
        let open = self.open.iter_mut().map(|open| &mut open.first);
        for first in open.chain(self.unsettled.values_mut()) {
            *first = trimmed.next().max(*first);
        }
        true
    }
}
