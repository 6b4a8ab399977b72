//! One JSON Schema of every event that a catalog takes, for the generators of typed publishers.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::{Access, Catalog, CompiledType, schema};

impl Catalog {
    /// Returns a JSON Schema of the events that can be published, as a union by `name`. Each member is a body for
    /// `POST /v1/events`, and has a title made from its name: `comment.created` is `CommentCreated`, and its data is
    /// `CommentCreatedData`.
    pub fn publish_schema(&self) -> Value {
        let (mut members, mut definitions, mut taken) = (Vec::new(), Map::new(), HashSet::new());
        for event_type in self.published().filter(|it| !it.is_on_demand()) {
            let title = free_title(&event_type.name, &mut taken);
            let data = format!("{title}Data");
            members.push(json!({ "$ref": format!("#/$defs/{title}") }));
            definitions.insert(title.clone(), event(event_type, &title, &data));
            definitions.insert(data.clone(), payload(event_type, &data));
        }
        // `oneOf` may not be empty.
        if members.is_empty() {
            members.push(false.into());
        }
        json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": "Event",
            "oneOf": members,
            "$defs": definitions,
        })
    }
}

/// Returns a name in Pascal case, with a number after it if another type has the same.
fn free_title(name: &str, taken: &mut HashSet<String>) -> String {
    let words = name.split(|it: char| !it.is_ascii_alphanumeric());
    let words = words.filter_map(|word| word.split_at_checked(1));
    let mut stem = String::from_iter(words.map(|(first, rest)| first.to_uppercase() + rest));
    if !stem.starts_with(|it: char| it.is_ascii_alphabetic()) || stem == "Event" {
        stem.insert_str(0, "Event");
    }
    let mut title = stem.clone();
    for number in 2.. {
        if !taken.contains(&title) && !taken.contains(&format!("{title}Data")) {
            break;
        }
        title = format!("{stem}{number}");
    }
    taken.extend([format!("{title}Data"), title.clone()]);
    title
}

fn event(event_type: &CompiledType, title: &str, data: &str) -> Value {
    let text = json!({ "type": "string" });
    let required = match event_type.access {
        Access::Audience => &["name", "data", "audience"][..],
        Access::Authenticated | Access::Hook { .. } => &["name", "data"],
    };
    json!({
        "title": title,
        "description": event_type.description,
        "type": "object",
        "required": required,
        "additionalProperties": false,
        "properties": {
            "name": { "type": "string", "const": event_type.name },
            "data": { "$ref": format!("#/$defs/{data}") },
            "eventId": text,
            "timestamp": text,
            "audience": { "type": "array", "items": text },
            "record": {},
            "traceparent": text,
        },
    })
}

/// Returns a type's payload schema, as it must be written to stand at `#/$defs/<title>`.
fn payload(event_type: &CompiledType, title: &str) -> Value {
    let mut payload = event_type.payload_schema.clone();
    if let Some(keywords) = payload.as_object_mut() {
        keywords.shift_remove("$schema");
        keywords.shift_remove("$id");
    }
    let own_id = event_type.payload_schema["$id"]
        .as_str()
        .unwrap_or_default();
    adapt(
        &mut payload,
        own_id.trim_end_matches('#'),
        &format!("#/$defs/{title}"),
    );
    payload["title"] = title.into();
    if let Some(field) = event_type.tenant_field()
        && !schema::requires(&payload, field)
    {
        if schema::properties(&event_type.payload_schema, &event_type.payload_schema).is_empty() {
            payload["properties"][field] = json!({ "type": ["string", "integer"] });
        }
        let required = payload["required"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned();
        payload["required"] = required.chain([field.as_str().into()]).collect();
    }
    payload
}

/// Makes the references from a schema to its own parts start at `base`, and says which objects take any property.
fn adapt(schema: &mut Value, own_id: &str, base: &str) {
    let Some(keywords) = schema.as_object_mut().filter(|it| !it.contains_key("$id")) else {
        let list = schema.as_array_mut().into_iter().flatten();
        return list.for_each(|it| adapt(it, own_id, base));
    };
    // A generator takes an object that lists no properties for one that must be empty.
    let says_what = |keyword: &String| {
        let of_members = [
            "properties",
            "patternProperties",
            "additionalProperties",
            "unevaluatedProperties",
        ];
        of_members
            .iter()
            .chain(&["$ref", "allOf", "anyOf", "oneOf"])
            .any(|it| it == keyword)
    };
    if keywords.get("type").is_some_and(|it| it == "object") && !keywords.keys().any(says_what) {
        keywords.insert("additionalProperties".into(), json!({}));
    }
    for (keyword, value) in keywords {
        match keyword.as_str() {
            "$ref" => {
                let target = value
                    .as_str()
                    .map(|it| it.strip_prefix(own_id).unwrap_or(it));
                let pointer =
                    target.and_then(|it| it.strip_prefix('#').or(it.is_empty().then_some("")));
                if let Some(pointer) = pointer.filter(|it| it.is_empty() || it.starts_with('/')) {
                    *value = format!("{base}{pointer}").into();
                }
            }
            // These hold data, and not schemas.
            "const" | "enum" | "default" | "examples" => {}
            // The keys of these are names, and not keywords.
            "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas" => {
                let named = value.as_object_mut().into_iter().flat_map(Map::values_mut);
                named.for_each(|it| adapt(it, own_id, base));
            }
            _ => adapt(value, own_id, base),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{EventType, NewEvent};

    #[test]
    fn the_schema_takes_just_the_events_that_the_server_takes() {
        let thread = json!({
            "$id": "https://example.com/thread",
            "type": "object",
            "properties": {
                "default": { "$ref": "#/$defs/Id" },
                "replies": { "type": "array", "items": { "$ref": "#" } },
                "by": { "$ref": "https://example.com/thread#/$defs/Id" },
                "kind": { "const": { "$ref": "#" } },
            },
            "$defs": { "Id": { "type": "integer" } },
        });
        let catalog = Catalog::new([
            EventType::new("a.b", Access::Authenticated)
                .payload_schema(thread)
                .digest(true),
            EventType::new("a_b", Access::Audience),
            EventType::new("a.b.data", Access::Authenticated).tenant("org"),
            EventType::new("7", Access::Authenticated),
        ]);
        let catalog = catalog.unwrap();
        let whole = catalog.publish_schema();
        let titles = Vec::from_iter(whole["$defs"].as_object().unwrap().keys().step_by(2));
        assert_eq!(titles, ["AB", "AB2", "ABData2", "Event7"]);

        let validator = schema::compile(&whole).unwrap();
        for (event, is_good) in [
            (
                json!({ "name": "a.b", "data": { "default": 1, "by": 2, "replies": [{ "by": 3 }] } }),
                true,
            ),
            (
                json!({ "name": "a.b", "data": { "kind": { "$ref": "#" } } }),
                true,
            ),
            (json!({ "name": "a.b", "data": { "default": "1" } }), false),
            (
                json!({ "name": "a.b", "data": { "replies": [{ "by": "3" }] } }),
                false,
            ),
            (json!({ "name": "a.b.digest", "data": {} }), false),
            (json!({ "name": "a_b", "data": {}, "audience": [] }), true),
            (json!({ "name": "a_b", "data": {} }), false),
            (
                json!({ "name": "a.b.data", "data": { "org": 7, "more": 1 } }),
                true,
            ),
            (json!({ "name": "a.b.data", "data": {} }), false),
            (json!({ "name": "a.c", "data": {} }), false),
        ] {
            let parsed: NewEvent = serde_json::from_str(&event.to_string()).unwrap();
            let verdicts = [
                validator.is_valid(&event),
                parsed.validate(&catalog).is_ok(),
            ];
            assert_eq!(verdicts, [is_good; 2], "{event}");
        }
    }
}
