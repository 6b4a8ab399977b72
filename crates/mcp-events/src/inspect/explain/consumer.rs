//! Works out what became of one event for one stream or poller. No IO.

use serde_json::Value;

use super::case::{OTHER_TENANT, filtered_out};
use crate::catalog::{Access, Catalog};
use crate::protocol::{Event, Mode, json};
use crate::report::{Finding, Outcome};
use crate::routing::{Consumer, Reading, select_granted};
use crate::time::WallTime;

pub(super) struct ConsumerCase<'a> {
    pub(super) event: &'a Event,
    pub(super) payload: &'a Value,
    /// Whether the type's filters and access are still those of the event's time.
    pub(super) same_rules: bool,
    pub(super) consumer: &'a Consumer,
    pub(super) catalog: &'a Catalog,
    pub(super) now: WallTime,
}

impl ConsumerCase<'_> {
    pub(super) fn finding(&self) -> Finding {
        let Self {
            event,
            payload,
            consumer,
            ..
        } = *self;
        let what = match consumer.mode {
            Mode::Poll => "poller",
            Mode::Push | Mode::Webhook => "stream",
        };
        let reading = consumer.progress(event.position);
        let selection = select_granted(
            self.catalog,
            &consumer.caller(),
            &consumer.name,
            &consumer.arguments,
        );
        let Some(selection) = selection
            .ok()
            .filter(|_| self.same_rules || reading == Reading::Ahead)
        else {
            return self.found(
                Outcome::Unknown,
                "The event type's filters or access have changed since.",
            );
        };
        if !selection.is_of_tenant(event, payload) {
            return self.found(Outcome::NotVisible, OTHER_TENANT);
        }
        if !selection.unfiltered().matches(event, payload) {
            return self.found(
                Outcome::NotVisible,
                "The event's audience does not name this principal.",
            );
        }
        if reading == Reading::BeforeItBegan {
            let detail = format!(
                "The {what} began at {}, after the event.",
                consumer.created_at.rfc3339()
            );
            return self.found(Outcome::SubscribedLater, detail);
        }
        if let Some((argument, detail)) = filtered_out(&selection, payload) {
            return Finding {
                argument,
                ..self.found(Outcome::FilteredOut, detail)
            };
        }
        match consumer.ended_at(self.now) {
            _ if reading == Reading::Unknown => {
                let detail = format!(
                    "The event matches, and the {what} has read later events. The server has no record of whether it got this one, which is usual after a restart."
                );
                self.found(Outcome::Unknown, detail)
            }
            _ if reading == Reading::Read
                && matches!(selection.event_type.access, Access::Hook { .. }) =>
            {
                let detail = format!(
                    "It was given to the {what}, unless the hook withheld it. The hook's answer is not kept."
                );
                self.found(Outcome::Unknown, detail)
            }
            _ if reading == Reading::Read => {
                self.found(Outcome::Delivered, format!("It was given to the {what}."))
            }
            None => self.found(
                Outcome::Waiting,
                format!("It matches, and the {what} has yet to read it."),
            ),
            Some(at) => {
                let (how, at) = (
                    consumer.revoked_at.map_or("last seen", |_| "revoked"),
                    at.rfc3339(),
                );
                let mut detail = format!("It matches, but the {what} was {how} at {at}.");
                if selection.event_type.replay && consumer.revoked_at.is_none() {
                    detail += " It gets the event if it comes back with its cursor.";
                }
                Finding {
                    cause: consumer.ending(self.now).map(Into::into),
                    ..self.found(Outcome::Expired, detail)
                }
            }
        }
    }

    fn found(&self, outcome: Outcome, detail: impl Into<String>) -> Finding {
        let consumer = self.consumer;
        Finding {
            subscription: consumer.id.clone(),
            mode: consumer.mode,
            principal: consumer.principal.clone(),
            tenant: consumer.tenant.clone().map(Into::into),
            name: consumer.name.clone(),
            arguments: json::parse(&consumer.arguments),
            origin: String::new(),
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
