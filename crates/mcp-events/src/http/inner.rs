//! Sends requests to the inner service, and rewrites its answers, whether they come as JSON or as an SSE stream.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Collected, Full, Limited};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};
use tower::{BoxError, ServiceExt};

use super::reply::{Reply, empty_response, full, streamed};
use super::request::{Call, METHOD_HEADER, NAME_HEADER};
use super::{Body, InnerService, session, standalone};
use crate::crypto;
use crate::protocol::{EXTENSION, Error};

/// The largest answer that is buffered in order to read or rewrite it. Answers that only pass through have no limit.
pub(super) const MAX_ANSWER: usize = 32 << 20;

/// The session id that we give out when we answer `initialize` because the inner service is down. Once the inner
/// service is back, it answers this unknown session with 404, which makes the client initialize again.
const STAND_IN_SESSION: &str = "mcp-events-stand-in";

/// The inner service, with the request that is being served.
#[derive(Clone)]
pub(super) struct Inner {
    pub(super) service: InnerService,
    pub(super) request: Request<Bytes>,
}

impl Inner {
    pub(super) async fn forward(self) -> Response<Body> {
        let Ok(response) = self.service.oneshot(self.request.map(Full::new)).await;
        response
    }

    /// Forwards a notification, unless it belongs to a handshake that the inner service never saw.
    pub(super) async fn notify(self) -> Response<Body> {
        match self
            .request
            .headers()
            .get(session::HEADER)
            .is_some_and(|session| session == STAND_IN_SESSION)
        {
            true => empty_response(StatusCode::ACCEPTED),
            false => self.forward().await,
        }
    }

    /// Forwards a request whose answer will be read, and so must not be compressed.
    pub(super) async fn consult(mut self) -> Response<Body> {
        self.request.headers_mut().remove(ACCEPT_ENCODING);
        self.forward().await
    }

    /// Sends a request of our own to the inner service, with the identity, session and protocol version of the request
    /// that is being served. Returns the JSON-RPC response, or `None` if none could be read.
    pub(super) async fn ask(
        mut self,
        call: &Call,
        method: &'static str,
        mut params: Value,
    ) -> Option<Value> {
        if let Some(mut meta) = call.params["_meta"].as_object().cloned() {
            meta.remove("progressToken");
            params["_meta"] = meta.into();
        }
        let message = json!({ "jsonrpc": "2.0", "id": crypto::random_id(), "method": method, "params": params });
        *self.request.body_mut() = message.to_string().into();
        let headers = self.request.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.remove(NAME_HEADER);
        if headers.contains_key(METHOD_HEADER) {
            headers.insert(METHOD_HEADER, HeaderValue::from_static(method));
        }
        let response = self.consult().await;
        if !is_stream(&response) {
            return serde_json::from_slice(&collect(response.into_body()).await?).ok();
        }
        let answers =
            frames(response.into_body()).filter_map(|frame| future::ready(answer_in(&frame)));
        std::pin::pin!(answers).next().await
    }

    /// Answers `server/discover` or `initialize`, with events added to the capabilities.
    pub(super) async fn introduce(self, call: &Call) -> Response<Body> {
        let mut response = self.consult().await;
        // If the upstream is down, answer in its place. A client connects before it refreshes a subscription, and
        // subscriptions must survive the upstream's outage.
        match (response.status().as_u16(), call.reply.stateless) {
            (502..=504, true) => response = call.reply.result(standalone::discovery(0)),
            (502..=504, false) => {
                response = call.reply.result(standalone::handshake(&call.params));
                response
                    .headers_mut()
                    .insert(session::HEADER, HeaderValue::from_static(STAND_IN_SESSION));
            }
            _ => {}
        }
        let add_capabilities = |mut answer: Value| {
            if let Some(capabilities) = answer
                .pointer_mut("/result/capabilities")
                .and_then(Value::as_object_mut)
            {
                capabilities.entry("tools").or_insert_with(|| json!({}));
                capabilities.insert("events".into(), json!({}));
                if let Value::Object(extensions) = capabilities
                    .entry("extensions")
                    .or_insert_with(|| json!({}))
                {
                    extensions.insert(EXTENSION.into(), json!({ "listChanged": true }));
                }
            }
            future::ready(answer)
        };
        rewrite(response, &call.reply, add_capabilities).await
    }
}

/// Passes the JSON-RPC response in `response` through `change`. In a stream, other frames are forwarded as they arrive.
pub(super) async fn rewrite<F: Future<Output = Value> + Send + 'static>(
    response: Response<Body>,
    reply: &Reply,
    change: impl FnOnce(Value) -> F + Send + 'static,
) -> Response<Body> {
    let is_stream = is_stream(&response);
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    if is_stream {
        let changed = stream::unfold(
            (frames(body), Some(change)),
            async |(mut frames, mut change)| {
                let mut frame = frames.next().await?;
                if let Some(answer) = answer_in(&frame)
                    && let Some(change) = change.take()
                {
                    frame.data = Some(change(answer).await.to_string());
                }
                Some((encode(&frame), (frames, change)))
            },
        );
        return Response::from_parts(head, streamed(changed));
    }
    let Some(body) = collect(body).await else {
        return reply.error(&Error::Unavailable("The upstream"));
    };
    let Ok(answer) = serde_json::from_slice(&body) else {
        return Response::from_parts(head, full(body));
    };
    let answer = change(answer).await;
    if answer.get("result").is_some() {
        head.status = StatusCode::OK;
    }
    Response::from_parts(head, full(answer.to_string()))
}

pub(super) fn is_stream(response: &Response<Body>) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// Parses a body as SSE frames. The frames stop when the body ends or breaks.
pub(super) fn frames(body: Body) -> BoxStream<'static, Sse> {
    SseStream::new(body.map_err(std::io::Error::other))
        .inspect_err(
            |cause| tracing::warn!(%cause, "cannot read the rest of the upstream's stream"),
        )
        .scan((), |(), frame| future::ready(frame.ok()))
        .boxed()
}

pub(super) fn encode(frame: &Sse) -> Bytes {
    let retry = frame.retry.map(|retry| retry.to_string());
    let fields = [
        ("event", &frame.event),
        ("id", &frame.id),
        ("retry", &retry),
        ("data", &frame.data),
    ];
    let lines = fields.into_iter().flat_map(|(name, value)| {
        value
            .iter()
            .flat_map(|value| value.split('\n'))
            .map(move |line| format!("{name}: {line}\n"))
    });
    (lines.collect::<String>() + "\n").into()
}

pub(super) fn message_in(frame: &Sse) -> Option<Value> {
    serde_json::from_str(frame.data.as_deref()?).ok()
}

fn answer_in(frame: &Sse) -> Option<Value> {
    message_in(frame).filter(|message| message.get("method").is_none())
}

pub(super) fn collect(body: Body) -> BoxFuture<'static, Option<Bytes>> {
    collect_within(body, MAX_ANSWER).map(Result::ok).boxed()
}

/// Reads a whole body. Fails with a [`LengthLimitError`](http_body_util::LengthLimitError) above `limit` bytes.
pub(super) fn collect_within(
    body: Body,
    limit: usize,
) -> BoxFuture<'static, Result<Bytes, BoxError>> {
    Limited::new(body, limit)
        .collect()
        .map_ok(Collected::to_bytes)
        .boxed()
}
