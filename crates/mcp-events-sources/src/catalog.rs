//! A provider's catalog, or a user's additions to one, and what its event types share.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{Description, Field, Mapping, OneOrMore, SourceFilter};

/// A catalog, or a user's additions to one.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Mappings {
    pub(crate) provider: Description,
    /// Fields that all the event types share. Each of `filters` is likewise shared by the event types
    /// that have its field.
    pub(crate) fields: BTreeMap<String, Field>,
    pub(crate) filters: BTreeMap<String, SourceFilter>,
    pub(crate) groups: Vec<Group>,
    pub(crate) events: Vec<Mapping>,
}

/// Fields and filters that several of a catalog's event types have. A type's own come first.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Group {
    types: Vec<String>,
    fields: BTreeMap<String, Field>,
    filters: BTreeMap<String, SourceFilter>,
    /// The fields that hold what a person wrote. The types get the arguments `words` and `mentions` for them.
    text: Vec<String>,
}

impl Group {
    fn text_filters(&self, login: &str) -> BTreeMap<String, SourceFilter> {
        let Some((field, or_fields)) = self.text.split_first() else {
            return BTreeMap::new();
        };
        let place = self.text.join(" or ");
        let filters = json!({
            "words": {
                "field": field, "or_fields": or_fields, "match": "word", "ignore_case": true,
                "description": format!("Whole word or phrase in the {place}, in any case."),
            },
            "mentions": {
                "field": field, "or_fields": or_fields, "match": "mention", "ignore_case": true, "trim": ["<", "@", ">", "[bot]"],
                "accepts": { "pattern": "^[A-Za-z0-9][A-Za-z0-9_./-]*$", "description": format!("write one {login}") },
                "description": format!("A {login} after @ in the {place}."),
            },
        });
        serde_json::from_value(filters).expect("they are well formed")
    }
}

impl Mappings {
    /// Parses a file in `catalogs/`.
    pub(super) fn built_in(text: &str) -> Self {
        let mut catalog: Self =
            toml::from_str(text).expect("the built-in catalogs are well formed");
        let login = catalog.provider.login.as_deref().unwrap_or("login");
        for group in &catalog.groups {
            for name in &group.types {
                let mapping = catalog.events.iter_mut().find(|it| it.name == *name);
                let mapping = mapping.expect("a group names event types of its catalog");
                for (name, field) in group.fields.clone() {
                    mapping.fields.entry(name).or_insert(field);
                }
                for (name, filter) in group
                    .filters
                    .clone()
                    .into_iter()
                    .chain(group.text_filters(login))
                {
                    mapping.filters.entry(name).or_insert(filter);
                }
            }
        }
        // A built-in `identity` names one happening, which never returns unless the type has a `subject`.
        for mapping in &mut catalog.events {
            mapping.subject.get_or_insert_with(OneOrMore::default);
        }
        catalog.mark_built_in();
        catalog
    }

    fn mark_built_in(&mut self) {
        let of_events = self
            .events
            .iter_mut()
            .map(|it| (&mut it.fields, &mut it.filters));
        for (fields, filters) in of_events.chain([(&mut self.fields, &mut self.filters)]) {
            fields
                .values_mut()
                .for_each(|field| field.is_built_in = true);
            filters
                .values_mut()
                .for_each(|filter| filter.is_built_in = true);
        }
    }

    /// Replaces a built-in event type's filter with the user's source-wide filter that has the same name and field.
    pub(crate) fn replace_filters_of(&self, built_in: &mut Mapping) {
        for (name, own) in &self.filters {
            if let Some(filter) = built_in
                .filters
                .get_mut(name)
                .filter(|it| it.field(name) == own.field(name))
            {
                *filter = own.clone();
            }
        }
    }

    /// Returns the name of a shared filter that none of these mappings got, because they lack its field or its
    /// `only` excludes them.
    pub(crate) fn unused_filter(&self, mappings: &[Mapping]) -> Option<&String> {
        self.filters
            .keys()
            .find(|name| mappings.iter().all(|it| !it.filters.contains_key(*name)))
    }

    /// Gives a mapping the shared fields and filters that it does not set itself.
    pub(crate) fn share_with(&self, mapping: &mut Mapping) {
        for (name, field) in &self.fields {
            mapping
                .fields
                .entry(name.clone())
                .or_insert_with(|| field.clone());
        }
        for (name, filter) in &self.filters {
            let is_for_it = filter
                .only
                .as_ref()
                .is_none_or(|only| only.contains(&mapping.name));
            if is_for_it && mapping.fields.contains_key(filter.field(name)) {
                mapping
                    .filters
                    .entry(name.clone())
                    .or_insert_with(|| filter.clone());
            }
        }
    }
}
