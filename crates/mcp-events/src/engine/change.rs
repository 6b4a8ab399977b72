//! Decides what a new catalog and new credentials do to a subscription. No IO.
//!
//! A reload acts on these verdicts, and a plan only counts the same verdicts, so the two cannot disagree.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::access::{Authenticator, Caller};
use crate::catalog::{Catalog, CompiledType, DIGEST_SUFFIX, Tenancy, change};
use crate::protocol::{Dialect, json};
use crate::report::{self, Loss};
use crate::routing::select;
use crate::store::{EndReason, PauseReason};

/// A catalog about to come into force.
pub(super) struct Incoming {
    pub(super) catalog: Arc<Catalog>,
    /// The breaking changes to payloads, by the name of the event type.
    broken: HashMap<String, Breakage>,
    /// Whether a credential that is missing has been removed. That is not so when a node falls back to its own config,
    /// which may merely be older than the credential.
    pub(super) is_deliberate: bool,
}

#[derive(Clone)]
enum Breakage {
    /// The payload schema has changed, in the way that the text describes.
    Reshaped(String),
    /// The name belonged to a digest and now belongs to a published event type, or the other way round.
    Replaced,
}

/// The facts about a subscription or a stream that decide whether it survives a change.
pub(super) struct Basis<'a> {
    pub(super) caller: &'a Caller,
    pub(super) name: &'a str,
    pub(super) arguments: &'a str,
    /// Whether a breaking change to the payload always ends it. That is so if its client can be told, and subscribe
    /// again.
    pub(super) ends_on_a_new_payload: bool,
    /// Whether an earlier change to the payload has paused it.
    pub(super) is_paused_by_payload: bool,
}

impl Incoming {
    /// Compares a catalog with the payload schemas that were in force. `old` has those schemas by event type, and has
    /// no entries for digests.
    pub(super) fn new(catalog: Arc<Catalog>, old: &HashMap<String, Value>) -> Self {
        let mut broken = HashMap::new();
        // The catalog lists each event type before its digest, so a digest can copy its type's entry in `broken`.
        for event_type in catalog.iter() {
            let breakage = match old.get(&event_type.name) {
                Some(_) if event_type.is_digest() => Some(Breakage::Replaced),
                Some(old) => {
                    change::payload_break(old, &event_type.payload_schema).map(Breakage::Reshaped)
                }
                None if event_type.is_digest() => broken.get(event_type.published_name()).cloned(),
                // A new type that is named like a digest can have subscriptions only from when the name was a digest's.
                None => event_type
                    .name
                    .ends_with(DIGEST_SUFFIX)
                    .then_some(Breakage::Replaced),
            };
            broken.extend(breakage.map(|breakage| (event_type.name.clone(), breakage)));
        }
        Self {
            catalog,
            broken,
            is_deliberate: true,
        }
    }

    pub(super) fn after(old: &Catalog, catalog: Arc<Catalog>) -> Self {
        let schema = |it: &Arc<CompiledType>| (it.name.clone(), it.payload_schema.clone());
        Self::new(catalog, &old.published().map(schema).collect())
    }

    /// Rechecks a subscription or a stream against the new catalog, and returns its caller as it is now.
    ///
    /// Fails with the end reason if the caller has lost access to the event type, or if the type's payload has changed
    /// too much. Success does not mean that the arguments still fit: use [`select`] to check that.
    pub(super) fn recheck(
        &self,
        authenticator: &dyn Authenticator,
        basis: &Basis<'_>,
    ) -> Result<Caller, EndReason> {
        let caller = basis
            .caller
            .rechecked(authenticator)
            .ok_or(EndReason::Revoked)?;
        let event_type = self
            .catalog
            .get(basis.name)
            .ok_or(EndReason::EventTypeRemoved)?;
        if !caller.is_listed(event_type) {
            return Err(EndReason::Revoked);
        }
        let breakage = self.broken.get(basis.name);
        if breakage.is_none() && !basis.is_paused_by_payload {
            return Ok(caller);
        }
        // If the input schema has changed too, that is what the subscriber is told.
        let selection = select(&self.catalog, &caller, basis.name, basis.arguments)?;
        let published = self
            .catalog
            .get(event_type.published_name())
            .unwrap_or(event_type);
        let goes_on = !matches!(breakage, Some(Breakage::Replaced))
            && !basis.ends_on_a_new_payload
            && selection
                .conditions
                .make_sense_for(&published.payload_schema);
        goes_on
            .then_some(caller)
            .ok_or(EndReason::PayloadSchemaChanged)
    }

    /// Returns the reason to pause a subscription that would otherwise end for `end_reason`, or `None` if the end is
    /// final. Call it only for a subscription whose dialect pauses.
    pub(super) fn pause_in_place_of(
        &self,
        end_reason: EndReason,
        authenticator: &dyn Authenticator,
        basis: &Basis<'_>,
    ) -> Option<PauseReason> {
        let is_removed = self.is_deliberate
            && basis.caller.rechecked(authenticator).is_none()
            && authenticator.has_removed(basis.caller);
        // Once a name has moved between a digest and an event type, nothing shows which of the two was subscribed to.
        let is_replaced = matches!(self.broken.get(basis.name), Some(Breakage::Replaced));
        PauseReason::in_place_of(end_reason).filter(|_| !is_removed && !is_replaced)
    }

    fn payload_change(&self, name: &str) -> Option<String> {
        Some(match self.broken.get(name)? {
            Breakage::Reshaped(how) => format!("In its payload, {how}."),
            Breakage::Replaced => "The name has moved between a digest and an event type.".into(),
        })
    }

    /// Returns why a subscription would end, with a sentence for the operator. `None` if it would survive.
    fn loss(
        &self,
        authenticator: &dyn Authenticator,
        basis: &Basis<'_>,
    ) -> Option<(EndReason, String)> {
        let (catalog, name) = (&self.catalog, basis.name);
        let caller = self.recheck(authenticator, basis);
        let end_reason = caller
            .and_then(|it| select(catalog, &it, name, basis.arguments))
            .err()?;
        let caller = basis.caller.rechecked(authenticator);
        let tenancy = catalog.get(name).and_then(|it| it.tenant.as_ref());
        let detail = match (end_reason, caller) {
            (EndReason::EventTypeRemoved, _) => GONE.into(),
            (EndReason::InputSchemaChanged, _) => "Their arguments no longer fit.".into(),
            (EndReason::PayloadSchemaChanged, _) => self.payload_change(name).unwrap_or_default(),
            (_, None) => {
                "Their credentials are gone, no longer allowed, or of another tenant.".into()
            }
            (_, Some(caller)) if tenancy.is_some() && caller.tenant().is_none() => {
                "It has tenants, and their callers have none.".into()
            }
            (_, Some(caller)) if matches!(tenancy, Some(Tenancy::Only { tenant }) if caller.tenant() != Some(tenant)) => {
                "It belongs to another tenant.".into()
            }
            _ => "Their callers lack a scope that it needs.".into(),
        };
        Some((end_reason, detail))
    }
}

const GONE: &str = "The event type is gone.";

impl Catalog {
    /// Predicts the effect of a reload, without changing anything.
    ///
    /// Returns which of these live subscriptions would end or be paused if this catalog replaced the event types in force, and
    /// `authenticator` [rechecked](Authenticator::recheck) their callers. The result also lists the event types that
    /// more callers could see.
    pub fn plan(
        &self,
        authenticator: &dyn Authenticator,
        in_force: &[report::EventType],
        subscriptions: &[report::Subscription],
    ) -> Vec<Loss> {
        let published = in_force.iter().filter(|it| it.digest_of.is_none());
        let old = published.map(|it| (it.name.clone(), it.payload_schema.clone()));
        let incoming = Incoming::new(Arc::new(self.clone()), &old.collect());
        let mut counts = BTreeMap::<_, usize>::new();
        for it in subscriptions {
            let caller = Caller::new(&it.principal)
                .with_tenant(it.tenant.as_deref().unwrap_or_default())
                .with_scopes(&it.scopes)
                .with_credential(&it.credential);
            let dialect = serde_json::from_value::<Dialect>(it.dialect.as_str().into()).ok();
            let basis = Basis {
                caller: &caller,
                name: &it.name,
                arguments: &json::canonical(&it.arguments),
                ends_on_a_new_payload: dialect.is_none_or(Dialect::ends_on_a_new_payload),
                is_paused_by_payload: false,
            };
            if let Some((end_reason, detail)) = incoming.loss(authenticator, &basis) {
                let is_paused = it
                    .pause_reason
                    .as_ref()
                    .is_some_and(|it| *it != json::word(PauseReason::HookRefused));
                if is_paused
                    && incoming
                        .pause_in_place_of(end_reason, authenticator, &basis)
                        .is_some()
                {
                    continue;
                }
                *counts
                    .entry((it.name.clone(), json::word(end_reason), detail))
                    .or_default() += 1;
            }
        }
        let loss = |((name, cause, detail), count)| Loss {
            name,
            cause,
            detail,
            subscriptions: Some(count),
        };
        let mut losses = Vec::from_iter(counts.into_iter().map(loss));
        losses.extend(in_force.iter().flat_map(|was| self.widenings(was)));
        losses
    }

    /// Predicts the effect of replacing `old` with this catalog, without knowing who has subscribed. Returns the kinds
    /// of subscription that could end, and the event types that more callers could see.
    pub fn plan_against(&self, old: &Catalog) -> Vec<Loss> {
        let (incoming, mut losses) = (Incoming::after(old, Arc::new(self.clone())), Vec::new());
        for was in old.iter() {
            losses.extend(self.widenings(&report::EventType::of(was)));
            let mut lose = |end_reason: EndReason, detail: String| {
                losses.push(Loss::new(&was.name, &json::word(end_reason), detail));
            };
            let Some(is) = self.get(&was.name) else {
                lose(EndReason::EventTypeRemoved, GONE.into());
                continue;
            };
            if let Some(scope) = is.scopes.iter().find(|it| !was.scopes.contains(it)) {
                lose(
                    EndReason::Revoked,
                    format!("It needs the scope {scope:?}, which callers may lack."),
                );
            }
            match (&was.tenant, &is.tenant) {
                (None, Some(Tenancy::Field(_))) => lose(
                    EndReason::Revoked,
                    "It has tenants, and callers may have none.".into(),
                ),
                (_, Some(Tenancy::Only { tenant })) if is.tenant != was.tenant => lose(
                    EndReason::Revoked,
                    format!("It belongs to {tenant:?}, and callers may be of another tenant."),
                ),
                _ => {}
            }
            if let Some(how) = change::input_break(was, is) {
                lose(
                    EndReason::InputSchemaChanged,
                    format!("In its input, {how}."),
                );
            }
            if let Some(how) = incoming.payload_change(&was.name) {
                let accounts = "That ends SEP-3415's subscriptions, and pauses ChatGPT's whose arguments no longer make sense.";
                lose(EndReason::PayloadSchemaChanged, format!("{how} {accounts}"));
            }
        }
        losses
    }

    /// Returns the ways in which this catalog lets more callers see an event type. Digests are not reported, since a
    /// digest has the same access as its event type.
    fn widenings(&self, was: &report::EventType) -> Vec<Loss> {
        let Some(is) = self.get(&was.name).filter(|_| was.digest_of.is_none()) else {
            return Vec::new();
        };
        let details = was.widenings(&report::EventType::of(is));
        let loss = |detail| Loss::new(&was.name, Loss::ACCESS_WIDENED, detail);
        details.into_iter().map(loss).collect()
    }
}
