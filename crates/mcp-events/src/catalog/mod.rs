//! The event types on offer, with their schemas and filters compiled. No IO.

pub(crate) mod change;
mod compiled;
mod conditions;
mod digest;
mod event_type;
mod field;
mod mismatch;
mod publishing;
mod rule;
mod schema;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub(crate) use compiled::{CompiledType, Validation};
pub(crate) use conditions::{Conditions, items};
pub(crate) use digest::{DIGEST_SUFFIX, MAX_LISTED, Timing, digest_entry_start};
pub(crate) use event_type::Tenancy;
pub(crate) use event_type::WATCH;
pub use event_type::{Access, EventType, Filter, Match};
pub(crate) use field::{Field, fold};

use self::compiled::Problem;
use crate::protocol::{Event, Tenant};

/// A set of event types that have been checked.
#[derive(Clone, Debug)]
pub struct Catalog {
    compiled: Vec<Arc<CompiledType>>,
    by_name: HashMap<String, usize>,
}

impl Catalog {
    /// Checks the event types and compiles their schemas. A `$ref` is never fetched.
    pub fn new(event_types: impl IntoIterator<Item = EventType>) -> Result<Self, CatalogError> {
        let mut catalog = Self {
            compiled: Vec::new(),
            by_name: HashMap::new(),
        };
        for (index, event_type) in event_types.into_iter().enumerate() {
            let name = event_type.name.clone();
            catalog
                .add(event_type)
                .map_err(|(part, problem)| CatalogError {
                    index,
                    name,
                    part,
                    problem,
                })?;
        }
        Ok(catalog)
    }

    /// Returns every scope that some event type needs, sorted.
    pub fn scopes(&self) -> Vec<String> {
        let scopes = self
            .iter()
            .flat_map(|event_type| event_type.scopes.iter().cloned());
        scopes
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub(crate) fn has_on_demand(&self) -> bool {
        self.iter().any(|it| it.is_on_demand())
    }

    /// Describes each event type, digests included.
    pub fn event_types(&self) -> Vec<crate::report::EventType> {
        self.iter()
            .map(|it| crate::report::EventType::of(it))
            .collect()
    }

    /// Returns the tenancy of each published event type that has one, by the type's name.
    pub(crate) fn tenancies(&self) -> BTreeMap<String, Tenancy> {
        let field = |it: &Arc<CompiledType>| Some((it.name.clone(), it.tenant.clone()?));
        self.published().filter_map(field).collect()
    }

    /// Returns an event's tenant. Usually that is stored with the event. If the event was published before its type had
    /// tenants, the type's current tenancy is applied to the payload.
    pub(crate) fn tenant_of(&self, event: &Event) -> Option<Tenant> {
        let by_its_type = || self.get(&event.name)?.tenant.as_ref()?.of_text(&event.data);
        event.tenant.clone().or_else(by_its_type)
    }

    /// Returns the catalog as the JSON that nodes share. Digests are left out, since `from_json` derives them again.
    pub(crate) fn to_json(&self) -> serde_json::Value {
        self.published()
            .map(|event_type| serde_json::json!(EventType::clone(event_type)))
            .collect()
    }

    pub(crate) fn from_json(json: serde_json::Value) -> Result<Self, String> {
        let event_types: Vec<EventType> =
            serde_json::from_value(json).map_err(|error| error.to_string())?;
        Self::new(event_types).map_err(|error| error.to_string())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<CompiledType>> {
        self.by_name.get(name).map(|&index| &self.compiled[index])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<CompiledType>> {
        self.compiled.iter()
    }

    /// Returns the event types that can be published, which is all but the digests.
    pub(crate) fn published(&self) -> impl Iterator<Item = &Arc<CompiledType>> {
        self.iter().filter(|event_type| !event_type.is_digest())
    }

    fn add(&mut self, event_type: EventType) -> Result<(), Problem> {
        if let Some(other) = self.get(&event_type.name) {
            let problem = if other.is_digest() {
                format!(
                    "is that of the digest of {}; choose another",
                    other.published_name()
                )
            } else {
                "is used twice; give each event type a name of its own".into()
            };
            return Err(("name", problem));
        }
        let event_type = CompiledType::compile(event_type)?;
        let digest = event_type.compile_digest()?;
        if let Some(digest) = digest.as_ref().filter(|it| self.get(&it.name).is_some()) {
            let problem = format!("would be named {}, as another event type is", digest.name);
            return Err(("digest", problem));
        }
        for event_type in [event_type].into_iter().chain(digest) {
            self.by_name
                .insert(event_type.name.clone(), self.compiled.len());
            self.compiled.push(Arc::new(event_type));
        }
        Ok(())
    }
}

/// What is wrong with an event type.
#[derive(Clone, Debug, thiserror::Error)]
#[error("event type {name:?}: {part} {problem}")]
#[non_exhaustive]
pub struct CatalogError {
    /// The event type's index among those given to [`Catalog::new`], from 0.
    pub index: usize,
    /// The event type's name.
    pub name: String,
    /// The part at fault: `name`, `scopes`, `input_schema`, `payload_schema`, `filters`, `resource`, `tenant` or
    /// `digest`.
    pub part: &'static str,
    problem: String,
}
