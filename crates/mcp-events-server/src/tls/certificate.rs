//! A certificate chain with its private key. No IO.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;
use x509_cert::time::Time;

#[derive(Clone, Debug)]
pub struct Certificate {
    pub(super) key: Arc<CertifiedKey>,
    not_before: Timestamp,
    pub(super) not_after: Timestamp,
}

impl Certificate {
    /// Reads PEM texts. The error names the one at fault, `cert` or `key`, and has the rest of a sentence about it.
    pub(crate) fn from_pem(chain: &str, key: &str) -> Result<Self, (&'static str, String)> {
        let no_chain = || {
            (
                "cert",
                "must hold PEM certificates, with the server's own first".into(),
            )
        };
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.map_err(|_| no_chain())?;
        let own = chain
            .first()
            .and_then(|der| x509_cert::Certificate::from_der(der).ok());
        let validity = own.ok_or_else(no_chain)?.tbs_certificate.validity;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
            (
                "key",
                "must hold a PEM private key with no passphrase".into(),
            )
        })?;
        let key =
            CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider());
        let key = key.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => (
                "key",
                "is not the key of the first certificate in tls.cert".into(),
            ),
            rustls::Error::InvalidCertificate(_) => ("cert", format!("cannot be used: {error}")),
            _ => ("key", format!("cannot be used: {error}")),
        })?;
        let time =
            |time: Time| Timestamp::try_from(time.to_system_time()).unwrap_or(Timestamp::MAX);
        Ok(Self {
            key: Arc::new(key),
            not_before: time(validity.not_before),
            not_after: time(validity.not_after),
        })
    }

    /// Whether less than a third of its lifetime is left, which is when Let's Encrypt advises renewing.
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.not_after.duration_since(now) < self.not_after.duration_since(self.not_before) / 3
    }
}
