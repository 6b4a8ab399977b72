//! The statements that move the store to a new key. Nodes that have only the old key go on working meanwhile.

use async_trait::async_trait;

use super::Postgres;
use super::statement::query;
use crate::store::{Key, KeyState, Rekeying, Result, StoreError, SubscriptionParams};
use crate::time::WallTime;

#[async_trait]
impl Rekeying for Postgres {
    async fn take_up_key(&self) -> Result<KeyState> {
        let statement = "SELECT mcp_events.take_up_key($1),
                             (SELECT resealed_at FROM mcp_events.keyrings WHERE fingerprint = $1)";
        let statement = query(statement).bind(self.keys.fingerprint());
        let row = self.pool.one(statement).await?;
        let in_force: &[u8] = row.try_get(0)?;
        self.adopt(in_force)?;
        Ok(match row.try_get::<_, Option<WallTime>>(1)? {
            _ if in_force != self.keys.fingerprint() => KeyState::Waiting,
            None => KeyState::Resealing,
            Some(_) => KeyState::Settled,
        })
    }

    async fn replace_secrets(
        &self,
        resealed: Vec<(Key, Vec<u8>, SubscriptionParams)>,
    ) -> Result<()> {
        let all = || resealed.iter();
        let statement = "UPDATE mcp_events.subscriptions s SET secret = c.secret, previous_secret = c.previous
                         FROM unnest($1, $2, $3, $4) c (key, replaced, secret, previous)
                         WHERE s.key = c.key AND s.secret = c.replaced AND s.key IN (
                             SELECT key FROM mcp_events.subscriptions WHERE key = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED
                         )";
        let previous =
            all().map(|(.., params)| Some(params.previous_secret.as_ref()?.0.as_slice()));
        let statement = query(statement)
            .bind(Vec::from_iter(all().map(|(key, ..)| key)))
            .bind(Vec::from_iter(
                all().map(|(_, replaced, _)| replaced.as_slice()),
            ))
            .bind(Vec::from_iter(
                all().map(|(.., params)| params.secret.as_slice()),
            ))
            .bind(Vec::from_iter(previous));
        self.pool.run(statement).await
    }

    async fn finish_resealing(&self) -> Result<()> {
        let statement =
            query("UPDATE mcp_events.keyrings SET resealed_at = $1 WHERE fingerprint = $2");
        self.pool
            .run(
                statement
                    .bind(WallTime::now())
                    .bind(self.keys.fingerprint()),
            )
            .await
    }
}

impl Postgres {
    /// Switches to the key that is in force in the store, and fails if this node does not have it. That happens if the
    /// node was away while the others moved to a new key, and it could then open none of their secrets.
    pub(super) async fn check_key(&self) -> Result<()> {
        let statement = query("SELECT key_fingerprint FROM mcp_events.store");
        self.adopt(self.reserved.one(statement).await?.try_get(0)?)
    }

    fn adopt(&self, in_force: &[u8]) -> Result<()> {
        if self.keys.adopt(in_force) {
            return Ok(());
        }
        Err(StoreError(
            "the store has moved to another secret_key; restart this node with it".into(),
        ))
    }
}
