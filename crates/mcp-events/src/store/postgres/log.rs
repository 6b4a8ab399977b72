//! The statements on the log.

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_postgres::Row;

use super::Postgres;
use super::rows::{self, searchable};
use super::statement::{Statement, query};
use crate::protocol::{Event, Position};
use crate::store::{Appended, AttemptId, Excerpt, Log, Result, Scan, Trimmed, Unstored, event_id};
use crate::time::Wall;

#[async_trait]
impl Log for Postgres {
    async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>> {
        self.appender.append(events).await
    }

    fn head(&self) -> watch::Receiver<Position> {
        self.head.latest.subscribe()
    }

    async fn latest(&self) -> Result<Position> {
        let known = self.head.known()?;
        let row = self.pool.one(query("SELECT mcp_events.head()")).await?;
        self.head.observe(known, row.try_get(0)?)
    }

    async fn read(&self, scan: Scan) -> Result<Excerpt> {
        self.excerpt_of(&scan, scanning(&scan, "true")).await
    }

    async fn pick(&self, positions: Vec<Position>) -> Result<Excerpt> {
        let statement = query(bounded("position = ANY ($1)", "ORDER BY position")).bind(positions);
        excerpt(&self.pool.all(statement).await?)
    }

    async fn find(
        &self,
        name: &str,
        id: &str,
        tenant: Option<&str>,
    ) -> Result<Option<(Event, Option<String>)>> {
        let statement =
            "SELECT * FROM mcp_events.events LEFT JOIN mcp_events.records USING (position)
                         WHERE id IN ($1, $3) AND name = $2 ORDER BY id DESC LIMIT 1";
        let in_tenant = searchable(&event_id::joined(id, tenant));
        let row = self
            .pool
            .optional(
                query(statement)
                    .bind(searchable(id))
                    .bind(name)
                    .bind(in_tenant),
            )
            .await?;
        row.map(|row| Ok((rows::event(&row)?, row.try_get("record")?)))
            .transpose()
    }

    async fn position_before(&self, time: Wall) -> Result<Position> {
        Ok(self
            .pool
            .one(query("SELECT mcp_events.position_before($1)").bind(time))
            .await?
            .try_get(0)?)
    }

    async fn trim(&self, before: Wall) -> Result<Trimmed> {
        let statement = query(
            "SELECT through, more OR more_notes AS more
             FROM mcp_events.trim_notes($1, $3, $2) more_notes, mcp_events.trim_all_step($1, $2)",
        );
        let statement = statement
            .bind(before)
            .bind(Trimmed::STEP as i64)
            .bind(AttemptId::first_at(before));
        let row = self.pool.one(statement).await?;
        Ok(Trimmed {
            through: row.try_get("through")?,
            more: row.try_get("more")?,
        })
    }
}

impl Postgres {
    pub(super) async fn excerpt_of(&self, scan: &Scan, statement: Statement) -> Result<Excerpt> {
        let mut excerpt = excerpt(&self.pool.all(statement).await?)?;
        excerpt.cut |= excerpt.events.len() >= scan.limit;
        if scan.newest_first {
            excerpt.events.reverse();
        }
        Ok(excerpt)
    }
}

/// Reads those events of a scan that meet a condition, whose parameters are `$5` and later.
pub(super) fn scanning(scan: &Scan, condition: &str) -> Statement {
    let of_type = if scan.name.is_some() {
        "name = $3"
    } else {
        "$3::text IS NULL"
    };
    let order = if scan.newest_first {
        "ORDER BY position DESC"
    } else {
        "ORDER BY position"
    };
    let chosen =
        format!("position > $1 AND position <= $2 AND {of_type} AND {condition} {order} LIMIT $4");
    query(bounded(&chosen, order))
        .bind(scan.after)
        .bind(scan.through)
        .bind(scan.name.as_deref().map(searchable))
        .bind(scan.limit as i64)
}

/// Selects the `chosen` events in an order, until they fill an excerpt. With none, it gives one row of nulls.
fn bounded(chosen: &str, order: &str) -> String {
    format!(
        "SELECT trimmed, page.* FROM mcp_events.store LEFT JOIN (
             SELECT *, sum(size) OVER run - size AS bytes_before FROM (
                 SELECT *, octet_length(data) + coalesce(octet_length(audience), 0) AS size
                 FROM mcp_events.events WHERE {chosen}
             ) chosen WINDOW run AS ({order} ROWS UNBOUNDED PRECEDING)
         ) page ON bytes_before < {}",
        Excerpt::MAX_BYTES
    )
}

/// Its events ascend.
fn excerpt(found: &[Row]) -> Result<Excerpt> {
    let trimmed = found
        .first()
        .ok_or_else(rows::missing)?
        .try_get("trimmed")?;
    let (mut events, mut bytes) = (Vec::new(), 0);
    for row in found {
        if let Some(size) = row.try_get::<_, Option<i32>>("size")? {
            bytes += size as usize;
            events.push(rows::event(row)?);
        }
    }
    events.sort_by_key(|event| event.position);
    Ok(Excerpt {
        events,
        cut: bytes >= Excerpt::MAX_BYTES,
        trimmed,
    })
}
