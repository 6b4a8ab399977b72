//! The rules of Streamable HTTP, applied for an inner service that has another transport.

use http::{HeaderMap, Response};
use serde_json::Value;

use super::Body;
use super::reply::ErrorResponse;
use super::request::{Call, NAME_HEADER, check_header};
use super::standalone::{discovery, handshake, read_message};
use crate::protocol::DialectChoice;

/// A request that has met the transport's rules.
#[derive(Debug)]
#[non_exhaustive]
pub struct CheckedRequest {
    /// Whether the request uses a stateless protocol version, which has no `initialize` handshake.
    pub is_stateless: bool,
    /// For `server/discover` and `initialize`, the result that a server with no capabilities would return. `None` for
    /// any other method.
    pub introduction: Option<Value>,
}

/// Checks a request against the rules of Streamable HTTP. This is for an inner service that does not apply those rules
/// itself, such as a bridge to a stdio server. The error is the response with which to refuse the request.
pub fn check_request(
    headers: &HeaderMap,
    body: &[u8],
) -> Result<CheckedRequest, Box<Response<Body>>> {
    check(headers, body).map_err(|refused| Box::new(refused.response))
}

/// Checks that a header such as `Mcp-Param-Region` mirrors a value of a stateless request's body. The error is the
/// message for JSON-RPC's error -32020.
pub fn check_mirrored(headers: &HeaderMap, name: &str, value: &Value) -> Result<(), String> {
    check_header(headers, name, value, true).map_err(|error| error.to_string())
}

fn check(headers: &HeaderMap, body: &[u8]) -> Result<CheckedRequest, Box<ErrorResponse>> {
    let message = read_message(body)?;
    let Call {
        method,
        params,
        reply,
    } = Call::new(&message, headers, &DialectChoice::default())?;
    let name = match method.as_str() {
        "tools/call" | "prompts/get" => Some(&params["name"]),
        "resources/read" => Some(&params["uri"]),
        _ => None,
    };
    if let Some(name) = name {
        check_header(headers, NAME_HEADER, name, reply.stateless)
            .map_err(|error| reply.refuse(error))?;
    }
    Ok(CheckedRequest {
        is_stateless: reply.stateless,
        introduction: match (method.as_str(), reply.stateless) {
            ("server/discover", _) => Some(discovery(0)),
            ("initialize", false) => Some(handshake(&params)),
            _ => None,
        },
    })
}
