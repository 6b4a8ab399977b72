//! The statements on watches and their holds.

use async_trait::async_trait;
use serde_json::json;
use tokio_postgres::Row;

use super::Postgres;
use super::append::{self, Condition};
use super::rows::{self, searchable};
use super::statement::query;
use crate::access::Account;
use crate::store::watches::{is_held, status_columns};
use crate::store::{
    AccountFilter, DueTarget, DueWatch, Hold, NewWatch, Result, Unstored, WatchStatus, WatchStore,
    WatchUpdate, tenant_column,
};
use crate::time::WallTime;

const SCHEMA: &str = "mcp_events.";

#[async_trait]
impl WatchStore for Postgres {
    async fn hold(&self, hold: Hold, limit: usize, now: WallTime) -> Result<bool> {
        let row = |it: &NewWatch| {
            json!({
                "id": it.id, "name": it.name, "arguments": it.arguments, "target": it.target,
                "due": it.due, "checked_at": it.checked_at, "state": it.state,
            })
        };
        let account = &hold.watches[0].account;
        let statement = query("SELECT mcp_events.hold($1::json, $2, $3, $4, $5, $6, $7, $8)")
            .bind(rows::array(hold.watches.iter().map(row)))
            .bind(&*account.principal)
            .bind(tenant_column(account.tenant.as_ref()))
            .bind(&hold.holder)
            .bind(hold.until)
            .bind(hold.restarts)
            .bind(limit as i64)
            .bind(now);
        Ok(self.pool.one(statement).await?.try_get(0)?)
    }

    async fn release(&self, watches: Vec<String>, holder: &str) -> Result<()> {
        let statement =
            query("DELETE FROM mcp_events.holds WHERE watch = ANY ($1) AND holder = $2");
        self.pool.run(statement.bind(watches).bind(holder)).await
    }

    async fn due_targets(&self, now: WallTime) -> Result<Vec<DueTarget>> {
        let statement = "SELECT DISTINCT ON (target) target, principal, tenant
                         FROM (SELECT target, principal, tenant FROM mcp_events.watches WHERE due <= $1 OFFSET 0) due";
        let due = |row: &Row| {
            Ok(DueTarget {
                target: row.try_get("target")?,
                account: account(row)?,
            })
        };
        self.pool
            .all(query(statement).bind(now))
            .await?
            .iter()
            .map(due)
            .collect()
    }

    async fn due_watches(
        &self,
        target: &str,
        now: WallTime,
        limit: usize,
    ) -> Result<Vec<DueWatch>> {
        let statement = query(format!(
            "SELECT *, {} AS is_held
             FROM (SELECT * FROM mcp_events.watches WHERE target = $1 AND due <= $2 ORDER BY due LIMIT $3) w",
            is_held(SCHEMA, "$2")
        ));
        let statement = statement.bind(target).bind(now).bind(limit as i64);
        self.pool
            .all(statement)
            .await?
            .iter()
            .map(due_watch)
            .collect()
    }

    async fn retire(&self, watches: Vec<(String, WallTime)>, until: WallTime) -> Result<()> {
        let (ids, times): (Vec<_>, Vec<_>) = watches.into_iter().unzip();
        let statement = query("SELECT mcp_events.retire($1, $2, $3)");
        self.pool
            .run(statement.bind(ids).bind(times).bind(until))
            .await
    }

    async fn save_checks(&self, updates: Vec<WatchUpdate>, events: Vec<Unstored>) -> Result<bool> {
        let updates = json!(updates).to_string();
        // Most checks find nothing, and need not wait for the log's lock.
        if events.is_empty() {
            let statement = query("SELECT mcp_events.save_checks($1::json)").bind(updates);
            return Ok(self.pool.one(statement).await?.try_get(0)?);
        }
        let appended = append::append(&self.pool, events, Condition::Checks(updates), &self.head);
        Ok(appended.await?.is_some())
    }

    async fn watch_state(&self, id: &str) -> Result<Option<String>> {
        let statement = query("SELECT state FROM mcp_events.watches WHERE id = $1").bind(id);
        let row = self.pool.optional(statement).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    async fn watch_statuses(&self, ids: Vec<String>) -> Result<Vec<WatchStatus>> {
        let columns = status_columns(SCHEMA);
        let statement = query(format!(
            "SELECT {columns} FROM mcp_events.watches w WHERE id = ANY ($1)"
        ));
        self.pool
            .all(statement.bind(ids))
            .await?
            .iter()
            .map(status)
            .collect()
    }

    async fn held_watches(
        &self,
        name: &str,
        now: WallTime,
        limit: usize,
    ) -> Result<(u64, Vec<WatchStatus>)> {
        let statement = query(format!(
            "SELECT {}, count(*) OVER () AS count FROM mcp_events.watches w WHERE name = $1 AND {}
             ORDER BY error IS NULL, held_at DESC LIMIT $3",
            status_columns(SCHEMA),
            is_held(SCHEMA, "$2")
        ));
        let found = self
            .pool
            .all(statement.bind(name).bind(now).bind(limit as i64))
            .await?;
        let count = found
            .first()
            .map_or(Ok(0), |row| row.try_get::<_, i64>("count"))?;
        Ok((
            count.unsigned_abs(),
            found.iter().map(status).collect::<Result<_>>()?,
        ))
    }

    async fn delete_watches(&self, accounts: &AccountFilter) -> Result<()> {
        let statement = "DELETE FROM mcp_events.watches WHERE ($1 IS NULL OR principal = $1) AND ($2 IS NULL OR tenant = $2)";
        let statement = query(statement)
            .bind(accounts.principal.as_deref().map(searchable))
            .bind(accounts.tenant.as_deref());
        self.pool.run(statement).await
    }
}

fn account(row: &Row) -> Result<Account> {
    Ok(Account {
        principal: row.try_get::<_, &str>("principal")?.into(),
        tenant: rows::tenant(row)?,
    })
}

fn due_watch(row: &Row) -> Result<DueWatch> {
    Ok(DueWatch {
        id: row.try_get("id")?,
        account: account(row)?,
        name: row.try_get("name")?,
        arguments: row.try_get("arguments")?,
        state: row.try_get("state")?,
        version: row.try_get("version")?,
        is_held: row.try_get("is_held")?,
        held_at: row.try_get("held_at")?,
        is_restarted: row.try_get("is_restarted")?,
    })
}

fn status(row: &Row) -> Result<WatchStatus> {
    Ok(WatchStatus {
        id: row.try_get("id")?,
        account: account(row)?,
        name: row.try_get("name")?,
        arguments: row.try_get("arguments")?,
        checked_at: row.try_get("checked_at")?,
        error: row.try_get("error")?,
        polled_until: row.try_get("polled_until")?,
    })
}
