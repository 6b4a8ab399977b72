//! Webhook subscriptions: making, refreshing and ending them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::verify::VERIFICATION_LIFETIME;
use super::{Engine, Resume};
use crate::access::{Caller, Selection};
use crate::delivery::{Status, Target};
use crate::protocol::{CallbackUrl, Dialect, Error, Missing, json};
use crate::routing::select;
use crate::store::{
    Change, EndReason, Grant, Granted, PauseReason, QueueRecord, RequestNumber, Saved, Stored,
    SubscriptionParams,
};
use crate::task::to_completion;
use crate::time::WallTime;
use crate::watches::Holder;
use crate::{crypto, webhook};

const ENDED_MEANWHILE: Error =
    Error::Forbidden("the subscription was ended while it was being made");

/// A subscribe request. It has no `Debug`, because it holds the secret.
pub(crate) struct Subscribe {
    pub(crate) name: String,
    pub(crate) arguments: Value,
    pub(crate) url: String,
    pub(crate) secret: String,
    pub(crate) resume: Resume,
    /// The lifetime that the client suggests. `None` is no suggestion, and `Some(None)` asks for no expiry.
    pub(crate) ttl: Option<Option<Duration>>,
    pub(crate) dialect: Dialect,
}

#[derive(Debug)]
pub(crate) struct Subscribed {
    pub(crate) id: String,
    pub(crate) expires_at: Option<WallTime>,
    pub(crate) cursor: Option<String>,
    pub(crate) truncated: bool,
    /// The status of delivery. Only a refresh has one.
    pub(crate) status: Option<Status>,
}

impl Subscribed {
    fn new(
        params: SubscriptionParams,
        cursor: Option<String>,
        truncated: bool,
        status: Option<Status>,
    ) -> Self {
        let truncated = truncated && cursor.is_some();
        Self {
            id: params.id,
            expires_at: params.expires_at,
            cursor,
            truncated,
            status,
        }
    }
}

/// A request that the hook and the callback have agreed to.
struct Approved {
    number: RequestNumber,
    target: Target,
    /// True if the callback was verified for this request, and false if an earlier verification was still valid.
    verified: bool,
}

impl Engine {
    /// Makes or refreshes a subscription. If the future is dropped, the request still runs to its end.
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        caller: Caller,
        request: Subscribe,
    ) -> Result<Subscribed, Error> {
        let engine = self.clone();
        to_completion(async move { engine.verify_and_grant(&caller, &request).await }).await
    }

    /// Ends a subscription. If the future is dropped, the subscription still ends.
    pub(crate) async fn unsubscribe(
        self: &Arc<Self>,
        caller: Caller,
        (name, arguments, url): (&str, &Value, &str),
        dialect: Dialect,
    ) -> Result<(), Error> {
        // The catalog is not consulted, so that a caller who can no longer see an event type can still unsubscribe.
        let (engine, id) = (self.clone(), subscription_id(&caller, url, name, arguments));
        match to_completion(async move { engine.end_by_id(&id, EndReason::Unsubscribed).await })
            .await?
        {
            false if !dialect.unsubscribe_is_idempotent() => {
                Err(Error::NotFound(Missing::Subscription))
            }
            _ => Ok(()),
        }
    }

    async fn verify_and_grant(
        &self,
        caller: &Caller,
        request: &Subscribe,
    ) -> Result<Subscribed, Error> {
        let began = WallTime::now();
        let id = subscription_id(caller, &request.url, &request.name, &request.arguments);
        let admitted = async {
            let selection = self.select_for(&id, caller, request).await?;
            let pending = self.locks.begin(Some(&id), &selection);
            let number = self.store.number_request().await?;
            self.guard
                .admit(&selection)
                .await
                .map(|()| (selection, pending, number))
        };
        let admitted = admitted.await;
        if let Err(refusal @ (Error::Forbidden(_) | Error::NotFound(_))) = &admitted {
            self.refuse_refresh(&id, refusal).await?;
        }
        let (selection, pending, number) = admitted?;
        let target = self.target(id, request)?;

        let now = WallTime::now();
        let allowance = self
            .store
            .allowance(
                caller.principal(),
                caller.account().tenant.as_ref(),
                &request.url,
            )
            .await?;
        let is_full = allowance.count >= self.settings.subscriptions_per_principal;
        if is_full && self.store.live(&target.id, now).await?.is_none() {
            return Err(self.over_cap());
        }
        let must_verify = allowance
            .verified_at
            .is_none_or(|at| now.since(at) >= VERIFICATION_LIFETIME);
        if must_verify {
            self.verify(caller, began, &request.name, &target).await?;
        }

        let is_on_demand = selection.event_type.is_on_demand();
        let holder = Holder::Subscription {
            id: &target.id,
            is_refresh: is_on_demand && self.store.live(&target.id, now).await?.is_some(),
        };
        let hold = self
            .watches
            .prepare(&selection, holder, request.resume.cursor.is_some())
            .await?;

        let _alone = self.locks.one_subscription(&target.id).await;
        if pending.is_cancelled() {
            return Err(ENDED_MEANWHILE);
        }
        let selection = self.renewed(&selection, &request.arguments)?;
        let approved = Approved {
            number,
            target,
            verified: must_verify,
        };
        let subscribed = self.grant(&selection, request, approved).await?;
        if let Some(hold) = hold
            && let Err(error) = self.watches.hold(hold).await
        {
            // A new subscription whose watches did not start would hear nothing.
            let is_new = subscribed.status.is_none();
            if let Some(stored) = self
                .store
                .live(&subscribed.id, now)
                .await?
                .filter(|_| is_new)
            {
                self.terminator
                    .end(vec![(stored.key, EndReason::Unsubscribed)])
                    .await?;
            }
            return Err(error);
        }
        Ok(subscribed)
    }

    /// Ends or pauses the subscription with this id, if there is one, because its caller may no longer subscribe.
    async fn refuse_refresh(&self, id: &str, refusal: &Error) -> Result<(), Error> {
        let live = self.store.live(id, WallTime::now()).await?;
        if let Some(Stored {
            key,
            params,
            paused,
            ..
        }) = live.filter(|it| it.params.dialect.pauses())
        {
            let by_catalog = select(
                &self.catalog(),
                &params.caller(),
                &params.name,
                &params.arguments,
            );
            match refusal {
                // Only the hook forbids. The catalog hides an event type instead.
                Error::Forbidden(_) if paused.is_none() => {
                    return Ok(self.hook_pauses.pause(vec![key]).await?);
                }
                Error::Forbidden(_) => return Ok(()),
                // The config is the cause, so the reconciler pauses the subscription, or has done so.
                _ if by_catalog.is_err() => return Ok(()),
                // The caller's own credential has lost a scope, which no config brings back.
                _ => {}
            }
        }
        self.end_by_id(id, EndReason::Revoked).await.map(drop)
    }

    /// Makes the selection for a subscribe request. A refresh is checked less strictly, so it may repeat arguments that
    /// would be refused for a new subscription, unless the config has paused it.
    async fn select_for(
        &self,
        id: &str,
        caller: &Caller,
        request: &Subscribe,
    ) -> Result<Selection, Error> {
        let selected = self
            .select(caller, &request.name, Some(&request.arguments))
            .and_then(|selection| self.within_retention(selection));
        if matches!(selected, Err(Error::InvalidParams(_)))
            && self
                .store
                .live(id, WallTime::now())
                .await?
                .is_some_and(|it| matches!(it.paused, None | Some(PauseReason::HookRefused)))
        {
            return Selection::granted(&self.catalog(), caller, &request.name, &request.arguments);
        }
        selected
    }

    /// Refuses a digest whose wait or interval is as long as retention. Its events would be removed before it was sent.
    fn within_retention(&self, selection: Selection) -> Result<Selection, Error> {
        let retention = self.settings.retention;
        match selection.timing() {
            Some(timing) if timing.wait.max(timing.interval) >= retention => {
                Err(Error::InvalidParams(format!(
                    "Invalid arguments: \"wait_seconds\", \"interval_seconds\" and the day of \"daily_at\" must be under {}, \
                     since this server keeps events for no longer",
                    retention.as_secs_f64()
                )))
            }
            _ => Ok(selection),
        }
    }

    fn target(&self, id: String, request: &Subscribe) -> Result<Target, Error> {
        let secret = request.secret.parse::<webhook::Secret>();
        let secret = secret.map_err(|problem| {
            Error::InvalidParams(format!("delivery.secret is invalid: {problem}"))
        })?;
        let invalid_url = |problem: &str| Error::InvalidParams(format!("delivery.url {problem}"));
        let callback: CallbackUrl = request
            .url
            .parse()
            .map_err(|problem: String| invalid_url(&problem))?;
        if !self.webhook_client.egress.accepts_scheme(&callback) {
            return Err(invalid_url("must use https"));
        }
        Ok(Target {
            id: id.into(),
            callback,
            dialect: request.dialect,
            secret,
            previous_secret: None,
        })
    }

    /// Rechecks a selection against the present catalog and credentials, since a reload may have come while the request
    /// was waiting.
    pub(super) fn renewed(
        &self,
        selection: &Selection,
        arguments: &Value,
    ) -> Result<Selection, Error> {
        let (catalog, caller) = (
            self.catalog(),
            selection
                .caller
                .rechecked(&*self.authenticator)
                .ok_or(Error::REVOKED)?,
        );
        let event_type = catalog.get(&selection.event_type.name);
        if caller == selection.caller
            && event_type.is_some_and(|event_type| Arc::ptr_eq(event_type, &selection.event_type))
        {
            return Ok(selection.clone());
        }
        Selection::granted(&catalog, &caller, &selection.event_type.name, arguments)
    }

    /// Stores the subscription, and starts or resumes its delivery. The caller must hold the lock on this subscription.
    async fn grant(
        &self,
        selection: &Selection,
        request: &Subscribe,
        approved: Approved,
    ) -> Result<Subscribed, Error> {
        let Approved {
            number,
            target,
            verified,
        } = approved;
        let (start, skipped) = self.locate(selection, &request.resume).await?;
        let now = WallTime::now();
        let params = self
            .params(&selection.caller, request, &target, now)
            .await?;
        let grant = Grant {
            request: number,
            params,
            start,
            verified,
        };
        let saved = |stored: &Stored, queue| {
            Change::Saved(Saved {
                stored: stored.clone(),
                queue,
            })
        };
        match self
            .store
            .grant(grant, self.settings.subscriptions_per_principal, now)
            .await?
        {
            Granted::OverCap => Err(self.over_cap()),
            Granted::Refreshed(stored) => {
                self.peers.carry(&saved(&stored, None), &self.catalog());
                self.refreshed(selection, stored).await
            }
            // Answer as if this request had been stored first, and the later request had then replaced its parameters.
            Granted::Superseded => {
                let stored = self
                    .store
                    .live(&target.id, now)
                    .await?
                    .ok_or(ENDED_MEANWHILE)?;
                self.refreshed(selection, stored).await
            }
            Granted::Started { stored, replaced } => {
                self.terminator.stop_delivering(replaced.as_slice());
                self.peers.carry(
                    &saved(&stored, Some(QueueRecord::starting_after(start))),
                    &self.catalog(),
                );
                let (principal, origin) = (selection.caller.principal(), &target.callback.origin);
                tracing::info!(subscription = %target.id, ?principal, name = %request.name, %origin, "a subscription began");
                Ok(Subscribed::new(
                    stored.params,
                    self.cursor(selection, start),
                    skipped,
                    None,
                ))
            }
        }
    }

    async fn params(
        &self,
        caller: &Caller,
        request: &Subscribe,
        target: &Target,
        now: WallTime,
    ) -> Result<SubscriptionParams, Error> {
        let live = self.store.live(&target.id, now).await?;
        // Such a subscription's arguments are valid, but its filter cannot match. Only a change of config resumes it.
        if live
            .as_ref()
            .is_some_and(|it| it.paused == Some(PauseReason::PayloadSchemaChanged))
        {
            return Err(Error::SchemaChanged("payloadSchema"));
        }
        let previous_secret = match live.and_then(|live| Target::unseal(&live.params, &self.keys)) {
            Some(live) if live.secret == target.secret => {
                let previous = live.previous_secret.map(|boxed| *boxed);
                previous.filter(|&(_, until)| now < until)
            }
            Some(live) => Some((live.secret, now + self.settings.rotation_grace)),
            None => None,
        };
        let limits = [self.settings.lifetime(request.ttl), caller.max_ttl()];
        let lifetime = limits.into_iter().flatten().min();
        Ok(SubscriptionParams {
            id: target.id.to_string(),
            principal: caller.principal().into(),
            tenant: caller.account().tenant.clone(),
            scopes: caller.scopes().into(),
            credential: caller.credential().into(),
            name: request.name.clone(),
            arguments: json::canonical(&request.arguments),
            url: request.url.clone(),
            dialect: request.dialect,
            secret: self.keys.seal(&target.id, &target.secret),
            previous_secret: previous_secret
                .map(|(secret, until)| (self.keys.seal(&target.id, &secret), until)),
            expires_at: lifetime.map(|lifetime| now + lifetime),
        })
    }

    async fn refreshed(&self, selection: &Selection, stored: Stored) -> Result<Subscribed, Error> {
        let mut status = self
            .peers
            .refresh(&stored)
            .await?
            .ok_or(Error::Unavailable("The subscription"))?;
        if status.health.delivered_at.is_none() {
            status.health.delivered_at = self.store.last_delivery(stored.key).await?;
        }
        Ok(Subscribed::new(
            stored.params,
            self.cursor(selection, status.watermark),
            status.truncated,
            Some(status),
        ))
    }

    /// Ends the subscription with this id, and cancels pending requests for it. Returns true if there was either.
    async fn end_by_id(&self, id: &str, end_reason: EndReason) -> Result<bool, Error> {
        let cancelled_elsewhere =
            end_reason == EndReason::Unsubscribed && self.peers.cancel_elsewhere(id).await?;
        let _alone = self.locks.one_subscription(id).await;
        let cancelled_here = !self
            .locks
            .cancel(|pending, _| pending == Some(id))
            .is_empty();
        let Some(live) = self.store.live(id, WallTime::now()).await? else {
            return Ok(cancelled_here || cancelled_elsewhere);
        };
        self.terminator.end(vec![(live.key, end_reason)]).await?;
        Ok(true)
    }

    fn over_cap(&self) -> Error {
        Error::Exhausted {
            limit: "subscriptions",
            max: self.settings.subscriptions_per_principal,
            retry_after: None,
        }
    }
}

/// Derives a subscription's id. Stored subscriptions are found by this id, so the derivation must never change.
fn subscription_id(caller: &Caller, url: &str, name: &str, arguments: &Value) -> String {
    let arguments = json::canonical(arguments);
    let mut parts = vec![caller.principal(), url, name, &arguments];
    parts.extend(caller.tenant());
    format!("sub_{}", crypto::derived_id(&parts))
}
