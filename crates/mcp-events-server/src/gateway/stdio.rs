//! Serves Streamable HTTP, stateless or with the `initialize` handshake, in front of a stdio child whose only client
//! is this process.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream;
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use mcp_events::Caller;
use mcp_events::{CheckedRequest, check_request};
use mcp_events_util::ids::random_token;
use mcp_events_util::json::Members;
use mcp_events_util::rpc;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tower::util::BoxCloneSyncService;

use super::tools::{Tool, Tools};
use super::unread::UnreadAnswers;
use super::{SESSION, unreachable, versions};
use crate::child::{Call, Child, Reply};

/// The prefix of the session ids that this gateway gives out. Nothing is stored for a session. Its id only tells apart
/// two clients of one principal that use the same request id.
const SESSION_PREFIX: &str = "stdio-";
const MAX_CALLS_PER_PRINCIPAL: usize = 256;
/// Prefixes of the methods that are refused. These methods would change the child's behaviour for everyone, or show one
/// caller's work to another.
const NOT_SHARED: [&str; 5] = [
    "logging/",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/",
    "tasks/",
];
const HEADER_MISMATCH: i64 = -32020;
const MISSING_CAPABILITY: i64 = -32021;

#[derive(Clone)]
pub(crate) struct StdioGateway {
    child: Child,
    tools: Arc<Tools>,
    unread: UnreadAnswers,
    calls: Arc<Mutex<HashMap<Account, Vec<Arc<Ticket>>>>>,
}

/// A principal and its tenant.
pub(super) type Account = (String, Option<String>);

/// Identifies a call in progress, so that a cancellation can find it.
struct Ticket {
    session: Option<String>,
    id: Value,
    cancelled: CancellationToken,
}

/// A call in progress, as the caller sees it. Dropping this removes the call's ticket.
struct Passage {
    gateway: StdioGateway,
    account: Account,
    ticket: Arc<Ticket>,
    id: Box<RawValue>,
    method: String,
    /// The tool that is called, if any.
    tool: Arc<Tool>,
    is_stateless: bool,
}

impl StdioGateway {
    pub(crate) fn new(child: Child) -> Self {
        Self {
            child,
            tools: Arc::default(),
            unread: UnreadAnswers::default(),
            calls: Arc::default(),
        }
    }

    pub(crate) fn service(self) -> BoxCloneSyncService<Request<Full<Bytes>>, Response, Infallible> {
        BoxCloneSyncService::new(tower::service_fn(move |request: Request<Full<Bytes>>| {
            let gateway = self.clone();
            async move {
                let (head, body) = request.into_parts();
                Ok(gateway
                    .serve(&head, &body.collect().await?.to_bytes())
                    .await)
            }
        }))
    }

    async fn serve(self, head: &Parts, body: &[u8]) -> Response {
        if head.method != Method::POST {
            return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response();
        }
        let message = serde_json::from_slice::<Members>(body).unwrap_or_default();
        let method = message.get::<String>("method").unwrap_or_default();
        let mut params = message.object("params");
        if message.has("jsonrpc") && (method.is_empty() || !message.has("id")) {
            if method == "notifications/cancelled" {
                self.cancel(head, &params.get("requestId").unwrap_or_default());
            }
            return StatusCode::ACCEPTED.into_response();
        }
        let checked = match check_request(
            &head.headers,
            &without_arguments(message.clone(), &params, body),
        ) {
            Ok(checked) => checked,
            Err(refusal) => return refusal.map(Body::new),
        };
        let link = match self.child.link().await {
            Ok(link) => link,
            Err(cause) => {
                tracing::warn!("the upstream {cause}");
                return unreachable(body);
            }
        };
        // This session id was given out while the child was down. Ending the session makes the client initialize again,
        // and so learn the child's capabilities.
        if method != "initialize" && session(head).is_some_and(|it| !it.starts_with(SESSION_PREFIX))
        {
            return refusal(
                StatusCode::NOT_FOUND,
                body,
                rpc::INVALID_REQUEST,
                "The session has ended; initialize again",
            );
        }
        let id = message.raw("id").unwrap_or(RawValue::NULL);
        if let Some(response) = answer_alone(&checked, &method, id, link.greeting()) {
            return response;
        }

        let Some(mut passage) = self.admit(head, id, method, checked.is_stateless) else {
            let cause =
                format!("You have {MAX_CALLS_PER_PRINCIPAL} calls under way; wait for one to end");
            return (
                [(RETRY_AFTER, "1")],
                refusal(
                    StatusCode::TOO_MANY_REQUESTS,
                    body,
                    rpc::INTERNAL_ERROR,
                    &cause,
                ),
            )
                .into_response();
        };
        if passage.method == "tools/call" {
            passage.tool = self
                .tools
                .get(&link, &params.get::<String>("name").unwrap_or_default())
                .await;
        }
        if checked.is_stateless
            && let Err(cause) = passage.tool.check_headers(&head.headers, &params)
        {
            return refusal(StatusCode::BAD_REQUEST, body, HEADER_MISMATCH, &cause);
        }
        params.remove("task");
        let call = link.call(&passage.method, params).await;
        let accepts = head.headers.get(ACCEPT).and_then(|it| it.to_str().ok());
        if call.wants_progress()
            && accepts.is_none_or(|it| it.contains("text/event-stream") || it.contains("*/*"))
        {
            passage.stream(call)
        } else {
            passage
                .answer(call)
                .await
                .unwrap_or_else(|| unreachable(body))
        }
    }

    fn admit(
        &self,
        head: &Parts,
        id: &RawValue,
        method: String,
        is_stateless: bool,
    ) -> Option<Passage> {
        let (account, mut calls) = (account(head), self.calls.lock());
        let own = calls.entry(account.clone()).or_default();
        if own.len() >= MAX_CALLS_PER_PRINCIPAL {
            return None;
        }
        let ticket = Arc::new(Ticket {
            session: session(head).map(str::to_owned),
            id: id.get().parse().unwrap_or_default(),
            cancelled: CancellationToken::new(),
        });
        own.push(ticket.clone());
        Some(Passage {
            gateway: self.clone(),
            account,
            ticket,
            id: id.to_owned(),
            method,
            tool: Arc::default(),
            is_stateless,
        })
    }

    /// Cancels the caller's call that has this request id. Without sessions, two clients of one principal may have the
    /// same id in progress, and then neither call is cancelled.
    fn cancel(&self, head: &Parts, id: &Value) {
        let calls = self.calls.lock();
        let own = calls.get(&account(head)).into_iter().flatten();
        let is_meant =
            |ticket: &&Arc<Ticket>| ticket.id == *id && ticket.session.as_deref() == session(head);
        if let [ticket] = Vec::from_iter(own.filter(is_meant))[..] {
            ticket.cancelled.cancel();
        }
    }
}

impl Passage {
    /// Waits for the call's answer, and returns it as a response. Returns `None` if the child has gone.
    async fn answer(self, mut call: Call) -> Option<Response> {
        loop {
            if let Reply::Answer(answer) = self.next(&mut call).await? {
                let body = self.hold(&answer, |line| line);
                return Some(respond_with(&answer, body, self.is_stateless));
            }
        }
    }

    /// Streams the call's progress and answer as server-sent events. Dropping the response's body cancels the call.
    fn stream(self, call: Call) -> Response {
        let frames = stream::unfold(Some((self, call)), async |state| {
            let (passage, mut call) = state?;
            let (message, goes_on) = match passage.next(&mut call).await {
                Some(Reply::Progress(message)) => (message, true),
                Some(Reply::Answer(answer)) => (answer, false),
                None => (
                    rpc::failure(
                        &passage.id,
                        rpc::INTERNAL_ERROR,
                        "The upstream MCP server ended before it answered",
                    ),
                    false,
                ),
            };
            let frame = passage.hold(&message, |line| format!("data: {line}\n\n"));
            Some((
                Ok::<_, Infallible>(frame),
                goes_on.then_some((passage, call)),
            ))
        });
        let headers = [
            (CONTENT_TYPE, "text/event-stream"),
            (CACHE_CONTROL, "no-cache"),
        ];
        (
            headers,
            [("x-accel-buffering", "no")],
            Body::from_stream(frames),
        )
            .into_response()
    }

    /// Returns a message's line, framed for the caller. If the caller has too much unread already, it gets an error instead.
    fn hold(&self, message: &Members, frame: fn(String) -> String) -> Bytes {
        let held = self
            .gateway
            .unread
            .hold(&self.account, frame(message.line()));
        held.unwrap_or_else(|| {
            let cause =
                "The answer was dropped, because too many of your earlier answers are unread";
            frame(rpc::failure(&self.id, rpc::INTERNAL_ERROR, cause).line()).into()
        })
    }

    async fn next(&self, call: &mut Call) -> Option<Reply> {
        match self.ticket.cancelled.run_until_cancelled(call.next()).await {
            Some(Some(Reply::Answer(answer))) => Some(Reply::Answer(self.translate(answer))),
            Some(other) => other,
            None => Some(Reply::Answer(rpc::failure(
                &self.id,
                rpc::REQUEST_CANCELLED,
                "The request was cancelled",
            ))),
        }
    }

    /// Gives an answer the caller's id, and adapts its result to the caller's protocol version.
    fn translate(&self, mut answer: Members) -> Members {
        answer.set("id", &self.id);
        if self.method == "tools/list" {
            self.gateway
                .tools
                .note(&answer.get("result").unwrap_or_default());
        }
        if self.is_stateless {
            versions::for_stateless(&mut answer, &self.method);
        } else {
            versions::for_handshake(&mut answer, &self.method, self.tool.is_wrapped);
        }
        answer
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        let mut calls = self.gateway.calls.lock();
        if let Some(own) = calls.get_mut(&self.account) {
            own.retain(|ticket| !Arc::ptr_eq(ticket, &self.ticket));
            if own.is_empty() {
                calls.remove(&self.account);
            }
        }
    }
}

/// Answers the requests that the gateway handles without asking the child. Returns `None` for any other request.
fn answer_alone(
    checked: &CheckedRequest,
    method: &str,
    id: &RawValue,
    greeting: &Value,
) -> Option<Response> {
    let result = match (&checked.introduction, method, checked.is_stateless) {
        (Some(ours), _, is_stateless) => introduction(ours.clone(), greeting, is_stateless),
        (None, "ping", false) => json!({}),
        _ if ["ping", "initialize"].contains(&method)
            || NOT_SHARED.iter().any(|it| method.starts_with(it)) =>
        {
            return Some(respond(&rpc::method_not_found(id), checked.is_stateless));
        }
        _ => return None,
    };
    let answer = rpc::success(id, &result);
    let session = (method == "initialize")
        .then(|| [(SESSION, format!("{SESSION_PREFIX}{}", random_token()))]);
    Some((session, respond(&answer, checked.is_stateless)).into_response())
}

/// Adds the child's name, instructions and capabilities to our own introduction. Capabilities that need the child to
/// notify a caller are left out.
fn introduction(mut ours: Value, greeting: &Value, is_stateless: bool) -> Value {
    const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    for name in ["tools", "prompts", "resources", "completions"] {
        if greeting["capabilities"][name].is_object() {
            ours["capabilities"][name] = json!({});
        }
    }
    if let Some(instructions) = greeting["instructions"].as_str() {
        ours["instructions"] = instructions.into();
    }
    let identity = greeting
        .get("serverInfo")
        .or(greeting["_meta"].get(SERVER_INFO));
    match (identity, is_stateless) {
        (Some(identity), true) => ours["_meta"][SERVER_INFO] = identity.clone(),
        (Some(identity), false) => ours["serverInfo"] = identity.clone(),
        (None, _) => {}
    }
    if is_stateless {
        ours["resultType"] = "complete".into();
    }
    ours
}

/// Returns the request with only the parameters that the transport's rules check, since a tool's
/// arguments may be large.
fn without_arguments(mut message: Members, params: &Members, body: &[u8]) -> Vec<u8> {
    if params.is_empty() {
        return body.to_vec();
    }
    let mut kept = Members::default();
    for name in ["_meta", "name", "uri", "protocolVersion"] {
        if let Some(value) = params.raw(name) {
            kept.set(name, value);
        }
    }
    message.set("params", &kept);
    message.line().into_bytes()
}

fn respond(answer: &Members, is_stateless: bool) -> Response {
    respond_with(answer, answer.line().into(), is_stateless)
}

fn respond_with(answer: &Members, body: Bytes, is_stateless: bool) -> Response {
    // Only a stateless client gets 404. To a client that uses the handshake, 404 would mean that its session is gone.
    let status = match answer.object("error").get("code").filter(|_| is_stateless) {
        Some(rpc::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(MISSING_CAPABILITY) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}

fn refusal(status: StatusCode, request: &[u8], code: i64, message: &str) -> Response {
    let answer = rpc::failure_for(request, &rpc::error(code, message));
    (status, axum::Json(answer)).into_response()
}

fn account(head: &Parts) -> Account {
    let caller = head.extensions.get::<Caller>();
    caller.map_or_else(Account::default, |it| {
        (it.principal().into(), it.tenant().map(Into::into))
    })
}

fn session(head: &Parts) -> Option<&str> {
    head.headers.get(SESSION)?.to_str().ok()
}
