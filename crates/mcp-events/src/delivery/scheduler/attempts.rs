//! The scheduler's side of an attempt: it hands out a ticket, and later takes the ticket back with the outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::backlog::PickedDelivery;
use super::policy::{Attempted, Fate};
use super::queues::QueueId;
use super::slots::Slot;
use crate::delivery::Subscription;
use crate::delivery::digest::Tally;
use crate::protocol::Position;
use crate::store::{Key, MissKind, MissedDelivery};
use crate::time::Now;

/// The right to make one attempt. Every ticket must be returned to [`Scheduler::settle`].
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) picked: PickedDelivery,
    pub(crate) watermark: Position,
    /// Whether the event is known to match the current selection. False if it may have been matched under earlier
    /// filters or access rules, so that it must be checked again.
    pub(crate) is_matched: bool,
    /// Whether the subscription could be sent to when the ticket was made. See [`Scheduler::live`].
    pub(crate) is_live: bool,
    /// Set if the delivery is a digest. `picked.position` is then the last position of the digest's range.
    pub(crate) digest: Option<DigestTicket>,
    /// `None` once [`Scheduler::wait_for_hook`] has released the slot.
    slot: Option<Slot>,
    queue: QueueId,
}

impl Ticket {
    /// Whether the ticket's slot counts against a limit on attempts that are connecting. If it does not,
    /// [`Scheduler::connected`] changes nothing, and the cheaper [`Scheduler::live`] gives the same answer.
    pub(crate) fn limits_connecting(&self) -> bool {
        self.slot.as_ref().is_some_and(Slot::limits_connecting)
    }
}

#[derive(Debug)]
pub(crate) struct DigestTicket {
    /// The positions of the digest's events, if the queue remembers them. Otherwise the sender reads the log.
    pub(crate) matches: Option<Arc<[Position]>>,
    /// The digest's counted events. The sender stores the tally here before it reports [`Attempted::Cleared`], and gets
    /// it back in the next ticket.
    pub(crate) tally: Option<Arc<Tally>>,
}

impl Scheduler {
    /// Returns the next attempt that may start, if there is one.
    pub(crate) fn next_ticket(&mut self, now: Now) -> Option<Ticket> {
        while let Some(key) = self.queues.pop_due(now.steady) {
            self.wake(key, now);
        }
        loop {
            let (slot, key) = self.slots.grant(now.steady)?;
            let ticket = self.start(slot, key, now);
            self.wake(key, now);
            if ticket.is_some() {
                return ticket;
            }
        }
    }

    /// Counts the size of a ticket's event against the slots. Call it at most once for each ticket.
    pub(crate) fn weigh(&mut self, ticket: &mut Ticket, bytes: usize) {
        if let Some(slot) = &mut ticket.slot {
            self.slots.weigh(slot, bytes);
        }
    }

    /// Records that the attempt has a connection. Returns true if the request may still be sent.
    pub(crate) fn connected(&mut self, ticket: &Ticket, now: Now) -> bool {
        if let Some(slot) = &ticket.slot {
            self.slots.connected(slot);
        }
        self.live(ticket.queue.key, now).is_some()
    }

    /// Frees a ticket's slot while the hook is asked or a digest is counted. Nothing may be sent
    /// under that ticket afterwards.
    pub(crate) fn wait_for_hook(&mut self, ticket: &mut Ticket, now: Now) {
        let Some(slot) = ticket.slot.take() else {
            return;
        };
        self.slots.release(slot, true, now.steady);
        match self.queues.find(ticket.queue) {
            Some(queue) => queue.in_flight.wait_for_hook(),
            None => self.drained_one(ticket.queue.key),
        }
        self.wake(ticket.queue.key, now);
    }

    /// Records an attempt's outcome, frees its slot, and returns what becomes of the delivery. `None` if the
    /// subscription ended or left this node during the attempt.
    pub(crate) fn settle(&mut self, ticket: Ticket, outcome: &Attempted, now: Now) -> Option<Fate> {
        let Ticket {
            picked,
            slot,
            queue: id,
            digest,
            ..
        } = ticket;
        let held_since = slot.as_ref().map(|slot| slot.since);
        if let Some(slot) = slot {
            self.slots
                .release(slot, matches!(outcome, Attempted::Delivered), now.steady);
        }
        let Some(queue) = self.queues.find(id) else {
            if held_since.is_some() {
                self.drained_one(id.key);
            }
            return None;
        };
        queue.in_flight.end(held_since.is_some());
        let took = held_since.map_or(Duration::ZERO, |since: Instant| {
            now.steady.saturating_duration_since(since)
        });
        let fate = queue.settle(picked, outcome, took, &self.policy, self.random.f64(), now);
        if let Some((digests, tally)) = queue.digests.as_mut().zip(digest.and_then(|it| it.tally)) {
            match outcome {
                Attempted::Cleared => digests.tally = Some(tally),
                Attempted::Delivered if !tally.digest.withheld.is_empty() => {
                    self.unsaved.digests.push((id.key, tally.digest.clone()));
                }
                _ => {}
            }
        }

        let mut record_miss = |kind, cause: &str| {
            let miss = MissedDelivery {
                key: id.key,
                position: picked.position,
                kind,
                cause: cause.into(),
                at: now.wall,
            };
            self.unsaved.missed.push(miss);
        };
        match (outcome, fate) {
            (Attempted::Failed { failure, .. } | Attempted::Refused(failure), Fate::GivenUp) => {
                record_miss(MissKind::GivenUp, &failure.cause);
            }
            (Attempted::Withheld, _) => record_miss(
                MissKind::Withheld,
                "the subscriber was not allowed to see it",
            ),
            (Attempted::Trimmed, _) => self.record_gap(id.key),
            _ => {}
        }
        self.wake(id.key, now);
        Some(fate)
    }

    /// Uses a granted slot to start a queue's next attempt. Releases the slot and returns `None` if the queue has
    /// closed, or no longer wants a slot of this class.
    fn start(&mut self, slot: Slot, key: Key, now: Now) -> Option<Ticket> {
        let open = self.queues.called(key, slot.class);
        let open = open.filter(|open| open.queue.wanted_attempt(now.steady) == Some(slot.class));
        let Some((picked, open)) =
            open.and_then(|open| Some((open.queue.begin(now.steady)?, open)))
        else {
            self.slots.release(slot, false, now.steady);
            return None;
        };
        Some(Ticket {
            subscription: open.queue.subscription.clone(),
            picked,
            digest: open.queue.digests.as_mut().map(|digests| DigestTicket {
                matches: digests.matches(picked.position),
                tally: digests.tally.take(),
            }),
            watermark: open.queue.watermark().unwrap_or(picked.position.previous()),
            queue: open.id,
            is_matched: self
                .entries
                .get(&key)
                .is_some_and(|entry| picked.position > entry.selected_at),
            is_live: self.live(key, now).is_some(),
            slot: Some(slot),
        })
    }

    fn drained_one(&mut self, key: Key) {
        if let Some(left @ 1..) = self.draining.remove(&key).map(|count| count - 1) {
            self.draining.insert(key, left);
        }
    }
}
