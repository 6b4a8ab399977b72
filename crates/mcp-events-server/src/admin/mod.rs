//! The private listener: its routes, and who may call them.

mod connections;
mod inspect;
mod open;
mod openapi;
mod operate;
mod period;
mod publish;
mod query;
mod route;
mod token;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::FromRequestParts;
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;
use mcp_events::Events;
use mcp_events::report::RefusalKind;

use self::route::Route;
use super::auth::{Auth, Role};
use super::intake::Intake;
use super::problem::{Problem, read_body};
use super::sources::Sources;
use super::tls::Certificates;

#[derive(Clone)]
struct Admin {
    events: Events,
    auth: Auth,
    sources: Sources,
    certificates: Option<Arc<Certificates>>,
    publishes: Arc<Intake>,
}

pub(super) fn router(
    events: &Events,
    auth: &Auth,
    sources: &Sources,
    certificates: Option<Arc<Certificates>>,
) -> Router {
    let mut router = super::dashboard::assets();
    for route in routes() {
        router = router.route(route.path, route.handler);
    }
    let publishes = Arc::new(Intake::new(publish::LIMITS));
    let admin = Admin {
        events: events.clone(),
        auth: auth.clone(),
        sources: sources.clone(),
        certificates,
        publishes,
    };
    router
        .fallback(Problem::no_route)
        .method_not_allowed_fallback(Problem::wrong_method)
        .with_state(admin)
}

fn routes() -> Vec<Route> {
    [
        publish::routes(),
        inspect::routes(),
        vec![period::route(), token::route()],
        operate::routes(),
        connections::routes(),
        open::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// An extractor that admits a request with the admin token or the publish token.
struct Publisher;
/// An extractor that admits a request with the admin token, or a GET with the read token.
struct Operator;

/// As an extractor, admits a request with any of the admin listener's tokens.
impl FromRequestParts<Admin> for Role {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        role(head, admin)
    }
}

impl FromRequestParts<Admin> for Publisher {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        let (problem, cause) = match role(head, admin) {
            Ok(Role::Operator | Role::Publisher) => return Ok(Self),
            Ok(Role::Reader) => (Problem::new(StatusCode::FORBIDDEN, ONLY_READS), ONLY_READS),
            Err(problem) => (
                problem,
                "its token is neither admin.token nor admin.publish_token",
            ),
        };
        admin.events.record_refusal(RefusalKind::Publish, cause);
        Err(problem)
    }
}

impl FromRequestParts<Admin> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        let refusal = match role(head, admin)? {
            Role::Operator => return Ok(Self),
            Role::Reader if head.method.is_safe() => return Ok(Self),
            Role::Reader => ONLY_READS,
            Role::Publisher => "the publish token can only publish, and list the event types",
        };
        Err(Problem::new(StatusCode::FORBIDDEN, refusal))
    }
}

const ONLY_READS: &str = "the read token can only read";

fn role(head: &Parts, admin: &Admin) -> Result<Role, Problem> {
    let credentials = head
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let role = token.and_then(|(_, token)| admin.auth.role(token.trim()));
    role.ok_or_else(|| {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "send admin.token, as Authorization: Bearer",
        )
    })
}

/// Reads and parses the body of a request that changes something.
async fn request<T: serde::de::DeserializeOwned>(body: Body) -> Result<T, Problem> {
    parse(&read_body(body, 64 << 10).await?)
}

/// Parses a body that must be a JSON object. serde would also read a struct from an array, which no caller intends.
fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::malformed("expected a JSON object"));
    }
    serde_json::from_slice(body).map_err(|error| {
        // Tracking the path costs time, so it is done only to explain a failure.
        let explained = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(body),
        );
        explained
            .err()
            .map_or_else(|| Problem::malformed(error), Problem::malformed)
    })
}
