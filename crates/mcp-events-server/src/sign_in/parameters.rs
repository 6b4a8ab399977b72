//! The parameters of an OAuth request, from its query or its form.

use axum::body::Body;
use bytes::Bytes;
use mcp_events_util::{net, web_url};

use super::OAuthError;
use super::accounts::Site;

const MAX_BODY: usize = 16 << 10;

pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Parses a query or a form. A parameter with no value counts as absent (RFC 6749, section 3.1).
    pub(super) fn parse(encoded: &[u8]) -> Self {
        let pairs = url::form_urlencoded::parse(encoded).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(super) fn optional(&self, name: &str) -> Result<Option<&str>, OAuthError> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(OAuthError::new(
                "invalid_request",
                format!("{name} is given twice"),
            )),
        }
    }

    pub(super) fn required(&self, name: &str) -> Result<&str, OAuthError> {
        self.optional(name)?
            .ok_or_else(|| OAuthError::new("invalid_request", format!("{name} is required")))
    }

    /// Fails if the client wants a token for another server (RFC 8707). A client that names none gets one for this
    /// server.
    pub(super) fn check_resource(&self, site: &Site) -> Result<(), OAuthError> {
        let is_ours = |url: url::Url| {
            let url = url.as_str().trim_end_matches('/');
            url == site.resource || url == site.issuer
        };
        if self
            .all("resource")
            .all(|it| web_url(it).is_some_and(is_ours))
        {
            return Ok(());
        }
        let problem = format!("resource must be {}", site.resource);
        Err(OAuthError::new("invalid_target", problem))
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let pairs = self.0.iter().filter(move |(it, _)| it == name);
        pairs.map(|(_, value)| value.as_str())
    }
}

pub(super) async fn read_body(body: Body) -> Result<Bytes, OAuthError> {
    let problem = "the body must arrive whole, and be at most 16 KiB";
    let body = net::read_body(body, MAX_BODY).await;
    body.map_err(|_| OAuthError::new("invalid_request", problem))
}
