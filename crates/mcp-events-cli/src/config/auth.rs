//! The config's tokens, issuer and hook.

use mcp_events::Caller;
use mcp_events::webhook::Secret;
use url::Url;

use super::document::Document;
use super::file;
use super::values::Concealed;
use crate::exit::Result;
use crate::net;

/// Shorter tokens work, with a warning: they could be guessed.
const STRONG_TOKEN: usize = 16;

#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) token: String,
    pub(crate) caller: Caller,
    /// Whether it also works as `/mcp/<token>`.
    pub(crate) link: bool,
}

#[derive(Clone)]
pub(crate) struct OAuth {
    /// Exactly as tokens spell it.
    pub(crate) issuer: String,
    pub(crate) issuer_url: Url,
    /// `None` is the server's own `/mcp` URL.
    pub(crate) audience: Option<String>,
    pub(crate) jwks_url: Option<Url>,
    pub(crate) introspection: Option<Introspection>,
    pub(crate) required_scopes: Vec<String>,
    pub(crate) scope_prefix: String,
    pub(crate) extra_scopes: Vec<String>,
    pub(crate) principal_claim: String,
}

#[derive(Clone)]
pub(crate) struct Introspection {
    pub(crate) url: Url,
    pub(crate) client_id: String,
    pub(crate) client_secret: String,
    /// Whether an answer may lack `aud`.
    pub(crate) is_audience_optional: bool,
}

#[derive(Clone)]
pub(crate) struct Hook {
    pub(crate) url: Url,
    pub(crate) secret: Secret,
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

    pub(super) fn tokens(&self, entries: &[file::Token]) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (index, entry) in entries.iter().enumerate() {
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
            tokens.push(Token {
                token,
                caller: Caller::new(&entry.principal).with_scopes(&entry.scopes),
                link: entry.link,
            });
        }
        Ok(tokens)
    }

    pub(super) fn oauth(&self, oauth: file::OAuth) -> Result<OAuth> {
        let url = |name, text: &str| {
            let key = format!("auth.oauth.{name}");
            let url = Some(self.url(&key, text)?)
                .filter(|url| url.scheme() == "https" || net::is_loopback(url));
            url.ok_or_else(|| self.wrong(&key, "must use https, unless it is on loopback"))
        };
        let introspection = match (
            &oauth.introspection_url,
            &oauth.client_id,
            &oauth.client_secret,
        ) {
            (None, None, None) => None,
            (Some(endpoint), Some(id), Some(secret)) => Some(Introspection {
                url: url("introspection_url", endpoint)?,
                client_id: self.secret("auth.oauth.client_id", id)?,
                client_secret: self.secret("auth.oauth.client_secret", secret)?,
                is_audience_optional: oauth.dangerously_accept_tokens_for_other_apps,
            }),
            _ => {
                return Err(self.wrong(
                    "auth.oauth",
                    "needs all of introspection_url, client_id and client_secret, or none",
                ));
            }
        };
        if oauth.dangerously_accept_tokens_for_other_apps && introspection.is_none() {
            let key = "auth.oauth.dangerously_accept_tokens_for_other_apps";
            return Err(self.wrong(key, "is only for introspection; a JWT always needs its aud"));
        }
        if oauth.principal_claim.as_deref() == Some("") {
            return Err(self.wrong(
                "auth.oauth.principal_claim",
                "is empty; name a claim, such as \"sub\"",
            ));
        }
        // They go into a header, within quotes and with spaces between them.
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
        Ok(OAuth {
            issuer_url: url("issuer", &oauth.issuer)?,
            jwks_url: oauth
                .jwks_url
                .map(|text| url("jwks_url", &text))
                .transpose()?,
            issuer: oauth.issuer,
            audience: oauth.audience,
            introspection,
            required_scopes: oauth.required_scopes,
            scope_prefix: oauth.scope_prefix,
            extra_scopes: oauth.extra_scopes,
            principal_claim: oauth.principal_claim.unwrap_or_else(|| "sub".into()),
        })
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
