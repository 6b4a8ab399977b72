//! TLS for connections to the database, as `sslmode` and the related settings ask for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use tokio_postgres::config::{ChannelBinding, SslMode};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::settings::Settings;

/// One way to secure a connection.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Security {
    pub(super) mode: SslMode,
    pub(super) binding: ChannelBinding,
    /// Which certificate authorities are trusted. `None` accepts any certificate.
    trust: Option<Trust>,
    checks_name: bool,
    /// A text to append to the error if connecting in this way fails.
    pub(super) note: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
enum Trust {
    /// Only the authorities in this file.
    File(PathBuf),
    System,
    /// The public authorities that are built in.
    Public,
}

impl Security {
    /// Returns the ways to secure a connection that satisfy the settings, in the order to try them. An error completes
    /// a sentence beginning "the store's URL".
    pub(super) fn choices(settings: &Settings) -> Result<Vec<Self>, String> {
        if settings
            .get("gssencmode")
            .is_some_and(|mode| mode == "require")
        {
            return Err(
                "asks for gssencmode=require, which is not supported; use sslmode=verify-full"
                    .into(),
            );
        }
        let asked = Self::asked(settings)?;
        match settings.get("channel_binding") {
            None | Some("disable") => Ok(vec![asked]),
            Some("prefer") => Ok(vec![Self {
                binding: ChannelBinding::Prefer,
                ..asked
            }]),
            Some("require") if asked.mode == SslMode::Disable => Err(
                "asks for channel_binding=require, which needs TLS, and for sslmode=disable".into(),
            ),
            // Poolers and some authentication methods cannot do channel binding. A verified certificate for the host's
            // name proves as much, so that is tried first.
            Some("require") => {
                let verified = Self {
                    mode: SslMode::Require,
                    trust: asked.trust.clone().or(Some(Trust::Public)),
                    checks_name: true,
                    binding: ChannelBinding::Disable,
                    note: " (with the certificate and name verified in place of channel_binding; see sslrootcert)",
                };
                let note = " (with channel binding)";
                let bound = Self {
                    mode: SslMode::Require,
                    binding: ChannelBinding::Require,
                    note,
                    ..asked
                };
                Ok(vec![verified, bound])
            }
            Some(other) => Err(format!(
                "has channel_binding={other:?}; write disable, prefer or require"
            )),
        }
    }

    fn asked(settings: &Settings) -> Result<Self, String> {
        let named = match settings.get("sslrootcert") {
            Some("system") => Some(Trust::System),
            Some(path) => Some(Trust::File(path.into())),
            None => settings
                .file_at_home(".postgresql/root.crt")
                .map(Trust::File),
        };
        let (mode, trust, checks_name) = match (settings.get("sslmode"), named) {
            (Some("disable"), _) => (SslMode::Disable, None, false),
            (None | Some("allow" | "prefer"), named @ (None | Some(Trust::File(_)))) => {
                (SslMode::Prefer, named, false)
            }
            (Some("no-verify"), _) | (Some("require"), None) => (SslMode::Require, None, false),
            (Some("require" | "verify-ca"), file @ Some(Trust::File(_))) => {
                (SslMode::Require, file, false)
            }
            // Anyone can get a certificate from a public authority, so it proves nothing unless the name is checked.
            (None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full"), named) => {
                (SslMode::Require, named.or(Some(Trust::Public)), true)
            }
            (Some(other), _) => {
                return Err(format!(
                    "has sslmode={other:?}; write disable, prefer, require, verify-ca or verify-full"
                ));
            }
        };
        Ok(Self {
            mode,
            binding: ChannelBinding::Disable,
            trust,
            checks_name,
            note: "",
        })
    }

    pub(super) fn client_config(&self, settings: &Settings) -> Result<ClientConfig, String> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            authorities: self.trust.as_ref().map(Authorities::load).transpose()?,
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(settings)?);
        let builder = builder.map_err(|_| "allows neither TLS 1.2 nor TLS 1.3")?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (settings.get("sslcert"), settings.get("sslkey")) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path);
                let key = key.map_err(|error| {
                    format!("has sslkey={path:?}, which cannot be read: {error}")
                })?;
                let config =
                    builder.with_client_auth_cert(certificates("sslcert", Path::new(chain))?, key);
                config.map_err(|error| {
                    format!("has an sslcert and sslkey that cannot be used: {error}")
                })?
            }
            _ => return Err("needs both sslcert and sslkey, or neither".into()),
        };
        config.enable_sni = settings.get("sslsni") != Some("0");
        if settings.get("sslnegotiation") == Some("direct") {
            config.alpn_protocols = vec![b"postgresql".into()];
        }
        Ok(config)
    }
}

fn versions(settings: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minor = |name: &str, default: usize| match settings.get(name) {
        None => Ok(default),
        Some(given) => ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]
            .iter()
            .position(|known| known.eq_ignore_ascii_case(given))
            .ok_or_else(|| format!("has {name}={given:?}; write TLSv1.2 or TLSv1.3")),
    };
    let allowed = minor("ssl_min_protocol_version", 2)?..=minor("ssl_max_protocol_version", 3)?;
    let versions = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter(|(minor, _)| allowed.contains(minor));
    Ok(versions.map(|(_, version)| version).collect())
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found {
        Ok(found) if found.is_empty() => Err(format!(
            "has {setting}={path:?}, which holds no certificate"
        )),
        Ok(found) => Ok(found),
        Err(error) => Err(format!(
            "has {setting}={path:?}, which cannot be read: {error}"
        )),
    }
}

#[derive(Debug)]
struct Authorities {
    roots: RootCertStore,
    /// The certificates in the `sslrootcert` file, which may include the server's own.
    listed: Vec<CertificateDer<'static>>,
}

impl Authorities {
    fn load(trust: &Trust) -> Result<Self, String> {
        let (mut roots, mut listed) = (RootCertStore::empty(), Vec::new());
        match trust {
            Trust::File(path) => {
                listed = certificates("sslrootcert", path)?;
                roots.add_parsable_certificates(listed.clone());
            }
            Trust::System => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            Trust::Public => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        }
        Ok(Self { roots, listed })
    }
}

#[derive(Debug)]
struct Verifier {
    authorities: Option<Authorities>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Authorities { roots, listed }) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        if Certificate::from_der(certificate)
            .is_ok_and(|it| it.tbs_certificate.version != x509_cert::Version::V3)
        {
            return Err(Error::General(
                "the server's certificate is of X.509 version 1, which cannot be verified; issue it again with a subjectAltName".into(),
            ));
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            chain,
            now,
            self.algorithms.all,
        ) {
            // The recipe in PostgreSQL's manual makes a self-signed certificate that is marked as an authority, and
            // rustls refuses such a certificate from a server. Accept it if the file lists that very certificate.
            // rustls has already checked the dates by the time it gives this error.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if listed.contains(certificate) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
        let mapping = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = mapping.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|it| {
            key.verify_signature(*it, message, signature.signature())
                .is_ok()
        }) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &public_key(certificate)?,
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Returns a certificate's key. rustls could find it too, but refuses a certificate of X.509 version 1, which is what the
/// recipe in PostgreSQL's manual makes.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = Certificate::from_der(certificate)
        .and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(parameters: &str) -> Result<Vec<Security>, String> {
        Security::choices(&Settings::read(
            &format!("postgres://db.example/app?{parameters}"),
            |_| None,
        )?)
    }

    #[test]
    fn each_mode_asks_at_least_what_libpq_does() {
        let file = || Some(Trust::File("ca.pem".into()));
        for (parameters, mode, trust, checks_name) in [
            ("", SslMode::Prefer, None, false),
            (
                "sslmode=disable&sslrootcert=ca.pem",
                SslMode::Disable,
                None,
                false,
            ),
            ("sslmode=require", SslMode::Require, None, false),
            ("ssl=true", SslMode::Require, None, false),
            (
                "sslmode=require&sslrootcert=ca.pem",
                SslMode::Require,
                file(),
                false,
            ),
            (
                "sslmode=verify-ca&sslrootcert=ca.pem",
                SslMode::Require,
                file(),
                false,
            ),
            (
                "sslmode=verify-full&sslrootcert=ca.pem",
                SslMode::Require,
                file(),
                true,
            ),
            (
                "sslmode=verify-ca",
                SslMode::Require,
                Some(Trust::Public),
                true,
            ),
            (
                "sslrootcert=system",
                SslMode::Require,
                Some(Trust::System),
                true,
            ),
            (
                "sslmode=require&channel_binding=require",
                SslMode::Require,
                Some(Trust::Public),
                true,
            ),
        ] {
            let first = choices(parameters).unwrap().remove(0);
            assert_eq!(
                (first.mode, first.trust, first.checks_name),
                (mode, trust, checks_name),
                "{parameters}"
            );
        }
        for unmet in [
            "sslmode=verify",
            "gssencmode=require",
            "sslmode=disable&channel_binding=require",
        ] {
            assert!(choices(unmet).is_err(), "{unmet}");
        }
    }

    #[test]
    fn a_file_is_all_that_is_trusted_and_may_hold_the_servers_own_certificate() {
        let self_signed = |expires: i32| {
            let mut params = rcgen::CertificateParams::new(["db.example".to_owned()]).unwrap();
            params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            params.not_after = rcgen::date_time_ymd(expires, 1, 1);
            params
                .self_signed(&rcgen::KeyPair::generate().unwrap())
                .unwrap()
        };
        let (own, expired, stranger) = (self_signed(3000), self_signed(2000), self_signed(3000));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, own.pem() + &expired.pem()).unwrap();
        let authorities = Authorities::load(&Trust::File(file.path().into())).unwrap();
        assert_eq!(authorities.roots.len(), 2);
        let algorithms =
            rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Verifier {
            authorities: Some(authorities),
            checks_name: true,
            algorithms,
        };
        let passes = |certificate: &rcgen::Certificate, name: &'static str| {
            let name = ServerName::try_from(name).unwrap();
            verifier
                .verify_server_cert(certificate.der(), &[], &name, &[], UnixTime::now())
                .is_ok()
        };
        assert!(passes(&own, "db.example"));
        assert!(
            !passes(&own, "other.example")
                && !passes(&expired, "db.example")
                && !passes(&stranger, "db.example")
        );
    }
}
