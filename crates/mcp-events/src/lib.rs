//! Serve [MCP Events](https://github.com/modelcontextprotocol/ext-events) from a Rust MCP server.
//!
//! Agents subscribe to what happens in your app, and are woken by a signed webhook, a stream or a poll.
//! Events and subscriptions are durable, and one endpoint serves both ChatGPT and SEP-3415 clients.
//!
//! ```
//! use mcp_events::{Access, Caller, Catalog, EventType, Events, StaticTokens};
//!
//! #[derive(schemars::JsonSchema)]
//! struct Watch { document_id: String }
//! #[derive(schemars::JsonSchema, serde::Serialize)]
//! struct Comment { document_id: String, text: String }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let token = "a-long-random-token";
//! # let directory = tempfile::tempdir()?;
//! # let store = directory.path().join("events.db").display().to_string();
//! let catalog = Catalog::new([EventType::typed::<Watch, Comment>("comment.created", Access::Authenticated)])?;
//! let tokens = StaticTokens::from_iter([(token, Caller::new("alice"))]);
//! let events = Events::builder(store, catalog, tokens).open().await?;
//!
//! // To add events to an MCP service of your own: `events.layer().layer(service)`.
//! let app: axum::Router = axum::Router::new().route_service("/mcp", events.layer().standalone());
//!
//! let comment = Comment { document_id: "d1".into(), text: "Hello".into() };
//! events.publish_data("comment.created", &comment).await?;
//! events.shutdown().await;
//! # Ok(()) }
//! ```

mod access;
mod catalog;
mod cluster;
mod crypto;
mod delivery;
mod diagnostics;
mod egress;
mod engine;
mod error;
mod fair;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod http;
mod inspect;
mod metrics;
#[cfg(feature = "oauth")]
pub mod oauth;
mod protocol;
pub mod report;
mod routing;
mod store;
mod task;
mod time;
mod watches;
pub mod webhook;

pub use crate::access::{Authenticator, Authorizer, Caller, Denial, Outage, StaticTokens};
pub use crate::catalog::{Access, Catalog, CatalogError, EventType, Filter, Match};
pub use crate::delivery::retry_after;
pub use crate::egress::Proxy;
pub use crate::engine::{
    Builder, Connection, Entry, Events, KeyValues, NewEvent, PublishError, PublishErrorKind,
    Published, Reapplied, Settings, SourceHandle,
};
pub use crate::error::{OperationError, SettingsError};
pub use crate::http::{CheckedRequest, EventsLayer, EventsService, check_mirrored, check_request};
pub use crate::protocol::Dialect;
pub use crate::store::{OpenError, Seen, SeenChange, backup};
#[cfg(feature = "postgres")]
pub use crate::store::{install_schema, migrate};
pub use crate::time::to_rfc3339;
pub use crate::watches::{Checked, Visit, Watch, Watcher};
