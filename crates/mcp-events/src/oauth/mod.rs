//! Signing callers in with OAuth access tokens: JWTs checked against the issuer's keys, and opaque ones by
//! introspection.
//!
//! ```
//! use mcp_events::oauth::{Issuer, Settings};
//!
//! let mut settings = Settings::new("https://login.example.com/");
//! settings.allow = Some([("groups".into(), vec!["support".into()])].into());
//! settings.tenant_claim = Some("org_id".into());
//! // Give it to `Events::builder` as the authenticator.
//! let issuer = Issuer::new(settings, "https://events.example.com/mcp")?;
//! # Ok::<(), mcp_events::SettingsError>(())
//! ```

mod admission;
mod fetch;
mod jwks;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use jsonwebtoken::{Header, Validation};
use parking_lot::RwLock;
use serde_json::{Map, Value};
use url::form_urlencoded::byte_serialize;

use self::admission::Admission;
pub(crate) use self::admission::CREDENTIAL_PREFIX;
use self::fetch::fetch;
use self::jwks::Jwks;
pub use self::settings::{Introspection, Settings};
use crate::access::{Authenticator, Caller, Denial, Outage};
use crate::error::SettingsError;

/// How far the issuer's clock may be from ours, in seconds.
const LEEWAY: f64 = 5.0;
/// The names that issuers give to kinds of token other than access tokens.
const OTHER_KINDS: [&str; 5] = ["refresh_token", "refresh", "offline", "id_token", "id"];

/// An [`Authenticator`] that accepts one issuer's access tokens. Clones share their state.
///
/// A subscription outlives its token by up to [`Settings::max_ttl`]. The subscription ends sooner if the issuer or
/// `tenant_claim` is changed, or if `allow` no longer has an entry that admitted its caller. A stream closes when its
/// token expires.
#[derive(Clone)]
pub struct Issuer(Arc<Verifier>);

impl Issuer {
    /// Checks the settings and creates the authenticator. `resource` is the endpoint's URL as clients know it. Nothing
    /// is fetched until the first token comes.
    pub fn new(settings: Settings, resource: &str) -> Result<Self, SettingsError> {
        settings.check()?;
        let issuer_url = settings.issuer_url()?;
        let introspection_url = settings.introspection.as_ref().map(|it| &it.url);
        let urls = [
            Some(&issuer_url),
            settings.jwks_url.as_ref(),
            introspection_url,
        ];
        let client = fetch::client(urls.iter().flatten().any(|url| url.scheme() == "https"))
            .map_err(|cause| SettingsError::new("issuer", &format!("cannot be asked: {cause}")))?;
        Ok(Self(Arc::new(Verifier {
            jwks: Jwks::new(client.clone(), &settings, issuer_url),
            admission: RwLock::new(Admission::new(&settings)),
            audience: settings.audience.clone().unwrap_or_else(|| resource.into()),
            settings,
            client,
            is_introspection_down: AtomicBool::new(false),
        })))
    }

    /// Replaces [`Settings::allow`]. `None` admits everyone. The next [`reload`](crate::Events::reload) ends the
    /// subscriptions of callers who are no longer admitted.
    pub fn set_allow(&self, allow: Option<&BTreeMap<String, Vec<String>>>) {
        self.0.admission.write().set_allow(allow);
    }

    /// Whether the issuer is reachable: false if the latest fetch of its keys, or the latest introspection, failed.
    /// During an outage, known keys go on working for a day.
    pub fn is_up(&self) -> bool {
        !self.0.jwks.is_down() && !self.0.is_introspection_down.load(Ordering::Relaxed)
    }
}

/// Whether an [`Issuer`] signed this caller in.
pub fn is_oauth(caller: &Caller) -> bool {
    caller.credential().starts_with(CREDENTIAL_PREFIX)
}

#[async_trait]
impl Authenticator for Issuer {
    async fn authenticate(&self, token: &str) -> Result<Caller, Denial> {
        self.0.caller(&self.0.claims(token).await?)
    }

    /// Returns the caller if the current settings still admit it. A caller whose credential has no label, such as one
    /// that a middleware put in a request, is always returned.
    fn recheck(&self, caller: &Caller) -> Option<Caller> {
        let holds = caller.credential().is_empty() || self.0.admission.read().still_admits(caller);
        holds.then(|| caller.clone())
    }

    fn has_removed(&self, _: &Caller) -> bool {
        false
    }

    fn fingerprint(&self) -> String {
        self.0.admission.read().fingerprint()
    }

    fn has_tenants(&self) -> bool {
        self.0.settings.tenant_claim.is_some()
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Issuer")
            .field(&self.0.settings.issuer)
            .finish()
    }
}

struct Verifier {
    settings: Settings,
    audience: String,
    admission: RwLock<Admission>,
    client: reqwest::Client,
    jwks: Jwks,
    is_introspection_down: AtomicBool,
}

impl Verifier {
    async fn claims(&self, token: &str) -> Result<Value, Denial> {
        match (
            jsonwebtoken::decode_header(token),
            &self.settings.introspection,
        ) {
            (Ok(header), None) => self.verify(token, &header).await,
            (Ok(header), Some(_)) if self.settings.jwks_url.is_some() => {
                self.verify(token, &header).await
            }
            (_, Some(introspection)) => {
                let claims = self.introspect(token, introspection).await;
                let is_down = matches!(claims, Err(Denial::Outage(_)));
                self.is_introspection_down.store(is_down, Ordering::Relaxed);
                claims
            }
            (Err(_), None) => Err(invalid("it is neither a static token nor a signed JWT")),
        }
    }

    /// Verifies a JWT's signature and returns its claims. The claims are not checked here: [`caller`](Self::caller)
    /// does that, for JWTs and introspected tokens alike.
    async fn verify(&self, token: &str, header: &Header) -> Result<Value, Denial> {
        let mut validation = Validation::new(header.alg);
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let keys = self.jwks.keys_for(header).await?;
        let verified = keys
            .iter()
            .find_map(|key| jsonwebtoken::decode(token, key, &validation).ok());
        verified
            .map(|token| token.claims)
            .ok_or_else(|| invalid("none of the issuer's keys signed it"))
    }

    /// Asks the introspection endpoint for a token's claims. The answer is never cached, so a token that is revoked at
    /// the issuer stops working at once.
    async fn introspect(&self, token: &str, endpoint: &Introspection) -> Result<Value, Denial> {
        // RFC 6749, section 2.3.1: the credentials are form-encoded before they go into Basic.
        let [id, secret] = [&endpoint.client_id, &endpoint.client_secret]
            .map(|it| byte_serialize(it.as_bytes()).collect::<String>());
        let request = self
            .client
            .post(endpoint.url.clone())
            .basic_auth(id, Some(secret));
        let claims =
            fetch(request.form(&[("token", token), ("token_type_hint", "access_token")])).await?;
        match claims["active"].as_bool() {
            Some(true) => Ok(self.completed(claims, endpoint)),
            Some(false) => Err(invalid("the issuer says that it is not active")),
            None => Err(Outage::new("the introspection endpoint's answer lacks `active`").into()),
        }
    }

    /// Fills in the claims that an introspection answer left out, since RFC 7662 requires only `active`.
    ///
    /// An active token is the issuer's own and has not expired, so `iss` and `exp` get defaults. Being active does not
    /// say which app the token is for, so `aud` gets a default only with `dangerously_accept_tokens_for_other_apps`.
    fn completed(&self, answer: Value, endpoint: &Introspection) -> Value {
        let mut claims = Map::new();
        claims.insert("iss".into(), self.settings.issuer.clone().into());
        claims.insert("exp".into(), i64::MAX.into());
        if endpoint.dangerously_accept_tokens_for_other_apps {
            claims.insert("aud".into(), self.audience.clone().into());
        }
        if let Value::Object(given) = answer {
            claims.extend(given.into_iter().filter(|(_, value)| !value.is_null()));
        }
        claims.into()
    }

    fn caller(&self, claims: &Value) -> Result<Caller, Denial> {
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        let audiences = claims["aud"]
            .as_array()
            .map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        // Issuers name a token's kind in different claims: `token_use` is Cognito's, and `typ` is Keycloak's.
        let kinds = ["token_use", "token_type", "typ"]
            .map(|claim| claims[claim].as_str().unwrap_or_default());
        let is_other_kind = |kind: &&str| {
            OTHER_KINDS
                .iter()
                .any(|other| other.eq_ignore_ascii_case(kind))
        };
        let has_id_token_claim = ["at_hash", "c_hash"]
            .iter()
            .any(|it| claims.get(it).is_some());
        for (holds, fault) in [
            (
                claims["iss"] == self.settings.issuer,
                "its iss is not auth.oauth.issuer",
            ),
            (
                !claims["aud"].is_null(),
                "it has no aud; have the issuer name this server in it",
            ),
            (
                audiences.iter().any(|audience| *audience == self.audience),
                "its aud is not this server",
            ),
            (
                claims["exp"]
                    .as_f64()
                    .is_some_and(|expiry| now < expiry + LEEWAY),
                "it has expired, or has no exp",
            ),
            (
                claims["nbf"]
                    .as_f64()
                    .is_none_or(|start| now >= start - LEEWAY),
                "it is not valid yet",
            ),
            // Introspection answers for any kind of token, whatever the hint.
            (
                !kinds.iter().any(is_other_kind) && !has_id_token_claim,
                "it is a refresh token or an ID token",
            ),
            // The holder of a token with `cnf` must prove possession of a key, which this server cannot check.
            (
                claims["cnf"].is_null(),
                "it is bound to a key, and so is no bearer token",
            ),
        ] {
            if !holds {
                return Err(invalid(fault));
            }
        }
        let caller = self.admission.read().admit(claims)?;
        let scopes: Vec<&str> = match claims.get("scope").unwrap_or(&claims["scp"]) {
            Value::String(scopes) => scopes.split_whitespace().collect(),
            scopes => scopes
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .collect(),
        };
        if !self
            .settings
            .required_scopes
            .iter()
            .all(|required| scopes.contains(&required.as_str()))
        {
            return Err(Denial::InsufficientScope);
        }
        let caller = caller
            .with_scopes(scopes)
            .with_max_ttl(self.settings.max_ttl);
        Ok(match expiry(claims, now) {
            Some(expiry) => caller.with_expiry(expiry),
            None => caller,
        })
    }
}

/// Returns when the caller expires, which is usually the token's `exp`. A token that was accepted within the leeway
/// after `exp` lasts until the leeway ends. Otherwise its stream would close at once, and the client would reconnect in
/// a tight loop.
fn expiry(claims: &Value, now: f64) -> Option<SystemTime> {
    let expiry = claims["exp"].as_f64()?;
    let expiry = if now < expiry {
        expiry
    } else {
        expiry + LEEWAY
    };
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(expiry).ok()?)
}

fn invalid(fault: &str) -> Denial {
    Denial::Faulty(fault.into())
}
