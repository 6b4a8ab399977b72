//! The operator's routes that change something: resends, revocations and erasures.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use http::Method;
use mcp_events::report::{DeliveryFilter, Erased, Erasure, Resent, Revocation};
use serde_json::{Value, json};

use super::openapi::{JSON, body, object, responses};
use super::{Admin, Operator, Route, request};
use crate::problem::Problem;

pub(super) fn routes() -> Vec<Route> {
    const OF_CHANGES: &[u16] = &[400, 401, 403, 413, 422, 503];
    vec![
        Route::new(Method::POST, "/v1/resends", resend, |schemas| {
            json!({
                "operationId": "resend",
                "summary": "Send given-up deliveries again",
                "requestBody": body(schemas.request::<DeliveryFilter>()),
                "responses": responses(200, JSON, schemas.answer::<Resent>(), OF_CHANGES),
            })
        }),
        Route::new(Method::POST, "/v1/revocations", revoke, |schemas| {
            let answer = object(json!({ "ended": { "type": "integer" } }));
            json!({
                "operationId": "revoke",
                "summary": "End a principal's or a tenant's subscriptions, streams and pollers",
                "requestBody": body(schemas.request::<Revocation>()),
                "responses": responses(200, JSON, answer, OF_CHANGES),
            })
        }),
        Route::new(Method::POST, "/v1/erasures", erase, |schemas| {
            json!({
                "operationId": "erase",
                "summary": "Erase a principal, a tenant or one event",
                "requestBody": body(schemas.request::<Erasure>()),
                "responses": responses(200, JSON, schemas.answer::<Erased>(), OF_CHANGES),
            })
        }),
    ]
}

async fn resend(
    _: Operator,
    State(admin): State<Admin>,
    body: Body,
) -> Result<Json<Resent>, Problem> {
    Ok(Json(admin.events.resend(&request(body).await?).await?))
}

async fn revoke(
    _: Operator,
    State(admin): State<Admin>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let revocation: Revocation = request(body).await?;
    if revocation.principal.is_none() && revocation.tenant.is_none() {
        return Err(Problem::malformed("it needs a principal or a tenant"));
    }
    let ended = admin.events.revoke_matching(&revocation).await?;
    Ok(Json(json!({ "ended": ended })))
}

async fn erase(
    _: Operator,
    State(admin): State<Admin>,
    body: Body,
) -> Result<Json<Erased>, Problem> {
    let erasure = request(body).await?;
    Ok(Json(admin.events.erase(&erasure).await?))
}
