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
    /// The issuer's URL, exactly as in the tokens' `iss`. Like the other URLs it must be HTTPS, unless it is on
    /// loopback.
    pub issuer: String,
    /// The value that a token's `aud` must contain. The default is the endpoint's URL.
    pub audience: Option<String>,
    /// Where to fetch the signing keys. The default is the `jwks_uri` in the issuer's metadata.
    pub jwks_url: Option<Url>,
    /// Where opaque tokens are checked. Without a `jwks_url`, JWTs are checked there too.
    pub introspection: Option<Introspection>,
    /// Scopes that every token needs.
    pub required_scopes: Vec<String>,
    /// The claim that names the principal. The default is `sub`.
    pub principal_claim: String,
    /// The claim that names the caller's tenant. If a token lacks the claim, or the claim is a list, the caller has no
    /// tenant.
    pub tenant_claim: Option<String>,
    /// Who may sign in: for each claim, the values that are admitted. One match is enough. Either this or
    /// `allow_everyone` is required.
    pub allow: Option<BTreeMap<String, Vec<String>>>,
    /// Admits anyone who has a valid token from the issuer, in place of `allow`. Off by default.
    pub allow_everyone: bool,
    /// The longest lifetime that a subscription is granted. To refresh it, the caller must show a valid token again.
    /// The default is 24 hours.
    pub max_ttl: Duration,
}

/// A token introspection endpoint (RFC 7662), and the client credentials with which to call it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Introspection {
    /// The endpoint.
    pub url: Url,
    /// Accepts an introspection answer with no `aud`. Any other app of the same issuer can then use its users' tokens
    /// to act as those users here. Off by default.
    pub dangerously_accept_tokens_for_other_apps: bool,
    pub(super) client_id: String,
    pub(super) client_secret: String,
}

impl Settings {
    /// Returns the default settings for the issuer with this URL. Set `allow` or `allow_everyone` before using them.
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

    /// Validates the settings, without contacting the issuer.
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
    /// Describes an endpoint that is called with these credentials, by HTTP Basic authentication.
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
