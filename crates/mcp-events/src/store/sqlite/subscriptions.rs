//! The statements on subscriptions, and on the event types that they were made under.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use serde_json::Value;

use super::columns::{self, Json, Word};
use super::progress::save_queue;
use super::{Sqlite, log};
use crate::protocol::Tenant;
use crate::store::{
    self, AccountFilter, Allowance, EndReason, Grant, Granted, InForce, Key, PauseReason,
    QueueRecord, RequestNumber, Stored, SubscriptionParams, Subscriptions, tenant_column,
};
use crate::time::WallTime;

pub(super) const COLUMNS: &str = "key, start, id, principal, scopes, credential, name, arguments, url, dialect, \
                       secret, previous_secret, previous_secret_until, expires_at, tenant, paused";

#[async_trait]
impl Subscriptions for Sqlite {
    async fn number_request(&self) -> store::Result<RequestNumber> {
        Ok(RequestNumber(
            self.next_request.fetch_add(1, Ordering::Relaxed),
        ))
    }

    async fn live(&self, id: &str, now: WallTime) -> store::Result<Option<Stored>> {
        let id = id.to_owned();
        let found = self.threads.read(move |db| with_id(db, &id)).await?;
        Ok(found.filter(|stored| !stored.params.has_expired(now)))
    }

    async fn allowance(
        &self,
        principal: &str,
        tenant: Option<&Tenant>,
        url: &str,
    ) -> store::Result<Allowance> {
        let (principal, tenant, url) = (principal.to_owned(), tenant.cloned(), url.to_owned());
        self.threads
            .read(move |db| allowance(db, &principal, tenant.as_ref(), &url))
            .await
    }

    async fn grant(&self, asked: Grant, cap: usize, now: WallTime) -> store::Result<Granted> {
        self.threads
            .write(move |db| grant(db, asked, cap, now))
            .await
    }

    async fn unended(
        &self,
        accounts: &AccountFilter,
        after: Key,
        limit: usize,
    ) -> store::Result<Vec<Stored>> {
        let accounts = accounts.clone();
        self.threads
            .read(move |db| page(db, &accounts, after, limit))
            .await
    }

    async fn set_scopes(&self, changes: Vec<(Key, Vec<String>)>) -> store::Result<()> {
        self.threads.write(move |db| set_scopes(db, &changes)).await
    }

    async fn set_paused(
        &self,
        changes: Vec<(Key, Option<PauseReason>)>,
        by_hook: bool,
    ) -> store::Result<Vec<Stored>> {
        self.threads
            .write(move |db| set_paused(db, &changes, by_hook))
            .await
    }

    async fn end(
        &self,
        to_end: Vec<(Key, EndReason)>,
        now: WallTime,
    ) -> store::Result<Vec<(Stored, EndReason)>> {
        let node = self.node.clone();
        self.threads
            .write(move |db| end_all(db, &to_end, &node, now))
            .await
    }

    async fn adopt_envelopes(&self) -> store::Result<Vec<(Stored, EndReason)>> {
        let node = self.node.clone();
        self.threads
            .write(move |db| adopt_envelopes(db, &node))
            .await
    }

    async fn expire(&self, now: WallTime) -> store::Result<Vec<Key>> {
        self.threads.write(move |db| expire(db, now)).await
    }

    async fn payload_schemas(&self) -> store::Result<HashMap<String, Value>> {
        self.threads.read(payload_schemas).await
    }

    async fn set_event_types(&self, event_types: Vec<InForce>, settled: bool) -> store::Result<()> {
        self.threads
            .write(move |db| set_event_types(db, &event_types, settled))
            .await
    }
}

pub(super) fn latest_request(connection: &Connection) -> Result<RequestNumber> {
    connection.query_row(
        "SELECT coalesce(max(request), 0) FROM subscriptions",
        [],
        |row| row.get(0),
    )
}

fn allowance(
    connection: &Connection,
    principal: &str,
    tenant: Option<&Tenant>,
    url: &str,
) -> Result<Allowance> {
    let verified =
        "SELECT verified_at FROM verifications WHERE principal = ? AND tenant = ? AND url = ?";
    Ok(Allowance {
        count: count(connection, principal, tenant)?,
        verified_at: connection
            .prepare_cached(verified)?
            .query_row([principal, tenant_column(tenant), url], |row| row.get(0))
            .optional()?,
    })
}

fn grant(connection: &Connection, grant: Grant, cap: usize, now: WallTime) -> Result<Granted> {
    let Grant {
        request,
        params,
        start,
        verified,
    } = grant;
    let tenant = tenant_column(params.tenant.as_ref());
    if verified {
        let mut remember = connection
            .prepare_cached("INSERT OR REPLACE INTO verifications VALUES (?, ?, ?, ?)")?;
        remember.execute(params![tenant, params.principal, params.url, now])?;
    }
    let (previous, until) = params.previous_secret.clone().unzip();
    let (scopes, dialect) = (Json(&params.scopes), Word(params.dialect));
    let renewable = params![
        scopes,
        params.credential,
        dialect,
        params.secret,
        previous,
        until,
        params.expires_at,
        request
    ];

    let existing = with_id(connection, &params.id)?;
    if let Some(Stored { key, start, .. }) = existing
        .as_ref()
        .filter(|stored| !stored.params.has_expired(now))
    {
        let mut update = connection.prepare_cached(
            "UPDATE subscriptions SET scopes = ?, credential = ?, dialect = ?, secret = ?, previous_secret = ?,
             previous_secret_until = ?, expires_at = ?, request = ?, paused = NULL WHERE key = ? AND request < ?",
        )?;
        if update.execute(&[renewable, params![key, request]].concat()[..])? == 0 {
            return Ok(Granted::Superseded);
        }
        return Ok(Granted::Refreshed(Stored {
            key: *key,
            start: *start,
            paused: None,
            params,
        }));
    }

    let expired = existing.map(|stored| stored.key);
    match expired {
        Some(key) => end(connection, key, EndReason::Expired, now)?,
        None if count(connection, &params.principal, params.tenant.as_ref())? >= cap => {
            return Ok(Granted::OverCap);
        }
        None => {}
    }
    let mut insert = connection.prepare_cached(
        "INSERT INTO subscriptions (scopes, credential, dialect, secret, previous_secret, previous_secret_until,
         expires_at, request, id, principal, name, arguments, url, created_at, start, tenant)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    let fixed = params![
        params.id,
        params.principal,
        params.name,
        params.arguments,
        params.url,
        now,
        start,
        tenant
    ];
    let key = Key(insert.insert(&[renewable, fixed].concat()[..])?);
    adjust_count(connection, key, 1)?;
    // Save a queue that begins at `start`. The router may pass `start` and be checkpointed before it hears of this
    // subscription, and a crash would then skip the events in between.
    save_queue(connection, key, Some(&QueueRecord::starting_after(start)))?;
    forget_old_ended(connection, &params)?;
    Ok(Granted::Started {
        stored: Stored {
            key,
            start,
            params,
            paused: None,
        },
        replaced: expired,
    })
}

/// Deletes the principal's oldest ended subscriptions with their deliveries, and the verifications of
/// callbacks that only they had.
fn forget_old_ended(connection: &Connection, params: &SubscriptionParams) -> Result<()> {
    let (principal, tenant) = (&params.principal, tenant_column(params.tenant.as_ref()));
    let mut delete = connection.prepare_cached(
        "DELETE FROM subscriptions WHERE key IN (
             SELECT key FROM subscriptions INDEXED BY ended_by_principal
             WHERE principal = ? AND tenant = ? AND ended_at IS NOT NULL ORDER BY key DESC LIMIT -1 OFFSET ?
         ) RETURNING key, url",
    )?;
    let deleted = delete.query_map(params![principal, tenant, Grant::KEPT_ENDED], |row| {
        row.try_into()
    })?;
    for (key, url) in deleted.collect::<Result<Vec<(Key, String)>>>()? {
        for table in ["missed", "retries", "digests"] {
            connection
                .prepare_cached(&format!("DELETE FROM {table} WHERE subscription = ?"))?
                .execute([key])?;
        }
        let mut forget = connection.prepare_cached(
            "DELETE FROM verifications WHERE (principal, tenant, url) = (?1, ?2, ?3) AND NOT EXISTS (
                 SELECT 1 FROM subscriptions INDEXED BY by_principal WHERE (principal, tenant, url) = (?1, ?2, ?3)
             )",
        )?;
        forget.execute([principal, tenant, &url])?;
    }
    Ok(())
}

fn page(
    connection: &Connection,
    accounts: &AccountFilter,
    after: Key,
    limit: usize,
) -> Result<Vec<Stored>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM subscriptions WHERE ended_at IS NULL AND {} AND key > ?3 ORDER BY key",
        is_of_accounts(accounts)
    ))?;
    select
        .query_map(params![accounts.principal, accounts.tenant, after], stored)?
        .take(limit)
        .collect()
}

/// Returns an SQL condition for the filter, written so that it can use an index. Bind the principal as `?1` and the
/// tenant as `?2`.
pub(super) fn is_of_accounts(accounts: &AccountFilter) -> &'static str {
    match (&accounts.principal, &accounts.tenant) {
        (Some(_), _) => "principal = ?1 AND (?2 IS NULL OR tenant = ?2)",
        (None, Some(_)) => "?1 IS NULL AND tenant = ?2",
        (None, None) => "?1 IS NULL AND ?2 IS NULL",
    }
}

fn set_scopes(connection: &Connection, changes: &[(Key, Vec<String>)]) -> Result<()> {
    let mut update =
        connection.prepare_cached("UPDATE subscriptions SET scopes = ? WHERE key = ?")?;
    for (key, scopes) in changes {
        update.execute(params![Json(scopes), key])?;
    }
    Ok(())
}

fn set_paused(
    connection: &Connection,
    changes: &[(Key, Option<PauseReason>)],
    by_hook: bool,
) -> Result<Vec<Stored>> {
    let mut update = connection.prepare_cached(&format!(
        "UPDATE subscriptions SET paused = ?
         WHERE key = ? AND ended_at IS NULL AND NOT (? AND coalesce(paused <> 'hook_refused', false)) RETURNING {COLUMNS}"
    ))?;
    let mut changed = Vec::new();
    for (key, paused) in changes {
        changed.extend(
            update
                .query_row(params![paused.map(Word), key, by_hook], stored)
                .optional()?,
        );
    }
    Ok(changed)
}

fn end_all(
    connection: &Connection,
    to_end: &[(Key, EndReason)],
    node: &str,
    now: WallTime,
) -> Result<Vec<(Stored, EndReason)>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM subscriptions WHERE key = ? AND ended_at IS NULL"
    ))?;
    let mut ended = Vec::new();
    for &(key, end_reason) in to_end {
        if let Some(stored) = select.query_row([key], stored).optional()? {
            if end_reason.is_announced() && stored.params.dialect.knows_envelopes() {
                let keep = "INSERT INTO envelopes SELECT key, secret, previous_secret, ? FROM subscriptions WHERE key = ?";
                connection
                    .prepare_cached(keep)?
                    .execute(params![node, key])?;
            }
            ended.push((stored, end_reason));
        }
        end(connection, key, end_reason, now)?;
    }
    Ok(ended)
}

fn adopt_envelopes(connection: &Connection, node: &str) -> Result<Vec<(Stored, EndReason)>> {
    let columns = COLUMNS.replace("secret, previous_secret,", "e.secret, e.previous_secret,");
    let mut select = connection.prepare(&format!(
        "SELECT {columns}, ending FROM envelopes e CROSS JOIN subscriptions ON key = subscription
         WHERE node <> ? LIMIT 1000"
    ))?;
    let found = select.query_map([node], |row| {
        Ok((stored(row)?, row.get::<_, Word<_>>("ending")?.0))
    })?;
    let found: Vec<(Stored, EndReason)> = found.collect::<Result<_>>()?;
    let mut claim = connection.prepare("UPDATE envelopes SET node = ? WHERE subscription = ?")?;
    for (stored, _) in &found {
        claim.execute(params![node, stored.key])?;
    }
    Ok(found)
}

fn end(connection: &Connection, key: Key, end_reason: EndReason, now: WallTime) -> Result<()> {
    // `end_queue` records what was unsettled at the end: the queue as last saved, and every event after the router's
    // saved position.
    let mut update = connection.prepare_cached(
        "UPDATE subscriptions SET ended_at = ?2, ending = ?3, end_position = ?4, secret = NULL, previous_secret = NULL,
         end_queue = (SELECT json_set(queue, '$.resume_after', coalesce(queue ->> 'resume_after', routed))
                     FROM store, (SELECT coalesce((SELECT queue FROM queues WHERE subscription = ?1), '{}') AS queue))
         WHERE key = ?1 AND ended_at IS NULL",
    )?;
    let ended = update.execute(params![key, now, Word(end_reason), log::head(connection)?])?;
    adjust_count(connection, key, -(ended as i64))?;
    save_queue(connection, key, None)
}

fn expire(connection: &Connection, now: WallTime) -> Result<Vec<Key>> {
    let mut select = connection.prepare_cached(
        "SELECT key FROM subscriptions WHERE ended_at IS NULL AND expires_at <= ? LIMIT 1000",
    )?;
    let keys: Vec<Key> = select
        .query_map([now], |row| row.get(0))?
        .collect::<Result<_>>()?;
    keys.iter()
        .try_for_each(|&key| end(connection, key, EndReason::Expired, now))?;
    Ok(keys)
}

fn payload_schemas(connection: &Connection) -> Result<HashMap<String, Value>> {
    let mut select = connection.prepare("SELECT name, payload_schema FROM event_types")?;
    select
        .query_map([], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?
        .collect()
}

fn set_event_types(connection: &Connection, event_types: &[InForce], settled: bool) -> Result<()> {
    let names = Json(
        event_types
            .iter()
            .map(|event_type| &event_type.name)
            .collect::<Vec<_>>(),
    );
    connection.execute(
        "DELETE FROM event_types WHERE name NOT IN (SELECT value FROM json_each(?))",
        [names],
    )?;
    let mut upsert = connection.prepare(
        "INSERT INTO event_types VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
         SET payload_schema = ?2, rules = iif(?5, ?3, rules), rules_since = iif(?5 AND rules <> ?3, ?4, rules_since)",
    )?;
    let head = log::head(connection)?;
    for InForce {
        name,
        payload_schema,
        rules,
        ..
    } in event_types
    {
        upsert.execute(params![name, payload_schema, rules, head, settled])?;
    }
    Ok(())
}

fn with_id(connection: &Connection, id: &str) -> Result<Option<Stored>> {
    let query = format!("SELECT {COLUMNS} FROM subscriptions WHERE id = ? AND ended_at IS NULL");
    connection
        .prepare_cached(&query)?
        .query_row([id], stored)
        .optional()
}

fn count(connection: &Connection, principal: &str, tenant: Option<&Tenant>) -> Result<usize> {
    let query = "SELECT coalesce(sum(live), 0) FROM principals WHERE principal = ? AND tenant = ?";
    connection
        .prepare_cached(query)?
        .query_row([principal, tenant_column(tenant)], |row| {
            Ok(row.get::<_, u32>(0)? as usize)
        })
}

fn adjust_count(connection: &Connection, key: Key, by: i64) -> Result<()> {
    let mut adjust = connection.prepare_cached(
        "INSERT INTO principals SELECT tenant, principal, ?2 FROM subscriptions WHERE key = ?1
         ON CONFLICT DO UPDATE SET live = live + ?2",
    )?;
    adjust.execute(params![key, by]).map(drop)
}

pub(super) fn stored(row: &Row<'_>) -> Result<Stored> {
    let params = SubscriptionParams {
        id: row.get(2)?,
        principal: row.get(3)?,
        tenant: columns::tenant(row, 14)?,
        scopes: row.get::<_, Json<_>>(4)?.0,
        credential: row.get(5)?,
        name: row.get(6)?,
        arguments: row.get(7)?,
        url: row.get(8)?,
        dialect: row.get::<_, Word<_>>(9)?.0,
        secret: row.get::<_, Option<_>>(10)?.unwrap_or_default(),
        previous_secret: Option::zip(row.get(11)?, row.get(12)?),
        expires_at: row.get(13)?,
    };
    Ok(Stored {
        key: row.get(0)?,
        start: row.get(1)?,
        paused: row.get::<_, Option<Word<_>>>(15)?.map(|word| word.0),
        params,
    })
}
