//! Connections: each tenant's own way into a source, made at run time.
//!
//! No node keeps a connection in memory. Each request reads its own from the store, so a change holds on every node as
//! soon as it is stored.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::SourceHandle;
use super::audit::Change;
use crate::error::OperationError;
use crate::protocol::{Tenant, tenant};
use crate::report::{self, ConnectionFilter, Page, Paging};
use crate::store::{ConnectionQuery, ConnectionRow, Keys, NewConnection, Store, StoreError};
use crate::time::WallTime;

/// The most connections that one tenant has to one source.
pub(super) const MAX_CONNECTIONS: usize = 1000;
/// The most secrets that work at once. Each costs one more pass over the body of a wrongly signed request.
const MAX_SECRETS: usize = 4;
const MAX_SECRET_BYTES: usize = 1024;

/// A connection as a request finds it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Connection {
    /// Its id.
    pub id: String,
    /// The tenant that its events belong to.
    pub tenant: String,
    /// The secrets that work now, newest first.
    pub secrets: Vec<String>,
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// One item of the list that is sealed in a connection's row. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Secret {
    secret: String,
    /// When it stops working, once it has been replaced.
    until: Option<WallTime>,
}

impl SourceHandle<'_> {
    /// Makes a connection for a tenant, and returns its id, which says nothing of the tenant.
    pub async fn add_connection(
        &self,
        tenant: &str,
        secret: &str,
    ) -> Result<String, OperationError> {
        let engine = self.events.engine();
        let invalid = || OperationError::Invalid(format!("tenant must be {}", tenant::FORM));
        let id = engine.keys.new_connection_id();
        let new = NewConnection {
            secrets: seal(&engine.keys, &id, &[checked(secret)?]),
            id: id.clone(),
            source: self.name().into(),
            tenant: Tenant::new(tenant).ok_or_else(invalid)?,
            created_at: WallTime::now(),
        };
        if !engine.store.add_connection(new, MAX_CONNECTIONS).await? {
            return Err(OperationError::Invalid(format!(
                "this tenant has {MAX_CONNECTIONS} connections to {}, which is the limit; remove one first",
                self.name()
            )));
        }
        Ok(id)
    }

    /// Returns the connection with this id, if this source has one.
    pub async fn connection(&self, id: &str) -> Result<Option<Connection>, OperationError> {
        let Some((row, secrets)) = self.open(id).await? else {
            return Ok(None);
        };
        Ok(Some(Connection {
            id: row.id,
            tenant: row.tenant,
            secrets: secrets.into_iter().map(|it| it.secret).collect(),
        }))
    }

    /// Lists this source's connections, newest first.
    pub async fn connections(
        &self,
        filter: &ConnectionFilter,
        paging: &Paging,
    ) -> Result<Page<report::Connection>, OperationError> {
        let engine = self.events.engine();
        engine
            .inspector
            .connections(self.name(), filter, paging)
            .await
    }

    /// Returns how many connections this source has.
    pub async fn connection_count(&self) -> Result<u64, OperationError> {
        let count = self
            .events
            .engine()
            .store
            .count_connections(self.name())
            .await?;
        Ok(count.unsigned_abs())
    }

    /// Gives a connection a new secret. Its three latest earlier secrets work for at most `grace` more. Returns false if
    /// there is no such connection.
    pub async fn change_secret(
        &self,
        id: &str,
        secret: &str,
        grace: Duration,
    ) -> Result<bool, OperationError> {
        let (engine, end) = (self.events.engine(), WallTime::now() + grace);
        while let Some((row, earlier)) = self.open(id).await? {
            let earlier = earlier
                .into_iter()
                .filter(|it| it.secret != secret && !grace.is_zero());
            let earlier = earlier.map(|it| Secret {
                until: Some(it.until.map_or(end, |until| until.min(end))),
                ..it
            });
            let secrets = Vec::from_iter(
                [checked(secret)?]
                    .into_iter()
                    .chain(earlier)
                    .take(MAX_SECRETS),
            );
            let sealed = seal(&engine.keys, id, &secrets);
            if engine
                .store
                .swap_connection_secrets(id, row.secrets, sealed)
                .await?
            {
                let (source, id) = (self.name().into(), id.into());
                engine.audit(Change::ChangedSecret { source, id }).await;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes a connection, and returns false if there was none. Its events stay.
    pub async fn remove_connection(&self, id: &str) -> Result<bool, OperationError> {
        let engine = self.events.engine();
        let was_there = engine.store.delete_connection(self.name(), id).await?;
        if was_there {
            let (source, id) = (self.name().into(), id.into());
            engine.audit(Change::RemovedConnection { source, id }).await;
        }
        Ok(was_there)
    }

    /// Returns a connection's row, with the secrets that work now.
    async fn open(&self, id: &str) -> Result<Option<(ConnectionRow, Vec<Secret>)>, OperationError> {
        let engine = self.events.engine();
        if !engine.keys.is_connection_id(id) {
            return Ok(None);
        }
        let Some(row) = engine
            .store
            .connection(id)
            .await?
            .filter(|it| it.source == self.name())
        else {
            return Ok(None);
        };
        let damaged = || OperationError::Unavailable(format!("the secret of {id} is damaged"));
        let (mut secrets, now) = (
            unseal(&engine.keys, &row).ok_or_else(damaged)?,
            WallTime::now(),
        );
        secrets.retain(|it| it.until.is_none_or(|until| now < until));
        Ok(Some((row, secrets)))
    }
}

/// Seals every connection's secrets again with the key in force. Secrets that change meanwhile have been sealed with
/// that key by their writer.
pub(super) async fn reseal(store: &dyn Store, keys: &Keys) -> Result<(), StoreError> {
    let mut before = i64::MAX;
    loop {
        let query = ConnectionQuery {
            source: None,
            tenant: None,
            before,
            limit: 250,
        };
        let page = store.connections(query).await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        before = last.key;
        for row in page {
            if let Some(secrets) = unseal(keys, &row) {
                let sealed = seal(keys, &row.id, &secrets);
                store
                    .swap_connection_secrets(&row.id, row.secrets, sealed)
                    .await?;
            }
        }
    }
}

fn checked(secret: &str) -> Result<Secret, OperationError> {
    if secret.trim().is_empty() || secret.len() > MAX_SECRET_BYTES {
        return Err(OperationError::Invalid(format!(
            "secret must be 1 to {MAX_SECRET_BYTES} bytes"
        )));
    }
    Ok(Secret {
        secret: secret.into(),
        until: None,
    })
}

fn seal(keys: &Keys, id: &str, secrets: &[Secret]) -> Vec<u8> {
    keys.encrypt(id, serde_json::json!(secrets).to_string().as_bytes())
}

fn unseal(keys: &Keys, row: &ConnectionRow) -> Option<Vec<Secret>> {
    serde_json::from_slice(&keys.decrypt(&row.id, &row.secrets)?).ok()
}
