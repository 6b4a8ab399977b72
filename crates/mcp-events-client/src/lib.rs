//! The client side of MCP Events: an MCP client, a callback, [`watch`] and the graders in [`check`].
//! It works with any server, so it does not depend on ours.
//!
//! This crate is a part of the `mcp-events` binary. Its API may change in any release.

#![allow(missing_docs, reason = "only the workspace uses this crate")]
#![allow(
    missing_debug_implementations,
    reason = "many of its types hold secrets"
)]

mod callback;
pub mod check;
mod flags;
mod mcp;
pub mod watch;

pub use self::callback::{Callback, DEFAULT_LISTEN};
pub use self::flags::{CallbackFlags, ServerFlags, http_url};
pub(crate) use self::mcp::{CallError, EXTENSION, Exchange, Frames};
pub use self::mcp::{
    Client, HANDSHAKE_VERSION, Mode, TIMEOUT, VERSION, parse_dialect, parse_object,
};
