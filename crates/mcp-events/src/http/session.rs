//! Ties an `Mcp-Session-Id` to the caller who opened the session.
//!
//! MCP SDKs serve a session to whoever names it. So a client is given the inner service's id encrypted, and bound to
//! its principal and tenant. Any node can check that, and nothing is stored.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::json;

use super::Body;
use super::reply::Reply;
use super::request::has_stateless_version;
use crate::access::Caller;
use crate::protocol::Error;
use crate::store::Keys;

pub(super) const HEADER: &str = "mcp-session-id";

/// Translates the session id of one request, and of its response.
pub(super) struct Session<'a> {
    keys: &'a Keys,
    owner: String,
    /// The request's id as the inner service knows it, and as the client does.
    known: Option<(HeaderValue, HeaderValue)>,
}

impl<'a> Session<'a> {
    /// Puts the inner service's id in the request. `None` if the request names a session that is not the caller's.
    pub(super) fn open(keys: &'a Keys, caller: &Caller, request: &mut HeaderMap) -> Option<Self> {
        let owner = json!(["session", caller.principal(), caller.tenant()]).to_string();
        let mut known = None;
        // The stateless versions have no sessions, and a server ignores the header.
        let given = request.remove(HEADER);
        if let Some(sealed) = given.filter(|_| !has_stateless_version(request)) {
            let id = keys.decrypt(&owner, &URL_SAFE_NO_PAD.decode(&sealed).ok()?)?;
            let id = HeaderValue::from_bytes(&id).ok()?;
            request.insert(HEADER, id.clone());
            known = Some((id, sealed));
        }
        Some(Self { keys, owner, known })
    }

    /// Puts the client's id in the response. It stays the same for as long as the inner service's does.
    pub(super) fn seal(self, response: &mut HeaderMap) {
        let Some(id) = response.remove(HEADER) else {
            return;
        };
        let sealed = match self.known {
            Some((known, sealed)) if known == id => sealed,
            _ => URL_SAFE_NO_PAD
                .encode(self.keys.encrypt(&self.owner, id.as_bytes()))
                .try_into()
                .expect("base64 is visible ASCII"),
        };
        response.insert(HEADER, sealed);
    }
}

/// Another caller's session reads as one that has ended, and 404 makes a client open a new one.
pub(super) fn not_found() -> Response<Body> {
    let error = Error::InvalidRequest("There is no such session; initialize again".into());
    let mut response = Reply::anonymous().error(&error);
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}
