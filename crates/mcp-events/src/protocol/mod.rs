//! The wire's vocabulary: events, errors, dialects, callback URLs and canonical JSON. No IO.

mod callback;
mod dialect;
mod error;
mod event;
pub(crate) mod json;
mod loopback;
pub(crate) mod tenant;
pub(crate) mod traceparent;

pub(crate) use callback::{CallbackUrl, Origin};
pub use dialect::Dialect;
pub(crate) use dialect::{ClientHints, DialectChoice, EXTENSION};
pub(crate) use error::{Error, Missing, Reason};
pub(crate) use event::{CURSOR_LENGTH, Event, Position, safe_event_id};
pub use loopback::is_loopback;

/// A way for events to reach a client.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// The server posts each event to a callback.
    #[default]
    Webhook,
    /// The client holds a stream open.
    Push,
    /// The client asks for what is new.
    Poll,
}
pub(crate) use self::tenant::Tenant;
