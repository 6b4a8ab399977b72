//! Who is calling, and the one rule for what they may see.

mod answers;
mod caller;
mod erasure;
mod locks;
mod revocation;
mod visibility;

pub(crate) use answers::Requester;
use async_trait::async_trait;
pub(crate) use caller::Account;
pub use caller::{Authenticator, Caller, Denial, StaticTokens};
pub(crate) use erasure::Erasure;
pub(crate) use locks::Locks;
pub(crate) use revocation::Revocation;
use serde_json::Value;
pub(crate) use visibility::{Guard, Selection, Verdict, left_to_hook};

/// The hook through which the app decides access to event types with [`Access::Hook`](crate::Access::Hook).
///
/// Answers are cached for [`Settings::authorization_cache`](crate::Settings::authorization_cache). During an
/// [`Outage`], requests fail as retryable and deliveries wait.
#[async_trait]
pub trait Authorizer: Send + Sync + 'static {
    /// May the caller subscribe with these arguments? `false` also ends a live subscription.
    async fn may_subscribe(
        &self,
        caller: &Caller,
        name: &str,
        arguments: &Value,
    ) -> Result<bool, Outage>;

    /// May the caller see an event about this resource? `false` skips that event.
    async fn may_see(&self, caller: &Caller, name: &str, resource: &Value) -> Result<bool, Outage>;
}

/// A question about access could not be answered. The cause goes to the log, never to the client.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Outage(String);

impl Outage {
    /// An outage with this cause.
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}
