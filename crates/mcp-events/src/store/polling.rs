//! What a polled source has seen. It changes with the events that the change makes, and retention leaves it.

use async_trait::async_trait;

use super::{Appended, Result, Unstored};

#[async_trait]
pub(crate) trait Polling: Send + Sync + 'static {
    /// `None` if its version is `known`.
    async fn seen(&self, source: &str, known: Option<i64>) -> Result<Option<Seen>>;
    /// Saves the change and appends the events, or does neither. `None` if the source's version has moved on.
    async fn append_seen(
        &self,
        change: SeenChange,
        events: Vec<Unstored>,
    ) -> Result<Option<Vec<Appended>>>;
}

/// What a polled source has seen. The default is that of a source that has never been polled.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Seen {
    /// Each change adds one.
    pub version: i64,
    /// Whatever else the poller remembers.
    pub note: String,
    /// A hash of each item's id, with a hash of the item.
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
    /// A change to `version` of what was [`Seen`]. The note replaces the old one, and an item with no hash is forgotten.
    pub fn new(version: i64, note: String, items: Vec<(i64, Option<i64>)>) -> Self {
        Self {
            source: String::new(),
            version,
            note,
            items,
        }
    }
}
