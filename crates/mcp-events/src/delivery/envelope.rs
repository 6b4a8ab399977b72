//! The `gap` and `terminated` envelopes. They are retried like events, but not kept across a restart:
//! the next refresh tells the client the same thing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::failure_log::FailureLog;
use super::scheduler::{Attempted, Policy};
use super::{Courier, Dispatcher, Target};
use crate::access::Account;
use crate::crypto;
use crate::fair::{Gate, Owner};
use crate::protocol::Error;
use crate::store::{Key, Keys, Subscriptions};
use crate::task::Tasks;
use crate::time::{Now, Wall};

/// Envelopes in flight. Removing an event type can end every subscription at once.
pub(super) const AT_ONCE: usize = 96;

pub(crate) struct Envelopes {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) store: Arc<dyn Subscriptions>,
    pub(super) keys: Arc<Keys>,
    pub(super) courier: Arc<Courier>,
    pub(super) failures: Arc<FailureLog>,
    pub(super) policy: Policy,
    pub(super) gate: Gate,
    pub(super) tasks: Tasks,
}

impl Envelopes {
    pub(crate) fn announce_end(self: &Arc<Self>, account: &Account, target: Target, error: &Error) {
        if !target.dialect.knows_envelopes() {
            return;
        }
        let body = json!({ "type": "terminated", "error": error.to_json(target.dialect) });
        let (this, owner) = (self.clone(), Owner::new(account, &target.callback.origin));
        self.tasks.spawn("an envelope", async move {
            let message = async || {
                // The client may have subscribed again, under the same id, and would take this for that one's end.
                let is_back = matches!(this.store.live(&target.id, Wall::now()).await, Ok(Some(_)));
                (!is_back).then(|| (target.clone(), body.clone()))
            };
            this.announce("terminated", owner, message).await;
        });
    }

    pub(crate) fn announce_gap(self: &Arc<Self>, key: Key) {
        let this = self.clone();
        self.tasks.spawn("an envelope", async move {
            let subscription = this.dispatcher.read(|scheduler| scheduler.live(key, Now::read()).cloned());
            if let Some(subscription) = subscription {
                let id = subscription.target.as_ref().map_or("", |target| &target.id);
                tracing::warn!(subscription = %id, "retention removed events that were still undelivered");
                if this.gap_message(key).is_some() {
                    this.announce("gap", subscription.owner(), || std::future::ready(this.gap_message(key))).await;
                }
            }
            this.dispatcher.update(|scheduler, now| scheduler.gap_announced(key, now));
        });
    }

    /// Each attempt carries the cursor of its own moment, so one envelope covers the gaps until then.
    fn gap_message(&self, key: Key) -> Option<(Target, Value)> {
        let (subscription, status) = self.dispatcher.read(|scheduler| {
            scheduler
                .live(key, Now::read())
                .cloned()
                .zip(scheduler.status(key))
        })?;
        let target = subscription.target.clone()?;
        let has_cursor = subscription.selection.listing.replay && target.dialect.knows_envelopes();
        has_cursor.then(|| {
            (
                target,
                json!({ "type": "gap", "cursor": self.keys.cursor(status.watermark) }),
            )
        })
    }

    /// `message` is asked before each attempt, and gives `None` once there is nothing to say.
    async fn announce<F>(&self, kind: &str, owner: Owner, message: impl Fn() -> F)
    where
        F: Future<Output = Option<(Target, Value)>>,
    {
        let webhook_id = format!("msg_{kind}_{}", crypto::random_id());
        for earlier in 0.. {
            let Some(pass) = self.tasks.unless_stopping(self.gate.enter(owner)).await else {
                return;
            };
            let Some((target, body)) = message().await else {
                return;
            };
            let outcome = match self
                .courier
                .post(&target, &webhook_id, || body.to_string(), || true)
                .await
                .reply
            {
                Ok(reply) => Attempted::of_reply(&reply.unwrap_or_default()),
                Err(failure) => Attempted::of_failure(failure),
            };
            let Attempted::Failed {
                failure,
                retry_after,
                ..
            } = outcome
            else {
                return pass.leave(true);
            };
            // One callback's failure says nothing of the others, so it does not narrow the gate.
            drop(pass);
            if self
                .failures
                .admits(&target.callback.origin, &failure.cause)
            {
                tracing::warn!(subscription = %target.id, "a {kind} envelope failed: {}", failure.cause);
            }
            let Some(wait) = self.policy.wait(earlier, fastrand::f64(), retry_after) else {
                return;
            };
            self.tasks.unless_stopping(tokio::time::sleep(wait)).await;
        }
    }
}
