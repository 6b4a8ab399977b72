//! The list of delivery attempts. It merges the attempts in the nodes' memory with those in the store.

use std::collections::HashMap;
use std::time::Duration;

use super::paging::page;
use super::{Inspector, filters};
use crate::delivery::{AttemptQuery, RecentAttempt};
use crate::error::OperationError;
use crate::protocol::{CallbackUrl, Position, json, safe_event_id};
use crate::report::{Attempt, DeliveryFilter, Outcome, Page, Paging, Status};
use crate::store::{
    AttemptId, AttemptKind, Deliveries, DeliveryStatus, GivenUp, KeptDelivery, Key, Order,
    SavedAttempt, StoreError,
};
use crate::time::WallTime;

/// How long a node may take to save that it gave a delivery up. Until then the store has no missed delivery for it,
/// which would look as if the delivery had been resent.
const SAVED_AFTER: Duration = Duration::from_secs(1);

impl Inspector {
    pub(crate) async fn deliveries(
        &self,
        filter: &DeliveryFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>, OperationError> {
        let (limit, status, filter) = (paging.limit()?, filter.status, filter.deliveries()?);
        let recall = |before| AttemptQuery {
            filter: filter.clone(),
            status,
            before,
            limit: limit + 1,
            with_requests: true,
        };
        let attempts = if status == Some(Status::GivenUp) {
            let [position, key] = paging.place()?;
            self.save_progress().await;
            let order = Order::NewestFirst(Position(position), Key(key));
            let stored = self
                .store
                .given_up(filter.clone(), order, limit + 1)
                .await?;
            let recent = self.attempts_before(recall(AttemptId::MAX)).await?;
            stored
                .into_iter()
                .map(|stored| last_attempt(stored, &recent))
                .collect()
        } else {
            let [before] = paging.place()?;
            let recent = self.attempts_before(recall(AttemptId(before))).await?;
            self.with_later_outcomes(recent).await?
        };
        Ok(page(attempts, limit, |last| last.id.clone()))
    }

    /// Returns the matching attempts from the nodes' memory and from the store, newest first. It also saves this node's
    /// progress and diagnostics.
    async fn attempts_before(
        &self,
        recall: AttemptQuery,
    ) -> Result<Vec<RecentAttempt>, StoreError> {
        self.save_progress().await;
        let kinds: &[_] = match recall.status {
            None => &[AttemptKind::Delivered, AttemptKind::Failed],
            Some(Status::Delivered) => &[AttemptKind::Delivered],
            Some(Status::Failed) => &[AttemptKind::Retried],
            Some(Status::GivenUp) => &[AttemptKind::Last],
        };
        // The store is read first, because an attempt gets there last, and without its request.
        let (limit, mut stored) = (recall.limit, Vec::new());
        for &kind in kinds {
            let saved = self
                .store
                .attempts(recall.filter.clone(), kind, recall.before, limit);
            stored.extend(saved.await?);
        }
        let mut found = self.peers.recall(recall).await?;
        found.extend(stored.into_iter().map(saved_attempt));
        Ok(RecentAttempt::newest(found, limit))
    }

    async fn with_later_outcomes(
        &self,
        found: Vec<RecentAttempt>,
    ) -> Result<Vec<Attempt>, StoreError> {
        let saved_before = AttemptId::first_at(WallTime::now() - SAVED_AFTER);
        let was_given_up =
            |it: &RecentAttempt| it.attempt.status == Status::GivenUp && it.id < saved_before;
        let given_up = Vec::from_iter(
            found
                .iter()
                .filter(|it| was_given_up(it))
                .map(|it| it.delivery),
        );
        let mut outcomes = HashMap::new();
        if !given_up.is_empty() {
            for delivery_status in self.store.delivery_statuses(given_up).await? {
                outcomes.insert(delivery_status.delivery, later_outcome(delivery_status));
            }
        }
        let attempts = found.into_iter().map(|mut it| {
            if was_given_up(&it) {
                it.attempt.later_outcome = outcomes.get(&it.delivery).copied().flatten();
            }
            it.attempt
        });
        Ok(attempts.collect())
    }
}

impl DeliveryFilter {
    pub(crate) fn deliveries(&self) -> Result<Deliveries, OperationError> {
        Ok(Deliveries {
            subscription: self.subscription.clone(),
            principal: self.principal.clone(),
            principal_contains: filters::text("principalContains", &self.principal_contains)?,
            tenant: filters::tenant(&self.tenant)?,
            name: self.name.clone(),
            event_id: self.event_id.clone().map(safe_event_id),
            period: filters::period(&self.since, &self.until)?,
        })
    }
}

/// Returns what became of a delivery that was given up and then resent, so that it is no longer recorded as missed.
fn later_outcome(delivery_status: DeliveryStatus) -> Option<Outcome> {
    let ((_, position), queue) = (
        delivery_status.delivery,
        delivery_status.queue.unwrap_or_default(),
    );
    let is_pending = queue.pending.iter().any(|retry| retry.position == position)
        || (queue.spill.is_some() && delivery_status.is_spilled);
    if is_pending {
        return (!delivery_status.has_ended).then_some(Outcome::Waiting);
    }
    let is_settled = position <= queue.resume_after.unwrap_or(delivery_status.routed)
        || queue.ahead.contains(&position);
    is_settled.then_some(Outcome::Delivered)
}

fn saved_attempt((delivery, saved): (KeptDelivery, SavedAttempt)) -> RecentAttempt {
    let status = match (&saved.cause, saved.retry_at) {
        (None, _) => Status::Delivered,
        (Some(_), Some(_)) => Status::Failed,
        (Some(_), None) => Status::GivenUp,
    };
    let attempt = Attempt {
        status,
        attempt: Some(saved.number),
        duration_ms: Some(saved.took.as_micros() as f64 / 1000.0),
        http_status: saved.http_status,
        retry_at: saved.retry_at.map(WallTime::rfc3339),
        ..bare_attempt(saved.id.0.to_string(), delivery, saved.cause, saved.at)
    };
    RecentAttempt {
        id: saved.id,
        delivery: (saved.key, saved.position),
        attempt,
    }
}

fn last_attempt(
    GivenUp {
        delivery,
        cause,
        at,
        ..
    }: GivenUp,
    recent: &[RecentAttempt],
) -> Attempt {
    let (key, position) = (delivery.key, delivery.position);
    let id = format!("{}.{}", position.0, key.0);
    match recent.iter().find(|it| it.delivery == (key, position)) {
        Some(RecentAttempt { attempt, .. }) => Attempt {
            id,
            ..attempt.clone()
        },
        None => bare_attempt(id, delivery, Some(cause), at),
    }
}

/// Describes an attempt of which little is known except that the delivery was given up after it.
fn bare_attempt(
    id: String,
    delivery: KeptDelivery,
    cause: Option<String>,
    at: WallTime,
) -> Attempt {
    Attempt {
        id,
        subscription: delivery.subscription,
        principal: delivery.principal,
        tenant: delivery.tenant.map(Into::into),
        name: delivery.name,
        arguments: json::parse(&delivery.arguments),
        origin: CallbackUrl::origin_of(&delivery.url),
        event_id: delivery.event_id,
        status: Status::GivenUp,
        later_outcome: None,
        at: at.rfc3339(),
        attempt: None,
        duration_ms: None,
        http_status: None,
        cause,
        retry_at: None,
        request: None,
    }
}
