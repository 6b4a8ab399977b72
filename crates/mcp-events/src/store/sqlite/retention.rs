//! Finds the part of the log that is past retention, and deletes it with the rows that belong to it.

use std::time::Duration;

use rusqlite::{Connection, Result, params};

use super::log;
use crate::protocol::Position;
use crate::store::{AttemptId, Trimmed};
use crate::time::{CLOCK_JUMP, WallTime};

/// How long a callback's verification may be relied on, and so how much longer than retention it is kept.
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Returns the last position of the part of the log that was received before `time`.
///
/// Times of receipt only rise, except at the positions in `clock_steps`, where the clock was set back. So this does a
/// binary search of each range between two such steps, and no publish has to update an index on time.
pub(super) fn position_before(
    connection: &Connection,
    time: WallTime,
    now: WallTime,
) -> Result<Position> {
    let mut passed = log::trimmed(connection)?;
    let mut select = connection
        .prepare_cached("SELECT position FROM clock_steps WHERE position > ? ORDER BY 1")?;
    for step in select.query_map([passed], |row| row.get::<_, Position>(0))? {
        let step = step?;
        let found = search(connection, passed, step.previous(), time)?;
        if found < step.previous() {
            let ran_ahead = received_at(connection, found.next())?.since(now) > CLOCK_JUMP;
            if !ran_ahead || received_at(connection, step)? >= time {
                return Ok(found);
            }
        }
        passed = step.previous();
    }
    search(connection, passed, log::head(connection)?, time)
}

/// Returns the last position in `low ..= high` that was received before `time`, or `low` if there is none.
fn search(
    connection: &Connection,
    mut low: Position,
    mut high: Position,
    time: WallTime,
) -> Result<Position> {
    // Usually no event is that old, so probe the oldest event first, which then ends the search.
    let mut middle = low.next();
    while low < high {
        if received_at(connection, middle)? < time {
            low = middle;
        } else {
            high = middle.previous();
        }
        middle = low.plus(high.since(low).div_ceil(2));
    }
    Ok(low)
}

fn received_at(connection: &Connection, position: Position) -> Result<WallTime> {
    let mut select =
        connection.prepare_cached("SELECT received_at FROM events WHERE position = ?")?;
    select.query_row([position], |row| row.get(0))
}

pub(super) fn trim(connection: &Connection, before: WallTime, now: WallTime) -> Result<Trimmed> {
    let (trimmed, passed): (Position, Position) = connection.query_row(
        "SELECT trimmed, min(routed, counted) FROM store",
        [],
        |row| row.try_into(),
    )?;
    // Keep the events that the router has not seen. Otherwise no subscription's queue would know that it missed them.
    // Keep those that usage has not counted, too.
    let due = position_before(connection, before, now)?
        .min(passed)
        .max(trimmed);
    let through = due.min(trimmed.plus(Trimmed::STEP));
    if through > trimmed {
        for table in ["events", "records", "clock_steps"] {
            connection.execute(
                &format!("DELETE FROM {table} WHERE position <= ?"),
                [through],
            )?;
        }
        connection.execute("UPDATE store SET trimmed = ?", [through])?;
    }
    let mut more = through < due;
    for (table, column, bound) in [
        ("failures", "id", AttemptId::first_at(before).0),
        ("refusals", "at", before.0),
        ("subscriptions", "ended_at", before.0),
        ("missed", "at", before.0),
        ("identities", "at", before.0),
        ("verifications", "verified_at", (before - DAY).0),
        ("retries", "position", through.next().0),
        ("digests", "position", through.next().0),
    ] {
        let old = format!("SELECT rowid FROM {table} WHERE {column} < ? LIMIT ?");
        let mut delete =
            connection.prepare_cached(&format!("DELETE FROM {table} WHERE rowid IN ({old})"))?;
        more |= delete.execute(params![bound, Trimmed::STEP as i64])? == Trimmed::STEP;
    }
    Ok(Trimmed { through, more })
}
