//! The JSON-RPC messages that the binary makes itself, and their error codes.

use serde::Serialize;
use serde_json::{Value, json};

use crate::json::Members;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INTERNAL_ERROR: i64 = -32603;
/// This code is from the Language Server Protocol, since MCP has none for a cancelled request.
pub const REQUEST_CANCELLED: i64 = -32800;

/// Builds a notification. Adding an `id` makes it a request.
pub fn notification(method: &str, params: Option<&Value>) -> Value {
    let mut message = json!({ "jsonrpc": "2.0", "method": method });
    if let Some(params) = params {
        message["params"] = params.clone();
    }
    message
}

pub fn success(id: &(impl Serialize + ?Sized), result: &Value) -> Members {
    let mut answer = envelope(id);
    answer.set("result", result);
    answer
}

pub fn failure(id: &(impl Serialize + ?Sized), code: i64, message: &str) -> Members {
    let mut answer = envelope(id);
    answer.set("error", &error(code, message));
    answer
}

pub fn method_not_found(id: &(impl Serialize + ?Sized)) -> Members {
    failure(id, METHOD_NOT_FOUND, "Method not found")
}

/// Builds the error answer to a request that has not been parsed. The answer repeats the request's id if the request
/// has one that is not an array or an object.
pub fn failure_for(request: &[u8], error: &Value) -> Members {
    let request = serde_json::from_slice::<Members>(request).unwrap_or_default();
    let mut answer = Members::default();
    answer.set("jsonrpc", "2.0");
    if let Some(id) = request
        .raw("id")
        .filter(|id| !id.get().starts_with(['[', '{']))
    {
        answer.set("id", id);
    }
    answer.set("error", error);
    answer
}

/// Builds the `error` member of an answer.
pub fn error(code: i64, message: &str) -> Value {
    json!({ "code": code, "message": message })
}

fn envelope(id: &(impl Serialize + ?Sized)) -> Members {
    let mut answer = Members::default();
    answer.set("jsonrpc", "2.0");
    answer.set("id", id);
    answer
}
