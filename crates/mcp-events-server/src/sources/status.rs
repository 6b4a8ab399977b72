//! The status of each source, for `GET /v1/sources`.

use mcp_events::OperationError;
use mcp_events::report::Watch;
use mcp_events_sources::PollConfig;
use schemars::JsonSchema;
use serde::Serialize;

use super::Sources;

const LISTED_WATCHES: usize = 50;

/// A source, and what it has sent.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Source")]
pub(crate) struct SourceStatus {
    /// Its name.
    name: String,
    /// Its provider.
    provider: String,
    /// Where the provider is to send. Null unless it takes webhooks at a URL of its own.
    url: Option<String>,
    /// If it has connections, how many. Otherwise null.
    connections: Option<u64>,
    /// What to paste where. It holds no secret.
    setup: Vec<String>,
    /// If it is polled, what is asked and how often.
    polls: Option<String>,
    /// When the last poll or catch-up ended.
    polled_at: Option<String>,
    /// Why the last poll or catch-up failed.
    poll_error: Option<String>,
    /// The event types that it brings.
    event_types: Vec<String>,
    /// The latest request that had its secret, or the latest poll that worked.
    heard_at: Option<String>,
    /// The latest that made an event.
    stored_at: Option<String>,
    /// The events that it has made, less duplicates.
    stored: u64,
    /// The bodies that no event type took.
    ignored: u64,
    /// The requests and items that were refused.
    refused: u64,
    /// When it expects to hear, if it says.
    expects: Option<String>,
    /// If it is silent now, the time by which it was expected.
    silent_since: Option<String>,
    /// With `web` or `clock`: how many pages, feeds or schedules are watched now. Otherwise null.
    watch_count: Option<u64>,
    /// Up to 50 of those for each event type, with the failing ones first.
    watches: Vec<Watch>,
}

impl Sources {
    /// Returns the status of each source, sorted by name.
    pub(crate) async fn statuses(&self) -> Result<Vec<SourceStatus>, OperationError> {
        let counts = self.0.events.source_stats().await?;
        let mut statuses = Vec::new();
        for source in self.all() {
            let counts = counts.iter().find(|it| it.name == source.name);
            let counts = counts.cloned().unwrap_or_default();
            let (mut url, mut connections) = (self.url(&source.name), None);
            if source.has_connections() {
                url = "the connection's URL".into();
                connections = Some(
                    self.0
                        .events
                        .source(&source.name)
                        .connection_count()
                        .await?,
                );
            }
            let secret = connections.map_or("the source's secret", |_| "the connection's secret");
            let polls = source.poll_config().map(PollConfig::describe);
            let is_polled = super::poller::polled(&source).is_some();
            let (mut watch_count, mut watches) = (None, Vec::new());
            for name in source
                .event_type_names()
                .filter(|it| source.watch_kind(it).is_some())
            {
                let (count, some) = self.0.events.watches(&name, LISTED_WATCHES).await?;
                *watch_count.get_or_insert(0) += count;
                watches.extend(some);
            }
            watches.sort_by_key(|it| it.error.is_none());
            statuses.push(SourceStatus {
                name: source.name.clone(),
                provider: source.provider.to_string(),
                setup: source.setup_steps(&url, secret),
                url: source.takes_webhooks().then_some(url),
                polled_at: counts.polled_at.filter(|_| is_polled),
                poll_error: counts.poll_error.filter(|_| is_polled),
                polls,
                connections,
                event_types: source.event_type_names().collect(),
                heard_at: counts.heard_at,
                stored_at: counts.stored_at,
                stored: counts.stored,
                ignored: counts.ignored,
                refused: counts.refused,
                expects: source.expectation.as_ref().map(|it| it.description.clone()),
                silent_since: super::silence::silent_since(&self.0.events, &source).await,
                watch_count,
                watches,
            });
        }
        Ok(statuses)
    }
}
