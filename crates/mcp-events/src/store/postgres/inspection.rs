//! The statements behind the operator's lists and explanations.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::log::scanning;
use super::rows::{self, searchable};
use super::statement::query;
use super::{Postgres, deliveries};
use crate::protocol::{Position, Tenant};
use crate::report::StateFilter;
use crate::store::inspection::{
    event_concerning_subscription, event_names, in_audience, refusing_since, stats_of_subscriptions,
};
use crate::store::{
    AttemptId, AttemptKind, Deliveries, DeliveryStatus, End, EventQuery, EventWithRules, GivenUp,
    Inspection, KeptDelivery, Key, Listed, LogPage, Order, Result, Retry, SavedAttempt, SavedMiss,
    Scan, Search, pattern,
};

#[async_trait]
impl Inspection for Postgres {
    async fn with_id(&self, sought: EventQuery) -> Result<Vec<EventWithRules>> {
        let statement = query(
            "SELECT e.*, CASE WHEN position > rules_since THEN rules END AS rules
             FROM mcp_events.events e LEFT JOIN mcp_events.event_types USING (name)
             WHERE id = $1 AND ($2 IS NULL OR tenant IN ($2, '')) AND ($3 IS NULL OR name = $3) LIMIT $4",
        )
        .bind(&sought.id)
        .bind(sought.tenant.as_deref())
        .bind(sought.name.as_deref().map(searchable))
        .bind(sought.limit as i64);
        let found = self.pool.all(statement).await?;
        found
            .iter()
            .map(|row| {
                Ok(EventWithRules {
                    event: rows::event(row)?,
                    rules: row.try_get("rules")?,
                })
            })
            .collect()
    }

    async fn search_log(&self, scan: Scan, principal: Option<String>) -> Result<LogPage> {
        let statement = match principal {
            Some(principal) => {
                scanning(&scan, "strpos(audience, $6) > 0").bind(in_audience(principal))
            }
            None => scanning(&scan, "events.name <> ''"),
        };
        self.page_of(&scan, statement).await
    }

    async fn event_names(&self, tenant: &Tenant) -> Result<Vec<String>> {
        let statement = query(event_names("mcp_events.events")).bind(&**tenant);
        let found = self.pool.all(statement).await?;
        found.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn find_digest(&self, id: &str) -> Result<Option<(Key, Position)>> {
        let statement = "SELECT subscription, first FROM mcp_events.digests WHERE id = $1";
        let row = self.pool.optional(query(statement).bind(id)).await?;
        row.map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .transpose()
    }

    async fn tenants_of(&self, principal: &str, with_ended: bool) -> Result<Vec<Option<Tenant>>> {
        let statement = "SELECT DISTINCT tenant FROM mcp_events.subscriptions
                         WHERE principal = $1 AND ($2 OR ended_at IS NULL)";
        let statement = query(statement)
            .bind(searchable(principal))
            .bind(with_ended);
        let found = self.pool.all(statement).await?;
        found.iter().map(rows::tenant).collect()
    }

    async fn search(&self, search: Search) -> Result<Vec<Listed>> {
        let refusing_since = refusing_since("mcp_events.");
        let in_state = match search.state {
            StateFilter::Live => "ended_at IS NULL",
            StateFilter::Failing => &format!(
                "ended_at IS NULL AND (queue::json #>> '{{health,failed_since}}' IS NOT NULL OR {refusing_since} IS NOT NULL)"
            ),
            StateFilter::Paused => "ended_at IS NULL AND paused IS NOT NULL",
            StateFilter::Ended => "ended_at IS NOT NULL",
            StateFilter::All => "true",
        };
        let stats = stats_of_subscriptions("mcp_events.");
        let sought = event_concerning_subscription("mcp_events.events", "$3");
        let mut statement = query(format!(
            "SELECT s.*, e.position AS sought, routed, coalesce(end_queue, queue) AS queue, kind, cause, at, r.position AS spilled, attempts, due, {},
                 delivered_at, delivered_id, deliveries, failures, CASE WHEN $3 IS NULL THEN {refusing_since} END AS refusing_since,
                 (SELECT http_status FROM mcp_events.failures f WHERE f.subscription = key
                      ORDER BY f.id DESC LIMIT 1) AS last_http_status,
                 (SELECT cause FROM mcp_events.failures f WHERE $3 IS NOT NULL AND f.subscription = key
                      AND f.position = coalesce(d.position, e.position) ORDER BY f.id DESC LIMIT 1) AS last_cause
             FROM mcp_events.subscriptions s JOIN mcp_events.shards ON shard = key % 32
             LEFT JOIN mcp_events.queues l ON l.subscription = key LEFT JOIN {stats} t ON t.subscription = key
             LEFT JOIN LATERAL (SELECT CASE WHEN $3 IS NOT NULL THEN {sought} END AS position OFFSET 0) e ON true
             LEFT JOIN LATERAL (
                 SELECT * FROM mcp_events.digests WHERE subscription = key AND position >= e.position
                 ORDER BY position LIMIT 1
             ) d ON first <= e.position
             LEFT JOIN mcp_events.missed x ON x.subscription = key AND x.position = coalesce(d.position, e.position)
             LEFT JOIN mcp_events.retries r ON r.subscription = key AND r.position = coalesce(d.position, e.position)
             WHERE key < $5 AND {in_state} AND ($1 IS NULL OR principal = $1) AND ($4 IS NULL OR tenant = $4)
                 AND ($7 IS NULL OR principal ~ $7) AND ($3 IS NULL OR e.position IS NOT NULL)
                 AND ($2 IS NULL OR s.name = $2 OR $3 IS NOT NULL AND s.name = $2 || '.digest')
             ORDER BY key DESC LIMIT $6",
            rows::DIGEST
        ));
        for text in [&search.principal, &search.name, &search.event_id] {
            statement = statement.bind(text.as_deref().map(searchable));
        }
        let statement = statement
            .bind(search.tenant.as_deref())
            .bind(search.before)
            .bind(search.limit as i64)
            .bind(search.principal_contains.as_deref().map(pattern::regex));
        self.pool.all(statement).await?.iter().map(listed).collect()
    }

    async fn given_up(
        &self,
        filter: Deliveries,
        order: Order,
        limit: usize,
    ) -> Result<Vec<GivenUp>> {
        let found = self.pool.all(deliveries::given_up(&filter, order, limit));
        found.await?.iter().map(deliveries::read_given_up).collect()
    }

    async fn attempts(
        &self,
        filter: Deliveries,
        kind: AttemptKind,
        before: AttemptId,
        limit: usize,
    ) -> Result<Vec<(KeptDelivery, SavedAttempt)>> {
        let statement = deliveries::attempts(&filter, kind, before, limit);
        let found = self.pool.all(statement).await?;
        found.iter().map(deliveries::read_attempt).collect()
    }

    async fn delivery_statuses(&self, wanted: Vec<(Key, Position)>) -> Result<Vec<DeliveryStatus>> {
        let found = self.pool.all(deliveries::delivery_statuses(wanted)).await?;
        found.iter().map(deliveries::read_delivery_status).collect()
    }
}

fn listed(row: &Row) -> Result<Listed> {
    let last_http_status: Option<i64> = row.try_get("last_http_status")?;
    let mut listed = Listed {
        stored: rows::stored(row)?,
        created_at: row.try_get("created_at")?,
        routed: row.try_get("routed")?,
        queue: rows::json(row, "queue")?,
        end: end(row)?,
        delivered_at: row.try_get("delivered_at")?,
        delivered_id: row.try_get("delivered_id")?,
        deliveries: row.try_get::<_, Option<_>>("deliveries")?.unwrap_or(0),
        failures: row.try_get::<_, Option<_>>("failures")?.unwrap_or(0),
        refusing_since: row.try_get("refusing_since")?,
        last_http_status: last_http_status.map(|status| status as u16),
        last_cause: row.try_get("last_cause")?,
        sought: row.try_get("sought")?,
        digest: rows::digest(row)?,
        miss: None,
        spilled: None,
    };
    if let Some(at) = row.try_get("at")? {
        listed.miss = Some(SavedMiss {
            kind: rows::word(row, "kind")?,
            cause: row.try_get("cause")?,
            at,
        });
    }
    if let Some(position) = row.try_get("spilled")? {
        let attempts = row.try_get::<_, i64>("attempts")? as u32;
        listed.spilled = Some(Retry {
            position,
            attempts,
            due: row.try_get("due")?,
        });
    }
    Ok(listed)
}

/// Reads how a subscription ended. `None` if it is live.
pub(super) fn end(row: &Row) -> Result<Option<End>> {
    let Some(at) = row.try_get("ended_at")? else {
        return Ok(None);
    };
    Ok(Some(End {
        at,
        end_reason: rows::word(row, "ending")?,
        position: row.try_get("end_position")?,
    }))
}
