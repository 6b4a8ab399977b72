//! The statements behind the operator's lists and explanations.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, named_params, params};

use super::columns::{Json, Word};
use super::{Sqlite, log, progress, subscriptions};
use crate::protocol::Position;
use crate::report::StateFilter;
use crate::store::{
    self, Deliveries, End, GivenUp, Inspection, Judged, Key, Listed, NotedException, Order, Retry,
    Search,
};

#[async_trait]
impl Inspection for Sqlite {
    async fn with_id(&self, id: &str) -> store::Result<Vec<Judged>> {
        let id = id.to_owned();
        self.threads.read(move |db| with_id(db, &id)).await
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
            .inspect(move |db| given_up(db, &filter, order, limit))
            .await
    }
}

fn with_id(connection: &Connection, id: &str) -> Result<Vec<Judged>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {}, iif(position > rules_since, rules, NULL) FROM events LEFT JOIN event_types USING (name) WHERE id = ?",
        log::COLUMNS
    ))?;
    select
        .query_map([id], |row| {
            Ok(Judged {
                event: log::event(row)?,
                rules: row.get(7)?,
            })
        })?
        .collect()
}

fn search(connection: &Connection, search: &Search) -> Result<Vec<Listed>> {
    let of_principal = if search.principal.is_some() {
        "principal = :principal"
    } else {
        ":principal IS NULL"
    };
    let in_state = match search.state {
        StateFilter::Live => "ended_at IS NULL",
        StateFilter::Failing => {
            "key IN (SELECT subscription FROM lanes WHERE lane ->> '$.health.failed_since')"
        }
        StateFilter::Ended => "ended_at IS NOT NULL",
        StateFilter::All => "true",
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT {}, created_at, (SELECT routed FROM store) AS routed, coalesce(end_lane, lane) AS lane,
                ended_at, ending, end_position, kind, cause, at, r.position AS shelved, attempts, due,
                digest_id, first, through, closed_at, withheld
         FROM (
             SELECT *, (
                 SELECT position FROM events e WHERE e.id = :event AND subscriptions.name IN (e.name, e.name || '.digest')
                 ORDER BY e.name DESC LIMIT 1
             ) AS sought FROM subscriptions
         )
         LEFT JOIN lanes l ON l.subscription = key
         LEFT JOIN (SELECT subscription, {} FROM digests d) d ON d.subscription = key AND first <= sought
             AND through = (SELECT min(position) FROM digests WHERE subscription = key AND position >= sought)
         LEFT JOIN exceptions x ON x.subscription = key AND x.position = coalesce(through, sought)
         LEFT JOIN retries r ON r.subscription = key AND r.position = coalesce(through, sought)
         WHERE key < :before AND {of_principal} AND {in_state} AND (:event IS NULL OR sought IS NOT NULL)
             AND (:name IS NULL OR name = :name OR :event IS NOT NULL AND name = :name || '.digest')
         ORDER BY key DESC",
        subscriptions::COLUMNS,
        progress::DIGEST,
    ))?;
    let Search {
        principal,
        name,
        event_id,
        before,
        ..
    } = search;
    let values = named_params! { ":principal": principal, ":name": name, ":event": event_id, ":before": before };
    select
        .query_map(values, listed)?
        .take(search.limit)
        .collect()
}

fn given_up(
    connection: &Connection,
    filter: &Deliveries,
    order: Order,
    limit: usize,
) -> Result<Vec<GivenUp>> {
    let of_event = if filter.event_id.is_some() {
        "(coalesce(d.id, e.id) = ?4 OR EXISTS (
             SELECT 1 FROM events c
             WHERE c.id = ?4 AND c.name || '.digest' = s.name AND c.position BETWEEN first AND d.position
         ))"
    } else {
        "?4 IS NULL"
    };
    let in_order = match order {
        Order::Listing(Position(position), Key(key)) => {
            format!(
                "(position, subscription) < ({position}, {key}) ORDER BY position DESC, subscription DESC"
            )
        }
        Order::Resending => "ended_at IS NULL ORDER BY at".into(),
    };
    let mut select = connection.prepare(&format!(
        "SELECT key, position, s.id, principal, s.name, coalesce(d.id, e.id), cause, at
         FROM exceptions CROSS JOIN subscriptions s ON key = subscription CROSS JOIN events e USING (position)
         LEFT JOIN digests d USING (position, subscription)
         WHERE kind = 'given_up' AND (?1 IS NULL OR s.id = ?1) AND (?2 IS NULL OR principal = ?2)
             AND (?3 IS NULL OR s.name = ?3) AND {of_event} AND {in_order}"
    ))?;
    let values = params![
        filter.subscription,
        filter.principal,
        filter.name,
        filter.event_id
    ];
    let given_up = |row: &Row<'_>| {
        let (key, position, subscription, principal, name, event_id, cause, at) = row.try_into()?;
        Ok(GivenUp {
            key,
            position,
            subscription,
            principal,
            name,
            event_id,
            cause,
            at,
        })
    };
    select.query_map(values, given_up)?.take(limit).collect()
}

fn listed(row: &Row<'_>) -> Result<Listed> {
    let mut listed = Listed {
        stored: subscriptions::stored(row)?,
        created_at: row.get("created_at")?,
        routed: row.get("routed")?,
        lane: row.get::<_, Option<Json<_>>>("lane")?.map(|lane| lane.0),
        end: None,
        digest: progress::digest(row)?,
        exception: None,
        shelved: None,
    };
    if let Some(Word(ending)) = row.get("ending")? {
        listed.end = Some(End {
            at: row.get("ended_at")?,
            ending,
            position: row.get("end_position")?,
        });
    }
    if let Some(Word(kind)) = row.get("kind")? {
        listed.exception = Some(NotedException {
            kind,
            cause: row.get("cause")?,
            at: row.get("at")?,
        });
    }
    if let Some(position) = row.get("shelved")? {
        listed.shelved = Some(Retry {
            position,
            attempts: row.get("attempts")?,
            due: row.get("due")?,
        });
    }
    Ok(listed)
}
