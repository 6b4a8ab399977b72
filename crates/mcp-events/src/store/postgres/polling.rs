//! The statements on what polled sources have seen.

use async_trait::async_trait;

use super::statement::query;
use super::{Postgres, append};
use crate::store::{Appended, Polling, Result, Seen, SeenChange, Unstored};

#[async_trait]
impl Polling for Postgres {
    async fn seen(&self, source: &str, known: Option<i64>) -> Result<Option<Seen>> {
        let statement = query(
            "SELECT version, note, items, hashes FROM mcp_events.polls p, LATERAL (
                 SELECT coalesce(array_agg(item), '{}') AS items, coalesce(array_agg(hash), '{}') AS hashes
                 FROM mcp_events.seen WHERE source = $1 AND p.version IS DISTINCT FROM $2
             ) s WHERE source = $1",
        );
        let mut seen = Seen::default();
        if let Some(row) = self
            .pool
            .optional(statement.bind(source).bind(known))
            .await?
        {
            let (items, hashes): (Vec<i64>, Vec<i64>) =
                (row.try_get("items")?, row.try_get("hashes")?);
            seen = Seen {
                version: row.try_get("version")?,
                note: row.try_get("note")?,
                items: items.into_iter().zip(hashes).collect(),
            };
        }
        Ok(Some(seen).filter(|seen| Some(seen.version) != known))
    }

    async fn append_seen(
        &self,
        change: SeenChange,
        events: Vec<Unstored>,
    ) -> Result<Option<Vec<Appended>>> {
        append::append(
            &self.pool,
            events,
            append::Condition::Seen(change),
            &self.head,
        )
        .await
    }
}
