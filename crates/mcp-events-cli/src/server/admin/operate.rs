//! The operator's routes: lists, explanations, resends, revocations and erasures.

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequestParts, Path, State};
use http::StatusCode;
use http::request::Parts;
use mcp_events::report::{
    self, Attempt, DeliveryFilter, Erased, Erasure, Explanation, Page, Paging, Resent, Revocation,
    Subscription, SubscriptionFilter,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::openapi::{JSON, body, object, parameters, responses};
use super::{Admin, Operator, Route, parse};
use crate::sample::sample;
use crate::server::problem::{Problem, read_body};

const MAX_REQUEST: usize = 64 << 10;

pub(super) fn routes() -> Vec<Route> {
    const OF_LISTS: &[u16] = &[400, 401, 403, 422, 503];
    const OF_CHANGES: &[u16] = &[400, 401, 403, 413, 422, 503];
    vec![
        Route::get("/v1/event-types", event_types, |schemas| {
            json!({
                "operationId": "listEventTypes",
                "summary": "List the event types in force",
                "responses": responses(200, JSON, schemas.answer::<Page<EventType>>(), &[401, 403]),
            })
        }),
        Route::get("/v1/subscriptions", subscriptions, |schemas| {
            json!({
                "operationId": "listSubscriptions",
                "summary": "List webhook subscriptions and their health",
                "parameters": parameters::<SubscriptionFilter>(),
                "responses": responses(200, JSON, schemas.answer::<Page<Subscription>>(), OF_LISTS),
            })
        }),
        Route::get("/v1/deliveries", deliveries, |schemas| {
            json!({
                "operationId": "listDeliveries",
                "summary": "List the latest attempts, or the deliveries that were given up",
                "parameters": parameters::<DeliveryFilter>(),
                "responses": responses(200, JSON, schemas.answer::<Page<Attempt>>(), OF_LISTS),
            })
        }),
        Route::get("/v1/explanations/{eventId}", explain, |schemas| {
            let schema = json!({ "type": "string", "minLength": 1 });
            let event_id =
                json!({ "name": "eventId", "in": "path", "required": true, "schema": schema });
            let problems = [400, 401, 403, 404, 422, 503];
            json!({
                "operationId": "explain",
                "summary": "Say what became of an event, for each subscription to its type",
                "parameters": ([vec![event_id], parameters::<SubscriptionFilter>()].concat()),
                "responses": responses(200, JSON, schemas.answer::<Explanation>(), &problems),
            })
        }),
        Route::post("/v1/resends", resend, |schemas| {
            json!({
                "operationId": "resend",
                "summary": "Send given-up deliveries again",
                "requestBody": body(schemas.request::<DeliveryFilter>()),
                "responses": responses(200, JSON, schemas.answer::<Resent>(), OF_CHANGES),
            })
        }),
        Route::post("/v1/revocations", revoke, |schemas| {
            let answer = object(json!({ "ended": { "type": "integer" } }));
            json!({
                "operationId": "revoke",
                "summary": "End a principal's or a tenant's subscriptions and streams",
                "requestBody": body(schemas.request::<Revocation>()),
                "responses": responses(200, JSON, answer, OF_CHANGES),
            })
        }),
        Route::post("/v1/erasures", erase, |schemas| {
            json!({
                "operationId": "erase",
                "summary": "Erase a principal, a tenant or one event",
                "requestBody": body(schemas.request::<Erasure>()),
                "responses": responses(200, JSON, schemas.answer::<Erased>(), OF_CHANGES),
            })
        }),
    ]
}

/// A list's query string. A parameter that it does not know is an error, so no filter is silently ignored.
struct Query<Filter>(Filter, Paging);

impl<Filter: DeserializeOwned> FromRequestParts<Admin> for Query<Filter> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &Admin) -> Result<Self, Problem> {
        let (mut filter, mut paging) = (Map::new(), Paging::default());
        for (name, value) in
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
        {
            let is_repeated = match name.as_str() {
                "limit" => paging.limit.replace(value.parse().unwrap_or(0)).is_some(),
                "after" => paging.after.replace(value).is_some(),
                _ => filter.insert(name.clone(), value.into()).is_some(),
            };
            if is_repeated {
                return Err(Problem::malformed(format!("{name:.64} is given twice")));
            }
        }
        Ok(Self(
            serde_path_to_error::deserialize(filter).map_err(Problem::malformed)?,
            paging,
        ))
    }
}

/// An event type that is in force.
#[derive(Serialize, JsonSchema)]
struct EventType {
    #[serde(flatten)]
    event_type: report::EventType,
    /// Data made from the payload schema, to try the event type with.
    example: Value,
}

async fn event_types(_: Operator, State(admin): State<Admin>) -> Json<Value> {
    let with_example = |event_type: report::EventType| EventType {
        example: sample(&event_type.payload_schema),
        event_type,
    };
    Json(
        json!({ "items": Vec::from_iter(admin.events.event_types().into_iter().map(with_example)), "next": null }),
    )
}

async fn subscriptions(
    _: Operator,
    State(admin): State<Admin>,
    Query(filter, paging): Query<SubscriptionFilter>,
) -> Result<Json<Page<Subscription>>, Problem> {
    Ok(Json(admin.events.subscriptions(&filter, &paging).await?))
}

async fn deliveries(
    _: Operator,
    State(admin): State<Admin>,
    Query(filter, paging): Query<DeliveryFilter>,
) -> Result<Json<Page<Attempt>>, Problem> {
    Ok(Json(admin.events.deliveries(&filter, &paging).await?))
}

async fn explain(
    _: Operator,
    State(admin): State<Admin>,
    event_id: Result<Path<String>, PathRejection>,
    Query(filter, paging): Query<SubscriptionFilter>,
) -> Result<Json<Explanation>, Problem> {
    let explanation = admin
        .events
        .explain(&event_id.map_err(Problem::malformed)?, &filter, &paging)
        .await?;
    let detail = "no such event is kept: either it was never accepted, or retention has removed it and its records";
    explanation
        .map(Json)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, detail))
}

async fn resend(
    _: Operator,
    State(admin): State<Admin>,
    body: Body,
) -> Result<Json<Resent>, Problem> {
    Ok(Json(
        admin
            .events
            .resend(&parse(&read_body(body, MAX_REQUEST).await?)?)
            .await?,
    ))
}

async fn revoke(
    _: Operator,
    State(admin): State<Admin>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let revocation: Revocation = parse(&read_body(body, MAX_REQUEST).await?)?;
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
    let erasure = parse(&read_body(body, MAX_REQUEST).await?)?;
    Ok(Json(admin.events.erase(&erasure).await?))
}
