//! Receives one webhook request: verifies who sent it, reads it, and stores its events.

use std::fmt::Display;

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use mcp_events::Events;
use serde_json::{Value, json};

use crate::verifier::{Proof, Verifier};
use crate::webhook::{self, Reading, Unreadable};
use crate::{Arrival, Source};

/// Why a request was refused. Answer the sender with this status and text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct Rejection {
    /// The HTTP status, such as 401 if the request is not from the provider, or 503 if the store is unavailable.
    pub status: StatusCode,
    /// The reason, in words. It holds no secret.
    pub cause: String,
}

impl Rejection {
    fn new(status: StatusCode, cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self { status, cause }
    }
}

/// The result of a request that was accepted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// Answer the sender with status 200 and this JSON.
    pub body: Value,
    /// `stored`, `held_back` or `ignored`, as a label for metrics. `None` for a handshake, such as GitHub's ping.
    pub outcome: Option<&'static str>,
}

/// A request whose headers have passed their checks. Its body has yet to be [read](Self::read).
pub struct Request<'a> {
    source: &'a Source,
    verifier: &'a Verifier,
    headers: &'a HeaderMap,
    proof: Proof,
}

impl Source {
    /// Verifies a webhook, and stores its events. A request that is refused shows in [`Events::refusals`].
    ///
    /// This calls [`accept`](Self::accept), [`Request::read`] and [`store`](Self::store) in turn.
    pub async fn receive(
        &self,
        events: &Events,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Receipt, Rejection> {
        let reading = self.accept(headers, None).and_then(|it| it.read(body));
        let reading =
            reading.inspect_err(|it| events.source(&self.name).record_refusal(&it.cause))?;
        self.store(events, reading).await
    }

    /// Checks what can be checked before the body is read. `in_path` is a secret that came at the end of the URL.
    pub fn accept<'a>(
        &'a self,
        headers: &'a HeaderMap,
        in_path: Option<&str>,
    ) -> Result<Request<'a>, Rejection> {
        let not_found = |cause| Err(Rejection::new(StatusCode::NOT_FOUND, cause));
        let verifier = match &self.arrival {
            Arrival::Webhook(verifier) if verifier.takes_token || in_path.is_none() => verifier,
            Arrival::Webhook(_) => return not_found("this source's URL ends with its name"),
            Arrival::Poll(_) => return not_found("this source is polled, and takes no webhooks"),
            Arrival::OnDemand => return not_found("this source takes no webhooks"),
        };
        let proof = verifier.check_head(headers, in_path);
        Ok(Request {
            source: self,
            verifier,
            headers,
            proof: proof.map_err(|fault| self.unproven(fault))?,
        })
    }

    /// Maps a body that needs no signature, because it was fetched from the provider's own API.
    pub fn read_fetched(&self, headers: &HeaderMap, body: &[u8]) -> Result<Reading, Rejection> {
        webhook::read(self, headers, body).map_err(|cause| {
            let status = match cause {
                Unreadable::TooManyItems | Unreadable::TooDense(_) => StatusCode::PAYLOAD_TOO_LARGE,
                Unreadable::NotText | Unreadable::NotJson(_) => StatusCode::BAD_REQUEST,
            };
            Rejection::new(status, cause)
        })
    }

    /// Stores the events of a request, and records why any of its items made no event.
    pub async fn store(&self, events: &Events, reading: Reading) -> Result<Receipt, Rejection> {
        let (source, handle) = (&self.name, events.source(&self.name));
        handle.record_request();
        if let Some(body) = reading.handshake {
            return Ok(Receipt {
                body,
                outcome: None,
            });
        }
        reading
            .bad_items
            .iter()
            .for_each(|it| handle.record_refusal(it));
        reading
            .ignored
            .iter()
            .for_each(|it| handle.record_ignored(it));
        for cause in &reading.held_back {
            tracing::warn!(source, "{cause}");
            handle.record_held_back(self.tenant.as_deref(), cause);
        }
        let unavailable = |cause| {
            tracing::error!(source, %cause, "cannot store a source's events");
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, cause)
        };
        let changed = handle.forget_states(self.tenant.as_deref(), &reading.changed_subjects);
        changed.await.map_err(unavailable)?;
        let (outcome, published) = if !reading.events.is_empty() {
            let published = handle.publish(reading.events).await.map_err(unavailable)?;
            ("stored", published)
        } else if !reading.held_back.is_empty() {
            ("held_back", Vec::new())
        } else {
            let cause = reading.ignored.iter().chain(&reading.bad_items).next();
            let cause = cause.map_or("its list is empty", |it| it);
            tracing::info!(source, "ignored a request: {cause}");
            ("ignored", Vec::new())
        };
        Ok(Receipt {
            body: json!({ "events": published }),
            outcome: Some(outcome),
        })
    }

    fn unproven(&self, fault: String) -> Rejection {
        tracing::warn!(target: "mcp_events::refusal", source = self.name, "refused a request: {fault}");
        Rejection::new(StatusCode::UNAUTHORIZED, fault)
    }
}

impl Request<'_> {
    /// Checks the signature, and maps the body to events. It does no IO, and takes time in proportion to the body.
    pub fn read(self, body: &[u8]) -> Result<Reading, Rejection> {
        if self.proof == Proof::NeedsSignature {
            self.verifier
                .check_signature(self.headers, body, Timestamp::now())
                .map_err(|fault| self.source.unproven(fault))?;
        }
        self.source.read_fetched(self.headers, body)
    }
}
