//! Why an event did or did not reach each subscription. This file gathers what is known, and [`case`] judges it.

mod case;
mod digest;

use serde_json::Value;
use serde_json::value::RawValue;

use self::case::Case;
use super::Inspector;
use super::paging::MAX_LIMIT;
use crate::catalog::DIGEST_SUFFIX;
use crate::delivery::{AttemptId, Recall, Recalled};
use crate::error::OperationError;
use crate::protocol::{Event, safe_event_id};
use crate::report::{self, Explanation, Finding, Page, Paging, StateFilter, SubscriptionFilter};
use crate::store::{Deliveries, Judged, Key, Listed, Search, Sought, StoreError};
use crate::time::Wall;

/// Events with one id that an explanation covers. More than that are those of many tenants.
const MAX_EVENTS: usize = 100;

impl Inspector {
    pub(crate) async fn explain(
        &self,
        event_id: &str,
        filter: &SubscriptionFilter,
        paging: &Paging,
    ) -> Result<Option<Explanation>, OperationError> {
        let event_id = safe_event_id(event_id.into());
        let Page { items, next } = self
            .search(filter, StateFilter::All, Some(event_id.clone()), paging)
            .await?;
        let mut events = self.kept(&event_id, filter).await?;
        if events.len() > MAX_EVENTS {
            return Err(OperationError::Invalid(
                "many tenants have an event with that id; say which, with tenant".into(),
            ));
        }
        let Some(kept) = events.first().map(|judged| judged.event.name.clone()) else {
            return self.explain_digest(&event_id, filter).await;
        };
        if let Some(name) = &filter.name {
            events.retain(|judged| is_of(name, &judged.event));
        }
        if events.is_empty() {
            return Err(OperationError::Invalid(format!(
                "the event with that id is a {kept}"
            )));
        }
        let items = self.judge(&events, &items, filter, |case| case.finding());
        Ok(Some(Explanation {
            items: items.await?,
            events: events.into_iter().map(|it| describe(it.event)).collect(),
            next,
        }))
    }

    /// A digest is one subscription's. Its first event stands for it.
    async fn explain_digest(
        &self,
        id: &str,
        filter: &SubscriptionFilter,
    ) -> Result<Option<Explanation>, OperationError> {
        let Some((key, first)) = self.store.find_digest(id).await? else {
            return Ok(None);
        };
        let first = self.store.pick(vec![first]).await?.events.pop();
        let Some(event) = first.filter(|event| !event.is_erased() && self.is_within(event, filter))
        else {
            return Ok(None);
        };
        let search = Search {
            principal: filter.principal.clone(),
            tenant: filter.tenant.clone(),
            name: None,
            state: StateFilter::All,
            event_id: Some(event.id.clone()),
            before: Key(key.0 + 1),
            limit: 1,
        };
        let mut items = self.store.search(search).await?;
        items.retain(|listed| listed.stored.key == key);
        let events = vec![Judged { event, rules: None }];
        let items = self.judge(&events, &items, filter, |case| match &case.listed.digest {
            Some(digest) => case.of_digest(digest),
            None => case.finding(),
        });
        Ok(Some(Explanation {
            items: items.await?,
            events: events.into_iter().map(|it| describe(it.event)).collect(),
            next: None,
        }))
    }

    /// An event can outstay retention for a moment, and its exceptions may have gone before it.
    async fn kept(
        &self,
        event_id: &str,
        filter: &SubscriptionFilter,
    ) -> Result<Vec<Judged>, StoreError> {
        let sought = Sought {
            id: event_id.into(),
            name: None,
            tenant: filter.tenant.clone(),
            limit: MAX_EVENTS + 1,
        };
        let mut events = self.store.with_id(sought).await?;
        let oldest = Wall::now() - self.retention;
        events.retain(|judged| {
            judged.event.received_at >= oldest && self.is_within(&judged.event, filter)
        });
        Ok(events)
    }

    /// Whether the filter's tenant could have seen the event. One of a type without tenants is everyone's.
    fn is_within(&self, event: &Event, filter: &SubscriptionFilter) -> bool {
        let Some(wanted) = &filter.tenant else {
            return true;
        };
        let catalog = self.catalog.borrow().clone();
        match (&event.tenant, catalog.get(&event.name)) {
            (Some(tenant), _) => tenant == wanted,
            (None, Some(listing)) if listing.tenant.is_some() => {
                listing.tenant_in(&event.payload()).as_deref() == Some(wanted)
            }
            (None, _) => true,
        }
    }

    /// One finding for each subscription. The events all have one id.
    async fn judge(
        &self,
        events: &[Judged],
        subscriptions: &[Listed],
        filter: &SubscriptionFilter,
        conclude: fn(&Case<'_>) -> Finding,
    ) -> Result<Vec<Finding>, StoreError> {
        let recalled = self.attempts(events, subscriptions, filter).await?;
        let (catalog, now) = (self.catalog.borrow().clone(), Wall::now());
        let payloads: Vec<Value> = events.iter().map(|judged| judged.event.payload()).collect();
        let mut findings = Vec::new();
        for listed in subscriptions {
            let is_sought = |it: &Judged| Some(it.event.position) == listed.sought;
            let Some(index) = events.iter().position(is_sought) else {
                continue;
            };
            let Judged { event, rules } = &events[index];
            let delivery = (listed.stored.key, case::delivery(event, listed));
            let latest = recalled.iter().find(|it| it.delivery == delivery);
            let listing = catalog.get(&event.name);
            findings.push(conclude(&Case {
                event,
                payload: &payloads[index],
                same_rules: listing.is_some_and(|listing| Some(listing.rules_hash()) == *rules),
                listed,
                latest: latest.map(|it| &it.attempt),
                catalog: &catalog,
                now,
            }));
        }
        Ok(findings)
    }

    /// What the nodes remember of attempts at these events, and at digests that may have them.
    async fn attempts(
        &self,
        events: &[Judged],
        subscriptions: &[Listed],
        filter: &SubscriptionFilter,
    ) -> Result<Vec<Recalled>, StoreError> {
        let of_principal = || Deliveries {
            principal: filter.principal.clone(),
            tenant: filter.tenant.clone(),
            ..Deliveries::default()
        };
        let mut filters = vec![Deliveries {
            event_id: events.first().map(|judged| judged.event.id.clone()),
            ..of_principal()
        }];
        for listed in subscriptions.iter().filter(|it| it.digest.is_some()) {
            let name = Some(listed.stored.terms.name.clone());
            if filters.iter().all(|filter| filter.name != name) {
                filters.push(Deliveries {
                    name,
                    ..of_principal()
                });
            }
        }
        let mut recalled = Vec::new();
        for filter in filters {
            let recall = Recall {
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

/// Whether `name` is that of the event's type, or of its digest.
fn is_of(name: &str, event: &Event) -> bool {
    name == event.name || name.strip_suffix(DIGEST_SUFFIX) == Some(&event.name)
}

fn describe(event: Event) -> report::Event {
    let Event {
        id,
        name,
        tenant,
        timestamp,
        data,
        audience,
        received_at,
        ..
    } = event;
    let data = RawValue::from_string(data).unwrap_or_default();
    report::Event {
        event_id: id,
        name,
        tenant,
        timestamp,
        received_at: received_at.rfc3339(),
        audience,
        data,
    }
}
