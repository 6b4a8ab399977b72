//! How an issuer's tokens are checked and read.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use url::Url;

use crate::error::SettingsError;
use crate::protocol::is_loopback;

/// An issuer, and how its tokens are read. Start from [`Settings::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Exactly as in the tokens' `iss`. Like the other URLs it is HTTPS, unless it is on loopback.
    pub issuer: String,
    /// What `aud` must hold, if that is not the endpoint's URL.
    pub audience: Option<String>,
    /// The signing keys, if they are not at the `jwks_uri` of the issuer's metadata.
    pub jwks_url: Option<Url>,
    /// Where opaque tokens are checked. Without a `jwks_url`, JWTs are checked there too.
    pub introspection: Option<Introspection>,
    /// Scopes that every token needs.
    pub required_scopes: Vec<String>,
    /// The claim that names the principal. `sub`.
    pub principal_claim: String,
    /// The claim that names the caller's tenant. A token without it, or with a list in it, has no tenant.
    pub tenant_claim: Option<String>,
    /// By claim, the values that may sign in. One match is enough. Either this or `allow_everyone` is required.
    pub allow: Option<BTreeMap<String, Vec<String>>>,
    /// In place of `allow`: anyone who has a token of the issuer may sign in. Off.
    pub allow_everyone: bool,
    /// The longest lifetime that a caller is granted, after which it must show a valid token again. 24 hours.
    pub max_ttl: Duration,
}

/// An endpoint of RFC 7662, and the client that may ask it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Introspection {
    /// The endpoint.
    pub url: Url,
    /// Accepts an answer with no `aud`. Any app of the same issuer can then act as its users here. Off.
    pub dangerously_accept_tokens_for_other_apps: bool,
    pub(super) client_id: String,
    pub(super) client_secret: String,
}

impl Settings {
    /// For the issuer with this URL.
    pub fn new(issuer: impl Into<String>) -> Self {
        Self {
            issuer: issuer.into(),
            audience: None,
            jwks_url: None,
            introspection: None,
            required_scopes: Vec::new(),
            principal_claim: "sub".into(),
            tenant_claim: None,
            allow: None,
            allow_everyone: false,
            max_ttl: Duration::from_secs(24 * 3600),
        }
    }

    /// Finds a setting that could not work, without asking the issuer.
    pub fn check(&self) -> Result<(), SettingsError> {
        self.issuer_url()?;
        let introspection_url = self.introspection.as_ref().map(|it| &it.url);
        for (setting, url) in [
            ("jwks_url", self.jwks_url.as_ref()),
            ("introspection_url", introspection_url),
        ] {
            if url.is_some_and(|url| !is_secure(url)) {
                return Err(SettingsError::new(setting, INSECURE));
            }
        }
        for (setting, claim) in [
            ("principal_claim", Some(&self.principal_claim)),
            ("tenant_claim", self.tenant_claim.as_ref()),
        ] {
            if claim.is_some_and(String::is_empty) {
                return Err(SettingsError::new(
                    setting,
                    "is empty; name a claim of the tokens",
                ));
            }
        }
        if self.max_ttl < Duration::from_millis(1) {
            return Err(SettingsError::new("max_ttl", "must be at least 1ms"));
        }
        let problem = match (&self.allow, self.allow_everyone) {
            (None, false) => "is required; list who may sign in, or set allow_everyone",
            (Some(_), true) => "cannot be set together with allow_everyone",
            (Some(allow), false) if allow.values().all(Vec::is_empty) => {
                r#"admits nobody; list who may sign in, as in { email = ["ada@example.com"] }"#
            }
            _ => return Ok(()),
        };
        Err(SettingsError::new("allow", problem))
    }

    pub(super) fn issuer_url(&self) -> Result<Url, SettingsError> {
        let url = Url::parse(&self.issuer).ok().filter(is_secure);
        url.ok_or_else(|| SettingsError::new("issuer", INSECURE))
    }
}

impl Introspection {
    /// It is asked with HTTP Basic.
    pub fn new(url: Url, client_id: impl Into<String>, client_secret: impl Into<String>) -> Self {
        Self {
            url,
            dangerously_accept_tokens_for_other_apps: false,
            client_id: client_id.into(),
            client_secret: client_secret.into(),
        }
    }
}

impl fmt::Debug for Introspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Introspection").finish_non_exhaustive()
    }
}

const INSECURE: &str = "must use https, unless it is on loopback";

pub(super) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}
