//! Makes up a plausible value for a JSON Schema, for trying out an event type.

use serde_json::{Map, Value, json};

/// The limit on recursion, which is needed because a schema can refer to itself.
const MAX_DEPTH: usize = 8;
/// Optional members are left out below this depth. Otherwise a schema that refers to itself would give a huge value.
const MAX_OPTIONAL_DEPTH: usize = 3;

/// Returns a value that has only the required members. It prefers the schema's own examples, and ignores `pattern`.
pub fn sample(schema: &Value) -> Value {
    Sampler {
        root: schema,
        is_full: false,
    }
    .value("", schema, 0)
}

/// Like [`sample`], but adds the optional members, and picks texts that suit the members' names. Falls back to
/// [`sample`] if the result does not fit the schema.
pub fn realistic(schema: &Value) -> Value {
    let full = named("", schema);
    let validator = jsonschema::validator_for(schema);
    if validator.is_ok_and(|validator| validator.is_valid(&full)) {
        full
    } else {
        sample(schema)
    }
}

/// Returns a realistic value for a field of this name.
pub fn named(name: &str, schema: &Value) -> Value {
    Sampler {
        root: schema,
        is_full: true,
    }
    .value(name, schema, 0)
}

struct Sampler<'a> {
    root: &'a Value,
    is_full: bool,
}

impl Sampler<'_> {
    fn value(&self, name: &str, schema: &Value, depth: usize) -> Value {
        let untyped = (depth == 0 && name.is_empty()).then_some("object");
        let kind = schema["type"]
            .as_str()
            .or(schema["type"][0].as_str())
            .or(untyped);
        let is_object = kind == Some("object");
        let given = [
            &schema["const"],
            &schema["examples"][0],
            &schema["default"],
            &schema["enum"][0],
        ];
        let fits = |value: &&Value| !value.is_null() && (value.is_object() || !is_object);
        if let Some(value) = given.into_iter().find(fits) {
            return value.clone();
        }
        if depth > MAX_DEPTH {
            return Value::Null;
        }
        let referred = schema["$ref"]
            .as_str()
            .and_then(|target| self.root.pointer(target.strip_prefix('#')?));
        if let Some(other) = referred
            .or(schema["anyOf"].get(0))
            .or(schema["oneOf"].get(0))
        {
            if is_object {
                return self.value(name, &object_of_both(schema, other), depth + 1);
            }
            return self.value(name, other, depth + 1);
        }
        match kind {
            Some("object") => self.object(schema, depth).into(),
            Some("array") => json!([self.value(name, &schema["items"], depth + 1)]),
            Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
            Some("boolean") => json!(false),
            Some("null") => Value::Null,
            _ if self.is_full => text(name, schema).into(),
            _ => json!("example"),
        }
    }

    fn object(&self, schema: &Value, depth: usize) -> Map<String, Value> {
        let required = schema["required"].as_array().into_iter().flatten();
        let mut names = Vec::from_iter(required.filter_map(Value::as_str));
        if self.is_full && depth <= MAX_OPTIONAL_DEPTH {
            let members = schema["properties"].as_object().into_iter().flatten();
            let can_be_made = |member: &Value| {
                member.get("pattern").is_none() || member.get("examples").is_some()
            };
            names.extend(
                members
                    .filter(|(_, member)| can_be_made(member))
                    .map(|(name, _)| name.as_str()),
            );
        }
        let member = |name: &str| {
            (
                name.to_owned(),
                self.value(name, &schema["properties"][name], depth + 1),
            )
        };
        names.into_iter().map(member).collect()
    }
}

/// Merges an object's schema with one that it refers to or offers as an alternative. The other schema alone would not
/// do, since it may list nothing but `required`.
fn object_of_both(schema: &Value, other: &Value) -> Value {
    let mut required = Vec::new();
    let mut properties = Map::new();
    for part in [schema, other] {
        required.extend(part["required"].as_array().cloned().unwrap_or_default());
        properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
    }
    let mut both = other.as_object().cloned().unwrap_or_default();
    both.insert("type".into(), "object".into());
    both.insert("required".into(), required.into());
    both.insert("properties".into(), properties.into());
    both.into()
}

fn text(name: &str, schema: &Value) -> &'static str {
    let last_word = name.rsplit(['_', '-']).next().unwrap_or_default();
    match schema["format"].as_str().unwrap_or(last_word) {
        "date-time" | "at" => "2026-10-01T12:00:00Z",
        "date" => "2026-10-01",
        "email" => "user@example.com",
        "uri" | "url" | "link" => "https://example.com/42",
        "uuid" => "00000000-0000-4000-8000-000000000042",
        "title" | "subject" | "summary" => "Checkout fails when the cart is empty",
        "text" | "body" | "message" | "description" => {
            "Pressing Pay with an empty cart gives a 500."
        }
        _ => "example",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_with_alternatives_has_its_own_members_and_those_of_the_first() {
        for keyword in ["anyOf", "oneOf"] {
            let schema = json!({
                "type": "object",
                "properties": { "a": { "type": "integer" }, "org": { "type": "string" } },
                "required": ["org"],
                keyword: [{ "required": ["a"] }, { "required": ["b"] }],
            });
            assert_eq!(sample(&schema), json!({ "a": 1, "org": "example" }));
            assert_eq!(realistic(&schema), sample(&schema));
        }
    }

    #[test]
    fn an_object_schema_gives_an_object_whatever_else_it_says() {
        for schema in [
            json!({ "anyOf": [{ "required": ["a"] }] }),
            json!({ "type": "object", "anyOf": [true] }),
            json!({ "type": "object", "examples": ["text"] }),
        ] {
            assert!(sample(&schema).is_object(), "{schema}");
        }
    }
}
