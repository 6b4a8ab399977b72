//! The test kit's own webhook receiver. It serves one callback for each [`Role`], and records the requests they get.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use mcp_events::webhook::{MAX_BODY, Secret};
use mcp_events_util::net::{self, BodyError, Listener};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::check::{
    Evidence, ID, SIGNATURE, SUBSCRIPTION, Signed, TIMESTAMP, Verdict, describe, nonce,
};

/// The most requests to record. A healthy run makes about thirty, and the cap keeps a runaway server from filling our
/// memory.
const MAX_ATTEMPTS: usize = 1000;
/// How long the `Held` callback delays its reply: long enough for a check to refresh the subscription meanwhile, and
/// shorter than a server's delivery timeout.
const HOLD: Duration = Duration::from_secs(2);

/// The test kit's callbacks, named for how each behaves or is used. Checks share the callbacks, because each new
/// callback costs a challenge, and servers allow as few as ten challenges a minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Accepts everything.
    Plain,
    /// Fails its challenge.
    WrongEcho,
    /// Answers its first attempt with 503.
    Flaky,
    /// Answers its first event with 410.
    Gone,
    /// Answers its first event with 413.
    TooLarge,
    /// Redirects every event to `Elsewhere`. Checks use this callback for their invalid and experimental subscribes,
    /// because a subscription that the server wrongly accepts here cannot mislead another check.
    Probe,
    /// Is never subscribed.
    Elsewhere,
    /// Has its secret replaced.
    Rotated,
    /// Is unsubscribed between two events.
    Ended,
    /// Keeps its first attempt waiting, and then fails it.
    Held,
    /// Is left to expire.
    Expiring,
}

pub(super) const ROLES: [Role; 11] = {
    use Role::*;
    [
        Plain, WrongEcho, Flaky, Gone, TooLarge, Probe, Elsewhere, Rotated, Ended, Held, Expiring,
    ]
};

pub(super) struct Inbox {
    base: Url,
    /// A random part of each callback URL, so that no server remembers having verified the URL in an earlier run.
    nonce: String,
    attempts: watch::Sender<Vec<Arc<Attempt>>>,
}

/// One request to a callback.
#[derive(Debug)]
pub(super) struct Attempt {
    role: Role,
    method: Method,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) json: Value,
    pub(super) is_oversized: bool,
    pub(super) at: Instant,
    pub(super) time: SystemTime,
}

impl Inbox {
    pub(super) fn serve(listener: Listener, base: Url) -> Arc<Self> {
        let inbox = Arc::new(Self {
            base,
            nonce: nonce(),
            attempts: watch::Sender::default(),
        });
        let shared = inbox.clone();
        let router =
            Router::new().fallback(async move |request: Request| shared.receive(request).await);
        tokio::spawn(listener.serve(router, CancellationToken::new()));
        inbox
    }

    pub(super) fn url(&self, role: Role) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/{}",
            self.base.path().trim_end_matches('/'),
            self.segment(role)
        ));
        url
    }

    pub(super) fn attempts(&self, role: Role) -> Vec<Arc<Attempt>> {
        self.attempts
            .borrow()
            .iter()
            .filter(|attempt| attempt.role == role)
            .cloned()
            .collect()
    }

    /// Returns the first attempt of each event that has reached this callback, in order of arrival.
    pub(super) fn events(&self, role: Role) -> Vec<Arc<Attempt>> {
        let mut events: Vec<Arc<Attempt>> = Vec::new();
        for attempt in self
            .attempts(role)
            .into_iter()
            .filter(|attempt| attempt.is_event())
        {
            if !events.iter().any(|event| event.is_repeated_by(&attempt)) {
                events.push(attempt);
            }
        }
        events
    }

    /// Returns a later attempt of the same event at the same callback, if one has arrived.
    pub(super) fn repeat(&self, first: &Attempt) -> Option<Arc<Attempt>> {
        self.attempts(first.role)
            .into_iter()
            .find(|attempt| attempt.at > first.at && first.is_repeated_by(attempt))
    }

    /// Calls `find` now and after each incoming request, until it returns a value. Returns `None` after `limit`.
    pub(super) async fn wait<T>(
        &self,
        limit: Duration,
        find: impl Fn(&Self) -> Option<T>,
    ) -> Option<T> {
        let mut changes = self.attempts.subscribe();
        let search = async {
            loop {
                match find(self) {
                    Some(found) => return Some(found),
                    None => changes.changed().await.ok()?,
                }
            }
        };
        timeout(limit, search).await.ok()?
    }

    fn segment(&self, role: Role) -> String {
        format!("{role:?}-{}", self.nonce)
    }

    async fn receive(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Some(role) = ROLES
            .into_iter()
            .find(|role| head.uri.path().ends_with(&self.segment(*role)))
        else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let (body, is_oversized) = match net::read_body(body, MAX_BODY).await {
            Ok(body) => (body, false),
            Err(BodyError::TooLarge) => (Bytes::new(), true),
            Err(BodyError::Incomplete) => return StatusCode::BAD_REQUEST.into_response(),
        };
        let json = serde_json::from_slice(&body).unwrap_or_default();
        let (method, headers, at, time) =
            (head.method, head.headers, Instant::now(), SystemTime::now());
        let attempt = Arc::new(Attempt {
            role,
            method,
            headers,
            body,
            json,
            is_oversized,
            at,
            time,
        });
        self.attempts.send_modify(|attempts| {
            attempts.push(attempt.clone());
            attempts.truncate(MAX_ATTEMPTS);
        });
        self.answer(&attempt).await
    }

    async fn answer(&self, attempt: &Arc<Attempt>) -> Response {
        if attempt.is_challenge() {
            let echo = if attempt.role == Role::WrongEcho {
                &json!(nonce())
            } else {
                &attempt.json["challenge"]
            };
            return Json(json!({ "challenge": echo })).into_response();
        }
        let first = self.events(attempt.role).into_iter().next();
        let is_first_attempt = first
            .as_ref()
            .is_some_and(|first| Arc::ptr_eq(first, attempt));
        let is_first_event = first.is_some_and(|first| first.is_repeated_by(attempt));
        let status = match attempt.role {
            _ if attempt.is_oversized => StatusCode::PAYLOAD_TOO_LARGE,
            Role::Flaky if is_first_attempt => StatusCode::SERVICE_UNAVAILABLE,
            Role::Gone if is_first_event => StatusCode::GONE,
            Role::TooLarge if is_first_event => StatusCode::PAYLOAD_TOO_LARGE,
            Role::Held if is_first_attempt => {
                sleep(HOLD).await;
                StatusCode::SERVICE_UNAVAILABLE
            }
            Role::Probe => {
                // Both 307 and 302 are tried, because some HTTP clients follow only one of them after a POST.
                let status = if is_first_event {
                    StatusCode::TEMPORARY_REDIRECT
                } else {
                    StatusCode::FOUND
                };
                return (status, [(LOCATION, self.url(Role::Elsewhere).to_string())])
                    .into_response();
            }
            _ => StatusCode::OK,
        };
        (status, Json(json!({}))).into_response()
    }
}

impl Attempt {
    pub(super) fn is_challenge(&self) -> bool {
        self.json["type"] == "verification"
    }

    /// Whether the request counts as an event. Any body that is neither oversized nor a known control envelope does, so
    /// that a malformed event is still graded.
    fn is_event(&self) -> bool {
        !self.is_oversized
            && !matches!(
                self.json["type"].as_str(),
                Some("verification" | "gap" | "terminated")
            )
    }

    fn is_repeated_by(&self, other: &Self) -> bool {
        let id = &self.json["eventId"];
        if id.is_null() {
            self.body == other.body
        } else {
            *id == other.json["eventId"]
        }
    }

    /// Returns a header's value, or an empty string if the header is missing.
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    /// Checks the method, headers and signature, which both dialects require of every request to a callback.
    pub(super) fn authenticate(&self, secret: &Secret, subscription: &Value) -> Verdict<()> {
        self.require(self.method == Method::POST, "the method is not POST")?;
        self.require(
            self.header("content-type").starts_with("application/json"),
            "the content type is not JSON",
        )?;
        for name in [ID, TIMESTAMP, SIGNATURE, SUBSCRIPTION] {
            self.require(
                !self.header(name).is_empty(),
                format!("the {name} header is missing"),
            )?;
        }
        let is_ours = subscription == self.header(SUBSCRIPTION);
        self.require(
            is_ours,
            format!("{SUBSCRIPTION} is not the subscription's id, {subscription}"),
        )?;
        self.verify(secret).map_err(|cause| self.fault(cause))
    }

    /// Verifies the request's signature and timestamp. The error describes the likely cause of a failure.
    pub(super) fn verify(&self, secret: &Secret) -> Result<(), String> {
        let timestamp = self
            .header(TIMESTAMP)
            .parse()
            .map_err(|_| format!("{TIMESTAMP} is not an integer"))?;
        let signed = Signed {
            id: self.header(ID),
            timestamp,
            body: &self.body,
            signatures: self.header(SIGNATURE),
        };
        signed.verify(
            secret,
            Timestamp::try_from(self.time)
                .unwrap_or_default()
                .as_second(),
        )
    }
}

impl Evidence for Attempt {
    fn sent(&self) -> String {
        let cause = if self.is_challenge() {
            "events/subscribe"
        } else {
            "events/subscribe and a trigger"
        };
        let behaviour = match self.role {
            Role::WrongEcho => "fails its challenge",
            Role::Flaky => "answers 503 once",
            Role::Gone => "answers 410 once",
            Role::TooLarge => "answers 413 once",
            Role::Probe => "redirects events",
            Role::Elsewhere => "was never subscribed",
            Role::Held => "answers slowly, with 503, once",
            _ => "accepts everything",
        };
        format!("{cause}, for a callback that {behaviour}")
    }

    fn received(&self) -> String {
        format!("{} {}", self.method, describe(&self.headers, &self.body))
    }
}
