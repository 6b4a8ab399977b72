//! The statements on the key-value table.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::statement::query;
use crate::store::{KeyValue, KeyValueStore, Result};

#[async_trait]
impl KeyValueStore for Postgres {
    async fn values(&self, first: &str, last: &str) -> Result<Vec<KeyValue>> {
        let statement =
            "SELECT * FROM mcp_events.key_values WHERE key BETWEEN $1 AND $2 ORDER BY key";
        let rows = self.pool.all(query(statement).bind(first).bind(last));
        rows.await?.iter().map(key_value).collect()
    }

    async fn swap_value(&self, row: KeyValue) -> Result<bool> {
        let statement = match row.version {
            0 => {
                "INSERT INTO mcp_events.key_values VALUES ($1, $2 + 1, $3) ON CONFLICT DO NOTHING RETURNING key"
            }
            _ => {
                "UPDATE mcp_events.key_values SET version = $2 + 1, value = $3
                 WHERE key = $1 AND version = $2 RETURNING key"
            }
        };
        let statement = query(statement)
            .bind(row.key)
            .bind(row.version)
            .bind(&row.value[..]);
        Ok(self.pool.optional(statement).await?.is_some())
    }

    async fn delete_value(&self, key: &str) -> Result<()> {
        let statement = query("DELETE FROM mcp_events.key_values WHERE key = $1");
        self.pool.run(statement.bind(key)).await
    }
}

fn key_value(row: &Row) -> Result<KeyValue> {
    Ok(KeyValue {
        key: row.try_get("key")?,
        version: row.try_get("version")?,
        value: row.try_get("value")?,
    })
}
