//! A minimal MCP server with no tools. The layer wraps it when there is no other inner service.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::ALLOW;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::Body;
use super::reply::{ErrorResponse, Reply, empty_response, merged};
use super::request::{
    Call, HANDSHAKE_VERSIONS, Message, NAME_HEADER, STATELESS_VERSIONS, check_header,
};
use crate::protocol::{DialectChoice, Error};

/// How long a client may cache the results of `server/discover` and `tools/list`. Only the scopes in them ever change.
const CACHE_MS: u32 = 60_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Standalone;

impl tower::Service<Request<Full<Bytes>>> for Standalone {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        Box::pin(async {
            let (head, body) = request.into_parts();
            if head.method != Method::POST {
                let mut response = empty_response(StatusCode::METHOD_NOT_ALLOWED);
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static("POST"));
                return Ok(response);
            }
            let body = body.collect().await?.to_bytes();
            Ok(respond(&head.headers, &body).unwrap_or_else(|refused| refused.response))
        })
    }
}

pub(super) fn respond(
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Response<Body>, Box<ErrorResponse>> {
    let message = read_message(body)?;
    if message.method.is_empty() {
        let reply = Reply {
            id: message.id,
            ..Reply::anonymous()
        };
        return Err(reply.refuse(Error::InvalidRequest("The request has no method".into())));
    }
    if message.id.is_none() {
        return Ok(empty_response(StatusCode::ACCEPTED));
    }
    let Call {
        method,
        params,
        reply,
    } = Call::new(&message, headers, &DialectChoice::default())?;
    let result = match (method.as_str(), reply.stateless) {
        ("server/discover", _) => Ok(discovery(CACHE_MS)),
        ("initialize", false) => Ok(handshake(&params)),
        // The stateless versions have no ping.
        ("ping", false) => Ok(json!({})),
        ("tools/list", _) => Ok(no_tools(&reply)),
        ("tools/call", stateless) => check_header(headers, NAME_HEADER, &params["name"], stateless)
            .and(Err(Error::InvalidParams(
                "There is no tool of that name".into(),
            ))),
        _ => Err(Error::MethodNotFound),
    };
    let signature = if reply.stateless {
        json!({ "_meta": { "io.modelcontextprotocol/serverInfo": identity() } })
    } else {
        json!({})
    };
    result
        .map(|result| reply.result(merged(result, signature)))
        .map_err(|error| reply.refuse(error))
}

/// Parses a body as one JSON-RPC message. If that fails, the error response has no id, because none could be read.
pub(super) fn read_message(body: &[u8]) -> Result<Message<'_>, Box<ErrorResponse>> {
    Message::parse(body).map_err(|error| Reply::anonymous().refuse(error))
}

pub(super) fn discovery(ttl_ms: u32) -> Value {
    json!({ "supportedVersions": STATELESS_VERSIONS, "capabilities": {}, "ttlMs": ttl_ms, "cacheScope": "private" })
}

pub(super) fn handshake(params: &Value) -> Value {
    let version = HANDSHAKE_VERSIONS
        .iter()
        .find(|&&version| params["protocolVersion"] == version);
    json!({ "protocolVersion": version.unwrap_or(&HANDSHAKE_VERSIONS[0]), "capabilities": {}, "serverInfo": identity() })
}

pub(super) fn no_tools(reply: &Reply) -> Value {
    if reply.stateless {
        json!({ "tools": [], "ttlMs": CACHE_MS, "cacheScope": "private" })
    } else {
        json!({ "tools": [] })
    }
}

fn identity() -> Value {
    json!({ "name": "mcp-events", "version": env!("CARGO_PKG_VERSION") })
}
