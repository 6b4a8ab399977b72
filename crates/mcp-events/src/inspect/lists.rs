//! Lists of event types, subscriptions and attempts.

use super::Inspector;
use super::paging::page;
use crate::catalog::{Access, EventType, Listing};
use crate::delivery::{AttemptId, Recall, Recalled};
use crate::error::OperationError;
use crate::protocol::{Position, json, safe_event_id};
use crate::report::{
    self, Attempt, DeliveryFilter, Page, Paging, State, StateFilter, Status, SubscriptionFilter,
};
use crate::store::{Deliveries, End, GivenUp, Health, Key, Listed, Order, Search};
use crate::time::Wall;

impl Inspector {
    pub(crate) fn event_types(&self) -> Vec<report::EventType> {
        let catalog = self.catalog.borrow().clone();
        catalog
            .iter()
            .map(|listing| describe_type(listing))
            .collect()
    }

    pub(crate) async fn subscriptions(
        &self,
        filter: &SubscriptionFilter,
        paging: &Paging,
    ) -> Result<Page<report::Subscription>, OperationError> {
        let Page { items, next } = self.search(filter, StateFilter::Live, None, paging).await?;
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

    pub(crate) async fn deliveries(
        &self,
        filter: &DeliveryFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>, OperationError> {
        let (limit, status, filter) = (paging.limit()?, filter.status, filter.deliveries());
        let recall = |before| Recall {
            filter: filter.clone(),
            status,
            before,
            limit: limit + 1,
            with_requests: true,
        };
        let attempts = if status == Some(Status::GivenUp) {
            let [position, key] = paging.place()?;
            self.save_progress().await;
            let order = Order::Listing(Position(position), Key(key));
            let stored = self
                .store
                .given_up(filter.clone(), order, limit + 1)
                .await?;
            let recent = self.peers.recall(recall(AttemptId::MAX)).await?;
            stored
                .into_iter()
                .map(|stored| last_attempt(stored, &recent))
                .collect()
        } else {
            let [before] = paging.place()?;
            let recent = self.peers.recall(recall(AttemptId(before))).await?;
            recent
                .into_iter()
                .map(|recalled| recalled.attempt)
                .collect()
        };
        Ok(page(attempts, limit, |last| last.id.clone()))
    }

    /// A page of subscriptions as the store has them, once this node's latest doings are in it.
    pub(super) async fn search(
        &self,
        filter: &SubscriptionFilter,
        default: StateFilter,
        event_id: Option<String>,
        paging: &Paging,
    ) -> Result<Page<Listed>, OperationError> {
        let (
            SubscriptionFilter {
                principal,
                tenant,
                name,
                state,
            },
            limit,
        ) = (filter.clone(), paging.limit()?);
        let [before] = paging.place()?;
        self.save_progress().await;
        let state = state.unwrap_or(default);
        let search = Search {
            principal,
            tenant,
            name,
            state,
            event_id,
            before: Key(before),
            limit: limit + 1,
        };
        Ok(page(self.store.search(search).await?, limit, |last| {
            last.stored.key.0.to_string()
        }))
    }
}

impl DeliveryFilter {
    pub(crate) fn deliveries(&self) -> Deliveries {
        let Self {
            subscription,
            principal,
            tenant,
            name,
            event_id,
            ..
        } = self.clone();
        Deliveries {
            subscription,
            principal,
            tenant,
            name,
            event_id: event_id.map(safe_event_id),
        }
    }
}

fn describe_type(listing: &Listing) -> report::EventType {
    let EventType {
        name,
        description,
        access,
        scopes,
        replay,
        input_schema,
        payload_schema,
        tenant,
        ..
    } = EventType::clone(listing);
    let access = match access {
        Access::Authenticated => "authenticated",
        Access::Audience => "audience",
        Access::Hook { .. } => "hook",
    };
    report::EventType {
        name,
        description,
        access: access.into(),
        scopes,
        replay,
        input_schema,
        payload_schema,
        tenant,
        digest_of: listing.is_digest().then(|| listing.source().to_owned()),
    }
}

fn describe(
    health: Option<&Health>,
    Listed {
        stored,
        created_at,
        lane,
        end,
        ..
    }: Listed,
) -> report::Subscription {
    let (terms, lane) = (stored.terms, lane.unwrap_or_default());
    let health = health.unwrap_or(&lane.health);
    report::Subscription {
        id: terms.id,
        principal: terms.principal,
        tenant: terms.tenant,
        scopes: terms.scopes,
        credential: terms.credential,
        name: terms.name,
        arguments: json::parse(&terms.arguments),
        url: terms.url,
        dialect: json::word(terms.dialect),
        state: match (end, lane.suspended_at, health.failed_since) {
            (Some(_), ..) => State::Ended,
            (_, Some(_), _) => State::Suspended,
            (.., Some(_)) => State::Failing,
            _ => State::Healthy,
        },
        created_at: created_at.rfc3339(),
        expires_at: terms.expires_at.map(Wall::rfc3339),
        ended_at: end.map(|End { at, .. }| at.rfc3339()),
        ending: end.map(|End { ending, .. }| json::word(ending)),
        last_delivery_at: health.delivered_at.map(Wall::rfc3339),
        last_error: health.last_error.map(json::word),
        failed_since: health.failed_since.map(Wall::rfc3339),
    }
}

fn last_attempt(stored: GivenUp, recent: &[Recalled]) -> Attempt {
    let GivenUp {
        key,
        position,
        subscription,
        principal,
        tenant,
        name,
        event_id,
        cause,
        at,
    } = stored;
    let id = format!("{}.{}", position.0, key.0);
    match recent.iter().find(|it| it.delivery == (key, position)) {
        Some(Recalled { attempt, .. }) => Attempt {
            id,
            ..attempt.clone()
        },
        None => Attempt {
            id,
            subscription,
            principal,
            tenant,
            name,
            event_id,
            status: Status::GivenUp,
            at: at.rfc3339(),
            attempt: None,
            duration_ms: None,
            http_status: None,
            cause: Some(cause),
            retry_at: None,
            request: None,
        },
    }
}
