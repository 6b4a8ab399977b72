//! Authentication: from a bearer token to a principal.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::Outage;
use crate::crypto;
use crate::fair::Owner;
use crate::protocol::Tenant;

/// An authenticated principal, with the scopes of the credential that it used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller(Arc<CallerData>);

/// The fields of a [`Caller`]. They are behind an `Arc`, since every subscription holds a copy of its caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CallerData {
    account: Account,
    scopes: Arc<[String]>,
    credential: Arc<str>,
    expiry: Option<SystemTime>,
    max_ttl: Option<Duration>,
}

/// A principal within its tenant. Limits, fair shares and the hook's cached answers are all kept for each account.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Account {
    pub(crate) principal: Arc<str>,
    pub(crate) tenant: Option<Tenant>,
}

impl Account {
    /// For a limiter, which then shares its permits among tenants first, and among each tenant's principals second.
    pub(crate) fn owner(&self) -> Owner {
        Owner::new(self, &self.tenant)
    }

    /// For requests to a callback. They are shared among tenants first too, or without tenants among the callbacks'
    /// origins.
    pub(crate) fn owner_calling(&self, origin: impl Hash) -> Owner {
        match self.tenant {
            Some(_) => self.owner(),
            None => Owner::new(self, origin),
        }
    }
}

impl Caller {
    /// A caller with no scopes.
    pub fn new(principal: &str) -> Self {
        Self(Arc::new(CallerData {
            account: Account {
                principal: principal.into(),
                tenant: None,
            },
            scopes: Arc::default(),
            credential: Arc::default(),
            expiry: None,
            max_ttl: None,
        }))
    }

    /// The same caller with these scopes.
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Arc::make_mut(&mut self.0).scopes = scopes.into_iter().map(Into::into).collect();
        self
    }

    /// The same principal in this tenant, which makes it a different caller. A name that is not valid for a tenant,
    /// such as an empty one, leaves the caller with no tenant.
    pub fn with_tenant(mut self, tenant: &str) -> Self {
        Arc::make_mut(&mut self.0).account.tenant = Tenant::new(tenant);
        self
    }

    /// Labels the credential, for [`Authenticator::recheck`]. The label is stored in the clear.
    pub fn with_credential(mut self, label: &str) -> Self {
        Arc::make_mut(&mut self.0).credential = label.into();
        self
    }

    /// Says when the credential expires. The caller's streams close at that time, so that it must sign in again.
    pub fn with_expiry(mut self, expiry: SystemTime) -> Self {
        Arc::make_mut(&mut self.0).expiry = Some(expiry);
        self
    }

    /// Limits the lifetime of the caller's subscriptions and streams, whatever it asks for.
    pub fn with_max_ttl(mut self, max_ttl: Duration) -> Self {
        Arc::make_mut(&mut self.0).max_ttl = Some(max_ttl);
        self
    }

    /// Returns the caller's name. Subscriptions belong to this name, and audiences list it.
    pub fn principal(&self) -> &str {
        &self.0.account.principal
    }

    /// Returns the caller's tenant. Of an event type with a [`tenant`](crate::EventType::tenant), the caller sees only
    /// this tenant's events.
    pub fn tenant(&self) -> Option<&str> {
        self.0.account.tenant.as_deref()
    }

    /// Returns the scopes that the credential grants.
    pub fn scopes(&self) -> &[String] {
        &self.0.scopes
    }

    /// Returns the credential's label.
    pub fn credential(&self) -> &str {
        &self.0.credential
    }

    pub(crate) fn account(&self) -> &Account {
        &self.0.account
    }

    pub(crate) fn max_ttl(&self) -> Option<Duration> {
        self.0.max_ttl
    }

    /// Returns how long a stream that opens now may last. `None` if the credential sets no limit.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        let until =
            |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default();
        self.0
            .expiry
            .map(until)
            .into_iter()
            .chain(self.0.max_ttl)
            .min()
    }

    /// Returns the caller as the authenticator sees it now. `None` if the caller has lost access, or has moved to
    /// another tenant: there it is a different caller, whose subscriptions have different ids.
    ///
    /// A recheck sees no token, so the limits in time that the token set stay, unless the recheck sets its own.
    pub(crate) fn rechecked(&self, authenticator: &dyn Authenticator) -> Option<Self> {
        let mut now = authenticator.recheck(self)?;
        if let (None, Some(expiry)) = (now.0.expiry, self.0.expiry) {
            now = now.with_expiry(expiry);
        }
        if let (None, Some(max_ttl)) = (now.0.max_ttl, self.0.max_ttl) {
            now = now.with_max_ttl(max_ttl);
        }
        Some(now).filter(|now| now.tenant() == self.tenant())
    }
}

/// Decides who a bearer token belongs to.
#[async_trait]
pub trait Authenticator: Send + Sync + 'static {
    /// Returns the caller that a token belongs to. This is called for every request.
    async fn authenticate(&self, token: &str) -> Result<Caller, Denial>;

    /// Returns the current state of a caller that subscribed earlier. This is called at start and at each
    /// [`reload`](crate::Events::reload). Returning `None`, or a caller in another tenant, ends the caller's
    /// subscriptions and streams.
    fn recheck(&self, caller: &Caller) -> Option<Caller> {
        Some(caller.clone())
    }

    /// Whether the credential of a caller that failed its [`recheck`](Self::recheck) is gone for good. If it is not,
    /// the caller's subscriptions in ChatGPT's dialect are paused, and go on once a recheck succeeds.
    fn has_removed(&self, _caller: &Caller) -> bool {
        true
    }

    /// Returns a text that changes whenever [`recheck`](Self::recheck) would answer differently. A cluster uses it to
    /// recognise a node that was started with an old list of credentials, and to keep that node from acting on the
    /// list.
    fn fingerprint(&self) -> String {
        String::new()
    }

    /// Whether any caller can have a tenant. If so, a catalog is refused unless each event type either has a tenant or
    /// is marked as shared.
    fn has_tenants(&self) -> bool {
        false
    }
}

/// Why a token is not accepted.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// The token is unknown, forged or expired: 401.
    #[error("the token is not valid")]
    Invalid,
    /// Like [`Invalid`](Self::Invalid), with a reason that is shown only to the operator.
    #[error("{0}")]
    Faulty(String),
    /// The token is valid, but its owner may not use this server: 403.
    #[error("its owner is not among those who may sign in")]
    NotAllowed {
        /// The token's owner.
        principal: String,
    },
    /// The token is valid, but lacks a scope that every request needs: 403.
    #[error("the token lacks a required scope")]
    InsufficientScope,
    /// The token could not be checked: 503, since a 401 would sign the user out.
    #[error(transparent)]
    Outage(#[from] Outage),
}

/// A fixed list of tokens. Removing a token from the list ends the subscriptions that were made with it. A caller whose
/// credential has no label, such as a caller that a middleware put in a request, is not affected.
///
/// ```
/// use mcp_events::{Caller, StaticTokens};
///
/// let tokens = StaticTokens::from_iter([("a-long-random-token", Caller::new("alice"))]);
/// assert_eq!(tokens.get("a-long-random-token").map(Caller::principal), Some("alice"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct StaticTokens(HashMap<String, Caller>);

impl StaticTokens {
    /// Returns the token's owner. The lookup compares hashes, so its timing reveals nothing about a token.
    pub fn get(&self, token: &str) -> Option<&Caller> {
        self.0.get(&label(token))
    }
}

impl<T: AsRef<str>> FromIterator<(T, Caller)> for StaticTokens {
    fn from_iter<I: IntoIterator<Item = (T, Caller)>>(tokens: I) -> Self {
        let labelled = tokens
            .into_iter()
            .map(|(token, caller)| (label(token.as_ref()), caller));
        Self(
            labelled
                .map(|(label, caller)| (label.clone(), caller.with_credential(&label)))
                .collect(),
        )
    }
}

#[async_trait]
impl Authenticator for StaticTokens {
    async fn authenticate(&self, token: &str) -> Result<Caller, Denial> {
        self.get(token).cloned().ok_or(Denial::Invalid)
    }

    fn recheck(&self, caller: &Caller) -> Option<Caller> {
        if caller.credential().is_empty() {
            return Some(caller.clone());
        }
        self.0
            .get(caller.credential())
            .filter(|now| now.account() == caller.account())
            .cloned()
    }

    fn has_removed(&self, caller: &Caller) -> bool {
        !self.0.contains_key(caller.credential())
    }

    fn fingerprint(&self) -> String {
        let mut callers: Vec<_> = self
            .0
            .values()
            .map(|it| {
                let described = serde_json::json!([it.credential(), it.principal(), it.scopes()]);
                described.to_string() + it.tenant().unwrap_or_default()
            })
            .collect();
        callers.sort();
        crypto::derived_id(&[&callers.concat()])
    }

    fn has_tenants(&self) -> bool {
        self.0.values().any(|caller| caller.tenant().is_some())
    }
}

fn label(token: &str) -> String {
    format!("token:{}", crypto::derived_id(&[token]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fair::FairQueue;

    #[test]
    fn a_tenant_with_many_users_does_not_hold_up_another_at_the_same_host() {
        let mut queue = FairQueue::default();
        let mut wait = |user: usize, tenant: &'static str| {
            let caller = Caller::new(&user.to_string()).with_tenant(tenant);
            queue.push(caller.account().owner_calling("one host"), tenant);
        };
        (0..1000).for_each(|user| wait(user, "large"));
        wait(0, "small");
        assert_eq!(
            [(); 2].map(|()| queue.pop(100).unwrap().1),
            ["large", "small"]
        );
    }
}
