//! TLS on the public listener. The certificate can be replaced while the listener runs.

mod acme;
mod certificate;

use std::sync::Arc;

use mcp_events_util::terminal::local_time;
use parking_lot::RwLock;
use prometheus::core::Collector;
use prometheus::{IntGauge, TextEncoder};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

pub(crate) use self::acme::Renewer;
pub(crate) use self::certificate::Certificate;

/// The ALPN protocol of a certificate authority's validation request (RFC 8737).
const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// What the listener presents in a handshake.
#[derive(Debug, Default)]
pub(crate) struct Certificates {
    current: watch::Sender<Option<Certificate>>,
    /// The answer to the ACME challenge that is under way.
    challenge: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Certificates {
    pub(crate) fn set(&self, certificate: Certificate) {
        let (until, now) = (certificate.not_after, jiff::Timestamp::now());
        let previous = self.current.send_replace(Some(certificate));
        if until < now {
            tracing::warn!(
                "the TLS certificate expired at {}, so clients will refuse it",
                local_time(until)
            );
        } else if previous.is_none_or(|it| it.not_after != until) {
            tracing::info!(
                "serving a TLS certificate that is valid until {}",
                local_time(until)
            );
        }
    }

    /// Resolves once there is a certificate.
    pub(crate) async fn ready(&self) {
        drop(self.current.subscribe().wait_for(Option::is_some).await);
    }

    pub(crate) fn server_config(self: &Arc<Self>) -> Arc<ServerConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".into(), ACME_PROTOCOL.into()];
        Arc::new(config)
    }

    pub(crate) fn metrics(&self) -> String {
        const NAME: &str = "mcp_events_tls_expiry_timestamp_seconds";
        const HELP: &str =
            "When the public listener's certificate expires, or 0 while it has none.";
        let expiry = IntGauge::new(NAME, HELP).expect("the name is valid");
        let current = self.current.borrow();
        expiry.set(current.as_ref().map_or(0, |it| it.not_after.as_second()));
        TextEncoder
            .encode_to_string(&expiry.collect())
            .unwrap_or_default()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if hello
            .alpn()
            .is_some_and(|offered| offered.eq([ACME_PROTOCOL]))
        {
            return self.challenge.read().clone();
        }
        self.current.borrow().as_ref().map(|it| it.key.clone())
    }
}
