//! What the two stores' migrations have in common.

use crate::protocol::Position;

/// The events in one batch of a backfill.
const BATCH: usize = 5000;
/// Progress is logged after this many batches.
const BATCHES_PER_LINE: usize = 20;

/// Brings a store from the version before to `version`. Once released, a migration never changes.
///
/// All the migrations that a store needs run in one transaction. So one that fails or is killed changes nothing.
pub(super) struct Migration {
    pub(super) version: usize,
    pub(super) steps: &'static [Step],
}

pub(super) enum Step {
    Script(&'static str),
    /// Statements that run for each batch of the events in `table`, so that the log can show progress.
    /// A batch is the positions after `$1`, through `$2`.
    Backfill {
        table: &'static str,
        statements: &'static [&'static str],
    },
}

/// The bounds of each batch from `first` through `last`. It logs progress as they are taken.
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
