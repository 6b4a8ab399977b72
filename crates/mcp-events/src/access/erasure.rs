//! Which events and subscriptions are to be erased. No IO.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Caller;
use crate::catalog::{DIGEST_SUFFIX, Tenancy, digest_entry_start};
use crate::protocol::{Event, Position, Tenant};

/// What to erase. It names at least a principal, a tenant or an event. Nodes send this type to each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Erasure {
    pub(crate) principal: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    /// The type and the id of a single event to erase.
    pub(crate) event: Option<(String, String)>,
    /// How each event type that has tenants names them. This gives the tenant of an event that was published before its
    /// type had tenants, and so was stored with none.
    pub(crate) tenancies: BTreeMap<String, Tenancy>,
    /// The head of the log at the time of the erasure. Events after this position are not erased.
    pub(crate) through: Position,
}

impl Erasure {
    /// Whether the event is to be replaced with a tombstone. When a principal is erased, that is so only if the event's
    /// audience lists nobody else.
    pub(crate) fn tombstones(&self, event: &Event) -> bool {
        let is_meant = match (&self.event, &self.principal) {
            (Some((name, id)), _) => (&event.name, &event.id) == (name, id),
            (None, Some(_)) => self
                .audience_left(event)
                .is_some_and(|left| left.is_empty()),
            (None, None) => true,
        };
        is_meant && self.reaches(event)
    }

    /// Returns the event's audience without the erased principal. `None` if the audience does not list that principal,
    /// or if the event is outside this erasure.
    pub(crate) fn audience_left(&self, event: &Event) -> Option<Vec<String>> {
        let (principal, audience) = self.principal.as_ref().zip(event.audience.as_ref())?;
        if !audience.contains(principal) || !self.reaches(event) {
            return None;
        }
        Some(Vec::from_iter(
            audience.iter().filter(|it| *it != principal).cloned(),
        ))
    }

    /// Whether an in-memory copy of an event or a digest holds erased data, and so must not be used.
    pub(crate) fn invalidates(&self, copy: &Event) -> bool {
        let Some(published_name) = copy.name.strip_suffix(DIGEST_SUFFIX) else {
            return self.tombstones(copy);
        };
        let is_meant = match &self.event {
            Some((name, id)) => {
                name == published_name && copy.data.contains(&digest_entry_start(id))
            }
            None => self.principal.is_none(),
        };
        // A digest from before its type had tenants may list the events of any tenant.
        let is_mixed = copy.tenant.is_none() && self.tenancies.contains_key(published_name);
        let is_of_tenant = self.tenant.is_none() || self.tenant == copy.tenant || is_mixed;
        (is_meant && is_of_tenant && copy.position <= self.through) || self.tombstones(copy)
    }

    /// Whether the erasure deletes this caller's subscriptions.
    pub(crate) fn removes(&self, caller: &Caller) -> bool {
        self.event.is_none() && caller.is_among(self.principal.as_deref(), self.tenant.as_deref())
    }

    fn reaches(&self, event: &Event) -> bool {
        if event.position > self.through || event.is_erased() {
            return false;
        }
        let by_its_type = || self.tenancies.get(&event.name)?.of_text(&event.data);
        self.tenant.is_none() || event.tenant.clone().or_else(by_its_type) == self.tenant
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn erasure(principal: Option<&str>, tenant: Option<&str>) -> Erasure {
        Erasure {
            principal: principal.map(Into::into),
            tenant: tenant.and_then(Tenant::new),
            tenancies: [("t".into(), Tenancy::Field("org".into()))].into(),
            through: Position(10),
            ..Erasure::default()
        }
    }

    #[test]
    fn a_tenants_older_events_go_too_and_its_later_ones_stay() {
        let of_seven = erasure(None, Some("7"));
        let older = |position, name| Event::example(position, name, &json!({ "org": 7 }));
        assert!(of_seven.tombstones(&older(10, "t")));
        assert!(!of_seven.tombstones(&older(11, "t")) && !of_seven.tombstones(&older(1, "shared")));
        let of_another = Event {
            tenant: Tenant::new("8"),
            ..older(1, "t")
        };
        assert!(!of_seven.tombstones(&of_another));
    }

    #[test]
    fn an_event_goes_with_a_principal_only_if_nobody_else_may_see_it() {
        let to = |audience: Option<&[&str]>| Event {
            audience: audience.map(|it| it.iter().map(|&it| it.into()).collect()),
            ..Event::example(1, "t", &json!({}))
        };
        let of_ann = erasure(Some("ann"), None);
        assert!(of_ann.tombstones(&to(Some(&["ann", "ann"]))));
        for others in [None, Some(&[][..]), Some(&["ann", "bo"]), Some(&["bo"])] {
            assert!(!of_ann.tombstones(&to(others)), "{others:?}");
        }
        assert_eq!(
            of_ann.audience_left(&to(Some(&["ann", "bo"]))),
            Some(vec!["bo".into()])
        );
    }
}
