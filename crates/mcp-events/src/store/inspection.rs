//! An operator's reads. They may scan a whole table, so delivery never waits behind them.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    AttemptId, Digest, EndReason, FailedAttempt, Key, LogPage, MissKind, Partition, QueueRecord,
    Result, Retry, Scan, Stored, pattern,
};
use crate::protocol::{Event, Position, Tenant};
use crate::report::StateFilter;
use crate::time::{Period, WallTime};

#[async_trait]
pub(crate) trait Inspection: Send + Sync + 'static {
    async fn with_id(&self, sought: EventQuery) -> Result<Vec<EventWithRules>>;
    /// Reads the log, and skips erased events. With a `principal`, it also skips most events whose audience lacks that
    /// principal. No index serves that, so keep such a scan short.
    async fn search_log(&self, scan: Scan, principal: Option<String>) -> Result<LogPage>;
    /// The types of the events that a tenant has in the log.
    async fn event_names(&self, tenant: &Tenant) -> Result<Vec<String>>;
    /// Where all of a tenant's events are. `tenant_types` are the types that have tenants now, whose older events
    /// may have been published in none.
    async fn partitions_of(
        &self,
        tenant: &Tenant,
        tenant_types: Vec<String>,
    ) -> Result<Vec<Partition>> {
        let own = self.event_names(tenant).await?.into_iter();
        let own = own.map(|name| (Some(tenant.clone()), name));
        let older = tenant_types.into_iter().map(|name| (None, name));
        let partitions = own
            .chain(older)
            .map(|(tenant, name)| Partition { tenant, name });
        Ok(partitions.collect())
    }
    /// The subscription that has a digest with this id, and that digest's first position.
    async fn find_digest(&self, id: &str) -> Result<Option<(Key, Position)>>;
    /// The tenants in which a principal has subscriptions, and `None` if it has some in no tenant.
    async fn tenants_of(&self, principal: &str, with_ended: bool) -> Result<Vec<Option<Tenant>>>;
    /// Newest first.
    async fn search(&self, search: Search) -> Result<Vec<Listed>>;
    /// The given-up deliveries whose events are kept.
    async fn given_up(
        &self,
        filter: Deliveries,
        order: Order,
        limit: usize,
    ) -> Result<Vec<GivenUp>>;
    /// The saved attempts that failed and whose events are kept, newest first. `were_last` narrows them to those
    /// that gave their delivery up, or to the others.
    async fn failures(
        &self,
        filter: Deliveries,
        were_last: Option<bool>,
        before: AttemptId,
        limit: usize,
    ) -> Result<Vec<(KeptDelivery, FailedAttempt)>>;
    /// Of those of these deliveries whose events are kept, and that have no exception.
    async fn delivery_statuses(
        &self,
        deliveries: Vec<(Key, Position)>,
    ) -> Result<Vec<DeliveryStatus>>;
}

/// Events by their id.
#[derive(Clone, Debug)]
pub(crate) struct EventQuery {
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    /// Only this tenant's, and those that were published in none.
    pub(crate) tenant: Option<Tenant>,
    pub(crate) limit: usize,
}

/// SQL for both stores: the position of the event with this id that concerns the subscription `s`. That is the event
/// of its own tenant if there is one, else the event of no tenant, and else another tenant's.
pub(super) fn event_concerning_subscription(events: &str, id: &str) -> String {
    let choices = ["e.tenant = s.tenant", "e.tenant = ''", "true"].map(|of_tenant| {
        format!(
            "(SELECT position FROM {events} e WHERE e.id = {id} AND {of_tenant} AND s.name IN (e.name, e.name || '.digest')
              ORDER BY e.name DESC LIMIT 1)"
        )
    });
    format!("coalesce({})", choices.join(", "))
}

/// SQL for both stores, for [`Inspection::event_names`]. It jumps through the index from one name to the next.
pub(super) fn event_names(events: &str) -> String {
    format!(
        "WITH RECURSIVE names (name) AS (
             SELECT min(name) FROM {events} WHERE tenant = $1
             UNION ALL
             SELECT (SELECT min(e.name) FROM {events} e WHERE tenant = $1 AND e.name > names.name) FROM names WHERE name IS NOT NULL
         ) SELECT name FROM names WHERE name IS NOT NULL"
    )
}

/// A principal as a stored audience spells it.
pub(super) fn in_audience(principal: String) -> String {
    serde_json::Value::from(principal).to_string()
}

#[derive(Debug)]
pub(crate) struct EventWithRules {
    pub(crate) event: Event,
    /// The hash of the rules that it was judged by, if the store still has them.
    pub(crate) rules: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Search {
    pub(crate) principal: Option<String>,
    pub(crate) principal_contains: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: Option<String>,
    pub(crate) state: StateFilter,
    /// Only subscriptions to a type that has an event with this id, or to its digest.
    /// `name` then takes in a type's digest too.
    pub(crate) event_id: Option<String>,
    pub(crate) before: Key,
    pub(crate) limit: usize,
}

/// A subscription, live or ended, with how far its delivery had come at one checkpoint.
#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) stored: Stored,
    pub(crate) created_at: WallTime,
    pub(crate) routed: Position,
    pub(crate) queue: Option<QueueRecord>,
    pub(crate) end: Option<End>,
    pub(crate) delivered_at: Option<WallTime>,
    /// Of the event that was searched by. Where several tenants have one with that id, it is this one's own.
    pub(crate) sought: Option<Position>,
    /// The closed digest whose stretch of the log has that event.
    pub(crate) digest: Option<Digest>,
    /// For that digest, or else for that event, as are `last_cause` and `spilled`.
    pub(crate) miss: Option<SavedMiss>,
    /// Of the latest failed attempt that is kept.
    pub(crate) last_cause: Option<String>,
    /// It counts only if the lane has a shelf. A checkpoint can add rows after the subscription has ended.
    pub(crate) spilled: Option<Retry>,
}

#[derive(Debug)]
pub(crate) struct SavedMiss {
    pub(crate) kind: MissKind,
    pub(crate) cause: String,
    pub(crate) at: WallTime,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub(crate) at: WallTime,
    pub(crate) end_reason: EndReason,
    /// The head of the log at the time.
    pub(crate) position: Position,
}

/// Which deliveries are meant. `None` is any. Nodes exchange it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deliveries {
    pub(crate) subscription: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: Option<String>,
    /// In the store, a digest is found by its own id or by that of an event in its stretch of the log.
    pub(crate) event_id: Option<String>,
    pub(crate) principal_contains: Option<String>,
    #[serde(default)]
    pub(crate) period: Period,
}

impl Deliveries {
    /// Applies `principal_contains` as the stores do.
    pub(crate) fn is_part_of_principal(&self, principal: &str) -> bool {
        let part = self.principal_contains.as_deref();
        part.is_none_or(|part| pattern::contains(principal, part))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    /// The latest events first, from before this position and key.
    NewestFirst(Position, Key),
    /// Only live subscriptions', and what was given up longest ago first, so that each gets its turn.
    Resending,
}

/// A delivery, with the names that people know it by.
#[derive(Debug)]
pub(crate) struct KeptDelivery {
    pub(crate) key: Key,
    pub(crate) position: Position,
    pub(crate) subscription: String,
    pub(crate) principal: String,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: String,
    pub(crate) arguments: String,
    pub(crate) url: String,
    pub(crate) event_id: String,
}

#[derive(Debug)]
pub(crate) struct GivenUp {
    pub(crate) delivery: KeptDelivery,
    pub(crate) cause: String,
    pub(crate) at: WallTime,
    /// Of its subscription.
    pub(crate) has_ended: bool,
    pub(crate) is_suspended: bool,
}

/// How far a delivery's subscription had come at the last checkpoint.
#[derive(Debug)]
pub(crate) struct DeliveryStatus {
    pub(crate) delivery: (Key, Position),
    pub(crate) queue: Option<QueueRecord>,
    pub(crate) routed: Position,
    /// It counts only if the lane has a shelf.
    pub(crate) is_spilled: bool,
    pub(crate) has_ended: bool,
}
