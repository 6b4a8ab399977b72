//! The operator's routes that only read: lists and explanations.

use std::collections::HashMap;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use http::{Method, StatusCode};
use mcp_events::report::{
    self, Attempt, DeliveryFilter, EventFilter, EventPage, Explanation, ExplanationFilter, Page,
    Refusal, RefusalFilter, Resendable, Subscription, SubscriptionFilter, UsageFilter, UsagePage,
};
use mcp_events_util::sample;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::openapi::{JSON, in_path, parameters, responses};
use super::query::Query;
use super::{Admin, Operator, Route};
use crate::auth::{Role, SignInRule};
use crate::problem::Problem;
use crate::sources::SourceStatus;

pub(super) fn routes() -> Vec<Route> {
    const OF_LISTS: &[u16] = &[400, 401, 403, 422, 503];
    vec![
        Route::new(Method::GET, "/v1/events", events, |schemas| {
            json!({
                "operationId": "listEvents",
                "summary": "List the stored events, by time, type, tenant and text",
                "parameters": parameters::<EventFilter>(),
                "responses": responses(200, JSON, schemas.answer::<EventPage>(), OF_LISTS),
            })
        }),
        Route::new(Method::GET, "/v1/event-types", event_types, |schemas| {
            json!({
                "operationId": "listEventTypes",
                "summary": "List the event types in force",
                "responses": responses(200, JSON, schemas.answer::<EventTypePage>(), &[401]),
            })
        }),
        Route::new(Method::GET, "/v1/subscriptions", subscriptions, |schemas| {
            json!({
                "operationId": "listSubscriptions",
                "summary": "List webhook subscriptions with their health, and streams and pollers",
                "parameters": parameters::<SubscriptionFilter>(),
                "responses": responses(200, JSON, schemas.answer::<Page<Subscription>>(), OF_LISTS),
            })
        }),
        Route::new(Method::GET, "/v1/deliveries", deliveries, |schemas| {
            json!({
                "operationId": "listDeliveries",
                "summary": "List the latest attempts, or the deliveries that were given up",
                "parameters": parameters::<DeliveryFilter>(),
                "responses": responses(200, JSON, schemas.answer::<Page<Attempt>>(), OF_LISTS),
            })
        }),
        Route::new(
            Method::GET,
            "/v1/explanations/{eventId}",
            explain,
            |schemas| {
                let problems = [400, 401, 403, 404, 422, 503];
                json!({
                    "operationId": "explain",
                    "summary": "Say what became of an event, for each subscription to its type",
                    "parameters": ([vec![in_path("eventId")], parameters::<ExplanationFilter>()].concat()),
                    "responses": responses(200, JSON, schemas.answer::<Explanation>(), &problems),
                })
            },
        ),
        Route::new(Method::GET, "/v1/refusals", refusals, |schemas| {
            json!({
                "operationId": "listRefusals",
                "summary": "List what never became an event or a subscription",
                "parameters": parameters::<RefusalFilter>(),
                "responses": responses(200, JSON, schemas.answer::<Page<Refusal>>(), OF_LISTS),
            })
        }),
        Route::new(Method::GET, "/v1/sources", sources, |schemas| {
            json!({
                "operationId": "listSources",
                "summary": "List the sources, with how to set each up and what it has sent",
                "responses": responses(200, JSON, schemas.answer::<Page<SourceStatus>>(), &[401, 403, 503]),
            })
        }),
        Route::new(Method::GET, "/v1/usage", usage, |schemas| {
            let mut parameters = parameters::<UsageFilter>();
            for limit in parameters.iter_mut().filter(|it| it["name"] == "limit") {
                limit["description"] =
                    "The most rows to give. Without it, a page has up to 100,000.".into();
            }
            json!({
                "operationId": "listUsage",
                "summary": "List each tenant's events, deliveries and failures, by UTC day",
                "parameters": parameters,
                "responses": responses(200, JSON, schemas.answer::<UsagePage>(), OF_LISTS),
            })
        }),
        Route::new(Method::GET, "/v1/resends", resendable, |schemas| {
            let mut parameters = parameters::<DeliveryFilter>();
            parameters.retain(|it| {
                !["limit", "after", "redact"]
                    .map(Value::from)
                    .contains(&it["name"])
            });
            json!({
                "operationId": "countResendable",
                "summary": "Count what a resend with this filter would find, and send nothing",
                "parameters": parameters,
                "responses": responses(200, JSON, schemas.answer::<Resendable>(), OF_LISTS),
            })
        }),
    ]
}

async fn events(
    _: Operator,
    State(admin): State<Admin>,
    Query(filter, paging): Query<EventFilter>,
) -> Result<Json<EventPage>, Problem> {
    Ok(Json(admin.events.events(&filter, &paging).await?))
}

/// An event type that is in force.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EventType {
    #[serde(flatten)]
    event_type: report::EventType,
    /// The source that brings it.
    source: Option<String>,
    /// Realistic data, to try the event type with.
    example: Value,
    /// For a source's type, the body that the example is made from.
    example_record: Option<Value>,
    /// The principals that its source limits events to.
    audience: Option<Vec<String>>,
    /// Whether its source takes direct messages and confidential items.
    include_private: bool,
}

/// The event types in force. They are always on one page.
#[derive(Serialize, JsonSchema)]
struct EventTypePage {
    /// The items.
    items: Vec<EventType>,
    /// Always null.
    next: Option<String>,
    /// Who can sign in with OAuth to see them. Null if there is no issuer, and for the publish token.
    oauth: Option<SignInRule>,
}

async fn event_types(role: Role, State(admin): State<Admin>) -> Json<EventTypePage> {
    let mut of_sources = HashMap::new();
    for source in admin.sources.all() {
        for example in source.examples() {
            of_sources.insert(example.event_type.clone(), (source.clone(), example));
        }
    }
    let with_example = |event_type: report::EventType| match of_sources.remove(&event_type.name) {
        Some((source, example)) => EventType {
            event_type,
            source: Some(source.name.clone()),
            example: example.data,
            example_record: Some(example.record),
            audience: source.audience.clone(),
            include_private: source.includes_private(),
        },
        None => EventType {
            example: sample::realistic(&event_type.payload_schema),
            event_type,
            source: None,
            example_record: None,
            audience: None,
            include_private: false,
        },
    };
    Json(EventTypePage {
        items: admin
            .events
            .event_types()
            .into_iter()
            .map(with_example)
            .collect(),
        next: None,
        oauth: admin
            .auth
            .sign_in_rule()
            .filter(|_| !matches!(role, Role::Publisher)),
    })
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
    Query(filter, paging): Query<ExplanationFilter>,
) -> Result<Json<Explanation>, Problem> {
    let explanation = admin
        .events
        .explanation(&event_id.map_err(Problem::malformed)?, &filter, &paging)
        .await?;
    let detail = "no such event is kept: either it was never accepted (the refusals may say why), or an erasure or retention has removed it";
    explanation
        .map(Json)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, detail))
}

async fn refusals(
    _: Operator,
    State(admin): State<Admin>,
    Query(filter, paging): Query<RefusalFilter>,
) -> Result<Json<Page<Refusal>>, Problem> {
    Ok(Json(admin.events.refusals(&filter, &paging).await?))
}

async fn sources(_: Operator, State(admin): State<Admin>) -> Result<Json<Value>, Problem> {
    let items = admin.sources.statuses().await?;
    Ok(Json(json!({ "items": items, "next": null })))
}

async fn usage(
    _: Operator,
    State(admin): State<Admin>,
    Query(filter, paging): Query<UsageFilter>,
) -> Result<Json<UsagePage>, Problem> {
    Ok(Json(admin.events.usage(&filter, &paging).await?))
}

async fn resendable(
    _: Operator,
    State(admin): State<Admin>,
    Query(filter, _): Query<DeliveryFilter>,
) -> Result<Json<Resendable>, Problem> {
    Ok(Json(admin.events.resendable(&filter).await?))
}
