//! Keeps failed attempts from flooding the log. In each period, the first few failures get a line each, and the rest
//! are summarised at its end.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::protocol::Origin;

/// The length of a period. At its end the summaries are logged, and the limits on lines are reset.
pub(super) const SPELL: Duration = Duration::from_secs(10);
const LINES_PER_ORIGIN: usize = 20;
const LINES: usize = 100;
/// The most origins that get a summary line of their own. The other origins share one line.
const SUMS: usize = 10;

#[derive(Default)]
pub(super) struct FailureLog(Mutex<Spell>);

#[derive(Default)]
struct Spell {
    lines: usize,
    by_origin: HashMap<Origin, Tally>,
}

#[derive(Default)]
struct Tally {
    lines: usize,
    unlogged: usize,
    latest_cause: String,
}

impl FailureLog {
    /// Counts a failure. Returns true if the caller should log it, and false if it is left for the summary.
    pub(super) fn admits(&self, origin: &Origin, cause: &str) -> bool {
        let spell = &mut *self.0.lock();
        let tally = spell.by_origin.entry(origin.clone()).or_default();
        if tally.lines < LINES_PER_ORIGIN && spell.lines < LINES {
            tally.lines += 1;
            spell.lines += 1;
            return true;
        }
        tally.unlogged += 1;
        cause.clone_into(&mut tally.latest_cause);
        false
    }

    /// Logs the summaries, and begins a new period.
    pub(super) fn sum_up(&self) {
        let spell = std::mem::take(&mut *self.0.lock());
        let mut tallies: Vec<_> = spell
            .by_origin
            .into_iter()
            .filter(|(_, tally)| tally.unlogged > 0)
            .collect();
        tallies.sort_by_key(|(_, tally)| Reverse(tally.unlogged));
        let (largest, others) = tallies.split_at(tallies.len().min(SUMS));
        for (
            origin,
            Tally {
                unlogged,
                latest_cause,
                ..
            },
        ) in largest
        {
            tracing::warn!(%origin, "{unlogged} more attempts failed in the last {SPELL:?}; the latest: {latest_cause}");
        }
        if !others.is_empty() {
            let unlogged: usize = others.iter().map(|(_, tally)| tally.unlogged).sum();
            tracing::warn!(
                "{unlogged} more attempts failed at {} other origins in the last {SPELL:?}",
                others.len()
            );
        }
    }
}
