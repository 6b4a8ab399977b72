//! Checks the pages, feeds and schedules that subscribers ask for. The library decides when.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use jiff::Timestamp;
use mcp_events::{Checked, NewEvent, Visit, Watch};
use mcp_events_sources::Source;
use mcp_events_sources::watch::{self, Alarm, AlarmState, Kind, PageWatch};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::web;

/// How long a watch waits if this node's config cannot check it.
const PAUSE: Duration = Duration::from_secs(10);
/// When an alarm that has rung for the last time is due. The library looks at every watch daily anyway.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// The sources in force, by name.
pub(crate) type ByName = Arc<RwLock<HashMap<String, Arc<Source>>>>;

pub(crate) struct Watcher {
    sources: ByName,
    running_since: Timestamp,
}

impl Watcher {
    pub(crate) fn new(sources: ByName) -> Self {
        Self {
            sources,
            running_since: Timestamp::now(),
        }
    }

    fn source(&self, watch: &Watch) -> Result<(Arc<Source>, Kind), String> {
        let name = watch.name.split('.').next().unwrap_or_default();
        let source = self.sources.read().get(name).cloned();
        let found =
            source.and_then(|source| Some((source.clone(), source.watch_kind(&watch.name)?)));
        let (source, kind) = found.ok_or("this node's config does not have its source")?;
        if source
            .audience
            .as_ref()
            .is_some_and(|it| !it.contains(&watch.principal))
        {
            return Err("you are not in this source's audience".into());
        }
        Ok((source, kind))
    }

    fn ring(&self, source: &Source, watch: &Watch) -> Result<Checked, String> {
        let (alarm, now) = (Alarm::new(source, &watch.arguments)?, Timestamp::now());
        let mut state = AlarmState::deserialize(&watch.state).unwrap_or_else(|_| alarm.set(now));
        let data = alarm.ring(&mut state, source.min_every, self.running_since, now);
        Ok(Checked {
            events: Vec::from_iter(data.and_then(|data| NewEvent::new(&watch.name, &data).ok())),
            ..waiting(&state)
        })
    }
}

#[async_trait]
impl mcp_events::Watcher for Watcher {
    fn url(&self, watch: &Watch) -> Result<Option<Url>, String> {
        match self.source(watch)? {
            (source, Kind::Clock) => Alarm::new(&source, &watch.arguments).map(|_| None),
            (_, Kind::Page) => {
                PageWatch::new(&watch.arguments).and(watch::url(&watch.arguments).map(Some))
            }
            (_, Kind::Feed) => watch::url(&watch.arguments).map(Some),
        }
    }

    async fn start(&self, watch: &Watch, visit: &Visit) -> Result<Checked, String> {
        let (source, kind) = self.source(watch)?;
        if kind != Kind::Clock {
            return web::start(web::Job::new(source, kind, watch), visit).await;
        }
        let now = Timestamp::now();
        let state = Alarm::new(&source, &watch.arguments)?.set(now);
        // A subscriber who was away when its one time came is still owed the event.
        let is_owed = AlarmState::deserialize(&watch.state).is_ok_and(|it| it.next.is_some());
        if state.next < Some(now) && !is_owed {
            return Err(format!("at has passed; it is now {now:.0}"));
        }
        Ok(waiting(&state))
    }

    async fn check(&self, watches: &[Watch], visit: &Visit) -> Vec<Checked> {
        let (mut results, mut jobs) = (Vec::new(), Vec::new());
        for watch in watches {
            let result = self.source(watch).and_then(|(source, kind)| {
                if kind == Kind::Clock {
                    return self.ring(&source, watch).map(Some);
                }
                jobs.push(web::Job::new(source, kind, watch));
                Ok(None)
            });
            results.push(result);
            tokio::task::coop::consume_budget().await;
        }
        let mut fetched = web::check(jobs, visit).await.into_iter();
        let finish = |(result, watch): (Result<Option<Checked>, String>, &Watch)| {
            let checked = result.and_then(|it| {
                it.or_else(|| fetched.next())
                    .ok_or_else(|| "it could not be read".into())
            });
            checked.unwrap_or_else(|error| Checked {
                state: watch.state.clone(),
                due: SystemTime::now() + PAUSE,
                events: Vec::new(),
                error: Some(error),
            })
        };
        results.into_iter().zip(watches).map(finish).collect()
    }
}

pub(super) fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.as_millisecond().max(0) as u64)
}

fn waiting(state: &AlarmState) -> Checked {
    Checked {
        state: json!(state),
        due: state.next.map_or(SystemTime::now() + NEVER, system_time),
        events: Vec::new(),
        error: None,
    }
}
