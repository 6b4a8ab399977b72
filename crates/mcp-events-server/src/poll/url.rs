//! A conditional GET.

use std::time::Duration;

use http::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, LOCATION};
use http::{HeaderName, StatusCode};
use mcp_events_util::net;
use reqwest::redirect::Policy;
use url::Url;

use super::{Answer, Fault, Fetcher, MAX_ANSWER, Validators};

const MAX_REDIRECTS: usize = 5;
/// The longest `Retry-After` that is obeyed, so that one wrong header cannot silence a source for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Some servers, such as GitHub's API, refuse a request that has no `User-Agent`.
const USER_AGENT: &str = concat!("mcp-events/", env!("CARGO_PKG_VERSION"));

impl Fetcher {
    pub(super) async fn get(&mut self, url: &Url, known: &Validators) -> Result<Answer, Fault> {
        let mut request = self
            .client(url, self.poll_config.headers.is_empty())?
            .get(url.clone());
        for (name, value) in [
            (IF_NONE_MATCH, &known.etag),
            (IF_MODIFIED_SINCE, &known.last_modified),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let reply = request.send().await;
        let reply =
            reply.map_err(|error| format!("the URL cannot be reached: {}", net::cause(error)))?;
        let header = |name: HeaderName| Some(reply.headers().get(name)?.to_str().ok()?.to_owned());
        let status = reply.status();
        if status == StatusCode::NOT_MODIFIED && *known != Validators::default() {
            return Ok(Answer::Unchanged);
        }
        if let Some(location) = header(LOCATION)
            .and_then(|it| url.join(&it).ok())
            .filter(|_| status.is_redirection())
        {
            if location.origin() == url.origin() {
                return Err(format!("the URL redirects more than {MAX_REDIRECTS} times").into());
            }
            let origin = location.origin().ascii_serialization();
            return Err(format!("the URL redirects to {origin}, which is not followed; write the final one as poll.url").into());
        }
        // Other successes, such as 202 or 204, do not carry the resource's current state, so they count as failures.
        if ![StatusCode::OK, StatusCode::NON_AUTHORITATIVE_INFORMATION].contains(&status) {
            return Err(Fault {
                cause: format!("the URL answered {status}"),
                retry_after: mcp_events::retry_after(reply.headers())
                    .map(|it| it.min(MAX_RETRY_AFTER)),
            });
        }
        let validators = Validators {
            etag: header(ETAG),
            last_modified: header(LAST_MODIFIED),
        };
        let body = net::read_reply(reply, MAX_ANSWER)
            .await
            .map_err(|error| error.to_string())?;
        Ok(Answer::New { body, validators })
    }

    /// Returns the HTTP client, which is built on first use. It follows redirects within the URL's origin. With
    /// `may_leave`, it also follows a redirect to any HTTPS URL, where the certificate check keeps a stranger's server
    /// from pointing us at a private one.
    pub(super) fn client(&mut self, url: &Url, may_leave: bool) -> Result<reqwest::Client, String> {
        if let Some(client) = &self.http {
            return Ok(client.clone());
        }
        let origin = url.origin();
        let policy = Policy::custom(move |attempt| {
            let next = attempt.url();
            let is_allowed = next.origin() == origin || (may_leave && next.scheme() == "https");
            if is_allowed && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let is_target = matches!(self.poll_config.target, mcp_events_sources::Target::Url(_));
        let is_outside = is_target && !mcp_events::webhook::is_loopback(url);
        let mut builder = net::client_builder(is_outside || url.scheme() == "https");
        if !is_outside {
            builder = builder.no_proxy();
        }
        let builder = builder
            .redirect(policy)
            .referer(false)
            .user_agent(USER_AGENT);
        let client = builder
            .default_headers(self.poll_config.headers.clone())
            .build()
            .map_err(net::cause)?;
        Ok(self.http.insert(client).clone())
    }
}
