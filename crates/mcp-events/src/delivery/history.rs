//! The latest attempts, kept in memory for operators. Recording an attempt copies no request bytes: the request is
//! rebuilt when an operator asks for it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ring::Ring;
use super::{Erased, Message, Subscription, transcript};
use crate::protocol::{Event, Position, json};
use crate::report::{Attempt, Status};
use crate::store::{AttemptId, Deliveries, Key, Keys};
use crate::time::WallTime;

/// This limit and the next apply to successes and to failures separately, so that a busy server's successes do not
/// push out its few failures.
const MAX_ATTEMPTS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// The details of a request that was sent, or that could not reach the callback.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    pub(super) watermark: Position,
    pub(super) signed_at: WallTime,
    pub(super) took: Duration,
    pub(super) http_status: Option<StatusCode>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) subscription: Arc<Subscription>,
    pub(super) event: Arc<Event>,
    pub(super) number: u32,
    pub(super) sent: Sent,
    pub(super) status: Status,
    pub(super) at: WallTime,
    pub(super) cause: Option<String>,
    pub(super) retry_at: Option<WallTime>,
}

/// Which attempts are wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptQuery {
    pub(crate) filter: Deliveries,
    pub(crate) status: Option<Status>,
    /// Only attempts with a lower id.
    pub(crate) before: AttemptId,
    pub(crate) limit: usize,
    pub(crate) with_requests: bool,
}

/// An attempt from a node's history. Nodes also send these to each other. `delivery` identifies the delivery by
/// subscription key and position, because the ids of events and of subscriptions can be reused.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecentAttempt {
    pub(crate) id: AttemptId,
    pub(crate) delivery: (Key, Position),
    pub(crate) attempt: Attempt,
}

impl RecentAttempt {
    /// Returns the newest `limit` attempts, newest first. Of duplicates, it keeps the one that is earlier in `found`.
    pub(crate) fn newest(mut found: Vec<Self>, limit: usize) -> Vec<Self> {
        found.sort_by_key(|recalled| Reverse(recalled.id));
        found.dedup_by_key(|recalled| (recalled.id, recalled.delivery));
        found.truncate(limit);
        found
    }
}

pub(crate) struct History {
    keys: Arc<Keys>,
    erased: Arc<Erased>,
    rings: Mutex<Rings>,
}

struct Rings {
    successes: Ring<(AttemptId, Entry)>,
    failures: Ring<(AttemptId, Entry)>,
    last_id: AttemptId,
}

impl History {
    pub(crate) fn new(keys: Arc<Keys>, erased: Arc<Erased>) -> Self {
        let last_id = AttemptId::of_new_node();
        Self {
            keys,
            erased,
            rings: Mutex::new(Rings {
                successes: Ring::new(MAX_BYTES),
                failures: Ring::new(MAX_BYTES),
                last_id,
            }),
        }
    }

    /// Records an attempt and returns its id. If an erasure has invalidated the attempt, records
    /// nothing and returns `None`.
    pub(super) fn push(&self, entry: Entry) -> Option<AttemptId> {
        let rings = &mut *self.rings.lock();
        if entry.is_invalidated(&self.erased) {
            return None;
        }
        rings.last_id = rings.last_id.next(entry.at);
        let ring = if entry.status == Status::Delivered {
            &mut rings.successes
        } else {
            &mut rings.failures
        };
        let tenant = entry.subscription.selection.caller.account().tenant.clone();
        let weight = entry.event.size().max(MAX_BYTES / MAX_ATTEMPTS);
        ring.push(tenant, weight, (rings.last_id, entry));
        Some(rings.last_id)
    }

    /// Forgets the attempts that an erasure has invalidated.
    pub(super) fn purge(&self) {
        self.retain(|entry| !entry.is_invalidated(&self.erased));
    }

    pub(super) fn clear(&self) {
        self.retain(|_| false);
    }

    fn retain(&self, is_kept: impl Fn(&Entry) -> bool) {
        let rings = &mut *self.rings.lock();
        for ring in [&mut rings.successes, &mut rings.failures] {
            ring.retain(|(_, entry)| is_kept(entry));
        }
    }

    /// Returns this node's attempts that match the query, newest first.
    pub(crate) fn recall(&self, recall: &AttemptQuery) -> Vec<RecentAttempt> {
        let rings = self.rings.lock();
        let all = rings.successes.iter().chain(rings.failures.iter());
        let wanted = all.filter(|(id, entry)| *id < recall.before && entry.passes(recall));
        let mut entries = Vec::from_iter(wanted.cloned());
        drop(rings);
        entries.sort_by_key(|&(id, _)| Reverse(id));
        entries.truncate(recall.limit);
        entries
            .into_iter()
            .filter_map(|(id, entry)| self.report(id, entry, recall.with_requests))
            .collect()
    }

    fn report(&self, id: AttemptId, entry: Entry, with_request: bool) -> Option<RecentAttempt> {
        let Entry {
            subscription,
            event,
            sent,
            ..
        } = &entry;
        let target = subscription.target.as_ref()?;
        let request = with_request.then(|| {
            let body = subscription.body(event, sent.watermark, &self.keys);
            let message = Message {
                webhook_id: &target.webhook_id(event, &self.keys),
                traceparent: event.traceparent.as_deref(),
            };
            transcript::describe(target, message, body, sent.signed_at)
        });
        let attempt = Attempt {
            id: id.0.to_string(),
            subscription: target.id.to_string(),
            principal: subscription.selection.caller.principal().into(),
            tenant: subscription.selection.caller.tenant().map(Into::into),
            name: event.name.clone(),
            arguments: json::parse(subscription.selection.arguments_text()),
            origin: target.callback.origin.to_string(),
            later_outcome: None,
            event_id: event.id.clone(),
            status: entry.status,
            at: entry.at.rfc3339(),
            attempt: Some(entry.number),
            duration_ms: Some(sent.took.as_micros() as f64 / 1000.0),
            http_status: sent.http_status.map(Into::into),
            cause: entry.cause.clone(),
            retry_at: entry.retry_at.map(WallTime::rfc3339),
            request,
        };
        Some(RecentAttempt {
            id,
            delivery: (subscription.key, event.position),
            attempt,
        })
    }
}

impl Entry {
    fn is_invalidated(&self, erased: &Erased) -> bool {
        let caller = &self.subscription.selection.caller;
        erased.invalidates_attempt(&self.event, caller, self.at - self.sent.took)
    }

    fn passes(&self, AttemptQuery { filter, status, .. }: &AttemptQuery) -> bool {
        let caller = &self.subscription.selection.caller;
        let is = |wanted: &Option<String>, found: &str| {
            wanted.as_deref().is_none_or(|wanted| wanted == found)
        };
        self.subscription
            .target
            .as_ref()
            .is_some_and(|target| is(&filter.subscription, &target.id))
            && caller.is_among(filter.principal.as_deref(), filter.tenant.as_deref())
            && filter.is_part_of_principal(caller.principal())
            && filter.period.includes(self.at)
            && is(&filter.name, &self.event.name)
            && (is(&filter.event_id, &self.event.id) || filter.digests.contains(&self.event.id))
            && status.is_none_or(|status| status == self.status)
    }
}
