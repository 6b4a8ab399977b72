//! The reverse proxy to an upstream MCP server, which the library's layer wraps. [`stdio`] does the same job for
//! a child process.

pub(super) mod challenge;
mod stdio;
mod tools;
mod unread;
mod versions;

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LOCATION, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use mcp_events::oauth::is_oauth;
use mcp_events::{Caller, EventsLayer};
use mcp_events_util::exit::Result;
use mcp_events_util::net;
use mcp_events_util::rpc;
use serde_json::json;
use tower::util::BoxCloneSyncService;
use url::Url;

use self::challenge::Challenger;
pub(super) use self::stdio::StdioGateway;
use crate::config::Config;

const MAX_REDIRECTS: usize = 5;
/// The largest body of a 401 or 403 from the upstream that is read.
const MAX_REFUSAL: usize = 64 << 10;
/// The session header. The layer checks it only under this spelling, so a spelling with `_` is not forwarded.
const SESSION: &str = "mcp-session-id";
const USER: &str = "x-forwarded-user";
const TENANT: &str = "x-forwarded-tenant";
/// The hop-by-hop headers, which a proxy must not forward (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Request headers that are not forwarded. They describe the client's request to the gateway, or could make the
/// upstream serve another route or user.
const WITHHELD: [&str; 9] = [
    "authorization",
    "content-length",
    "expect",
    "forwarded",
    "host",
    "origin",
    "x-http-method-override",
    "x-original-url",
    "x-rewrite-url",
];

#[derive(Clone)]
pub(super) struct Gateway {
    client: reqwest::Client,
    /// Every request goes to this URL first. Nothing of the client's path or query is used.
    upstream: Url,
    forward_authorization: bool,
    challenger: Challenger,
}

impl Gateway {
    pub(super) fn new(upstream: Url, config: &Config, layer: EventsLayer) -> Result<Self> {
        Ok(Self {
            client: net::client([&upstream])?,
            upstream,
            forward_authorization: config.forward_authorization,
            challenger: Challenger {
                public_url: config.public_url.clone(),
                layer,
            },
        })
    }

    pub(super) fn service(self) -> BoxCloneSyncService<Request<Full<Bytes>>, Response, Infallible> {
        BoxCloneSyncService::new(tower::service_fn(move |request| {
            self.clone().forward(request)
        }))
    }

    /// Forwards a request, and streams the response back. Dropping the response's body closes the connection to the
    /// upstream, which is how a call is cancelled.
    async fn forward(
        self,
        request: Request<Full<Bytes>>,
    ) -> std::result::Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        // Some servers read `_` in a header's name as `-`.
        let mut headers = end_to_end(&head.headers, |name| {
            let read_as = name.as_str().replace('_', "-");
            WITHHELD.contains(&read_as.as_str())
                || read_as.starts_with("x-forwarded-")
                || (read_as == SESSION && name != SESSION)
        });
        if let Some(caller) = head.extensions.get::<Caller>() {
            headers.insert(USER, header_safe(caller.principal()));
            if let Some(tenant) = caller.tenant() {
                headers.insert(TENANT, header_safe(tenant));
            }
            let token = head
                .headers
                .get(AUTHORIZATION)
                .filter(|_| self.forward_authorization && is_oauth(caller));
            headers.extend(token.map(|token| (AUTHORIZATION, token.clone())));
        }
        let reply = match self.send(head.method, headers, &body).await {
            Ok(reply) => reply,
            Err(cause) => {
                tracing::warn!("the upstream {cause}");
                return Ok(unreachable(&body));
            }
        };
        if matches!(
            reply.status(),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        ) {
            return Ok(self.refused(reply, &head.headers, &body).await);
        }
        let (status, headers) = (reply.status(), for_the_client(reply.headers()));
        Ok((status, headers, Body::new(reqwest::Body::from(reply))).into_response())
    }

    /// Sends a request to the upstream. Follows redirects with the same method and body, but only within the origin, so
    /// that no user's name is sent elsewhere. The error completes a sentence about the upstream.
    async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: &Bytes,
    ) -> std::result::Result<reqwest::Response, String> {
        let mut url = self.upstream.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self
                .client
                .request(method.clone(), url.clone())
                .headers(headers.clone());
            let reply = request.body(body.clone()).send().await;
            let reply = reply.map_err(|error| format!("did not answer: {}", net::cause(error)))?;
            let status = reply.status();
            if !status.is_redirection() {
                return Ok(reply);
            }
            let location = reply
                .headers()
                .get(LOCATION)
                .and_then(|it| url.join(it.to_str().ok()?).ok());
            let location = location.filter(|_| matches!(status.as_u16(), 301 | 302 | 307 | 308));
            let location =
                location.ok_or_else(|| format!("answered {status}, which cannot be followed"))?;
            if location.origin() != url.origin() {
                let origin = location.origin().ascii_serialization();
                return Err(format!(
                    "redirects to another origin, {origin}; write the URL that it serves as `upstream`"
                ));
            }
            // Change only the path and the query, because a `Location` would lose any credentials in
            // the configured URL.
            url.set_path(location.path());
            url.set_query(location.query());
        }
        Err(format!("redirects more than {MAX_REDIRECTS} times"))
    }

    async fn refused(
        &self,
        reply: reqwest::Response,
        request: &HeaderMap,
        body: &[u8],
    ) -> Response {
        let (status, mut headers) = (reply.status(), for_the_client(reply.headers()));
        // A body that is too large is dropped.
        headers.remove(http::header::CONTENT_LENGTH);
        let challenge = reply
            .headers()
            .get(WWW_AUTHENTICATE)
            .map(|it| it.to_str().unwrap_or_default().to_owned());
        let said = net::read_reply(reply, MAX_REFUSAL)
            .await
            .unwrap_or_default();
        // The upstream's answer may quote the token that it was given, so hide that in the log.
        let token = request
            .get(AUTHORIZATION)
            .and_then(|it| it.to_str().ok()?.split_whitespace().nth(1));
        let loggable = |text: &str| {
            format!(
                "{:.300}",
                token.map_or(text.into(), |token| text.replace(token, "<token>"))
            )
        };
        tracing::warn!(
            challenge = ?challenge.as_deref().map(loggable),
            said = ?loggable(&String::from_utf8_lossy(&said)),
            "the upstream refused a request with {status}; it gets the caller's token only with forward_authorization",
        );
        // A 403 with no challenge is the app's own decision, so pass its body on unchanged.
        if challenge.is_none() && status == StatusCode::FORBIDDEN {
            return (status, headers, Body::from(said)).into_response();
        }
        let error = rpc::error(
            rpc::INVALID_REQUEST,
            "The upstream MCP server refused this caller",
        );
        let response = (status, axum::Json(rpc::failure_for(body, &error))).into_response();
        self.challenger
            .rewrite(&challenge.unwrap_or_default(), request, response)
    }
}

/// Returns the response headers to pass on. Leaves out those that would reveal the upstream's address, and the CORS
/// headers, which the layer sets.
fn for_the_client(headers: &HeaderMap) -> HeaderMap {
    end_to_end(headers, |name| {
        [LOCATION, CONTENT_LOCATION, WWW_AUTHENTICATE].contains(name)
            || name.as_str().starts_with("access-control-")
    })
}

fn end_to_end(headers: &HeaderMap, is_withheld: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let named = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    let dropped: Vec<&str> = named.map(str::trim).chain(HOP_BY_HOP).collect();
    let is_kept =
        |name: &HeaderName| !is_withheld(name) && !dropped.iter().any(|dropped| name == dropped);
    headers
        .iter()
        .filter(|(name, _)| is_kept(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Percent-encodes `%` and whatever is not visible ASCII, so that two different names never give the same header value.
fn header_safe(name: &str) -> HeaderValue {
    let encode = |byte: u8| {
        if byte.is_ascii_graphic() && byte != b'%' {
            char::from(byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    let encoded: String = name.bytes().map(encode).collect();
    encoded.try_into().expect("it is visible ASCII")
}

fn unreachable(request: &[u8]) -> Response {
    let message = "The upstream MCP server cannot be reached; try again shortly. Subscriptions are not affected";
    let mut error = rpc::error(rpc::INTERNAL_ERROR, message);
    error["data"] = json!({ "retryable": true });
    (
        StatusCode::BAD_GATEWAY,
        [(RETRY_AFTER, "1")],
        axum::Json(rpc::failure_for(request, &error)),
    )
        .into_response()
}
