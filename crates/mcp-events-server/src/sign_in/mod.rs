//! The server's own OAuth 2.1 authorization server, for one person or a small team.
//!
//! The accounts are the config's tokens that have `sign_in = true`. A person signs a client in by pasting such a token
//! on our page. Only that writes to the store: a request from anyone else leaves nothing there but a refusal.
//!
//! Every client is a public client, so PKCE protects a code and rotation protects a refresh token (RFC 9700).

mod accounts;
mod authorize;
mod client;
mod documents;
mod grant;
mod page;
mod parameters;
mod token;

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, RETRY_AFTER,
};
use http::{Method, StatusCode};
use mcp_events::report::RefusalKind;
use mcp_events::{Caller, Denial, Events, OperationError, Outage};
use parking_lot::RwLock;
use serde_json::{Value, json};

pub(crate) use self::accounts::Accounts;
use self::accounts::{Kind, Site};
use self::documents::Documents;
use crate::problem::Problem;

/// The longest lifetime of a signed-in client's subscriptions. It bounds how long they outlast a revoked grant.
const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct SignIn {
    events: Events,
    site: Arc<Site>,
    accounts: Arc<RwLock<Accounts>>,
    documents: Arc<Documents>,
}

impl SignIn {
    /// `issuer` is the public URL, with no slash at its end.
    pub(crate) fn new(events: &Events, issuer: &str, accounts: Arc<RwLock<Accounts>>) -> Self {
        Self {
            events: events.clone(),
            site: Arc::new(Site {
                issuer: issuer.into(),
                resource: format!("{issuer}/mcp"),
            }),
            accounts,
            documents: Arc::new(Documents::new(events)),
        }
    }

    /// Returns our issuer identifier, or `None` if no token can sign in.
    pub(crate) fn issuer(&self) -> Option<&str> {
        (!self.accounts.read().is_empty()).then_some(&self.site.issuer)
    }

    pub(crate) fn router(&self) -> Router {
        const METADATA: &str = "/.well-known/oauth-authorization-server";
        let mut router = Router::new().route(METADATA, get(metadata));
        // RFC 8414 puts the issuer's path after the well-known name.
        if self.site.issuer.splitn(4, '/').count() == 4 {
            router = router.route(&format!("{METADATA}/{{*path}}"), get(metadata));
        }
        router
            .route("/oauth/register", post(client::register))
            .route("/oauth/token", post(token::exchange))
            .layer(from_fn(allow_any_origin))
            .route(
                "/oauth/authorize",
                get(authorize::ask).post(authorize::decide),
            )
            .layer(from_fn_with_state(self.clone(), only_if_on))
            .with_state(self.clone())
    }

    /// Returns the caller whose access token this is.
    pub(crate) async fn authenticate(&self, token: &str) -> Result<Caller, Denial> {
        let checked = self.accounts.read().check(&self.site, Kind::Access, token);
        let (account, claims) = checked.map_err(|cause| Denial::Faulty(cause.into()))?;
        let grant = grant::read(&self.events, &account, &claims.grant).await;
        if grant.map_err(Outage::new)?.is_none() {
            return Err(Denial::Faulty("its sign-in has been revoked".into()));
        }
        let expiry = UNIX_EPOCH + Duration::from_secs(claims.exp);
        let caller = account.caller.clone();
        Ok(caller.with_expiry(expiry).with_max_ttl(MAX_TTL))
    }

    /// Deletes the grants of tokens that the config no longer has, so that putting a token back does not revive them.
    pub(crate) async fn forget_removed(&self) {
        let forget = async {
            if self.events.is_config_in_force().await? {
                let ids = self.accounts.read().ids();
                grant::prune(&self.events, |account| ids.contains(account)).await?;
            }
            Ok::<_, OperationError>(())
        };
        if let Err(cause) = forget.await {
            tracing::error!(%cause, "cannot delete the sign-ins of removed tokens");
        }
    }

    /// Records why a step of a sign-in failed. Text from the request must come after a double quote.
    fn record(&self, cause: &str) {
        let cause = format!("a sign-in failed: {cause}");
        self.events.record_refusal(RefusalKind::SignIn, &cause);
    }
}

async fn metadata(State(sign_in): State<SignIn>) -> Json<Value> {
    let issuer = &sign_in.site.issuer;
    Json(json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}/oauth/authorize"),
        "token_endpoint": format!("{issuer}/oauth/token"),
        "registration_endpoint": format!("{issuer}/oauth/register"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn only_if_on(State(sign_in): State<SignIn>, request: Request, next: Next) -> Response {
    match sign_in.issuer() {
        Some(_) => ([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response(),
        None => Problem::no_route().await.into_response(),
    }
}

/// Lets clients that run in a browser call an endpoint. That is safe because no endpoint uses cookies.
async fn allow_any_origin(request: Request, next: Next) -> Response {
    let origin = [(ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
    if request.method() == Method::OPTIONS {
        let headers = [(ACCESS_CONTROL_ALLOW_HEADERS, "*")];
        return (StatusCode::NO_CONTENT, origin, headers).into_response();
    }
    (origin, next.run(request).await).into_response()
}

/// An error as OAuth defines it (RFC 6749, sections 4.1.2.1 and 5.2).
#[derive(Debug, PartialEq, Eq)]
struct OAuthError {
    code: &'static str,
    /// It never quotes the request, and has no double quote or backslash, which OAuth does not allow in it.
    description: String,
}

impl OAuthError {
    const UNAVAILABLE: &str = "temporarily_unavailable";

    fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self {
            code,
            description: description.into(),
        }
    }

    fn status(&self) -> StatusCode {
        match self.code {
            Self::UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl From<OperationError> for OAuthError {
    fn from(cause: OperationError) -> Self {
        tracing::warn!(target: "mcp_events::refusal", %cause, "cannot serve a sign-in");
        Self::new(
            Self::UNAVAILABLE,
            "the store is unavailable; try again shortly",
        )
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let retry = (self.code == Self::UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        let body = json!({ "error": self.code, "error_description": self.description });
        (self.status(), retry, Json(body)).into_response()
    }
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    use base64::Engine;
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref());
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(hash)
}

/// Returns the time in Unix seconds.
fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}
