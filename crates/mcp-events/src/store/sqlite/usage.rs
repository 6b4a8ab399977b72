//! The statements that count and read usage.

use async_trait::async_trait;
use rusqlite::{Connection, Result, params};

use super::{Sqlite, log};
use crate::protocol::Position;
use crate::store::usage::{STEP, select};
use crate::store::{self, UsageQuery, UsageRow, UsageStore};
use crate::time::Day;

#[async_trait]
impl UsageStore for Sqlite {
    async fn count_events(&self) -> store::Result<Position> {
        self.threads.write(count_events).await
    }

    async fn usage(&self, query: UsageQuery) -> store::Result<Vec<UsageRow>> {
        let read = move |db: &Connection| {
            let (day, tenant) = &query.from;
            let values = params![
                query.tenant,
                day.0,
                tenant,
                query.until.0,
                query.limit as i64
            ];
            let mut select = db.prepare_cached(&select("usage", &query))?;
            let rows = select.query_map(values, |row| {
                Ok(UsageRow {
                    tenant: row.get(0)?,
                    day: Day(row.get(1)?),
                    events: row.get(2)?,
                    deliveries: row.get(3)?,
                    failures: row.get(4)?,
                })
            });
            rows?.collect()
        };
        self.threads.inspect(read).await
    }
}

fn count_events(connection: &Connection) -> Result<Position> {
    let counted: Position = connection
        .prepare_cached("SELECT counted FROM store")?
        .query_row([], |row| row.get(0))?;
    let through = log::head(connection)?.min(counted.plus(STEP));
    if through <= counted {
        return Ok(counted);
    }
    let mut count = connection.prepare_cached(
        "INSERT INTO usage SELECT tenant, received_at / 86400000, count(*), 0, 0 FROM events NOT INDEXED
         WHERE position > ? AND position <= ? AND name <> '' GROUP BY 1, 2
         ON CONFLICT DO UPDATE SET events = events + excluded.events",
    )?;
    count.execute([counted, through])?;
    connection.execute("UPDATE store SET counted = ?", [through])?;
    Ok(through)
}
