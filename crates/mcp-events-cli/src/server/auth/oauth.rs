//! OAuth access tokens: JWTs checked against the issuer's keys, and opaque ones by introspection.

use jsonwebtoken::{Header, Validation};
use mcp_events::{Caller, Denial, Outage};
use serde_json::{Map, Value};
use url::form_urlencoded::byte_serialize;

use super::fetch::fetch;
use super::jwks::Jwks;
use crate::config::{Introspection, OAuth};
use crate::{exit, net};

const CREDENTIAL_PREFIX: &str = "oauth:";
/// How far the issuer's clock may be from ours, in seconds.
const LEEWAY: f64 = 5.0;
/// Tokens that are not access tokens.
const OTHER_KINDS: [&str; 5] = ["refresh_token", "refresh", "offline", "id_token", "id"];

pub(crate) fn is_oauth(caller: &Caller) -> bool {
    caller.credential().starts_with(CREDENTIAL_PREFIX)
}

pub(super) struct Issuer {
    config: OAuth,
    audience: String,
    client: reqwest::Client,
    jwks: Jwks,
}

impl Issuer {
    pub(super) fn new(config: OAuth, resource: &str) -> exit::Result<Self> {
        let introspection_url = config
            .introspection
            .as_ref()
            .map(|introspection| &introspection.url);
        let client = net::client(
            [&config.issuer_url]
                .into_iter()
                .chain(&config.jwks_url)
                .chain(introspection_url),
        )?;
        let audience = config
            .audience
            .clone()
            .unwrap_or_else(|| resource.to_owned());
        Ok(Self {
            jwks: Jwks::new(client.clone(), &config),
            config,
            audience,
            client,
        })
    }

    pub(super) async fn authenticate(&self, token: &str) -> Result<Caller, Denial> {
        let claims = match (
            jsonwebtoken::decode_header(token),
            &self.config.introspection,
        ) {
            (Ok(header), None) => self.verify(token, &header).await?,
            (Ok(header), Some(_)) if self.config.jwks_url.is_some() => {
                self.verify(token, &header).await?
            }
            (_, Some(introspection)) => self.introspect(token, introspection).await?,
            (Err(_), None) => return Err(invalid("it is neither a static token nor a signed JWT")),
        };
        self.caller(&claims)
    }

    pub(super) fn name(&self) -> &str {
        &self.config.issuer
    }

    pub(super) fn vouched_for(&self, caller: &Caller) -> bool {
        caller.credential().strip_prefix(CREDENTIAL_PREFIX) == Some(&self.config.issuer)
    }

    /// Checks the signature alone. The claims are judged in one place for both kinds of token.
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

    /// Never cached, so a token that is withdrawn at the issuer stops working at once.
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

    /// RFC 7662 lets an answer leave out all but `active`. The issuer has just said that the token is its
    /// own and in date, but not whom it is for.
    fn completed(&self, answer: Value, endpoint: &Introspection) -> Value {
        let mut claims = Map::new();
        claims.insert("iss".into(), self.config.issuer.clone().into());
        claims.insert("exp".into(), i64::MAX.into());
        if endpoint.is_audience_optional {
            claims.insert("aud".into(), self.audience.clone().into());
        }
        if let Value::Object(given) = answer {
            claims.extend(given.into_iter().filter(|(_, value)| !value.is_null()));
        }
        claims.into()
    }

    fn principal(&self, claims: &Value) -> Result<String, Denial> {
        let claim = &self.config.principal_claim;
        // Some issuers let a user type in any address.
        let verified = &claims["email_verified"];
        if claim == "email" && (*verified == false || *verified == "false") {
            return Err(invalid("its email is not verified"));
        }
        match &claims[claim] {
            Value::String(name) if !name.is_empty() => Ok(name.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(invalid(&format!("it has no {claim}"))),
        }
    }

    fn caller(&self, claims: &Value) -> Result<Caller, Denial> {
        let now = jiff::Timestamp::now().as_second() as f64;
        let audiences = claims["aud"]
            .as_array()
            .map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        // Cognito and Keycloak each have their own words for a token's kind.
        let kinds = ["token_use", "token_type", "typ"]
            .map(|claim| claims[claim].as_str().unwrap_or_default());
        let is_other_kind = |kind: &&str| {
            OTHER_KINDS
                .iter()
                .any(|other| other.eq_ignore_ascii_case(kind))
        };
        for (holds, fault) in [
            (
                claims["iss"] == self.config.issuer,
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
                !kinds.iter().any(is_other_kind),
                "it is a refresh token or an ID token",
            ),
            // Its holder must prove possession of a key, which this server cannot check.
            (
                claims["cnf"].is_null(),
                "it is bound to a key, and so is no bearer token",
            ),
        ] {
            if !holds {
                return Err(invalid(fault));
            }
        }
        let principal = self.principal(claims)?;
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
            .config
            .required_scopes
            .iter()
            .all(|required| scopes.contains(&required.as_str()))
        {
            return Err(Denial::InsufficientScope);
        }
        Ok(Caller::new(&principal)
            .with_scopes(scopes)
            .with_credential(&format!("{CREDENTIAL_PREFIX}{}", self.config.issuer)))
    }
}

fn invalid(fault: &str) -> Denial {
    tracing::info!("refused a token: {fault}");
    Denial::Invalid
}
