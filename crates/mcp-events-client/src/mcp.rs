//! An MCP client that plays ChatGPT or a SEP-3415 client, and keeps what was said for a report.
//!
//! It shares no code with the server, so that a misreading of the protocol there is not repeated here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use mcp_events::Dialect;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::json::{self, Members};
use mcp_events_util::net::{self, ReplyError};
use mcp_events_util::rpc;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sse_stream::SseStream;
use url::Url;

pub const VERSION: &str = "2026-07-28";
pub(crate) const EXTENSION: &str = "io.modelcontextprotocol/events";
pub const HANDSHAKE_VERSION: &str = "2025-11-25";
/// The default timeout. It is longer than the ten seconds for which a server usually waits on a challenge.
pub const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY: usize = 16 << 20;
const TOKEN_FLAG: &str = "--token or MCP_TOKEN";

pub fn parse_dialect(name: &str) -> std::result::Result<Dialect, &'static str> {
    serde_json::from_value(name.into()).map_err(|_| "write chatgpt or sep-3415")
}

pub fn parse_object(text: &str) -> std::result::Result<Value, String> {
    serde_json::from_str(text)
        .map(Value::Object)
        .map_err(|error| format!("write a JSON object ({error})"))
}

/// A way in which events reach a client, from the best to the one that asks most of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    Push,
    Poll,
    Webhook,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Poll => "poll",
            Self::Webhook => "webhook",
        }
    }

    pub(crate) fn is_offered_by(self, event_type: &Value) -> bool {
        event_type["delivery"]
            .as_array()
            .is_some_and(|modes| modes.iter().any(|mode| mode == self.name()))
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Option<String>,
    /// The flag or setting in which the user gives a token. The error message for a 401 names it.
    pub token_setting: &'static str,
    pub dialect: Dialect,
    /// The protocol version and session id from `initialize`. `None` if the server supports `server/discover`.
    handshake: Option<(String, Option<String>)>,
    /// The event types that `events/list` last returned.
    pub event_types: Vec<Value>,
    /// How long to wait for the head of each reply, and then again for its body.
    pub timeout: Duration,
    /// JSON text to send in place of a request's `arguments`, since a [`Value`] rounds integers of over 64 bits.
    pub(crate) exact_arguments: Option<Box<RawValue>>,
    last_id: Arc<AtomicU64>,
}

/// A request and its JSON-RPC answer.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub request: Value,
    pub status: StatusCode,
    pub answer: Value,
    /// The answer's JSON text, before parsing.
    pub text: String,
    token_setting: &'static str,
}

/// Why a call got no answer.
#[derive(Debug)]
pub(crate) enum CallError {
    /// The reply was over the size limit. Asking for a smaller page may help.
    TooLarge(Failure),
    Other(Failure),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        let (CallError::TooLarge(failure) | CallError::Other(failure)) = error;
        failure
    }
}

impl Exchange {
    pub fn new(request: Value, status: StatusCode, text: String) -> Self {
        let answer = json::parse(&text).unwrap_or_default();
        Self {
            request,
            status,
            answer,
            text,
            token_setting: TOKEN_FLAG,
        }
    }

    pub fn result(&self) -> Result<&Value> {
        self.answer.get("result").ok_or_else(|| {
            let (method, error) = (self.request["method"].as_str().unwrap_or_default(), &self.answer["error"]);
            Failure::failed(match self.status {
                StatusCode::UNAUTHORIZED => {
                    format!(
                        "{method} was answered with 401: if the URL is right, give a token that the server accepts, in {}",
                        self.token_setting
                    )
                }
                status if error.is_null() => format!("{method} was answered with {status}"),
                _ => format!("{method} failed: {error}"),
            })
        })
    }

    pub fn code(&self) -> Option<i64> {
        self.answer["error"]["code"].as_i64()
    }
}

impl Client {
    pub fn new(url: Url, token: Option<String>, dialect: Dialect) -> Result<Self> {
        Ok(Self::over(net::client([&url])?, url, token, dialect))
    }

    pub fn over(http: reqwest::Client, url: Url, token: Option<String>, dialect: Dialect) -> Self {
        Self {
            http,
            url,
            token,
            token_setting: TOKEN_FLAG,
            dialect,
            handshake: None,
            event_types: Vec::new(),
            timeout: TIMEOUT,
            exact_arguments: None,
            last_id: Arc::default(),
        }
    }

    /// Tries `server/discover`, and falls back to `initialize` as ChatGPT does. Returns the exchange that succeeded.
    pub async fn connect(&mut self) -> Result<Exchange> {
        self.handshake = None;
        let discovery = self.call("server/discover", json!({})).await?;
        match discovery.result() {
            Ok(_) => return Ok(discovery),
            Err(failure) if discovery.status == StatusCode::UNAUTHORIZED => return Err(failure),
            Err(_) => {}
        }
        self.handshake = Some((HANDSHAKE_VERSION.into(), None));
        let params = json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": self.identity() });
        let request = self.request("initialize", params);
        let reply = self.send(&request).await?;
        let session = reply
            .headers()
            .get("mcp-session-id")
            .and_then(|id| id.to_str().ok())
            .map(str::to_owned);
        let handshake = self.finish(request, reply).await?;
        let version = handshake.result()?["protocolVersion"]
            .as_str()
            .unwrap_or(HANDSHAKE_VERSION);
        self.handshake = Some((version.into(), session));
        self.send(&rpc::notification("notifications/initialized", None))
            .await?;
        Ok(handshake)
    }

    /// Reads every page of `events/list` into `event_types`. Returns the last page's exchange.
    pub async fn list(&mut self) -> Result<Exchange> {
        self.event_types.clear();
        let mut params = json!({});
        for _ in 0..100 {
            let page = self.call("events/list", params).await?;
            self.event_types.extend(
                page.answer["result"]["events"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
            let Some(cursor) = page.answer["result"]["nextCursor"].as_str() else {
                return Ok(page);
            };
            params = json!({ "cursor": cursor });
        }
        Err(Failure::failed("events/list does not end after 100 pages"))
    }

    pub fn event_type(&self, name: &str) -> Result<&Value> {
        self.event_types
            .iter()
            .find(|event_type| event_type["name"] == name)
            .ok_or_else(|| {
                let names: Value = self
                    .event_types
                    .iter()
                    .map(|event_type| event_type["name"].clone())
                    .take(50)
                    .collect();
                Failure::failed(format!(
                    "the server lists no event type {name:?} for this token; it lists {names}"
                ))
            })
    }

    /// Calls a method. Fails only if no MCP answer comes: a JSON-RPC error or a refused token is returned as `Ok`.
    pub async fn call(&self, method: &str, params: Value) -> Result<Exchange> {
        self.call_with(method, params, |_| {}).await
    }

    /// Like [`call`](Self::call), but the error says whether the reply was too large, so that the caller can ask for a
    /// smaller page.
    pub(crate) async fn call_for_page(
        &self,
        method: &str,
        params: Value,
    ) -> std::result::Result<Exchange, CallError> {
        let request = self.request(method, params);
        let reply = self.send(&request).await.map_err(CallError::Other)?;
        self.finish(request, reply).await
    }

    /// Like [`call`](Self::call), but `edit` may change the request's headers first, for example to make them invalid.
    pub(crate) async fn call_with(
        &self,
        method: &str,
        params: Value,
        edit: fn(&mut HeaderMap),
    ) -> Result<Exchange> {
        let request = self.request(method, params);
        let reply = self.send_with(&request, edit).await?;
        Ok(self.finish(request, reply).await?)
    }

    /// Opens a stream. If the server answers without opening one, the inner `Err` holds that exchange.
    pub async fn stream(
        &self,
        method: &str,
        params: Value,
    ) -> Result<std::result::Result<Frames, Exchange>> {
        let request = self.request(method, params);
        let reply = self.send(&request).await?;
        Ok(if is_stream(&reply) {
            Ok(Frames::new(request, reply))
        } else {
            Err(self.finish(request, reply).await?)
        })
    }

    fn request(&self, method: &str, mut params: Value) -> Value {
        if self.handshake.is_none() {
            let extension = json!({ "extensions": { EXTENSION: {} } });
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": VERSION,
                "io.modelcontextprotocol/clientInfo": self.identity(),
                "io.modelcontextprotocol/clientCapabilities": if self.dialect == Dialect::Sep3415 { extension } else { json!({}) },
            });
        }
        let mut request = rpc::notification(method, Some(&params));
        request["id"] = (self.last_id.fetch_add(1, Ordering::Relaxed) + 1).into();
        request
    }

    /// Returns the `clientInfo` to send. Servers recognise ChatGPT by a name that starts with `openai-mcp`.
    fn identity(&self) -> Value {
        let name = if self.dialect == Dialect::ChatGpt {
            "openai-mcp (played by mcp-events)"
        } else {
            "mcp-events"
        };
        json!({ "name": name, "version": env!("CARGO_PKG_VERSION") })
    }

    async fn send(&self, message: &Value) -> Result<reqwest::Response> {
        self.send_with(message, |_| {}).await
    }

    async fn send_with(
        &self,
        message: &Value,
        edit: fn(&mut HeaderMap),
    ) -> Result<reqwest::Response> {
        let mut request = self
            .http
            .post(self.url.clone())
            .json(&self.body(message))
            .header(ACCEPT, "application/json, text/event-stream");
        for (name, value) in self.headers(message) {
            request = request.header(name, value);
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let unreachable = |error| self.failure(format!("cannot be reached: {}", net::cause(error)));
        let mut request = request.build().map_err(unreachable)?;
        edit(request.headers_mut());
        tokio::time::timeout(self.timeout, self.http.execute(request))
            .await
            .map_err(|_| self.too_slow())?
            .map_err(unreachable)
    }

    fn body(&self, message: &Value) -> Members {
        let mut body = Members::parse(&message.to_string()).unwrap_or_default();
        let mut params = body.object("params");
        if let Some(arguments) = &self.exact_arguments
            && params.has("arguments")
        {
            params.set("arguments", arguments);
            body.set("params", &params);
        }
        body
    }

    fn headers(&self, message: &Value) -> Vec<(String, String)> {
        let mut headers = vec![(
            USER_AGENT.to_string(),
            header_value(&self.identity()["name"]),
        )];
        if let Some((version, session)) = &self.handshake {
            headers.push(("mcp-protocol-version".into(), version.clone()));
            headers.extend(
                session
                    .clone()
                    .map(|session| ("mcp-session-id".into(), session)),
            );
            return headers;
        }
        headers.push(("mcp-protocol-version".into(), VERSION.into()));
        headers.push(("mcp-method".into(), header_value(&message["method"])));
        let params = &message["params"];
        let name = params["name"].as_str().or(params["uri"].as_str());
        let Some(name) = name.filter(|_| self.dialect == Dialect::Sep3415) else {
            return headers;
        };
        headers.push(("mcp-name".into(), header_value(&name.into())));
        let mut pending: Vec<_> = self
            .event_type(name)
            .map(|it| (&it["inputSchema"], &params["arguments"]))
            .into_iter()
            .collect();
        while let Some((schema, value)) = pending.pop() {
            pending.extend(
                schema["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, schema)| (schema, &value[key])),
            );
            if let Some(name) = schema["x-mcp-header"].as_str().filter(|_| !value.is_null()) {
                headers.push((format!("mcp-param-{name}"), header_value(value)));
            }
        }
        headers
    }

    async fn finish(
        &self,
        request: Value,
        reply: reqwest::Response,
    ) -> std::result::Result<Exchange, CallError> {
        let status = reply.status();
        let kind = reply
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or("no content type")
            .to_owned();
        let text = match tokio::time::timeout(self.timeout, read_answer(reply)).await {
            Ok(Ok(text)) => text,
            Ok(Err(error)) => {
                let failure = self.failure(format!("failed: {error}"));
                return Err(match error {
                    ReplyError::TooLarge { .. } => CallError::TooLarge(failure),
                    ReplyError::Broken(_) => CallError::Other(failure),
                });
            }
            Err(_) => return Err(CallError::Other(self.too_slow())),
        };
        // A server that knows only `initialize` may refuse `server/discover` with a 400 whose body is not JSON-RPC.
        let may_be_older =
            request["method"] == "server/discover" && status == StatusCode::BAD_REQUEST;
        let is_denied = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let is_answer = Members::parse(&text).is_some_and(|it| it.has("result") || it.has("error"));
        if !is_answer && !may_be_older && !is_denied {
            return Err(CallError::Other(self.failure(format!(
                "answered {status} with {kind:.80}, not JSON-RPC; is this its MCP endpoint?"
            ))));
        }
        Ok(Exchange {
            token_setting: self.token_setting,
            ..Exchange::new(request, status, text)
        })
    }

    fn too_slow(&self) -> Failure {
        self.failure(format!(
            "did not finish its reply within {:?}",
            self.timeout
        ))
    }

    /// Returns a failure that names the server. It shows only the URL's origin, since the path can be a link token.
    fn failure(&self, what: impl std::fmt::Display) -> Failure {
        Failure::failed(format!(
            "{} {what}",
            self.url.origin().ascii_serialization()
        ))
    }
}

/// Reads the answer from a reply: the whole body, or the first JSON-RPC response if the reply is a stream. Returns an
/// empty string if the stream ends without a response.
async fn read_answer(reply: reqwest::Response) -> std::result::Result<String, ReplyError> {
    if !is_stream(&reply) {
        let body = net::read_reply(reply, MAX_REPLY).await?;
        return Ok(String::from_utf8_lossy(&body).into_owned());
    }
    let mut frames = Frames::new(Value::Null, reply);
    while let Some(message) = frames.next_members().await? {
        if !message.has("method") {
            return Ok(message.line());
        }
    }
    Ok(String::new())
}

/// The messages of a server-sent event stream. Dropping this value closes the stream.
pub struct Frames {
    pub request: Value,
    frames: SseStream<StreamBody<Chunks>>,
    /// Bytes read since the last frame, so that a frame with no end cannot fill the memory.
    unframed: Arc<AtomicUsize>,
}

type Chunks = BoxStream<'static, std::result::Result<Frame<Bytes>, ReplyError>>;

impl Frames {
    fn new(request: Value, reply: reqwest::Response) -> Self {
        let unframed = Arc::new(AtomicUsize::new(0));
        let counter = unframed.clone();
        let chunks = reply.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| ReplyError::Broken(net::cause(error)))?;
            let before = counter.fetch_add(chunk.len(), Ordering::Relaxed);
            if before + chunk.len() > MAX_REPLY {
                return Err(ReplyError::TooLarge { limit: MAX_REPLY });
            }
            Ok(Frame::data(chunk))
        });
        Self {
            request,
            frames: SseStream::new(StreamBody::new(chunks.boxed())),
            unframed,
        }
    }

    /// Returns the next JSON message, or `None` once the stream has ended. It is safe to cancel.
    pub async fn next(&mut self) -> std::result::Result<Option<Value>, ReplyError> {
        self.next_as().await
    }

    /// Like [`next`](Self::next), but keeps each member's value as the JSON text that the server wrote.
    pub(crate) async fn next_members(
        &mut self,
    ) -> std::result::Result<Option<Members>, ReplyError> {
        self.next_as().await
    }

    async fn next_as<T: DeserializeOwned>(&mut self) -> std::result::Result<Option<T>, ReplyError> {
        while let Some(frame) = self.frames.next().await {
            let frame = frame.map_err(reply_error)?;
            self.unframed.store(0, Ordering::Relaxed);
            if let Some(Ok(message)) = frame.data.map(|data| serde_json::from_str(&data)) {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}

fn reply_error(error: sse_stream::Error) -> ReplyError {
    match error {
        sse_stream::Error::Body(error) => match error.downcast() {
            Ok(ours) => *ours,
            Err(other) => ReplyError::Broken(other.to_string()),
        },
        error => ReplyError::Broken(format!("it cannot be read as server-sent events: {error}")),
    }
}

fn is_stream(reply: &reqwest::Response) -> bool {
    reply
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// Encodes a value for a routing header such as `Mcp-Name`. Text that is not safe in a header becomes `=?base64?...?=`.
fn header_value(value: &Value) -> String {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    if is_plain {
        text
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn error_of(content_type: &str, body: String) -> CallError {
        let url = "http://server.invalid/mcp".parse().unwrap();
        let client = Client::new(url, None, Dialect::Sep3415).unwrap();
        let reply = http::Response::builder()
            .header(CONTENT_TYPE, content_type)
            .body(body)
            .unwrap();
        client.finish(json!({}), reply.into()).await.unwrap_err()
    }

    #[tokio::test]
    async fn a_reply_is_known_to_be_too_large_as_json_and_as_a_stream() {
        let answer = format!(r#"{{"result":"{}"}}"#, "x".repeat(MAX_REPLY));
        let as_stream = error_of("text/event-stream", format!("data: {answer}\n\n")).await;
        assert!(matches!(as_stream, CallError::TooLarge(_)), "{as_stream:?}");
        let as_json = error_of("application/json", answer).await;
        assert!(matches!(as_json, CallError::TooLarge(_)), "{as_json:?}");
    }

    #[tokio::test]
    async fn a_line_that_breaks_a_stream_is_given_as_the_cause() {
        let error = error_of("text/event-stream", "Starting up\n\n".into()).await;
        let cause = Failure::from(error).to_string();
        assert!(
            cause.ends_with("server-sent events: invalid line"),
            "{cause}"
        );
    }
}
