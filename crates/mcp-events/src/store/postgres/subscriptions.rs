//! The statements on subscriptions, and on the event types that they were made under.

use std::collections::HashMap;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio_postgres::Row;

use super::Postgres;
use super::rows::{self, bytea, searchable};
use super::statement::query;
use crate::protocol::json::word;
use crate::protocol::{Dialect, Tenant};
use crate::store::{
    AccountFilter, Allowance, EndReason, Grant, Granted, InForce, Key, PauseReason, RequestNumber,
    Result, Stored, Subscriptions, tenant_column,
};
use crate::time::WallTime;

#[async_trait]
impl Subscriptions for Postgres {
    async fn number_request(&self) -> Result<RequestNumber> {
        Ok(self
            .pool
            .one(query("SELECT nextval('mcp_events.request_numbers')"))
            .await?
            .try_get(0)?)
    }

    async fn live(&self, id: &str, now: WallTime) -> Result<Option<Stored>> {
        let statement = "SELECT * FROM mcp_events.subscriptions
                         WHERE id = $1 AND ended_at IS NULL AND (expires_at <= $2) IS NOT TRUE";
        let row = self
            .pool
            .optional(query(statement).bind(searchable(id)).bind(now))
            .await?;
        row.as_ref().map(rows::stored).transpose()
    }

    async fn allowance(
        &self,
        principal: &str,
        tenant: Option<&Tenant>,
        url: &str,
    ) -> Result<Allowance> {
        let statement = "SELECT coalesce((SELECT live FROM mcp_events.principals WHERE principal = $1 AND tenant = $2), 0),
                             (SELECT verified_at FROM mcp_events.verifications WHERE principal = $1 AND tenant = $2 AND url = $3)";
        let row = self
            .pool
            .one(
                query(statement)
                    .bind(principal)
                    .bind(tenant_column(tenant))
                    .bind(url),
            )
            .await?;
        Ok(Allowance {
            count: row.try_get::<_, i64>(0)? as usize,
            verified_at: row.try_get(1)?,
        })
    }

    async fn grant(&self, grant: Grant, cap: usize, now: WallTime) -> Result<Granted> {
        let Grant {
            request,
            params,
            start,
            verified,
        } = grant;
        let (previous, until) = params
            .previous_secret
            .as_ref()
            .map(|(secret, until)| (bytea(secret), until))
            .unzip();
        let row = json!({
            "id": params.id,
            "principal": params.principal,
            "scopes": json!(params.scopes).to_string(),
            "credential": params.credential,
            "name": params.name,
            "arguments": params.arguments,
            "url": params.url,
            "dialect": params.dialect,
            "secret": bytea(&params.secret),
            "previous_secret": previous,
            "previous_secret_until": until,
            "created_at": now,
            "expires_at": params.expires_at,
            "start": start,
            "request": request.0,
            "tenant": tenant_column(params.tenant.as_ref()),
        });
        let statement =
            query("SELECT * FROM mcp_events.grant_subscription($1::json, $2, $3, $4, $5)")
                .bind(row.to_string())
                .bind(verified)
                .bind(i64::from(u32::try_from(cap).unwrap_or(u32::MAX)))
                .bind(Grant::KEPT_ENDED)
                .bind(self.head.epoch);
        let row = self.pool.one(statement).await?;
        if row.try_get("is_superseded")? {
            return Ok(Granted::Superseded);
        }
        let Some(key) = row.try_get("granted")? else {
            return Ok(Granted::OverCap);
        };
        let stored = Stored {
            key,
            start: row.try_get("starts")?,
            paused: None,
            params,
        };
        if row.try_get("is_new")? {
            Ok(Granted::Started {
                stored,
                replaced: row.try_get("replaced")?,
            })
        } else {
            Ok(Granted::Refreshed(stored))
        }
    }

    async fn unended(
        &self,
        accounts: &AccountFilter,
        after: Key,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        let is_of_accounts = match (&accounts.principal, &accounts.tenant) {
            (Some(_), _) => "principal = $1 AND ($4 IS NULL OR tenant = $4)",
            (None, Some(_)) => "$1 IS NULL AND tenant = $4",
            (None, None) => "$1 IS NULL AND $4 IS NULL",
        };
        let statement = query(format!(
            "SELECT * FROM mcp_events.subscriptions
             WHERE ended_at IS NULL AND {is_of_accounts} AND key > $2 ORDER BY key LIMIT $3"
        ));
        let statement = statement
            .bind(accounts.principal.as_deref().map(searchable))
            .bind(after)
            .bind(i64::try_from(limit).ok())
            .bind(accounts.tenant.as_deref());
        self.pool
            .all(statement)
            .await?
            .iter()
            .map(rows::stored)
            .collect()
    }

    async fn set_scopes(&self, changes: Vec<(Key, Vec<String>)>) -> Result<()> {
        let (keys, scopes): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .map(|(key, scopes)| (key, json!(scopes).to_string()))
            .unzip();
        let statement = "WITH changed AS (
                             UPDATE mcp_events.subscriptions s SET scopes = c.scopes FROM unnest($1, $2) c (key, scopes)
                             WHERE s.key = c.key RETURNING s.key
                         ) INSERT INTO mcp_events.messages (shard, subscription) SELECT key % 32, key FROM changed";
        self.pool
            .run(query(statement).bind(keys).bind(scopes))
            .await
    }

    async fn set_paused(
        &self,
        changes: Vec<(Key, Option<PauseReason>)>,
        by_hook: bool,
    ) -> Result<Vec<Stored>> {
        let (keys, reasons): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .map(|(key, paused)| (key, paused.map(word)))
            .unzip();
        let statement = "WITH changed AS (
                             UPDATE mcp_events.subscriptions s SET paused = c.reason FROM unnest($1, $2) c (key, reason)
                             WHERE s.key = c.key AND ended_at IS NULL AND ($3 AND paused <> 'hook_refused') IS NOT TRUE
                             RETURNING s.*
                         ), told AS (
                             INSERT INTO mcp_events.messages (shard, subscription) SELECT key % 32, key FROM changed
                         ) SELECT * FROM changed";
        let changed = self
            .pool
            .all(query(statement).bind(keys).bind(reasons).bind(by_hook))
            .await?;
        changed.iter().map(rows::stored).collect()
    }

    async fn end(
        &self,
        to_end: Vec<(Key, EndReason)>,
        now: WallTime,
    ) -> Result<Vec<(Stored, EndReason)>> {
        let announced = to_end
            .iter()
            .filter(|(_, end_reason)| end_reason.is_announced());
        let announced = Vec::from_iter(announced.map(|&(key, _)| key));
        let dialects = Dialect::ALL.into_iter().filter(|it| it.knows_envelopes());
        let dialects = Vec::from_iter(dialects.map(word));
        let (keys, reasons): (Vec<_>, Vec<_>) = to_end
            .into_iter()
            .map(|(key, end_reason)| (key, word(end_reason)))
            .unzip();
        let statement = query(
            "WITH ended AS (SELECT * FROM mcp_events.end_subscriptions($1, $2, $3)), kept AS (
                 INSERT INTO mcp_events.envelopes
                 SELECT key, secret, previous_secret, $5 FROM ended WHERE key = ANY ($4) AND dialect = ANY ($6)
             )
             SELECT * FROM ended",
        );
        let statement = statement
            .bind(keys)
            .bind(reasons)
            .bind(now)
            .bind(announced)
            .bind(&self.node)
            .bind(dialects);
        self.pool.all(statement).await?.iter().map(ended).collect()
    }

    async fn adopt_envelopes(&self) -> Result<Vec<(Stored, EndReason)>> {
        let statement = query(
            "UPDATE mcp_events.envelopes e SET node = $1 FROM mcp_events.subscriptions s
             WHERE key = e.subscription AND e.subscription = ANY (ARRAY(
                 SELECT subscription FROM mcp_events.envelopes
                 WHERE node <> $1 AND node NOT IN (SELECT id FROM mcp_events.nodes WHERE expires_at > now())
                 LIMIT 1000 FOR UPDATE SKIP LOCKED
             ))
             RETURNING key, start, id, principal, tenant, scopes, credential, name, arguments, url, dialect,
                 e.secret, e.previous_secret, previous_secret_until, expires_at, paused, ending",
        );
        let adopted = self.pool.all(statement.bind(&self.node)).await?;
        adopted.iter().map(ended).collect()
    }

    async fn expire(&self, now: WallTime) -> Result<Vec<Key>> {
        let expired = self
            .pool
            .all(query("SELECT mcp_events.expire($1)").bind(now))
            .await?;
        expired.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn payload_schemas(&self) -> Result<HashMap<String, Value>> {
        let found = self
            .pool
            .all(query("SELECT * FROM mcp_events.event_types"))
            .await?;
        found
            .iter()
            .map(|row| Ok((row.try_get("name")?, rows::json(row, "payload_schema")?)))
            .collect()
    }

    async fn set_event_types(&self, mut event_types: Vec<InForce>, settled: bool) -> Result<()> {
        // Sort, so that nodes that start together lock the rows in the same order and cannot deadlock.
        event_types.sort_by(|a, b| a.name.cmp(&b.name));
        let (names, schemas, rules, tenants): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = event_types
            .into_iter()
            .map(|it| (it.name, it.payload_schema, it.rules, it.tenant))
            .collect();
        let statement =
            "WITH removed AS (DELETE FROM mcp_events.event_types WHERE name <> ALL ($1)),
                         fields AS (SELECT * FROM unnest($1, $5) given (name, field) WHERE field IS NOT NULL),
                         shared AS (DELETE FROM mcp_events.tenant_fields WHERE name NOT IN (SELECT name FROM fields)),
                         parted AS (
                             INSERT INTO mcp_events.tenant_fields SELECT * FROM fields
                             ON CONFLICT (name) DO UPDATE SET field = excluded.field
                         )
                         INSERT INTO mcp_events.event_types AS t
                         SELECT *, mcp_events.head() FROM unnest($1::text[], $2::text[], $3::text[])
                         ON CONFLICT (name) DO UPDATE SET payload_schema = excluded.payload_schema,
                             rules = CASE WHEN $4 THEN excluded.rules ELSE t.rules END,
                             rules_since = CASE WHEN $4 AND t.rules <> excluded.rules
                                                THEN excluded.rules_since ELSE t.rules_since END";
        self.pool
            .run(
                query(statement)
                    .bind(names)
                    .bind(schemas)
                    .bind(rules)
                    .bind(settled)
                    .bind(tenants),
            )
            .await
    }
}

fn ended(row: &Row) -> Result<(Stored, EndReason)> {
    Ok((rows::stored(row)?, rows::word(row, "ending")?))
}
