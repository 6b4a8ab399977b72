//! An MCP client that hides nothing of the wire.

use futures_util::StreamExt;
use http::HeaderMap;
use serde_json::{Value, json};
use sse_stream::SseStream;

use super::{Receiver, SECRET};

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) url: String,
    pub(crate) headers: HeaderMap,
    /// `params._meta`, or null for none.
    pub(crate) meta: Value,
    http: reqwest::Client,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    /// Null if the body is not JSON.
    pub(crate) json: Value,
}

impl Answer {
    pub(crate) async fn of(request: reqwest::RequestBuilder) -> Self {
        let reply = request.send().await.unwrap();
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        let text = reply.text().await.unwrap();
        Self {
            status,
            headers,
            json: text.parse().unwrap_or_default(),
            text,
        }
    }

    #[track_caller]
    pub(crate) fn result(self) -> Value {
        self.json
            .get("result")
            .cloned()
            .unwrap_or_else(|| panic!("expected a result: {self:?}"))
    }

    /// Asserts the error's code, and returns its data.
    #[track_caller]
    pub(crate) fn error(&self, code: i32) -> Value {
        assert_eq!(self.json["error"]["code"], code, "{self:?}");
        self.json["error"]["data"].clone()
    }
}

impl Client {
    pub(super) fn new(http: reqwest::Client, url: String, token: &str) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let client = Self {
            url,
            headers: HeaderMap::new(),
            meta,
            http,
        };
        client
            .with("authorization", &format!("Bearer {token}"))
            .with("mcp-protocol-version", "2026-07-28")
    }

    /// The same client, declaring the SEP-3415 extension.
    pub(crate) fn sep(mut self) -> Self {
        self.meta["io.modelcontextprotocol/clientCapabilities"] =
            json!({ "extensions": { "io.modelcontextprotocol/events": {} } });
        self
    }

    /// Returns the same client, with a protocol version that uses the `initialize` handshake.
    pub(crate) fn handshake_era(self) -> Self {
        Self {
            meta: Value::Null,
            ..self.with("mcp-protocol-version", "2025-11-25")
        }
    }

    /// Sets a header. An empty value leaves the header out.
    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap());
        self
    }

    pub(crate) fn request(&self, method: &str, mut params: Value) -> reqwest::RequestBuilder {
        let mut client = self.clone();
        if !self.meta.is_null() {
            params["_meta"] = self.meta.clone();
            client
                .headers
                .entry("mcp-method")
                .or_insert(method.parse().unwrap());
        }
        client
            .raw(http::Method::POST)
            .json(&json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }))
    }

    pub(crate) fn raw(&self, method: http::Method) -> reqwest::RequestBuilder {
        let headers = self.headers.iter().filter(|(_, value)| !value.is_empty());
        self.http.request(method, &self.url).headers(
            headers
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        )
    }

    pub(crate) async fn call(&self, method: &str, params: Value) -> Answer {
        Answer::of(self.request(method, params)).await
    }

    /// Subscribes to every comment, unless `changes` says otherwise.
    pub(crate) async fn subscribe(&self, receiver: &Receiver, changes: Value) -> Answer {
        let delivery = json!({ "mode": "webhook", "url": receiver.url, "secret": SECRET });
        self.call(
            "events/subscribe",
            about_comments(json!({ "delivery": delivery }), changes),
        )
        .await
    }

    pub(crate) async fn unsubscribe(&self, receiver: &Receiver, changes: Value) -> Answer {
        self.call(
            "events/unsubscribe",
            about_comments(json!({ "delivery": { "url": receiver.url } }), changes),
        )
        .await
    }

    pub(crate) async fn poll(&self, changes: Value) -> Answer {
        self.call("events/poll", about_comments(json!({}), changes))
            .await
    }

    pub(crate) async fn stream(&self, changes: Value) -> Stream {
        self.try_stream(changes).await.unwrap()
    }

    pub(crate) async fn try_stream(&self, changes: Value) -> Result<Stream, String> {
        Stream::of(self.request("events/stream", about_comments(json!({}), changes))).await
    }

    pub(crate) async fn open(&self, method: &str, params: Value) -> Stream {
        Stream::of(self.request(method, params)).await.unwrap()
    }

    pub(crate) async fn tool(&self, name: &str, arguments: Value) -> Value {
        self.clone()
            .with("mcp-name", name)
            .call(
                "tools/call",
                json!({ "name": name, "arguments": arguments }),
            )
            .await
            .result()
    }
}

fn about_comments(mut params: Value, changes: Value) -> Value {
    params["name"] = "comment.created".into();
    for (key, change) in changes.as_object().unwrap() {
        match (&mut params[key], change) {
            (Value::Object(members), Value::Object(changed)) => members.extend(changed.clone()),
            (member, _) => *member = change.clone(),
        }
    }
    params
}

pub(crate) struct Stream(SseStream<reqwest::Body>);

impl Stream {
    async fn of(request: reqwest::RequestBuilder) -> Result<Self, String> {
        let reply = request.send().await.unwrap();
        match reply.headers()["content-type"] == "text/event-stream" {
            true => Ok(Self(SseStream::new(reply.into()))),
            false => Err(reply.text().await.unwrap()),
        }
    }

    /// `None` at the end of the stream.
    pub(crate) async fn next(&mut self) -> Option<Value> {
        Some(self.0.next().await?.unwrap().data.unwrap().parse().unwrap())
    }

    /// Asserts that the next frame is `notifications/events/<kind>` for this request, and returns its params.
    pub(crate) async fn expect(&mut self, kind: &str) -> Value {
        Self::params_of(&self.next().await.unwrap(), kind)
    }

    /// A node that is too busy to read its messages in time sends a retryable error, and then goes on.
    pub(crate) async fn expect_after_any_outage(&mut self, kind: &str) -> Value {
        loop {
            let frame = self.next().await.unwrap();
            if frame["params"]["error"]["data"]["retryable"] != true {
                return Self::params_of(&frame, kind);
            }
            Self::params_of(&frame, "error");
        }
    }

    fn params_of(frame: &Value, kind: &str) -> Value {
        assert_eq!(
            frame["method"],
            format!("notifications/events/{kind}"),
            "{frame}"
        );
        assert_eq!(
            frame["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
            7
        );
        frame["params"].clone()
    }
}
