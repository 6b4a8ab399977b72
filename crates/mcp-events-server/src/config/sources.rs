//! The config's sources, and the event types that they bring.

use std::path::Path;

use mcp_events::EventType;
use mcp_events_sources::{ConfigError, Owner, Source, SourceConfig};
use mcp_events_util::exit::{Failure, Result};

use super::document::Document;
use super::events::TenantKey;
use super::file;
use super::programs::UpstreamConfig;
use super::values::Secrets;

/// Returns the secret of a source, or the first if it has several. No other key's variable or file has to exist.
pub fn source_secret(path: &Path, name: &str) -> Result<String> {
    let document = Document::read(path)?;
    let sources = document.parse::<file::File>()?.sources;
    let Some(index) = sources.iter().position(|it| it.name == name) else {
        let names = Vec::from_iter(sources.iter().map(|it| &it.name));
        return Err(Failure::usage(format!(
            "there is no source {name:?}; the config has {names:?}"
        )));
    };
    let key = format!("sources.{index}.secret");
    let secrets = sources[index]
        .secret
        .as_ref()
        .map(|it| document.secrets(&key, it));
    let secret = secrets.transpose()?.into_iter().flatten().next();
    let problem = match sources[index].connections {
        true => "has no secret of its own; each connection's is shown once, when it is made",
        false => "has no secret",
    };
    secret.ok_or_else(|| Failure::usage(format!("the source {name} {problem}")))
}

impl Document {
    /// Builds the source whose table is at `key`. Also returns its event types, each with the key that an error about
    /// it should point to.
    pub(super) fn source(
        &self,
        key: &str,
        entry: file::Source,
        auth: &file::Auth,
        upstream: Option<&UpstreamConfig>,
    ) -> Result<(Source, Vec<(String, EventType)>)> {
        let access = self.access(key, entry.access, entry.resource, auth)?;
        let advice = r#"tenant = "acme" with the tenant that it belongs to"#;
        let own_types = entry.events.len();
        let mut config = SourceConfig::new(&entry.name, entry.provider, access);
        let tenant = match &entry.tenant {
            None if entry.connections => TenantKey::Absent,
            tenant => self.tenant(key, &entry.name, tenant.as_ref(), auth, advice)?,
        };
        config.tenant = match tenant {
            TenantKey::Absent => Owner::Unstated,
            TenantKey::Shared => Owner::Shared,
            TenantKey::Named(tenant) => Owner::Tenant(tenant),
        };
        config.scopes = entry.scopes;
        config.audience = entry.audience;
        config.strangers = entry.strangers;
        config.trusted = entry.trusted;
        config.include_private = entry.include_private;
        config.omit = entry.omit;
        config.signature = entry.signature;
        config.items = entry.items;
        config.id = entry.id;
        config.kind = entry.kind;
        let expect = entry
            .expect
            .map(|it| self.expectation(&format!("{key}.expect"), &it));
        config.expect = expect.transpose()?;
        config.min_every = entry.min_every.map(|span| span.0);
        config.types = entry.types;
        config.digest = entry.digest;
        config.fields = entry.fields;
        config.filters = entry.filters;
        config.events = entry.events;

        let wrong = |part: &str, problem: &str| self.wrong(&format!("{key}.{part}"), problem);
        let source = match (entry.provider.is_polled(), &entry.secret, &entry.poll) {
            _ if entry.connections => {
                for (part, is_set) in [
                    ("secret", entry.secret.is_some()),
                    ("poll", entry.poll.is_some()),
                    ("catch_up", entry.catch_up.is_some()),
                ] {
                    if is_set {
                        return Err(wrong(part, "is not used with connections = true"));
                    }
                }
                if !auth.has_tenants() {
                    let problem = "gives each event a tenant, and no caller has one, so nobody would see them";
                    tracing::warn!("{}", wrong("connections", problem));
                }
                config.connections()
            }
            (_, Some(secrets), None) | (true, Some(secrets), _) => {
                config.webhook(&self.secrets(&format!("{key}.secret"), secrets)?)
            }
            (_, _, Some(poll)) => config.polled(self.poll_config(
                &format!("{key}.poll"),
                entry.provider,
                poll,
                upstream,
            )?),
            (_, None, None) if entry.provider.is_on_demand() => config.on_demand(),
            (true, None, None) => {
                let problem = r#"is required, as in poll = { url = "https://example.com/feed" }"#;
                return Err(wrong("poll", problem));
            }
            (false, None, None) => {
                let problem = "is required; it proves that a request is the sender's";
                return Err(wrong("secret", problem));
            }
        };
        let key_of_type = |index: usize| {
            if index < own_types {
                format!("{key}.events.{index}")
            } else {
                key.to_owned()
            }
        };
        let mut source = source.map_err(|error| match &error {
            ConfigError::Key { key, problem } => wrong(key, problem),
            ConfigError::EventType { index, .. } => self.error(&key_of_type(*index), error),
        })?;
        if let Some(table) = &entry.catch_up {
            source.catch_up =
                Some(self.catch_up(&format!("{key}.catch_up"), entry.provider, table)?);
        }
        let event_types = (0..).map(key_of_type).zip(source.event_types()).collect();
        Ok((source, event_types))
    }

    fn secrets(&self, key: &str, given: &Secrets) -> Result<Vec<String>> {
        let given = match given {
            Secrets::One(one) => std::slice::from_ref(one),
            Secrets::Several(several) => several,
        };
        given.iter().map(|it| self.secret(key, it)).collect()
    }
}
