//! Asking the issuer for a JSON document.

use std::error::Error;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use crate::access::Outage;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT: usize = 1 << 20;

/// Builds the HTTP client for requests to the issuer. The client follows no redirect and uses no proxy.
pub(super) fn client(needs_tls: bool) -> Result<reqwest::Client, String> {
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
        // Below the five seconds after which Node and uvicorn close an idle connection.
        .pool_idle_timeout(Duration::from_secs(4));
    // Plain HTTP should work on a machine that has no root certificates to load.
    if !needs_tls {
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| root_cause(&error))
}

pub(super) async fn fetch(request: reqwest::RequestBuilder) -> Result<Value, Outage> {
    let outage = |cause: String| Outage::new(format!("the issuer failed: {cause}"));
    let reply = request.send().await;
    let reply = reply.map_err(|error| outage(root_cause(&error.without_url())))?;
    if !reply.status().is_success() {
        return Err(outage(format!(
            "{} answered {}",
            reply.url().path(),
            reply.status()
        )));
    }
    let body = Limited::new(reqwest::Body::from(reply), MAX_DOCUMENT)
        .collect()
        .await;
    let body = body
        .map_err(|error| outage(root_cause(&*error)))?
        .to_bytes();
    serde_json::from_slice(&body).map_err(|_| outage("its answer is not JSON".into()))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}
