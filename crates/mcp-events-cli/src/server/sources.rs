//! `POST /sources/<name>`: taking in another service's webhooks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};
use mcp_events::host::Host;
use mcp_events::report::RefusalKind;
use mcp_events::{Events, NewEvent, OperationError};
use parking_lot::RwLock;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts, TextEncoder};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::intake::{Intake, Limits};
use super::problem::Problem;
use crate::source::Source;

/// The size is GitHub's own cap. Slack and Stripe state none, and send far less. GitHub waits ten seconds for
/// an answer, and does not send again by itself.
const LIMITS: Limits = Limits {
    size: 25 << 20,
    wait: Duration::from_secs(8),
    stall: Duration::from_secs(1),
};

#[derive(Clone)]
pub(super) struct Sources(Arc<Shared>);

struct Shared {
    events: Events,
    host: Host,
    /// Where providers reach the public listener.
    base_url: String,
    by_name: RwLock<HashMap<String, Arc<Source>>>,
    intake: Intake,
    /// By source and result. Only a configured name becomes a label.
    requests: IntCounterVec,
}

/// A source, and what it has sent.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Source")]
pub(super) struct SourceStatus {
    /// Its name.
    name: String,
    /// Its provider.
    provider: String,
    /// Where the provider is to send.
    url: String,
    /// What to paste where. It holds no secret.
    setup: Vec<String>,
    /// The event types that it brings.
    event_types: Vec<String>,
    /// The latest request that had its secret.
    heard_at: Option<String>,
    /// The latest that made an event.
    stored_at: Option<String>,
    /// The events that it has made, less duplicates.
    stored: u64,
    /// The bodies that no event type took.
    ignored: u64,
    /// The requests that were refused.
    refused: u64,
}

enum Reading {
    Handshake(Value),
    Events { kind: String, events: Vec<NewEvent> },
}

impl Sources {
    pub(super) fn new(events: &Events, sources: &[Source], base_url: &str) -> Self {
        let intake = Intake::new(LIMITS);
        let help = "Webhooks from sources: stored, ignored as a kind that no event type takes, or refused.";
        let requests = IntCounterVec::new(
            Opts::new("mcp_events_source_requests_total", help),
            &["source", "result"],
        );
        let requests = requests.expect("the names are valid");
        let this = Self(Arc::new(Shared {
            events: events.clone(),
            host: Host::new(events),
            base_url: base_url.into(),
            by_name: RwLock::default(),
            intake,
            requests,
        }));
        this.set(sources);
        this
    }

    pub(super) fn metrics(&self) -> String {
        TextEncoder
            .encode_to_string(&self.0.requests.collect())
            .unwrap_or_default()
    }

    /// By name.
    pub(super) async fn statuses(&self) -> Result<Vec<SourceStatus>, OperationError> {
        let counts = self.0.host.source_counts().await?;
        let mut sources = Vec::from_iter(self.0.by_name.read().values().cloned());
        sources.sort_by(|one, other| one.name.cmp(&other.name));
        let status = |source: &Arc<Source>| {
            let counts = counts.iter().find(|it| it.name == source.name);
            let counts = counts.cloned().unwrap_or_default();
            let url = format!("{}/sources/{}", self.0.base_url, source.name);
            SourceStatus {
                name: source.name.clone(),
                provider: json!(source.provider).as_str().unwrap_or_default().into(),
                setup: source
                    .provider
                    .catalog()
                    .setup
                    .iter()
                    .map(|step| {
                        step.replace("{url}", &url)
                            .replace("{secret}", "the source's secret")
                    })
                    .collect(),
                url,
                event_types: source
                    .mappings
                    .iter()
                    .map(|it| format!("{}.{}", source.name, it.name))
                    .collect(),
                heard_at: counts.heard_at,
                stored_at: counts.stored_at,
                stored: counts.stored,
                ignored: counts.ignored,
                refused: counts.refused,
            }
        };
        Ok(sources.iter().map(status).collect())
    }

    pub(super) fn set(&self, sources: &[Source]) {
        *self.0.by_name.write() = sources
            .iter()
            .map(|source| (source.name.clone(), Arc::new(source.clone())))
            .collect();
    }
}

pub(super) async fn receive(
    State(Sources(shared)): State<Sources>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let source = shared.by_name.read().get(&name).cloned();
    let Some(source) = source else {
        let cause = "there is no source of that name";
        shared.host.refused(RefusalKind::Source, cause);
        return Err(Problem::new(StatusCode::NOT_FOUND, cause));
    };
    let count = |result| shared.requests.with_label_values(&[name.as_str(), result]);
    let refuse = |problem: &Problem| {
        count("refused").inc();
        shared
            .host
            .source_refused(&name, RefusalKind::Source, problem.detail());
    };
    let body = shared.intake.read(body).await.inspect_err(refuse)?;
    let reading = body
        .parse(|body| read(&source, &headers, body))
        .inspect_err(refuse)?;
    shared.host.source_heard(&name, 0);
    let (kind, events) = match reading {
        Reading::Handshake(answer) => return Ok(Json(answer)),
        Reading::Events { kind, events } => (kind, events),
    };
    if events.is_empty() {
        count("ignored").inc();
        let count = count("ignored").get();
        tracing::info!(source = name, kind = ?format!("{kind:.64}"), count, "no event type takes this kind, so it is ignored");
        let cause = format!(
            "no event type takes this body, of the kind {:?}",
            format!("{kind:.64}")
        );
        shared
            .host
            .source_refused(&name, RefusalKind::Ignored, &cause);
        return Ok(Json(json!({ "events": [] })));
    }
    let published = shared.events.publish_batch(events).await;
    let published = published.inspect_err(
        |cause| tracing::error!(source = name, %cause, "cannot store a source's events"),
    )?;
    count("stored").inc();
    shared
        .host
        .source_heard(&name, published.iter().filter(|it| !it.duplicate).count());
    Ok(Json(json!({ "events": published })))
}

fn read(source: &Source, headers: &HeaderMap, body: &[u8]) -> Result<Reading, Problem> {
    let provider = source.provider;
    provider
        .verify(
            &source.secret,
            headers,
            body,
            jiff::Timestamp::now().as_second(),
        )
        .map_err(|fault| {
            tracing::warn!(source = source.name, "refused a request: {fault}");
            Problem::new(
                StatusCode::UNAUTHORIZED,
                format!("the request is refused: {fault}"),
            )
        })?;
    let json = provider
        .json(body)
        .ok_or_else(|| Problem::malformed("the body is not UTF-8"))?;
    let not_json = |error| Problem::malformed(format!("the body is not JSON: {error}"));
    let body: Value = serde_json::from_str(&json).map_err(not_json)?;
    if let Some(answer) = provider.handshake(headers, &body) {
        return Ok(Reading::Handshake(answer));
    }
    let webhook = provider.identify(headers, &body);
    Ok(Reading::Events {
        events: source.events(&webhook, &json, body).map_err(not_json)?,
        kind: webhook.kind,
    })
}
