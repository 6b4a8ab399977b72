//! Signs a message and POSTs it. Events, challenges and envelopes all leave through here.

use bytes::Bytes;
use http::{Method, Request, Response};

use super::headers::{Message, signed_headers};
use super::{Target, transcript};
use crate::egress::{Egress, Failure};
use crate::time::WallTime;

pub(crate) struct WebhookClient {
    pub(crate) egress: Egress,
    /// Whether each request is logged in full.
    pub(crate) log_attempts: bool,
}

pub(crate) struct Posted {
    /// When the request was signed. If no connection was made, nothing was signed, and this is when the attempt ended.
    pub(super) signed_at: WallTime,
    /// `Ok(None)` if nothing was sent because `is_wanted` returned false.
    pub(crate) reply: Result<Option<Response<Bytes>>, Failure>,
}

impl WebhookClient {
    /// Signs and sends one message. `body` is called only once there is a connection, so an attempt that
    /// waits for a connection holds no body in memory. `is_wanted` is called just before the first byte is
    /// sent, and can cancel the request.
    pub(crate) async fn post(
        &self,
        target: &Target,
        message: Message<'_>,
        body: impl Fn() -> String,
        is_wanted: impl Fn() -> bool,
    ) -> Posted {
        let mut signed_at = None;
        let make = || {
            let mut request = Request::new(Bytes::from(body()));
            *request.method_mut() = Method::POST;
            *request.headers_mut() = signed_headers(
                target,
                message,
                request.body(),
                *signed_at.insert(WallTime::now()),
            );
            is_wanted().then_some(request)
        };
        let reply = self.egress.send(&target.callback, make).await;
        let signed_at = signed_at.unwrap_or_else(WallTime::now);
        if self.log_attempts {
            let outcome = match &reply {
                Ok(None) => return Posted { signed_at, reply },
                Ok(Some(response)) => response.status().to_string(),
                Err(failure) => failure.cause.clone(),
            };
            let request = transcript::describe(target, message, body(), signed_at);
            tracing::info!(target: "mcp_events::attempt", "attempt: {outcome}; to send it again: {}", request.curl);
        }
        Posted { signed_at, reply }
    }
}
