//! The issuer's signing keys: found by discovery, cached, and fetched again at a bounded rate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::fetch::fetch;
use super::settings::{Settings, is_secure};
use crate::access::Outage;

/// How long fetched keys are used before they are fetched again. A key that the issuer withdraws stops working by then.
const FRESH: Duration = Duration::from_secs(600);
/// While the issuer is down, known keys go on working until this long after they were fetched.
const USABLE: Duration = Duration::from_secs(24 * 3600);
/// The least time between successful fetches. Anyone can ask for a fetch, by sending a token with an unknown key.
const REFETCH: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Jwks(Arc<Shared>);

struct Shared {
    client: reqwest::Client,
    issuer: String,
    issuer_url: Url,
    jwks_url: Option<Url>,
    /// The keys, and when they were fetched.
    known: Mutex<Option<(Vec<Key>, Instant)>>,
    /// Whether the last fetch failed. If so, a request that has a usable key does not wait for the next fetch.
    is_down: AtomicBool,
    /// When the next fetch may be made, and the result of the last fetch. The lock is held during a fetch.
    last: tokio::sync::Mutex<(Instant, Result<(), Outage>)>,
}

struct Key {
    jwk: Value,
    key: DecodingKey,
}

impl Jwks {
    pub(super) fn new(client: reqwest::Client, settings: &Settings, issuer_url: Url) -> Self {
        let last = (Instant::now(), Ok(())).into();
        Self(Arc::new(Shared {
            client,
            issuer: settings.issuer.clone(),
            issuer_url,
            jwks_url: settings.jwks_url.clone(),
            known: Mutex::default(),
            is_down: false.into(),
            last,
        }))
    }

    pub(super) fn is_down(&self) -> bool {
        self.0.is_down.load(Ordering::Relaxed)
    }

    /// Returns the keys that could have signed a token with this header, fetching them if no fresh key matches. Fails
    /// only if no key matches and the issuer is down.
    pub(super) async fn keys_for(&self, header: &Header) -> Result<Vec<DecodingKey>, Outage> {
        if let fresh @ [_, ..] = &self.0.matching(header, FRESH)[..] {
            return Ok(fresh.to_vec());
        }
        // The fetch runs in its own task, so that a client cannot dodge the rate limit by hanging up.
        let refresh = tokio::spawn(self.0.clone().refresh());
        if let usable @ [_, ..] = &self.0.matching(header, USABLE)[..]
            && self.is_down()
        {
            return Ok(usable.to_vec());
        }
        let fetched = refresh.await.map_err(Outage::new)?;
        let keys = self.0.matching(header, USABLE);
        if keys.is_empty() {
            fetched.map(|()| keys)
        } else {
            Ok(keys)
        }
    }
}

impl Shared {
    fn matching(&self, header: &Header, max_age: Duration) -> Vec<DecodingKey> {
        let known = self.known.lock();
        let keys = known
            .iter()
            .filter(|(_, fetched)| fetched.elapsed() < max_age)
            .flat_map(|(keys, _)| keys);
        let fits = |Key { jwk, .. }: &&Key| {
            header.kid.as_ref().is_none_or(|id| jwk["kid"] == *id)
                && jwk.get("alg").is_none_or(|alg| *alg == json!(header.alg))
        };
        keys.filter(fits).map(|key| key.key.clone()).collect()
    }

    async fn refresh(self: Arc<Self>) -> Result<(), Outage> {
        let mut last = self.last.lock().await;
        if Instant::now() >= last.0 {
            let fetched = self
                .fetch_keys()
                .await
                .map(|keys| self.known.lock().replace((keys, Instant::now())));
            let wait = match &fetched {
                // No wait follows the very first fetch, so a key that is rotated just after it still works at once.
                Ok(None) => Duration::ZERO,
                Ok(Some(_)) => REFETCH,
                Err(_) => RETRY,
            };
            self.is_down.store(fetched.is_err(), Ordering::Relaxed);
            *last = (Instant::now() + wait, fetched.map(drop));
        }
        last.1.clone()
    }

    async fn fetch_keys(&self) -> Result<Vec<Key>, Outage> {
        let url = match &self.jwks_url {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let set = fetch(self.client.get(url)).await?;
        let keys = set["keys"]
            .as_array()
            .ok_or_else(|| Outage::new("the issuer's JWKS has no keys"))?;
        // Symmetric keys are dropped, because a published one would let anyone sign. A key that cannot be decoded is
        // skipped, and the other keys still work.
        let keys = keys.iter().filter(|jwk| {
            jwk["kty"] != "oct" && jwk.get("use").is_none_or(|purpose| purpose == "sig")
        });
        let decode = |jwk: &Value| {
            DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(jwk.clone()).ok()?).ok()
        };
        Ok(keys
            .filter_map(|jwk| {
                Some(Key {
                    key: decode(jwk)?,
                    jwk: jwk.clone(),
                })
            })
            .collect())
    }

    /// Finds the `jwks_uri` by RFC 8414 and OpenID Connect discovery, in the order that MCP gives for clients.
    async fn discover(&self) -> Result<Url, Outage> {
        let Self {
            issuer, issuer_url, ..
        } = self;
        let (origin, path) = (
            issuer_url.origin().ascii_serialization(),
            issuer_url.path().trim_end_matches('/'),
        );
        let mut places = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        places.dedup();
        let mut failure = Outage::new("the issuer has no metadata");
        for place in places {
            failure = match fetch(self.client.get(place)).await {
                Ok(metadata) if metadata["issuer"] != *issuer => {
                    return Err(Outage::new(format!(
                        "the issuer calls itself {}; write that as auth.oauth.issuer",
                        metadata["issuer"]
                    )));
                }
                Ok(metadata) => match metadata["jwks_uri"]
                    .as_str()
                    .and_then(|url| Url::parse(url).ok())
                {
                    Some(url) if is_secure(&url) => {
                        return Ok(url);
                    }
                    _ => Outage::new(
                        "the issuer's metadata has no HTTPS jwks_uri; set auth.oauth.jwks_url",
                    ),
                },
                Err(outage) => outage,
            };
        }
        Err(failure)
    }
}
