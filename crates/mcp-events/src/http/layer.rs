//! Setting up the layer.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{BoxError, Layer, Service, ServiceExt};
use url::Url;

use super::budget::BodyBudget;
use super::{Endpoint, EventsService, InnerService, Standalone, allowlist};
use crate::engine::Events;
use crate::protocol::{Dialect, DialectChoice};

/// Adds events to a Streamable HTTP MCP service, such as `rmcp`'s.
///
/// Every request is authenticated first. The inner service finds the [`Caller`](crate::Caller) in the request's
/// extensions. If an outer middleware has already put a caller there, the layer uses that caller and checks no token.
///
/// A session of the inner service's is served only to the caller who opened it.
#[derive(Clone, Debug)]
#[must_use]
pub struct EventsLayer {
    pub(super) events: Events,
    pub(super) public_url: Option<Url>,
    pub(super) dialects: DialectChoice,
    pub(super) max_body: usize,
    pub(super) bodies: Arc<BodyBudget>,
    pub(super) allowed_origins: Vec<Url>,
    allowed_tools: Option<Arc<[String]>>,
    oauth_scopes: Option<Vec<String>>,
    scope_prefix: String,
    extra_scopes: Vec<String>,
}

impl Events {
    /// Returns a tower layer that serves these events.
    pub fn layer(&self) -> EventsLayer {
        let dialects = DialectChoice::default();
        EventsLayer {
            events: self.clone(),
            public_url: None,
            dialects,
            max_body: 4 << 20,
            bodies: Arc::default(),
            allowed_origins: Vec::new(),
            allowed_tools: None,
            oauth_scopes: None,
            scope_prefix: String::new(),
            extra_scopes: Vec::new(),
        }
    }
}

impl EventsLayer {
    /// Sets the URL by which clients reach the server, without `/mcp`. A request's `Host` must be this URL's host or
    /// loopback. A 401 points to `/.well-known/oauth-protected-resource/mcp` beneath this URL.
    pub fn public_url(self, url: Url) -> Self {
        Self {
            public_url: Some(url),
            ..self
        }
    }

    /// Lets pages from these origins call the endpoint from a browser. Pages from loopback and from the public URL's
    /// origin are always allowed.
    pub fn allowed_origins(self, origins: impl IntoIterator<Item = Url>) -> Self {
        Self {
            allowed_origins: origins.into_iter().collect(),
            ..self
        }
    }

    /// Speaks this dialect to everyone, instead of choosing one for each request.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialects.forced = Some(dialect);
        self
    }

    /// Speaks this dialect to clients whose name or User-Agent starts with `prefix`.
    pub fn client_dialect(mut self, prefix: impl Into<String>, dialect: Dialect) -> Self {
        self.dialects.by_client.push((prefix.into(), dialect));
        self
    }

    /// Sets the largest request body, in bytes. The default is 4 MiB.
    pub fn max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// Lets callers list and call only these tools of the inner service, and none of its resources or prompts. The
    /// layer's own read tools stay available.
    pub fn allowed_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            allowed_tools: Some(names.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Says that callers sign in with OAuth. The read tools then declare these scopes and the catalog's
    /// in `securitySchemes`, which is where ChatGPT learns what to ask for.
    pub fn oauth(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            oauth_scopes: Some(scopes.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Sets a prefix that a client must put before each scope that it asks for, as Microsoft Entra requires. A
    /// [`Caller`](crate::Caller)'s scopes do not have the prefix.
    pub fn scope_prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            scope_prefix: prefix.into(),
            ..self
        }
    }

    /// Sets further scopes that a client should ask for, such as `offline_access`. They get no prefix.
    pub fn extra_scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            extra_scopes: scopes.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Returns a complete MCP server that offers only events and their read tools.
    pub fn standalone(&self) -> EventsService {
        self.layer(Standalone)
    }

    /// Returns the RFC 9728 document to serve at `/.well-known/oauth-protected-resource/mcp`. `resource` is the
    /// endpoint's URL as clients know it.
    pub fn resource_metadata(&self, resource: &str, issuer: Option<&str>) -> Value {
        let mut document = json!({ "resource": resource, "bearer_methods_supported": ["header"] });
        if let Some(issuer) = issuer {
            document["authorization_servers"] = json!([issuer]);
        }
        if let Some(scopes) = self.scopes().filter(|scopes| !scopes.is_empty()) {
            document["scopes_supported"] = scopes.into();
        }
        document
    }

    /// Returns the scopes that a client should ask for, or `None` unless callers sign in with OAuth.
    pub fn scopes(&self) -> Option<Vec<String>> {
        let needed = [
            self.oauth_scopes.clone()?,
            self.events.engine().catalog().scopes(),
        ]
        .concat();
        let mut scopes = self.extra_scopes.clone();
        scopes.extend(
            needed
                .iter()
                .map(|scope| format!("{}{scope}", self.scope_prefix)),
        );
        scopes.sort();
        scopes.dedup();
        Some(scopes)
    }
}

impl<S, B> Layer<S> for EventsLayer
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Service = EventsService;

    fn layer(&self, inner: S) -> EventsService {
        let inner = inner
            .map_response(|response| response.map(|body| body.map_err(Into::into).boxed_unsync()));
        let mut inner = InnerService::new(inner);
        if let Some(tools) = &self.allowed_tools {
            inner = allowlist::wrap(inner, tools.clone());
        }
        EventsService(Arc::new(Endpoint {
            layer: self.clone(),
            inner,
            clashes: Default::default(),
        }))
    }
}
