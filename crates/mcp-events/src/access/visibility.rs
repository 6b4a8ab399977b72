//! The visibility rule, which decides whether a caller may see an event.
//!
//! Webhooks, polls, streams, replay and the read tools all go through [`Guard::judge`]. A digest has many events, so it
//! calls the two halves of that method separately: [`left_to_hook`] and [`Guard::judge_resource`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::answers::{Answers, Question, Requester};
use super::{Authenticator, Authorizer, Caller, Outage};
use crate::catalog::{Access, Catalog, CompiledType, Conditions, Tenancy, Timing, Validation};
use crate::crypto;
use crate::metrics::HookMetrics;
use crate::protocol::{Error, Event, Missing, Mode, json};

/// The longest canonical text of a subscription's arguments, in bytes.
const MAX_ARGUMENTS: usize = 8192;

/// The events of one type that one caller has asked for. A selection can be made only if the caller's scopes and tenant
/// let it list that type.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) caller: Caller,
    pub(crate) event_type: Arc<CompiledType>,
    /// The arguments, as canonical JSON. `None` when a read tool asks about the whole type.
    pub(crate) arguments: Option<Box<str>>,
    pub(crate) conditions: Conditions,
}

impl Selection {
    /// Makes the selection for a request, and validates its arguments. An event type that is hidden from the caller
    /// gives the same error as a type that does not exist.
    pub(crate) fn new(
        catalog: &Catalog,
        caller: &Caller,
        name: &str,
        arguments: Option<&Value>,
    ) -> Result<Self, Error> {
        Self::with_validation(catalog, caller, name, arguments, Validation::Request)
    }

    /// Makes the selection for a subscription that has already been granted, whose arguments need only fit the schema.
    pub(crate) fn granted(
        catalog: &Catalog,
        caller: &Caller,
        name: &str,
        arguments: &Value,
    ) -> Result<Self, Error> {
        Self::with_validation(catalog, caller, name, Some(arguments), Validation::Granted)
    }

    fn with_validation(
        catalog: &Catalog,
        caller: &Caller,
        name: &str,
        arguments: Option<&Value>,
        validation: Validation,
    ) -> Result<Self, Error> {
        let event_type = catalog
            .get(name)
            .filter(|event_type| caller.is_listed(event_type));
        let event_type = event_type.ok_or(Error::NotFound(Missing::Event))?.clone();
        let text = arguments.map(json::canonical);
        if text.as_ref().is_some_and(|text| text.len() > MAX_ARGUMENTS) {
            return Err(Error::InvalidParams(format!(
                "The arguments are over {MAX_ARGUMENTS} bytes"
            )));
        }
        let conditions = arguments
            .map(|arguments| event_type.conditions(arguments, validation))
            .transpose()?
            .unwrap_or_default();
        let mut selection = Self {
            caller: caller.clone(),
            event_type,
            arguments: text.map(Into::into),
            conditions,
        };
        if let watches @ [_, ..] = &selection.watches()[..] {
            let ids = watches.iter().map(|(id, _)| id.clone());
            selection.conditions = selection.conditions.of_watches(ids);
        }
        Ok(selection)
    }

    /// Returns the id and the arguments of each watch that the selection asks for.
    pub(crate) fn watches(&self) -> Vec<(String, Value)> {
        match self
            .arguments
            .as_ref()
            .filter(|_| self.event_type.is_on_demand())
        {
            Some(arguments) => {
                Self::watches_of(&self.caller, &self.event_type, &json::parse(arguments))
            }
            None => Vec::new(),
        }
    }

    pub(crate) fn watches_of(
        caller: &Caller,
        event_type: &CompiledType,
        arguments: &Value,
    ) -> Vec<(String, Value)> {
        let (principal, tenant) = (caller.principal(), caller.tenant().unwrap_or_default());
        let with_id = |arguments: Value| {
            let parts = [
                principal,
                tenant,
                event_type.published_name(),
                &json::canonical(&arguments),
            ];
            (crypto::derived_id(&parts), arguments)
        };
        let watches = event_type.watches_in(arguments);
        let distinct = BTreeMap::from_iter(watches.into_iter().map(with_id));
        distinct.into_iter().collect()
    }

    /// Returns the selection of every event of this type that the caller may see.
    pub(crate) fn unfiltered(&self) -> Self {
        Self {
            arguments: None,
            conditions: Conditions::default(),
            ..self.clone()
        }
    }

    /// Returns the id under which an operator sees this caller's streams or polls of this selection.
    pub(crate) fn consumer_id(&self, mode: Mode) -> String {
        let (principal, tenant) = (
            self.caller.principal(),
            self.caller.tenant().unwrap_or_default(),
        );
        let hash = crypto::derived_id(&[
            principal,
            tenant,
            &self.event_type.name,
            self.arguments_text(),
        ]);
        format!("{}_{hash}", json::word(mode))
    }

    pub(crate) fn arguments_text(&self) -> &str {
        self.arguments.as_deref().unwrap_or("{}")
    }

    /// Returns the digest timing that the arguments ask for. `None` unless the selection is of a digest.
    pub(crate) fn timing(&self) -> Option<Timing> {
        if !self.event_type.is_digest() {
            return None;
        }
        Timing::of(&json::parse(self.arguments_text())).ok()
    }

    /// Applies the part of the visibility rule that needs no IO: type, tenant, audience and filters.
    pub(crate) fn matches(&self, event: &Event, payload: &Value) -> bool {
        let addressed = match &event.audience {
            Some(audience) => audience
                .iter()
                .any(|principal| principal == self.caller.principal()),
            // If the type needs an audience, this event was published before it did. Nobody may see such an event.
            None => self.event_type.access != Access::Audience && !self.event_type.is_on_demand(),
        };
        addressed
            && event.name == self.event_type.published_name()
            && self.is_of_tenant(event, payload)
            && self.conditions.hold_for(payload)
    }

    /// Whether the caller's tenant may see the event.
    ///
    /// An event keeps the tenant that it was published in, even if its type changes later. An event that was published
    /// before its type had tenants has none, so it is judged by its payload alone.
    pub(crate) fn is_of_tenant(&self, event: &Event, payload: &Value) -> bool {
        let own = self.caller.tenant();
        let is_named = || own.is_some() && self.event_type.tenant_in(payload).as_deref() == own;
        !self.is_foreign(event) && (self.event_type.tenant.is_none() || is_named())
    }

    /// Whether the event was published in a tenant other than the caller's. This check does not need the payload.
    pub(crate) fn is_foreign(&self, event: &Event) -> bool {
        // An on-demand event with no tenant is for a principal that has none, and not for its namesakes in tenants.
        let has_owner = event.tenant.is_some() || self.event_type.is_on_demand();
        has_owner && event.tenant.as_deref() != self.caller.tenant()
    }
}

impl Caller {
    pub(crate) fn is_listed(&self, event_type: &CompiledType) -> bool {
        let has_scopes = event_type
            .scopes
            .iter()
            .all(|scope| self.scopes().contains(scope));
        let has_tenant = match (&event_type.tenant, self.tenant()) {
            (None, own) => event_type.is_shared || own.is_none(),
            (Some(Tenancy::Field(_)), own) => own.is_some(),
            (Some(Tenancy::Only { tenant }), own) => own == Some(tenant),
        };
        has_scopes && has_tenant
    }

    /// Whether this caller matches a principal and a tenant that an operator has named. `None` matches all.
    pub(crate) fn is_among(&self, principal: Option<&str>, tenant: Option<&str>) -> bool {
        principal.is_none_or(|principal| principal == self.principal())
            && tenant.is_none_or(|tenant| Some(tenant) == self.tenant())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Visible,
    /// Skip this event.
    Hidden,
    /// The selection itself is no longer allowed.
    Revoked,
}

impl Verdict {
    fn of(is_visible: bool) -> Self {
        if is_visible {
            Self::Visible
        } else {
            Self::Hidden
        }
    }
}

pub(crate) struct Guard {
    answers: Option<Answers>,
}

impl Guard {
    pub(crate) fn new(
        authorizer: Option<Arc<dyn Authorizer>>,
        cache: Duration,
        metrics: HookMetrics,
    ) -> Self {
        Self {
            answers: authorizer.map(|authorizer| Answers::new(authorizer, cache, metrics)),
        }
    }

    /// Decides whether an event may reach a caller now, asking the hook if necessary. The future is safe to cancel.
    pub(crate) async fn judge(
        &self,
        selection: &Selection,
        event: &Event,
        requester: Requester,
    ) -> Result<Verdict, Outage> {
        if selection.is_foreign(event) {
            return Ok(Verdict::Hidden);
        }
        let resource = match left_to_hook(selection, event, &event.payload()) {
            ControlFlow::Break(verdict) => return Ok(verdict),
            ControlFlow::Continue(resource) => resource,
        };
        self.judge_resource(selection, &resource, requester).await
    }

    /// Asks the hook about an event for which [`left_to_hook`] returned a resource. The future is safe to cancel.
    pub(crate) async fn judge_resource(
        &self,
        selection: &Selection,
        resource: &str,
        requester: Requester,
    ) -> Result<Verdict, Outage> {
        if !self.allows(selection, requester).await? {
            return Ok(Verdict::Revoked);
        }
        Ok(Verdict::of(
            self.ask(selection, Question::See(resource), requester)
                .await?,
        ))
    }

    /// Returns what [`judge`](Self::judge) would return, or `None` if that needs a new question to the hook.
    ///
    /// Pass `is_matched` if the event is already known to match this very selection. That can save parsing the payload
    /// again.
    pub(crate) fn known_verdict(
        &self,
        selection: &Selection,
        event: &Event,
        is_matched: bool,
    ) -> Option<Verdict> {
        if is_matched && !matches!(selection.event_type.access, Access::Hook { .. }) {
            return Some(Verdict::of(!event.is_erased()));
        }
        let resource = match left_to_hook(selection, event, &event.payload()) {
            ControlFlow::Break(verdict) => return Some(verdict),
            ControlFlow::Continue(resource) => resource,
        };
        let answers = self.answers.as_ref()?;
        if !answers.known(
            selection,
            Question::Subscribe(selection.arguments.as_deref()?),
        )? {
            return Some(Verdict::Revoked);
        }
        answers
            .known(selection, Question::See(&resource))
            .map(Verdict::of)
    }

    /// Checks that the hook allows a new request's arguments. A cached answer is not used.
    pub(crate) async fn admit(&self, selection: &Selection) -> Result<(), Error> {
        if self.allows(selection, Requester::Applicant).await? {
            Ok(())
        } else {
            Err(Error::Forbidden(
                "these arguments are not allowed for this caller",
            ))
        }
    }

    pub(crate) async fn still_allows(&self, selection: &Selection) -> Result<bool, Outage> {
        self.allows(selection, Requester::Reader).await
    }

    /// Invalidates the hook's cached answers about a principal, or about every principal if `None`.
    pub(crate) fn forget(&self, principal: Option<&str>) {
        if let Some(answers) = &self.answers {
            answers.forget(principal);
        }
    }

    /// Fails if the catalog has an event type whose visibility cannot be decided. That is a type that needs a hook when
    /// there is none, or a type that has no tenant and is not shared when callers have tenants.
    pub(crate) fn can_decide(
        &self,
        catalog: &Catalog,
        authenticator: &dyn Authenticator,
    ) -> Result<(), String> {
        let has_tenants = authenticator.has_tenants();
        for event_type in catalog.iter() {
            let problem = if matches!(event_type.access, Access::Hook { .. })
                && self.answers.is_none()
            {
                "has hook access, and the server was started without a hook"
            } else if has_tenants && event_type.tenant.is_none() && !event_type.is_shared {
                "must say whose it is, since callers have tenants; give it a tenant, or call it shared"
            } else {
                continue;
            };
            return Err(format!("{} {problem}", event_type.name));
        }
        Ok(())
    }

    async fn allows(&self, selection: &Selection, requester: Requester) -> Result<bool, Outage> {
        match (&selection.event_type.access, &selection.arguments) {
            (Access::Hook { .. }, Some(arguments)) => {
                self.ask(selection, Question::Subscribe(arguments), requester)
                    .await
            }
            _ => Ok(true),
        }
    }

    async fn ask(
        &self,
        selection: &Selection,
        question: Question<'_>,
        requester: Requester,
    ) -> Result<bool, Outage> {
        let answers = self
            .answers
            .as_ref()
            .ok_or_else(|| Outage::new("there is no authorizer"))?;
        answers.ask(selection, question, requester).await
    }
}

/// Applies the part of the visibility rule that comes before the hook. Returns `Break` with the verdict if the hook is
/// not needed, and otherwise `Continue` with the resource to ask the hook about, as canonical JSON.
pub(crate) fn left_to_hook(
    selection: &Selection,
    event: &Event,
    payload: &Value,
) -> ControlFlow<Verdict, String> {
    if !selection.matches(event, payload) {
        return ControlFlow::Break(Verdict::Hidden);
    }
    let Access::Hook { resource } = &selection.event_type.access else {
        return ControlFlow::Break(Verdict::Visible);
    };
    ControlFlow::Continue(json::canonical(
        &resource
            .iter()
            .map(|field| (field, payload[field].clone()))
            .collect(),
    ))
}

impl From<Outage> for Error {
    fn from(_: Outage) -> Self {
        Self::Unavailable("The authorization service")
    }
}
