//! Works out what became of one event for one subscription. No IO.
//!
//! A successful delivery writes nothing, so "delivered" is inferred: the event matches, lies between the subscription's
//! start and its watermark, and is not recorded as a missed delivery (given up or withheld).

use serde_json::Value;

use crate::access::Selection;
use crate::catalog::{Access, Catalog};
use crate::inspect::interrupted::Interrupted;
use crate::protocol::{CallbackUrl, Event, Mode, Position, json};
use crate::report::{Attempt, Finding, Outcome, Status};
use crate::routing::select_granted;
use crate::store::{End, EndReason, Listed, MissKind, QueueRecord, Retry, SavedMiss};
use crate::time::WallTime;

pub(super) const OTHER_TENANT: &str = "The event is not of this principal's tenant.";

/// All that is known of one event and one subscription.
pub(super) struct Case<'a> {
    pub(super) event: &'a Event,
    pub(super) payload: &'a Value,
    /// Whether the type's filters and access are still those that the event was routed by.
    pub(super) same_rules: bool,
    pub(super) listed: &'a Listed,
    /// The latest attempt that a node remembers at delivering the event, or its digest.
    pub(super) latest: Option<&'a Attempt>,
    pub(super) catalog: &'a Catalog,
    pub(super) now: WallTime,
}

/// Returns the position that identifies an event's delivery: the end of its digest if it is in one, and otherwise the
/// event's own position.
pub(super) fn delivery(event: &Event, listed: &Listed) -> Position {
    let digest = listed.digest.as_ref();
    digest.map_or(event.position, |digest| digest.through)
}

/// If a payload does not satisfy a selection's arguments, returns the first such argument and a sentence about it.
pub(super) fn filtered_out(
    selection: &Selection,
    payload: &Value,
) -> Option<(Option<String>, String)> {
    let unmet = selection.conditions.failing(payload).next()?;
    if unmet.is_of_watch() {
        return Some((None, "The event is of another watch.".into()));
    }
    let detail = format!(
        "The argument {} {}.",
        unmet.argument(),
        unmet.reason(payload)
    );
    Some((Some(unmet.argument().into()), detail))
}

impl Case<'_> {
    pub(super) fn finding(&self) -> Finding {
        if self.is_of_other_tenant() {
            return self.found(Outcome::NotVisible, OTHER_TENANT);
        }
        if let Some(finding) = self.outside_its_life() {
            return finding;
        }
        if self.listed.stored.params.name != self.event.name {
            return self.ruled_out().unwrap_or_else(|| self.in_digest());
        }
        let finding = self.on_record().or_else(|| self.ruled_out());
        finding.unwrap_or_else(|| self.matched())
    }

    pub(super) fn is_of_other_tenant(&self) -> bool {
        self.event.tenant.is_some() && self.event.tenant != self.listed.stored.params.tenant
    }

    fn outside_its_life(&self) -> Option<Finding> {
        let (
            Listed {
                stored,
                created_at,
                end,
                ..
            },
            position,
        ) = (self.listed, self.event.position);
        if position <= stored.start {
            let detail = format!(
                "The subscription began at {}, after the event.",
                created_at.rfc3339()
            );
            return Some(self.found(Outcome::SubscribedLater, detail));
        }
        // Check the expiry too, because the store records it a moment late. The event's time is capped at now, in case
        // it came from a clock that ran ahead.
        let expiry = stored
            .params
            .expires_at
            .filter(|&at| at <= self.event.received_at.min(self.now));
        let expiry = expiry.map(|at| End {
            at,
            end_reason: EndReason::Expired,
            position,
        });
        let end = end.filter(|end| end.position < position).or(expiry)?;
        let detail = format!("The subscription {}, before the event.", self.ended(end));
        Some(self.cut_short(end, detail))
    }

    pub(super) fn on_record(&self) -> Option<Finding> {
        if let Some(attempt) = self
            .latest
            .filter(|attempt| attempt.status == Status::Delivered)
        {
            return Some(self.found(
                Outcome::Delivered,
                format!("The callback accepted it at {}.", attempt.at),
            ));
        }
        if let Some(SavedMiss { kind, cause, at }) = &self.listed.miss {
            return Some(match kind {
                MissKind::Withheld => self.found(
                    Outcome::NotVisible,
                    format!("Withheld at {}: {cause}.", at.rfc3339()),
                ),
                MissKind::GivenUp => self.found(
                    Outcome::GivenUp,
                    format!("Given up at {}: {cause}.", at.rfc3339()),
                ),
            });
        }
        let queue = self.queue()?;
        let Retry { attempts, due, .. } = self.retry()?;
        let due = queue.paused_until.map_or(due, |until| until.max(due));
        let remembered = self.latest.and_then(|attempt| attempt.cause.as_ref());
        let state = match (attempts, remembered.or(self.listed.last_cause.as_ref())) {
            (0, _) if self.has_hook() => {
                "At its first attempt, or held up by an outage of the hook.".to_owned()
            }
            (0, _) => "At its first attempt, or queued for it.".to_owned(),
            (_, Some(cause)) => format!("Attempt {attempts} failed: {cause}."),
            (_, None) => format!(
                "Attempt {attempts} failed. Its cause is no longer kept, except in the log."
            ),
        };
        Some(self.unsettled(state, (attempts > 0).then_some(due)))
    }

    /// Returns the delivery's entry in its queue, if it had begun and was not settled at the last checkpoint.
    fn retry(&self) -> Option<Retry> {
        let (queue, position) = (self.queue()?, delivery(self.event, self.listed));
        let pending = queue.pending.iter().find(|it| it.position == position);
        pending.copied().or(queue.spill.and(self.listed.spilled))
    }

    fn ruled_out(&self) -> Option<Finding> {
        let (params, event) = (&self.listed.stored.params, self.event);
        if event
            .audience
            .as_ref()
            .is_some_and(|audience| !audience.contains(&params.principal))
        {
            return Some(self.found(
                Outcome::NotVisible,
                "The event's audience does not name this principal.",
            ));
        }
        // The present rules also apply to an event that a live subscription has not reached yet.
        let rules_apply = self.same_rules || self.listed.end.is_none() && self.is_untried();
        let selection = select_granted(
            self.catalog,
            &params.caller(),
            &params.name,
            &params.arguments,
        );
        if selection.is_err() && self.listed.stored.paused.is_some() && self.is_untried() {
            return Some(self.unsettled("It has not been matched yet.".into(), None));
        }
        let Some(selection) = selection.ok().filter(|_| rules_apply) else {
            let detail = "The event type's filters or access have changed since, and the earlier ones are not kept.";
            return Some(self.found(Outcome::Unknown, detail));
        };
        if !selection.is_of_tenant(event, self.payload) {
            return Some(self.found(Outcome::NotVisible, OTHER_TENANT));
        }
        if let Some((argument, detail)) = filtered_out(&selection, self.payload) {
            return Some(Finding {
                argument,
                ..self.found(Outcome::FilteredOut, detail)
            });
        }
        let detail = "The event type needs an audience, and the event has none.";
        (!selection.matches(event, self.payload)).then(|| self.found(Outcome::NotVisible, detail))
    }

    fn matched(&self) -> Finding {
        if !self.is_untried() {
            return self.found(
                Outcome::Delivered,
                "The callback accepted it. The attempt itself is no longer kept.",
            );
        }
        if let Some(until) = self
            .queue()
            .and_then(|queue| queue.paused_until)
            .filter(|&until| until > self.now)
        {
            return self.unsettled(
                "The callback has asked for a pause before any further attempt.".into(),
                Some(until),
            );
        }
        match self.queue().and_then(|queue| queue.health.failed_since) {
            Some(since) => self.unsettled(
                format!("Queued for a callback failing since {}.", since.rfc3339()),
                None,
            ),
            None => self.unsettled("Queued for its first attempt.".into(), None),
        }
    }

    /// Returns the finding for a delivery that was not settled at the last checkpoint. `state` is a sentence that
    /// describes the delivery at that checkpoint, and `due` is when its next attempt was due.
    pub(super) fn unsettled(&self, state: String, due: Option<WallTime>) -> Finding {
        let is_suspended = self
            .queue()
            .is_some_and(|queue| queue.suspended_at.is_some());
        let paused = self.listed.stored.paused;
        let is_suspended = is_suspended || paused.is_some();
        match (self.listed.end, due) {
            (None, _) if paused.is_some() => Finding {
                cause: paused.map(json::word),
                ..self.found(Outcome::Waiting, format!("{state} The subscription is paused until the config and the hook allow it again."))
            },
            (None, _) if is_suspended => self.found(
                Outcome::Waiting,
                format!("{state} Delivery is suspended until the client refreshes."),
            ),
            (None, Some(due)) => {
                self.waiting_until(due, format!("{state} The next is due at {}.", due.rfc3339()))
            }
            (None, None) => self.found(Outcome::Waiting, state),
            (Some(end), _) if is_suspended || due.is_some_and(|due| due > end.at) => self
                .cut_short(
                    end,
                    format!("{state} Then the subscription {}.", self.ended(end)),
                ),
            (Some(end), _) => self.interrupted(&state, end),
        }
    }

    /// Returns the finding for a delivery that could have been attempted between the last checkpoint and the end of
    /// its subscription.
    fn interrupted(&self, state: &str, end: End) -> Finding {
        let interrupted = Interrupted {
            end,
            due: self.retry().map_or(self.event.received_at, |it| it.due),
            delivered_at: self.listed.delivered_at,
            latest: self.latest,
        };
        let story = format!("{state} Then the subscription {}", self.ended(end));
        match interrupted.outcome() {
            Outcome::Expired => self.cut_short(
                end,
                format!("{story}, and the callback has not accepted it."),
            ),
            outcome => self.found(outcome, format!("{story}, before any outcome was saved.")),
        }
    }

    /// Returns the finding for a delivery that waits for a known time.
    pub(super) fn waiting_until(&self, until: WallTime, mut detail: String) -> Finding {
        if let Some(expiry) = self.listed.stored.params.expires_at
            && expiry <= until
        {
            detail += &format!(
                " The subscription expires before that, at {}, so the client must refresh it first.",
                expiry.rfc3339()
            );
        }
        Finding {
            until: Some(until.rfc3339()),
            ..self.found(Outcome::Waiting, detail)
        }
    }

    pub(super) fn is_untried(&self) -> bool {
        let position = self.event.position;
        if self.open_digest().is_some() {
            return true;
        }
        let was_begun_early = self
            .queue()
            .is_some_and(|queue| queue.ahead.contains(&position));
        !was_begun_early
            && position
                > self
                    .queue()
                    .and_then(|queue| queue.resume_after)
                    .unwrap_or(self.listed.routed)
    }

    fn has_hook(&self) -> bool {
        self.catalog
            .get(&self.event.name)
            .is_some_and(|event_type| matches!(event_type.access, Access::Hook { .. }))
    }

    pub(super) fn queue(&self) -> Option<&QueueRecord> {
        self.listed.queue.as_ref()
    }

    pub(super) fn ended(&self, end: End) -> String {
        let (how, at) = match end.end_reason {
            EndReason::Expired => (
                "expired with no refresh",
                self.listed.stored.params.expires_at.unwrap_or(end.at),
            ),
            EndReason::Unsubscribed => ("was ended by its client", end.at),
            EndReason::Revoked => ("was revoked", end.at),
            EndReason::EventTypeRemoved => ("lost its event type", end.at),
            EndReason::InputSchemaChanged => ("was ended by a change to the input schema", end.at),
            EndReason::PayloadSchemaChanged => {
                ("was ended by a change to the payload schema", end.at)
            }
            EndReason::Abandoned => ("was abandoned for its dead callback", end.at),
        };
        format!("{how} at {}", at.rfc3339())
    }

    pub(super) fn cut_short(&self, end: End, detail: String) -> Finding {
        Finding {
            cause: Some(json::word(end.end_reason)),
            ..self.found(Outcome::Expired, detail)
        }
    }

    pub(super) fn found(&self, outcome: Outcome, detail: impl Into<String>) -> Finding {
        let params = &self.listed.stored.params;
        Finding {
            subscription: params.id.clone(),
            mode: Mode::Webhook,
            principal: params.principal.clone(),
            tenant: params.tenant.clone().map(Into::into),
            name: params.name.clone(),
            arguments: json::parse(&params.arguments),
            origin: CallbackUrl::origin_of(&params.url),
            outcome,
            cause: None,
            detail: detail.into(),
            argument: None,
            until: None,
            digest: None,
            watches: Vec::new(),
        }
    }
}
