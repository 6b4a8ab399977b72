//! The list of delivery attempts. It merges the attempts in the nodes' memory with those in the store.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::interrupted::Interrupted;
use super::paging::{MAX_LIMIT, page};
use super::{Inspector, filters};
use crate::delivery::{AttemptQuery, RecentAttempt};
use crate::error::OperationError;
use crate::protocol::{CallbackUrl, Position, json, safe_event_id};
use crate::report::{Attempt, DeliveryFilter, Outcome, Page, Paging, Status};
use crate::store::{
    AttemptId, AttemptKind, Deliveries, DeliveryStatus, GivenUp, KeptDelivery, Key, Order,
    SavedAttempt, StoreError,
};
use crate::time::{Period, WallTime};

/// How long a node may take to save that it gave a delivery up. Until then the store has no missed delivery for it,
/// which would look as if the delivery had been resent.
const SAVED_AFTER: Duration = Duration::from_secs(1);

impl Inspector {
    pub(crate) async fn deliveries(
        &self,
        filter: &DeliveryFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>, OperationError> {
        let (limit, status) = (paging.limit()?, filter.status);
        let filter = self.resolve(filter).await?;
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
            self.with_later_outcomes(recent, filter.clone()).await?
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

    /// Says of each attempt after which a delivery was given up what became of the delivery, if it was resent.
    async fn with_later_outcomes(
        &self,
        found: Vec<RecentAttempt>,
        filter: Deliveries,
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
        let mut statuses = HashMap::new();
        if !given_up.is_empty() {
            let found = self.store.delivery_statuses(given_up).await?;
            statuses.extend(found.into_iter().map(|it| (it.delivery, it)));
        }
        let mut latest = HashMap::new();
        if statuses.values().any(|it| it.end.is_some()) {
            let recall = AttemptQuery {
                filter: Deliveries {
                    period: Period::default(),
                    ..filter
                },
                status: None,
                before: AttemptId::MAX,
                limit: 2 * MAX_LIMIT,
                with_requests: false,
            };
            let oldest_first = self.peers.recall(recall).await?.into_iter().rev();
            latest.extend(oldest_first.map(|it| (it.delivery, it.attempt)));
        }
        let attempts = found.into_iter().map(|mut it| {
            if let Some(status) = statuses.get(&it.delivery).filter(|_| was_given_up(&it)) {
                it.attempt.later_outcome = later_outcome(it.id, status, latest.get(&it.delivery));
            }
            it.attempt
        });
        Ok(attempts.collect())
    }

    /// Turns an operator's filter into one that the store and the nodes can apply.
    pub(crate) async fn resolve(
        &self,
        filter: &DeliveryFilter,
    ) -> Result<Deliveries, OperationError> {
        let mut deliveries = Deliveries {
            subscription: filter.subscription.clone(),
            principal: filter.principal.clone(),
            principal_contains: filters::text("principalContains", &filter.principal_contains)?,
            tenant: filters::tenant(&filter.tenant)?,
            name: filter.name.clone(),
            event_id: filter.event_id.clone().map(safe_event_id),
            digests: BTreeSet::new(),
            period: filters::period(&filter.since, &filter.until)?,
        };
        deliveries.digests = self.digests_holding(&deliveries).await?;
        Ok(deliveries)
    }
}

/// Returns what became of a delivery that was given up after the attempt `id`, and is no longer recorded as given up.
/// `None` if it was not resent.
fn later_outcome(
    id: AttemptId,
    status: &DeliveryStatus,
    latest: Option<&Attempt>,
) -> Option<Outcome> {
    // An attempt that fails after its subscription has ended is the last, and the store records no missed delivery.
    if status
        .end
        .is_some_and(|end| id >= AttemptId::first_at(end.at))
    {
        return None;
    }
    if status.is_withheld {
        return Some(Outcome::NotVisible);
    }
    let ((_, position), queue) = (status.delivery, status.queue.clone().unwrap_or_default());
    let pending = queue.pending.iter().find(|it| it.position == position);
    let due = pending.map(|it| it.due);
    match (due.or(queue.spill.and(status.spilled_due)), status.end) {
        (Some(_), None) => Some(Outcome::Waiting),
        (Some(_), Some(_)) if queue.suspended_at.is_some() => Some(Outcome::Expired),
        (Some(due), Some(end)) => {
            let interrupted = Interrupted {
                end,
                due,
                delivered_at: status.delivered_at,
                latest,
            };
            Some(interrupted.outcome())
        }
        (None, _) => {
            let is_settled = position <= queue.resume_after.unwrap_or(status.routed)
                || queue.ahead.contains(&position);
            is_settled.then_some(Outcome::Delivered)
        }
    }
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
