//! Leases, messages and configs in PostgreSQL.
//!
//! Nodes poll, and do not LISTEN: a notification is lost on a reconnect and does not cross a pooler.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde_json::Value;
use tokio_postgres::Row;

use super::statement::query;
use super::{Postgres, rows};
use crate::protocol::{Position, json};
use crate::store::shared::{ClusterConfig, Inbox, Leases};
use crate::store::{
    Addressees, Change, Claim, Key, LEASE, Lease, MessageId, OpenError, Opened, QueueRecord,
    Result, Saved, Shard, Shared, StoreError,
};

/// The number of shards, which must match the SQL. It is also the most nodes that can share delivery.
const SHARDS: usize = 32;
const INBOX_SIZE: usize = 2000;
/// How long `flush_staged` waits. The holder of shard 0 moves staged events to the log, and this is longer than that
/// shard can be without a holder.
const STAGED_WAIT: Duration = Duration::from_secs(20);

#[async_trait]
impl Shared for Postgres {
    async fn epoch_ended(&self) {
        self.head.is_over.cancelled().await;
    }

    async fn reopen(&self) -> std::result::Result<Opened, OpenError> {
        let connection = self
            .dialer
            .connect()
            .await
            .map_err(OpenError::Unavailable)?;
        let (dialer, master_keys) = (self.dialer.clone(), self.master_keys.clone());
        Self::open_on(dialer, connection, master_keys, Some(self.head.memory())).await
    }

    fn shard_count(&self) -> usize {
        SHARDS
    }

    async fn renew(&self) -> Result<Leases> {
        self.check_key().await?;
        let config = self.config.lock().clone();
        let statement = query(
            "SELECT share, held::text, has_seen_all FROM mcp_events.renew($1, $2, $3, $4::interval)",
        );
        let row = self
            .reserved
            .one(
                statement
                    .bind(&self.node)
                    .bind(self.keys.fingerprint())
                    .bind(config)
                    .bind(lease()),
            )
            .await?;
        let held: Vec<_> = rows::json(&row, "held")?;
        let held: Vec<_> = held
            .into_iter()
            .map(|(shard, fence, routed)| Lease {
                shard,
                fence,
                routed,
            })
            .collect();
        self.head
            .has_seen_all
            .store(row.try_get("has_seen_all")?, Ordering::Relaxed);
        Ok(Leases {
            held,
            share: row.try_get::<_, i64>("share")? as usize,
        })
    }

    async fn release(&self, shard: Shard) -> Result<()> {
        let statement =
            query("UPDATE mcp_events.shards SET node = NULL WHERE shard = $1 AND node = $2");
        self.pool
            .run(statement.bind(shard as i64).bind(&self.node))
            .await
    }

    async fn load(&self, lease: &Lease) -> Result<Vec<Saved>> {
        self.fences.lock().insert(lease.shard, lease.fence);
        let statement = "SELECT * FROM mcp_events.subscriptions LEFT JOIN mcp_events.queues ON subscription = key
                         WHERE ended_at IS NULL AND key % 32 = $1";
        self.reserved
            .all(query(statement).bind(lease.shard as i64))
            .await?
            .iter()
            .map(saved)
            .collect()
    }

    async fn saved_progress(&self, key: Key) -> Result<(Position, Option<QueueRecord>)> {
        let statement = "SELECT routed, queue FROM mcp_events.shards LEFT JOIN mcp_events.queues ON subscription = $1
                         WHERE shard = $1 % 32";
        let row = self.pool.one(query(statement).bind(key)).await?;
        Ok((row.try_get("routed")?, rows::json(&row, "queue")?))
    }

    async fn inbox(&self, shards: &[Shard]) -> Result<Inbox> {
        let statement = "SELECT head, m.id AS message, m.subscription AS changed, question, s.*, queue
                         FROM mcp_events.head() LEFT JOIN (
                             SELECT * FROM mcp_events.messages WHERE answer IS NULL AND (node = $2 OR shard IN (
                                 SELECT shard FROM mcp_events.shards WHERE node = $2 AND shard = ANY ($1)
                             ))
                             ORDER BY id LIMIT $3
                         ) m ON true
                         LEFT JOIN LATERAL (
                             SELECT * FROM mcp_events.subscriptions WHERE key = m.subscription AND ended_at IS NULL OFFSET 0
                         ) s ON true
                         LEFT JOIN mcp_events.queues l ON l.subscription = key";
        let known = self.head.known()?;
        let shards: Vec<_> = shards.iter().map(|&shard| shard as i64).collect();
        let found = self
            .reserved
            .all(
                query(statement)
                    .bind(shards)
                    .bind(&self.node)
                    .bind(INBOX_SIZE as i64),
            )
            .await?;
        let mut inbox = Inbox {
            cut: found.len() == INBOX_SIZE,
            ..Inbox::default()
        };
        for row in &found {
            self.head.observe(known, row.try_get("head")?)?;
            let Some(id) = row.try_get("message")? else {
                continue;
            };
            let is_live = row.try_get::<_, Option<Key>>("key")?.is_some();
            match row.try_get("changed")? {
                Some(_) if is_live => inbox.changes.push((id, Change::Saved(saved(row)?))),
                Some(key) => inbox.changes.push((id, Change::Ended(key))),
                None => inbox.queries.push((id, rows::json(row, "question")?)),
            }
        }
        Ok(inbox)
    }

    async fn dismiss(&self, ids: &[MessageId]) -> Result<()> {
        self.reserved
            .run(query("DELETE FROM mcp_events.messages WHERE id = ANY ($1)").bind(ids))
            .await
    }

    async fn ask(&self, addressees: Addressees<'_>, asked: &Value) -> Result<Vec<MessageId>> {
        let statement = match addressees {
            Addressees::HoldersOf(keys) => query(
                "INSERT INTO mcp_events.messages (shard, question)
                 SELECT shard, $2 FROM mcp_events.shards JOIN mcp_events.nodes ON id = node
                 WHERE shard = ANY ($1) AND expires_at > now() RETURNING id",
            )
            .bind(
                keys.iter()
                    .map(|key| key.shard(SHARDS) as i64)
                    .collect::<Vec<_>>(),
            ),
            Addressees::OtherNodes => query(
                "INSERT INTO mcp_events.messages (node, question)
                 SELECT id, $2 FROM mcp_events.nodes WHERE id <> $1 RETURNING id",
            )
            .bind(&self.node),
        };
        let copies = self.pool.all(statement.bind(asked.to_string())).await?;
        copies.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn answer(&self, id: MessageId, answer: &Value) -> Result<()> {
        let statement = query("UPDATE mcp_events.messages SET answer = $2 WHERE id = $1");
        self.pool
            .run(statement.bind(id).bind(answer.to_string()))
            .await
    }

    async fn take_answers(&self, ids: &[MessageId]) -> Result<Vec<Value>> {
        let statement = "DELETE FROM mcp_events.messages WHERE id = ANY ($1) AND answer IS NOT NULL RETURNING answer";
        self.pool
            .all(query(statement).bind(ids))
            .await?
            .iter()
            .map(|row| rows::json(row, "answer"))
            .collect()
    }

    async fn propose(&self, fingerprint: &str, catalog: &Value, claim: Claim) -> Result<bool> {
        fingerprint.clone_into(&mut self.config.lock());
        let statement = query("SELECT mcp_events.propose($1, $2, $3, $4, $5, $6::interval)")
            .bind(&self.node)
            .bind(self.keys.fingerprint())
            .bind(fingerprint)
            .bind(catalog.to_string())
            .bind(json::word(claim))
            .bind(lease());
        Ok(self.pool.one(statement).await?.try_get(0)?)
    }

    async fn config(&self, known: i64) -> Result<ClusterConfig> {
        let statement = "SELECT version, CASE WHEN version <> $1 THEN catalog END AS catalog, fingerprint = $2 AS is_ours,
                             EXISTS (SELECT FROM mcp_events.nodes WHERE config = fingerprint AND expires_at > now()) AS is_run
                         FROM mcp_events.configs ORDER BY version DESC LIMIT 1";
        let own = self.config.lock().clone();
        let row = self
            .pool
            .one(query(statement).bind(known).bind(own))
            .await?;
        Ok(ClusterConfig {
            version: row.try_get("version")?,
            catalog: rows::json(&row, "catalog")?,
            is_ours: row.try_get("is_ours")?,
            is_run: row.try_get("is_run")?,
        })
    }

    async fn staged(&self) -> Result<Vec<(i64, String)>> {
        let staged = self
            .pool
            .all(query(
                "SELECT id, event FROM mcp_events.staged ORDER BY id LIMIT 250",
            ))
            .await?;
        staged
            .iter()
            .map(|row| Ok((row.try_get("id")?, row.try_get("event")?)))
            .collect()
    }

    async fn unstage(&self, events: Vec<(i64, Option<String>)>) -> Result<()> {
        let (ids, reasons): (Vec<_>, Vec<_>) = events
            .into_iter()
            .map(|(id, why)| (id, why.map(|why| why.replace('\0', ""))))
            .unzip();
        let statement = "WITH taken AS (
                             DELETE FROM mcp_events.staged s USING unnest($1, $2) done (id, reason)
                             WHERE s.id = done.id RETURNING s.id, event, reason
                         ), roles AS (
                             DELETE FROM mcp_events.staged_roles WHERE id = ANY ($1) RETURNING *
                         )
                         INSERT INTO mcp_events.rejections (event, reason, role)
                         SELECT event, reason, role FROM taken LEFT JOIN roles USING (id) WHERE reason IS NOT NULL";
        self.pool
            .run(query(statement).bind(ids).bind(reasons))
            .await
    }

    async fn flush_staged(&self) -> Result<()> {
        let last = self
            .pool
            .one(query("SELECT coalesce(max(id), 0) FROM mcp_events.staged"))
            .await?;
        let (last, deadline): (i64, _) = (last.try_get(0)?, Instant::now() + STAGED_WAIT);
        let waiting = "SELECT FROM mcp_events.staged WHERE id <= $1 LIMIT 1";
        while self
            .pool
            .optional(query(waiting).bind(last))
            .await?
            .is_some()
        {
            if Instant::now() > deadline {
                return Err(StoreError(
                    "events that were published in SQL have yet to join the log".into(),
                ));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn revise_rejected(
        &self,
        revise: &mut (dyn for<'a> FnMut(&'a str) -> Option<String> + Send),
    ) -> Result<()> {
        let page = "SELECT ctid::text AS place, event FROM mcp_events.rejections WHERE ctid > $1::tid ORDER BY ctid LIMIT 100";
        let replace = "WITH deleted AS (DELETE FROM mcp_events.rejections WHERE ctid = $1::tid AND event = $2 AND $3 IS NULL)
                       UPDATE mcp_events.rejections SET event = $3 WHERE ctid = $1::tid AND event = $2 AND $3 IS NOT NULL";
        let mut place = "(0,0)".to_owned();
        loop {
            let rows = self.pool.all(query(page).bind(&place)).await?;
            if rows.is_empty() {
                return Ok(());
            }
            for row in rows {
                let event: &str = row.try_get("event")?;
                place = row.try_get("place")?;
                let revised = revise(event);
                if revised.as_deref() != Some(event) {
                    self.pool
                        .run(query(replace).bind(&place).bind(event).bind(revised))
                        .await?;
                }
            }
        }
    }
}

fn lease() -> String {
    format!("{} milliseconds", LEASE.as_millis())
}

fn saved(row: &Row) -> Result<Saved> {
    Ok(Saved {
        stored: rows::stored(row)?,
        queue: rows::json(row, "queue")?,
    })
}
