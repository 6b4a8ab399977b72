//! Receives one webhook request: verifies who sent it, reads it, and stores its events.

use std::borrow::Cow;
use std::fmt::Display;

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use mcp_events::{Connection, Events, OperationError, SourceHandle};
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

/// Where a webhook has arrived: a source, or one of its connections. It serves one request.
pub struct Endpoint<'a> {
    source: &'a Source,
    events: &'a Events,
    connection: Option<Connection>,
    verifier: Cow<'a, Verifier>,
    /// A secret that came at the end of the URL.
    in_path: Option<&'a str>,
}

/// A request whose headers have passed their checks. Its body has yet to be [read](Self::read).
pub struct Request<'a> {
    endpoint: &'a Endpoint<'a>,
    headers: &'a HeaderMap,
    proof: Proof,
}

impl Source {
    /// Verifies a webhook, and stores its events. A request that is refused shows in [`Events::refusals`].
    ///
    /// For a source with connections, use [`endpoint`](Self::endpoint).
    pub async fn receive(
        &self,
        events: &Events,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Receipt, Rejection> {
        self.endpoint(events, "")
            .await?
            .receive(headers, body)
            .await
    }

    /// Finds where a webhook has arrived. `path` is what follows the source's name in the URL: the id of a connection if
    /// the source has connections, and then the secret if the sender puts that in the URL.
    pub async fn endpoint<'a>(
        &'a self,
        events: &'a Events,
        path: &'a str,
    ) -> Result<Endpoint<'a>, Rejection> {
        let found = self.find_endpoint(events, path).await;
        found.inspect_err(|it| events.source(&self.name).record_refusal(&it.cause))
    }

    async fn find_endpoint<'a>(
        &'a self,
        events: &'a Events,
        path: &'a str,
    ) -> Result<Endpoint<'a>, Rejection> {
        let not_found = |cause| Rejection::new(StatusCode::NOT_FOUND, cause);
        let handle = events.source(&self.name);
        let (verifier, connection, rest) = match &self.arrival {
            Arrival::Webhook(verifier) => (Cow::Borrowed(verifier), None, path),
            Arrival::Connections if path.is_empty() => {
                return Err(not_found(
                    "this source's URL ends with the id of a connection",
                ));
            }
            Arrival::Connections => {
                let (id, rest) = path.split_once('/').unwrap_or((path, ""));
                let found = handle
                    .connection(id)
                    .await
                    .map_err(|cause| self.unavailable(cause))?;
                let connection =
                    found.ok_or_else(|| not_found("this source has no connection with that id"))?;
                let verifier = Verifier::new(&self.description, &connection.secrets);
                (Cow::Owned(verifier), Some(connection), rest)
            }
            Arrival::Poll(_) => {
                return Err(not_found("this source is polled, and takes no webhooks"));
            }
            Arrival::OnDemand => return Err(not_found("this source takes no webhooks")),
        };
        Ok(Endpoint {
            source: self,
            events,
            connection,
            verifier,
            in_path: Some(rest).filter(|it| !it.is_empty()),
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
        self.store_with(events.source(&self.name), self.tenant.as_deref(), reading)
            .await
    }

    async fn store_with(
        &self,
        handle: SourceHandle<'_>,
        tenant: Option<&str>,
        reading: Reading,
    ) -> Result<Receipt, Rejection> {
        let source = &self.name;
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
            handle.record_held_back(tenant, cause);
        }
        let unavailable = |cause| self.unavailable(cause);
        let changed = handle.forget_states(tenant, &reading.changed_subjects);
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

    fn unavailable(&self, cause: OperationError) -> Rejection {
        tracing::error!(source = self.name, %cause, "cannot store a source's events");
        Rejection::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }
}

impl Endpoint<'_> {
    /// Verifies a webhook, and stores its events. This calls [`accept`](Self::accept), [`Request::read`] and
    /// [`store`](Self::store) in turn, and records a refusal.
    pub async fn receive(self, headers: &HeaderMap, body: &[u8]) -> Result<Receipt, Rejection> {
        let reading = self.accept(headers).and_then(|it| it.read(body));
        let reading = reading.inspect_err(|it| self.record_refusal(&it.cause))?;
        self.store(reading).await
    }

    /// Checks what can be checked before the body is read.
    pub fn accept<'a>(&'a self, headers: &'a HeaderMap) -> Result<Request<'a>, Rejection> {
        if self.in_path.is_some() && !self.verifier.takes_token {
            let cause = match self.connection {
                Some(_) => "this connection's URL ends with its id",
                None => "this source's URL ends with its name",
            };
            return Err(Rejection::new(StatusCode::NOT_FOUND, cause));
        }
        let proof = self.verifier.check_head(headers, self.in_path);
        Ok(Request {
            endpoint: self,
            headers,
            proof: proof.map_err(|fault| self.unproven(fault))?,
        })
    }

    /// Stores the events of a request, and records why any of its items made no event.
    pub async fn store(&self, reading: Reading) -> Result<Receipt, Rejection> {
        let tenant = self.tenant().or(self.source.tenant.as_deref());
        self.source.store_with(self.handle(), tenant, reading).await
    }

    /// Returns the tenant of the connection, if this is one.
    pub fn tenant(&self) -> Option<&str> {
        self.connection.as_ref().map(|it| it.tenant.as_str())
    }

    /// Adds the request to [`Events::refusals`].
    pub fn record_refusal(&self, cause: &str) {
        self.handle().record_refusal(cause);
    }

    fn handle(&self) -> SourceHandle<'_> {
        let handle = self.events.source(&self.source.name);
        self.connection.iter().fold(handle, SourceHandle::through)
    }

    fn unproven(&self, fault: String) -> Rejection {
        tracing::warn!(
            target: "mcp_events::refusal",
            source = self.source.name,
            tenant = self.tenant(),
            "refused a request: {fault}",
        );
        let fault = match self.connection {
            Some(_) => fault.replace("the source's secret", "the connection's secret"),
            None => fault,
        };
        Rejection::new(StatusCode::UNAUTHORIZED, fault)
    }
}

impl Request<'_> {
    /// Checks the signature, and maps the body to events. It does no IO, and takes time in proportion to the body.
    pub fn read(self, body: &[u8]) -> Result<Reading, Rejection> {
        let Self {
            endpoint,
            headers,
            proof,
        } = self;
        if proof == Proof::NeedsSignature {
            let checked = endpoint
                .verifier
                .check_signature(headers, body, Timestamp::now());
            checked.map_err(|fault| endpoint.unproven(fault))?;
        }
        endpoint.source.read_fetched(headers, body)
    }
}
