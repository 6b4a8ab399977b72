//! `POST /sources/<name>`: taking in another service's webhooks.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use mcp_events::report::RefusalKind;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, Sources};
use crate::server::intake::{Held, Limits};
use crate::server::problem::Problem;
use crate::source::webhook::{self, Reading, Unreadable};
use crate::source::{Arrival, Proof, Source};

/// The size is GitHub's own cap. The others state none, and send far less. GitHub waits ten seconds for
/// an answer, and does not send again by itself.
pub(super) const LIMITS: Limits = Limits {
    size: 25 << 20,
    wait: Duration::from_secs(8),
    stall: Duration::from_secs(1),
};

#[derive(Deserialize)]
pub(in crate::server) struct Address {
    name: String,
    secret: Option<String>,
}

pub(in crate::server) async fn receive(
    State(Sources(shared)): State<Sources>,
    Path(Address { name, secret }): Path<Address>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let source = shared.by_name.read().get(&name).cloned();
    let Some(source) = source else {
        let cause = "there is no source of that name";
        shared.host.refused(RefusalKind::Source, cause);
        return Err(Problem::new(StatusCode::NOT_FOUND, cause));
    };
    let read = read(&shared, &source, secret.as_deref(), &headers, body).await;
    // The body counts against the budget until its events are stored.
    let (reading, _held) = read.inspect_err(|problem| {
        shared.metrics.request(&name, "refused");
        shared
            .host
            .source_refused(&name, RefusalKind::Source, problem.detail());
    })?;
    shared.host.source_heard(&name, 0);
    if let Some(answer) = reading.handshake {
        return Ok(Json(answer));
    }
    for cause in &reading.bad_items {
        shared
            .host
            .source_refused(&name, RefusalKind::Source, cause);
    }
    for cause in &reading.ignored {
        shared
            .host
            .source_refused(&name, RefusalKind::Ignored, cause);
    }
    for cause in &reading.held_back {
        tracing::warn!(source = name, "{cause}");
        shared
            .host
            .held_back(&name, source.tenant.as_deref(), cause);
    }
    if reading.events.is_empty() && !reading.held_back.is_empty() {
        shared.metrics.request(&name, "held_back");
        return Ok(Json(json!({ "events": [] })));
    }
    if reading.events.is_empty() {
        let count = shared.metrics.request(&name, "ignored");
        let cause = reading.ignored.iter().chain(&reading.bad_items).next();
        tracing::info!(
            source = name,
            count,
            "ignored a request: {}",
            cause.map_or("its list is empty", |it| it)
        );
        return Ok(Json(json!({ "events": [] })));
    }
    let published = shared.host.publish(&name, reading.events, None).await;
    let published = published.map_err(|cause| {
        tracing::error!(source = name, %cause, "cannot store a source's events");
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    })?;
    shared.metrics.request(&name, "stored");
    Ok(Json(json!({ "events": published })))
}

async fn read<'a>(
    shared: &'a Shared,
    source: &Source,
    in_path: Option<&str>,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Reading, Held<'a>), Problem> {
    let not_found = |cause| Err(Problem::new(StatusCode::NOT_FOUND, cause));
    let verifier = match &source.arrival {
        Arrival::Webhook(verifier) if verifier.takes_token || in_path.is_none() => verifier,
        Arrival::Webhook(_) => return not_found("this source's URL ends with its name"),
        Arrival::Poll(_) => return not_found("this source is polled, and takes no webhooks"),
    };
    let unproven = |fault: String| {
        tracing::warn!(source = source.name, "refused a request: {fault}");
        Problem::new(StatusCode::UNAUTHORIZED, fault)
    };
    let proof = verifier.check_head(headers, in_path).map_err(unproven)?;
    let body = shared.intake.read(body).await?;
    let reading = body.parse(|body| {
        if proof == Proof::NeedsSignature {
            verifier
                .check_signature(headers, body, Timestamp::now())
                .map_err(unproven)?;
        }
        webhook::read(source, headers, body).map_err(|cause| match cause {
            Unreadable::TooManyItems => Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause),
            Unreadable::NotText | Unreadable::NotJson(_) => Problem::malformed(cause),
        })
    })?;
    Ok((reading, body))
}
