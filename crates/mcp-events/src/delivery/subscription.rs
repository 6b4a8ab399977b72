//! A live subscription, ready to be delivered to.

use std::borrow::Cow;

use crate::access::Selection;
use crate::fair::Owner;
use crate::protocol::{CallbackUrl, Dialect, Event, Position};
use crate::store::{Key, Keys, PauseReason, SubscriptionParams};
use crate::time::WallTime;
use crate::webhook::Secret;

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub(crate) key: Key,
    pub(crate) start: Position,
    pub(crate) expires_at: Option<WallTime>,
    pub(crate) selection: Selection,
    /// `None` if the subscription's stored row is damaged. Its events then wait for a refresh, which rewrites the row.
    pub(crate) target: Option<Target>,
    /// Why the store has the subscription paused, if it does.
    pub(crate) paused: Option<PauseReason>,
}

impl Subscription {
    /// Whether nothing may be sent. A subscription that does not fit this node's catalog is paused too, even before the
    /// store says so.
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.is_some() || self.selection.event_type.is_placeholder
    }

    pub(super) fn owner(&self) -> Owner {
        let origin = self.target.as_ref().map(|target| &target.callback.origin);
        self.selection.caller.account().owner_calling(origin)
    }

    /// The body of a delivery.
    pub(super) fn body(&self, event: &Event, watermark: Position, keys: &Keys) -> String {
        let cursor = self
            .selection
            .event_type
            .replay
            .then(|| keys.cursor(watermark));
        event.webhook_body(cursor.as_deref())
    }
}

/// Where a subscription's messages go, and how they are signed.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) id: Box<str>,
    pub(crate) callback: CallbackUrl,
    pub(crate) dialect: Dialect,
    pub(crate) secret: Secret,
    /// The secret that was replaced, and the time until which messages are signed with it as well.
    pub(crate) previous_secret: Option<Box<(Secret, WallTime)>>,
}

impl Target {
    /// Builds the target from stored subscription parameters, and decrypts its secrets. `None` if the row is damaged.
    pub(crate) fn unseal(params: &SubscriptionParams, keys: &Keys) -> Option<Self> {
        let previous_secret = match &params.previous_secret {
            Some((sealed, until)) => Some(Box::new((keys.unseal(&params.id, sealed)?, *until))),
            None => None,
        };
        Some(Self {
            id: params.id.as_str().into(),
            callback: params.url.parse().ok()?,
            dialect: params.dialect,
            secret: keys.unseal(&params.id, &params.secret)?,
            previous_secret,
        })
    }

    pub(super) fn webhook_id<'a>(&self, event: &'a Event, keys: &Keys) -> Cow<'a, str> {
        if self.dialect.webhook_id_is_event_id() {
            Cow::Borrowed(&event.id)
        } else {
            Cow::Owned(keys.webhook_id(&self.id, event))
        }
    }
}
