//! The checks that a request must pass before its body is parsed: host, origin, token and size.

use std::pin::pin;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;
use tower::BoxError;
use url::Url;

use super::budget::Room;
use super::reply::Reply;
use super::{Body, EventsLayer};
use crate::access::{Caller, Denial};
use crate::diagnostics;
use crate::engine::Engine;
use crate::protocol::{Error, is_loopback};
use crate::report::RefusalKind;

/// Bounds how long a client that trickles its body can hold a connection and a buffer.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A body of up to this many bytes needs no room in the budget. Each connection already has a buffer of this size.
const SMALL_BODY: usize = 64 << 10;
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);
/// The log target of refusals that anyone can cause, so that a logger can sum them up.
const REFUSAL: &str = "mcp_events::refusal";

pub(super) struct Unadmitted {
    status: StatusCode,
    error: Error,
    challenge: Option<String>,
}

impl Unadmitted {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            error: Error::InvalidRequest(message.into()),
            challenge: None,
        }
    }

    pub(super) fn into_response(self) -> Response<Body> {
        let mut response = Reply::anonymous().error(&self.error);
        *response.status_mut() = self.status;
        if let Some(challenge) = self
            .challenge
            .and_then(|challenge| challenge.try_into().ok())
        {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// Authenticates a request and reads its body. A large body comes with its room in the budget, which the caller must keep
/// while it serves the request.
pub(super) async fn admit<B>(
    layer: &EventsLayer,
    base: &Url,
    mut head: Parts,
    body: B,
) -> Result<(Caller, Request<Bytes>, Option<Room>), Unadmitted>
where
    B: http_body::Body<Error: Into<BoxError>>,
{
    let caller = match head.extensions.get::<Caller>() {
        Some(caller) => caller.clone(),
        None => authenticate(layer, &head, base).await?,
    };
    head.extensions.insert(caller.clone());

    let too_large = || {
        Unadmitted::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The body is over {} bytes", layer.max_body),
        )
    };
    if body.size_hint().lower() > layer.max_body as u64 {
        return Err(too_large());
    }
    let expected = body
        .size_hint()
        .upper()
        .map_or(layer.max_body, |size| size as usize);
    let read = async {
        let (mut body, mut bytes, mut room) = (
            pin!(Limited::new(body, layer.max_body)),
            BytesMut::new(),
            None,
        );
        loop {
            match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                None => return Ok((bytes.freeze(), room)),
                Some(Ok(data)) => data.into_iter().for_each(|data| bytes.put(data)),
                Some(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
                Some(Err(_)) => {
                    return Err(Unadmitted::new(
                        StatusCode::BAD_REQUEST,
                        "The body was cut short",
                    ));
                }
            }
            if bytes.len() > SMALL_BODY && room.is_none() {
                room = Some(wait_for_room(layer, &caller, expected).await?);
            }
        }
    };
    let too_slow = |_| {
        Unadmitted::new(
            StatusCode::REQUEST_TIMEOUT,
            "The body did not arrive in time",
        )
    };
    let (body, room) = timeout(BODY_TIMEOUT, read).await.map_err(too_slow)??;
    Ok((caller, Request::from_parts(head, body), room))
}

async fn wait_for_room(
    layer: &EventsLayer,
    caller: &Caller,
    bytes: usize,
) -> Result<Room, Unadmitted> {
    let room = timeout(ROOM_TIMEOUT, layer.bodies.room(caller.account(), bytes)).await;
    let busy = "Too many large requests are under way; wait for one to end";
    room.ok()
        .flatten()
        .ok_or_else(|| Unadmitted::new(StatusCode::TOO_MANY_REQUESTS, busy))
}

/// Checks `Host` and `Origin`, to refuse DNS rebinding and requests from other sites' pages. Returns the URL by which
/// the client knows the server.
pub(super) fn check_site(layer: &EventsLayer, head: &Parts) -> Result<Url, Unadmitted> {
    site(layer, head).inspect_err(|unadmitted| {
        // Log and record the refusal. A wrong host is the likeliest first mistake with a tunnel, and the client may not
        // show our reply to its user.
        let (host, origin) = (head.headers.get(HOST), head.headers.get(ORIGIN));
        tracing::warn!(target: REFUSAL, ?host, ?origin, "refused a request: {}", unadmitted.error);
        let sent = [("Host", host), ("Origin", origin)].map(|(name, value)| {
            value.map_or_else(String::new, |value| format!("; {name} was {value:?}"))
        });
        let cause = format!("{}{}", unadmitted.error, sent.concat());
        note(&layer.events.engine(), None, &cause);
    })
}

fn site(layer: &EventsLayer, head: &Parts) -> Result<Url, Unadmitted> {
    let public_url = layer.public_url.as_ref();
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok());
    let host = host.or(head.uri.authority().map(|authority| authority.as_str()));
    let is_ours = |url: &Url| {
        is_loopback(url) || public_url.is_some_and(|public| public.host() == url.host())
    };
    let Some(url) = host
        .and_then(|host| Url::parse(&format!("http://{host}")).ok())
        .filter(is_ours)
    else {
        return Err(Unadmitted::new(
            StatusCode::FORBIDDEN,
            "The Host header is neither loopback nor the host of public_url",
        ));
    };
    if let Some(origin) = head.headers.get(ORIGIN) {
        let origin = origin
            .to_str()
            .ok()
            .and_then(|origin| Url::parse(origin).ok());
        let is_ours = |url: Url| {
            let mut allowed = public_url.into_iter().chain(&layer.allowed_origins);
            is_loopback(&url) || allowed.any(|allowed| allowed.origin() == url.origin())
        };
        if !origin.is_some_and(is_ours) {
            return Err(Unadmitted::new(
                StatusCode::FORBIDDEN,
                "The Origin is neither loopback, that of public_url, nor in allowed_origins",
            ));
        }
    }
    Ok(public_url.cloned().unwrap_or(url))
}

async fn authenticate(layer: &EventsLayer, head: &Parts, base: &Url) -> Result<Caller, Unadmitted> {
    let credentials = head
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let denial = match token {
        Some(token) => match check_token(&layer.events.engine(), token).await {
            Ok(caller) => return Ok(caller),
            Err(denial) => Some(denial),
        },
        None => {
            note(
                &layer.events.engine(),
                None,
                "the request had no bearer token, and no known link",
            );
            None
        }
    };
    let (status, message, error) = match denial {
        None => (
            StatusCode::UNAUTHORIZED,
            "Send a token, as Authorization: Bearer",
            "",
        ),
        Some(Denial::Invalid | Denial::Faulty(_)) => (
            StatusCode::UNAUTHORIZED,
            "The token is not valid",
            r#", error="invalid_token""#,
        ),
        Some(Denial::InsufficientScope) => (
            StatusCode::FORBIDDEN,
            "The token lacks a required scope",
            r#", error="insufficient_scope""#,
        ),
        // Signing in again would not help, so the response has no `WWW-Authenticate` challenge.
        Some(Denial::NotAllowed { .. }) => {
            return Err(Unadmitted::new(
                StatusCode::FORBIDDEN,
                "This account may not use this server",
            ));
        }
        Some(Denial::Outage(cause)) => {
            return Err(Unadmitted {
                status: StatusCode::SERVICE_UNAVAILABLE,
                error: cause.into(),
                challenge: None,
            });
        }
    };
    let scopes = layer.scopes().filter(|scopes| !scopes.is_empty());
    let scope = scopes
        .map(|scopes| format!(r#", scope="{}""#, scopes.join(" ")))
        .unwrap_or_default();
    let base = base.as_str().trim_end_matches('/');
    let challenge = format!(
        r#"Bearer resource_metadata="{base}/.well-known/oauth-protected-resource/mcp"{error}{scope}"#
    );
    Err(Unadmitted {
        challenge: Some(challenge),
        ..Unadmitted::new(status, message)
    })
}

async fn check_token(engine: &Engine, token: &str) -> Result<Caller, Denial> {
    let checked = engine.authenticator.authenticate(token).await;
    let result = match &checked {
        Ok(_) => "accepted",
        Err(Denial::Outage(cause)) => {
            tracing::warn!(target: REFUSAL, %cause, "cannot check a token");
            "outage"
        }
        Err(denial @ Denial::NotAllowed { principal }) => {
            tracing::info!(target: REFUSAL, ?principal, "refused a token: {denial}");
            "refused"
        }
        Err(denial) => {
            tracing::info!(target: REFUSAL, "refused a token: {denial}");
            "refused"
        }
    };
    engine.metrics.sign_ins.with_label_values(&[result]).inc();
    match &checked {
        Ok(_) => {}
        Err(Denial::Outage(cause)) => note(
            engine,
            None,
            &format!("a token could not be checked: {cause}"),
        ),
        Err(denial) => {
            let principal = match denial {
                Denial::NotAllowed { principal } => Some(principal.as_str()),
                _ => None,
            };
            note(engine, principal, &format!("a token was refused: {denial}"));
        }
    }
    checked
}

fn note(engine: &Engine, principal: Option<&str>, cause: &str) {
    engine.diagnostics.refused(&diagnostics::NewRefusal {
        principal,
        ..diagnostics::NewRefusal::new(RefusalKind::SignIn, cause)
    });
}
