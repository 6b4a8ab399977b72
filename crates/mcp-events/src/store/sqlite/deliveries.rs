//! The statements behind the operator's lists of attempts, and of deliveries that were given up.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, Row, named_params, params};

use super::columns::{self, Json};
use super::inspection::end;
use crate::protocol::Position;
use crate::store::{
    AttemptId, AttemptKind, Deliveries, DeliveryStatus, GivenUp, KeptDelivery, Key, Order,
    SavedAttempt, pattern,
};

pub(super) fn given_up(
    connection: &Connection,
    filter: &Deliveries,
    order: Order,
    limit: usize,
) -> Result<Vec<GivenUp>> {
    let in_order = match order {
        Order::NewestFirst(Position(position), Key(key)) => format!(
            "(position, subscription) < ({position}, {key}) ORDER BY position DESC, subscription DESC"
        ),
        Order::Resending => "ended_at IS NULL ORDER BY at".into(),
    };
    let query = Query {
        table: "missed",
        columns: "cause, at, ended_at IS NOT NULL AS has_ended, EXISTS (
                      SELECT 1 FROM queues l WHERE l.subscription = key AND queue ->> 'suspended_at'
                  ) OR paused IS NOT NULL AS is_suspended",
        rest: format!("kind = 'given_up' AND {in_order}"),
        limit,
    };
    query.run(connection, filter, |delivery, row| {
        Ok(GivenUp {
            delivery,
            cause: row.get("cause")?,
            at: row.get("at")?,
            has_ended: row.get("has_ended")?,
            is_suspended: row.get("is_suspended")?,
        })
    })
}

pub(super) fn attempts(
    connection: &Connection,
    filter: &Deliveries,
    kind: AttemptKind,
    AttemptId(before): AttemptId,
    limit: usize,
) -> Result<Vec<(KeptDelivery, SavedAttempt)>> {
    let AttemptId(first) = AttemptId::first_at(filter.period.since.unwrap_or_default());
    let (table, columns, of_status) = kind.sql();
    let query = Query {
        table,
        columns: &columns,
        rest: format!("{of_status} AND x.id >= {first} AND x.id < {before} ORDER BY x.id DESC"),
        limit,
    };
    query.run(connection, filter, |delivery, row| {
        let attempt = SavedAttempt {
            id: row.get("attempt_id")?,
            key: delivery.key,
            position: delivery.position,
            number: row.get("attempt")?,
            at: row.get("at")?,
            took: Duration::from_micros(row.get::<_, i64>("microseconds")?.unsigned_abs()),
            http_status: row.get("http_status")?,
            cause: row.get("cause")?,
            retry_at: row.get("retry_at")?,
        };
        Ok((delivery, attempt))
    })
}

pub(super) fn delivery_statuses(
    connection: &Connection,
    deliveries: &[(Key, Position)],
) -> Result<Vec<DeliveryStatus>> {
    let mut select = connection.prepare_cached(
        "SELECT coalesce(end_queue, queue), routed, due, kind IS NOT NULL, t.at, ended_at, ending, end_position
         FROM store, subscriptions LEFT JOIN queues l ON l.subscription = key
         LEFT JOIN delivery_stats t ON t.subscription = key
         LEFT JOIN retries r ON r.position = ?2 AND r.subscription = key
         LEFT JOIN missed x ON x.position = ?2 AND x.subscription = key
         WHERE key = ?1 AND ?2 > trimmed AND kind IS NOT 'given_up'",
    )?;
    let mut found = Vec::new();
    for &(key, position) in deliveries {
        let delivery_status = select.query_row(params![key, position], |row| {
            Ok(DeliveryStatus {
                delivery: (key, position),
                queue: row.get::<_, Option<Json<_>>>(0)?.map(|queue| queue.0),
                routed: row.get(1)?,
                spilled_due: row.get(2)?,
                is_withheld: row.get(3)?,
                delivered_at: row.get(4)?,
                end: end(row)?,
            })
        });
        found.extend(delivery_status.optional()?);
    }
    Ok(found)
}

/// A query on a table whose rows each have a subscription, a position and a time. The SQL calls that table `x`.
struct Query<'a> {
    table: &'static str,
    columns: &'a str,
    /// Further conditions, followed by the `ORDER BY` clause.
    rest: String,
    limit: usize,
}

impl Query<'_> {
    fn run<T>(
        self,
        connection: &Connection,
        filter: &Deliveries,
        read: impl Fn(KeptDelivery, &Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Self {
            table,
            columns,
            rest,
            limit,
        } = self;
        // Starting from a tenant's own subscriptions keeps the cost from depending on its neighbours.
        let of_tenant = match filter.tenant {
            Some(_) => "x.subscription IN (SELECT key FROM subscriptions WHERE tenant = :tenant)",
            None => ":tenant IS NULL",
        };
        let mut select = connection.prepare(&format!(
            "SELECT key, position, s.id, principal, s.tenant, s.name, arguments, url, coalesce(d.id, e.id), {columns}
             FROM {table} x CROSS JOIN subscriptions s ON key = subscription CROSS JOIN events e USING (position)
             LEFT JOIN digests d USING (position, subscription)
             WHERE (:subscription IS NULL OR s.id = :subscription) AND (:name IS NULL OR s.name = :name)
                 AND (:principal IS NULL OR principal = :principal) AND (:part IS NULL OR principal GLOB :part)
                 AND {of_tenant} AND (e.name <> '' OR d.id IS NOT NULL)
                 AND (:since IS NULL OR at >= :since) AND (:until IS NULL OR at <= :until)
                 AND (:event IS NULL OR coalesce(d.id, e.id) = :event OR d.id IN (SELECT value FROM json_each(:digests)))
                 AND {rest}"
        ))?;
        let values = named_params! {
            ":subscription": filter.subscription,
            ":name": filter.name,
            ":principal": filter.principal,
            ":part": filter.principal_contains.as_deref().map(pattern::glob),
            ":tenant": filter.tenant,
            ":since": filter.period.since,
            ":until": filter.period.until,
            ":event": filter.event_id,
            ":digests": Json(&filter.digests),
        };
        select
            .query_map(values, |row| read(delivery(row)?, row))?
            .take(limit)
            .collect()
    }
}

fn delivery(row: &Row<'_>) -> Result<KeptDelivery> {
    Ok(KeptDelivery {
        key: row.get(0)?,
        position: row.get(1)?,
        subscription: row.get(2)?,
        principal: row.get(3)?,
        tenant: columns::tenant(row, 4)?,
        name: row.get(5)?,
        arguments: row.get(6)?,
        url: row.get(7)?,
        event_id: row.get(8)?,
    })
}
