//! Getting a document from a URL that a subscriber has chosen.

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Request, Response};
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::connection::Connection;
use super::dial::Purpose;
use super::{Egress, Failure, addressed};
use crate::protocol::{CallbackUrl, Reason};

const MAX_REDIRECTS: usize = 5;

impl Egress {
    pub(crate) fn is_trusted(&self, url: &Url) -> bool {
        parse(url).is_ok_and(|url| self.dialer.is_trusted(&url.origin))
    }

    /// Sends a GET and follows redirects, all within the timeout. Each request has a connection of its own, to an
    /// address that was just checked. `turn` is awaited before each request. Returns the last reply with its URL.
    pub(crate) async fn download<F: Future<Output = ()>>(
        &self,
        url: &Url,
        headers: &HeaderMap,
        limit: usize,
        turn: impl Fn(Url) -> F,
    ) -> Result<(Url, Response<Bytes>), Failure> {
        let (mut url, deadline) = (url.clone(), Instant::now() + self.timeout);
        for _ in 0..=MAX_REDIRECTS {
            let target = parse(&url)?;
            let waiting = timeout_at(deadline, turn(url.clone()));
            waiting.await.map_err(|_| self.timed_out())?;
            let dialing = timeout_at(
                deadline,
                self.dialer.dial(&target.origin, Purpose::Download),
            );
            let stream = dialing.await.map_err(|_| self.timed_out())??;
            let mut connection = Connection::new(stream).await.map_err(Failure::broken)?;
            let mut request = Request::default();
            request.headers_mut().clone_from(headers);
            let reply = connection.send(addressed(request, &target), deadline).await;
            let (head, body) = reply
                .ok_or_else(|| self.timed_out())?
                .map_err(Failure::broken)?
                .into_parts();
            let location = head
                .headers
                .get(LOCATION)
                .filter(|_| head.status.is_redirection() && head.status != 304);
            if let Some(location) = location {
                let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
                url = next.map_err(|_| faulty("it redirects to something that is no URL"))?;
                continue;
            }
            let body = match head.status.is_success() {
                true => connection
                    .read(body, limit)
                    .await
                    .ok_or_else(|| self.timed_out())?
                    .map_err(faulty)?,
                false => Bytes::new(),
            };
            return Ok((url, Response::from_parts(head, body)));
        }
        Err(faulty(format!(
            "it redirects more than {MAX_REDIRECTS} times"
        )))
    }
}

fn parse(url: &Url) -> Result<CallbackUrl, Failure> {
    let parsed = url[..Position::AfterQuery].parse();
    parsed.map_err(|problem| faulty(format!("it leads to a URL that {problem}")))
}

fn faulty(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::Http4xx, cause)
}
