//! Lists of event types and subscriptions.

use super::paging::page;
use super::{Inspector, filters};
use crate::error::OperationError;
use crate::protocol::json;
use crate::report::{self, Page, Paging, State, StateFilter, SubscriptionFilter};
use crate::store::{End, Health, Key, Listed, Search};
use crate::time::WallTime;

impl Inspector {
    pub(crate) fn event_types(&self) -> Vec<report::EventType> {
        let catalog = self.catalog.borrow().clone();
        catalog
            .iter()
            .map(|event_type| report::EventType::of(event_type))
            .collect()
    }

    pub(crate) async fn subscriptions(
        &self,
        filter: &SubscriptionFilter,
        paging: &Paging,
    ) -> Result<Page<report::Subscription>, OperationError> {
        let (limit, [before]) = (paging.limit()?, paging.place()?);
        let search = Search {
            principal: filter.principal.clone(),
            principal_contains: filters::text("principalContains", &filter.principal_contains)?,
            tenant: filters::tenant(&filter.tenant)?,
            name: filter.name.clone(),
            state: filter.state.unwrap_or(StateFilter::Live),
            event_id: None,
            before: Key(before),
            limit: limit + 1,
        };
        self.save_progress().await;
        let found = self.store.search(search).await?;
        let Page { items, next } = page(found, limit, |last| last.stored.key.0.to_string());
        let live = items
            .iter()
            .filter(|listed| listed.end.is_none())
            .map(|listed| listed.stored.key);
        let health = self.peers.health(live.collect()).await?;
        let items = items
            .into_iter()
            .map(|listed| describe(health.get(&listed.stored.key), listed));
        Ok(Page {
            items: items.collect(),
            next,
        })
    }
}

fn describe(
    health: Option<&Health>,
    Listed {
        stored,
        created_at,
        queue,
        end,
        delivered_at,
        ..
    }: Listed,
) -> report::Subscription {
    let (params, queue) = (stored.params, queue.unwrap_or_default());
    let health = health.unwrap_or(&queue.health);
    report::Subscription {
        id: params.id,
        principal: params.principal,
        tenant: params.tenant.map(Into::into),
        scopes: params.scopes,
        credential: params.credential,
        name: params.name,
        arguments: json::parse(&params.arguments),
        url: params.url,
        dialect: json::word(params.dialect),
        state: match (end, queue.suspended_at, health.failed_since) {
            (Some(_), ..) => State::Ended,
            _ if stored.paused.is_some() => State::Paused,
            (_, Some(_), _) => State::Suspended,
            (.., Some(_)) => State::Failing,
            _ => State::Healthy,
        },
        created_at: created_at.rfc3339(),
        expires_at: params.expires_at.map(WallTime::rfc3339),
        ended_at: end.map(|End { at, .. }| at.rfc3339()),
        ending: end.map(|End { end_reason, .. }| json::word(end_reason)),
        pause_reason: stored.paused.filter(|_| end.is_none()).map(json::word),
        last_delivery_at: health.delivered_at.max(delivered_at).map(WallTime::rfc3339),
        last_error: health.last_error.map(json::word),
        failed_since: health.failed_since.map(WallTime::rfc3339),
    }
}
