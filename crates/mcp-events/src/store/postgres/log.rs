//! The statements on the log.

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_postgres::Row;

use super::Postgres;
use super::rows::{self, searchable};
use super::statement::{Statement, query};
use crate::protocol::{Event, Position, Tenant};
use crate::store::{
    Appended, AttemptId, Log, LogPage, Result, Scan, Scope, Trimmed, Unstored, tenant_column,
};
use crate::time::WallTime;

#[async_trait]
impl Log for Postgres {
    async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>> {
        self.appender.append(events).await
    }

    async fn forget_subjects(&self, subjects: Vec<String>) -> Result<()> {
        let statement = query("DELETE FROM mcp_events.identities WHERE subject = ANY ($1)");
        self.pool.run(statement.bind(subjects)).await
    }

    fn head(&self) -> watch::Receiver<Position> {
        self.head.latest.subscribe()
    }

    async fn latest(&self) -> Result<Position> {
        let known = self.head.known()?;
        let row = self.pool.one(query("SELECT mcp_events.head()")).await?;
        self.head.observe(known, row.try_get(0)?)
    }

    async fn read(&self, scan: Scan) -> Result<LogPage> {
        self.page_of(&scan, scanning(&scan, "true")).await
    }

    async fn pick(&self, positions: Vec<Position>) -> Result<LogPage> {
        let statement = query(bounded("position = ANY ($1)", "ORDER BY position")).bind(positions);
        log_page(&self.pool.all(statement).await?)
    }

    async fn find(
        &self,
        name: &str,
        id: &str,
        tenant: Option<&Tenant>,
    ) -> Result<Option<(Event, Option<String>)>> {
        let statement =
            "SELECT * FROM mcp_events.events LEFT JOIN mcp_events.records USING (position)
                         WHERE id = $1 AND name = $2 AND tenant IN ($3, '') ORDER BY tenant DESC LIMIT 1";
        let row = self
            .pool
            .optional(
                query(statement)
                    .bind(searchable(id))
                    .bind(name)
                    .bind(tenant_column(tenant)),
            )
            .await?;
        row.map(|row| Ok((rows::event(&row)?, row.try_get("record")?)))
            .transpose()
    }

    async fn position_before(&self, time: WallTime) -> Result<Position> {
        Ok(self
            .pool
            .one(query("SELECT mcp_events.position_before($1)").bind(time))
            .await?
            .try_get(0)?)
    }

    async fn trim(&self, before: WallTime) -> Result<Trimmed> {
        let statement = query("SELECT * FROM mcp_events.trim_step($1, $2, $3)");
        let statement = statement
            .bind(before)
            .bind(AttemptId::first_at(before))
            .bind(Trimmed::STEP as i64);
        let row = self.pool.one(statement).await?;
        Ok(Trimmed {
            through: row.try_get("through")?,
            more: row.try_get("more")?,
        })
    }
}

impl Postgres {
    pub(super) async fn page_of(&self, scan: &Scan, statement: Statement) -> Result<LogPage> {
        let mut log_page = log_page(&self.pool.all(statement).await?)?;
        log_page.cut |= log_page.events.len() >= scan.limit;
        if scan.newest_first {
            log_page.events.reverse();
        }
        Ok(log_page)
    }
}

/// Builds the statement that reads a scan's events that meet an SQL condition. The condition's parameters start at
/// `$6`.
pub(super) fn scanning(scan: &Scan, condition: &str) -> Statement {
    let direction = if scan.newest_first { "DESC" } else { "ASC" };
    let order = format!("ORDER BY position {direction}");
    let in_range = format!("position > $1 AND position <= $2 AND {condition}");
    let (mut names, mut tenants) = (Vec::new(), Vec::new());
    let chosen = match &scan.scope {
        Scope::All => format!("{in_range} {order} LIMIT $3"),
        Scope::Type(name) => {
            names.push(searchable(name));
            format!("{in_range} AND name = $4[1] {order} LIMIT $3")
        }
        Scope::Partitions(partitions) => {
            names.extend(partitions.iter().map(|it| it.name.clone()));
            tenants.extend(
                partitions
                    .iter()
                    .map(|it| tenant_column(it.tenant.as_ref())),
            );
            // This is written to make the planner use `events_by_tenant`, the only index that gives this order. With a
            // plain `tenant =`, the planner would drop the tenant from the `ORDER BY`. Then, where one tenant has most
            // of the events, it would walk the primary key through them all.
            format!(
                "position = ANY (ARRAY(
                     SELECT position FROM unnest($4, $5) p (name, tenant), LATERAL (
                         SELECT position FROM mcp_events.events
                         WHERE events.tenant = ANY (ARRAY[p.tenant]) AND events.name = p.name AND events.name <> ''
                             AND {in_range}
                         ORDER BY events.tenant {direction}, position {direction} LIMIT $3
                     ) found {order} LIMIT $3
                 ))"
            )
        }
    };
    query(bounded(&chosen, &order))
        .bind(scan.after)
        .bind(scan.through)
        .bind(scan.limit as i64)
        .bind(names)
        .bind(tenants)
}

/// Returns SQL that selects the events that meet the condition `chosen`, in `order`, until they fill a page. If there
/// is no such event, the query gives one row in which all but `trimmed` is null.
fn bounded(chosen: &str, order: &str) -> String {
    format!(
        "SELECT trimmed, page.* FROM mcp_events.store LEFT JOIN (
             SELECT *, sum(size) OVER run - size AS bytes_before FROM (
                 SELECT *, octet_length(data) + coalesce(octet_length(audience), 0) AS size
                 FROM mcp_events.events WHERE {chosen}
             ) chosen WINDOW run AS ({order} ROWS UNBOUNDED PRECEDING)
         ) page ON bytes_before < {}",
        LogPage::MAX_BYTES
    )
}

/// Builds a page from the rows of a [`bounded`] query, with the events in ascending order of position.
fn log_page(found: &[Row]) -> Result<LogPage> {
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
    Ok(LogPage {
        events,
        cut: bytes >= LogPage::MAX_BYTES,
        trimmed,
    })
}
