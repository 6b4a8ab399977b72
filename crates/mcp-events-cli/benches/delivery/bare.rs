//! A sender that only signs and POSTs: it takes no publishes, and stores, matches and records nothing.
//!
//! It has the server's own client settings: the allocator, the TLS provider, the headers, and over HTTP/1.1
//! connections that the sending task drives. Its connections are open before the clock starts.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Waker};

use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcp_events::webhook::Secret;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{SECRET, data};

/// The argument that makes the benchmark's own binary the bare sender.
pub(crate) const ROLE: &str = "bare-sender";
/// Requests at once on one HTTP/2 connection, which is what hosts commonly allow.
const STREAMS: usize = 100;

type Stream = TokioIo<TlsStream<TcpStream>>;

pub(crate) async fn send(arguments: &[String]) {
    let [url, protocol, in_flight, count] = arguments else {
        panic!("wrong arguments")
    };
    let url: Uri = url.parse().unwrap();
    let host = url.authority().unwrap().to_string();
    let senders = open(&host, protocol, in_flight.parse().unwrap()).await;
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();

    let work = Arc::new(Work {
        target: match protocol.as_str() {
            "h2" => url,
            _ => url.path().parse().unwrap(),
        },
        host,
        secret: SECRET.parse().unwrap(),
        data: data("t"),
        begun: AtomicUsize::new(0),
        count: count.parse().unwrap(),
    });
    let tasks = senders.into_iter().map(|mut sender| {
        let work = work.clone();
        tokio::spawn(async move {
            while let Some(request) = work.next() {
                sender.send(request).await;
            }
            // Closing connections is no part of the work.
            sender
        })
    });
    let _senders = futures_util::future::try_join_all(tasks).await.unwrap();
    std::future::pending().await
}

struct Work {
    target: Uri,
    host: String,
    secret: Secret,
    data: String,
    begun: AtomicUsize,
    count: usize,
}

impl Work {
    fn next(&self) -> Option<Request<Full<Bytes>>> {
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        if number >= self.count {
            return None;
        }
        let (id, data) = (format!("evt_{number:032}"), &self.data);
        let now = jiff::Timestamp::now().as_second();
        let body = format!(
            r#"{{"eventId":"{id}","name":"bench","timestamp":"2026-01-01T00:00:00.000Z","data":{data},"cursor":null}}"#
        );
        let signature = self.secret.sign(&id, now, body.as_bytes());
        let request = Request::post(&self.target)
            .header("host", &self.host)
            .header("user-agent", "mcp-events/0.1.0")
            .header("content-type", "application/json")
            .header("webhook-signature", signature)
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header(
                "x-mcp-subscription-id",
                "sub_00000000000000000000000000000000",
            );
        Some(request.body(body.into()).unwrap())
    }
}

async fn open(host: &str, protocol: &str, in_flight: usize) -> Vec<Sender> {
    let tls = connector(protocol);
    let connect = async || {
        let stream = TcpStream::connect(host).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let name = "127.0.0.1".try_into().unwrap();
        TokioIo::new(tls.connect(name, stream).await.unwrap())
    };
    let mut senders = Vec::new();
    while senders.len() < in_flight {
        if protocol == "h2" {
            let handshake = http2::handshake(TokioExecutor::new(), connect().await);
            let (sender, driver) = handshake.await.unwrap();
            tokio::spawn(driver);
            let streams = STREAMS.min(in_flight - senders.len());
            senders.extend((0..streams).map(|_| Sender::Two(sender.clone())));
        } else {
            let (sender, driver) = http1::handshake(connect().await).await.unwrap();
            senders.push(Sender::One(sender, Box::pin(driver)));
        }
    }
    senders
}

fn connector(protocol: &str) -> TlsConnector {
    let certificate = std::env::var("RECEIVER_CERTIFICATE").unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(certificate).unwrap())
        .unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.as_bytes().into()];
    Arc::new(config).into()
}

enum Sender {
    One(
        http1::SendRequest<Full<Bytes>>,
        Pin<Box<http1::Connection<Stream, Full<Bytes>>>>,
    ),
    Two(http2::SendRequest<Full<Bytes>>),
}

impl Sender {
    async fn send(&mut self, request: Request<Full<Bytes>>) {
        let response = match self {
            Self::One(sender, driver) => {
                let unwoken = || Context::from_waker(Waker::noop());
                assert!(driver.as_mut().poll(&mut unwoken()).is_pending());
                let reply = tokio::task::coop::unconstrained(sender.send_request(request));
                let mut reply = pin!(reply);
                poll_fn(|context| {
                    assert!(driver.as_mut().poll(context).is_pending());
                    reply.as_mut().poll(&mut unwoken())
                })
                .await
            }
            Self::Two(sender) => sender.send_request(request).await,
        };
        assert!(response.unwrap().status().is_success());
    }
}
