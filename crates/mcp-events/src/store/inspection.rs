//! The reads that answer an operator's questions. They may scan a whole table, so delivery must not depend on them.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    AttemptId, Digest, EndReason, Key, LogPage, MissKind, Partition, QueueRecord, Result, Retry,
    SavedAttempt, Scan, Stored, pattern,
};
use crate::protocol::{Event, Position, Tenant};
use crate::report::StateFilter;
use crate::time::{Period, WallTime};

#[async_trait]
pub(crate) trait Inspection: Send + Sync + 'static {
    /// Returns the events that have an id. There can be several, because an id is unique only within a type and a
    /// tenant.
    async fn with_id(&self, sought: EventQuery) -> Result<Vec<EventWithRules>>;
    /// Reads a page of the log, skipping erased events.
    ///
    /// With a `principal`, it also skips most events whose audience does not list that principal. This is only a search
    /// of the audience's text, so check the results. No index serves it, so keep such a scan short.
    async fn search_log(&self, scan: Scan, principal: Option<String>) -> Result<LogPage>;
    /// Returns the names of the event types of which a tenant has events in the log.
    async fn event_names(&self, tenant: &Tenant) -> Result<Vec<String>>;
    /// Returns every partition that can hold a tenant's events.
    ///
    /// `tenant_types` names the event types that have tenants now. Their partitions with no tenant are included,
    /// because an event has no tenant if it was published before its type had tenants.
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
    /// Finds a digest by its id. Returns the key of its subscription, and the position of its first event.
    async fn find_digest(&self, id: &str) -> Result<Option<(Key, Position)>>;
    /// Returns the tenants in which a principal has subscriptions. The list includes `None` if the principal has a
    /// subscription with no tenant. Ended subscriptions count only if `with_ended` is true.
    async fn tenants_of(&self, principal: &str, with_ended: bool) -> Result<Vec<Option<Tenant>>>;
    /// Returns the subscriptions that match a search, newest first.
    async fn search(&self, search: Search) -> Result<Vec<Listed>>;
    /// Returns the given-up deliveries that match a filter, leaving out those whose events are no longer in the log.
    async fn given_up(
        &self,
        filter: Deliveries,
        order: Order,
        limit: usize,
    ) -> Result<Vec<GivenUp>>;
    /// Returns the saved attempts of one kind that match a filter, newest first, leaving out those whose events are no
    /// longer in the log.
    async fn attempts(
        &self,
        filter: Deliveries,
        kind: AttemptKind,
        before: AttemptId,
        limit: usize,
    ) -> Result<Vec<(KeptDelivery, SavedAttempt)>>;
    /// Returns the status of each of these deliveries, as of the last checkpoint. A delivery is left out if retention
    /// has removed its event, or if it is recorded as given up.
    async fn delivery_statuses(
        &self,
        deliveries: Vec<(Key, Position)>,
    ) -> Result<Vec<DeliveryStatus>>;
}

/// Which of the saved attempts are wanted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AttemptKind {
    /// Each subscription's latest success.
    Delivered,
    /// The failures that were followed by a retry.
    Retried,
    /// The failures after which the delivery was given up.
    Last,
    /// Both kinds of failure.
    Failed,
}

impl AttemptKind {
    /// Returns the table that holds these attempts, their columns and their condition, in SQL that is valid in both
    /// stores. The SQL calls the table `x`.
    pub(super) fn sql(self) -> (&'static str, String, &'static str) {
        let (table, outcome, condition) = match self {
            Self::Delivered => (
                "delivery_stats",
                "CAST(NULL AS text) AS cause, CAST(NULL AS bigint) AS retry_at",
                "true",
            ),
            Self::Retried => ("failures", "cause, retry_at", "retry_at IS NOT NULL"),
            Self::Last => ("failures", "cause, retry_at", "retry_at IS NULL"),
            Self::Failed => ("failures", "cause, retry_at", "true"),
        };
        let columns =
            format!("x.id AS attempt_id, attempt, at, microseconds, http_status, {outcome}");
        (table, columns, condition)
    }
}

/// A search for events by id.
#[derive(Clone, Debug)]
pub(crate) struct EventQuery {
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    /// Limits the search to this tenant's events, and to events that have no tenant.
    pub(crate) tenant: Option<Tenant>,
    pub(crate) limit: usize,
}

/// Returns an SQL expression, valid in both stores, for the position of the event with this id that concerns the
/// subscription `s`.
///
/// Several tenants may use the same id. The expression prefers the event of the subscription's own tenant, then an
/// event with no tenant, and then another tenant's event.
pub(super) fn event_concerning_subscription(events: &str, id: &str) -> String {
    let choices = ["e.tenant = s.tenant", "e.tenant = ''", "true"].map(|of_tenant| {
        format!(
            "(SELECT position FROM {events} e WHERE e.id = {id} AND {of_tenant} AND s.name IN (e.name, e.name || '.digest')
              ORDER BY e.name DESC LIMIT 1)"
        )
    });
    format!("coalesce({})", choices.join(", "))
}

/// Returns a subquery, valid in both stores, that gives each subscription's stats as the columns of [`Listed`].
/// `schema` is what goes before a table's name.
pub(super) fn stats_of_subscriptions(schema: &str) -> String {
    format!(
        "(SELECT subscription, at AS delivered_at, deliveries, failures, coalesce(
              (SELECT id FROM {schema}digests d WHERE d.position = t.position AND d.subscription = t.subscription),
              (SELECT id FROM {schema}events e WHERE e.position = t.position AND e.name <> '')
          ) AS delivered_id FROM {schema}delivery_stats t)"
    )
}

/// Returns an SQL expression, valid in both stores, for the time since which the callback of the subscription `key` has
/// answered 410 or 413 and accepted nothing. The query must also have the columns of [`stats_of_subscriptions`].
///
/// These answers end a delivery and leave the queue's health alone, so only the stored failures show them. A callback
/// that accepts other events may just not want one of them, so after a success it takes two refused events.
pub(super) fn refusing_since(schema: &str) -> String {
    format!(
        "(SELECT CASE WHEN count(DISTINCT f.position) > 1 OR delivered_at IS NULL THEN min(f.at) END
          FROM {schema}failures f
          WHERE f.subscription = key AND f.http_status IN (410, 413) AND f.at > coalesce(delivered_at, 0))"
    )
}

/// Returns the SQL of [`Inspection::event_names`], valid in both stores. The query jumps through the index from one
/// name to the next, so it does not read every event.
pub(super) fn event_names(events: &str) -> String {
    format!(
        "WITH RECURSIVE names (name) AS (
             SELECT min(name) FROM {events} WHERE tenant = $1 AND name <> ''
             UNION ALL
             SELECT (SELECT min(e.name) FROM {events} e WHERE tenant = $1 AND e.name <> '' AND e.name > names.name)
             FROM names WHERE name IS NOT NULL
         ) SELECT name FROM names WHERE name IS NOT NULL"
    )
}

/// Returns a principal as it is written in a stored audience: as a quoted JSON string.
pub(super) fn in_audience(principal: String) -> String {
    serde_json::Value::from(principal).to_string()
}

#[derive(Debug)]
pub(crate) struct EventWithRules {
    pub(crate) event: Event,
    /// The hash of the filters and access that the event was routed by. `None` if they have changed since then, or if
    /// the event type is gone.
    pub(crate) rules: Option<String>,
}

/// A search for subscriptions. A field that is `None` matches every subscription.
#[derive(Clone, Debug)]
pub(crate) struct Search {
    pub(crate) principal: Option<String>,
    pub(crate) principal_contains: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: Option<String>,
    pub(crate) state: StateFilter,
    /// Limits the search to subscriptions to a type that has an event with this id, or to that type's digest. When this
    /// is set, `name` matches the type's digest too.
    pub(crate) event_id: Option<String>,
    pub(crate) before: Key,
    pub(crate) limit: usize,
}

/// A subscription, live or ended, with the progress of its delivery at the last checkpoint.
#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) stored: Stored,
    pub(crate) created_at: WallTime,
    pub(crate) routed: Position,
    pub(crate) queue: Option<QueueRecord>,
    pub(crate) end: Option<End>,
    pub(crate) delivered_at: Option<WallTime>,
    /// The id of the event or digest that was delivered then, if it is still kept.
    pub(crate) delivered_id: Option<String>,
    pub(crate) deliveries: i64,
    pub(crate) failures: i64,
    /// Since when the callback has refused every event. See [`refusing_since`].
    pub(crate) refusing_since: Option<WallTime>,
    /// What the callback answered to the latest failed attempt that is still stored.
    pub(crate) last_http_status: Option<u16>,
    /// The position of the event that [`Search::event_id`] names. If several tenants have an event with that id, the
    /// event of the subscription's own tenant is preferred.
    pub(crate) sought: Option<Position>,
    /// The closed digest whose range of the log contains the sought event.
    pub(crate) digest: Option<Digest>,
    /// The missed delivery of `digest` if there is a digest, and otherwise of the sought event. `last_cause` and
    /// `spilled` refer to the same delivery.
    pub(crate) miss: Option<SavedMiss>,
    /// The cause of the latest failed attempt that is still stored.
    pub(crate) last_cause: Option<String>,
    /// The delivery's spilled retry. Ignore it unless `queue` has a `spill`, because a checkpoint can add such rows
    /// after the subscription has ended.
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
    /// The head of the log when the subscription ended.
    pub(crate) position: Position,
}

/// A filter on deliveries. A field that is `None` matches every delivery. Nodes send this type to each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deliveries {
    pub(crate) subscription: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: Option<String>,
    /// The id of an event or a digest.
    pub(crate) event_id: Option<String>,
    /// The ids of the digests that hold that event. They pass the `event_id` filter too.
    pub(crate) digests: BTreeSet<String>,
    pub(crate) principal_contains: Option<String>,
    #[serde(default)]
    pub(crate) period: Period,
}

impl Deliveries {
    /// Whether a principal passes the `principal_contains` filter. The result is the same as in the stores' SQL.
    pub(crate) fn is_part_of_principal(&self, principal: &str) -> bool {
        let part = self.principal_contains.as_deref();
        part.is_none_or(|part| pattern::contains(principal, part))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    /// The latest events come first, starting before this position and key.
    NewestFirst(Position, Key),
    /// Only the deliveries of live subscriptions. Those that were given up longest ago come first, so that repeated
    /// resends reach every delivery.
    Resending,
}

/// A delivery whose event is still in the log, with the ids and names that an operator knows it by.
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
    /// Whether the subscription has ended.
    pub(crate) has_ended: bool,
    pub(crate) is_suspended: bool,
}

/// The progress of a delivery's subscription at the last checkpoint.
#[derive(Debug)]
pub(crate) struct DeliveryStatus {
    pub(crate) delivery: (Key, Position),
    pub(crate) queue: Option<QueueRecord>,
    pub(crate) routed: Position,
    /// When the delivery's spilled retry is due, if it has one. Ignore this unless `queue` has a `spill`.
    pub(crate) spilled_due: Option<WallTime>,
    pub(crate) is_withheld: bool,
    pub(crate) end: Option<End>,
    /// The time of the subscription's latest success.
    pub(crate) delivered_at: Option<WallTime>,
}
