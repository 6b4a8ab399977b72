//! `GET /openapi.json`. The schemas come from the types that the routes read and write.

use mcp_events::report::Paging;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Route;

pub(super) const JSON: &str = "application/json";

/// Collects the schemas that operations refer to.
pub(super) struct Schemas {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

impl Schemas {
    pub(super) fn request<T: JsonSchema>(&mut self) -> Schema {
        self.requests.subschema_for::<T>()
    }

    pub(super) fn answer<T: JsonSchema>(&mut self) -> Schema {
        self.answers.subschema_for::<T>()
    }
}

pub(super) fn document(routes: Vec<Route>) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut collected = Schemas {
        requests: settings.clone().into_generator(),
        answers: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = (route.describe)(&mut collected);
    }
    let mut schemas = collected.requests.take_definitions(true);
    schemas.extend(collected.answers.take_definitions(true));
    schemas.insert("Problem".into(), problem());
    schemas.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "mcp-events admin API",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "The private listener. The admin token can do everything, the read token can only GET, and the publish token can only publish and list the event types.",
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    })
}

pub(super) fn body(schema: impl Into<Value>) -> Value {
    json!({ "required": true, "content": { JSON: { "schema": schema.into() } } })
}

pub(super) fn responses(
    status: u16,
    media_type: &str,
    schema: impl Into<Value>,
    problems: &[u16],
) -> Value {
    let success =
        json!({ "description": "Done.", "content": { media_type: { "schema": schema.into() } } });
    let problem = |&status: &u16| {
        let description = match status {
            400 => "The request is malformed.",
            401 => "The token is missing or wrong.",
            403 => "This token may not do that.",
            404 => "What the path names does not exist, or is no longer kept.",
            413 => "The request or an event is too large.",
            422 => "The request does not fit the catalog or the list.",
            _ => "The store is unavailable. Try again after Retry-After.",
        };
        let content = json!({ "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } });
        (
            status.to_string(),
            json!({ "description": description, "content": content }),
        )
    };
    [(status.to_string(), success)]
        .into_iter()
        .chain(problems.iter().map(problem))
        .collect()
}

/// Returns the OpenAPI parameters for a list's filter and paging. A query string has no null, so an optional member is
/// described by its non-null type.
pub(super) fn parameters<Filter: JsonSchema>() -> Vec<Value> {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|it| it.inline_subschemas = true)
        .into_generator();
    let wholes = [
        generator.root_schema_for::<Filter>(),
        generator.root_schema_for::<Paging>(),
    ]
    .map(Value::from);
    let parameter = |(name, member): (&String, &Value)| {
        let mut schema = member["anyOf"].get(0).unwrap_or(member).clone();
        schema["type"] = member["type"].get(0).cloned().unwrap_or(json!("string"));
        schema
            .as_object_mut()
            .map(|schema| schema.shift_remove("description"));
        json!({ "name": name, "in": "query", "description": member["description"], "schema": schema })
    };
    wholes
        .iter()
        .filter_map(|whole| whole["properties"].as_object())
        .flatten()
        .map(parameter)
        .collect()
}

/// Returns the OpenAPI parameter for a part of the path.
pub(super) fn in_path(name: &str) -> Value {
    json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } })
}

/// Returns the schema of an object in which all of these properties are required.
pub(super) fn object(properties: Value) -> Value {
    let required: Vec<_> = properties
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .collect();
    json!({ "type": "object", "required": required, "properties": properties })
}

fn problem() -> Value {
    let text = json!({ "type": "string" });
    let mut problem = object(
        json!({ "type": text, "title": text, "status": { "type": "integer" }, "detail": text }),
    );
    problem["properties"]["index"] =
        json!({ "type": "integer", "description": "The event at fault, in a batch." });
    problem
}
