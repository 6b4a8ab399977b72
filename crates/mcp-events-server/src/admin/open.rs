//! The routes that need no token.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::openapi::{self, JSON, responses};
use super::{Admin, Route};
use crate::dashboard;
use crate::problem::Problem;

const TEXT: &str = "text/plain";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            Method::GET,
            "/healthz",
            async || "ok\n",
            |_| describe("health", "Answer while the process runs", text(TEXT, &[])),
        ),
        Route::new(Method::GET, "/readyz", ready, |_| {
            describe(
                "ready",
                "Answer 200 while events can be stored and delivered",
                text(TEXT, &[503]),
            )
        }),
        Route::new(Method::GET, "/metrics", metrics, |_| {
            describe(
                "metrics",
                "Give this node's metrics, for Prometheus",
                text(TEXT, &[]),
            )
        }),
        Route::new(Method::GET, "/openapi.json", document, |_| {
            describe(
                "openapi",
                "Give this document",
                responses(200, JSON, json!({ "type": "object" }), &[]),
            )
        }),
        Route::new(Method::GET, "/", dashboard::page, |_| {
            describe(
                "dashboard",
                "Show the dashboard, which asks for the token",
                text("text/html", &[]),
            )
        }),
    ]
}

async fn ready(State(admin): State<Admin>) -> Result<&'static str, Problem> {
    admin.events.ready().await?;
    Ok("ready\n")
}

async fn metrics(State(admin): State<Admin>) -> impl IntoResponse {
    let tls = admin
        .certificates
        .map(|it| it.metrics())
        .unwrap_or_default();
    (
        [(CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        admin.events.metrics().await + &admin.sources.metrics() + &admin.auth.metrics() + &tls,
    )
}

async fn document() -> Json<Value> {
    Json(openapi::document(super::routes()))
}

fn describe(id: &str, summary: &str, responses: Value) -> Value {
    json!({ "operationId": id, "summary": summary, "security": [], "responses": responses })
}

fn text(media_type: &str, problems: &[u16]) -> Value {
    responses(200, media_type, json!({ "type": "string" }), problems)
}
