//! Tracks the in-flight attempts of a subscription's queue, and picks the class of slot for its next attempt.

use std::time::{Duration, Instant};

use super::slots::Class;

/// A callback that takes longer than this to answer is slow. This is several times the delay that a busy server adds.
const SLOW: Duration = Duration::from_millis(500);
/// If a queue has attempts in flight and gets no answer for this long, its callback is treated as slow.
const SILENCE: Duration = Duration::from_millis(100);
/// A queue counts as live for this long after the router has offered it an event.
const LIVE: Duration = Duration::from_millis(100);

/// What a callback's latest attempt showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Speed {
    Quick,
    /// An untried callback counts as slow.
    #[default]
    Slow,
    Failing,
}

#[derive(Debug, Default)]
pub(super) struct InFlight {
    pub(super) speed: Speed,
    /// Attempts that hold a slot.
    sending: usize,
    /// Attempts that released their slot to wait for the hook.
    asking: usize,
    /// When the callback last answered or, if that is later, when an attempt began with no other holding a slot.
    heard_at: Option<Instant>,
    offered_at: Option<Instant>,
}

impl InFlight {
    pub(super) fn new(speed: Speed) -> Self {
        Self {
            speed,
            ..Self::default()
        }
    }

    pub(super) fn under_way(&self) -> usize {
        self.sending + self.asking
    }

    pub(super) fn sending(&self) -> usize {
        self.sending
    }

    pub(super) fn class(&self, is_behind: bool, now: Instant) -> Class {
        let is_silent = self.heard_at.is_some_and(|at| at + SILENCE < now);
        match (self.sending, self.speed) {
            (0, Speed::Quick | Speed::Slow) => Class::First,
            (_, Speed::Slow | Speed::Failing) => Class::Slow,
            (_, Speed::Quick) if is_silent => Class::Slow,
            (_, Speed::Quick) if self.is_live(now) && !is_behind => Class::Live,
            (_, Speed::Quick) => Class::Backlog,
        }
    }

    pub(super) fn is_live(&self, now: Instant) -> bool {
        self.offered_at.is_some_and(|at| now <= at + LIVE)
    }

    pub(super) fn offered(&mut self, now: Instant) {
        self.offered_at = Some(now);
    }

    pub(super) fn begin(&mut self, now: Instant) {
        if self.sending == 0 {
            self.heard_at = Some(now);
        }
        self.sending += 1;
    }

    pub(super) fn wait_for_hook(&mut self) {
        self.sending -= 1;
        self.asking += 1;
    }

    pub(super) fn end(&mut self, held_slot: bool) {
        if held_slot {
            self.sending -= 1;
        } else {
            self.asking -= 1;
        }
    }

    /// Records how long the callback took to accept or reject an event.
    pub(super) fn answered(&mut self, took: Duration, now: Instant) {
        self.speed = if took < SLOW {
            Speed::Quick
        } else {
            Speed::Slow
        };
        self.heard_at = Some(now);
    }
}
