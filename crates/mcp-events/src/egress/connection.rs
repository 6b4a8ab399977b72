//! One HTTP/1.1 connection, driven by the task that is using it.
//!
//! hyper's own pool is not used, for two reasons. It gives each connection a task, which costs every request two
//! hand-offs between tasks. It also offers no way to check, just before sending, that a request is still wanted.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::dial::Stream;

/// The most bytes that are read of a reply's body. The reply's head may be four times as large. A challenge's echo is
/// far smaller.
const MAX_REPLY: usize = 16 * 1024;

type Driver = Pin<Box<http1::Connection<TokioIo<Stream>, Full<Bytes>>>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// The future that does the connection's IO. `None` once the connection has closed.
    driver: Option<Driver>,
    /// The timer for the latest request's deadline. One timer is reused, because moving a Tokio timer takes no lock,
    /// while creating and dropping one takes two.
    deadline: Pin<Box<Sleep>>,
}

impl Connection {
    pub(super) async fn new(stream: Stream) -> hyper::Result<Self> {
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(4 * MAX_REPLY)
            .handshake(TokioIo::new(stream))
            .await?;
        Ok(Self {
            sender,
            driver: Some(Box::pin(driver)),
            deadline: Box::pin(sleep_until(Instant::now())),
        })
    }

    /// Whether the connection can take a request. False if the other side has closed it since it was last used.
    pub(super) fn is_ready(&mut self) -> bool {
        // This poll needs no waker: the request that follows polls the driver again at once.
        self.driver.take_if(|driver| {
            driver
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
        });
        self.driver.is_some() && self.sender.is_ready()
    }

    /// Sends a request and waits for the head of the response. Returns `None` if the deadline comes first.
    pub(super) async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
        deadline: Instant,
    ) -> Option<hyper::Result<Response<Incoming>>> {
        self.deadline.as_mut().reset(deadline);
        let response = self.sender.send_request(request);
        self.drive(response).await
    }

    /// Reads the response's body, and returns it with the connection if that can be reused. If the body is too long,
    /// breaks off or misses the deadline, the result is an empty body and no connection.
    pub(super) async fn finish(mut self, body: Incoming) -> (Bytes, Option<Self>) {
        if body.is_end_stream() {
            return (Bytes::new(), self.driver.is_some().then_some(self));
        }
        match self.drive(Limited::new(body, MAX_REPLY).collect()).await {
            Some(Ok(body)) => (body.to_bytes(), self.driver.is_some().then_some(self)),
            _ => (Bytes::new(), None),
        }
    }

    /// Reads a body into `read` until it ends, or `read` has more than `most` bytes. Returns `None` if the deadline
    /// comes first.
    pub(super) async fn read(
        &mut self,
        body: &mut Incoming,
        read: &mut Vec<u8>,
        most: usize,
    ) -> Option<hyper::Result<()>> {
        self.drive(async {
            while read.len() <= most
                && let Some(frame) = body.frame().await
            {
                read.extend(frame?.into_data().unwrap_or_default());
            }
            Ok(())
        })
        .await
    }

    /// Runs the connection's IO until `work` is done. Returns `None` if the deadline comes first. A driver that
    /// finishes is dropped, which fails any request or body that waits on the connection.
    ///
    /// Only the driver can make `work` progress, and `work` is polled right after the driver. So `work` needs no waker,
    /// which saves the task from waking itself for each message between the two.
    async fn drive<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        // Both futures are exempt from Tokio's cooperative budget. Out of budget, `work` would wait for a waker that it
        // does not have. And a driver that always uses up the budget would keep the deadline from being seen.
        let mut work = pin!(unconstrained(work));
        let mut deadline = unconstrained(&mut self.deadline);
        poll_fn(|context| {
            self.driver
                .take_if(|driver| driver.as_mut().poll(context).is_ready());
            match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(done) => Poll::Ready(Some(done)),
                Poll::Pending => Pin::new(&mut deadline).poll(context).map(|()| None),
            }
        })
        .await
    }
}
