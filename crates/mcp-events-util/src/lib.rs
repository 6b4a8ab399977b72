//! Plumbing that the other crates of the workspace share. Nothing here knows of events.
//!
//! This crate is a part of the `mcp-events` binary. Its API may change in any release.

#![allow(missing_docs, reason = "only the workspace uses this crate")]
#![allow(
    missing_debug_implementations,
    reason = "many of its types hold secrets"
)]

pub mod backoff;
pub mod exit;
pub mod glob;
pub mod ids;
pub mod json;
pub mod mask;
#[cfg(feature = "net")]
pub mod net;
pub mod period;
pub mod program;
pub mod rpc;
pub mod sample;
pub mod span;
pub mod terminal;

/// Parses a URL. Returns `None` unless it is valid and its scheme is `http` or `https`.
pub fn web_url(text: &str) -> Option<url::Url> {
    let url = url::Url::parse(text).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Skips the byte order mark that some editors and servers put before UTF-8. Call it where bytes come in.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
