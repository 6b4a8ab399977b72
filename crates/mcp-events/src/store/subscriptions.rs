//! Webhook subscriptions, from their grant to their ending.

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
    /// A number that is higher than that of every subscribe request that has begun, on any node.
    async fn number_request(&self) -> Result<RequestNumber>;
    async fn live(&self, id: &str, now: WallTime) -> Result<Option<Stored>>;
    async fn allowance(
        &self,
        principal: &str,
        tenant: Option<&Tenant>,
        url: &str,
    ) -> Result<Allowance>;
    /// Refreshes the live subscription with this id, or else starts one if the principal has fewer than `cap`
    /// in its tenant.
    async fn grant(&self, grant: Grant, cap: usize, now: WallTime) -> Result<Granted>;
    /// A page of the subscriptions that have not ended, by key.
    async fn unended(
        &self,
        accounts: &AccountFilter,
        after: Key,
        limit: usize,
    ) -> Result<Vec<Stored>>;
    async fn set_scopes(&self, changes: Vec<(Key, Vec<String>)>) -> Result<()>;
    /// Returns those that had not ended before, as they were. Those that are to get a `terminated` envelope keep
    /// their secrets until it is settled.
    async fn end(
        &self,
        endings: Vec<(Key, EndReason)>,
        now: WallTime,
    ) -> Result<Vec<(Stored, EndReason)>>;
    /// Takes over some of the ended subscriptions whose envelope was left unsettled by a node that is gone.
    async fn adopt_envelopes(&self) -> Result<Vec<(Stored, EndReason)>>;
    /// Ends some of the subscriptions whose time is up.
    async fn expire(&self, now: WallTime) -> Result<Vec<Key>>;

    /// The payload schemas that the live subscriptions were made under, by event type.
    async fn payload_schemas(&self) -> Result<HashMap<String, Value>>;
    /// The rules of a type that is known already change only once they are `settled`: in force on every node.
    async fn set_event_types(&self, event_types: Vec<InForce>, settled: bool) -> Result<()>;
}

/// One life of a subscription. The same id gets a new key if it ends and is made again. The first is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Key(pub(crate) i64);

impl Key {
    pub(crate) const BEFORE_ALL: Self = Self(0);

    /// Which of `count` shards it is in.
    pub(crate) fn shard(self, count: usize) -> Shard {
        self.0 as usize % count
    }
}

/// A part of the subscriptions, by key, that one node delivers. SQLite has a single one.
pub(crate) type Shard = usize;

/// Orders subscribe requests by when they began, since their challenges can end in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestNumber(pub(super) i64);

/// Whose subscriptions are meant. `None` is any.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccountFilter {
    pub(crate) principal: Option<String>,
    pub(crate) tenant: Option<Tenant>,
}

/// What a subscribe request settles.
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
    /// Sealed, as is the previous one.
    pub(crate) secret: Vec<u8>,
    /// The secret that was replaced, and until when it signs too.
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
}

/// A live subscription, with its lane unless that is level with the router.
#[derive(Debug)]
pub(crate) struct Saved {
    pub(crate) stored: Stored,
    /// A node that delivers to it already knows better, and does not look at this.
    pub(crate) queue: Option<QueueRecord>,
}

/// What has happened to a subscription in the store, and must now happen in the node that delivers to it.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "each is applied and dropped at once"
)]
pub(crate) enum Change {
    /// It began, or has new terms.
    Saved(Saved),
    Ended(Key),
}

/// What a subscribe request needs to know before it troubles the callback.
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
    /// Where a new subscription starts.
    pub(crate) start: Position,
    /// Whether the callback has just passed verification.
    pub(crate) verified: bool,
}

#[derive(Debug)]
pub(crate) enum Granted {
    Refreshed(Stored),
    Started {
        stored: Stored,
        /// The expired subscription with the same id that this ended, if nothing else had yet.
        replaced: Option<Key>,
    },
    /// A request that began later has set the terms, and they stay.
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
    /// It had no expiry, and its callback stayed dead.
    Abandoned,
}

impl EndReason {
    /// Whether a subscriber that knows envelopes gets one. It knows of the others by itself.
    pub(crate) fn is_announced(self) -> bool {
        self.error().is_some()
    }

    /// What the subscriber is told, unless the ending was its own doing.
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

/// What is remembered of an event type, to tell what a later catalog changes.
#[derive(Debug)]
pub(crate) struct InForce {
    pub(crate) name: String,
    /// JSON text.
    pub(crate) payload_schema: String,
    /// A hash of its filters and access.
    pub(crate) rules: String,
    /// For `mcp_events.publish`, which refuses an event without this field.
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
