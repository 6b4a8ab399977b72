//! The statements that erase. The rows' old versions stay in PostgreSQL's files until a vacuum.

use async_trait::async_trait;
use serde_json::json;

use super::Postgres;
use super::rows::searchable;
use super::statement::query;
use crate::protocol::Event;
use crate::store::{AccountFilter, Erasing, Result};
use crate::time::CLOCK_JUMP;

#[async_trait]
impl Erasing for Postgres {
    async fn tombstone(&self, events: Vec<Event>) -> Result<usize> {
        let Some((first, last)) = events.first().zip(events.last()) else {
            return Ok(0);
        };
        // An identity (a deduplication key) maps only to an event id, and another tenant's event may have the same id.
        // So the identity is deleted only if no other event has that id.
        let statement = "WITH records AS (
                             DELETE FROM mcp_events.records WHERE position = ANY ($1)
                         ), identities AS (
                             DELETE FROM mcp_events.identities i WHERE at BETWEEN $3 AND $4 AND id = ANY ($2)
                                 AND NOT EXISTS (SELECT FROM mcp_events.events e WHERE e.id = i.id AND position <> ALL ($1))
                         )
                         UPDATE mcp_events.events
                         SET tenant = '', id = '#' || position, name = '', timestamp = '', audience = NULL, traceparent = NULL, data = '{}'
                         WHERE position = ANY ($1) AND name <> '' RETURNING position";
        let statement = query(statement)
            .bind(Vec::from_iter(events.iter().map(|event| event.position)))
            .bind(Vec::from_iter(events.iter().map(|event| &event.id)))
            .bind(first.received_at - CLOCK_JUMP)
            .bind(last.received_at + CLOCK_JUMP);
        Ok(self.pool.all(statement).await?.len())
    }

    async fn readdress(&self, changes: Vec<(Event, Vec<String>)>) -> Result<usize> {
        let (positions, old, new): (Vec<_>, Vec<_>, Vec<_>) = changes
            .into_iter()
            .map(|(event, new)| {
                (
                    event.position,
                    json!(event.audience).to_string(),
                    json!(new).to_string(),
                )
            })
            .collect();
        let statement = "UPDATE mcp_events.events e SET audience = c.becomes FROM unnest($1, $2, $3) c (position, was, becomes)
                         WHERE e.position = c.position AND audience = c.was RETURNING e.position";
        let statement = query(statement).bind(positions).bind(old).bind(new);
        Ok(self.pool.all(statement).await?.len())
    }

    async fn delete_ended(&self, accounts: &AccountFilter) -> Result<usize> {
        let statement = query("SELECT mcp_events.delete_ended($1, $2)")
            .bind(accounts.principal.as_deref().map(searchable))
            .bind(accounts.tenant.as_deref());
        Ok(self.pool.one(statement).await?.try_get::<_, i64>(0)? as usize)
    }

    /// Does nothing, because vacuuming is left to the database's operator.
    async fn scrub(&self) -> Result<()> {
        Ok(())
    }
}
