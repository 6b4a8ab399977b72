//! An event type as an operator is shown it, and whether a change shows it to more callers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::{Access, CompiledType, Tenancy};

/// An event type that is in force.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventType {
    /// Its name.
    pub name: String,
    /// What it means.
    pub description: String,
    /// `authenticated`, `audience` or `hook`.
    pub access: String,
    /// What a caller needs to see it.
    pub scopes: Vec<String>,
    /// Whether clients get cursors.
    pub replay: bool,
    /// The JSON Schema of a subscription's arguments.
    pub input_schema: Value,
    /// The JSON Schema of an event's data.
    pub payload_schema: Value,
    /// For a digest, the event type that it sums up. Only that one can be published.
    pub digest_of: Option<String>,
    /// The payload field that names each event's tenant.
    pub tenant: Option<String>,
    /// The one tenant that the event type and all its events belong to.
    pub only_tenant: Option<String>,
    /// With hook access, the payload fields that the hook is asked about.
    #[serde(default)]
    pub resource: Vec<String>,
    /// Whether its events are made for each subscriber, from that subscriber's arguments.
    #[serde(default)]
    pub on_demand: bool,
}

impl EventType {
    pub(crate) fn of(event_type: &CompiledType) -> Self {
        let (access, resource) = match &event_type.access {
            Access::Authenticated => ("authenticated", Vec::new()),
            Access::Audience => ("audience", Vec::new()),
            Access::Hook { resource } => ("hook", resource.clone()),
        };
        Self {
            name: event_type.name.clone(),
            description: event_type.description.clone(),
            access: access.into(),
            scopes: event_type.scopes.clone(),
            replay: event_type.replay,
            input_schema: event_type.input_schema.clone(),
            payload_schema: event_type.payload_schema.clone(),
            digest_of: event_type
                .is_digest()
                .then(|| event_type.published_name().to_owned()),
            tenant: event_type.tenant_field().cloned(),
            only_tenant: match &event_type.tenant {
                Some(Tenancy::Only { tenant }) => Some(tenant.clone()),
                Some(Tenancy::Field(_)) | None => None,
            },
            resource,
            on_demand: event_type.is_on_demand(),
        }
    }

    /// A sentence for each way in which `new` could show an event to a caller whom this type does not show it to.
    pub(crate) fn widenings(&self, new: &Self) -> Vec<String> {
        let mut found = Vec::new();
        if let Some(was) = self.owner().filter(|was| Some(was) != new.owner().as_ref()) {
            let is = new.owner().unwrap_or_else(|| "every tenant".into());
            found.push(format!(
                "Its events belong to {was}, and would belong to {is}."
            ));
        }
        if self.access != "authenticated" && self.access != new.access {
            let (was, is) = (&self.access, &new.access);
            found.push(format!("Its access is {was:?}, and would be {is:?}."));
        } else if let Some(field) = self.resource.iter().find(|it| !new.resource.contains(it)) {
            found.push(format!(
                "The hook would no longer be asked about {field:?}."
            ));
        }
        if let Some(scope) = self.scopes.iter().find(|it| !new.scopes.contains(it)) {
            found.push(format!("It would no longer need the scope {scope:?}."));
        }
        found
    }

    fn owner(&self) -> Option<String> {
        let by_field = self
            .tenant
            .as_ref()
            .map(|it| format!("the tenant that data.{it} names"));
        by_field.or_else(|| Some(format!("the tenant {:?}", self.only_tenant.as_ref()?)))
    }
}
