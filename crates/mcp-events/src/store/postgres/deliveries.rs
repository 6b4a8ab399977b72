//! The statements behind the operator's lists of attempts, and of deliveries that were given up.

use std::time::Duration;

use tokio_postgres::Row;

use super::inspection::end;
use super::rows::{self, searchable};
use super::statement::{Statement, query};
use crate::protocol::Position;
use crate::store::{
    AttemptId, AttemptKind, Deliveries, DeliveryStatus, GivenUp, KeptDelivery, Key, Order, Result,
    SavedAttempt, pattern,
};

pub(super) fn given_up(filter: &Deliveries, order: Order, limit: usize) -> Statement {
    let (in_order, position, key) = match order {
        Order::NewestFirst(position, key) => {
            ("ORDER BY position DESC, subscription DESC", position, key)
        }
        Order::Resending => (
            "AND ended_at IS NULL ORDER BY at",
            Position::MAX,
            Key(i64::MAX),
        ),
    };
    let columns = "cause, at, ended_at IS NOT NULL AS has_ended, EXISTS (
                       SELECT FROM mcp_events.queues l WHERE l.subscription = key AND queue::json ->> 'suspended_at' IS NOT NULL
                   ) OR paused IS NOT NULL AS is_suspended";
    let rest = format!("kind = 'given_up' AND (position, subscription) < ($11, $12) {in_order}");
    select("missed", columns, &rest, filter, limit)
        .bind(position)
        .bind(key)
}

pub(super) fn read_given_up(row: &Row) -> Result<GivenUp> {
    Ok(GivenUp {
        delivery: delivery(row)?,
        cause: row.try_get("cause")?,
        at: row.try_get("at")?,
        has_ended: row.try_get("has_ended")?,
        is_suspended: row.try_get("is_suspended")?,
    })
}

pub(super) fn attempts(
    filter: &Deliveries,
    kind: AttemptKind,
    before: AttemptId,
    limit: usize,
) -> Statement {
    let (table, columns, of_kind) = kind.sql();
    let rest = format!("{of_kind} AND x.id >= $11 AND x.id < $12 ORDER BY x.id DESC");
    select(table, &columns, &rest, filter, limit)
        .bind(AttemptId::first_at(filter.period.since.unwrap_or_default()))
        .bind(before)
}

pub(super) fn read_attempt(row: &Row) -> Result<(KeptDelivery, SavedAttempt)> {
    let delivery = delivery(row)?;
    let http_status: Option<i64> = row.try_get("http_status")?;
    let attempt = SavedAttempt {
        id: row.try_get("attempt_id")?,
        key: delivery.key,
        position: delivery.position,
        number: row.try_get::<_, i64>("attempt")? as u32,
        at: row.try_get("at")?,
        took: Duration::from_micros(row.try_get::<_, i64>("microseconds")?.unsigned_abs()),
        http_status: http_status.map(|status| status as u16),
        cause: row.try_get("cause")?,
        retry_at: row.try_get("retry_at")?,
    };
    Ok((delivery, attempt))
}

pub(super) fn delivery_statuses(deliveries: Vec<(Key, Position)>) -> Statement {
    let (keys, positions): (Vec<_>, Vec<_>) = deliveries.into_iter().unzip();
    query(
        "SELECT key, w.position, coalesce(end_queue, queue) AS queue, routed, due, kind IS NOT NULL AS is_withheld,
             t.at AS delivered_at, ended_at, ending, end_position
         FROM unnest($1, $2) w (key, position) JOIN mcp_events.subscriptions USING (key)
         JOIN mcp_events.shards ON shard = key % 32 LEFT JOIN mcp_events.queues l ON l.subscription = key
         LEFT JOIN mcp_events.delivery_stats t ON t.subscription = key
         LEFT JOIN mcp_events.retries r ON (r.position, r.subscription) = (w.position, key)
         LEFT JOIN mcp_events.missed x ON (x.position, x.subscription) = (w.position, key)
         WHERE w.position > (SELECT trimmed FROM mcp_events.store) AND kind IS DISTINCT FROM 'given_up'",
    )
    .bind(keys)
    .bind(positions)
}

pub(super) fn read_delivery_status(row: &Row) -> Result<DeliveryStatus> {
    Ok(DeliveryStatus {
        delivery: (row.try_get("key")?, row.try_get("position")?),
        queue: rows::json(row, "queue")?,
        routed: row.try_get("routed")?,
        spilled_due: row.try_get("due")?,
        is_withheld: row.try_get("is_withheld")?,
        end: end(row)?,
        delivered_at: row.try_get("delivered_at")?,
    })
}

/// Builds a query on a table whose rows each have a subscription, a position and a time. The SQL calls that table `x`.
/// `rest` has further conditions and the `ORDER BY` clause, and its parameters start at `$11`.
fn select(table: &str, columns: &str, rest: &str, filter: &Deliveries, limit: usize) -> Statement {
    let mut statement = query(format!(
        "SELECT key, position, s.id, principal, s.tenant, s.name, arguments, url, coalesce(d.id, e.id) AS event_id, {columns}
         FROM mcp_events.{table} x
         JOIN mcp_events.subscriptions s ON key = subscription JOIN mcp_events.events e USING (position)
         LEFT JOIN mcp_events.digests d USING (position, subscription)
         WHERE ($1 IS NULL OR s.id = $1) AND ($2 IS NULL OR principal = $2) AND ($6 IS NULL OR principal ~ $6)
             AND ($3 IS NULL OR s.name = $3) AND ($5 IS NULL OR s.tenant = $5) AND (e.name <> '' OR d.id IS NOT NULL)
             AND ($7 IS NULL OR at >= $7) AND ($8 IS NULL OR at <= $8)
             AND ($4 IS NULL OR coalesce(d.id, e.id) = $4 OR d.id IN (SELECT unnest($10)))
             AND {rest} LIMIT $9"
    ));
    for text in [
        &filter.subscription,
        &filter.principal,
        &filter.name,
        &filter.event_id,
    ] {
        statement = statement.bind(text.as_deref().map(searchable));
    }
    statement
        .bind(filter.tenant.as_deref())
        .bind(filter.principal_contains.as_deref().map(pattern::regex))
        .bind(filter.period.since)
        .bind(filter.period.until)
        .bind(limit as i64)
        .bind(Vec::from_iter(filter.digests.iter().cloned()))
}

fn delivery(row: &Row) -> Result<KeptDelivery> {
    Ok(KeptDelivery {
        key: row.try_get("key")?,
        position: row.try_get("position")?,
        subscription: row.try_get("id")?,
        principal: row.try_get("principal")?,
        tenant: rows::tenant(row)?,
        name: row.try_get("name")?,
        arguments: row.try_get("arguments")?,
        url: row.try_get("url")?,
        event_id: row.try_get("event_id")?,
    })
}
