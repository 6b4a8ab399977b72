//! The dashboard's files, built into the binary.
//!
//! The files hold no data, so they need no token. The page sends the admin token in a header and sets no cookie, so
//! another site cannot forge a request with the operator's credentials.

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};

/// The Content-Security-Policy. Requiring Trusted Types while allowing no policy makes the browser refuse every way of
/// turning text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    frame-ancestors 'none'; form-action 'none'; base-uri 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! assets {
    ($($file:literal),* $(,)?) => {
        &[$((concat!("/assets/", $file), include_str!(concat!("assets/", $file)))),*]
    };
}

/// Each file's path and text.
const ASSETS: &[(&str, &str)] = assets![
    "base.css",
    "pages.css",
    "api.js",
    "catalog.js",
    "connections.js",
    "deliveries.js",
    "dom.js",
    "events.js",
    "explain.js",
    "filters.js",
    "format.js",
    "main.js",
    "metrics.js",
    "plot.js",
    "refusals.js",
    "resend.js",
    "route.js",
    "sign-in.js",
    "sources.js",
    "subscriptions.js",
    "table.js",
    "timer.js",
    "usage.js",
    "widgets.js",
];

pub(super) async fn page() -> impl IntoResponse {
    file(HTML, include_str!("index.html"))
}

pub(super) fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for &(path, text) in ASSETS {
        let media_type = if path.ends_with(".css") { CSS } else { SCRIPT };
        router = router.route(path, get(async move || file(media_type, text)));
    }
    router
}

fn file(media_type: &'static str, text: &'static str) -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // The paths carry no version, so without this a browser could run cached scripts from before an upgrade.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}
