//! Refuses an operator's request that names no tenant and could mean several.
//!
//! Principals and event ids are unique only within a tenant: two tenants may each have an `alice` and a `ticket-1`.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::Engine;
use crate::error::OperationError;
use crate::protocol::{Mode, Tenant, safe_event_id};
use crate::routing::{Consumer, ConsumerQuery};
use crate::store::{EventQuery, StoreError};

/// The most tenants that a refusal names.
const MAX_NAMED: usize = 20;
/// The most events with one id that are looked at.
const MAX_EVENTS: usize = 250;

/// The end of the error message, which tells the operator how to make the request unambiguous.
pub(super) const SAY_WHICH: &str = "say which, with tenant";
pub(super) const SAY_WHICH_OR_ALL: &str =
    "say which, with tenant, or ask for all with allTenants (--all-tenants)";

pub(super) fn at_most_one(
    tenants: &BTreeSet<impl Deref<Target = str>>,
    what: &str,
    advice: &str,
) -> Result<(), OperationError> {
    if tenants.len() <= 1 {
        return Ok(());
    }
    let named = Vec::from_iter(tenants.iter().take(MAX_NAMED).map(Deref::deref)).join(", ");
    let more = if tenants.len() > MAX_NAMED {
        " and more"
    } else {
        ""
    };
    Err(OperationError::Invalid(format!(
        "several tenants have that {what}: {named}{more}; {advice}"
    )))
}

impl Engine {
    /// Returns the tenants in which a principal has a subscription, a stream or a poller. Those that have ended count
    /// only if `with_ended` is true.
    pub(super) async fn tenants_of_principal(
        &self,
        principal: &str,
        with_ended: bool,
    ) -> Result<BTreeSet<Tenant>, StoreError> {
        let tenants = self.tenants_or_none(principal, with_ended).await?;
        Ok(tenants.into_iter().flatten().collect())
    }

    async fn tenants_or_none(
        &self,
        principal: &str,
        with_ended: bool,
    ) -> Result<Vec<Option<Tenant>>, StoreError> {
        let mut tenants = self.store.tenants_of(principal, with_ended).await?;
        let consumers = self.peers.consumers(ConsumerQuery {
            principal: Some(principal.into()),
            ..ConsumerQuery::default()
        });
        // A revocation reaches every poller that is remembered, so each counts until it has been revoked.
        let counts = |it: &Consumer| {
            with_ended || it.open_streams > 0 || (it.mode == Mode::Poll && it.revoked_at.is_none())
        };
        tenants.extend(
            consumers
                .await?
                .into_iter()
                .filter(counts)
                .map(|it| it.tenant),
        );
        Ok(tenants)
    }

    /// Returns the tenants that have an event with this id.
    pub(super) async fn tenants_of_event(
        &self,
        name: Option<&str>,
        id: &str,
    ) -> Result<BTreeSet<Tenant>, StoreError> {
        let sought = EventQuery {
            id: safe_event_id(id.into()),
            name: name.map(Into::into),
            tenant: None,
            limit: MAX_EVENTS,
        };
        let (found, catalog) = (self.store.with_id(sought).await?, self.catalog());
        Ok(found
            .iter()
            .filter_map(|it| catalog.tenant_of(&it.event))
            .collect())
    }

    /// Fails if the principal's name belongs to more than one caller, because a redacted explanation is shown to a
    /// single caller. The principal with no tenant counts as a caller of its own.
    pub(super) async fn check_one_caller(&self, principal: &str) -> Result<(), OperationError> {
        let tenants = self.tenants_or_none(principal, true).await?.into_iter();
        let tenants = tenants.map(|tenant| tenant.map_or_else(|| "(none)".into(), String::from));
        at_most_one(&tenants.collect(), "principal", SAY_WHICH)
    }
}
