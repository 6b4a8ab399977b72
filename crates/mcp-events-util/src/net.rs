//! HTTP plumbing: serving a router, and calling URLs that the operator chose.

use std::error::Error;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::exit::{Failure, Result};

/// How long a request's head may take to arrive, and so also how long an idle connection stays open. Common load
/// balancers reuse a connection for 60 seconds. With a shorter timeout, they would answer 502 to a request that
/// raced the close.
const HEAD_TIMEOUT: Duration = Duration::from_secs(65);
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 64 << 10;
/// How long a shutdown waits for requests in progress.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a closing connection keeps reading, so that a client that is still sending a refused body can
/// read the refusal.
const LINGER: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    pub address: SocketAddr,
}

impl Listener {
    /// Listens on an address. If that fails, the error tells the user to change the setting that `setting` names.
    pub async fn bind(address: &str, setting: &str) -> Result<Self> {
        let bind = async {
            let address = tokio::net::lookup_host(address)
                .await?
                .next()
                .ok_or(std::io::ErrorKind::NotFound)?;
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            // Every stream's client reconnects at once after a restart, which the default backlog would drop.
            let socket = socket.listen(4096)?;
            std::io::Result::Ok(Self {
                address: socket.local_addr()?,
                socket,
                tls: None,
            })
        };
        bind.await.map_err(|error| {
            let advice = match error.kind() {
                std::io::ErrorKind::PermissionDenied => {
                    r#"a port below 1024 needs a privilege, which on Linux `sudo setcap cap_net_bind_service=+ep "$(command -v mcp-events)"` gives"#.into()
                }
                _ => format!("stop the server that is there, or change {setting}"),
            };
            Failure::failed(format!("cannot listen on {address}: {error}; {advice}"))
        })
    }

    pub fn with_tls(self, tls: Option<Arc<ServerConfig>>) -> Self {
        Self { tls, ..self }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Returns the URL at which this machine reaches the listener.
    pub fn url(&self) -> String {
        local_url(self.scheme(), self.address)
    }

    /// Serves until `stop`, and then until the requests under way have finished.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let connections = TaskTracker::new();
        let room = Arc::new(Semaphore::new(max_connections()));
        let accept = async || {
            (
                room.clone().acquire_owned().await,
                self.socket.accept().await,
            )
        };
        while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    let connection =
                        accept_connection(stream, self.tls.clone(), router.clone(), stop.clone());
                    connections.spawn(async move { (connection.await, place) });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.socket);
        connections.close();
        timeout(DRAIN_TIMEOUT, connections.wait())
            .await
            .unwrap_or_default();
    }
}

/// Returns the URL at which this machine reaches a `listen` address, whose host may be a name.
pub fn listen_url(scheme: &str, listen: &str) -> String {
    match listen.parse() {
        Ok(address) => local_url(scheme, address),
        Err(_) => format!("{scheme}://{listen}"),
    }
}

fn local_url(scheme: &str, address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("{scheme}://127.0.0.1:{}", address.port())
    } else {
        format!("{scheme}://{address}")
    }
}

/// Raises the limit on open files as far as it goes, and returns it.
pub fn allow_many_files() -> usize {
    rlimit::increase_nofile_limit(1 << 20).unwrap_or(1024) as usize
}

/// Returns the most connections that a listener may have open. The rest of the limit on open files is left for the
/// library's attempts, its idle connections and the store.
fn max_connections() -> usize {
    let files = allow_many_files();
    files - (files / 2).min(9600)
}

async fn accept_connection(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    router: Router,
    stop: CancellationToken,
) {
    stream.set_nodelay(true).unwrap_or_default();
    let Some(tls) = tls else {
        return serve_connection(stream, router, stop).await;
    };
    // Boxed, so that a plain connection's task does not have the size of a TLS session.
    let secure = Box::pin(async {
        let handshake = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(stream));
        if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(handshake).await {
            serve_connection(stream, router, stop.clone()).await;
        }
    });
    secure.await;
}

async fn serve_connection(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    stop: CancellationToken,
) {
    {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD);
        let mut connection = pin!(
            builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        );
        // A connection's errors are its client's doing, and there is nobody left to tell.
        if stop
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            return connection.await.unwrap_or_default();
        }
    }
    // Closing with unread input sends a reset, which can destroy a 413 before the client has read it.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    drop(timeout(LINGER, linger).await);
}

/// Why a body could not be read.
#[derive(Debug, PartialEq, Eq)]
pub enum BodyError {
    TooLarge,
    Incomplete,
}

/// Reads a request's body. One that declares itself too large is refused unread.
pub async fn read_body(
    body: axum::body::Body,
    limit: usize,
) -> std::result::Result<Bytes, BodyError> {
    if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(BodyError::TooLarge);
    }
    match timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => {
            Err(BodyError::TooLarge)
        }
        _ => Err(BodyError::Incomplete),
    }
}

/// Builds an HTTP client for these URLs. The client follows no redirect and uses no proxy.
pub fn client<'a>(urls: impl IntoIterator<Item = &'a Url>) -> Result<reqwest::Client> {
    let needs_tls = urls.into_iter().any(|url| url.scheme() != "http");
    let builder = client_builder(needs_tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    builder
        .build()
        .map_err(|error| Failure::failed(cause(error)))
}

pub fn client_builder(needs_tls: bool) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        // Below the five seconds after which Node and uvicorn close an idle connection.
        .pool_idle_timeout(Duration::from_secs(4));
    // Plain HTTP should work on a machine that has no root certificates to load.
    if needs_tls {
        builder
    } else {
        builder.tls_certs_only([])
    }
}

/// Why a reply could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReplyError {
    #[error("the reply is over {limit} bytes")]
    TooLarge { limit: usize },
    /// The body could not be read to its end. The string is the cause.
    #[error("{0}")]
    Broken(String),
}

/// Reads a reply's body, up to a limit.
pub async fn read_reply(
    reply: reqwest::Response,
    limit: usize,
) -> std::result::Result<Bytes, ReplyError> {
    match Limited::new(reqwest::Body::from(reply), limit)
        .collect()
        .await
    {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) => match error.downcast() {
            Ok(error) => Err(ReplyError::Broken(cause(*error))),
            Err(_) => Err(ReplyError::TooLarge { limit }),
        },
    }
}

/// Returns the message of an error's root cause. The URL is left out, because it can hold a token.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn Error), |&error| error.source())
        .last()
        .unwrap_or(&error)
        .to_string()
}
