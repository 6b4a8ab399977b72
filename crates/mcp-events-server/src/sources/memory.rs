//! What a polled source has seen, as stored and as copied in memory.
//!
//! The stored state has a version, and each write names the version that it replaces. So no event is made twice, even
//! by a node that is no longer the leader, or that cannot know whether its last write was committed.

use std::collections::HashMap;

use mcp_events::{NewEvent, SeenChange, SourceHandle};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::poll::Validators;

/// What is stored for a source beside the hashes of its items.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// The fingerprint of the poll config for which a complete baseline is stored.
    pub(super) fingerprint: Option<i64>,
    /// The same without `ignore`. While it stays, the items' ids can be compared.
    pub(super) id_fingerprint: Option<i64>,
    /// The most pages that were read. The note of a release that read one page, and feeds with another parser, has none.
    pub(super) pages: Option<usize>,
    pub(super) validators: Validators,
    /// For `catch_up`: the Unix time up to which the deliveries have been looked through.
    pub(super) caught_up_at: Option<i64>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// The version of the stored state, or `None` until that has been read.
    version: Option<i64>,
    pub(super) note: Note,
    pub(super) seen: HashMap<i64, i64>,
}

impl Memory {
    /// Brings the copy up to date. The items are read from the store only the first time, or if another node or a
    /// write that seemed to fail has changed them.
    pub(super) async fn recall(&mut self, source: &SourceHandle<'_>) -> Result<(), String> {
        let stored = source.seen(self.version).await;
        if let Some(seen) = stored.map_err(|error| error.to_string())? {
            *self = Self {
                version: Some(seen.version),
                note: serde_json::from_str(&seen.note).unwrap_or_default(),
                seen: seen.items.into_iter().collect(),
            };
        }
        Ok(())
    }

    /// Stores events and the note in one transaction, with each item's new value, or `None` to forget it.
    pub(super) async fn store(
        &mut self,
        source: &SourceHandle<'_>,
        items: Vec<(i64, Option<i64>)>,
        events: Vec<NewEvent>,
        note: Note,
    ) -> Result<(), String> {
        let version = self.version.unwrap_or_default();
        let change = SeenChange::new(version, json!(note).to_string(), items.clone());
        let stored = source.publish_polled(events, change).await;
        stored
            .map_err(|error| error.to_string())?
            .ok_or("another node polled meanwhile, so this answer was dropped")?;
        for (key, value) in items {
            match value {
                Some(value) => self.seen.insert(key, value),
                None => self.seen.remove(&key),
            };
        }
        (self.version, self.note) = (Some(version + 1), note);
        Ok(())
    }
}
