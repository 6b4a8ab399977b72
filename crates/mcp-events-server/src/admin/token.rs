//! `GET /v1/token`, through which the dashboard learns what its token may do.

use axum::Json;
use http::Method;
use serde_json::{Value, json};

use super::openapi::{JSON, object, responses};
use super::{Operator, Route};
use crate::auth::Role;

pub(super) fn route() -> Route {
    Route::new(Method::GET, "/v1/token", describe, |_| {
        let answer = object(json!({ "readOnly": { "type": "boolean" } }));
        json!({
            "operationId": "describeToken",
            "summary": "Say whether the request's token is the read token",
            "responses": responses(200, JSON, answer, &[401, 403]),
        })
    })
}

async fn describe(_: Operator, role: Role) -> Json<Value> {
    Json(json!({ "readOnly": matches!(role, Role::Reader) }))
}
