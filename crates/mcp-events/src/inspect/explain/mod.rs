//! Explains why an event did or did not reach each subscription. This file gathers the facts, and [`case`] judges them.

mod case;
mod consumer;
mod digest;
mod membership;
mod order;
mod redact;

use std::collections::HashMap;

use serde_json::Value;

use self::case::Case;
use self::consumer::ConsumerCase;
use self::order::{Place, Ranked};
use super::events::describe;
use super::paging::MAX_LIMIT;
use super::{Inspector, filters};
use crate::catalog::{Catalog, DIGEST_SUFFIX};
use crate::delivery::{AttemptQuery, RecentAttempt};
use crate::error::OperationError;
use crate::protocol::Tenant;
use crate::protocol::{Event, safe_event_id};
use crate::report::{Explanation, ExplanationFilter, Finding, Paging, StateFilter};
use crate::routing::Consumer;
use crate::store::{
    AttemptId, Deliveries, EventQuery, EventWithRules, Key, Listed, Search, StoreError,
};
use crate::time::WallTime;

/// The most events with one id that an explanation covers. There can be more only if many tenants use that id.
const MAX_EVENTS: usize = 100;
/// The most subscriptions that one request judges.
const WINDOW: usize = 10_000;

impl Inspector {
    pub(crate) async fn explain(
        &self,
        event_id: &str,
        filter: &ExplanationFilter,
        paging: &Paging,
    ) -> Result<Option<Explanation>, OperationError> {
        let (place, limit) = (Place::new(paging.place()?), paging.limit()?);
        let is_redacted = filter.redact == Some(true);
        let event_id = safe_event_id(event_id.into());
        let search = Search {
            principal: filter.principal.clone(),
            principal_contains: filters::text("principalContains", &filter.principal_contains)?,
            tenant: filters::tenant(&filter.tenant)?,
            name: filter.name.clone(),
            state: filter.state.unwrap_or(StateFilter::All),
            event_id: Some(event_id.clone()),
            before: place.window,
            limit: WINDOW + 1,
        };
        self.save_progress().await;

        let mut events = self.with_id(&event_id, filter).await?;
        let (found, next_window) = if events.is_empty() {
            let Some((first, found)) = self.judge_digest(&event_id, search, filter).await? else {
                return Ok(None);
            };
            // A redacted explanation omits the digest's first event, which may have been withheld from the digest.
            events.extend(Some(first).filter(|_| !is_redacted));
            (found, None)
        } else {
            let consumers = self.judge_consumers(&search, &events).await?;
            let (subscriptions, next_window) = self.window(search, &events).await?;
            let found = self.judge(&events, &subscriptions, filter, |case| case.finding());
            (
                found.await?.into_iter().chain(consumers).collect(),
                next_window,
            )
        };
        let mut explanation = order::arrange(found, filter, (place, limit), next_window);
        explanation.events = events.into_iter().map(|it| describe(it.event)).collect();
        let subscribers = explanation.items.iter().map(|it| {
            (
                &*it.principal,
                it.tenant.as_deref(),
                &*it.name,
                &it.arguments,
            )
        });
        let watches = self.watches(subscribers.collect()).await?;
        for (finding, watches) in explanation.items.iter_mut().zip(watches) {
            finding.watches = watches;
        }
        if is_redacted {
            let catalog = self.catalog.borrow().clone();
            redact::redact(&mut explanation, &catalog, filter.principal.is_some());
        }
        Ok(Some(explanation))
    }

    async fn with_id(
        &self,
        id: &str,
        filter: &ExplanationFilter,
    ) -> Result<Vec<EventWithRules>, OperationError> {
        let mut events = self.kept(id, filter).await?;
        if events.len() > MAX_EVENTS {
            return Err(OperationError::Invalid(
                "many tenants have an event with that id; say which, with tenant".into(),
            ));
        }
        if let Some((name, first)) = filter.name.as_ref().zip(events.first()) {
            let problem = format!("the event with that id is a {}", first.event.name);
            let catalog = self.catalog.borrow().clone();
            events.retain(|judged| is_of(name, &judged.event.name, &catalog));
            if events.is_empty() {
                return Err(OperationError::Invalid(problem));
            }
        }
        Ok(events)
    }

    /// Returns the next window of subscriptions to judge, and the key at which the window after it starts.
    ///
    /// If the subscriptions do not fit in one window and the event has a tenant, only that tenant's are returned.
    /// Otherwise those of other tenants could push them out.
    async fn window(
        &self,
        mut search: Search,
        events: &[EventWithRules],
    ) -> Result<(Vec<Listed>, Option<Key>), StoreError> {
        let mut found = self.store.search(search.clone()).await?;
        if let ([EventWithRules { event, .. }], None) = (events, &search.tenant)
            && event.tenant.is_some()
            && found.len() > WINDOW
        {
            search.tenant.clone_from(&event.tenant);
            found = self.store.search(search).await?;
        }
        let next = (found.len() > WINDOW).then(|| found[WINDOW - 1].stored.key);
        found.truncate(WINDOW);
        Ok((found, next))
    }

    /// Returns one finding for each stream and poller of the events' types. They all belong to the first window.
    async fn judge_consumers(
        &self,
        search: &Search,
        events: &[EventWithRules],
    ) -> Result<Vec<Ranked>, StoreError> {
        if search.before != Key(i64::MAX) {
            return Ok(Vec::new());
        }
        let names = events.iter().map(|it| it.event.name.clone());
        let names = names.filter(|name| search.name.iter().all(|wanted| wanted == name));
        let consumers = self.consumers(search, Some(names.collect())).await?;
        let (catalog, now) = (self.catalog.borrow().clone(), WallTime::now());
        let payloads = Vec::from_iter(events.iter().map(|it| it.event.payload()));
        let judge = |consumer: &Consumer| {
            // Of several events with this id, the one of the consumer's own tenant concerns it, and next a shared one.
            let own = events
                .iter()
                .zip(&payloads)
                .filter(|(it, _)| it.event.name == consumer.name);
            let (EventWithRules { event, rules }, payload) = own.max_by_key(|(it, _)| {
                (
                    it.event.tenant == consumer.tenant,
                    it.event.tenant.is_none(),
                )
            })?;
            Some(Ranked::of_consumer(&ConsumerCase {
                event,
                payload,
                same_rules: catalog.get(&event.name).map(|it| it.rules_hash()) == *rules,
                consumer,
                catalog: &catalog,
                now,
            }))
        };
        Ok(consumers.iter().filter_map(judge).collect())
    }

    /// Explains the digest with this id, for the one subscription that it belongs to. The digest's first event stands
    /// in for the digest, and is returned too.
    async fn judge_digest(
        &self,
        id: &str,
        search: Search,
        filter: &ExplanationFilter,
    ) -> Result<Option<(EventWithRules, Vec<Ranked>)>, StoreError> {
        let Some((key, first)) = self.store.find_digest(id).await? else {
            return Ok(None);
        };
        let first = self.store.pick(vec![first]).await?.events.pop();
        let Some(event) = first.filter(|event| !event.is_erased() && self.is_within(event, filter))
        else {
            return Ok(None);
        };
        let search = Search {
            name: None,
            event_id: Some(event.id.clone()),
            before: Key(key.0 + 1),
            limit: 1,
            ..search
        };
        let mut subscriptions = self.store.search(search).await?;
        subscriptions.retain(|listed| listed.stored.key == key);
        let first = EventWithRules { event, rules: None };
        let conclude = |case: &Case<'_>| match &case.listed.digest {
            Some(digest) => case.of_digest(digest),
            None => case.finding(),
        };
        let found = self.judge(
            std::slice::from_ref(&first),
            &subscriptions,
            filter,
            conclude,
        );
        let found = found.await?;
        Ok(Some((first, found)))
    }

    /// Returns the events with this id that are within retention. An older event can stay in the log for a moment, but
    /// its missed deliveries may already have been removed, so it would look delivered.
    async fn kept(
        &self,
        event_id: &str,
        filter: &ExplanationFilter,
    ) -> Result<Vec<EventWithRules>, StoreError> {
        let sought = EventQuery {
            id: event_id.into(),
            name: None,
            tenant: filter.tenant.as_deref().and_then(Tenant::new),
            limit: MAX_EVENTS + 1,
        };
        let mut events = self.store.with_id(sought).await?;
        let oldest = WallTime::now() - self.retention;
        events.retain(|judged| {
            judged.event.received_at >= oldest && self.is_within(&judged.event, filter)
        });
        Ok(events)
    }

    /// Whether the filter's tenant could have seen the event. An event of a type without tenants passes for every
    /// tenant.
    fn is_within(&self, event: &Event, filter: &ExplanationFilter) -> bool {
        let Some(wanted) = &filter.tenant else {
            return true;
        };
        let catalog = self.catalog.borrow().clone();
        match catalog.tenant_of(event) {
            Some(tenant) => *tenant == **wanted,
            None => catalog
                .get(&event.name)
                .is_none_or(|it| it.tenant.is_none()),
        }
    }

    /// Returns one finding for each subscription. All of `events` have the same id.
    async fn judge(
        &self,
        events: &[EventWithRules],
        subscriptions: &[Listed],
        filter: &ExplanationFilter,
        conclude: fn(&Case<'_>) -> Finding,
    ) -> Result<Vec<Ranked>, StoreError> {
        let recalled = self.attempts(events, subscriptions, filter).await?;
        let oldest_first = recalled.iter().rev();
        let latest: HashMap<_, _> = oldest_first.map(|it| (it.delivery, &it.attempt)).collect();
        let (catalog, now) = (self.catalog.borrow().clone(), WallTime::now());
        let payloads: Vec<Value> = events.iter().map(|judged| judged.event.payload()).collect();
        let mut findings = Vec::new();
        for listed in subscriptions {
            let is_sought = |it: &EventWithRules| Some(it.event.position) == listed.sought;
            let Some(index) = events.iter().position(is_sought) else {
                continue;
            };
            let EventWithRules { event, rules } = &events[index];
            let delivery = (listed.stored.key, case::delivery(event, listed));
            let event_type = catalog.get(&event.name);
            let case = Case {
                event,
                payload: &payloads[index],
                same_rules: event_type
                    .is_some_and(|event_type| Some(event_type.rules_hash()) == *rules),
                listed,
                latest: latest.get(&delivery).copied(),
                catalog: &catalog,
                now,
            };
            findings.push(Ranked::new(&case, conclude(&case)));
            tokio::task::coop::consume_budget().await;
        }
        Ok(findings)
    }

    /// Returns the attempts that the nodes remember at delivering these events, or digests that may contain them.
    async fn attempts(
        &self,
        events: &[EventWithRules],
        subscriptions: &[Listed],
        filter: &ExplanationFilter,
    ) -> Result<Vec<RecentAttempt>, StoreError> {
        let of_principal = || Deliveries {
            principal: filter.principal.clone(),
            tenant: filter.tenant.as_deref().and_then(Tenant::new),
            ..Deliveries::default()
        };
        let mut filters = vec![Deliveries {
            event_id: events.first().map(|judged| judged.event.id.clone()),
            ..of_principal()
        }];
        for listed in subscriptions.iter().filter(|it| it.digest.is_some()) {
            let name = Some(listed.stored.params.name.clone());
            if filters.iter().all(|filter| filter.name != name) {
                filters.push(Deliveries {
                    name,
                    ..of_principal()
                });
            }
        }
        let mut recalled = Vec::new();
        for filter in filters {
            let recall = AttemptQuery {
                filter,
                status: None,
                before: AttemptId::MAX,
                limit: 2 * MAX_LIMIT,
                with_requests: false,
            };
            recalled.extend(self.peers.recall(recall).await?);
        }
        Ok(recalled)
    }
}

/// Whether `name` is the name of the event's type, or of that type's digest.
fn is_of(name: &str, event_name: &str, catalog: &Catalog) -> bool {
    if name == event_name {
        return true;
    }
    match catalog.get(name) {
        Some(event_type) => event_type.published_name() == event_name,
        // The digest may have been removed from the catalog while a subscription to it is still on record.
        None => name.strip_suffix(DIGEST_SUFFIX) == Some(event_name),
    }
}
