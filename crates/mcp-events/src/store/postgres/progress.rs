//! The statements on the progress of delivery: queues, spilled retries, missed deliveries and digests.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::Postgres;
use super::rows::{self, array};
use super::statement::query;
use crate::protocol::Position;
use crate::store::{
    Checkpoint, Digest, Key, Log, MissedDelivery, Progress, QueueRecord, Result, Retry, SpillPage,
    SpillQuery,
};

#[async_trait]
impl Progress for Postgres {
    async fn at_start(&self) -> Result<(Position, HashMap<Key, QueueRecord>)> {
        Ok((self.latest().await?, HashMap::new()))
    }

    async fn checkpoint(&self, checkpoint: Arc<Checkpoint>) -> Result<()> {
        let fences = self.fences.lock().clone();
        let serial = self.checkpoints.fetch_add(1, Ordering::Relaxed) + 1;
        let positions = checkpoint.positions.iter().map(|(shard, routed)| {
            json!({ "shard": shard, "fence": fences.get(shard), "serial": serial, "routed": routed })
        });
        let spilled = checkpoint
            .spilled
            .iter()
            .flat_map(|(key, retries)| retries.iter().map(|it| retry_row(*key, it)));
        let statement = "SELECT mcp_events.save_checkpoint(
                             $1::json, $2::json, $3::json, $4::json, $5::json, $6::json, $7::json, $8, $9
                         )";
        let statement = query(statement)
            .bind(array(positions))
            .bind(array(checkpoint.queues.iter().map(queue_row)))
            .bind(array(checkpoint.resent.iter().map(delivery_row)))
            .bind(array(checkpoint.missed.iter().map(missed_row)))
            .bind(array(checkpoint.reloaded.iter().map(delivery_row)))
            .bind(array(spilled))
            .bind(array(checkpoint.digests.iter().map(digest_row)))
            .bind(&self.node)
            .bind(self.head.epoch);
        self.reserved.run(statement).await
    }

    async fn spill(&self, wanted: SpillQuery) -> Result<SpillPage> {
        let statement = "SELECT trimmed,
                             to_json(ARRAY(
                                 SELECT json_build_array(position, attempts, due) FROM mcp_events.retries
                                 WHERE subscription = $1 AND position > trimmed ORDER BY due, position LIMIT $2
                             ))::text AS soonest,
                             ARRAY(
                                 SELECT position FROM mcp_events.retries
                                 WHERE subscription = $1 AND position > trimmed ORDER BY position LIMIT $2
                             ) AS lowest
                         FROM mcp_events.store";
        let row = self
            .reserved
            .one(query(statement).bind(wanted.key).bind(wanted.rows() as i64))
            .await?;
        let lowest: Vec<Position> = row.try_get("lowest")?;
        Ok(wanted.page(
            rows::json(&row, "soonest")?,
            &lowest,
            row.try_get("trimmed")?,
        ))
    }

    async fn digest(&self, key: Key, through: Position) -> Result<Option<Digest>> {
        let statement = query(format!(
            "SELECT {} FROM mcp_events.digests d WHERE position = $1 AND subscription = $2",
            rows::DIGEST
        ));
        match self
            .pool
            .optional(statement.bind(through).bind(key))
            .await?
        {
            Some(row) => rows::digest(&row),
            None => Ok(None),
        }
    }
}

fn queue_row((key, queue): &(Key, Option<QueueRecord>)) -> Value {
    json!({ "subscription": key, "queue": queue.as_ref().map(|queue| json!(queue).to_string()) })
}

fn digest_row((key, digest): &(Key, Digest)) -> Value {
    json!({
        "subscription": key,
        "position": digest.through,
        "first": digest.first,
        "id": digest.id,
        "closed_at": digest.closed_at,
        "withheld": json!(digest.withheld).to_string(),
    })
}

fn delivery_row((key, position): &(Key, Position)) -> Value {
    json!({ "subscription": key, "position": position })
}

fn retry_row(
    key: Key,
    Retry {
        position,
        attempts,
        due,
    }: &Retry,
) -> Value {
    json!({ "subscription": key, "position": position, "attempts": attempts, "due": due })
}

fn missed_row(
    MissedDelivery {
        key,
        position,
        kind,
        cause,
        at,
    }: &MissedDelivery,
) -> Value {
    json!({ "subscription": key, "position": position, "kind": kind, "cause": cause, "at": at })
}
