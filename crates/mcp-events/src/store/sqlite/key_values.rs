//! The statements on the key-value table.

use async_trait::async_trait;
use rusqlite::{Connection, params};

use super::Sqlite;
use crate::store::{KeyValue, KeyValueStore, Result};

#[async_trait]
impl KeyValueStore for Sqlite {
    async fn values(&self, first: &str, last: &str) -> Result<Vec<KeyValue>> {
        let bounds = [first.to_owned(), last.to_owned()];
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT key, version, value FROM key_values WHERE key BETWEEN ? AND ? ORDER BY key",
            )?;
            let rows = select.query_map(bounds, |row| {
                Ok(KeyValue {
                    key: row.get(0)?,
                    version: row.get(1)?,
                    value: row.get(2)?,
                })
            });
            rows?.collect()
        };
        self.threads.read(read).await
    }

    async fn swap_value(&self, row: KeyValue) -> Result<bool> {
        let statement = match row.version {
            0 => "INSERT OR IGNORE INTO key_values VALUES (?1, ?2 + 1, ?3)",
            _ => {
                "UPDATE key_values SET version = ?2 + 1, value = ?3 WHERE key = ?1 AND version = ?2"
            }
        };
        let write =
            move |db: &Connection| db.execute(statement, params![row.key, row.version, row.value]);
        Ok(self.threads.write(write).await? == 1)
    }

    async fn delete_value(&self, key: &str) -> Result<()> {
        let key = key.to_owned();
        let write =
            move |db: &Connection| db.execute("DELETE FROM key_values WHERE key = ?", [key]);
        self.threads.write(write).await.map(drop)
    }
}
