//! The statements on sources' connections.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::Sqlite;
use super::erasing::zeroing;
use crate::protocol::Tenant;
use crate::store::connections::select;
use crate::store::{ConnectionQuery, ConnectionRow, ConnectionStore, NewConnection, Result};

#[async_trait]
impl ConnectionStore for Sqlite {
    async fn add_connection(&self, new: NewConnection, most: usize) -> Result<bool> {
        let insert = "INSERT INTO connections (id, source, tenant, secrets, created_at) SELECT ?1, ?2, ?3, ?4, ?5
                      WHERE (SELECT count(*) FROM connections WHERE (tenant, source) = (?3, ?2)) < ?6";
        let write = move |db: &Connection| {
            let values = params![
                new.id,
                new.source,
                new.tenant,
                new.secrets,
                new.created_at,
                most as i64
            ];
            db.prepare_cached(insert)?.execute(values)
        };
        Ok(self.threads.write(write).await? == 1)
    }

    async fn connection(&self, id: &str) -> Result<Option<ConnectionRow>> {
        let id = id.to_owned();
        let read = move |db: &Connection| {
            db.prepare_cached("SELECT * FROM connections WHERE id = ?")?
                .query_row([id], connection_row)
                .optional()
        };
        self.threads.read(read).await
    }

    async fn connections(&self, query: ConnectionQuery) -> Result<Vec<ConnectionRow>> {
        let read = move |db: &Connection| {
            let values = params![query.source, query.tenant, query.before, query.limit as i64];
            db.prepare_cached(&select("connections", &query))?
                .query_map(values, connection_row)?
                .collect()
        };
        self.threads.inspect(read).await
    }

    async fn count_connections(&self, source: &str) -> Result<i64> {
        let (source, count) = (
            source.to_owned(),
            "SELECT count(*) FROM connections WHERE source = ?",
        );
        let read = move |db: &Connection| db.query_row(count, [source], |row| row.get(0));
        self.threads.inspect(read).await
    }

    async fn swap_connection_secrets(&self, id: &str, was: Vec<u8>, is: Vec<u8>) -> Result<bool> {
        let (id, update) = (
            id.to_owned(),
            "UPDATE connections SET secrets = ? WHERE id = ? AND secrets = ?",
        );
        let write = move |db: &Connection| db.execute(update, params![is, id, was]);
        Ok(self.threads.write(write).await? == 1)
    }

    async fn delete_connection(&self, source: &str, id: &str) -> Result<bool> {
        let values = [source.to_owned(), id.to_owned()];
        let write = move |db: &Connection| {
            db.execute(
                "DELETE FROM connections WHERE source = ? AND id = ?",
                values,
            )
        };
        Ok(self.threads.write(write).await? == 1)
    }

    async fn delete_connections_of(&self, tenant: &Tenant) -> Result<usize> {
        let (tenant, delete) = (tenant.clone(), "DELETE FROM connections WHERE tenant = ?");
        let write = move |db: &Connection| zeroing(db, || db.execute(delete, [tenant]));
        self.threads.write(write).await
    }
}

fn connection_row(row: &Row<'_>) -> rusqlite::Result<ConnectionRow> {
    Ok(ConnectionRow {
        key: row.get("key")?,
        id: row.get("id")?,
        source: row.get("source")?,
        tenant: row.get("tenant")?,
        secrets: row.get("secrets")?,
        created_at: row.get("created_at")?,
        heard_at: row.get("heard_at")?,
        refused_at: row.get("refused_at")?,
        stored: row.get("stored")?,
        ignored: row.get("ignored")?,
        refused: row.get("refused")?,
    })
}
