//! The statements on watches and their holds.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use serde_json::json;

use super::{Sqlite, log};
use crate::access::Account;
use crate::protocol::Tenant;
use crate::store::watches::{is_held, is_in_force, status_columns};
use crate::store::{
    self, AccountFilter, DueTarget, DueWatch, Hold, Unstored, WatchStatus, WatchStore, WatchUpdate,
    tenant_column,
};
use crate::time::WallTime;

#[async_trait]
impl WatchStore for Sqlite {
    async fn hold(&self, held: Hold, limit: usize, now: WallTime) -> store::Result<bool> {
        self.threads
            .write(move |db| hold(db, &held, limit, now))
            .await
    }

    async fn release(&self, watches: Vec<String>, holder: &str) -> store::Result<()> {
        let values = [json!(watches).to_string(), holder.into()];
        let delete =
            "DELETE FROM holds WHERE watch IN (SELECT value FROM json_each(?)) AND holder = ?";
        self.threads
            .write(move |db| db.execute(delete, values).map(drop))
            .await
    }

    async fn due_targets(&self, now: WallTime) -> store::Result<Vec<DueTarget>> {
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT target, principal, tenant FROM watches INDEXED BY watches_by_due WHERE due <= ? GROUP BY target",
            )?;
            let due = |row: &Row<'_>| {
                Ok(DueTarget {
                    target: row.get("target")?,
                    account: account(row)?,
                })
            };
            select.query_map([now], due)?.collect()
        };
        self.threads.read(read).await
    }

    async fn due_watches(
        &self,
        target: &str,
        now: WallTime,
        limit: usize,
    ) -> store::Result<Vec<DueWatch>> {
        let target = target.to_owned();
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(&format!(
                "SELECT *, {} AS is_held FROM watches w WHERE target = ?1 AND due <= ?2 ORDER BY due",
                is_held("", "?2")
            ))?;
            select
                .query_map(params![target, now], due_watch)?
                .take(limit)
                .collect()
        };
        self.threads.read(read).await
    }

    async fn retire(&self, watches: Vec<(String, WallTime)>, until: WallTime) -> store::Result<()> {
        let write = move |db: &Connection| {
            let mut delete =
                db.prepare_cached("DELETE FROM watches WHERE id = ? AND held_at = ? AND is_idle")?;
            let mut idle = db.prepare_cached(
                "UPDATE watches SET is_idle = 1, due = ?3 WHERE id = ?1 AND held_at = ?2",
            )?;
            for (id, held_at) in &watches {
                delete.execute(params![id, held_at])?;
                idle.execute(params![id, held_at, until])?;
            }
            Ok(())
        };
        self.threads.write(write).await
    }

    async fn save_checks(
        &self,
        updates: Vec<WatchUpdate>,
        events: Vec<Unstored>,
    ) -> store::Result<bool> {
        let (tail, room) = (self.tail.clone(), self.room.clone());
        let write = move |db: &Connection| match room.take(&events) {
            Ok(()) if save(db, &updates)? => log::append(db, events, &tail).map(|_| Ok(true)),
            refused => Ok(refused.map(|()| false)),
        };
        self.threads.write(write).await?
    }

    async fn watch_state(&self, id: &str) -> store::Result<Option<String>> {
        let (id, select) = (id.to_owned(), "SELECT state FROM watches WHERE id = ?");
        let read = move |db: &Connection| {
            db.prepare_cached(select)?
                .query_row([id], |row| row.get(0))
                .optional()
        };
        self.threads.read(read).await
    }

    async fn watch_statuses(&self, ids: Vec<String>) -> store::Result<Vec<WatchStatus>> {
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(&format!(
                "SELECT {} FROM watches w WHERE id IN (SELECT value FROM json_each(?))",
                status_columns("")
            ))?;
            select
                .query_map([json!(ids).to_string()], status)?
                .collect()
        };
        self.threads.read(read).await
    }

    async fn held_watches(
        &self,
        name: &str,
        now: WallTime,
        limit: usize,
    ) -> store::Result<(u64, Vec<WatchStatus>)> {
        let name = name.to_owned();
        let read = move |db: &Connection| {
            let held = format!("FROM watches w WHERE name = ?1 AND {}", is_held("", "?2"));
            let count: i64 = db.query_row(
                &format!("SELECT count(*) {held}"),
                params![name, now],
                |row| row.get(0),
            )?;
            let columns = status_columns("");
            let mut select = db.prepare_cached(&format!(
                "SELECT {columns} {held} ORDER BY error IS NULL, held_at DESC LIMIT ?3"
            ))?;
            let found = select.query_map(params![name, now, limit as i64], status)?;
            Ok((count.unsigned_abs(), found.collect::<Result<_>>()?))
        };
        self.threads.read(read).await
    }

    async fn delete_watches(&self, accounts: &AccountFilter) -> store::Result<()> {
        let AccountFilter { principal, tenant } = accounts.clone();
        let delete = "DELETE FROM watches WHERE (?1 IS NULL OR principal = ?1) AND (?2 IS NULL OR tenant = ?2)";
        let write = move |db: &Connection| db.execute(delete, params![principal, tenant]).map(drop);
        self.threads.write(write).await
    }
}

fn hold(connection: &Connection, hold: &Hold, limit: usize, now: WallTime) -> Result<bool> {
    if !make_room(connection, hold, limit, now)? {
        return Ok(false);
    }
    let mut upsert = connection.prepare_cached(
        "INSERT INTO watches (id, tenant, principal, name, arguments, target, due, held_at, checked_at, state)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
         ON CONFLICT DO UPDATE SET held_at = max(?8, held_at + 1), is_idle = 0, due = iif(is_idle OR ?11, min(due, ?8), due),
             is_restarted = is_restarted OR ?11, version = version + ?11",
    )?;
    let lapsed = format!(
        "DELETE FROM holds AS h WHERE watch = ?1 AND NOT {}",
        is_in_force("", "?2")
    );
    let mut forget_lapsed = connection.prepare_cached(&lapsed)?;
    let mut take = connection.prepare_cached("INSERT OR REPLACE INTO holds VALUES (?, ?, ?)")?;
    for it in &hold.watches {
        let (tenant, principal) = (
            tenant_column(it.account.tenant.as_ref()),
            &*it.account.principal,
        );
        upsert.execute(params![
            it.id,
            tenant,
            principal,
            it.name,
            it.arguments,
            it.target,
            it.due,
            now,
            it.checked_at,
            it.state,
            hold.restarts
        ])?;
        forget_lapsed.execute(params![it.id, now])?;
        take.execute(params![it.id, hold.holder, hold.until])?;
    }
    Ok(true)
}

/// Deletes as many of the account's watches that have no hold as its new ones need. Returns false if it has too few.
fn make_room(connection: &Connection, hold: &Hold, limit: usize, now: WallTime) -> Result<bool> {
    let ids = json!(Vec::from_iter(hold.watches.iter().map(|it| &it.id))).to_string();
    let mut new = connection.prepare_cached(
        "SELECT count(*) FROM json_each(?) WHERE value NOT IN (SELECT id FROM watches)",
    )?;
    let new: i64 = new.query_row([&ids], |row| row.get(0))?;
    if new == 0 {
        return Ok(true);
    }
    let Account { principal, tenant } = &hold.watches[0].account;
    let (principal, tenant) = (&**principal, tenant_column(tenant.as_ref()));
    let mut count = connection
        .prepare_cached("SELECT count(*) FROM watches WHERE principal = ? AND tenant = ?")?;
    let surplus =
        count.query_row([principal, tenant], |row| row.get::<_, i64>(0))? + new - limit as i64;
    if surplus <= 0 {
        return Ok(true);
    }
    let mut spare = connection.prepare_cached(&format!(
        "SELECT id FROM watches w WHERE principal = ?1 AND tenant = ?2 AND id NOT IN (SELECT value FROM json_each(?3))
             AND NOT {} ORDER BY held_at LIMIT ?5",
        is_held("", "?4")
    ))?;
    let spare = spare.query_map(params![principal, tenant, ids, now, surplus], |row| {
        row.get(0)
    })?;
    let spare: Vec<String> = spare.collect::<Result<_>>()?;
    if (spare.len() as i64) < surplus {
        return Ok(false);
    }
    let delete = "DELETE FROM watches WHERE id IN (SELECT value FROM json_each(?))";
    connection
        .execute(delete, [json!(spare).to_string()])
        .map(|_| true)
}

fn save(connection: &Connection, updates: &[WatchUpdate]) -> Result<bool> {
    let mut version = connection.prepare_cached("SELECT version FROM watches WHERE id = ?")?;
    for it in updates {
        if version.query_row([&it.id], |row| row.get(0)).optional()? != Some(it.version) {
            return Ok(false);
        }
    }
    let mut update = connection.prepare_cached(
        "UPDATE watches SET version = version + 1, due = ?2, state = coalesce(?3, state), is_restarted = ?4,
             checked_at = coalesce(?5, checked_at), error = ?6 WHERE id = ?1",
    )?;
    for it in updates {
        update.execute(params![
            it.id,
            it.due,
            it.state,
            it.is_restarted,
            it.checked_at,
            it.error
        ])?;
    }
    Ok(true)
}

fn account(row: &Row<'_>) -> Result<Account> {
    Ok(Account {
        principal: row.get::<_, String>("principal")?.into(),
        tenant: Tenant::new(&row.get::<_, String>("tenant")?),
    })
}

fn due_watch(row: &Row<'_>) -> Result<DueWatch> {
    Ok(DueWatch {
        id: row.get("id")?,
        account: account(row)?,
        name: row.get("name")?,
        arguments: row.get("arguments")?,
        state: row.get("state")?,
        version: row.get("version")?,
        is_held: row.get("is_held")?,
        held_at: row.get("held_at")?,
        is_restarted: row.get("is_restarted")?,
    })
}

fn status(row: &Row<'_>) -> Result<WatchStatus> {
    Ok(WatchStatus {
        id: row.get("id")?,
        account: account(row)?,
        name: row.get("name")?,
        arguments: row.get("arguments")?,
        checked_at: row.get("checked_at")?,
        error: row.get("error")?,
        polled_until: row.get("polled_until")?,
    })
}
