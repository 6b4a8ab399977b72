//! Ties an `Mcp-Session-Id` to the caller who opened the session.
//!
//! MCP SDKs serve a session to anyone who knows its id. So the client gets the inner service's session id only in
//! encrypted form, bound to the client's principal and tenant. Any node can check such an id, and nothing is stored.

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
    /// The request's session id in both forms: plain for the inner service, and sealed for the client.
    known: Option<(HeaderValue, HeaderValue)>,
}

impl<'a> Session<'a> {
    /// Replaces the sealed session id in the request's headers with the inner service's id. Returns `None` if the
    /// request names a session that is not the caller's.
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

    /// Replaces the inner service's session id in the response's headers with a sealed id. The client keeps the same
    /// sealed id for as long as the inner service's id is unchanged.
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

/// Returns the 404 for a session that is not the caller's. To the client the session looks expired, so it opens
/// another.
pub(super) fn not_found() -> Response<Body> {
    let error = Error::InvalidRequest("There is no such session; initialize again".into());
    let mut response = Reply::anonymous().error(&error);
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}
