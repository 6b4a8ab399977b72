//! `POST /sources/<name>`: receives another service's webhooks.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};
use mcp_events::report::RefusalKind;
use mcp_events_sources::Rejection;
use serde::Deserialize;
use serde_json::Value;

use super::Sources;
use crate::intake::Limits;
use crate::problem::Problem;

/// The limits on the bodies of webhooks. The size is GitHub's own cap. The other providers state none, and send far
/// less. The wait is short because GitHub waits only ten seconds for an answer, and does not retry by itself.
pub(super) const LIMITS: Limits = Limits {
    size: 25 << 20,
    wait: Duration::from_secs(8),
    stall: Duration::from_secs(1),
};

/// The longest unknown name that a refusal quotes, in bytes. A longer one may be a secret that was put in its place.
const MAX_SHOWN_NAME: usize = 20;

#[derive(Deserialize)]
pub(crate) struct Address {
    name: String,
    /// What follows the name: a connection's id, a secret, or both.
    #[serde(default)]
    rest: String,
}

pub(crate) async fn receive(
    State(sources): State<Sources>,
    Path(Address { name, rest }): Path<Address>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let shared = &sources.0;
    let Some(source) = sources.get(&name) else {
        let shown = if name.len() <= MAX_SHOWN_NAME {
            &name
        } else {
            "…"
        };
        let cause = format!("there is no source named {shown:?}");
        shared.events.record_refusal(RefusalKind::Source, &cause);
        return Err(Problem::new(StatusCode::NOT_FOUND, cause));
    };
    let count_refusal = || shared.metrics.request(&name, "refused");
    let endpoint = source.endpoint(&shared.events, &rest).await;
    let endpoint = endpoint.inspect_err(|_| count_refusal())?;
    let read = async {
        let request = endpoint.accept(&headers)?;
        let body = shared.intake.read(body, endpoint.tenant()).await?;
        Ok::<_, Problem>((body.parse(|body| request.read(body))?, body))
    };
    // The body counts against the budget until its events are stored.
    let (reading, _held) = read.await.inspect_err(|problem| {
        count_refusal();
        endpoint.record_refusal(problem.detail());
    })?;
    let receipt = endpoint.store(reading).await?;
    if let Some(outcome) = receipt.outcome {
        shared.metrics.request(&name, outcome);
    }
    Ok(Json(receipt.body))
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.status, rejection.cause)
    }
}
