//! The other side of the wire: an MCP client, a callback, and a client of the admin API.

mod admin;
mod callback;
mod flags;
mod mcp;

pub(crate) use self::admin::{AdminClient, AdminFlags};
pub(crate) use self::callback::{Callback, DEFAULT_LISTEN};
pub(crate) use self::flags::{CallbackFlags, ServerFlags, http_url};
pub(crate) use self::mcp::{
    CallError, Client, EXTENSION, Exchange, Frames, HANDSHAKE_VERSION, Mode, TIMEOUT, VERSION,
    parse_dialect, parse_object,
};
