//! The newest events that a caller may see, for the `recent_events` tool.

use std::collections::HashMap;
use std::time::Instant;

use serde_json::Value;

use super::Engine;
use super::read::TIME_BUDGET;
use crate::access::{Caller, Selection, Verdict};
use crate::protocol::{Error, Event, Position};
use crate::store::{LogPage, Scan, Scope};
use crate::time::{Period, WallTime};

pub(super) const PAGE: usize = 500;
/// Pages are also cut by size, so this bounds the bytes read as well as the events.
pub(super) const MAX_PAGES: usize = 20;

/// Which events are wanted. A field that is `None` does not narrow the search.
pub(crate) struct Recent {
    /// The event type. The name of a digest type selects the event type that the digest summarizes.
    pub(crate) name: Option<String>,
    pub(crate) arguments: Option<Value>,
    /// The bounds on the time of receipt. Both are inclusive.
    pub(crate) since: Option<WallTime>,
    pub(crate) until: Option<WallTime>,
    /// The cursor from an earlier answer, to continue that search with older events.
    pub(crate) cursor: Option<String>,
    pub(crate) limit: usize,
}

impl Engine {
    /// Returns the matching events, newest first, and a cursor if older events remain to be searched.
    pub(crate) async fn recent(
        &self,
        caller: &Caller,
        wanted: &Recent,
    ) -> Result<(Vec<Event>, Option<String>), Error> {
        let selections = self.selections(caller, wanted).await?;
        let (after, through) = self.left_to_search(wanted).await?;
        let mut scan = Scan {
            newest_first: true,
            ..Scan::forward(Scope::of(selections.values()), after, through, PAGE)
        };

        let (mut began, mut events, mut bytes) = (None, Vec::new(), 0);
        for _ in 0..MAX_PAGES {
            let mut permit = Some(self.reads.acquire(caller.account().owner()).await);
            let page = self.store.read(scan.clone()).await?;
            // The wait for the first page does not count, so that a busy server still makes progress.
            let began = *began.get_or_insert_with(Instant::now);
            for event in page.events {
                if events.len() == wanted.limit
                    || bytes > LogPage::MAX_BYTES
                    || began.elapsed() > TIME_BUDGET
                {
                    return Ok((events, Some(self.keys.cursor(scan.through))));
                }
                scan.through = event.position.previous();
                let Some(selection) = selections.get(&event.name) else {
                    continue;
                };
                if self.judge(selection, &event, &mut permit).await? == Verdict::Visible {
                    bytes += event.data.len();
                    events.push(event);
                }
            }
            if !page.cut {
                return Ok((events, None));
            }
        }
        Ok((events, Some(self.keys.cursor(scan.through))))
    }

    /// Returns the selections to search with, keyed by the published name of their event types.
    async fn selections(
        &self,
        caller: &Caller,
        wanted: &Recent,
    ) -> Result<HashMap<String, Selection>, Error> {
        let (catalog, arguments) = (self.catalog(), wanted.arguments.as_ref());
        if let Some(name) = &wanted.name {
            let selection = Selection::new(&catalog, caller, name, arguments)?;
            self.guard.admit(&selection).await?;
            return Ok([(selection.event_type.published_name().to_owned(), selection)].into());
        }
        let mut selections = HashMap::new();
        for event_type in catalog.published() {
            if let Ok(selection) = Selection::new(&catalog, caller, &event_type.name, arguments) {
                selections.insert(event_type.name.clone(), selection);
            }
        }
        if arguments.is_some() && selections.is_empty() {
            return Err(Error::InvalidParams(
                "No event type takes these arguments; give a name to learn why".into(),
            ));
        }
        Ok(selections)
    }

    /// Returns the range that is left to search: the position before its first event, and its last position.
    async fn left_to_search(&self, wanted: &Recent) -> Result<(Position, Position), Error> {
        let period = Period {
            since: wanted.since,
            until: wanted.until,
        };
        let head = self.store.latest().await?;
        let (after, mut through) = self.store.range_of(period, head).await?;
        if let Some(cursor) = &wanted.cursor {
            let invalid = "The cursor is not valid; give the nextCursor of an earlier answer";
            let position = self.keys.place(cursor).map(|place| place.position);
            through = through.min(position.ok_or_else(|| Error::InvalidParams(invalid.into()))?);
        }
        Ok((after, through))
    }
}
