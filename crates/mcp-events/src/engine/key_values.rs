//! The public face of the store's key-value table. Values are JSON, sealed with the secret key and bound to their key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Events;
use crate::error::OperationError;
use crate::store::{KeyValue, Keys, Store, StoreError};

/// A few small values that outlive a restart and that every node sees, such as a TLS certificate. They are encrypted
/// in the store, and their keys are not. Keys that start with `audit/` are the server's own.
#[derive(Clone, Copy, Debug)]
pub struct KeyValues<'a>(&'a Events);

/// A value of [`KeyValues`], as it was read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry<T> {
    /// Its key.
    pub key: String,
    /// What [`KeyValues::put`] needs in order to replace it.
    pub version: i64,
    /// The value.
    pub value: T,
}

impl Events {
    /// Returns the store's key-value table.
    pub fn key_values(&self) -> KeyValues<'_> {
        KeyValues(self)
    }
}

impl KeyValues<'_> {
    /// Returns the value of a key.
    pub async fn get<T: DeserializeOwned>(
        self,
        key: &str,
    ) -> Result<Option<Entry<T>>, OperationError> {
        Ok(self.between(key, key).await?.pop())
    }

    /// Returns every value whose key starts with `prefix`.
    pub async fn list<T: DeserializeOwned>(
        self,
        prefix: &str,
    ) -> Result<Vec<Entry<T>>, OperationError> {
        self.between(prefix, &format!("{prefix}{}", char::MAX))
            .await
    }

    /// Stores a value, if the key still has this `version`. Pass 0 for a key that does not exist. Returns false if
    /// another writer came first.
    pub async fn put(
        self,
        key: &str,
        version: i64,
        value: &(impl Serialize + Sync),
    ) -> Result<bool, OperationError> {
        let engine = self.0.engine();
        let json = serde_json::to_vec(value);
        let json = json.map_err(|error| OperationError::Invalid(error.to_string()))?;
        let row = row(&engine.keys, key, version, &json);
        Ok(engine.store.swap_value(row).await?)
    }

    /// Removes a key, if it exists.
    pub async fn delete(self, key: &str) -> Result<(), OperationError> {
        Ok(self.0.engine().store.delete_value(key).await?)
    }

    async fn between<T: DeserializeOwned>(
        self,
        first: &str,
        last: &str,
    ) -> Result<Vec<Entry<T>>, OperationError> {
        let engine = self.0.engine();
        let open = |KeyValue {
                        key,
                        version,
                        value,
                    }| {
            let json = engine.keys.decrypt(&context(&key), &value);
            let value = json.and_then(|json| serde_json::from_slice(&json).ok());
            let damaged = || OperationError::Unavailable(format!("the value {key} is damaged"));
            Ok(Entry {
                value: value.ok_or_else(damaged)?,
                key,
                version,
            })
        };
        let rows = engine.store.values(first, last).await?;
        rows.into_iter().map(open).collect()
    }
}

/// Seals every value again with the key in force. A value that changes meanwhile has been sealed with that key by its
/// writer.
pub(super) async fn reseal(store: &dyn Store, keys: &Keys) -> Result<(), StoreError> {
    for row in store.values("", &char::MAX.to_string()).await? {
        let context = context(&row.key);
        if let Some(json) = keys.decrypt(&context, &row.value) {
            let value = keys.encrypt(&context, &json);
            store.swap_value(KeyValue { value, ..row }).await?;
        }
    }
    Ok(())
}

/// Seals a value for the store.
pub(super) fn row(keys: &Keys, key: &str, version: i64, json: &[u8]) -> KeyValue {
    KeyValue {
        key: key.into(),
        version,
        value: keys.encrypt(&context(key), json),
    }
}

fn context(key: &str) -> String {
    format!("value {key}")
}
