//! The callback for every sender. It verifies each signature and counts each delivery once.
//!
//! The path picks its manner:
//!
//! | Path | Answer |
//! |---|---|
//! | `/ok`, `/slow` | 200, at once or after 50 ms |
//! | `/distant` | 200, after 100 to 500 ms |
//! | `/hang` | None |
//! | `/dead`, `/limited` | 503; 429 with `Retry-After: 30` |
//! | `/picky` | 400 to an event whose id starts with `bad` |
//! | `/flaky` | 503 to 30% of attempts |
//! | `/tiring` | 200 at once, or after 5 s once the receiver is told to tire |
//! | `/digest` | 200, and it adds up each digest's `count` |
//! | `/bystander` | As `/slow`, and its arrivals are kept apart from the count |

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcp_events::webhook::Secret;
use parking_lot::Mutex;
use rustls::HandshakeKind;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::Notify;

use crate::SECRET;

pub(crate) struct Receiver {
    pub(crate) origin: String,
    pub(crate) certificate: PathBuf,
    shared: Arc<Shared>,
}

struct Shared {
    secret: Secret,
    hasher: RandomState,
    tally: Mutex<Tally>,
    reached: Notify,
    refused: AtomicUsize,
    digested: AtomicUsize,
    connections: AtomicUsize,
    resumed: AtomicUsize,
    /// Requests to `/distant` that wait for their answers, and the most that have.
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
    is_tired: AtomicBool,
    /// When each of the bystander's events arrived, by id.
    bystander: Mutex<HashMap<String, Instant>>,
}

struct Tally {
    seen: HashSet<u64>,
    goal: usize,
    last: Instant,
}

impl Receiver {
    pub(crate) async fn start() -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = PathBuf::from(env!("CARGO_TARGET_TMPDIR"))
            .join(format!("receiver-{}.pem", std::process::id()));
        std::fs::write(&certificate, identity.cert.pem()).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let config = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let mut config = config
            .with_single_cert(vec![identity.cert.der().clone()], key.into())
            .unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));

        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let origin = format!("https://{}", listener.local_addr().unwrap());
        let tally = Mutex::new(Tally {
            seen: HashSet::new(),
            goal: 0,
            last: Instant::now(),
        });
        let shared = Arc::new(Shared {
            secret: SECRET.parse().unwrap(),
            hasher: RandomState::new(),
            tally,
            reached: Notify::new(),
            refused: AtomicUsize::new(0),
            digested: AtomicUsize::new(0),
            connections: AtomicUsize::new(0),
            resumed: AtomicUsize::new(0),
            in_flight: AtomicUsize::new(0),
            most_in_flight: AtomicUsize::new(0),
            is_tired: AtomicBool::new(false),
            bystander: Mutex::default(),
        });
        let state = shared.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                state.connections.fetch_add(1, Ordering::Relaxed);
                let (tls, state) = (tls.clone(), state.clone());
                tokio::spawn(async move {
                    stream.set_nodelay(true).ok()?;
                    let stream = tls.accept(stream).await.ok()?;
                    if stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed) {
                        state.resumed.fetch_add(1, Ordering::Relaxed);
                    }
                    let service =
                        hyper::service::service_fn(|request| state.clone().answer(request));
                    match stream.get_ref().1.alpn_protocol() {
                        Some(b"h2") => http2::Builder::new(TokioExecutor::new())
                            .serve_connection(TokioIo::new(stream), service)
                            .await
                            .ok(),
                        _ => http1::Builder::new()
                            .serve_connection(TokioIo::new(stream), service)
                            .await
                            .ok(),
                    }
                });
            }
        });
        Self {
            origin,
            certificate,
            shared,
        }
    }

    /// Runs `send`, and times it from its start to the arrival of `count` different deliveries.
    pub(crate) async fn time(&self, count: usize, send: impl Future<Output = ()>) -> Duration {
        let began = Instant::now();
        *self.shared.tally.lock() = Tally {
            seen: HashSet::with_capacity(count),
            goal: count,
            last: began,
        };
        send.await;
        let arrived =
            tokio::time::timeout(Duration::from_secs(300), self.shared.reached.notified()).await;
        let tally = self.shared.tally.lock();
        assert!(
            arrived.is_ok() && tally.seen.len() == count,
            "{} of {count} deliveries arrived",
            tally.seen.len()
        );
        tally.last - began
    }

    /// Runs `send`, and waits up to `limit` for `count` different deliveries. Returns how many arrived.
    pub(crate) async fn count(
        &self,
        count: usize,
        limit: Duration,
        send: impl Future<Output = ()>,
    ) -> usize {
        let began = Instant::now();
        *self.shared.tally.lock() = Tally {
            seen: HashSet::with_capacity(count),
            goal: 0,
            last: began,
        };
        send.await;
        while self.shared.tally.lock().seen.len() < count && began.elapsed() < limit {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.shared.tally.lock().seen.len()
    }

    /// The attempts that `/dead` and `/limited` have refused since the last call.
    pub(crate) fn take_refused(&self) -> usize {
        self.shared.refused.swap(0, Ordering::Relaxed)
    }

    /// The events that digests to `/digest` have covered since the last call.
    pub(crate) fn take_digested(&self) -> usize {
        self.shared.digested.swap(0, Ordering::Relaxed)
    }

    /// The connections that have been made since the last call.
    pub(crate) fn take_connections(&self) -> usize {
        self.shared.connections.swap(0, Ordering::Relaxed)
    }

    /// The connections that have resumed a TLS session since the last call.
    pub(crate) fn take_resumed(&self) -> usize {
        self.shared.resumed.swap(0, Ordering::Relaxed)
    }

    /// The most requests to `/distant` at once since the last call.
    pub(crate) fn take_most_in_flight(&self) -> usize {
        self.shared.most_in_flight.swap(0, Ordering::Relaxed)
    }

    pub(crate) fn set_tired(&self, is_tired: bool) {
        self.shared.is_tired.store(is_tired, Ordering::Relaxed);
    }

    pub(crate) fn bystanders_arrival(&self, id: &str) -> Option<Instant> {
        self.shared.bystander.lock().get(id).copied()
    }

    pub(crate) async fn rate(&self, count: usize, send: impl Future<Output = ()>) -> f64 {
        count as f64 / self.time(count, send).await.as_secs_f64()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        std::fs::remove_file(&self.certificate).unwrap_or_default();
    }
}

impl Shared {
    async fn be_distant(&self) {
        let in_flight = self.in_flight.fetch_add(1, Ordering::Relaxed) + 1;
        self.most_in_flight.fetch_max(in_flight, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..=500))).await;
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> hyper::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let header = |name| head.headers[name].to_str().unwrap();
        let id = header("webhook-id");
        assert!(self.secret.verify(
            id,
            header("webhook-timestamp").parse().unwrap(),
            &body,
            header("webhook-signature")
        ));
        if id.starts_with("msg_verification") {
            // The challenge holds its own echo.
            return Ok(Response::new(body.into()));
        }
        let mut response = Response::default();
        match head.uri.path() {
            "/slow" => tokio::time::sleep(Duration::from_millis(50)).await,
            "/distant" => self.be_distant().await,
            "/hang" => std::future::pending().await,
            "/dead" => {
                self.refused.fetch_add(1, Ordering::Relaxed);
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            }
            "/limited" => {
                self.refused.fetch_add(1, Ordering::Relaxed);
                *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
                response.headers_mut().insert("retry-after", 30.into());
            }
            "/picky" if id.starts_with("bad") => *response.status_mut() = StatusCode::BAD_REQUEST,
            "/flaky" if fastrand::u8(..10) < 3 => {
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE
            }
            "/tiring" if self.is_tired.load(Ordering::Relaxed) => {
                tokio::time::sleep(Duration::from_secs(5)).await
            }
            "/digest" => {
                let digest: serde_json::Value = serde_json::from_slice(&body).unwrap();
                let count = digest["data"]["count"].as_u64().unwrap();
                self.digested.fetch_add(count as usize, Ordering::Relaxed);
            }
            "/bystander" => {
                self.bystander
                    .lock()
                    .entry(id.into())
                    .or_insert_with(Instant::now);
                tokio::time::sleep(Duration::from_millis(50)).await;
                return Ok(response);
            }
            _ => {}
        }
        if !response.status().is_success() {
            return Ok(response);
        }
        let delivery = self.hasher.hash_one((id, header("x-mcp-subscription-id")));
        let mut tally = self.tally.lock();
        if tally.seen.insert(delivery) && tally.seen.len() == tally.goal {
            tally.last = Instant::now();
            self.reached.notify_one();
        }
        Ok(response)
    }
}
