//! The digests of one subscription's queue: when a digest opens, when it closes, and which are unsettled.
//!
//! The first match opens a digest. When the digest closes, it covers the log from that match to the router's
//! position, so the matches in between change nothing that is saved. From then on, the queue's backlog treats
//! the digest as one delivery.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::policy::{Attempted, Fate, Fault};
use crate::catalog::Timing;
use crate::delivery::digest::Tally;
use crate::protocol::Position;
use crate::store::{DigestsRecord, OpenDigest};
use crate::time::{Now, WallTime};

/// The most matching positions that a digest remembers. A larger digest finds its events by reading the log.
const REMEMBERED: usize = 1024;
/// While this many closed digests are unsettled, the open digest keeps collecting events and does not close.
const MAX_UNSETTLED: usize = 256;
/// While a callback does not answer, the interval between digests doubles, up to this limit. So after an outage the
/// subscriber gets a few large digests, and not many small ones.
const LONGEST_BACKOFF: Duration = Duration::from_secs(15 * 60);

#[derive(Debug)]
pub(super) struct Digests {
    timing: Timing,
    open: Option<Open>,
    /// The closed digests that are not yet settled. It maps each digest's last position to its first.
    unsettled: BTreeMap<Position, Position>,
    latest: Option<Latest>,
    rests_until: Option<Instant>,
    /// How many digests have closed since the callback last accepted or rejected one.
    unanswered: u32,
    /// The tally of the digest that has been counted and is waiting for a slot.
    pub(super) tally: Option<Arc<Tally>>,
    /// Whether the queue is in the scheduler's `closing` list.
    pub(super) is_in_line: bool,
}

#[derive(Debug)]
struct Open {
    first: Position,
    due: Instant,
    /// The positions of all the digest's matches so far, or `None` if any of them is not remembered.
    matches: Option<Vec<Position>>,
}

/// The digest that closed most recently.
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
            .map(|until| now.deadline(until, self.timing.interval.max(LONGEST_BACKOFF)));
    }

    /// Returns the digests' part of the queue's record, or `None` if there is nothing to save.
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

    /// Adds a match to the open digest, and opens a digest if needed. `stored_at` is used only to work out when a
    /// newly opened digest is due.
    pub(super) fn add(&mut self, position: Position, stored_at: WallTime, now: Now) {
        let open = self.open.get_or_insert_with(|| Open {
            first: position,
            due: now.deadline(self.timing.due(stored_at), self.timing.wait),
            matches: Some(Vec::new()),
        });
        open.matches.take_if(|matches| matches.len() == REMEMBERED);
        if let Some(matches) = &mut open.matches {
            matches.push(position);
        }
    }

    /// Makes an open daily digest due at the time of day that it was due by the clocks `before`. Returns false if there is none.
    pub(super) fn keep_time_of_day(&mut self, before: Now, now: Now) -> bool {
        let Some(open) = self.open.as_mut().filter(|_| self.timing.is_daily()) else {
            return false;
        };
        open.due = now.deadline(before.wall_at(open.due), self.timing.wait);
        true
    }

    /// Forgets the remembered matches, so that the digests find their events in the log. Call it when the remembered
    /// positions may be incomplete or wrong, for example after the filters have changed.
    pub(super) fn forget_matches(&mut self) {
        if let Some(open) = &mut self.open {
            open.matches = None;
        }
        if let Some(latest) = &mut self.latest {
            latest.matches = None;
        }
    }

    /// Returns the matches of the closed digest that ends at `through`, if they are remembered. Only
    /// the latest digest's can be.
    pub(super) fn matches(&self, through: Position) -> Option<Arc<[Position]>> {
        let latest = self.latest.as_ref().filter(|it| it.through == through)?;
        latest.matches.clone()
    }

    /// Returns the earliest time at which the open digest may close, given its wait and the interval. `None` if no
    /// digest is open, the previous digest is not yet saved, or too many are unsettled.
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

    /// Closes the open digest, and returns its first position. `None` if retention has removed all of its range.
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
        self.rests_until = Some(now + interval.max(stretched.min(LONGEST_BACKOFF)));
        self.unanswered = self.unanswered.saturating_add(1);
        Some(first)
    }

    /// Records that the store has the digest that ends at `through`. Returns true if the digest was waiting for
    /// that, and so may now be sent.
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
        // A digest that an operator has resent is not in `unsettled`, and does not affect the timing.
        if !self.unsettled.contains_key(&through) {
            return;
        }
        let is_latest = self.latest.as_ref().is_some_and(|it| it.through == through);
        match outcome {
            // The interval counts from when the subscriber got the digest, however long retries delayed that.
            Attempted::Delivered => {
                self.unanswered = 0;
                self.rests_until = Some(now + self.timing.interval);
            }
            Attempted::Refused(_)
            | Attempted::Failed {
                fault: Fault::Event,
                ..
            } => self.unanswered = 0,
            // Nothing was sent, so skip the interval. Events that the subscriber may not see must not delay
            // the events that it may see.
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

    /// Drops the positions through `trimmed`, which retention has removed. Returns true if an undelivered event
    /// may have been among them.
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
