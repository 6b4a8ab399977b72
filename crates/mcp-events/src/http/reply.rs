//! Writes results, errors and streams, in the protocol version and dialect of their request.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use serde::Serialize;
use serde_json::{Value, json};

use super::Body;
use crate::protocol::{Dialect, Error};

#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub(super) id: Option<Value>,
    pub(super) stateless: bool,
    pub(super) dialect: Dialect,
}

/// The response to a request that is refused.
pub(super) struct ErrorResponse {
    pub(super) response: Response<Body>,
    pub(super) error: Error,
}

/// Two objects that serialize as one object. Unlike merging `Value`s, this keeps any raw JSON inside them byte for
/// byte.
#[derive(Serialize)]
pub(super) struct Merged<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

pub(super) fn merged<A, B>(first: A, second: B) -> Merged<A, B> {
    Merged { first, second }
}

/// Returns a value that serializes as an object with one member.
pub(super) fn member<T: Serialize>(name: &'static str, value: T) -> impl Serialize {
    std::collections::BTreeMap::from([(name, value)])
}

impl Reply {
    /// Returns a reply with no id, for a request that could not be read.
    pub(super) fn anonymous() -> Self {
        Self {
            id: None,
            stateless: false,
            dialect: Dialect::ChatGpt,
        }
    }

    pub(super) fn result(&self, result: impl Serialize) -> Response<Body> {
        json_response(StatusCode::OK, &self.message(result))
    }

    pub(super) fn refuse(&self, error: Error) -> Box<ErrorResponse> {
        Box::new(ErrorResponse {
            response: self.error(&error),
            error,
        })
    }

    pub(super) fn error(&self, error: &Error) -> Response<Body> {
        let status = match error {
            Error::Parse(_)
            | Error::InvalidRequest(_)
            | Error::MissingMeta(_)
            | Error::HeaderMismatch(_)
            | Error::UnsupportedVersion { .. } => StatusCode::BAD_REQUEST,
            // Only stateless clients get 404. To a client that used `initialize`, 404 would mean that its session is
            // gone.
            Error::MethodNotFound if self.stateless => StatusCode::NOT_FOUND,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        };
        let mut response = json_response(status, &self.error_message(error));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response
    }

    pub(super) fn error_message(&self, error: &Error) -> Value {
        let mut message = self.envelope();
        message["error"] = error.to_json(self.dialect);
        message
    }

    /// Returns the JSON-RPC response that carries a result. Only stateless protocol versions get `resultType`, because
    /// clients that use `initialize` refuse members that they do not know.
    pub(super) fn message<T: Serialize>(&self, result: T) -> impl Serialize + use<T> {
        let kind = if self.stateless {
            json!({ "resultType": "complete" })
        } else {
            json!({})
        };
        merged(self.envelope(), member("result", merged(kind, result)))
    }

    /// Returns the SSE frame of a notification on this request's stream.
    pub(super) fn notification(&self, method: &str, params: impl Serialize) -> Bytes {
        frame(&merged(
            json!({ "jsonrpc": "2.0", "method": method }),
            member("params", merged(params, self.tag())),
        ))
    }

    /// Returns the last frame of a stream that the server closes.
    pub(super) fn closing(&self) -> Bytes {
        frame(&self.message(self.tag()))
    }

    fn tag(&self) -> Value {
        json!({ "_meta": { "io.modelcontextprotocol/subscriptionId": self.id } })
    }

    fn envelope(&self) -> Value {
        self.id.as_ref().map_or_else(
            || json!({ "jsonrpc": "2.0" }),
            |id| json!({ "jsonrpc": "2.0", "id": id }),
        )
    }
}

pub(super) fn json_response(status: StatusCode, body: &impl Serialize) -> Response<Body> {
    let mut response = Response::new(full(to_json(body)));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(super) fn empty_response(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::default());
    *response.status_mut() = status;
    response
}

pub(super) fn stream_response(
    frames: impl Stream<Item = Bytes> + Send + 'static,
) -> Response<Body> {
    let mut response = Response::new(streamed(frames));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub(super) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

pub(super) fn streamed(frames: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(frames.map(|bytes| Ok(Frame::data(bytes)))).boxed_unsync()
}

/// Returns the same body, cut off once `time` has passed.
pub(super) fn ended_after(time: Duration, body: Body) -> Body {
    let frames = BodyStream::new(body).take_until(tokio::time::sleep(time));
    StreamBody::new(frames).boxed_unsync()
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("replies have only string keys")
}

pub(super) fn frame(message: &impl Serialize) -> Bytes {
    format!("data: {}\n\n", to_json(message)).into()
}
