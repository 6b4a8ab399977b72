//! The statements behind the operator's lists and explanations.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, named_params, params};

use super::columns::{self, Json, Word};
use super::{Sqlite, deliveries, log, progress, subscriptions};
use crate::protocol::{Position, Tenant};
use crate::report::StateFilter;
use crate::store::inspection::{
    event_concerning_subscription, event_names, in_audience, refusing_since, stats_of_subscriptions,
};
use crate::store::{
    self, AttemptId, AttemptKind, Deliveries, DeliveryStatus, End, EventQuery, EventWithRules,
    GivenUp, Inspection, KeptDelivery, Key, Listed, LogPage, Order, Retry, SavedAttempt, SavedMiss,
    Scan, Search, pattern,
};

#[async_trait]
impl Inspection for Sqlite {
    async fn with_id(&self, sought: EventQuery) -> store::Result<Vec<EventWithRules>> {
        self.threads.read(move |db| with_id(db, &sought)).await
    }

    async fn search_log(&self, scan: Scan, principal: Option<String>) -> store::Result<LogPage> {
        let condition = log::Condition {
            sql: "+name <> '' AND (?3 IS NULL OR instr(audience, ?3))",
            value: principal.map(in_audience),
        };
        self.threads
            .inspect(move |db| log::read(db, &scan, &condition))
            .await
    }

    async fn event_names(&self, tenant: &Tenant) -> store::Result<Vec<String>> {
        let tenant = tenant.clone();
        let read = move |db: &Connection| {
            db.prepare_cached(&event_names("events"))?
                .query_map([tenant], |row| row.get(0))?
                .collect()
        };
        self.threads.read(read).await
    }

    async fn find_digest(&self, id: &str) -> store::Result<Option<(Key, Position)>> {
        let (id, query) = (
            id.to_owned(),
            "SELECT subscription, first FROM digests WHERE id = ?",
        );
        self.threads
            .read(move |db| db.query_row(query, [id], |row| row.try_into()).optional())
            .await
    }

    async fn tenants_of(
        &self,
        principal: &str,
        with_ended: bool,
    ) -> store::Result<Vec<Option<Tenant>>> {
        let principal = principal.to_owned();
        let read = move |db: &Connection| {
            db.prepare_cached("SELECT DISTINCT tenant FROM subscriptions WHERE principal = ? AND (? OR ended_at IS NULL)")?
                .query_map(params![principal, with_ended], |row| columns::tenant(row, 0))?
                .collect()
        };
        self.threads.read(read).await
    }

    async fn search(&self, wanted: Search) -> store::Result<Vec<Listed>> {
        self.threads.inspect(move |db| search(db, &wanted)).await
    }

    async fn given_up(
        &self,
        filter: Deliveries,
        order: Order,
        limit: usize,
    ) -> store::Result<Vec<GivenUp>> {
        self.threads
            .inspect(move |db| deliveries::given_up(db, &filter, order, limit))
            .await
    }

    async fn attempts(
        &self,
        filter: Deliveries,
        kind: AttemptKind,
        before: AttemptId,
        limit: usize,
    ) -> store::Result<Vec<(KeptDelivery, SavedAttempt)>> {
        self.threads
            .inspect(move |db| deliveries::attempts(db, &filter, kind, before, limit))
            .await
    }

    async fn delivery_statuses(
        &self,
        wanted: Vec<(Key, Position)>,
    ) -> store::Result<Vec<DeliveryStatus>> {
        self.threads
            .inspect(move |db| deliveries::delivery_statuses(db, &wanted))
            .await
    }
}

fn with_id(connection: &Connection, sought: &EventQuery) -> Result<Vec<EventWithRules>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {}, iif(position > rules_since, rules, NULL) FROM events LEFT JOIN event_types USING (name)
         WHERE id = ?1 AND (?2 IS NULL OR tenant IN (?2, '')) AND (?3 IS NULL OR name = ?3)",
        log::COLUMNS
    ))?;
    select
        .query_map(params![sought.id, sought.tenant, sought.name], |row| {
            Ok(EventWithRules {
                event: log::event(row)?,
                rules: row.get(9)?,
            })
        })?
        .take(sought.limit)
        .collect()
}

fn search(connection: &Connection, search: &Search) -> Result<Vec<Listed>> {
    let of_principal = if search.principal.is_some() {
        "principal = :principal"
    } else {
        ":principal IS NULL"
    };
    let of_tenant = if search.tenant.is_some() {
        "tenant = :tenant"
    } else {
        ":tenant IS NULL"
    };
    let sought = event_concerning_subscription("events", ":event");
    let stats = stats_of_subscriptions("");
    let refusing_since = refusing_since("");
    let in_state = match search.state {
        StateFilter::Live => "ended_at IS NULL",
        StateFilter::Failing => &format!(
            "ended_at IS NULL AND coalesce(queue ->> '$.health.failed_since', {refusing_since}) IS NOT NULL"
        ),
        StateFilter::Paused => "ended_at IS NULL AND paused IS NOT NULL",
        StateFilter::Ended => "ended_at IS NOT NULL",
        StateFilter::All => "true",
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT {}, created_at, (SELECT routed FROM store) AS routed, coalesce(end_queue, queue) AS queue,
                ended_at, ending, end_position, kind, cause, at, r.position AS spilled, attempts, due,
                digest_id, first, through, closed_at, withheld, sought,
                delivered_at, delivered_id, deliveries, failures, iif(:event IS NULL, {refusing_since}, NULL) AS refusing_since,
                (SELECT http_status FROM failures f WHERE f.subscription = key ORDER BY f.id DESC LIMIT 1) AS last_http_status,
                (SELECT cause FROM failures f WHERE :event IS NOT NULL AND f.subscription = key
                     AND f.position = coalesce(through, sought) ORDER BY f.id DESC LIMIT 1) AS last_cause
         FROM (SELECT *, iif(:event IS NULL, NULL, {sought}) AS sought FROM subscriptions s)
         LEFT JOIN queues l ON l.subscription = key LEFT JOIN {stats} t ON t.subscription = key
         LEFT JOIN (SELECT subscription, {} FROM digests d) d ON d.subscription = key AND first <= sought
             AND through = (SELECT min(position) FROM digests WHERE subscription = key AND position >= sought)
         LEFT JOIN missed x ON x.subscription = key AND x.position = coalesce(through, sought)
         LEFT JOIN retries r ON r.subscription = key AND r.position = coalesce(through, sought)
         WHERE key < :before AND {of_principal} AND {of_tenant} AND {in_state}
             AND (:part IS NULL OR principal GLOB :part) AND (:event IS NULL OR sought IS NOT NULL)
             AND (:name IS NULL OR name = :name OR :event IS NOT NULL AND name = :name || '.digest')
         ORDER BY key DESC",
        subscriptions::COLUMNS,
        progress::DIGEST,
    ))?;
    let Search {
        principal,
        tenant,
        name,
        event_id,
        before,
        ..
    } = search;
    let values = named_params! {
        ":principal": principal,
        ":part": search.principal_contains.as_deref().map(pattern::glob),
        ":tenant": tenant,
        ":name": name,
        ":event": event_id,
        ":before": before,
    };
    select
        .query_map(values, listed)?
        .take(search.limit)
        .collect()
}

fn listed(row: &Row<'_>) -> Result<Listed> {
    let mut listed = Listed {
        stored: subscriptions::stored(row)?,
        created_at: row.get("created_at")?,
        routed: row.get("routed")?,
        queue: row.get::<_, Option<Json<_>>>("queue")?.map(|queue| queue.0),
        end: end(row)?,
        delivered_at: row.get("delivered_at")?,
        delivered_id: row.get("delivered_id")?,
        deliveries: row.get::<_, Option<_>>("deliveries")?.unwrap_or(0),
        failures: row.get::<_, Option<_>>("failures")?.unwrap_or(0),
        refusing_since: row.get("refusing_since")?,
        last_http_status: row.get("last_http_status")?,
        last_cause: row.get("last_cause")?,
        sought: row.get("sought")?,
        digest: progress::digest(row)?,
        miss: None,
        spilled: None,
    };
    if let Some(Word(kind)) = row.get("kind")? {
        listed.miss = Some(SavedMiss {
            kind,
            cause: row.get("cause")?,
            at: row.get("at")?,
        });
    }
    if let Some(position) = row.get("spilled")? {
        listed.spilled = Some(Retry {
            position,
            attempts: row.get("attempts")?,
            due: row.get("due")?,
        });
    }
    Ok(listed)
}

/// Reads how a subscription ended. `None` if it is live.
pub(super) fn end(row: &Row<'_>) -> Result<Option<End>> {
    let Some(Word(end_reason)) = row.get("ending")? else {
        return Ok(None);
    };
    Ok(Some(End {
        at: row.get("ended_at")?,
        end_reason,
        position: row.get("end_position")?,
    }))
}
