//! The definition of a source, and the checks that turn it into a [`Source`].

use std::collections::BTreeMap;
use std::time::Duration;

use mcp_events::webhook::Secret;
use mcp_events::{Access, EventType};
use mcp_events_util::glob;

use crate::catalog::Mappings;
use crate::provider::{Description, Writers};
use crate::screen::{Screen, Trusted};
use crate::verifier::Verifier;
use crate::{
    Arrival, Digest, Expectation, Field, Mapping, Place, Pointer, PollConfig, Provider, Signature,
    Source, SourceFilter, Strangers, silence, watch,
};

/// The most secrets that a source may have. Each secret costs one more pass over the body of a wrongly signed request.
const MAX_SECRETS: usize = 4;
const MIN_EVERY: Duration = Duration::from_secs(60);

/// The definition of a source. Each field means the same as the key of that name in the config file's `[[sources]]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceConfig {
    /// The source's name, of letters, digits, `_` and `-`. It is the prefix of the names of the source's event types.
    pub name: String,
    /// The provider, which decides how requests are verified and which built-in event types the source has.
    pub provider: Provider,
    /// Who may see the source's events.
    pub access: Access,
    /// The scopes that a caller needs in order to see the source's events. The caller needs all of them.
    pub scopes: Vec<String>,
    /// The principals who may see the source's events. Required with [`Access::Audience`].
    pub audience: Option<Vec<String>>,
    /// The tenant that the source's events belong to. This matters only if callers have tenants.
    pub tenant: Owner,
    /// For GitHub and GitLab: whether what outsiders write reaches agents. By default it does not.
    pub strangers: Option<Strangers>,
    /// For GitHub and GitLab: logins that are not treated as strangers.
    pub trusted: Option<Vec<String>>,
    /// Whether Slack's direct messages and GitLab's confidential items make events.
    pub include_private: bool,
    /// What is removed from a body before anything is stored.
    pub omit: Vec<Pointer>,
    /// With [`Provider::Hmac`]: how the sender signs.
    pub signature: Option<Signature>,
    /// Points to a list, each item of which is mapped as a body of its own.
    pub items: Option<Pointer>,
    /// Where to find a body's id.
    pub id: Option<Place>,
    /// Where to find a webhook's kind. Mappings use the kind to choose the bodies that they take.
    pub kind: Option<Place>,
    /// When the source expects to hear. It brings the event types `silent` and `resumed`.
    pub expect: Option<Expectation>,
    /// With [`Provider::Web`] or [`Provider::Clock`]: the shortest period that a subscriber gets.
    pub min_every: Option<Duration>,
    /// Patterns for the only event types that the source is to have, without its name. A `*` stands for any text.
    pub types: Option<Vec<String>>,
    /// Whether all the source's event types have digests.
    pub digest: Option<bool>,
    /// Fields to add to all the source's event types.
    pub fields: BTreeMap<String, Field>,
    /// Filters to add to each of the source's event types that has the filter's field.
    pub filters: BTreeMap<String, SourceFilter>,
    /// Event types of your own. Each replaces any built-in event type of the same name.
    pub events: Vec<Mapping>,
}

/// Which tenant a source belongs to.
#[derive(Clone, Debug, Default)]
pub enum Owner {
    /// No tenant is stated, so callers who have a tenant do not see the source's events.
    #[default]
    Unstated,
    /// Every tenant sees the source's events.
    Shared,
    /// Only this tenant sees the source's events.
    Tenant(String),
}

/// What is wrong with a [`SourceConfig`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    /// A field is wrong.
    #[error("{key} {problem}")]
    Key {
        /// The field, such as `secret` or `filters.label`.
        key: String,
        /// The rest of a sentence that starts with the key.
        problem: String,
    },
    /// An event type cannot be made.
    #[error("{name} {problem}")]
    EventType {
        /// The event type's index among the source's event types. Those in [`SourceConfig::events`] come first.
        index: usize,
        /// The event type's name.
        name: String,
        /// The rest of a sentence that starts with the name.
        problem: String,
    },
}

fn wrong<T>(key: &str, problem: &str) -> Result<T, ConfigError> {
    Err(ConfigError::Key {
        key: key.into(),
        problem: problem.into(),
    })
}

/// Removes the event types that no pattern of `types` matches.
fn keep_only(
    types: &[String],
    event_types: &mut Vec<(String, EventType)>,
) -> Result<(), ConfigError> {
    let names = Vec::from_iter(event_types.iter().map(|(name, _)| name.as_str()));
    let is_unused = |pattern: &&String| !names.iter().any(|name| glob::matches(pattern, name));
    let problem = match types.iter().find(is_unused) {
        None if types.is_empty() => "is empty".into(),
        Some(pattern) => format!("has {pattern:?}, which matches no event type"),
        None => {
            event_types.retain(|(name, _)| types.iter().any(|it| glob::matches(it, name)));
            return Ok(());
        }
    };
    wrong(
        "types",
        &format!("{problem}; choose among {}", names.join(", ")),
    )
}

/// Whether a source can have this name, which goes in a URL.
pub fn is_source_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    !name.is_empty() && name.bytes().all(is_plain)
}

impl SourceConfig {
    /// A source with the provider's built-in event types, and safe defaults.
    pub fn new(name: impl Into<String>, provider: Provider, access: Access) -> Self {
        Self {
            name: name.into(),
            provider,
            access,
            scopes: Vec::new(),
            audience: None,
            tenant: Owner::Unstated,
            strangers: None,
            trusted: None,
            include_private: false,
            omit: Vec::new(),
            signature: None,
            items: None,
            id: None,
            kind: None,
            expect: None,
            min_every: None,
            types: None,
            digest: None,
            fields: BTreeMap::new(),
            filters: BTreeMap::new(),
            events: Vec::new(),
        }
    }

    /// Makes a source that receives webhooks. Give one secret, or both the old and the new secret during a rotation.
    pub fn webhook(self, secrets: &[impl AsRef<str>]) -> Result<Source, ConfigError> {
        if self.provider.is_on_demand() {
            return wrong(
                "secret",
                "is not used by web or clock, which take no webhooks",
            );
        }
        if self.provider.is_polled() {
            let problem = "is not used by a source that is polled; a token goes in poll.headers";
            return wrong("secret", problem);
        }
        let catalog = self.provider.catalog();
        let description = self.description(catalog.provider.clone())?;
        let secrets = Vec::from_iter(secrets.iter().map(|it| it.as_ref().to_owned()));
        check_secrets(self.provider, &description, &secrets)?;
        let verifier = Verifier::new(&description, &secrets);
        self.build(catalog, description, Arrival::Webhook(verifier))
    }

    /// Makes a source that receives webhooks through connections. It has no secret of its own: each tenant gets a URL
    /// and a secret from [`Source::connect`]. Each event belongs to its connection's tenant, and names it in `data.tenant`.
    pub fn connections(self) -> Result<Source, ConfigError> {
        if self.provider.is_on_demand() || self.provider.is_polled() {
            return wrong(
                "connections",
                "is used only by a source that takes webhooks",
            );
        }
        if !matches!(self.tenant, Owner::Unstated) {
            return wrong(
                "tenant",
                "is not used with connections, each of which has its own tenant",
            );
        }
        if self.expect.is_some() {
            return wrong("expect", "is not used with connections");
        }
        let catalog = self.provider.catalog();
        let description = self.description(catalog.provider.clone())?;
        self.build(catalog, description, Arrival::Connections)
    }

    /// Makes a source that is polled. [`changes`](crate::changes) turns each answer into events.
    pub fn polled(self, poll_config: PollConfig) -> Result<Source, ConfigError> {
        if !self.provider.is_polled() {
            return wrong("poll", r#"is used only with provider = "poll" or "feed""#);
        }
        let catalog = self.provider.catalog();
        let description = self.description(catalog.provider.clone())?;
        self.build(catalog, description, Arrival::Poll(Box::new(poll_config)))
    }

    /// Makes a source of [`Provider::Web`] or [`Provider::Clock`]. [`watch`] has the parts for the
    /// [`Watcher`](mcp_events::Watcher) that its event types need.
    pub fn on_demand(self) -> Result<Source, ConfigError> {
        if !self.provider.is_on_demand() {
            return wrong("provider", "must be web or clock");
        }
        for (key, is_set) in [
            ("events", !self.events.is_empty()),
            ("fields", !self.fields.is_empty()),
            ("items", self.items.is_some()),
            ("id", self.id.is_some()),
            ("kind", self.kind.is_some()),
            ("omit", !self.omit.is_empty()),
            ("expect", self.expect.is_some()),
        ] {
            if is_set {
                return wrong(key, "is not used by web or clock");
            }
        }
        if self
            .min_every
            .is_some_and(|it| !(Duration::from_millis(10)..=24 * 60 * MIN_EVERY).contains(&it))
        {
            return wrong("min_every", "must be from 10ms to 24h");
        }
        let catalog = self.provider.catalog();
        let description = self.description(catalog.provider.clone())?;
        self.build(catalog, description, Arrival::OnDemand)
    }

    fn build(
        self,
        mut built_in: Mappings,
        description: Description,
        arrival: Arrival,
    ) -> Result<Source, ConfigError> {
        if !is_source_name(&self.name) {
            return wrong(
                "name",
                "goes in a URL, so write only letters, digits, _ and -",
            );
        }
        if self.access == Access::Audience && self.audience.is_none() {
            return wrong(
                "audience",
                r#"is required with audience access; name the principals, as in audience = ["alice"]"#,
            );
        }
        let screen = self.screen(&description)?;
        let is_on_demand = self.provider.is_on_demand();
        let has_connections = matches!(arrival, Arrival::Connections);
        if self.min_every.is_some() && !is_on_demand {
            return wrong(
                "min_every",
                r#"is used only with provider = "web" or "clock""#,
            );
        }
        let is_plain = built_in.events.is_empty() && self.events.is_empty() && !is_on_demand;
        if is_plain {
            built_in = self.provider.plain_catalog();
        }

        // The user's event types come first, and each replaces any built-in event type of the same name.
        let own = Mappings {
            provider: Description::default(),
            fields: self.fields,
            filters: self.filters,
            groups: Vec::new(),
            events: self.events,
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
            match self.digest {
                Some(true) if mapping.digest.is_none() => {
                    mapping.digest = Some(Digest::Switch(true))
                }
                Some(false) if !is_own => mapping.digest = None,
                _ => {}
            }
            let unfit = |problem| ConfigError::EventType {
                index,
                name: format!("{}.{}", self.name, mapping.name),
                problem,
            };
            let event_type =
                mapping.event_type(&self.name, self.access.clone(), &screen, has_connections);
            let mut event_type = event_type.map_err(unfit)?;
            if let Some(problem) = mapping.config_problem(self.provider.is_polled()) {
                return Err(unfit(problem));
            }
            if is_on_demand {
                event_type = event_type.on_demand(watch::web_arguments(true));
            }
            event_types.push((mapping.name.clone(), event_type));
            mappings.push(mapping);
        }
        if let Some(name) = own.unused_filter(&mappings) {
            let problem = "is for none of the source's event types; check its field, and its only";
            return wrong(&format!("filters.{name}"), problem);
        }
        let named = |(name, event_type): (&str, EventType)| (name.to_owned(), event_type);
        let own_types = watch::own_types(
            &self.name,
            self.provider,
            &self.access,
            self.digest != Some(false),
        );
        event_types.extend(own_types.into_iter().map(named));
        if let Some(types) = &self.types {
            keep_only(types, &mut event_types)?;
        }
        let is_kept = |mapping: &Mapping| event_types.iter().any(|(name, _)| *name == mapping.name);
        let (mappings, left_out) = mappings.into_iter().partition(is_kept);
        if let Some(expect) = &self.expect {
            event_types.extend(
                silence::event_types(&self.name, &self.access, &expect.description).map(named),
            );
        }
        let with_owner = |(name, event_type): (String, EventType)| {
            let event_type = event_type.scopes(&self.scopes);
            let event_type = match &self.tenant {
                Owner::Unstated => event_type,
                Owner::Shared => event_type.shared(),
                Owner::Tenant(tenant) => event_type.only_tenant(tenant),
            };
            (name, event_type)
        };
        let event_types = event_types.into_iter().map(with_owner).collect();
        Ok(Source {
            name: self.name,
            provider: self.provider,
            description,
            arrival,
            audience: self.audience,
            tenant: match self.tenant {
                Owner::Tenant(tenant) => Some(tenant),
                Owner::Shared | Owner::Unstated => None,
            },
            catch_up: None,
            expectation: self.expect,
            min_every: self.min_every.unwrap_or(MIN_EVERY),
            screen,
            mappings,
            left_out,
            event_types,
            is_plain,
        })
    }

    fn screen(&self, description: &Description) -> Result<Screen, ConfigError> {
        let has_strangers = description.writers == Writers::Public;
        // Refuse a setting that has no effect for this provider, so that it does not look like a protection.
        for (part, is_set) in [
            ("strangers", self.strangers == Some(Strangers::Skip)),
            ("trusted", self.trusted.is_some()),
        ] {
            if is_set && !has_strangers {
                return wrong(part, r#"is used only with provider = "github" or "gitlab""#);
            }
        }
        if self
            .omit
            .iter()
            .any(|it| it.steps().all(|step| step == "**"))
        {
            return wrong("omit", "would remove the whole body; point to a part of it");
        }
        let keeps_strangers_out = has_strangers && self.strangers != Some(Strangers::Allow);
        Ok(Screen {
            trusted: keeps_strangers_out
                .then(|| Trusted::new(self.trusted.clone().unwrap_or_default())),
            writers: description.writers,
            include_private: self.include_private,
            omit: description
                .omit
                .iter()
                .chain(&self.omit)
                .map(|it| it.steps().collect())
                .collect(),
        })
    }

    /// Returns the provider's description, with the parts that this config overrides replaced.
    fn description(&self, mut description: Description) -> Result<Description, ConfigError> {
        match (&self.signature, self.provider) {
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
        if self.provider.is_polled() {
            if self.kind.is_some() {
                return wrong(
                    "kind",
                    "is not used by a source that is polled, whose items are added or changed",
                );
            }
            if matches!(self.id, Some(Place::Header { .. })) {
                return wrong(
                    "id",
                    "must be a JSON Pointer into each item of a source that is polled",
                );
            }
        }
        if self.provider == Provider::Feed && self.items.is_some() {
            return wrong(
                "items",
                "is not used by a feed, whose items are its entries",
            );
        }
        description.items = self.items.clone().or(description.items);
        description.kind = self.kind.clone().or(description.kind);
        if let Some(id) = &self.id {
            description.id = vec![id.clone()];
        }
        Ok(description)
    }
}

pub(crate) fn check_secrets(
    provider: Provider,
    description: &Description,
    secrets: &[String],
) -> Result<(), ConfigError> {
    if !(1..=MAX_SECRETS).contains(&secrets.len()) {
        return wrong(
            "secret",
            &format!("must be one secret, or a list of up to {MAX_SECRETS}"),
        );
    }
    for secret in secrets {
        if secret.trim().is_empty() {
            return wrong("secret", "is empty");
        }
        if let (Provider::StandardWebhooks, Err(problem)) = (provider, secret.parse::<Secret>()) {
            return wrong("secret", &format!("is invalid: {problem}"));
        }
        if provider == Provider::Hmac
            && description
                .signatures
                .iter()
                .any(|it| it.key(secret).is_none())
        {
            return wrong(
                "secret",
                r#"is not base64, though the signature has key = "base64""#,
            );
        }
    }
    Ok(())
}
