//! The sign-in page and its error page. They have no script, and load nothing.

use axum::response::{Html, IntoResponse, Response};
use html_escape::encode_quoted_attribute as escape;
use http::header::{
    CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use mcp_events::webhook::is_loopback;
use url::Url;

use super::OAuthError;

const STYLE: &str = include_str!("page.css");

/// The Content-Security-Policy. It has no `form-action`, because browsers apply that to every redirect that follows
/// the form, including the client's own.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'";

/// The page that asks a person to sign a client in.
pub(super) struct Consent<'a> {
    pub(super) server: &'a str,
    pub(super) name: Option<String>,
    /// The URL of the client's metadata document, unless it has registered itself.
    pub(super) document: Option<Url>,
    /// The client's redirect URI, with the error that says that the person declined.
    pub(super) cancel: Url,
    /// The query of the authorization request.
    pub(super) query: &'a str,
    /// What was wrong with the last try.
    pub(super) problem: Option<&'a str>,
}

impl IntoResponse for Consent<'_> {
    fn into_response(self) -> Response {
        let name = escape(self.name.as_deref().unwrap_or("An app with no name"));
        let source = match &self.document {
            Some(url) => format!("That name comes from <b>{}</b>.", escape(url.authority())),
            None => "The app chose that name itself, and nobody has checked it.".into(),
        };
        let mut destination = format!("<b>{}</b>", escape(self.cancel.authority()));
        if is_loopback(&self.cancel) {
            destination += ", which is a program on this device. Any program here could have asked";
        }
        let (server, query, cancel) = (
            escape(self.server),
            escape(self.query),
            escape(self.cancel.as_str()),
        );
        let problem = self
            .problem
            .map(|it| format!(r#"<p id="problem" role="alert">{}</p>"#, escape(it)));
        let problem = problem.unwrap_or_default();
        page(&format!(
            r#"<h1><q><bdi>{name}</bdi></q> wants to connect</h1>
<p>{source}</p>
<p>It will be able to watch your events and call your tools at {server}.</p>
<p class="destination">Signing in gives that access to {destination}.</p>
<p>Go on only if you have just asked this app to connect.</p>
<form method="post" action="?{query}">
<label for="token">Your token</label>
<input id="token" name="token" type="password" autocomplete="current-password" aria-describedby="problem hint" required autofocus>
{problem}
<p id="hint">Whoever runs the server can print it with <code>mcp-events token</code>. The app never sees it.</p>
<button>Sign in</button> <a href="{cancel}">Cancel</a>
</form>"#
        ))
    }
}

pub(super) struct ErrorPage {
    pub(super) error: OAuthError,
    /// The client's redirect URI with this error, if that URI is known to be the client's.
    pub(super) back: Option<Box<Url>>,
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let link = self.back.map(|url| {
            let (host, url) = (escape(url.authority()), escape(url.as_str()));
            format!(r#"<p><a href="{url}">Go back to {host}</a></p>"#)
        });
        let main = format!(
            "<h1>This sign-in cannot go on</h1>\n<p>The app's request was refused: {} (<code>{}</code>).</p>\n{}",
            escape(&self.error.description),
            self.error.code,
            link.unwrap_or_default(),
        );
        (self.error.status(), page(&main)).into_response()
    }
}

fn page(main: &str) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, the form's `Origin` would be `null`, and could not be checked.
        (REFERRER_POLICY, "same-origin"),
    ];
    let html = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in to mcp-events</title>
<style>{STYLE}</style>
<main>
{main}
</main>
</html>
"#
    );
    (headers, Html(html)).into_response()
}
