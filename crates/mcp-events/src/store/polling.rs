//! What each polled source has seen. This state is saved in the same transaction as the events that a poll produces,
//! and retention never removes it.

use async_trait::async_trait;

use super::{Appended, Result, Unstored};

#[async_trait]
pub(crate) trait Polling: Send + Sync + 'static {
    /// Returns what a source has seen. `None` if the stored version is `known`, so that the caller's copy is current.
    async fn seen(&self, source: &str, known: Option<i64>) -> Result<Option<Seen>>;
    /// Saves the change and appends the events, in one transaction. Returns `None`, and does neither, if the stored
    /// version is no longer the version that the change was based on.
    async fn append_seen(
        &self,
        change: SeenChange,
        events: Vec<Unstored>,
    ) -> Result<Option<Vec<Appended>>>;
}

/// What a polled source has seen. The default value describes a source that has never been polled.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Seen {
    /// Goes up by one with each saved change.
    pub version: i64,
    /// Whatever else the poller remembers.
    pub note: String,
    /// For each item, a hash of its id and a hash of its content.
    pub items: Vec<(i64, i64)>,
}

/// What one poll has found, or a part of that.
#[derive(Debug)]
pub struct SeenChange {
    pub(crate) source: String,
    pub(crate) version: i64,
    pub(crate) note: String,
    pub(crate) items: Vec<(i64, Option<i64>)>,
}

impl SeenChange {
    /// Describes a change to the [`Seen`] that has this `version`. `note` replaces the stored note. Each item is a hash
    /// of its id with a hash of its content, or with `None` to forget the item.
    pub fn new(version: i64, note: String, items: Vec<(i64, Option<i64>)>) -> Self {
        Self {
            source: String::new(),
            version,
            note,
            items,
        }
    }
}
