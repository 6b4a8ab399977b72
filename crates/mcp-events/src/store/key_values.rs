//! A small key-value table, for state that the code around the library shares among nodes. The store treats a value as
//! opaque bytes, and retention never removes one.

use async_trait::async_trait;

use super::Result;

#[async_trait]
pub(crate) trait KeyValueStore: Send + Sync + 'static {
    /// Returns the rows whose keys lie from `first` through `last`, in the order of the keys' bytes.
    async fn values(&self, first: &str, last: &str) -> Result<Vec<KeyValue>>;
    /// Stores a value under the version after `row.version`. Returns false, and changes nothing, unless the key has
    /// that version now. A key that does not exist has version 0.
    async fn swap_value(&self, row: KeyValue) -> Result<bool>;
    async fn delete_value(&self, key: &str) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyValue {
    pub(crate) key: String,
    pub(crate) version: i64,
    pub(crate) value: Vec<u8>,
}
