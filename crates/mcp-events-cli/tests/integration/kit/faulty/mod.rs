//! A small MCP Events server that is right but for one fault. It shares no code with the real one.

mod feeds;
mod webhooks;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::ALICE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Sound,
    /// No fault for ChatGPT, which falls back to `initialize`.
    HandshakeOnly,
    NoCapability,
    OldVersion,
    NoDescription,
    NoExpiry,
    ExpiryWithNoZone,
    NoReason,
    RandomIds,
    UnsortedKeys,
    IgnoresTtl,
    FixedChallenge,
    TrustsAnyEcho,
    StoresUnverified,
    NoAuthentication,
    AnyName,
    AnyArguments,
    AnySecret,
    DialsHttp,
    WrongCodeForHttp,
    DialsPrivate,
    IgnoresNameHeader,
    CannotPublish,
    NeverDelivers,
    SignsOtherBytes,
    NoTimeZone,
    OtherDialectsIds,
    SignsAhead,
    NoFilter,
    SendsOversized,
    NeverRetries,
    RetriesWithNewId,
    RetriesWithOldSignature,
    Retries410,
    Retries413,
    EndsAt410,
    FollowsRedirects,
    KeepsOldSecret,
    DropsOldSecret,
    IgnoresUnsubscribe,
    OtherDialectsUnsubscribe,
    NeverExpires,
    NoWebhookReplay,
    CursorAtHead,
    PollsFromTheStart,
    PollCursorStays,
    IgnoresMaxEvents,
    SilentTruncation,
    PollsAnyName,
    NoGrantedHeartbeat,
    UntaggedEvents,
    CommentHeartbeats,
    NoStreamReplay,
    StreamsAnyName,
}

const NAME: &str = "comment.created";
const INVALID: i64 = -32602;

/// An error's code and data.
type Answer<T = Value> = Result<T, (i64, Value)>;

pub(super) struct Faulty {
    fault: Fault,
    is_sep: bool,
    /// A cursor is an index into it.
    log: watch::Sender<Vec<(Instant, Value)>>,
    subscriptions: Mutex<HashMap<String, Arc<webhooks::Subscription>>>,
    /// The origin of the first callback, since the kit starts with a good one.
    trusted: OnceLock<url::Origin>,
    http: reqwest::Client,
}

impl Faulty {
    /// Returns its origin too, where it serves `/mcp` and takes events as the real admin API does.
    pub(super) async fn start(fault: Fault, dialect: &str) -> (Arc<Self>, String) {
        let policy = if fault == Fault::FollowsRedirects {
            Policy::default()
        } else {
            Policy::none()
        };
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(policy)
            .build()
            .unwrap();
        let (log, subscriptions, trusted) = Default::default();
        let server = Arc::new(Self {
            fault,
            is_sep: dialect == "sep-3415",
            log,
            subscriptions,
            trusted,
            http,
        });
        let router = Router::new()
            .route("/mcp", post(mcp))
            .route("/v1/events", post(publish));
        (
            server.clone(),
            super::serve(router.with_state(server)).await,
        )
    }

    pub(super) fn subscriptions(&self) -> usize {
        self.subscriptions.lock().len()
    }

    fn has(&self, fault: Fault) -> bool {
        self.fault == fault
    }

    /// Refuses unless `is_fine`, or unless not refusing is this server's fault.
    fn guard(&self, is_fine: bool, fault: Fault, code: i64) -> Answer<()> {
        if is_fine || self.has(fault) {
            Ok(())
        } else {
            Err((code, json!({})))
        }
    }

    fn known(&self, params: &Value, fault: Fault) -> Answer<()> {
        self.guard(
            params["name"] == NAME,
            fault,
            if self.is_sep { -32023 } else { -32011 },
        )
    }

    fn head(&self) -> usize {
        self.log.borrow().len()
    }

    /// The event at a position, if it is for these arguments.
    fn matching(&self, position: usize, arguments: &Value) -> Option<Value> {
        let event = self.log.borrow()[position].1.clone();
        (event["data"]["doc"] == arguments["doc"] || self.has(Fault::NoFilter)).then_some(event)
    }

    fn discover(&self) -> Value {
        let capabilities =
            json!({ "events": {}, "extensions": { "io.modelcontextprotocol/events": {} } });
        json!({
            "supportedVersions": [if self.has(Fault::OldVersion) { "2025-11-25" } else { "2026-07-28" }],
            "capabilities": if self.has(Fault::NoCapability) { json!({}) } else { capabilities },
        })
    }

    fn list(&self) -> Value {
        let text = json!({ "type": "string" });
        json!({ "events": [{
            "name": NAME,
            "description": (!self.has(Fault::NoDescription)).then_some("A comment was made."),
            "delivery": ["webhook", "push", "poll"],
            "inputSchema": { "type": "object", "properties": { "doc": text, "author": text } },
            "payloadSchema": { "type": "object", "required": ["doc"] },
        }] })
    }
}

async fn mcp(
    State(server): State<Arc<Faulty>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
    if header("authorization") != Some(&format!("Bearer {ALICE}"))
        && !server.has(Fault::NoAuthentication)
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let (id, params) = (&request["id"], &request["params"]);
    if server.is_sep
        && header("mcp-name") != params["name"].as_str()
        && !server.has(Fault::IgnoresNameHeader)
    {
        return (
            StatusCode::BAD_REQUEST,
            Json(json!({ "id": id, "error": { "code": -32020 } })),
        )
            .into_response();
    }
    let answer = match request["method"].as_str().unwrap() {
        "server/discover" if !server.has(Fault::HandshakeOnly) => Ok(server.discover()),
        "initialize" => {
            Ok(json!({ "protocolVersion": "2025-06-18", "capabilities": { "events": {} } }))
        }
        "events/list" => Ok(server.list()),
        "events/subscribe" => server.subscribe(params).await,
        "events/unsubscribe" => server.unsubscribe(params),
        "events/poll" => server.poll(params),
        "events/stream" => match server.stream(id.clone(), params.clone()) {
            Ok(stream) => return stream,
            Err(error) => Err(error),
        },
        _ => Err((-32601, Value::Null)),
    };
    Json(match answer {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err((code, data)) => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "data": data } })
        }
    })
    .into_response()
}

async fn publish(
    State(server): State<Arc<Faulty>>,
    Json(body): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let data = &body.get(0).unwrap_or(&body)["data"];
    let time = if server.has(Fault::NoTimeZone) {
        "2026-01-01T00:00:00"
    } else {
        "2026-01-01T00:00:00Z"
    };
    let event = json!({ "eventId": format!("evt_{}", random()), "name": NAME, "timestamp": time, "data": data });
    if server.has(Fault::CannotPublish)
        || event.to_string().len() > 262_144 && !server.has(Fault::SendsOversized)
    {
        return (
            StatusCode::PAYLOAD_TOO_LARGE,
            Json(json!({ "detail": "refused" })),
        );
    }
    server
        .log
        .send_modify(|log| log.push((Instant::now(), event)));
    (StatusCode::ACCEPTED, Json(json!({})))
}

fn position(params: &Value) -> Option<usize> {
    params["cursor"].as_str()?.parse().ok()
}

fn random() -> String {
    format!("{:016x}", fastrand::u64(..))
}
