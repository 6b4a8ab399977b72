//! The SQL statements that append to the log and read it.

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Result, Row, Rows, params};
use tokio::sync::watch;

use super::columns::{self, Json};
use super::tail::Tail;
use super::{Sqlite, retention};
use crate::protocol::{Event, Position, Tenant};
use crate::store::{
    self, Appended, Identity, Log, LogPage, Partition, Scan, Scope, Trimmed, Unstored,
    tenant_column,
};
use crate::time::{CLOCK_JUMP, WallTime};

/// The columns that [`event`] reads, in order.
pub(super) const COLUMNS: &str =
    "position, id, name, timestamp, received_at, audience, data, tenant, traceparent";

#[async_trait]
impl Log for Sqlite {
    async fn append(&self, events: Vec<Unstored>) -> store::Result<Vec<Appended>> {
        let (tail, room) = (self.tail.clone(), self.room.clone());
        let write = move |db: &Connection| match room.take(&events) {
            Ok(()) => append(db, events, &tail).map(Ok),
            Err(full) => Ok(Err(full)),
        };
        self.threads.write(write).await?
    }

    async fn forget_subjects(&self, subjects: Vec<String>) -> store::Result<()> {
        let write = move |db: &Connection| {
            let mut forget = db.prepare_cached("DELETE FROM identities WHERE subject = ?")?;
            subjects
                .iter()
                .try_for_each(|it| forget.execute([it]).map(drop))
        };
        self.threads.write(write).await
    }

    fn take_fresh(&self, after: Position, through: Position) -> Vec<Event> {
        self.tail.lock().take(after, through)
    }

    fn head(&self) -> watch::Receiver<Position> {
        self.threads.head.clone()
    }

    async fn latest(&self) -> store::Result<Position> {
        Ok(*self.threads.head.borrow())
    }

    async fn read(&self, scan: Scan) -> store::Result<LogPage> {
        self.threads
            .read(move |db| read(db, &scan, &Condition::NONE))
            .await
    }

    async fn pick(&self, positions: Vec<Position>) -> store::Result<LogPage> {
        self.threads
            .read(move |db| pick(db, &positions, "ASC", positions.len()))
            .await
    }

    async fn find(
        &self,
        name: &str,
        id: &str,
        tenant: Option<&Tenant>,
    ) -> store::Result<Option<(Event, Option<String>)>> {
        let (name, id, tenant) = (name.to_owned(), id.to_owned(), tenant.cloned());
        self.threads
            .read(move |db| find(db, &name, &id, tenant.as_ref()))
            .await
    }

    async fn position_before(&self, time: WallTime) -> store::Result<Position> {
        self.threads
            .read(move |db| retention::position_before(db, time, WallTime::now()))
            .await
    }

    async fn trim(&self, before: WallTime) -> store::Result<Trimmed> {
        self.threads
            .write(move |db| retention::trim(db, before, WallTime::now()))
            .await
    }
}

pub(super) fn head(connection: &Connection) -> Result<Position> {
    let query = "SELECT coalesce((SELECT max(position) FROM events), trimmed) FROM store";
    connection
        .prepare_cached(query)?
        .query_row([], |row| row.get(0))
}

pub(super) fn trimmed(connection: &Connection) -> Result<Position> {
    connection
        .prepare_cached("SELECT trimmed FROM store")?
        .query_row([], |row| row.get(0))
}

/// Appends the events that are new, within the open transaction.
pub(super) fn append(
    connection: &Connection,
    events: Vec<Unstored>,
    tail: &Mutex<Tail>,
) -> Result<Vec<Appended>> {
    let last = "SELECT position, received_at FROM events ORDER BY position DESC LIMIT 1";
    let last = connection
        .prepare_cached(last)?
        .query_row([], |row| row.try_into())
        .optional()?;
    let (mut head, mut latest): (Position, WallTime) = match last {
        Some(last) => last,
        None => (trimmed(connection)?, WallTime::EPOCH),
    };
    let mut insert = connection.prepare_cached(
        "INSERT INTO events (position, tenant, id, name, timestamp, received_at, audience, traceparent, data)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, name, tenant) DO NOTHING",
    )?;
    let mut appended = Vec::with_capacity(events.len());
    for unstored in events {
        let Unstored {
            mut event,
            record,
            identity,
        } = unstored;
        let earlier_id = match identity {
            Some(identity) => claim(connection, &identity, &event)?,
            None => None,
        };
        if let Some(id) = &earlier_id {
            event.id.clone_from(id);
        }
        let position = head.next();
        let is_set_back = latest.since(event.received_at) > CLOCK_JUMP;
        let received_at = if is_set_back {
            event.received_at
        } else {
            event.received_at.max(latest)
        };
        let audience = event.audience.as_ref().map(Json);
        let row = params![
            position,
            tenant_column(event.tenant.as_ref()),
            event.id,
            event.name,
            event.timestamp,
            received_at,
            audience,
            event.traceparent,
            event.data
        ];
        let is_duplicate = insert.execute(row)? == 0;
        appended.push(Appended {
            is_duplicate,
            earlier_id,
        });
        if is_duplicate {
            continue;
        }
        if is_set_back {
            connection.execute("INSERT INTO clock_steps VALUES (?)", [position])?;
        }
        if let Some(record) = record {
            connection
                .prepare_cached("INSERT INTO records VALUES (?, ?)")?
                .execute(params![position, record])?;
        }
        tail.lock().push(Event {
            position,
            received_at,
            ..event
        });
        (head, latest) = (position, received_at);
    }
    Ok(appended)
}

/// Records that an identity, which is a deduplication key, belongs to this event's id. If an earlier event has claimed
/// the identity, returns that event's id instead.
fn claim(connection: &Connection, identity: &Identity, event: &Event) -> Result<Option<String>> {
    let Identity {
        key,
        subject,
        state,
    } = identity;
    let mut has_changed = false;
    if subject.is_some() {
        // A late retry says nothing about the present state.
        let stored = "SELECT 1 FROM events WHERE (id, name, tenant) = (?, ?, ?)";
        let own = params![event.id, event.name, tenant_column(event.tenant.as_ref())];
        if connection.prepare_cached(stored)?.exists(own)? {
            return Ok(None);
        }
        let forget = "DELETE FROM identities WHERE subject = ? AND state <> ?";
        has_changed = connection
            .prepare_cached(forget)?
            .execute([subject, state])?
            > 0;
    }
    let row = params![key, event.id, event.received_at, subject, state];
    let insert = match has_changed {
        true => "INSERT OR REPLACE INTO identities VALUES (?, ?, ?, ?, ?)",
        false => "INSERT INTO identities VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
    };
    if connection.prepare_cached(insert)?.execute(row)? == 1 {
        return Ok(None);
    }
    let repeat = "UPDATE identities SET subject = ?, state = ? WHERE identity = ? RETURNING id";
    connection
        .prepare_cached(repeat)?
        .query_row(params![subject, state, key], |row| row.get(0))
}

/// A further condition on the events of a scan, in SQL, with the value of its parameter `?3`.
pub(super) struct Condition {
    pub(super) sql: &'static str,
    pub(super) value: Option<String>,
}

impl Condition {
    const NONE: Self = Self {
        sql: "?3 IS NULL",
        value: None,
    };
}

pub(super) fn read(connection: &Connection, scan: &Scan, condition: &Condition) -> Result<LogPage> {
    let (name, of_type) = match &scan.scope {
        Scope::All => (None, "?4 IS NULL"),
        Scope::Type(name) => (Some(name), "name = ?4"),
        Scope::Partitions(partitions) => {
            let positions = positions_in(connection, partitions, scan, condition)?;
            return pick(connection, &positions, order(scan), scan.limit);
        }
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT {} FROM events WHERE position > ?1 AND position <= ?2 AND {} AND {of_type} ORDER BY position {}",
        COLUMNS,
        condition.sql,
        order(scan)
    ))?;
    let rows = select.query(params![scan.after, scan.through, condition.value, name])?;
    log_page(connection, rows, scan.limit)
}

/// Returns the first positions of a scan over these partitions. It returns up to one more than the scan's limit, which
/// shows whether there are more.
fn positions_in(
    connection: &Connection,
    partitions: &[Partition],
    scan: &Scan,
    condition: &Condition,
) -> Result<Vec<Position>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT position FROM events INDEXED BY events_by_tenant
         WHERE position > ?1 AND position <= ?2 AND {} AND name = ?4 AND tenant = ?5 AND name <> ''
         ORDER BY position {}",
        condition.sql,
        order(scan)
    ))?;
    let mut positions = Vec::new();
    for Partition { tenant, name } in partitions {
        let tenant = tenant_column(tenant.as_ref());
        let values = params![scan.after, scan.through, condition.value, name, tenant];
        for position in select
            .query_map(values, |row| row.get(0))?
            .take(scan.limit + 1)
        {
            positions.push(position?);
        }
    }
    positions.sort_unstable();
    if scan.newest_first {
        positions.reverse();
    }
    positions.truncate(scan.limit + 1);
    Ok(positions)
}

fn order(scan: &Scan) -> &'static str {
    if scan.newest_first { "DESC" } else { "ASC" }
}

fn pick(
    connection: &Connection,
    positions: &[Position],
    order: &str,
    limit: usize,
) -> Result<LogPage> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {} FROM events WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position {order}",
        COLUMNS
    ))?;
    log_page(connection, select.query([Json(positions)])?, limit)
}

fn log_page(connection: &Connection, mut rows: Rows<'_>, limit: usize) -> Result<LogPage> {
    let mut log_page = LogPage {
        events: Vec::new(),
        cut: false,
        trimmed: trimmed(connection)?,
    };
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        if log_page.events.len() >= limit || bytes >= LogPage::MAX_BYTES {
            log_page.cut = true;
            break;
        }
        let event = event(row)?;
        bytes += event.size();
        log_page.events.push(event);
    }
    Ok(log_page)
}

fn find(
    connection: &Connection,
    name: &str,
    id: &str,
    tenant: Option<&Tenant>,
) -> Result<Option<(Event, Option<String>)>> {
    let query = format!(
        "SELECT {}, record FROM events LEFT JOIN records USING (position)
         WHERE id = ? AND name = ? AND tenant IN (?, '') ORDER BY tenant DESC",
        COLUMNS
    );
    connection
        .prepare_cached(&query)?
        .query_row([id, name, tenant_column(tenant)], |row| {
            Ok((event(row)?, row.get("record")?))
        })
        .optional()
}

pub(super) fn event(row: &Row<'_>) -> Result<Event> {
    Ok(Event {
        position: row.get(0)?,
        id: row.get(1)?,
        tenant: columns::tenant(row, 7)?,
        name: row.get(2)?,
        timestamp: row.get(3)?,
        received_at: row.get(4)?,
        audience: row.get::<_, Option<Json<_>>>(5)?.map(|audience| audience.0),
        data: row.get(6)?,
        traceparent: row.get(8)?,
    })
}
