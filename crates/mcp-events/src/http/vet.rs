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
pub struct Vetted {
    /// Whether it is of a version with no handshake.
    pub is_stateless: bool,
    /// For `server/discover` and `initialize`, the result of a server with no capabilities.
    pub introduction: Option<Value>,
}

/// Holds a request to the rules of Streamable HTTP, for an inner service that knows nothing of them.
/// The error is the response that refuses it.
pub fn vet(headers: &HeaderMap, body: &[u8]) -> Result<Vetted, Box<Response<Body>>> {
    check(headers, body).map_err(|refused| Box::new(refused.response))
}

fn check(headers: &HeaderMap, body: &[u8]) -> Result<Vetted, Box<ErrorResponse>> {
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
    Ok(Vetted {
        is_stateless: reply.stateless,
        introduction: match (method.as_str(), reply.stateless) {
            ("server/discover", _) => Some(discovery(0)),
            ("initialize", false) => Some(handshake(&params)),
            _ => None,
        },
    })
}
