//! The config's sources, and the event types that they bring.

use mcp_events::EventType;
use mcp_events::webhook::Secret;

use super::document::Document;
use super::file;
use crate::exit::Result;
use crate::source::{Mappings, Provider, Source};

impl Document {
    /// `key` names the source's table. Each event type comes with the key that an error about it points to.
    pub(super) fn source(
        &self,
        key: &str,
        entry: file::Source,
        has_hook: bool,
    ) -> Result<(Source, Vec<(String, EventType)>)> {
        let file::Source {
            name,
            provider,
            secret,
            access,
            scopes,
            resource,
            audience,
            fields,
            filters,
            events,
        } = entry;
        let wrong = |part: &str, problem: &str| self.wrong(&format!("{key}.{part}"), problem);
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            return Err(wrong(
                "name",
                "goes in a URL, so write only letters, digits, _ and -",
            ));
        }
        if access == Some(file::Access::Audience) && audience.is_none() {
            return Err(wrong(
                "audience",
                r#"is required with audience access; name the principals, as in audience = ["alice"]"#,
            ));
        }
        let access = self.access(key, access, resource, has_hook)?;
        let secret = self.secret(&format!("{key}.secret"), &secret)?;
        if let (Provider::StandardWebhooks, Err(problem)) = (provider, secret.parse::<Secret>()) {
            return Err(wrong("secret", &format!("is invalid: {problem}")));
        }

        // The user's own come first, and replace a built-in one of the same name.
        let (own, built_in) = (
            Mappings {
                setup: Vec::new(),
                fields,
                filters,
                events,
            },
            provider.catalog(),
        );
        let kept = built_in
            .events
            .iter()
            .filter(|mapping| own.events.iter().all(|it| it.name != mapping.name));
        let (mut mappings, mut event_types) = (Vec::new(), Vec::new());
        for (index, mut mapping) in own.events.iter().chain(kept).cloned().enumerate() {
            if index >= own.events.len() {
                own.replace_filters_of(&mut mapping);
            }
            own.share_with(&mut mapping);
            built_in.share_with(&mut mapping);
            let key = if index < own.events.len() {
                format!("{key}.events.{index}")
            } else {
                key.to_owned()
            };
            let event_type = mapping.event_type(&name, access.clone());
            let event_type = event_type.map_err(|problem| {
                self.error(&key, format!("{name}.{} {problem}", mapping.name))
            })?;
            event_types.push((key, event_type.scopes(&scopes)));
            mappings.push(mapping);
        }
        if mappings.is_empty() {
            return Err(wrong(
                "events",
                "is empty, and this provider has no catalog; add [[sources.events]] with a name and fields",
            ));
        }
        Ok((
            Source {
                name,
                provider,
                secret,
                audience,
                mappings,
            },
            event_types,
        ))
    }
}
