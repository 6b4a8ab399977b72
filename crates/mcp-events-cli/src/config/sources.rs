//! The config's sources, and the event types that they bring.

use mcp_events::EventType;
use mcp_events::webhook::Secret;

use super::document::Document;
use super::events::Owner;
use super::file;
use super::programs::UpstreamConfig;
use super::values::Secrets;
use crate::exit::Result;
use crate::source::{
    Arrival, Description, Digest, Mappings, Place, Provider, Screen, Source, Strangers, Trusted,
    Verifier, Writers,
};

/// Each costs one more pass over the body of a request that is wrongly signed.
const MAX_SECRETS: usize = 4;

pub(crate) fn is_source_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    !name.is_empty() && name.bytes().all(is_plain)
}

impl Document {
    /// `key` names the source's table. Each event type comes with the key that an error about it points to.
    pub(super) fn source(
        &self,
        key: &str,
        entry: file::Source,
        auth: &file::Auth,
        upstream: Option<&UpstreamConfig>,
    ) -> Result<(Source, Vec<(String, EventType)>)> {
        let wrong = |part: &str, problem: &str| Err(self.wrong(&format!("{key}.{part}"), problem));
        if !is_source_name(&entry.name) {
            return wrong(
                "name",
                "goes in a URL, so write only letters, digits, _ and -",
            );
        }
        if entry.access == Some(file::Access::Audience) && entry.audience.is_none() {
            return wrong(
                "audience",
                r#"is required with audience access; name the principals, as in audience = ["alice"]"#,
            );
        }
        let access = self.access(key, entry.access, entry.resource.clone(), auth)?;
        let advice = r#"tenant = "acme" with the tenant that it belongs to"#;
        let owner = self.tenant(key, &entry.name, entry.tenant.as_ref(), auth, advice)?;
        let mut built_in = entry.provider.catalog();
        let description = self.description(key, &entry, built_in.provider.clone())?;
        let arrival = self.arrival(key, &entry, &description, upstream)?;
        let screen = self.screen(key, &entry, &description)?;
        let is_plain = built_in.events.is_empty() && entry.events.is_empty();
        if is_plain {
            built_in = entry.provider.plain_catalog();
        }

        // The user's own come first, and replace a built-in one of the same name.
        let own = Mappings {
            provider: Description::default(),
            fields: entry.fields,
            filters: entry.filters,
            events: entry.events,
        };
        let kept = built_in
            .events
            .iter()
            .filter(|mapping| own.events.iter().all(|it| it.name != mapping.name));
        let (mut mappings, mut event_types) = (Vec::new(), Vec::new());
        for (index, mut mapping) in own.events.iter().chain(kept).cloned().enumerate() {
            let is_own = index < own.events.len();
            if !is_own {
                own.replace_filters_of(&mut mapping);
            }
            own.share_with(&mut mapping);
            built_in.share_with(&mut mapping);
            match entry.digest {
                Some(true) if mapping.digest.is_none() => {
                    mapping.digest = Some(Digest::Switch(true))
                }
                Some(false) if !is_own => mapping.digest = None,
                _ => {}
            }
            let key = if is_own {
                format!("{key}.events.{index}")
            } else {
                key.to_owned()
            };
            let event_type = mapping.event_type(&entry.name, access.clone(), &screen);
            let event_type = event_type.map_err(|problem| {
                self.error(&key, format!("{}.{} {problem}", entry.name, mapping.name))
            })?;
            if let Some(problem) = mapping.futility(entry.provider.is_polled()) {
                return Err(self.error(&key, format!("{}.{} {problem}", entry.name, mapping.name)));
            }
            let event_type = owner.apply(event_type.scopes(&entry.scopes), EventType::only_tenant);
            event_types.push((key, event_type));
            mappings.push(mapping);
        }
        if let Some(name) = own.unused_filter(&mappings) {
            let problem = "is for none of the source's event types; check its field, and its only";
            return Err(self.wrong(&format!("{key}.filters.{name}"), problem));
        }
        let source = Source {
            name: entry.name,
            provider: entry.provider,
            description,
            arrival,
            audience: entry.audience,
            tenant: match owner {
                Owner::Named(tenant) => Some(tenant),
                Owner::Shared | Owner::Unstated => None,
            },
            screen,
            mappings,
            is_plain,
        };
        Ok((source, event_types))
    }

    fn screen(&self, key: &str, entry: &file::Source, description: &Description) -> Result<Screen> {
        let wrong = |part: &str, problem: &str| Err(self.wrong(&format!("{key}.{part}"), problem));
        let has_strangers = description.writers == Writers::Public;
        // A key that does nothing here must not look like a guard.
        for (part, is_set) in [
            ("strangers", entry.strangers == Some(Strangers::Skip)),
            ("trusted", entry.trusted.is_some()),
        ] {
            if is_set && !has_strangers {
                return wrong(part, r#"is used only with provider = "github" or "gitlab""#);
            }
        }
        if entry
            .omit
            .iter()
            .any(|it| it.steps().all(|step| step == "**"))
        {
            return wrong("omit", "would remove the whole body; point to a part of it");
        }
        let keeps_strangers_out = has_strangers && entry.strangers != Some(Strangers::Allow);
        Ok(Screen {
            trusted: keeps_strangers_out
                .then(|| Trusted::new(entry.trusted.clone().unwrap_or_default())),
            writers: description.writers,
            include_private: entry.include_private,
            omit: description
                .omit
                .iter()
                .chain(&entry.omit)
                .map(|it| it.steps().collect())
                .collect(),
        })
    }

    /// The provider's description, with what the source says in its place.
    fn description(
        &self,
        key: &str,
        entry: &file::Source,
        mut description: Description,
    ) -> Result<Description> {
        let wrong = |part: &str, problem: &str| Err(self.wrong(&format!("{key}.{part}"), problem));
        match (&entry.signature, entry.provider) {
            (Some(signature), Provider::Hmac) => match signature.check() {
                Ok(()) => description.signatures = vec![signature.clone()],
                Err(problem) => return wrong("signature", problem),
            },
            (Some(_), _) => return wrong("signature", r#"is used only with provider = "hmac""#),
            (None, Provider::Hmac) => {
                return wrong(
                    "signature",
                    r#"is required; say how the sender signs, as in signature = { header = "X-Signature" }"#,
                );
            }
            (None, _) => {}
        }
        if entry.provider.is_polled() {
            if entry.kind.is_some() {
                return wrong(
                    "kind",
                    "is not used by a source that is polled, whose items are added or changed",
                );
            }
            if matches!(entry.id, Some(Place::Header { .. })) {
                return wrong(
                    "id",
                    "must be a JSON Pointer into each item of a source that is polled",
                );
            }
        }
        if entry.provider == Provider::Feed && entry.items.is_some() {
            return wrong(
                "items",
                "is not used by a feed, whose items are its entries",
            );
        }
        description.items = entry.items.clone().or(description.items);
        description.kind = entry.kind.clone().or(description.kind);
        if let Some(id) = &entry.id {
            description.id = vec![id.clone()];
        }
        Ok(description)
    }

    fn arrival(
        &self,
        key: &str,
        entry: &file::Source,
        description: &Description,
        upstream: Option<&UpstreamConfig>,
    ) -> Result<Arrival> {
        let wrong = |part: &str, problem: &str| Err(self.wrong(&format!("{key}.{part}"), problem));
        match (entry.provider.is_polled(), &entry.secret, &entry.poll) {
            (true, None, Some(poll)) => {
                let recipe = self.recipe(&format!("{key}.poll"), entry.provider, poll, upstream)?;
                Ok(Arrival::Poll(Box::new(recipe)))
            }
            (true, Some(_), _) => wrong(
                "secret",
                "is not used by a source that is polled; a token goes in poll.headers",
            ),
            (true, None, None) => wrong(
                "poll",
                r#"is required, as in poll = { url = "https://example.com/feed" }"#,
            ),
            (false, Some(secrets), None) => {
                let secrets = self.secrets(&format!("{key}.secret"), secrets, entry)?;
                Ok(Arrival::Webhook(Verifier::new(description, &secrets)))
            }
            (false, _, Some(_)) => {
                wrong("poll", r#"is used only with provider = "poll" or "feed""#)
            }
            (false, None, None) => wrong(
                "secret",
                "is required; it proves that a request is the sender's",
            ),
        }
    }

    fn secrets(&self, key: &str, given: &Secrets, entry: &file::Source) -> Result<Vec<String>> {
        let given = match given {
            Secrets::One(one) => std::slice::from_ref(one),
            Secrets::Several(several) => several,
        };
        if !(1..=MAX_SECRETS).contains(&given.len()) {
            return Err(self.wrong(
                key,
                format!("must be one secret, or a list of up to {MAX_SECRETS}"),
            ));
        }
        let mut secrets = Vec::new();
        for concealed in given {
            let secret = self.secret(key, concealed)?;
            if let (Provider::StandardWebhooks, Err(problem)) =
                (entry.provider, secret.parse::<Secret>())
            {
                return Err(self.wrong(key, format!("is invalid: {problem}")));
            }
            if entry
                .signature
                .as_ref()
                .is_some_and(|it| it.key(&secret).is_none())
            {
                return Err(self.wrong(
                    key,
                    r#"is not base64, though the signature has key = "base64""#,
                ));
            }
            secrets.push(secret);
        }
        Ok(secrets)
    }
}
