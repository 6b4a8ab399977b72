//! An HTTP endpoint that receives webhooks, and checks each request with the library's strict [`Receiver`].

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use mcp_events::webhook::{MAX_BODY, Received, Receiver, Refusal, Secret};
use mcp_events_util::json::one_line;
use mcp_events_util::net::{self, BodyError};
use mcp_events_util::terminal::plain;
use serde_json::json;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8787";

pub struct Callback {
    pub secret: Secret,
    /// Whether to answer every challenge wrongly, to test how a server handles a failed verification.
    pub wrong_echo: bool,
}

impl Callback {
    /// Builds the router that receives webhooks at any path.
    ///
    /// `handle` is called for each accepted request before the request is answered, and is given the body on one line.
    /// If `handle` returns false, the request is answered with 503, so that the server sends the message again.
    pub fn router(
        self,
        handle: impl Fn(&Received, String) -> bool + Clone + Send + Sync + 'static,
    ) -> Router {
        let receiver = Arc::new(Receiver::new(self.secret));
        Router::new().fallback(axum::routing::post(
            async move |headers: HeaderMap, body: Body| {
                let body = match net::read_body(body, MAX_BODY).await {
                    Ok(body) => body,
                    Err(BodyError::TooLarge) => return refuse(&Refusal::TooLarge),
                    Err(BodyError::Incomplete) => return StatusCode::BAD_REQUEST.into_response(),
                };
                let handling = match receiver.begin(&headers, &body, SystemTime::now()) {
                    Ok(handling) => handling,
                    Err(refusal) => return refuse(&refusal),
                };
                // The body is kept as text, because parsing and serializing it again could round a number.
                let line = plain(&one_line(&String::from_utf8_lossy(&body)));
                if !handle(handling.received(), line) {
                    return StatusCode::SERVICE_UNAVAILABLE.into_response();
                }
                match handling.finish() {
                    Received::Challenge(_) if self.wrong_echo => {
                        Json(json!({ "challenge": "wrong" })).into_response()
                    }
                    Received::Challenge(echo) => Json(echo).into_response(),
                    Received::Message(_) | Received::Duplicate => Json(json!({})).into_response(),
                }
            },
        ))
    }
}

fn refuse(refusal: &Refusal) -> Response {
    tracing::warn!(
        "refused a request with {}: {refusal}",
        refusal.status().as_u16()
    );
    (
        refusal.status(),
        Json(json!({ "error": refusal.to_string() })),
    )
        .into_response()
}
