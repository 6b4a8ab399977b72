//! A conditional GET, which follows a list's pages and heeds rate limits.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, AsHeaderName, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
    LINK, LOCATION,
};
use http::{HeaderMap, StatusCode};
use mcp_events_sources::changes::Page;
use mcp_events_util::net::{self, ReplyError};
use reqwest::redirect::Policy;
use url::Url;

use super::{Answer, Fault, Fetcher, MAX_ANSWER, Validators, text, too_large};

const MAX_REDIRECTS: usize = 5;
/// The longest wait that is obeyed, so that one wrong header cannot silence a source for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Some servers, such as GitHub's API, refuse a request that has no `User-Agent`.
const USER_AGENT: &str = concat!("mcp-events/", env!("CARGO_PKG_VERSION"));

/// How often a list is read even though it answers 304, which need not show that it has gained a second page.
const REREAD: Duration = Duration::from_secs(600);
/// A rate limit's reset from this number up is a Unix time. Below it, it is a number of seconds.
const FIRST_UNIX_TIME: f64 = 1e9;

/// An answer of 200, or of 304 if the request was conditional.
pub(crate) struct Reply {
    /// Empty for a 304.
    pub(crate) body: Bytes,
    /// The list's next page.
    pub(crate) next: Option<Url>,
    is_unchanged: bool,
    headers: HeaderMap,
    url: Url,
}

impl Fetcher {
    pub(super) async fn get_pages(
        &mut self,
        url: &Url,
        known: &Validators,
    ) -> Result<Answer, Fault> {
        let most = self.poll_config.pages;
        let mut reply = self.get(url, known, MAX_ANSWER).await?;
        if reply.is_unchanged {
            let may_have_grown = reply.next.is_some() || self.read_at.elapsed() > REREAD;
            if !(self.follows_pages && may_have_grown) {
                return Ok(Answer::Unchanged);
            }
            reply = self.get(url, &Validators::default(), MAX_ANSWER).await?;
        }
        self.read_at = Instant::now();
        // Validators speak only of the first page.
        let has_more = self.follows_pages && reply.next.is_some();
        let validators = if has_more {
            Validators::default()
        } else {
            Validators::of(&reply.headers)
        };
        let (mut pages, mut room) = (Vec::<Page>::new(), MAX_ANSWER);
        let problem = loop {
            room -= reply.body.len();
            pages.push(Page {
                text: text::decode(&reply.headers, &reply.body),
                url: Some(reply.url.clone()),
            });
            let is_new = |next: &Url| pages.iter().all(|it| it.url.as_ref() != Some(next));
            let Some(mut next) = reply.next.filter(|it| has_more && is_new(it)) else {
                break None;
            };
            if next.origin() != reply.url.origin() {
                let origin = next.origin().ascii_serialization();
                break Some(format!(
                    "the list goes on at {origin}, which is not followed, so its later items are not seen"
                ));
            }
            if pages.len() == most {
                break Some(format!(
                    "the list has more pages than poll.pages = {most}, so its later items are not seen, and one that moves up counts as added; raise poll.pages, or ask for fewer items"
                ));
            }
            if next.origin() == url.origin() {
                next.set_username(url.username())
                    .and(next.set_password(url.password()))
                    .unwrap_or_default();
            }
            reply = self
                .get(&next, &Validators::default(), room)
                .await
                .map_err(|fault| Fault {
                    cause: format!("at page {}, {}", pages.len() + 1, fault.cause),
                    ..fault
                })?;
        };
        Ok(Answer::New {
            pages,
            validators,
            problem,
        })
    }

    /// Makes one request, and reads up to `limit` bytes of its answer.
    pub(crate) async fn get(
        &mut self,
        url: &Url,
        known: &Validators,
        limit: usize,
    ) -> Result<Reply, Fault> {
        let client = self.client(url, self.poll_config.headers.is_empty())?;
        let request = client.get(url.clone()).headers(known.headers());
        let request = request.header(ACCEPT_ENCODING, text::ACCEPTED_ENCODINGS);
        let reply = request.send().await;
        let reply =
            reply.map_err(|error| format!("the URL cannot be reached: {}", net::cause(error)))?;
        let (status, headers, reached) =
            (reply.status(), reply.headers().clone(), reply.url().clone());
        let is_unchanged = status == StatusCode::NOT_MODIFIED && *known != Validators::default();
        let location = header(&headers, LOCATION).and_then(|it| url.join(it).ok());
        if let Some(location) = location.filter(|_| status.is_redirection() && !is_unchanged) {
            if location.origin() == url.origin() {
                return Err(format!("the URL redirects more than {MAX_REDIRECTS} times").into());
            }
            let origin = location.origin().ascii_serialization();
            return Err(format!("the URL redirects to {origin}, which is not followed; write the final one as poll.url").into());
        }
        // Other successes, such as 202 or 204, do not carry the resource's current state, so they count as failures.
        let body = if is_unchanged {
            Bytes::new()
        } else if [StatusCode::OK, StatusCode::NON_AUTHORITATIVE_INFORMATION].contains(&status) {
            let body = net::read_reply(reply, limit)
                .await
                .map_err(|error| match error {
                    ReplyError::TooLarge { .. } => too_large(limit),
                    ReplyError::Broken(cause) => cause,
                })?;
            text::decompress(&headers, body, limit)?
        } else {
            return Err(self.refusal(status, &headers));
        };
        self.backoff.reset();
        Ok(Reply {
            body,
            next: next_page(&headers, &reached),
            is_unchanged,
            headers,
            url: reached,
        })
    }

    /// Describes an answer that is no success, and works out how long the server wants to be left alone.
    fn refusal(&mut self, status: StatusCode, headers: &HeaderMap) -> Fault {
        let limit = |part: &str| {
            let names = [
                format!("x-ratelimit-{part}"),
                format!("x-rate-limit-{part}"),
                format!("ratelimit-{part}"),
            ];
            names
                .iter()
                .find_map(|name| header(headers, name)?.parse::<f64>().ok())
        };
        let is_used_up = limit("remaining") == Some(0.0);
        let is_limited = is_used_up || status == StatusCode::TOO_MANY_REQUESTS;
        let reset = limit("reset").filter(|_| is_limited).and_then(|reset| {
            let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs_f64();
            Duration::try_from_secs_f64(if reset < FIRST_UNIX_TIME {
                reset
            } else {
                reset - now
            })
            .ok()
        });
        let asked = mcp_events::retry_after(headers)
            .or(reset)
            .map(|it| it.min(MAX_RETRY_AFTER));
        let backs_off = is_limited || status == StatusCode::GONE;
        let why = if is_used_up {
            ", and its rate limit is used up"
        } else {
            ""
        };
        Fault {
            cause: format!("the URL answered {status}{why}"),
            status: Some(status),
            retry_after: asked.or_else(|| backs_off.then(|| self.backoff.next_pause())),
        }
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

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl Validators {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let time = |name| httpdate::parse_http_date(header(headers, name)?).ok();
        // `Last-Modified` counts whole seconds, so it cannot show a second change in the second of this answer.
        let answered = time(DATE).unwrap_or_else(SystemTime::now);
        let is_settled =
            time(LAST_MODIFIED).is_some_and(|it| it + Duration::from_secs(1) < answered);
        Self {
            etag: header(headers, ETAG).map(Into::into),
            last_modified: header(headers, LAST_MODIFIED)
                .filter(|_| is_settled)
                .map(Into::into),
        }
    }

    /// Returns the headers of a conditional request.
    pub(crate) fn headers(&self) -> HeaderMap {
        let both = [
            (IF_NONE_MATCH, &self.etag),
            (IF_MODIFIED_SINCE, &self.last_modified),
        ];
        let header =
            |(name, value): (_, &Option<String>)| Some((name, value.as_ref()?.parse().ok()?));
        both.into_iter().filter_map(header).collect()
    }
}

/// Returns the target of `rel="next"`. It forgives what real servers get wrong in the rest of a `Link` header, where a
/// strict parser would find no link at all.
fn next_page(headers: &HeaderMap, base: &Url) -> Option<Url> {
    let is_next = |parameter: &str| {
        let (name, value) = parameter.split_once('=').unwrap_or_default();
        let mut relations = value.split(['"', '\'', ' ']);
        name.trim().eq_ignore_ascii_case("rel")
            && relations.any(|it| it.eq_ignore_ascii_case("next"))
    };
    headers.get_all(LINK).iter().find_map(|line| {
        let line = String::from_utf8_lossy(line.as_bytes());
        let mut links = line.split('<').filter_map(|it| it.split_once('>'));
        let (target, _) =
            links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next))?;
        base.join(target).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_found_in_a_sloppy_header() {
        for (line, is_found) in [
            (r#"</1>; rel="prev", </2>; rel="next";"#, true),
            ("<>, </2>;title=\"zwö\";REL='next',", true),
            (r#"</2>; rel="last next""#, true),
            (r#"</2>; rel="next-archive"; title=next"#, false),
        ] {
            let headers = HeaderMap::from_iter([(
                LINK,
                http::HeaderValue::from_bytes(line.as_bytes()).unwrap(),
            )]);
            let next = next_page(&headers, &"https://e.test/1".parse().unwrap());
            assert_eq!(
                next.as_ref().map(Url::path),
                is_found.then_some("/2"),
                "{line}"
            );
        }
    }
}
