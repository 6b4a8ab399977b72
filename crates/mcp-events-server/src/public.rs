//! The public listener: `/mcp`, link URLs, sources, the OAuth metadata and our own sign-in.

use axum::Json;
use axum::Router;
use axum::extract::{Path, Request};
use axum::routing::{any, get, post};
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, AUTHORIZATION};
use mcp_events::{Events, EventsLayer};
use mcp_events_util::exit::Result;
use tower::{Layer, ServiceExt};

use super::auth::Auth;
use super::gateway::{Gateway, StdioGateway};
use super::problem::Problem;
use super::sign_in::SignIn;
use super::sources::{self, Sources};
use crate::config::Config;
use crate::poll::Upstream;

/// Builds the public listener's router. `resource` is the `/mcp` URL as clients know it.
pub(super) fn router(
    config: &Config,
    events: &Events,
    auth: &Auth,
    sign_in: &SignIn,
    sources: &Sources,
    upstream: Option<Upstream>,
    resource: String,
) -> Result<Router> {
    let layer = layer(config, events);
    let mcp = match upstream {
        Some(Upstream::Url(url)) => {
            layer.layer(Gateway::new(url, config, layer.clone())?.service())
        }
        Some(Upstream::Child(child)) => layer.layer(StdioGateway::new(child).service()),
        None => layer.standalone(),
    };

    let (linked, auth) = (mcp.clone(), auth.clone());
    let link = async move |Path(token): Path<String>, mut request: Request| {
        // Only the link's token counts, and any `Authorization` is ignored. A wrong link gets the same 401 as no token.
        request.headers_mut().remove(AUTHORIZATION);
        if let Some(caller) = auth.link(&token) {
            request.extensions_mut().insert(caller);
        }
        linked.oneshot(request).await
    };

    let issuer = config
        .oauth
        .as_ref()
        .map(|oauth| oauth.settings.issuer.clone());
    let own = sign_in.clone();
    let metadata = get(async move || {
        let document = layer.resource_metadata(&resource, own.issuer().or(issuer.as_deref()));
        ([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(document))
    });
    // A browser sends a CORS preflight here too, because clients add their protocol version as a header.
    let metadata = metadata.options_service(mcp.clone());

    let receive = post(sources::receive).with_state(sources.clone());

    Ok(Router::new()
        .route_service("/mcp", mcp.clone())
        .route_service("/mcp/", mcp)
        .route("/mcp/{token}", any(link))
        .route("/.well-known/oauth-protected-resource", metadata.clone())
        .route("/.well-known/oauth-protected-resource/mcp", metadata)
        .route("/sources/{name}", receive.clone())
        .route("/sources/{name}/", receive.clone())
        .route("/sources/{name}/{*rest}", receive)
        .route("/healthz", get(async || "ok\n"))
        .merge(sign_in.router())
        .fallback(Problem::no_route))
}

fn layer(config: &Config, events: &Events) -> EventsLayer {
    let mut layer = events
        .layer()
        .allowed_origins(config.allowed_origins.clone());
    if let Some(url) = &config.public_url {
        layer = layer.public_url(url.clone());
    }
    if let Some(dialect) = config.dialect {
        layer = layer.dialect(dialect);
    }
    if let Some(tools) = &config.upstream_tools {
        layer = layer.allowed_tools(tools);
    }
    if let Some(bytes) = config.request_bytes {
        layer = layer.max_body(bytes);
    }
    if let Some(oauth) = &config.oauth {
        layer = layer
            .oauth(&oauth.settings.required_scopes)
            .scope_prefix(&oauth.scope_prefix)
            .extra_scopes(&oauth.extra_scopes);
    } else if config.tokens.iter().any(|token| token.sign_in) {
        layer = layer.oauth(None::<String>);
    }
    config
        .client_dialects
        .iter()
        .fold(layer, |layer, (prefix, dialect)| {
            layer.client_dialect(prefix, *dialect)
        })
}
