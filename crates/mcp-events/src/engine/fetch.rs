//! Fetching a URL that an untrusted party has chosen.

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderValue, Request, Response};

use super::Events;
use crate::access::Outage;
use crate::protocol::CallbackUrl;

impl Events {
    /// Gets a small JSON document from a URL that someone else has chosen, under the rules for callbacks: HTTPS, public
    /// addresses only, no redirect, and the delivery timeout. A body of over 16 KiB comes back empty.
    ///
    /// The error is for the operator. It can reveal what a private name resolves to.
    pub async fn fetch(&self, url: &str) -> Result<Response<Bytes>, Outage> {
        let url: CallbackUrl = url
            .parse()
            .map_err(|problem| Outage::new(format!("the URL {problem}")))?;
        let request = || {
            let mut request = Request::default();
            let json = HeaderValue::from_static("application/json");
            request.headers_mut().insert(ACCEPT, json);
            Some(request)
        };
        let engine = self.engine();
        let reply = engine.webhook_client.egress.send(&url, request).await;
        let reply = reply.map_err(|failure| Outage::new(failure.cause))?;
        Ok(reply.unwrap_or_default())
    }
}
