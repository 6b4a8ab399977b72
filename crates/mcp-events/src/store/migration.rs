//! What the two stores' migrations have in common.

use crate::protocol::Position;

/// How many events are in one batch of a backfill.
const BATCH: usize = 5000;
/// Progress is logged after this many batches.
const BATCHES_PER_LINE: usize = 20;

/// Brings a store from the previous schema version to `version`. Once released, a migration never changes.
///
/// All the migrations that a store needs run in one transaction. So if a migration fails or the process is killed, the
/// store is unchanged.
pub(super) struct Migration {
    pub(super) version: usize,
    pub(super) steps: &'static [Step],
}

pub(super) enum Step {
    Script(&'static str),
    /// Statements that run once for each batch of the events in `table`, so that progress can be logged. A batch is the
    /// positions after `$1`, through `$2`.
    Backfill {
        table: &'static str,
        statements: &'static [&'static str],
    },
}

/// Returns the bounds of each batch from `first` through `last`. The iterator logs progress as it is consumed.
pub(super) fn batches(
    first: Option<Position>,
    last: Option<Position>,
) -> impl Iterator<Item = (Position, Position)> {
    let start = first.map_or(Position::START, Position::previous);
    let total = last.map_or(0, |last| last.since(start));
    (0..total).step_by(BATCH).map(move |done| {
        if done % (BATCH * BATCHES_PER_LINE) == 0 {
            tracing::info!("migrating the store: {done} of {total} events");
        }
        (start.plus(done), start.plus(done + BATCH))
    })
}
