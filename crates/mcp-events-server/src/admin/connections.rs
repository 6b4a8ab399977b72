//! The routes that make, list, change and remove the tenants' connections to a source.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use http::{Method, StatusCode};
use mcp_events::report::{self, ConnectionFilter, Page};
use mcp_events_sources::{NewConnection, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::openapi::{JSON, body, in_path, parameters, responses};
use super::query::Query;
use super::{Admin, Operator, Route, request};
use crate::problem::Problem;

const ALL: &str = "/v1/sources/{name}/connections";
const ONE: &str = "/v1/sources/{name}/connections/{id}";
const GRACE_SECONDS: u32 = 24 * 3600;

pub(super) fn routes() -> Vec<Route> {
    const PROBLEMS: &[u16] = &[400, 401, 403, 404, 413, 422, 503];
    vec![
        Route::new(Method::POST, ALL, create, |schemas| {
            json!({
                "operationId": "createConnection",
                "summary": "Give a tenant its own URL and secret for a source",
                "parameters": [in_path("name")],
                "requestBody": body(schemas.request::<ConnectionRequest>()),
                "responses": responses(201, JSON, schemas.answer::<ConnectionSecret>(), PROBLEMS),
            })
        }),
        Route::new(Method::GET, ALL, list, |schemas| {
            json!({
                "operationId": "listConnections",
                "summary": "List a source's connections, without their secrets",
                "parameters": ([vec![in_path("name")], parameters::<ConnectionFilter>()].concat()),
                "responses": responses(200, JSON, schemas.answer::<ConnectionPage>(), PROBLEMS),
            })
        }),
        Route::new(Method::PATCH, ONE, change_secret, |schemas| {
            json!({
                "operationId": "changeConnectionSecret",
                "summary": "Change a connection's secret",
                "parameters": of_one(),
                "requestBody": body(schemas.request::<SecretChange>()),
                "responses": responses(200, JSON, schemas.answer::<ConnectionSecret>(), PROBLEMS),
            })
        }),
        Route::new(Method::DELETE, ONE, remove, |_| {
            let mut responses = responses(204, JSON, Value::Null, PROBLEMS);
            responses["204"] = json!({ "description": "Done." });
            json!({
                "operationId": "deleteConnection",
                "summary": "Remove a connection, and keep its events",
                "parameters": of_one(),
                "responses": responses,
            })
        }),
    ]
}

/// Returns the parameters of a route that names one connection.
fn of_one() -> Value {
    let description = "Answers 404 unless the connection is this tenant's. Give it with an id that came from a customer.";
    let tenant = json!({ "name": "tenant", "in": "query", "description": description, "schema": { "type": "string" } });
    json!([in_path("name"), in_path("id"), tenant])
}

/// A connection to make.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConnectionRequest {
    /// The tenant that its events belong to.
    tenant: TenantName,
    /// The secret of its webhooks. Without it, one is made.
    secret: Option<String>,
}

/// A tenant. A number is the same tenant as its digits.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a string or a whole number")]
#[schemars(inline)]
enum TenantName {
    Text(String),
    Number(i64),
}

/// A new secret for a connection.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SecretChange {
    /// The new secret. Without it, one is made.
    secret: Option<String>,
    /// How long the earlier secret goes on working. The default is 86400, which is a day. Give 0 if it has leaked.
    grace_seconds: Option<u32>,
}

/// A connection with its secret, which is shown only this once.
#[derive(Serialize, JsonSchema)]
struct ConnectionSecret {
    /// Its id.
    id: String,
    /// Where the provider is to send.
    url: String,
    /// The secret of its webhooks.
    secret: String,
}

/// A connection, and what has come through it.
#[derive(Serialize, JsonSchema)]
struct Connection {
    #[serde(flatten)]
    connection: report::Connection,
    /// Where the provider is to send.
    url: String,
}

/// A part of a source's connections, newest first.
#[derive(Serialize, JsonSchema)]
struct ConnectionPage {
    /// The items.
    items: Vec<Connection>,
    /// What to pass as `after` for more. Null on the last page.
    next: Option<String>,
}

async fn create(
    _: Operator,
    State(admin): State<Admin>,
    path: Result<Path<String>, PathRejection>,
    body: Body,
) -> Result<(StatusCode, Json<ConnectionSecret>), Problem> {
    let source = admin.connected_source(&path.map_err(Problem::malformed)?)?;
    let ConnectionRequest { tenant, secret } = request(body).await?;
    let tenant = match tenant {
        TenantName::Text(text) => text,
        TenantName::Number(number) => number.to_string(),
    };
    let made = source
        .connect(&admin.events, &tenant, secret.as_deref())
        .await?;
    Ok((StatusCode::CREATED, admin.with_secret(&source, made)))
}

async fn list(
    _: Operator,
    State(admin): State<Admin>,
    path: Result<Path<String>, PathRejection>,
    Query(filter, paging): Query<ConnectionFilter>,
) -> Result<Json<ConnectionPage>, Problem> {
    let source = admin.connected_source(&path.map_err(Problem::malformed)?)?;
    let handle = admin.events.source(&source.name);
    let Page { items, next, .. } = handle.connections(&filter, &paging).await?;
    let with_url = |connection: report::Connection| Connection {
        url: admin.connection_url(&source, &connection.id),
        connection,
    };
    let items = items.into_iter().map(with_url).collect();
    Ok(Json(ConnectionPage { items, next }))
}

async fn change_secret(
    _: Operator,
    State(admin): State<Admin>,
    path: Result<Path<(String, String)>, PathRejection>,
    Query(filter, _): Query<ConnectionFilter>,
    body: Body,
) -> Result<Json<ConnectionSecret>, Problem> {
    let Path((name, id)) = path.map_err(Problem::malformed)?;
    let source = admin.connected_source(&name)?;
    admin.check_owner(&name, &id, &filter).await?;
    let change: SecretChange = request(body).await?;
    let grace = Duration::from_secs(change.grace_seconds.unwrap_or(GRACE_SECONDS).into());
    let changed = source.change_secret(&admin.events, &id, change.secret.as_deref(), grace);
    Ok(admin.with_secret(&source, changed.await?.ok_or_else(no_connection)?))
}

async fn remove(
    _: Operator,
    State(admin): State<Admin>,
    path: Result<Path<(String, String)>, PathRejection>,
    Query(filter, _): Query<ConnectionFilter>,
) -> Result<StatusCode, Problem> {
    let Path((name, id)) = path.map_err(Problem::malformed)?;
    admin.connected_source(&name)?;
    admin.check_owner(&name, &id, &filter).await?;
    let was_there = admin.events.source(&name).remove_connection(&id).await?;
    was_there
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(no_connection)
}

impl Admin {
    fn connected_source(&self, name: &str) -> Result<Arc<Source>, Problem> {
        let missing = || Problem::new(StatusCode::NOT_FOUND, "there is no source of that name");
        let source = self.sources.get(name).ok_or_else(missing)?;
        source.require_connections()?;
        Ok(source)
    }

    /// Fails if the filter names a tenant, and the connection is not that tenant's.
    async fn check_owner(
        &self,
        source: &str,
        id: &str,
        filter: &ConnectionFilter,
    ) -> Result<(), Problem> {
        let Some(tenant) = &filter.tenant else {
            return Ok(());
        };
        let found = self.events.source(source).connection(id).await?;
        found
            .filter(|it| it.tenant == *tenant)
            .map(drop)
            .ok_or_else(no_connection)
    }

    fn connection_url(&self, source: &Source, id: &str) -> String {
        format!("{}/{id}", self.sources.url(&source.name))
    }

    fn with_secret(
        &self,
        source: &Source,
        NewConnection { id, secret, .. }: NewConnection,
    ) -> Json<ConnectionSecret> {
        let url = self.connection_url(source, &id);
        Json(ConnectionSecret { id, url, secret })
    }
}

fn no_connection() -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "this source has no connection with that id",
    )
}
