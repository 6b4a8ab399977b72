//! The config's tokens, issuer and hook.

use mcp_events::webhook::Secret;
use mcp_events::{Caller, oauth};
use mcp_events_util::exit::Result;
use url::Url;

use super::document::Document;
use super::file;
use super::values::{Allow, Concealed, Everyone};

/// Shorter tokens work, with a warning: they could be guessed.
const STRONG_TOKEN: usize = 16;

#[derive(Clone)]
pub struct Token {
    pub token: String,
    pub caller: Caller,
    /// Whether the token also works in a URL, as `/mcp/<token>`.
    pub link: bool,
    /// Whether its holder can sign a client in on our own page.
    pub sign_in: bool,
}

#[derive(Clone)]
pub struct OAuth {
    pub settings: oauth::Settings,
    pub(crate) scope_prefix: String,
    pub(crate) extra_scopes: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Hook {
    pub url: Url,
    pub secret: Secret,
}

impl Document {
    pub(super) fn token(&self, key: &str, source: &Concealed) -> Result<String> {
        let token = self.secret(key, source)?;
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(self.wrong(
                key,
                "must be ASCII with no spaces; make one with `openssl rand -hex 32`",
            ));
        }
        if token.len() < STRONG_TOKEN {
            tracing::warn!(
                "{}",
                self.wrong(
                    key,
                    "is short enough to guess; make one with `openssl rand -hex 32`"
                )
            );
        }
        Ok(token)
    }

    pub(super) fn tokens(&self, auth: &file::Auth) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (index, entry) in auth.tokens.iter().enumerate() {
            let key = |name| format!("auth.tokens.{index}.{name}");
            let token = self.token(&key("token"), &entry.token)?;
            if !seen.insert(token.clone()) {
                return Err(self.wrong(
                    &key("token"),
                    "is used twice; give each entry a token of its own",
                ));
            }
            if entry.link && token.contains(['/', '?', '#', '%']) {
                return Err(self.wrong(
                    &key("token"),
                    "goes in a URL when link = true, so it cannot hold / ? # or %",
                ));
            }
            if entry.principal.is_empty() {
                return Err(self.wrong(&key("principal"), "is empty; name the token's owner"));
            }
            let mut caller = Caller::new(&entry.principal).with_scopes(&entry.scopes);
            if let Some(tenant) = &entry.tenant {
                caller = caller.with_tenant(&tenant.to_string());
                if caller.tenant().is_none() {
                    return Err(self.wrong(
                        &key("tenant"),
                        "must be 1 to 256 bytes, with no control character",
                    ));
                }
            }
            if entry.sign_in && token.len() < STRONG_TOKEN {
                let problem = "must have 16 characters or more for sign_in, since it signs the clients' tokens";
                return Err(self.wrong(&key("token"), problem));
            }
            // Clients use only the first authorization server that a resource names.
            if entry.sign_in && auth.oauth.is_some() {
                let problem = "has no effect, since clients sign in at the issuer of [auth.oauth]";
                tracing::warn!("{}", self.wrong(&key("sign_in"), problem));
            }
            tokens.push(Token {
                token,
                caller,
                link: entry.link,
                sign_in: entry.sign_in && auth.oauth.is_none(),
            });
        }
        Ok(tokens)
    }

    pub(super) fn oauth(&self, oauth: file::OAuth) -> Result<OAuth> {
        // Scopes go into a header, within quotes and separated by spaces, so they may contain neither.
        let is_scope_byte = |byte: u8| byte.is_ascii_graphic() && !br#""\"#.contains(&byte);
        for (name, scopes) in [
            ("scope_prefix", std::slice::from_ref(&oauth.scope_prefix)),
            ("extra_scopes", &oauth.extra_scopes),
            ("required_scopes", &oauth.required_scopes),
        ] {
            if let Some(scope) = scopes
                .iter()
                .find(|scope| !scope.bytes().all(is_scope_byte))
            {
                let problem =
                    format!("has {scope:?}; write each scope as one word, with no quotes in it");
                return Err(self.wrong(&format!("auth.oauth.{name}"), problem));
            }
        }
        let issuer = self.secret("auth.oauth.issuer", &oauth.issuer)?;
        self.url("auth.oauth.issuer", &issuer)?;
        let mut settings = oauth::Settings::new(issuer);
        settings.audience = self.optional("auth.oauth.audience", &oauth.audience)?;
        settings.jwks_url = self.optional_url("auth.oauth.jwks_url", &oauth.jwks_url)?;
        settings.introspection = self.introspection(&oauth)?;
        settings.required_scopes = oauth.required_scopes;
        settings.principal_claim = oauth.principal_claim.unwrap_or(settings.principal_claim);
        settings.tenant_claim = oauth.tenant_claim;
        settings.max_ttl = oauth.max_ttl.map_or(settings.max_ttl, |span| span.0);
        match oauth.allow {
            Some(Allow::Everyone(Everyone::Everyone)) => settings.allow_everyone = true,
            Some(Allow::ByClaim(allow)) => {
                let texts = |values: Vec<_>| values.iter().map(ToString::to_string).collect();
                let allow = allow
                    .into_iter()
                    .map(|(claim, values)| (claim, texts(values)));
                settings.allow = Some(allow.collect());
            }
            None => {
                return Err(self.wrong(
                    "auth.oauth.allow",
                    r#"is required; under [auth.oauth], list who may sign in, as in allow = { email = ["ada@example.com"] }, or admit anyone who has an account at the issuer with allow = "everyone""#,
                ));
            }
        }
        settings.check().map_err(|error| {
            self.error(
                &format!("auth.oauth.{}", error.setting),
                format!("auth.oauth.{error}"),
            )
        })?;
        Ok(OAuth {
            settings,
            scope_prefix: oauth.scope_prefix,
            extra_scopes: oauth.extra_scopes,
        })
    }

    fn introspection(&self, oauth: &file::OAuth) -> Result<Option<oauth::Introspection>> {
        let is_audience_optional = oauth.dangerously_accept_tokens_for_other_apps;
        match (
            self.optional_url("auth.oauth.introspection_url", &oauth.introspection_url)?,
            self.optional("auth.oauth.client_id", &oauth.client_id)?,
            self.optional("auth.oauth.client_secret", &oauth.client_secret)?,
        ) {
            (Some(url), Some(id), Some(secret)) => {
                let mut introspection = oauth::Introspection::new(url, id, secret);
                introspection.dangerously_accept_tokens_for_other_apps = is_audience_optional;
                Ok(Some(introspection))
            }
            (None, None, None) if is_audience_optional => Err(self.wrong(
                "auth.oauth.dangerously_accept_tokens_for_other_apps",
                "is only for introspection; a JWT always needs its aud",
            )),
            (None, None, None) => Ok(None),
            _ => Err(self.wrong(
                "auth.oauth",
                "needs all of introspection_url, client_id and client_secret, or none",
            )),
        }
    }

    pub(super) fn hook(&self, hook: &file::Hook) -> Result<Hook> {
        let secret = self.secret("auth.hook.secret", &hook.secret)?.parse();
        Ok(Hook {
            url: self.url("auth.hook.url", &self.secret("auth.hook.url", &hook.url)?)?,
            secret: secret.map_err(|problem| {
                self.wrong("auth.hook.secret", format!("is invalid: {problem}"))
            })?,
        })
    }
}
