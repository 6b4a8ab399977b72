//! The statements that move the store to a new key. SQLite has only one server, so the new key is in force as soon as
//! that server starts.

use async_trait::async_trait;
use rusqlite::{Connection, Result, params};

use super::Sqlite;
use crate::store::{self, Key, KeyState, Rekeying, SubscriptionParams};
use crate::time::WallTime;

#[async_trait]
impl Rekeying for Sqlite {
    async fn take_up_key(&self) -> store::Result<KeyState> {
        let query = "SELECT EXISTS (SELECT 1 FROM keyrings WHERE resealed_at IS NULL)";
        let read = move |db: &Connection| db.query_row(query, [], |row| row.get(0));
        if self.threads.read(read).await? {
            Ok(KeyState::Resealing)
        } else {
            Ok(KeyState::Settled)
        }
    }

    async fn replace_secrets(
        &self,
        resealed: Vec<(Key, Vec<u8>, SubscriptionParams)>,
    ) -> store::Result<()> {
        self.threads
            .write(move |db| replace_secrets(db, resealed))
            .await
    }

    async fn finish_resealing(&self) -> store::Result<()> {
        let update =
            |db: &Connection| db.execute("UPDATE keyrings SET resealed_at = ?", [WallTime::now()]);
        self.threads.write(update).await.map(drop)
    }
}

fn replace_secrets(
    connection: &Connection,
    resealed: Vec<(Key, Vec<u8>, SubscriptionParams)>,
) -> Result<()> {
    let mut update = connection.prepare_cached(
        "UPDATE subscriptions SET secret = ?, previous_secret = ? WHERE key = ? AND secret = ?",
    )?;
    for (key, replaced, params) in resealed {
        let previous = params.previous_secret.map(|(sealed, _)| sealed);
        update.execute(params![params.secret, previous, key, replaced])?;
    }
    Ok(())
}
