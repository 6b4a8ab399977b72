//! Rewrites the challenge in an upstream's 401 or 403. The upstream's own challenge would send the client to an address
//! that only the gateway can reach.

use axum::response::Response;
use http::header::{HOST, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use mcp_events::EventsLayer;
use url::Url;

#[derive(Clone)]
pub(super) struct Challenger {
    pub(super) public_url: Option<Url>,
    pub(super) layer: EventsLayer,
}

impl Challenger {
    /// Sets our own `WWW-Authenticate` on the response, with the `error` and `scope` of the upstream's challenge.
    pub(super) fn rewrite(
        &self,
        theirs: &str,
        request: &HeaderMap,
        mut response: Response,
    ) -> Response {
        let base = match &self.public_url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            // With no `public_url`, the layer has already checked that the `Host` is loopback.
            None => {
                let host = request.get(HOST).and_then(|host| host.to_str().ok());
                format!("http://{}", host.unwrap_or("localhost"))
            }
        };
        let mut ours = format!(
            r#"Bearer resource_metadata="{base}/.well-known/oauth-protected-resource/mcp""#
        );
        let usual = (response.status() == StatusCode::UNAUTHORIZED).then_some("invalid_token");
        if let Some(error) = parameter(theirs, "error").or(usual) {
            ours += &format!(r#", error="{error}""#);
        }
        let mut scopes = self.layer.scopes().unwrap_or_default();
        for scope in parameter(theirs, "scope")
            .unwrap_or_default()
            .split_whitespace()
        {
            if !scopes.iter().any(|known| known == scope) {
                scopes.push(scope.into());
            }
        }
        if !scopes.is_empty() {
            ours += &format!(r#", scope="{}""#, scopes.join(" "));
        }
        response
            .headers_mut()
            .extend(ours.try_into().ok().map(|ours| (WWW_AUTHENTICATE, ours)));
        response
    }
}

/// Returns a quoted parameter of a challenge. Escapes are not handled, because RFC 6750 allows no quote or backslash in
/// the values that are read here.
pub(crate) fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let opening = format!("{name}=\"");
    let is_whole_name = |at: usize| at == 0 || challenge[..at].ends_with([' ', '\t', ',']);
    let (at, _) = challenge
        .match_indices(&opening)
        .find(|&(at, _)| is_whole_name(at))?;
    let rest = &challenge[at + opening.len()..];
    rest.split_once('"')
        .map(|(value, _)| value)
        .filter(|value| !value.contains('\\'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_known_by_its_whole_name() {
        assert_eq!(parameter(r#"Bearer x_scope="a""#, "scope"), None);
        assert_eq!(
            parameter(r#"Bearer x_scope="a",scope="b c""#, "scope"),
            Some("b c")
        );
    }
}
