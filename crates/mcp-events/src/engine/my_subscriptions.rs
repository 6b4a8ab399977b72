//! A caller's view of its own subscriptions, for the `my_subscriptions` tool.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::Engine;
use super::match_counts::{Counter, MatchCounts};
use super::read::TIME_BUDGET;
use super::verify::without_details;
use crate::access::{Caller, Selection};
use crate::protocol::{Error, Missing, Mode, Position};
use crate::report::{self, RefusalKind, State, StateFilter};
use crate::store::{ConnectionQuery, RefusalQuery, StoreError};

const MAX_LIVE: usize = 50;
const MAX_ENDED: usize = 10;
const MAX_REFUSALS: usize = 10;

#[derive(Serialize)]
pub(crate) struct MySubscriptions {
    subscriptions: Vec<Live>,
    more: bool,
    ended: Vec<Ended>,
    refusals: Vec<Refusal>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Live {
    name: String,
    arguments: Value,
    mode: Mode,
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pause_reason: Option<String>,
    created_at: String,
    expires_at: Option<String>,
    #[serde(flatten)]
    counts: MatchCounts,
    last_delivery_at: Option<String>,
    last_error: Option<String>,
    source_failing: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    watches: Vec<Watch>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Watch {
    arguments: Value,
    checked_at: Option<String>,
    error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ended {
    name: String,
    arguments: Value,
    ended_at: Option<String>,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Refusal {
    at: String,
    name: Option<String>,
    cause: String,
}

impl Engine {
    /// Describes the caller's subscriptions, streams and pollers, newest first. `name` keeps only those to one event type.
    pub(crate) async fn my_subscriptions(
        &self,
        caller: &Caller,
        name: Option<&str>,
    ) -> Result<MySubscriptions, Error> {
        let permit = self.reads.acquire(caller.account().owner()).await;
        let list = |state, limit| {
            self.inspector
                .subscriptions_of(caller.account(), name, state, limit)
        };
        let mut live = list(StateFilter::Live, MAX_LIVE + 1).await?;
        let mut ended = list(StateFilter::Ended, MAX_LIVE).await?;
        let refusals = self.refusals_of(caller, name).await?;
        drop(permit);
        // Another token of this principal may have subscribed to a type that is hidden from this one.
        let catalog = self.catalog();
        let may_know = |(_, it): &(Position, report::Subscription)| {
            let is_listed = catalog.get(&it.name).is_none_or(|it| caller.is_listed(it));
            is_listed || it.credential == caller.credential()
        };
        live.retain(may_know);
        ended.retain(may_know);

        let ended = ended.into_iter().map(|(_, it)| it).filter(|ended| {
            !matches!(
                ended.ending.as_deref(),
                Some("unsubscribed" | "disconnected")
            ) && live.iter().all(|(_, it)| it.id != ended.id)
        });
        let ended = ended.take(MAX_ENDED).map(|it| Ended {
            name: it.name,
            arguments: it.arguments,
            ended_at: it.ended_at,
            reason: it.ending,
        });
        let (ended, more) = (ended.collect(), live.len() > MAX_LIVE);
        live.truncate(MAX_LIVE);
        Ok(MySubscriptions {
            subscriptions: self.describe_live(caller, live).await?,
            more,
            ended,
            refusals,
        })
    }

    async fn describe_live(
        &self,
        caller: &Caller,
        live: Vec<(Position, report::Subscription)>,
    ) -> Result<Vec<Live>, Error> {
        let catalog = self.catalog();
        // A subscription has no counter if its type is gone, or if the caller's present token lacks the type's scopes.
        let counter = |(start, it): &(Position, report::Subscription)| {
            let selection = Selection::granted(&catalog, caller, &it.name, &it.arguments);
            selection
                .ok()
                .map(|selection| Counter::new(selection, *start))
        };
        let mut counters = Vec::from_iter(live.iter().map(counter));
        let names = BTreeSet::from_iter(live.iter().map(|(_, it)| it.name.clone()));
        let mut failing = BTreeSet::new();
        for name in &names {
            let of_type = counters.iter_mut().zip(&live);
            let of_type = of_type
                .filter_map(|(counter, (_, it))| counter.as_mut().filter(|_| it.name == *name));
            let of_type = Vec::from_iter(of_type);
            if !of_type.is_empty() && self.is_source_failing(caller, name).await? {
                failing.insert(name);
            }
            self.count_matches(of_type, TIME_BUDGET / names.len() as u32)
                .await;
        }
        let describe = |((_, it), counter): ((_, report::Subscription), Option<Counter>)| Live {
            source_failing: failing.contains(&it.name)
                || it.watches.iter().any(|it| it.error.is_some()),
            name: it.name,
            arguments: it.arguments,
            mode: it.mode,
            state: it.state,
            pause_reason: it.pause_reason,
            created_at: it.created_at,
            expires_at: it.expires_at,
            counts: counter.map(Counter::finish).unwrap_or_default(),
            last_delivery_at: it.last_delivery_at,
            last_error: it.last_error,
            watches: Vec::from_iter(it.watches.into_iter().map(|it| Watch {
                arguments: it.arguments,
                checked_at: it.checked_at,
                error: it.error,
            })),
        };
        Ok(live.into_iter().zip(counters).map(describe).collect())
    }

    /// Whether an event type comes from a source whose latest poll failed, or whose latest request was refused. The
    /// cause is left to the operator, since it can quote a private URL or a program's output.
    async fn is_source_failing(&self, caller: &Caller, name: &str) -> Result<bool, StoreError> {
        let _permit = self.reads.acquire(caller.account().owner()).await;
        let source = name.split('.').next().unwrap_or_default();
        if self
            .catalog()
            .get(name)
            .is_some_and(|it| it.tenant_field().is_some())
        {
            // Such a source has connections, and only those of the caller's own tenant count.
            let own = self.store.connections(ConnectionQuery {
                source: Some(source.into()),
                tenant: caller.account().tenant.clone(),
                before: i64::MAX,
                limit: super::connections::MAX_CONNECTIONS,
            });
            return Ok(own.await?.iter().any(|it| it.is_failing()));
        }
        let records = self.store.source_records().await?;
        let Some(record) = records.iter().find(|it| it.name == source) else {
            return Ok(false);
        };
        let refusals = self.store.refusals(RefusalQuery {
            source: Some(source.into()),
            ..RefusalQuery::latest(RefusalKind::Source, 1)
        });
        let refused_at = refusals.await?.first().map(|it| it.at);
        let poll_failed_at = record.polled_at.filter(|_| record.poll_error.is_some());
        Ok(refused_at.max(poll_failed_at) > record.heard_at)
    }

    async fn refusals_of(
        &self,
        caller: &Caller,
        name: Option<&str>,
    ) -> Result<Vec<Refusal>, StoreError> {
        let rows = self.store.refusals(RefusalQuery {
            principal: Some(caller.principal().into()),
            tenant: caller.account().tenant.clone(),
            ..RefusalQuery::latest(RefusalKind::Subscribe, 1000)
        });
        let (catalog, mut refusals) = (self.catalog(), Vec::<Refusal>::new());
        let is_hidden = |name: &str| catalog.get(name).is_none_or(|it| !caller.is_listed(it));
        for row in rows.await? {
            // Another token of this principal may have been told of a type that is hidden from this one.
            let cause = match row.name.as_deref().is_some_and(is_hidden) {
                true => Error::NotFound(Missing::Event).to_string(),
                false => without_details(&row.cause).into(),
            };
            let is_wanted = row.tenant.as_deref() == caller.tenant()
                && name.is_none_or(|name| row.name.as_deref() == Some(name))
                && !refusals
                    .iter()
                    .any(|it| it.name == row.name && it.cause == cause);
            if is_wanted && refusals.len() < MAX_REFUSALS {
                refusals.push(Refusal {
                    at: row.at.rfc3339(),
                    name: row.name,
                    cause,
                });
            }
        }
        Ok(refusals)
    }
}
