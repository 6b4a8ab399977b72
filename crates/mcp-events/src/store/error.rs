//! The store's errors. [`OpenError`] stops the start and tells the operator what to do. [`StoreError`] is a later
//! failure.

use std::path::PathBuf;

/// Why the server cannot start. Nothing in the store has been replaced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A setting is out of range or contradicts another.
    #[error("{0}")]
    Settings(String),
    /// Another process has the store open.
    #[error("another server is using {}; stop it first, since a SQLite store serves one process", .0.display())]
    InUse(PathBuf),
    /// The key is not the one that the store was made with.
    #[error(
        "the secret key is not this store's; restore the original key, or to change keys, give that as previous_secret_key"
    )]
    WrongKey,
    /// `previous_secret_key` is not the key that the store is moving from.
    #[error(
        "previous_secret_key is not the key that this store is moving from; give the one that it has now"
    )]
    WrongPreviousKey,
    /// The store was made with a key, and the key file is gone.
    #[error(
        "the key file {} is missing, and the store's secrets cannot be read without it; \
         restore it from a backup, or set secret_key to the key that the store was made with",
        .0.display()
    )]
    MissingKey(PathBuf),
    /// A later release has migrated the store.
    #[error(
        "the store has schema version {found}, and this release knows up to {known}; run a newer release"
    )]
    Newer {
        /// The store's version.
        found: usize,
        /// The latest version that this release can open.
        known: usize,
    },
    /// The store needs a migration, and a node of an earlier release is using it.
    #[error(
        "a node of an earlier release is still running on this store; stop every node, and then start the new ones"
    )]
    OlderNode,
    /// The store is damaged, or is not an mcp-events store.
    #[error(
        "the store is damaged or is not one of ours ({0}); restore a backup, or move it away to start empty"
    )]
    Damaged(String),
    /// The store cannot be reached, read or written.
    #[error("cannot open the store: {0}")]
    Unavailable(String),
}

/// A read or a write failed. The cause goes to the server's log, and clients are told only to try again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StoreError(pub(crate) String);

impl StoreError {
    pub(crate) fn closed() -> Self {
        Self("the store is closed".into())
    }
}

impl From<StoreError> for OpenError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.0)
    }
}

impl From<StoreError> for crate::protocol::Error {
    fn from(cause: StoreError) -> Self {
        tracing::error!(%cause, "the store failed a request");
        Self::Unavailable("The store")
    }
}
