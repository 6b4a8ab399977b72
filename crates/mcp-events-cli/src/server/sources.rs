//! `POST /sources/<name>`: taking in another service's webhooks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};
use mcp_events::{Events, NewEvent};
use parking_lot::RwLock;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts, TextEncoder};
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
    by_name: RwLock<HashMap<String, Arc<Source>>>,
    intake: Intake,
    /// By source and result. Only a configured name becomes a label.
    requests: IntCounterVec,
}

enum Reading {
    Handshake(Value),
    Events { kind: String, events: Vec<NewEvent> },
}

impl Sources {
    pub(super) fn new(events: &Events, sources: &[Source]) -> Self {
        let intake = Intake::new(LIMITS);
        let help = "Webhooks from sources: stored, ignored as a kind that no event type takes, or refused.";
        let requests = IntCounterVec::new(
            Opts::new("mcp_events_source_requests_total", help),
            &["source", "result"],
        );
        let requests = requests.expect("the names are valid");
        let this = Self(Arc::new(Shared {
            events: events.clone(),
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
    let source = source
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no source of that name"))?;
    let body = shared.intake.read(body).await?;

    let count = |result| shared.requests.with_label_values(&[name.as_str(), result]);
    let reading = body
        .parse(|body| read(&source, &headers, body))
        .inspect_err(|_| count("refused").inc())?;
    let (kind, events) = match reading {
        Reading::Handshake(answer) => return Ok(Json(answer)),
        Reading::Events { kind, events } => (kind, events),
    };
    if events.is_empty() {
        count("ignored").inc();
        let count = count("ignored").get();
        tracing::info!(source = name, kind = ?format!("{kind:.64}"), count, "no event type takes this kind, so it is ignored");
        return Ok(Json(json!({ "events": [] })));
    }
    let published = shared.events.publish_batch(events).await;
    let published = published.inspect_err(
        |cause| tracing::error!(source = name, %cause, "cannot store a source's events"),
    )?;
    count("stored").inc();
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
