//! Questions about JSON Schemas: what they declare and allow.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderName;
use jsonschema::Validator;
use serde_json::Value;

use super::{items, mismatch};

/// Returns the schema with `"type": "object"` at its root, as MCP requires. Fails if it does not describe an object.
///
/// pydantic and zod do not always put the type at the root. For a recursive model it is behind a `$ref`, and for a
/// union it is in the branches.
pub(super) fn as_object(schema: &Value) -> Result<Value, String> {
    let wrong = || "must describe an object; write type = \"object\"".to_owned();
    let mut root = schema.as_object().ok_or_else(wrong)?.clone();
    if root.get("type").is_some_and(|kind| kind == "object") {
        return Ok(schema.clone());
    }
    let kinds = kinds(schema, schema);
    let has_only_properties = kinds.is_empty() && root.contains_key("properties");
    if !has_only_properties && !kinds.into_iter().eq(["object"]) {
        return Err(wrong());
    }
    // Copy the keywords behind a root `$ref` into the root, because clients look for the properties there.
    if let Some(Value::Object(model)) = referred(schema, schema)
        && !root.contains_key("properties")
    {
        root.shift_remove("$ref");
        for (keyword, value) in model.iter().filter(|(keyword, _)| *keyword != "$id") {
            root.entry(keyword).or_insert_with(|| value.clone());
        }
    }
    root.insert("type".into(), "object".into());
    Ok(root.into())
}

pub(super) fn compile(schema: &Value) -> Result<Validator, String> {
    jsonschema::validator_for(schema).map_err(|error| match error.instance_path().as_str() {
        "" => format!("is not a usable JSON Schema: {error}"),
        path => format!("is not a usable JSON Schema at {path}: {error}"),
    })
}

pub(super) fn validate(validator: &Validator, value: &Value) -> Result<(), String> {
    validator
        .validate(value)
        .map_err(|error| mismatch::describe(&error))
}

/// Writes an `accepts` that is only a pattern and notes straight into a text argument's schema, and returns whether it
/// did. A pattern passes every list, so an `anyOf` with a branch for lists would allow the same values at twice the
/// length. The argument's own notes come first: the `description` of `accepts` is advice that a refusal gives anyway.
pub(super) fn add_pattern(input_schema: &mut Value, argument: &str, accepts: &Value) -> bool {
    let property = input_schema
        .get_mut("properties")
        .and_then(|it| it.get_mut(argument));
    let (Some(Value::Object(property)), Some(accepts)) = (property, accepts.as_object()) else {
        return false;
    };
    let is_only_pattern = accepts
        .keys()
        .all(|it| ["pattern", "examples", "description"].contains(&it.as_str()));
    let takes_text = property
        .get("type")
        .is_some_and(|kinds| items(kinds).iter().any(|it| it == "string"));
    let has_own = property.contains_key("pattern") || property.contains_key("anyOf");
    if !is_only_pattern || !takes_text || has_own {
        return false;
    }
    for (keyword, value) in accepts {
        property.entry(keyword).or_insert_with(|| value.clone());
    }
    true
}

/// Whether the root's `required` lists this property. The branches of a union are not consulted.
pub(super) fn requires(root: &Value, property: &str) -> bool {
    let required = root["required"].as_array();
    required.is_some_and(|required| required.iter().any(|name| name == property))
}

/// Returns the properties that a schema declares, in any of its branches.
pub(super) fn properties<'a>(root: &'a Value, schema: &'a Value) -> BTreeMap<&'a str, &'a Value> {
    let declared = branches(root, schema)
        .into_iter()
        .filter_map(|branch| branch.get("properties")?.as_object());
    declared
        .flatten()
        .map(|(name, schema)| (name.as_str(), schema))
        .collect()
}

/// Whether a JSON Pointer leads to a declared property, or into a property whose contents the schema leaves open.
pub(super) fn declares(root: &Value, pointer: &str) -> bool {
    follow(root, pointer).is_some()
}

/// Whether what a JSON Pointer leads to may be a number, or a list with numbers in it.
pub(super) fn allows_number(root: &Value, pointer: &str) -> bool {
    let Some(schema) = follow(root, pointer) else {
        return false;
    };
    let is_allowed = |schema| {
        let kinds = kinds(root, schema);
        if kinds.is_empty() {
            let sets = keywords(root, schema, "enum");
            return sets.is_empty() || sets.into_iter().flat_map(items).any(Value::is_number);
        }
        kinds.contains("number") || kinds.contains("integer")
    };
    let of_items = keywords(root, schema, "items");
    let is_list = kinds(root, schema).contains("array");
    is_allowed(schema) || is_list && (of_items.is_empty() || of_items.into_iter().any(is_allowed))
}

/// Returns the schema of what a JSON Pointer leads to, or `None` if that is not declared. Inside a property whose
/// contents are left open, the result is the schema that accepts anything.
pub(super) fn follow<'a>(root: &'a Value, pointer: &str) -> Option<&'a Value> {
    static ANYTHING: Value = Value::Bool(true);
    let mut schema = root;
    for (depth, step) in pointer.split('/').skip(1).enumerate() {
        let declared = properties(root, schema);
        match declared.get(step.replace("~1", "/").replace("~0", "~").as_str()) {
            Some(next) => schema = next,
            None if depth == 0 || !declared.is_empty() => return None,
            None => {
                let kinds = kinds(root, schema);
                let is_open =
                    kinds.is_empty() || kinds.contains("object") || kinds.contains("array");
                return is_open.then_some(&ANYTHING);
            }
        }
    }
    Some(schema)
}

/// An argument that `x-mcp-header` mirrors into an `Mcp-Param-*` header.
#[derive(Clone, Debug)]
pub(crate) struct RoutingHeader {
    pub(crate) header: HeaderName,
    /// The property names that lead to the argument.
    pub(crate) path: Vec<String>,
}

/// Collects the `x-mcp-header` annotations of an input schema. An invalid annotation is an error here, because clients
/// must drop an event type that has one.
pub(super) fn routing_headers(schema: &Value) -> Result<Vec<RoutingHeader>, String> {
    let mut found: Vec<RoutingHeader> = Vec::new();
    let mut pending = vec![(Vec::new(), schema)];
    while let Some((path, schema)) = pending.pop() {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            pending.push(([&path[..], std::slice::from_ref(name)].concat(), property));
        }
        let Some(annotation) = schema.get("x-mcp-header") else {
            continue;
        };
        let name = annotation.as_str().filter(|name| !name.is_empty());
        let Some(header) =
            name.and_then(|name| format!("mcp-param-{name}").parse::<HeaderName>().ok())
        else {
            return Err(format!(
                "has x-mcp-header = {annotation}, which is no header name"
            ));
        };
        if !matches!(
            schema["type"].as_str(),
            Some("string" | "integer" | "boolean")
        ) {
            return Err(format!(
                "has x-mcp-header = {annotation} on what is no string, integer or boolean"
            ));
        }
        if found.iter().any(|other| other.header == header) {
            return Err(format!("has x-mcp-header = {annotation} twice"));
        }
        found.push(RoutingHeader { header, path });
    }
    if annotations(schema) > found.len() {
        return Err("has an x-mcp-header that is not reached through properties alone".into());
    }
    Ok(found)
}

fn annotations(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(annotations).sum(),
        Value::Object(members) => {
            usize::from(schema["x-mcp-header"].is_string())
                + members.values().map(annotations).sum::<usize>()
        }
        _ => 0,
    }
}

pub(super) fn kinds<'a>(root: &'a Value, schema: &'a Value) -> BTreeSet<&'a str> {
    let declared = branches(root, schema)
        .into_iter()
        .filter_map(|branch| branch.get("type"));
    declared.flat_map(items).filter_map(Value::as_str).collect()
}

pub(super) fn keywords<'a>(root: &'a Value, schema: &'a Value, name: &str) -> Vec<&'a Value> {
    branches(root, schema)
        .into_iter()
        .filter_map(|branch| branch.get(name))
        .collect()
}

/// Returns a schema and every schema that it includes, at any depth, by a local `$ref`, `allOf`, `anyOf` or `oneOf`.
fn branches<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let mut found: Vec<&Value> = Vec::new();
    let mut pending = vec![schema];
    while let Some(schema) = pending.pop() {
        if found.iter().any(|seen| std::ptr::eq(*seen, schema)) {
            continue;
        }
        found.push(schema);
        pending.extend(referred(root, schema));
        pending.extend(
            ["allOf", "anyOf", "oneOf"]
                .into_iter()
                .filter_map(|key| schema[key].as_array())
                .flatten(),
        );
    }
    found
}

fn referred<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(properties: Value) -> Value {
        json!({ "type": "object", "properties": properties })
    }

    #[test]
    fn a_pointer_is_followed_through_references() {
        let mut schema = with(
            json!({ "user": { "$ref": "#/$defs/user" }, "extra": {}, "n": { "type": "integer" } }),
        );
        schema["$defs"] =
            json!({ "user": with(json!({ "id": {}, "boss": { "$ref": "#/$defs/user" } })) });
        assert!(declares(&schema, "/user/boss/id") && declares(&schema, "/extra/anything"));
        assert!(
            !declares(&schema, "/user/name")
                && !declares(&schema, "/other")
                && !declares(&schema, "/n/x")
        );
    }

    #[test]
    fn a_root_that_is_an_object_only_by_reference_or_by_its_branches_says_so() {
        let node = with(json!({ "next": { "$ref": "#/$defs/Node" } }));
        let listed =
            as_object(&json!({ "$ref": "#/$defs/Node", "$defs": { "Node": node } })).unwrap();
        assert_eq!(
            (&listed["type"], &listed["properties"]),
            (&node["type"], &node["properties"])
        );
        assert!(
            validate(
                &compile(&listed).unwrap(),
                &json!({ "next": { "next": 1 } })
            )
            .is_err()
        );
        assert_eq!(
            as_object(&json!({ "anyOf": [node, node] })).unwrap()["type"],
            "object"
        );
        for other in [
            json!({}),
            json!(true),
            json!({ "anyOf": [node, { "type": "string" }] }),
        ] {
            assert!(as_object(&other).is_err(), "{other}");
        }
    }

    #[test]
    fn a_reference_to_a_file_is_not_followed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("other.json");
        std::fs::write(&path, "{}").unwrap();
        let target = url::Url::from_file_path(path).unwrap();
        assert!(compile(&with(json!({ "a": { "$ref": target } }))).is_err());
    }

    #[test]
    fn header_annotations_that_clients_would_drop_are_refused() {
        let marked = |kind: &str, name: &str| json!({ "type": kind, "x-mcp-header": name });
        let nested = routing_headers(&with(
            json!({ "a": with(json!({ "b": marked("string", "Region") })) }),
        ))
        .unwrap();
        assert_eq!(
            (nested[0].header.as_str(), nested[0].path.join(".")),
            ("mcp-param-region", "a.b".into())
        );
        for properties in [
            json!({ "a": marked("number", "A") }),
            json!({ "a": marked("string", "two words") }),
            json!({ "a": marked("string", "A"), "b": marked("string", "a") }),
            json!({ "a": { "items": marked("string", "A") } }),
        ] {
            assert!(
                routing_headers(&with(properties.clone())).is_err(),
                "{properties}"
            );
        }
    }
}
