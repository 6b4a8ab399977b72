//! The statements on sources' connections.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::rows::searchable;
use super::statement::query;
use crate::protocol::Tenant;
use crate::store::connections::select;
use crate::store::{ConnectionQuery, ConnectionRow, ConnectionStore, NewConnection, Result};

#[async_trait]
impl ConnectionStore for Postgres {
    async fn add_connection(&self, new: NewConnection, most: usize) -> Result<bool> {
        let statement = query("SELECT mcp_events.add_connection($1, $2, $3, $4, $5, $6)")
            .bind(new.id)
            .bind(new.source)
            .bind(&*new.tenant)
            .bind(&new.secrets[..])
            .bind(new.created_at)
            .bind(most as i64);
        Ok(self.pool.one(statement).await?.try_get(0)?)
    }

    async fn connection(&self, id: &str) -> Result<Option<ConnectionRow>> {
        let statement =
            query("SELECT * FROM mcp_events.connections WHERE id = $1").bind(searchable(id));
        let row = self.pool.optional(statement).await?;
        row.as_ref().map(connection_row).transpose()
    }

    async fn connections(&self, wanted: ConnectionQuery) -> Result<Vec<ConnectionRow>> {
        let statement = query(select("mcp_events.connections", &wanted))
            .bind(wanted.source.as_deref().map(searchable))
            .bind(wanted.tenant.as_deref())
            .bind(wanted.before)
            .bind(wanted.limit as i64);
        let rows = self.pool.all(statement).await?;
        rows.iter().map(connection_row).collect()
    }

    async fn count_connections(&self, source: &str) -> Result<i64> {
        let statement = query("SELECT count(*) FROM mcp_events.connections WHERE source = $1");
        Ok(self
            .pool
            .one(statement.bind(searchable(source)))
            .await?
            .try_get(0)?)
    }

    async fn swap_connection_secrets(&self, id: &str, was: Vec<u8>, is: Vec<u8>) -> Result<bool> {
        let statement = "UPDATE mcp_events.connections SET secrets = $1 WHERE id = $2 AND secrets = $3 RETURNING id";
        let statement = query(statement).bind(&is[..]).bind(id).bind(&was[..]);
        Ok(self.pool.optional(statement).await?.is_some())
    }

    async fn delete_connection(&self, source: &str, id: &str) -> Result<bool> {
        let statement =
            "DELETE FROM mcp_events.connections WHERE source = $1 AND id = $2 RETURNING id";
        let statement = query(statement)
            .bind(searchable(source))
            .bind(searchable(id));
        Ok(self.pool.optional(statement).await?.is_some())
    }

    async fn delete_connections_of(&self, tenant: &Tenant) -> Result<usize> {
        let statement = query("DELETE FROM mcp_events.connections WHERE tenant = $1 RETURNING id");
        Ok(self.pool.all(statement.bind(&**tenant)).await?.len())
    }
}

fn connection_row(row: &Row) -> Result<ConnectionRow> {
    Ok(ConnectionRow {
        key: row.try_get("key")?,
        id: row.try_get("id")?,
        source: row.try_get("source")?,
        tenant: row.try_get("tenant")?,
        secrets: row.try_get("secrets")?,
        created_at: row.try_get("created_at")?,
        heard_at: row.try_get("heard_at")?,
        refused_at: row.try_get("refused_at")?,
        stored: row.try_get("stored")?,
        ignored: row.try_get("ignored")?,
        refused: row.try_get("refused")?,
    })
}
