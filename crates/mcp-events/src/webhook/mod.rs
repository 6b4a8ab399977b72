//! [Standard Webhooks](https://www.standardwebhooks.com) as MCP Events uses it: secrets, signatures,
//! and a strict receiver. Nothing here does IO.

mod receiver;
mod secret;

pub use receiver::{Handling, Received, Receiver, Refusal};
pub use secret::{Secret, SecretError};

/// The largest body that is sent or received, in bytes.
pub const MAX_BODY: usize = 262_144;

pub(crate) const ID: &str = "webhook-id";
pub(crate) const TIMESTAMP: &str = "webhook-timestamp";
pub(crate) const SIGNATURE: &str = "webhook-signature";
pub(crate) const SUBSCRIPTION: &str = "x-mcp-subscription-id";
pub use crate::protocol::is_loopback;
