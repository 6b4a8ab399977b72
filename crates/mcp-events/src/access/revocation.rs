//! Which of a principal's or a tenant's subscriptions, streams and pollers are to end.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Caller, Selection};
use crate::catalog::{CompiledType, DIGEST_SUFFIX, items};
use crate::protocol::{Mode, Tenant, json};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Revocation {
    /// `None` matches every principal of the tenant.
    pub(crate) principal: Option<String>,
    /// `None` matches callers in any tenant, and callers with no tenant.
    pub(crate) tenant: Option<Tenant>,
    pub(crate) name: Option<String>,
    pub(crate) arguments: Option<Map<String, Value>>,
    /// Limits the revocation to the subscription, the streams or the poller with this id.
    pub(crate) id: Option<String>,
}

impl Revocation {
    /// Whether the revocation applies to the subscription or stream with this caller, event type and arguments.
    ///
    /// An array argument means "any of these items", so one item in common is enough. If the compiled event type is
    /// given, values are compared in the way that its filters compare them.
    pub(crate) fn covers(
        &self,
        caller: &Caller,
        name: &str,
        arguments: &str,
        event_type: Option<&CompiledType>,
    ) -> bool {
        let values = |argument: &str, value: &Value| match event_type {
            Some(event_type) => event_type.compared(argument, value),
            // The subscription is paused, and its filters may ignore case once its type is back.
            None => items(value)
                .iter()
                .map(|it| {
                    it.as_str()
                        .map_or_else(|| it.clone(), |it| it.to_lowercase().into())
                })
                .collect(),
        };
        let has = |(argument, revoked): (&String, &Value)| {
            let revoked = values(argument, revoked);
            let held = values(argument, &json::parse(arguments)[argument]);
            held.iter()
                .any(|held| revoked.iter().any(|revoked| json::same(held, revoked)))
        };
        // Revoking an event type also revokes its digest.
        let published_name = event_type.map_or(
            name.trim_end_matches(DIGEST_SUFFIX),
            CompiledType::published_name,
        );
        caller.is_among(self.principal.as_deref(), self.tenant.as_deref())
            && self
                .name
                .as_ref()
                .is_none_or(|revoked| revoked == name || revoked == published_name)
            && self.arguments.iter().flatten().all(has)
    }

    /// Whether the revocation applies to a stream, or to a pending request, with this selection.
    pub(crate) fn covers_selection(&self, selection: &Selection) -> bool {
        let Selection {
            caller, event_type, ..
        } = selection;
        let is_meant = self
            .id
            .iter()
            .all(|id| *id == selection.consumer_id(Mode::Push));
        is_meant
            && self.covers(
                caller,
                &event_type.name,
                selection.arguments_text(),
                Some(event_type),
            )
    }
}
