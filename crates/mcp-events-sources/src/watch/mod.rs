//! What the providers `web` and `clock` do for a subscriber: compare a page, find a feed's new entries, and keep time.
//!
//! Each part reads a watch's arguments, and has a state that is stored between checks. Each error is written for the
//! model that subscribed. The fetching is left to the caller.

mod clock;
mod number;
mod page;
mod text;
mod types;

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use mcp_events::NewEvent;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

pub use self::clock::{Alarm, AlarmState};
pub use self::page::{PageState, PageWatch};
pub use self::text::{Page, Selector};
pub(crate) use self::types::{FEED_ENTRY, own_types, web_arguments};
use crate::changes::{self, Change, Listing};
use crate::{Provider, Source};

/// The default period is five times the source's `min_every`, but no more than this unless `min_every` is.
const USUAL_PERIOD: Duration = Duration::from_secs(300);
/// The most entries of a watched feed. Their hashes are stored for each subscriber.
const MAX_ENTRIES: usize = 5000;

/// Which of the three on-demand event types a watch has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `page.changed`
    Page,
    /// `feed.entry`
    Feed,
    /// `due`
    Clock,
}

impl Source {
    /// Returns the kind of one of this source's event types, if it is on demand.
    pub fn watch_kind(&self, event_type: &str) -> Option<Kind> {
        match (
            self.provider,
            event_type.strip_prefix(&self.name)?.strip_prefix('.')?,
        ) {
            (Provider::Web, types::PAGE_CHANGED) => Some(Kind::Page),
            (Provider::Web, FEED_ENTRY) => Some(Kind::Feed),
            (Provider::Clock, types::DUE) => Some(Kind::Clock),
            _ => None,
        }
    }

    /// Returns when a page or a feed is next to be fetched.
    ///
    /// Each URL has its own times, `min_every` apart, and every subscriber's period is a multiple of that. So subscribers
    /// of one URL share its fetches, and different URLs are spread out.
    pub fn next_fetch(&self, url: &Url, arguments: &Value, now: Timestamp) -> Timestamp {
        let usual = (5 * self.min_every).min(USUAL_PERIOD);
        let asked = arguments["every_seconds"]
            .as_f64()
            .unwrap_or(usual.as_secs_f64());
        let steps = (asked / self.min_every.as_secs_f64()).round().max(1.0) as i64;
        let period = steps * self.min_every.as_millis() as i64;
        let (now, phase) = (
            now.as_millisecond(),
            changes::hash(url.as_str()).rem_euclid(period),
        );
        Timestamp::from_millisecond(now + period - (now - phase).rem_euclid(period))
            .unwrap_or(Timestamp::MAX)
    }
}

/// Returns the URL that a watch of a page or a feed asks for.
pub fn url(arguments: &Value) -> Result<Url, String> {
    let text = arguments["url"].as_str().unwrap_or_default();
    let url = mcp_events_util::web_url(text).filter(|url| !url.authority().contains('@'));
    let mut url =
        url.ok_or("url must start with https:// or http://, and have no user name or password")?;
    url.set_fragment(None);
    Ok(url)
}

/// What a watch has seen of a feed. A stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FeedState {
    /// The hashes of each entry's id and content. `None` until the feed has been read.
    seen: Option<Vec<(i64, i64)>>,
}

impl FeedState {
    /// Reads a feed once for all its watches.
    pub fn read(source: &Source, page: changes::Page) -> Result<Listing, String> {
        let listing = changes::list_feed(source, page)?;
        if listing.entries.len() > MAX_ENTRIES {
            return Err(format!("the feed has more than {MAX_ENTRIES} entries"));
        }
        Ok(listing)
    }

    /// Takes in the feed's entries, and returns an event for each that is new. The first reading gives none.
    pub fn update(&mut self, source: &Source, listing: &Listing) -> Vec<NewEvent> {
        let before = HashMap::from_iter(self.seen.iter().flatten().copied());
        let (mut seen, mut events) = (before.clone(), Vec::new());
        for change in changes::compare(source, listing, &before) {
            match change {
                Change::Added(entry) | Change::Changed(entry) => {
                    let is_known = seen.insert(entry.key, entry.hash).is_some()
                        || entry
                            .aliases
                            .iter()
                            .any(|alias| before.get(alias) == Some(&entry.hash));
                    if self.seen.is_some() && !is_known {
                        events.extend(entry.events(source, "added").unwrap_or_default());
                    }
                }
                Change::Gone(key) => drop(seen.remove(&key)),
            }
        }
        // Sorted, so that a feed which has not changed needs no write.
        let mut seen = Vec::from_iter(seen);
        seen.sort_unstable();
        self.seen = Some(seen);
        events
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::SourceConfig;

    #[test]
    fn a_urls_subscribers_share_its_times_and_other_urls_are_spread_out() {
        let source = SourceConfig::new("web", Provider::Web, mcp_events::Access::Authenticated);
        let source = source.on_demand().unwrap();
        let times = |url: &str, every: u64| {
            let next = |now: &Timestamp| {
                Some(source.next_fetch(
                    &url.parse().unwrap(),
                    &json!({ "every_seconds": every }),
                    *now,
                ))
            };
            Vec::from_iter(
                std::iter::successors(Some(Timestamp::UNIX_EPOCH), next)
                    .skip(1)
                    .take(100),
            )
        };
        let each_minute = times("https://a.example/", 1);
        assert_eq!(each_minute[1].duration_since(each_minute[0]).as_secs(), 60);
        for every in [61, 100, 300, 1000] {
            assert!(
                times("https://a.example/", every)[..5]
                    .iter()
                    .all(|it| each_minute.contains(it))
            );
        }
        let seconds =
            (0..600).map(|page| times(&format!("https://a.example/{page}"), 60)[0].as_second());
        assert!(std::collections::HashSet::<i64>::from_iter(seconds).len() >= 58);
    }
}
