//! The task that looks, once a second, for sources that have fallen silent or have resumed.
//!
//! Each expectation's state is stored like a poll's, in one transaction with its event. So an event is made once, even
//! if the server crashes or another node becomes the leader.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcp_events::report::SourceStats;
use mcp_events::{Events, SeenChange};
use mcp_events_sources::{Expectation, Source, Vigil};
use serde_json::json;
use tower::BoxError;

use super::Shared;

const TICK: Duration = Duration::from_secs(1);
/// How long after a request its node has recorded it, at the latest.
const RECORDING: Duration = Duration::from_millis(300);
/// A longer time between two looks means that the server or its store was away.
const GAP: SignedDuration = SignedDuration::from_secs(5);
/// How often the store is told that the server is listening. Downtime is overrated by up to this much.
const HEARTBEAT: SignedDuration = SignedDuration::from_secs(10);

/// An expectation's state, as this node has it.
struct Known {
    vigil: Vigil,
    version: i64,
    saved_at: Timestamp,
}

pub(super) async fn run(shared: Arc<Shared>) {
    let mut known = HashMap::new();
    loop {
        let mut sources = Vec::from_iter(shared.by_name.read().values().cloned());
        sources.retain(|it| it.expectation.is_some() && shared.events.is_leader());
        // Whatever is not put back is read from the store the next time.
        let mut before: HashMap<String, Known> = std::mem::take(&mut known);
        if !sources.is_empty()
            && let Ok(stats) = shared.events.source_stats().await
        {
            for (source, expectation) in sources
                .iter()
                .filter_map(|it| Some((it, it.expectation.as_ref()?)))
            {
                let heard_at = stats
                    .iter()
                    .find(|it| it.name == source.name)
                    .and_then(|it| heard_at(source, it));
                match look(
                    &shared.events,
                    source,
                    expectation,
                    heard_at,
                    before.remove(&source.name),
                )
                .await
                {
                    Ok(state) => drop(known.insert(source.name.clone(), state)),
                    Err(cause) => {
                        tracing::warn!(source = source.name, %cause, "cannot check for silence")
                    }
                }
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

/// A webhook is heard when any request has its secret. A poll always gets an answer, so it is heard when it finds news.
fn heard_at(source: &Source, stats: &SourceStats) -> Option<Timestamp> {
    let time = match source.poll_config() {
        Some(_) => &stats.stored_at,
        None => &stats.heard_at,
    };
    time.as_ref()?.parse().ok()
}

/// Returns the name that an expectation's state is stored under. No source can have it, so its events do not count as
/// hearing from the source.
fn stored_name(source: &Source) -> String {
    format!("{} (expected)", source.name)
}

/// If a source is silent now, returns the time by which it was expected.
pub(super) async fn silent_since(events: &Events, source: &Source) -> Option<String> {
    source.expectation.as_ref()?;
    let stored = events
        .source(&stored_name(source))
        .seen(None)
        .await
        .ok()??;
    let vigil: Vigil = serde_json::from_str(&stored.note).ok()?;
    Some(vigil.silent_since?.to_string())
}

async fn look(
    events: &Events,
    source: &Source,
    expectation: &Expectation,
    heard_at: Option<Timestamp>,
    known: Option<Known>,
) -> Result<Known, BoxError> {
    let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond())? - RECORDING;
    let name = stored_name(source);
    let handle = events.source(&name);
    let is_back = known
        .as_ref()
        .is_none_or(|it| now.duration_since(it.vigil.listening_at) > GAP);
    let (before, version, saved_at) = match known {
        Some(known) => (Some(known.vigil), known.version, known.saved_at),
        None => {
            let stored = handle.seen(None).await?.unwrap_or_default();
            (
                serde_json::from_str(&stored.note).ok(),
                stored.version,
                Timestamp::UNIX_EPOCH,
            )
        }
    };
    let mut vigil = expectation.resume(before.clone(), now);
    if is_back {
        expectation.excuse(&mut vigil, heard_at, now);
    }
    let event = expectation.check(&mut vigil, heard_at, now);
    let is_changed = Some(&vigil) != before.as_ref();
    vigil.listening_at = now;
    if !is_changed && now.duration_since(saved_at) < HEARTBEAT {
        return Ok(Known {
            vigil,
            version,
            saved_at,
        });
    }
    let event = event.map(|it| source.silence_event(it)).transpose()?;
    let change = SeenChange::new(version, json!(vigil).to_string(), Vec::new());
    let stored = handle.publish_polled(Vec::from_iter(event), change).await?;
    stored.ok_or("another node has looked meanwhile")?;
    Ok(Known {
        vigil,
        version: version + 1,
        saved_at: now,
    })
}
