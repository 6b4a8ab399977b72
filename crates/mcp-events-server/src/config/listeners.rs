//! The public listener: its address, its URL and its TLS, from the file and from the flags of `serve`.

use std::net::{SocketAddr, UdpSocket};

use mcp_events_util::exit::{Failure, Result};
use url::Url;

use super::document::{Document, is_one_host};
use super::file::{self, File};
use super::values::Concealed;
use crate::tls::Certificate;

pub const LISTEN: &str = "127.0.0.1:8080";
const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// What `dev` and the flags of `serve` put in place of the file's keys.
#[derive(Default)]
pub struct Overrides {
    pub public_url: Option<Url>,
    /// Whether to serve `public_url` to the world, on its own port and with a certificate by ACME.
    pub is_direct: bool,
    pub acme_directory: Option<Url>,
    /// Whether the demo event types take the place of the file's `[[events]]`.
    pub has_demo: bool,
    /// Whether a config with SQLite may have no event type, as it has just after `init`.
    pub may_be_empty: bool,
}

#[derive(Clone)]
pub enum Tls {
    Files(Certificate),
    Acme(Acme),
}

#[derive(Clone)]
pub struct Acme {
    pub(crate) domain: String,
    pub(crate) email: Option<String>,
    pub(crate) directory: Url,
}

pub(super) struct Public {
    pub(super) listen: String,
    pub(super) also_listen: Option<String>,
    pub(super) url: Option<Url>,
    pub(super) tls: Option<Tls>,
}

impl Document {
    pub(super) fn public(&self, file: &File, overrides: &Overrides) -> Result<Public> {
        let mut public = Public {
            listen: self.address("listen", &file.listen, LISTEN)?,
            also_listen: None,
            url: match &overrides.public_url {
                Some(url) => Some(url.clone()),
                None => self.public_url(&file.public_url)?,
            },
            tls: None,
        };
        public.tls = self.tls(&file.tls, public.url.as_ref(), overrides)?;
        if public.tls.is_some() && public.url.as_ref().is_some_and(|it| it.scheme() != "https") {
            return Err(self.wrong("public_url", "must start with https://, since [tls] is on"));
        }
        if let Some(url) = public.url.as_ref().filter(|_| overrides.is_direct) {
            let port = url.port().unwrap_or(443);
            let own = std::mem::replace(&mut public.listen, everywhere(port));
            // Commands on this machine, such as `watch`, look for the server at the file's address.
            let is_local =
                |address: SocketAddr| address.ip().is_loopback() && address.port() != port;
            public.also_listen =
                Some(own).filter(|own| !file.tls.is_on() && own.parse().is_ok_and(is_local));
        }
        Ok(public)
    }

    pub(super) fn address(
        &self,
        key: &str,
        source: &Option<Concealed>,
        default: &str,
    ) -> Result<String> {
        let text = self
            .optional(key, source)?
            .unwrap_or_else(|| default.into());
        match text.rsplit_once(':') {
            Some((host, port)) if is_one_host(host) && port.parse::<u16>().is_ok() => Ok(text),
            _ => Err(self.wrong(
                key,
                "must be an address and a port, such as \"127.0.0.1:8080\"",
            )),
        }
    }

    pub(super) fn public_url(&self, source: &Option<Concealed>) -> Result<Option<Url>> {
        let url = self.optional_url("public_url", source)?;
        let url = url.map(|url| public_url(url.as_str())).transpose();
        url.map_err(|problem| self.wrong("public_url", problem))
    }

    fn tls(
        &self,
        tls: &file::Tls,
        url: Option<&Url>,
        overrides: &Overrides,
    ) -> Result<Option<Tls>> {
        let has_acme_keys = tls.acme_email.is_some() || tls.acme_directory.is_some();
        match (&tls.cert, &tls.key, tls.acme || overrides.is_direct) {
            (None, None, true) => Ok(Some(Tls::Acme(self.acme(tls, url, overrides)?))),
            (_, _, true) => Err(self.wrong(
                "tls",
                "has files, so it cannot be used with acme = true or --domain",
            )),
            _ if overrides.acme_directory.is_some() => Err(Failure::usage(
                "--acme-directory needs --domain, or acme = true under [tls]",
            )),
            (Some(cert), Some(key), false) => {
                let (cert, key) = (self.file("tls.cert", cert)?, self.file("tls.key", key)?);
                let certificate = Certificate::from_pem(&cert, &key);
                let wrong = |(part, problem)| self.wrong(&format!("tls.{part}"), problem);
                Ok(Some(Tls::Files(certificate.map_err(wrong)?)))
            }
            (None, None, false) => {
                if has_acme_keys {
                    let problem = "is off, and the listener is plain HTTP; write acme = true, or pass --domain";
                    tracing::warn!("{}", self.wrong("tls", problem));
                }
                Ok(None)
            }
            _ => Err(self.wrong("tls", "needs both cert and key")),
        }
    }

    fn acme(&self, tls: &file::Tls, url: Option<&Url>, overrides: &Overrides) -> Result<Acme> {
        let Some(domain) = url.and_then(Url::domain) else {
            let problem =
                r#"needs a public_url with a host name, such as "https://events.example.com""#;
            return Err(self.wrong("tls.acme", problem));
        };
        let own = tls.acme_directory.as_deref().unwrap_or(LETS_ENCRYPT);
        let own = self.url("tls.acme_directory", own)?;
        Ok(Acme {
            domain: domain.into(),
            email: tls.acme_email.clone(),
            directory: overrides.acme_directory.clone().unwrap_or(own),
        })
    }
}

/// Returns the address of a port on every interface. An authority tries IPv6 first, and on Unix a socket for IPv6 takes
/// IPv4 too.
fn everywhere(port: u16) -> String {
    if cfg!(unix) && UdpSocket::bind("[::]:0").is_ok() {
        format!("[::]:{port}")
    } else {
        format!("0.0.0.0:{port}")
    }
}

/// Parses `--domain` into the public URL.
pub fn domain(text: &str) -> std::result::Result<Url, &'static str> {
    let url = public_url(&format!("https://{text}")).ok();
    url.filter(|url| url.domain().is_some() && url.path() == "/")
        .ok_or("must be a host name alone, such as events.example.com")
}

/// Parses and checks a `public_url`. The error completes a sentence that starts with the setting's name.
pub fn public_url(text: &str) -> std::result::Result<Url, &'static str> {
    let url = mcp_events_util::web_url(text).filter(|url| url.host_str().is_some_and(is_one_host));
    let url = url.ok_or("must be a URL of one host, that starts with https:// or http://")?;
    let has_more = url.query().is_some() || url.fragment().is_some() || !url.username().is_empty();
    if has_more || url.path().split('/').any(|segment| segment == "mcp") {
        return Err("must stop before /mcp, as in \"https://events.example.com\"");
    }
    Ok(url)
}
