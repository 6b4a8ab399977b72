//! Finds the digests that hold an event. The store has only a digest's range of the log, which also covers the events
//! that were filtered out or withheld.

use std::collections::BTreeSet;

use super::case::Case;
use super::{MAX_EVENTS, WINDOW};
use crate::catalog::DIGEST_SUFFIX;
use crate::inspect::Inspector;
use crate::report::StateFilter;
use crate::store::{Deliveries, EventQuery, Key, Listed, Search, StoreError};
use crate::time::WallTime;

impl Inspector {
    /// Returns the ids of the digests that hold the event that a filter names.
    pub(in crate::inspect) async fn digests_holding(
        &self,
        filter: &Deliveries,
    ) -> Result<BTreeSet<String>, StoreError> {
        let mut ids = BTreeSet::new();
        let Some(event_id) = &filter.event_id else {
            return Ok(ids);
        };
        let sought = EventQuery {
            id: event_id.clone(),
            name: None,
            tenant: filter.tenant.clone(),
            limit: MAX_EVENTS,
        };
        let events = self.store.with_id(sought).await?.into_iter();
        let names = events.map(|it| it.event.name + DIGEST_SUFFIX);
        let names = names.filter(|name| filter.name.as_ref().is_none_or(|it| it == name));
        for name in BTreeSet::from_iter(names) {
            let mut search = Search {
                principal: filter.principal.clone(),
                principal_contains: filter.principal_contains.clone(),
                tenant: filter.tenant.clone(),
                name: Some(name),
                state: StateFilter::All,
                event_id: Some(event_id.clone()),
                before: Key(i64::MAX),
                limit: WINDOW,
            };
            loop {
                let found = self.store.search(search.clone()).await?;
                let last = found.get(WINDOW - 1).map(|it| it.stored.key);
                ids.extend(self.digests_holding_sought(found).await?);
                let Some(last) = last else { break };
                search.before = last;
            }
        }
        Ok(ids)
    }

    /// Returns the ids of these subscriptions' digests that hold the event that each was searched with.
    async fn digests_holding_sought(
        &self,
        mut subscriptions: Vec<Listed>,
    ) -> Result<Vec<String>, StoreError> {
        subscriptions.retain(|it| it.digest.is_some());
        subscriptions.sort_by_key(|it| it.sought);
        let (catalog, now) = (self.catalog.borrow().clone(), WallTime::now());
        let mut ids = Vec::new();
        for of_one_event in subscriptions.chunk_by(|one, other| one.sought == other.sought) {
            let sought = Vec::from_iter(of_one_event[0].sought);
            let Some(event) = self.store.pick(sought).await?.events.pop() else {
                continue;
            };
            let payload = event.payload();
            for listed in of_one_event {
                let case = Case {
                    event: &event,
                    payload: &payload,
                    // Each attempt builds its digest anew, by the rules that are then in force.
                    same_rules: true,
                    listed,
                    latest: None,
                    catalog: &catalog,
                    now,
                };
                ids.extend(case.holding_digest().map(|it| it.id.clone()));
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(ids)
    }
}
