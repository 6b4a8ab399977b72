//! Sends the `gap` and `terminated` envelopes, and retries them like events.
//!
//! An envelope that is unsettled at a restart begins its attempts again. For that, the store has a row for each
//! `terminated` envelope, and the record of a subscription's queue says whether a `gap` is due.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::failure_log::FailureLog;
use super::scheduler::{Attempted, Policy};
use super::{Dispatcher, Target, WebhookClient};
use crate::crypto;
use crate::diagnostics::Diagnostics;
use crate::fair::{Limiter, Owner};
use crate::store::{EndReason, Key, Keys, Stored, Subscriptions};
use crate::task::Tasks;
use crate::time::{Now, WallTime};

/// The most envelopes in flight. A limit is needed because removing an event type can end every subscription at once.
pub(super) const AT_ONCE: usize = 96;
const ADOPTION_INTERVAL: Duration = Duration::from_secs(2);
const HOLD_POLL: Duration = Duration::from_millis(100);

pub(crate) struct Envelopes {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) store: Arc<dyn Subscriptions>,
    pub(super) keys: Arc<Keys>,
    pub(super) webhook_client: Arc<WebhookClient>,
    pub(super) diagnostics: Arc<Diagnostics>,
    pub(super) failures: Arc<FailureLog>,
    pub(super) policy: Policy,
    pub(super) limiter: Limiter,
    pub(super) tasks: Tasks,
}

impl Envelopes {
    /// Starts sending a `terminated` envelope for a subscription that the store has ended, using the subscription's
    /// last parameters. Does nothing if the end reason or the dialect has no such envelope.
    pub(crate) fn announce_end(
        self: &Arc<Self>,
        Stored { key, params, .. }: Stored,
        end_reason: EndReason,
    ) {
        let Some(error) = end_reason
            .error()
            .filter(|_| params.dialect.knows_envelopes())
        else {
            return;
        };
        let Some(target) = Target::unseal(&params, &self.keys) else {
            return self.diagnostics.settled_envelope(key);
        };
        let body = json!({ "type": "terminated", "error": error.to_json(target.dialect) });
        // The sealed secret begins with a random nonce, so this id is unique. It is also the same after a restart.
        let id = crypto::derived_id(&[&params.id, &BASE64_STANDARD.encode(&params.secret)]);
        let owner = params
            .caller()
            .account()
            .owner_calling(&target.callback.origin);
        let this = self.clone();
        self.tasks.spawn("an envelope", async move {
            let message = async || {
                // If the client has subscribed again under the same id, it would think that the new subscription had
                // ended, so the envelope is not sent.
                let is_back = matches!(
                    this.store.live(&target.id, WallTime::now()).await,
                    Ok(Some(_))
                );
                (!is_back).then(|| (target.clone(), body.clone()))
            };
            if this.announce("terminated", &id, owner, message).await {
                this.diagnostics.settled_envelope(key);
            }
        });
    }

    /// Sends the `terminated` envelopes that an earlier run left unsettled. In a cluster this keeps looking for more,
    /// since another node may die at any time.
    pub(crate) async fn adopt(self: Arc<Self>, is_shared: bool) {
        loop {
            match self.store.adopt_envelopes().await {
                Ok(adopted) if !adopted.is_empty() => {
                    for (stored, end_reason) in adopted {
                        self.announce_end(stored, end_reason);
                    }
                    continue;
                }
                Ok(_) if !is_shared => return,
                Ok(_) => {}
                Err(cause) => tracing::error!(%cause, "cannot look for envelopes that are unsent"),
            }
            tokio::time::sleep(ADOPTION_INTERVAL).await;
        }
    }

    pub(crate) fn announce_gap(self: &Arc<Self>, key: Key) {
        let this = self.clone();
        self.tasks.spawn("an envelope", async move {
            if this.tell_of_gap(key).await {
                this.dispatcher
                    .update(|scheduler, now| scheduler.gap_announced(key, now));
            }
        });
    }

    /// Sends a `gap` envelope, if the subscription can take one. Returns false if a shutdown came first.
    async fn tell_of_gap(&self, key: Key) -> bool {
        let subscription = self
            .dispatcher
            .read(|scheduler| scheduler.get(key).cloned());
        let Some(subscription) = subscription else {
            return true;
        };
        let id = subscription.target.as_ref().map_or("", |target| &target.id);
        tracing::warn!(subscription = %id, "retention removed events that were still undelivered, or the store has lost some");
        let message = async || {
            while self.is_on_hold(key) && !self.tasks.is_stopping() {
                tokio::time::sleep(HOLD_POLL).await;
            }
            self.gap_message(key)
        };
        if message().await.is_none() {
            return !self.tasks.is_stopping();
        }
        self.announce("gap", &crypto::random_id(), subscription.owner(), message)
            .await
    }

    fn is_on_hold(&self, key: Key) -> bool {
        self.dispatcher
            .read(|scheduler| scheduler.is_on_hold(key, Now::read()))
    }

    /// Returns the target and body of a `gap` envelope, or `None` if none should be sent. Each attempt carries the
    /// cursor as it is at that moment, so one envelope covers all the gaps until then.
    fn gap_message(&self, key: Key) -> Option<(Target, Value)> {
        let (subscription, status) = self.dispatcher.read(|scheduler| {
            scheduler
                .live(key, Now::read())
                .cloned()
                .zip(scheduler.status(key))
        })?;
        let target = subscription.target.clone()?;
        let has_cursor =
            subscription.selection.event_type.replay && target.dialect.knows_envelopes();
        has_cursor.then(|| {
            (
                target,
                json!({ "type": "gap", "cursor": self.keys.cursor(status.watermark) }),
            )
        })
    }

    /// Sends an envelope, with retries. `message` is called before each attempt, and returns `None` if the envelope is
    /// no longer needed. Returns false if a shutdown came before the envelope was settled.
    async fn announce<F>(&self, kind: &str, id: &str, owner: Owner, message: impl Fn() -> F) -> bool
    where
        F: Future<Output = Option<(Target, Value)>>,
    {
        let webhook_id = format!("msg_{kind}_{id}");
        for earlier in 0.. {
            let Some(permit) = self
                .tasks
                .unless_stopping(self.limiter.acquire(owner))
                .await
            else {
                break;
            };
            let Some((target, body)) = message().await else {
                return !self.tasks.is_stopping();
            };
            let outcome = match self
                .webhook_client
                .post(
                    &target,
                    super::Message::untraced(&webhook_id),
                    || body.to_string(),
                    || true,
                )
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
                permit.release(true);
                return true;
            };
            // One callback's failure says nothing about other callbacks, so it must not lower the limiter's limit.
            drop(permit);
            if self
                .failures
                .admits(&target.callback.origin, &failure.cause)
            {
                tracing::warn!(subscription = %target.id, "a {kind} envelope failed: {}", failure.cause);
            }
            let Some(wait) = self.policy.wait(earlier, fastrand::f64(), retry_after) else {
                return true;
            };
            self.tasks.unless_stopping(tokio::time::sleep(wait)).await;
        }
        false
    }
}
