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
/// A body with more bytes than this is large.
const SMALL: usize = 256 << 10;

/// What a download must wait for.
pub(crate) trait Turns {
    fn before_request(&self, url: &Url) -> impl Future<Output = ()> + Send;
    /// Comes before the rest of a large body is read.
    fn before_large_body(&self) -> impl Future<Output = ()> + Send;
}

impl Egress {
    pub(crate) fn is_trusted(&self, url: &Url) -> bool {
        parse(url).is_ok_and(|url| self.dialer.is_trusted(&url.origin))
    }

    /// Sends a GET and follows redirects, all within the timeout. Each request has a connection of its own, to an
    /// address that was just checked. Returns the last reply with its URL.
    pub(crate) async fn download(
        &self,
        url: &Url,
        headers: &HeaderMap,
        limit: usize,
        turns: &impl Turns,
    ) -> Result<(Url, Response<Bytes>), Failure> {
        let (mut url, deadline) = (url.clone(), Instant::now() + self.timeout);
        for _ in 0..=MAX_REDIRECTS {
            let target = parse(&url)?;
            let waiting = timeout_at(deadline, turns.before_request(&url));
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
            let (head, mut body) = reply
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
            let mut read = Vec::new();
            for most in [SMALL.min(limit), limit]
                .into_iter()
                .filter(|_| head.status.is_success())
            {
                if read.len() > SMALL {
                    let waiting = timeout_at(deadline, turns.before_large_body());
                    waiting.await.map_err(|_| self.timed_out())?;
                }
                let outcome = connection.read(&mut body, &mut read, most).await;
                outcome
                    .ok_or_else(|| self.timed_out())?
                    .map_err(|_| faulty("its answer broke off"))?;
            }
            if read.len() > limit {
                return Err(faulty(format!("it is over {limit} bytes")));
            }
            return Ok((url, Response::from_parts(head, read.into())));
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
