//! The config's event types.

use mcp_events::{Access, Catalog, EventType};
use mcp_events_sources::Source;
use mcp_events_util::exit::Result;

use super::document::Document;
use super::file;
use super::programs::UpstreamConfig;
use super::values::Tenant;

/// What a `tenant` key says.
pub(super) enum TenantKey {
    Absent,
    Shared,
    /// A payload field for an event type, and a tenant for a source.
    Named(String),
}

impl Document {
    pub(super) fn catalog(
        &self,
        events: Vec<file::Event>,
        entries: Vec<file::Source>,
        auth: &file::Auth,
        upstream: Option<&UpstreamConfig>,
    ) -> Result<(Catalog, Vec<Source>)> {
        // Each event type is paired with the key of the table that it comes from, for error messages.
        let (mut event_types, mut sources) = (Vec::new(), Vec::<Source>::new());
        for (index, event) in events.into_iter().enumerate() {
            let key = format!("events.{index}");
            let access = self.access(&key, event.access, event.resource.clone(), auth)?;
            let advice =
                r#"tenant = "org_id" with the payload field that names each event's tenant"#;
            let tenant = self.tenant(&key, &event.name, event.tenant.as_ref(), auth, advice)?;
            let event_type = self.event_type(&key, event, access)?;
            let event_type = match tenant {
                TenantKey::Absent => event_type,
                TenantKey::Shared => event_type.shared(),
                TenantKey::Named(field) => event_type.tenant(field),
            };
            event_types.push((key, event_type));
        }
        for (index, entry) in entries.into_iter().enumerate() {
            if sources.iter().any(|source| source.name == entry.name) {
                return Err(self.wrong(
                    &format!("sources.{index}.name"),
                    "is used twice; give each source a name of its own",
                ));
            }
            let (source, brought) =
                self.source(&format!("sources.{index}"), entry, auth, upstream)?;
            sources.push(source);
            event_types.extend(brought);
        }
        let (keys, event_types): (Vec<_>, Vec<_>) = event_types.into_iter().unzip();
        let catalog = Catalog::new(event_types)
            .map_err(|error| self.error(&format!("{}.{}", keys[error.index], error.part), error))?;
        Ok((catalog, sources))
    }

    fn event_type(&self, key: &str, event: file::Event, access: Access) -> Result<EventType> {
        let mut event_type = EventType::new(event.name, access)
            .description(event.description)
            .scopes(event.scopes);
        if let Some(replay) = event.replay {
            event_type = event_type.replay(replay);
        }
        if let Some(digest) = &event.digest {
            event_type = digest.apply(event_type);
        }
        if let Some(schema) = event.input_schema {
            event_type =
                event_type.input_schema(self.schema(&format!("{key}.input_schema"), schema)?);
        }
        if let Some(schema) = event.payload_schema {
            event_type =
                event_type.payload_schema(self.schema(&format!("{key}.payload_schema"), schema)?);
        }
        Ok(event
            .filters
            .into_iter()
            .fold(event_type, |event_type, (argument, filter)| {
                event_type.filter(argument, filter)
            }))
    }

    /// Reads a table's `tenant` key. `advice` goes in the error, and says how this kind of table names a tenant.
    pub(super) fn tenant(
        &self,
        table: &str,
        name: &str,
        tenant: Option<&Tenant>,
        auth: &file::Auth,
        advice: &str,
    ) -> Result<TenantKey> {
        let problem = match tenant {
            Some(Tenant::Named(name)) => return Ok(TenantKey::Named(name.to_string())),
            Some(Tenant::Flag(false)) => return Ok(TenantKey::Shared),
            None if !auth.has_tenants() => return Ok(TenantKey::Absent),
            None => format!("is required for {name}, since callers have tenants"),
            Some(Tenant::Flag(true)) => "cannot be true".into(),
        };
        Err(self.wrong(
            &format!("{table}.tenant"),
            format!("{problem}; write {advice}, or tenant = false to share it among all tenants"),
        ))
    }

    pub(super) fn access(
        &self,
        table: &str,
        access: Option<file::Access>,
        resource: Option<Vec<String>>,
        auth: &file::Auth,
    ) -> Result<Access> {
        let wrong = |name, problem| Err(self.wrong(&format!("{table}.{name}"), problem));
        match (access, resource) {
            (None, _) => wrong(
                "access",
                r#"is required; write access = "authenticated" (any signed-in caller), "audience" (the principals that each event names) or "hook" (your app decides)"#,
            ),
            (Some(file::Access::Hook), _) if auth.hook.is_none() => {
                wrong("access", "is \"hook\"; add [auth.hook] with url and secret")
            }
            (Some(file::Access::Hook), Some(resource)) => Ok(Access::Hook { resource }),
            (Some(file::Access::Hook), None) => wrong(
                "resource",
                r#"is required with hook access; name the payload fields that say what an event is about, such as resource = ["document_id"]"#,
            ),
            (Some(_), Some(_)) => wrong(
                "resource",
                "is used only with access = \"hook\"; remove it, or change access",
            ),
            (Some(file::Access::Authenticated), None) => Ok(Access::Authenticated),
            (Some(file::Access::Audience), None) => Ok(Access::Audience),
        }
    }
}
