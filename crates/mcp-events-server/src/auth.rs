//! Every credential that the server takes: static tokens, links, our own and an issuer's OAuth tokens, and the admin's.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use mcp_events::oauth::is_oauth;
use mcp_events::oauth::{self, Issuer};
use mcp_events::{Authenticator, Caller, Denial, Events, StaticTokens};
use mcp_events_util::exit::{self, Failure};
use parking_lot::RwLock;
use prometheus::core::Collector;
use prometheus::{IntGauge, TextEncoder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Admin, Config, OAuth, Token};
use crate::sign_in::{Accounts, SignIn};

/// What a token may do on the admin listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Operator,
    Publisher,
    Reader,
}

/// What a token of the OAuth issuer needs in order to sign in.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignInRule {
    /// Whether `allow` is `everyone`.
    pub allow_everyone: bool,
    /// The scopes that every token needs.
    pub required_scopes: Vec<String>,
}

impl SignInRule {
    pub fn of(settings: &oauth::Settings) -> Self {
        Self {
            allow_everyone: settings.allow_everyone,
            required_scopes: settings.required_scopes.clone(),
        }
    }
}

#[derive(Clone)]
pub struct Auth {
    tokens: Arc<RwLock<Tokens>>,
    accounts: Arc<RwLock<Accounts>>,
    /// It needs the store, which cannot be opened without this authenticator, so it is set later.
    sign_in: Arc<OnceLock<SignIn>>,
    issuer: Option<Issuer>,
    sign_in_rule: Arc<RwLock<Option<SignInRule>>>,
}

struct Tokens {
    bearer: StaticTokens,
    links: StaticTokens,
    admins: Vec<(Role, StaticTokens)>,
}

impl Tokens {
    fn new(tokens: &[Token], admin: Option<&Admin>) -> Self {
        let callers = |only_links: bool| {
            let tokens = tokens.iter().filter(|token| token.link || !only_links);
            tokens
                .map(|token| (&token.token, token.caller.clone()))
                .collect()
        };
        let mut admins = Vec::new();
        if let Some(admin) = admin {
            for (role, tokens) in [
                (Role::Operator, std::slice::from_ref(&admin.token)),
                (Role::Operator, &admin.further_tokens),
                (Role::Publisher, &admin.publish_tokens),
                (Role::Reader, admin.read_token.as_slice()),
            ] {
                let tokens = tokens.iter().map(|token| (token, Caller::new("admin")));
                admins.push((role, tokens.collect()));
            }
        }
        Self {
            bearer: callers(false),
            links: callers(true),
            admins,
        }
    }
}

impl Auth {
    /// Builds the credentials from the config. `resource` is the audience that OAuth tokens need, unless the
    /// config names another.
    pub(super) fn new(config: &Config, resource: &str) -> exit::Result<Self> {
        let auth = Self::of_subscribers(&[], config.oauth.as_ref(), resource)?;
        auth.set(config);
        Ok(auth)
    }

    pub fn of_subscribers(
        tokens: &[Token],
        oauth: Option<&OAuth>,
        resource: &str,
    ) -> exit::Result<Self> {
        let issuer = oauth.map(|oauth| Issuer::new(oauth.settings.clone(), resource));
        Ok(Self {
            tokens: Arc::new(RwLock::new(Tokens::new(tokens, None))),
            accounts: Arc::new(RwLock::new(Accounts::new(tokens))),
            sign_in: Arc::default(),
            issuer: issuer.transpose().map_err(Failure::failed)?,
            sign_in_rule: Arc::new(RwLock::new(oauth.map(|it| SignInRule::of(&it.settings)))),
        })
    }

    /// Starts to accept the access tokens of our own sign-in, and returns that sign-in.
    pub(super) fn start_sign_in(&self, events: &Events, base_url: &str) -> SignIn {
        let start = || SignIn::new(events, base_url, self.accounts.clone());
        self.sign_in.get_or_init(start).clone()
    }

    /// Applies the parts of the config that a reload can change: the tokens, and whom the issuer may admit.
    pub(super) fn set(&self, config: &Config) {
        *self.tokens.write() = Tokens::new(&config.tokens, Some(&config.admin));
        *self.accounts.write() = Accounts::new(&config.tokens);
        if let Some((issuer, oauth)) = self.issuer.as_ref().zip(config.oauth.as_ref()) {
            issuer.set_allow(oauth.settings.allow.as_ref());
            if let Some(rule) = &mut *self.sign_in_rule.write() {
                rule.allow_everyone = oauth.settings.allow_everyone;
            }
        }
    }

    /// Returns what an OAuth token needs in order to sign in, or `None` if there is no issuer.
    pub(super) fn sign_in_rule(&self) -> Option<SignInRule> {
        self.sign_in_rule.read().clone()
    }

    pub(super) fn link(&self, token: &str) -> Option<Caller> {
        self.tokens.read().links.get(token).cloned()
    }

    pub(super) fn role(&self, token: &str) -> Option<Role> {
        let tokens = self.tokens.read();
        let found = tokens.admins.iter().find(|(_, it)| it.get(token).is_some());
        found.map(|&(role, _)| role)
    }

    pub(super) fn metrics(&self) -> String {
        const NAME: &str = "mcp_events_issuer_up";
        const HELP: &str = "0 if the latest request to the OAuth issuer failed, and else 1.";
        let Some(issuer) = &self.issuer else {
            return String::new();
        };
        let is_up = IntGauge::new(NAME, HELP).expect("the name is valid");
        is_up.set(issuer.is_up().into());
        TextEncoder
            .encode_to_string(&is_up.collect())
            .unwrap_or_default()
    }
}

#[async_trait]
impl Authenticator for Auth {
    async fn authenticate(&self, token: &str) -> Result<Caller, Denial> {
        let caller = self.tokens.read().bearer.get(token).cloned();
        let sign_in = self.sign_in.get().filter(|it| it.issuer().is_some());
        match (caller, sign_in, &self.issuer) {
            (Some(caller), ..) => Ok(caller),
            (None, Some(sign_in), _) => sign_in.authenticate(token).await,
            (None, None, Some(issuer)) => issuer.authenticate(token).await,
            (None, None, None) => Err(Denial::Faulty("it is not one of auth.tokens".into())),
        }
    }

    fn recheck(&self, caller: &Caller) -> Option<Caller> {
        if is_oauth(caller) {
            return self.issuer.as_ref()?.recheck(caller);
        }
        let direct = self.tokens.read().bearer.recheck(caller);
        direct.or_else(|| self.accounts.read().callers.recheck(caller))
    }

    fn has_removed(&self, caller: &Caller) -> bool {
        !is_oauth(caller)
            && self.tokens.read().bearer.has_removed(caller)
            && self.accounts.read().callers.has_removed(caller)
    }

    fn fingerprint(&self) -> String {
        let issuer = self.issuer.as_ref().map(Issuer::fingerprint);
        let direct = self.tokens.read().bearer.fingerprint();
        direct + &self.accounts.read().callers.fingerprint() + &issuer.unwrap_or_default()
    }

    fn has_tenants(&self) -> bool {
        self.tokens.read().bearer.has_tenants()
            || self.issuer.as_ref().is_some_and(Issuer::has_tenants)
    }
}
