//! Connects to a callback: resolves the name, checks the addresses, connects to a checked address, and starts TLS.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ipnet::IpNet;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use url::Host;

use super::resolve::Resolver;
use super::sessions::Sessions;
use super::{Failure, Proxy, address};
use crate::protocol::{Origin, Reason};

/// How long a connection attempt runs before the next address is tried beside it, as in Happy Eyeballs (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Callback,
    /// A download carries nothing of ours, so it may use plain HTTP to a public address.
    Download,
}

pub(crate) struct Dialer {
    trusted_origins: Vec<Origin>,
    allowed_networks: Vec<IpNet>,
    tls: TlsConnector,
    resolver: Resolver,
    pub(super) proxy: Option<Proxy>,
}

impl Dialer {
    pub(crate) fn new(
        trusted_origins: Vec<Origin>,
        allowed_networks: Vec<IpNet>,
        extra_ca: Option<&[u8]>,
    ) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        if let Some(pem) = extra_ca {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
            if roots.is_empty() {
                return Err("holds no certificate; give a PEM file".into());
            }
        }
        if roots
            .add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            .0
            == 0
        {
            tracing::warn!(
                "the system has no root certificates, so public callbacks will fail; install ca-certificates"
            );
        }
        let mut config = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config.resumption = Resumption::store(Arc::new(Sessions::new()));
        Ok(Self {
            trusted_origins,
            allowed_networks,
            tls: Arc::new(config).into(),
            resolver: Resolver::system(),
            proxy: None,
        })
    }

    pub(crate) fn through(self, proxy: Option<Proxy>) -> Self {
        Self { proxy, ..self }
    }

    pub(super) fn accepts_scheme(&self, origin: &Origin) -> bool {
        origin.https || self.is_trusted(origin)
    }

    pub(super) fn is_trusted(&self, origin: &Origin) -> bool {
        self.trusted_origins.contains(origin)
    }

    pub(super) async fn dial(&self, origin: &Origin, purpose: Purpose) -> Result<Stream, Failure> {
        let addresses = self.addresses(origin, purpose).await?;
        let stream = match &self.proxy {
            Some(proxy) => proxy.tunnel(&addresses).await.map_err(Failure::refused)?,
            None => connect(addresses).await.map_err(Failure::refused)?,
        };
        if !origin.https {
            return Ok(Either::Left(stream));
        }
        let tls_error =
            |cause: &dyn std::fmt::Display| Failure::new(Reason::TlsError, format!("TLS: {cause}"));
        let name = match &origin.host {
            Host::Domain(name) => {
                ServerName::try_from(name.clone()).map_err(|error| tls_error(&error))?
            }
            Host::Ipv4(address) => IpAddr::from(*address).into(),
            Host::Ipv6(address) => IpAddr::from(*address).into(),
        };
        let stream = self
            .tls
            .connect(name, stream)
            .await
            .map_err(|error| tls_error(&error))?;
        Ok(Either::Right(Box::new(stream)))
    }

    /// Resolves an origin, and returns the addresses that may be dialled. The connection uses these very addresses,
    /// with no second lookup, so DNS rebinding cannot get past the check.
    async fn addresses(
        &self,
        origin: &Origin,
        purpose: Purpose,
    ) -> Result<Vec<SocketAddr>, Failure> {
        if purpose == Purpose::Callback && !self.accepts_scheme(origin) {
            return Err(Failure::refused(
                "plain HTTP is allowed only for delivery.trusted_origins",
            ));
        }
        let found = match &origin.host {
            Host::Domain(name) => {
                let found = self.resolver.resolve(name).await;
                found
                    .map_err(|error| Failure::refused(format!("cannot resolve {name}: {error}")))?
            }
            Host::Ipv4(address) => vec![IpAddr::from(*address)],
            Host::Ipv6(address) => vec![IpAddr::from(*address)],
        };
        let trusted = self.is_trusted(origin);
        // A private host must prove its name with a certificate. Otherwise any name could be pointed at it.
        let networks = if origin.https {
            &self.allowed_networks[..]
        } else {
            &[]
        };
        let allowed = found
            .iter()
            .filter(|&&found| trusted || address::may_dial(found, networks));
        let allowed: Vec<_> = allowed
            .map(|&address| SocketAddr::new(address, origin.port))
            .collect();
        if allowed.is_empty() {
            let advice = if found.iter().copied().any(address::is_fake_ip) {
                "a proxy or VPN on this machine answers DNS with fake IPs in 198.18.0.0/15; \
                 turn off its fake-IP mode, or exempt this host from it"
            } else {
                "see delivery.allowed_networks and delivery.trusted_origins"
            };
            return Err(Failure::refused(format!(
                "blocked: {found:?} is not public; {advice}"
            )));
        }
        Ok(allowed)
    }
}

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut racing = FuturesUnordered::new();
    loop {
        racing.extend(untried.next().map(TcpStream::connect));
        match tokio::time::timeout(HEAD_START, racing.next()).await {
            Ok(Some(Ok(stream))) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Some(Err(error))) if racing.is_empty() && untried.len() == 0 => return Err(error),
            Ok(None) => return Err(io::ErrorKind::AddrNotAvailable.into()),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::protocol::CallbackUrl;

    /// Returns the addresses that the dialer would use for a URL, without dialling them.
    async fn chosen(dialer: &Dialer, url: &str) -> Option<String> {
        let addresses = dialer
            .addresses(
                &url.parse::<CallbackUrl>().unwrap().origin,
                Purpose::Callback,
            )
            .await
            .ok()?;
        Some(format!("{addresses:?}"))
    }

    /// Returns a dialer whose resolver gives these answers, one for each lookup.
    fn dialer(trusted: &[&str], answers: &[&'static str]) -> Dialer {
        let trusted = trusted
            .iter()
            .map(|url| Origin::clone(&url.parse::<CallbackUrl>().unwrap().origin))
            .collect();
        let answers = Mutex::new(answers.to_vec());
        let resolver = Resolver::new(move |_| {
            Ok(answers
                .lock()
                .remove(0)
                .split(' ')
                .map(|it| it.parse().unwrap())
                .collect())
        });
        Dialer {
            resolver,
            ..Dialer::new(trusted, Vec::new(), None).unwrap()
        }
    }

    #[tokio::test]
    async fn a_name_that_turns_private_is_refused_on_the_later_connection() {
        let dialer = dialer(&[], &["8.8.8.8", "10.0.0.1 8.8.4.4", "169.254.169.254"]);
        assert_eq!(
            chosen(&dialer, "https://a.example/").await.unwrap(),
            "[8.8.8.8:443]"
        );
        assert_eq!(
            chosen(&dialer, "https://a.example/").await.unwrap(),
            "[8.8.4.4:443]"
        );
        assert_eq!(chosen(&dialer, "https://a.example/").await, None);
    }

    #[tokio::test]
    async fn loopback_inside_ipv6_is_refused_as_a_literal_and_as_an_answer() {
        let forms = [
            "::ffff:127.0.0.1",
            "64:ff9b::7f00:1",
            "2002:7f00:1::",
            "::7f00:1",
            "::ffff:0:7f00:1",
            "::5efe:7f00:1",
        ];
        let dialer = dialer(&[], &forms);
        for form in forms {
            assert_eq!(
                chosen(&dialer, &format!("https://[{form}]/")).await,
                None,
                "{form}"
            );
            assert_eq!(chosen(&dialer, "https://a.example/").await, None, "{form}");
        }
    }

    #[tokio::test]
    async fn a_proxys_fake_ip_is_refused_with_that_cause() {
        let dialer = dialer(&[], &["198.18.0.7", "fc00::7 198.19.255.1", "10.0.0.1"]);
        let url: CallbackUrl = "https://a.example/".parse().unwrap();
        for is_fake in [true, true, false] {
            let cause = dialer
                .addresses(&url.origin, Purpose::Callback)
                .await
                .unwrap_err()
                .cause;
            assert_eq!(cause.contains("a proxy or VPN"), is_fake, "{cause}");
        }
    }

    #[tokio::test]
    async fn a_download_may_use_plain_http_only_to_a_public_address() {
        let dialer = Dialer {
            allowed_networks: vec!["10.0.0.0/8".parse().unwrap()],
            ..dialer(&[], &[])
        };
        for (url, is_allowed) in [
            ("http://8.8.8.8/", true),
            ("https://10.0.0.1/", true),
            ("http://10.0.0.1/", false),
            ("http://169.254.169.254/", false),
            ("https://127.0.0.1/", false),
        ] {
            let origin = url.parse::<CallbackUrl>().unwrap().origin;
            let addresses = dialer.addresses(&origin, Purpose::Download).await;
            assert_eq!(addresses.is_ok(), is_allowed, "{url}");
        }
    }

    #[tokio::test]
    async fn trust_covers_the_exact_origin_only() {
        let dialer = dialer(&["http://127.0.0.1:8787"], &[]);
        assert!(chosen(&dialer, "http://127.0.0.1:8787/x").await.is_some());
        for other in [
            "http://127.0.0.1:8788/",
            "https://127.0.0.1:8787/",
            "http://8.8.8.8/",
        ] {
            assert_eq!(chosen(&dialer, other).await, None, "{other}");
        }
    }
}
