//! The HTTP client through which every request to a URL of a subscriber's goes. It checks addresses, takes no proxy from
//! the environment, and reads a bounded part of each reply. Only a download follows redirects.

mod address;
mod connection;
mod dial;
mod download;
mod proxy;
mod resolve;
mod sessions;

use std::collections::VecDeque;
use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use http::header::{HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use self::connection::Connection;
pub(crate) use self::dial::Dialer;
use self::dial::Purpose;
pub(crate) use self::download::Turns;
pub use self::proxy::Proxy;
#[cfg(fuzzing)]
pub(crate) use self::proxy::fuzz as fuzz_proxy;
use crate::protocol::{CallbackUrl, Origin, Reason};

/// How long an idle connection is kept. Common load balancers silently drop a connection after 60 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an idle connection is kept while more than `max_idle` are idle. The surplus is not closed at once, because
/// load comes in bursts, and a handshake costs far more than a delivery.
const SURPLUS_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a request to a callback failed.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// The coarse category that the subscriber is told.
    pub(crate) reason: Reason,
    /// The details, which only the operator sees.
    pub(crate) cause: String,
}

impl Failure {
    pub(crate) fn new(reason: Reason, cause: impl Display) -> Self {
        Self {
            reason,
            cause: cause.to_string(),
        }
    }

    pub(crate) fn of_status(status: http::StatusCode) -> Self {
        let note = if status.is_redirection() {
            ", and redirects are not followed"
        } else {
            ""
        };
        Self::new(
            Reason::of_status(status),
            format!("the callback answered {status}{note}"),
        )
    }

    fn refused(cause: impl Display) -> Self {
        Self::new(Reason::ConnectionRefused, cause)
    }

    fn broken(error: hyper::Error) -> Self {
        Self::refused(
            error
                .source()
                .map_or_else(|| error.to_string(), |source| format!("{error}: {source}")),
        )
    }
}

pub(crate) struct Egress {
    dialer: Dialer,
    timeout: Duration,
    /// A soft limit on idle connections over all origins, above which they time out sooner. Each connection costs a
    /// file descriptor and about 30 KiB.
    max_idle: usize,
    /// A limit on idle and busy connections together. Above it, opening a connection closes a surplus idle one.
    max_open: usize,
    busy: AtomicUsize,
    idle: Mutex<Idle>,
}

/// A guard that counts one request as busy until it is dropped.
struct Busy<'a>(&'a AtomicUsize);

impl<'a> Busy<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Idle {
    /// Each origin's idle connections, oldest first, with the time at which each became idle.
    by_origin: HashMap<Arc<Origin>, VecDeque<(Connection, Instant)>>,
    count: usize,
}

impl Egress {
    pub(crate) fn new(dialer: Dialer, timeout: Duration, max_busy: usize, max_idle: usize) -> Self {
        Self {
            dialer,
            timeout,
            max_idle,
            max_open: max_busy + max_idle,
            busy: AtomicUsize::new(0),
            idle: Mutex::default(),
        }
    }

    pub(crate) fn accepts_scheme(&self, url: &CallbackUrl) -> bool {
        self.dialer.accepts_scheme(&url.origin)
    }

    /// Sends a request and returns the reply, all within the timeout. It is safe to cancel.
    ///
    /// `make` builds the request once a connection is ready, just before the first byte goes out. If `make` returns
    /// `None`, nothing is sent and the result is `Ok(None)`. If a reused connection turns out to be broken, `make` is
    /// called a second time, for a new connection.
    pub(crate) async fn send(
        &self,
        url: &CallbackUrl,
        mut make: impl FnMut() -> Option<Request<Bytes>>,
    ) -> Result<Option<Response<Bytes>>, Failure> {
        let (origin, _busy) = (&url.origin, Busy::new(&self.busy));
        let deadline = Instant::now() + self.timeout;
        while let Some(mut connection) = self.take_idle(origin) {
            if !connection.is_ready() {
                continue;
            }
            let Some(request) = make() else {
                return Ok(None);
            };
            match connection.send(addressed(request, url), deadline).await {
                Some(Ok(reply)) => return Ok(Some(self.finish(origin, connection, reply).await)),
                Some(Err(error)) if error.is_parse() => return Err(Failure::broken(error)),
                // The receiver may have closed this idle connection just as we wrote. That does not count as the
                // receiver's failure, so try again on a new connection.
                Some(Err(_)) => break,
                None => return Err(self.timed_out()),
            }
        }
        let connecting = Box::pin(timeout_at(deadline, self.connect(origin)));
        let mut connection = connecting.await.map_err(|_| self.timed_out())??;
        let Some(request) = make() else {
            return Ok(None);
        };
        match connection.send(addressed(request, url), deadline).await {
            Some(Ok(reply)) => Ok(Some(self.finish(origin, connection, reply).await)),
            Some(Err(error)) => Err(Failure::broken(error)),
            None => Err(self.timed_out()),
        }
    }

    /// Closes the connections that have been idle too long.
    pub(crate) fn sweep(&self) {
        let idle = &mut *self.idle.lock();
        let timeout = if idle.count > self.max_idle {
            SURPLUS_TIMEOUT
        } else {
            IDLE_TIMEOUT
        };
        idle.by_origin.retain(|_, connections| {
            connections.retain(|(_, since)| since.elapsed() < timeout);
            !connections.is_empty()
        });
        idle.count = idle.by_origin.values().map(VecDeque::len).sum();
    }

    async fn connect(&self, origin: &Origin) -> Result<Connection, Failure> {
        self.make_room();
        let stream = self.dialer.dial(origin, Purpose::Callback).await?;
        Connection::new(stream).await.map_err(Failure::broken)
    }

    /// Reads the reply's body, and keeps the connection for reuse if possible. This cannot fail: the status has arrived
    /// and decides the outcome, so a body that cannot be read is returned empty.
    async fn finish(
        &self,
        origin: &Arc<Origin>,
        connection: Connection,
        reply: Response<Incoming>,
    ) -> Response<Bytes> {
        let (head, body) = reply.into_parts();
        let (body, reusable) = connection.finish(body).await;
        if let Some(connection) = reusable {
            self.keep_idle(origin, connection);
        }
        Response::from_parts(head, body)
    }

    fn timed_out(&self) -> Failure {
        let mut cause = format!("no answer within {:?}", self.timeout);
        if let Some(proxy) = &self.dialer.proxy {
            cause += &format!(", through the proxy {proxy}");
        }
        Failure::new(Reason::Timeout, cause)
    }

    fn take_idle(&self, origin: &Origin) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let (connection, _) = idle.by_origin.get_mut(origin)?.pop_back()?;
        idle.count -= 1;
        Some(connection)
    }

    fn keep_idle(&self, origin: &Arc<Origin>, connection: Connection) {
        let idle = &mut *self.idle.lock();
        idle.by_origin
            .entry(origin.clone())
            .or_default()
            .push_back((connection, Instant::now()));
        idle.count += 1;
    }

    fn make_room(&self) {
        let idle = &mut *self.idle.lock();
        if idle.count > self.max_idle
            && idle.count + self.busy.load(Ordering::Relaxed) > self.max_open
        {
            // Close the oldest connection of the origin that has the most, so that no origin can push out the others.
            idle.by_origin
                .values_mut()
                .max_by_key(|connections| connections.len())
                .map(VecDeque::pop_front);
            idle.count -= 1;
        }
    }
}

fn addressed(mut request: Request<Bytes>, url: &CallbackUrl) -> Request<Full<Bytes>> {
    *request.uri_mut() = url.target.clone().into();
    identify(request.headers_mut(), url);
    request.map(Full::new)
}

/// Adds the `User-Agent` and `Host` headers.
pub(crate) fn identify(headers: &mut HeaderMap, url: &CallbackUrl) {
    headers.insert(
        USER_AGENT,
        const { HeaderValue::from_static(concat!("mcp-events/", env!("CARGO_PKG_VERSION"))) },
    );
    headers.insert(HOST, url.origin.authority.clone());
}

#[cfg(test)]
mod tests {
    use axum::serve::ListenerExt;
    use futures_util::future::join_all;
    use tokio::net::TcpListener;
    use tokio::sync::Barrier;

    use super::*;

    const WAVE: usize = 4;

    /// Starts a callback that answers only once `WAVE` requests are waiting. Returns its URL and a count of the
    /// connections that it has accepted.
    async fn callback() -> (CallbackUrl, Arc<AtomicUsize>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let (accepted, wave) = (Arc::new(AtomicUsize::new(0)), Arc::new(Barrier::new(WAVE)));
        let counter = accepted.clone();
        let listener = listener.tap_io(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
        });
        let router = axum::Router::new().fallback(async move || {
            wave.wait().await;
        });
        tokio::spawn(axum::serve(listener, router).into_future());
        (url.parse().unwrap(), accepted)
    }

    #[tokio::test]
    async fn a_wave_reuses_the_last_ones_connections_which_give_way_to_another_origins() {
        let ((first, accepted), (second, _)) = (callback().await, callback().await);
        let dialer = Dialer::new(
            vec![Origin::clone(&first.origin), Origin::clone(&second.origin)],
            Vec::new(),
            None,
        );
        let egress = Egress::new(dialer.unwrap(), Duration::from_secs(30), WAVE, 1);
        for url in [&first, &first, &second] {
            let wave = (0..WAVE).map(|_| egress.send(url, || Some(Request::default())));
            assert!(join_all(wave).await.iter().all(Result::is_ok));
        }
        assert_eq!(accepted.load(Ordering::Relaxed), WAVE);
        assert_eq!(egress.idle.lock().count, WAVE + 1);
    }
}
