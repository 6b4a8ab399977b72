//! Storing webhook subscriptions, from when they are granted until they end.

use std::collections::HashMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{QueueRecord, Result};
use crate::catalog::Catalog;
use crate::protocol::{Dialect, Error, Missing, Position, Tenant};
use crate::time::WallTime;

#[async_trait]
pub(crate) trait Subscriptions: Send + Sync + 'static {
    /// Returns a number for a new subscribe request. It is higher than the number of every earlier request, on any
    /// node.
    async fn number_request(&self) -> Result<RequestNumber>;
    /// Returns the subscription with this id, unless it has ended or expired.
    async fn live(&self, id: &str, now: WallTime) -> Result<Option<Stored>>;
    /// Returns how many live subscriptions a principal has in a tenant, and when it last verified the callback `url`.
    async fn allowance(
        &self,
        principal: &str,
        tenant: Option<&Tenant>,
        url: &str,
    ) -> Result<Allowance>;
    /// Refreshes the live subscription with this id. If there is none, it starts a new subscription, provided that the
    /// principal has fewer than `cap` in its tenant.
    ///
    /// A refresh resumes a paused subscription. A start deletes the principal's ended subscriptions beyond the latest
    /// [`Grant::KEPT_ENDED`].
    async fn grant(&self, grant: Grant, cap: usize, now: WallTime) -> Result<Granted>;
    /// Returns a page of these accounts' subscriptions that have not ended, in order of key. The page can include
    /// expired subscriptions that [`expire`](Self::expire) has not reached yet.
    async fn unended(
        &self,
        accounts: &AccountFilter,
        after: Key,
        limit: usize,
    ) -> Result<Vec<Stored>>;
    /// Replaces the scopes that are stored with these subscriptions.
    async fn set_scopes(&self, changes: Vec<(Key, Vec<String>)>) -> Result<()>;
    /// Pauses each of these subscriptions for its reason, or resumes it if that is `None`. Returns the subscriptions as
    /// they are now, leaving out any that has ended.
    ///
    /// With `by_hook`, a subscription that the config has paused is left as it is, and is not returned.
    async fn set_paused(
        &self,
        changes: Vec<(Key, Option<PauseReason>)>,
        by_hook: bool,
    ) -> Result<Vec<Stored>>;
    /// Ends these subscriptions. Returns those that had not already ended, as they were just before.
    ///
    /// Ending a subscription deletes its secrets. But if it is to get a `terminated` envelope, a copy of the secrets is
    /// kept until that envelope is settled.
    async fn end(
        &self,
        to_end: Vec<(Key, EndReason)>,
        now: WallTime,
    ) -> Result<Vec<(Stored, EndReason)>>;
    /// Takes over a batch of the `terminated` envelopes that a stopped node left unsettled. Returns their
    /// subscriptions, so that this node can send the envelopes.
    async fn adopt_envelopes(&self) -> Result<Vec<(Stored, EndReason)>>;
    /// Ends a batch of the subscriptions that have expired, and returns their keys.
    async fn expire(&self, now: WallTime) -> Result<Vec<Key>>;

    /// Returns the payload schemas that the live subscriptions were made under, by event type.
    async fn payload_schemas(&self) -> Result<HashMap<String, Value>>;
    /// Replaces the stored event types. A type that is already stored keeps its old `rules` unless `settled` is true,
    /// which means that the new rules are in force on every node.
    async fn set_event_types(&self, event_types: Vec<InForce>, settled: bool) -> Result<()>;
}

/// The store's number for a subscription, counting from 1. A subscription that ends and is made again has the same id,
/// but gets a new key.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Key(pub(crate) i64);

impl Key {
    pub(crate) const BEFORE_ALL: Self = Self(0);

    /// Returns the shard, out of `count`, that the subscription belongs to.
    pub(crate) fn shard(self, count: usize) -> Shard {
        self.0 as usize % count
    }
}

/// A group of subscriptions, chosen by key, that one node delivers. SQLite has a single shard.
pub(crate) type Shard = usize;

/// Orders subscribe requests by when they began. Their challenges can finish in any order, and an earlier request must
/// not overwrite a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestNumber(pub(super) i64);

/// A filter on a principal and a tenant. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccountFilter {
    pub(crate) principal: Option<String>,
    pub(crate) tenant: Option<Tenant>,
}

/// The parameters of a subscription, as a subscribe request sets them.
#[derive(Clone, Debug)]
pub(crate) struct SubscriptionParams {
    pub(crate) id: String,
    pub(crate) principal: String,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) scopes: Vec<String>,
    pub(crate) credential: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
    pub(crate) url: String,
    pub(crate) dialect: Dialect,
    /// The signing secret. It is sealed, and so is `previous_secret`.
    pub(crate) secret: Vec<u8>,
    /// The secret that was replaced, and the time until which it still signs beside the new secret.
    pub(crate) previous_secret: Option<(Vec<u8>, WallTime)>,
    pub(crate) expires_at: Option<WallTime>,
}

impl SubscriptionParams {
    pub(crate) fn has_expired(&self, now: WallTime) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) key: Key,
    /// Delivery covers the positions after this one.
    pub(crate) start: Position,
    pub(crate) params: SubscriptionParams,
    pub(crate) paused: Option<PauseReason>,
}

/// A live subscription, with its queue if that is behind the router.
#[derive(Debug)]
pub(crate) struct Saved {
    pub(crate) stored: Stored,
    /// The queue as last saved. A node that already delivers the subscription has newer state, and ignores this.
    pub(crate) queue: Option<QueueRecord>,
}

/// A change to a subscription that the store has made, and that the node which delivers it must now apply.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "each is applied and dropped at once"
)]
pub(crate) enum Change {
    /// The subscription began, or has new parameters.
    Saved(Saved),
    Ended(Key),
}

/// What a subscribe request needs to know before it sends the callback a challenge.
#[derive(Debug)]
pub(crate) struct Allowance {
    /// How many live subscriptions the principal has in this tenant.
    pub(crate) count: usize,
    /// When this principal's callback last passed verification.
    pub(crate) verified_at: Option<WallTime>,
}

#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) request: RequestNumber,
    pub(crate) params: SubscriptionParams,
    /// The position after which a new subscription starts. A refresh ignores it.
    pub(crate) start: Position,
    /// Whether the callback has just passed verification.
    pub(crate) verified: bool,
}

impl Grant {
    /// How many of a principal's ended subscriptions are kept for `explain`. Without a limit, a caller could fill the
    /// store by subscribing and unsubscribing.
    pub(super) const KEPT_ENDED: i64 = 100;
}

#[derive(Debug)]
pub(crate) enum Granted {
    Refreshed(Stored),
    Started {
        stored: Stored,
        /// The key of an expired subscription with the same id, if this grant was what ended it.
        replaced: Option<Key>,
    },
    /// A request that began later has already set the subscription's parameters, so they are left unchanged.
    Superseded,
    OverCap,
}

/// Why a subscription ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EndReason {
    Unsubscribed,
    Expired,
    Revoked,
    EventTypeRemoved,
    InputSchemaChanged,
    PayloadSchemaChanged,
    /// The subscription had no expiry, and its callback kept failing for too long.
    Abandoned,
}

impl EndReason {
    /// Whether the subscriber is sent a `terminated` envelope, if its dialect has envelopes. A subscriber needs none
    /// when it has unsubscribed or let the subscription expire.
    pub(crate) fn is_announced(self) -> bool {
        self.error().is_some()
    }

    /// Returns the error that tells the subscriber why. `None` if it unsubscribed or let the subscription expire.
    pub(crate) fn error(self) -> Option<Error> {
        match self {
            Self::Unsubscribed | Self::Expired => None,
            Self::Revoked => Some(Error::REVOKED),
            Self::EventTypeRemoved => Some(Error::NotFound(Missing::Event)),
            Self::InputSchemaChanged => Some(Error::SchemaChanged("inputSchema")),
            Self::PayloadSchemaChanged => Some(Error::SchemaChanged("payloadSchema")),
            Self::Abandoned => Some(Error::NotFound(Missing::Subscription)),
        }
    }
}

/// Why a subscription is paused: nothing is sent to it, and it keeps its place in the log.
///
/// A subscription is paused in place of being ended if its subscriber could not be told of the end, and the cause may pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PauseReason {
    HookRefused,
    /// The config does not let the caller sign in, or see the event type.
    NotAllowed,
    EventTypeRemoved,
    InputSchemaChanged,
    PayloadSchemaChanged,
}

impl PauseReason {
    /// Returns the pause that stands in for an end which a config causes.
    pub(crate) fn in_place_of(end_reason: EndReason) -> Option<Self> {
        match end_reason {
            EndReason::Revoked => Some(Self::NotAllowed),
            EndReason::EventTypeRemoved => Some(Self::EventTypeRemoved),
            EndReason::InputSchemaChanged => Some(Self::InputSchemaChanged),
            EndReason::PayloadSchemaChanged => Some(Self::PayloadSchemaChanged),
            EndReason::Unsubscribed | EndReason::Expired | EndReason::Abandoned => None,
        }
    }
}

/// What the store remembers of an event type, so that a later catalog can be compared with it.
#[derive(Debug)]
pub(crate) struct InForce {
    pub(crate) name: String,
    /// JSON text.
    pub(crate) payload_schema: String,
    /// A hash of the type's filters and access.
    pub(crate) rules: String,
    /// The payload field that names the tenant. `mcp_events.publish` refuses an event that lacks this field.
    #[cfg_attr(
        not(feature = "postgres"),
        allow(dead_code, reason = "only PostgreSQL has that")
    )]
    pub(crate) tenant: Option<String>,
}

impl InForce {
    pub(crate) fn all_of(catalog: &Catalog) -> Vec<Self> {
        let in_force = catalog.published().map(|event_type| Self {
            name: event_type.name.clone(),
            payload_schema: event_type.payload_schema.to_string(),
            rules: event_type.rules_hash(),
            tenant: event_type.tenant_field().cloned(),
        });
        in_force.collect()
    }
}
