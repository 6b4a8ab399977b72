//! Adapts a stdio child's answers to the caller's protocol version. The stateless versions allow results that the
//! earlier ones do not, and have other error codes.

use mcp_events_util::json::Members;
use mcp_events_util::rpc;
use serde_json::{Value, json};

/// The methods whose results, in the stateless protocol, must say how long they may be cached.
const CACHEABLE: [&str; 5] = [
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
];
const RESOURCE_NOT_FOUND: i64 = -32002;
const URL_ELICITATION_REQUIRED: i64 = -32042;
const INVALID_PARAMS: i64 = -32602;

pub(super) fn for_stateless(answer: &mut Members, method: &str) {
    if let Some(mut result) = answer
        .get::<Members>("result")
        .filter(|it| !it.has("resultType"))
    {
        result.set("resultType", "complete");
        if CACHEABLE.contains(&method) {
            result.set("ttlMs", &0);
            result.set("cacheScope", "private");
        }
        answer.set("result", &result);
    }
    let mut error = answer.object("error");
    match error.get("code") {
        Some(RESOURCE_NOT_FOUND) => error.set("code", &INVALID_PARAMS),
        Some(URL_ELICITATION_REQUIRED) => error.set("code", &rpc::INTERNAL_ERROR),
        _ => return,
    }
    answer.set("error", &error);
}

/// For a caller that uses the handshake, a tool's output must be an object. Any other is put under `result`, as the
/// official SDKs do. `is_wrapped` says that the called tool's schema gets that treatment.
pub(super) fn for_handshake(answer: &mut Members, method: &str, is_wrapped: bool) {
    let Some(mut result) = answer.get::<Members>("result") else {
        return;
    };
    if result
        .get::<String>("resultType")
        .is_some_and(|it| it == "input_required")
    {
        let cause = "The upstream needs more input (input_required), which cannot be asked of a client of this protocol version";
        answer.remove("result");
        return answer.set("error", &rpc::error(rpc::INTERNAL_ERROR, cause));
    }
    result.remove("resultType");
    if let Some(mut tools) = result
        .get::<Vec<Members>>("tools")
        .filter(|_| method == "tools/list")
    {
        for tool in &mut tools {
            if let Some(schema) = tool.get("outputSchema").filter(needs_wrapping) {
                tool.set("outputSchema", &wrapped(schema));
            }
        }
        result.set("tools", &tools);
    }
    let output = result
        .raw("structuredContent")
        .filter(|_| method == "tools/call");
    if let Some(output) = output
        .filter(|it| is_wrapped || !it.get().starts_with('{'))
        .map(ToOwned::to_owned)
    {
        let mut content = result.get::<Vec<Value>>("content").unwrap_or_default();
        if content.iter().all(|it| it["type"] != "text") {
            content.push(json!({ "type": "text", "text": output.get() }));
            result.set("content", &content);
        }
        let mut object = Members::default();
        object.set("result", &output);
        result.set("structuredContent", &object);
    }
    answer.set("result", &result);
}

pub(super) fn needs_wrapping(output_schema: &Value) -> bool {
    !output_schema.is_null() && output_schema["type"] != "object"
}

fn wrapped(mut schema: Value) -> Value {
    move_references(&mut schema);
    let dialect = schema.get("$schema").cloned();
    let mut wrapper =
        json!({ "type": "object", "properties": { "result": schema }, "required": ["result"] });
    if let Some(dialect) = dialect {
        wrapper["$schema"] = dialect;
    }
    wrapper
}

/// Points each reference within a schema to its new place. A schema with an `$id` is its own root, and stays as it is.
fn move_references(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(move_references),
        Value::Object(members) if !members.get("$id").is_some_and(Value::is_string) => {
            for (name, member) in members {
                match (name.as_str(), member) {
                    ("$ref", Value::String(target))
                        if target == "#" || target.starts_with("#/") =>
                    {
                        target.insert_str(1, "/properties/result");
                    }
                    (_, member) => move_references(member),
                }
            }
        }
        _ => {}
    }
}
