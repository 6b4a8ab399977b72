//! What a polled source asks, and how often.

use std::time::Duration;

use http::HeaderMap;
use jiff::SignedDuration;
use mcp_events_util::program::Program;
use serde_json::Value;
use url::Url;

use super::Pointer;

/// What a polled source asks, and how often. It has no `Debug`, because a URL or a header may hold a secret.
#[derive(Clone)]
pub struct PollConfig {
    /// What is asked.
    pub target: Target,
    /// For a URL, or an upstream that is reached by one.
    pub headers: HeaderMap,
    /// From the start of one poll to the start of the next.
    pub every: Duration,
    /// When a poll is cut off.
    pub timeout: Duration,
    /// What does not count as a change of an item. A step may be `*`.
    pub ignore: Vec<Pointer>,
    /// Whether the list is a text, with an item on each line.
    pub lines: bool,
}

/// What a poll asks.
#[derive(Clone)]
pub enum Target {
    /// A URL to GET.
    Url(Url),
    /// A program whose stdout is the answer.
    Command(Program),
    /// A tool of the upstream.
    Tool {
        /// The tool's name.
        name: String,
        /// Its arguments.
        arguments: Value,
    },
    /// The URI of a resource of the upstream.
    Resource(String),
}

impl PollConfig {
    /// It leaves out a URL's path and a command's arguments, which may be secret.
    pub fn describe(&self) -> String {
        let target = match &self.target {
            Target::Url(url) => url.origin().ascii_serialization(),
            Target::Command(program) => format!("the command {}", program.name()),
            Target::Tool { name, .. } => format!("the tool {name}"),
            Target::Resource(uri) => format!("the resource {uri}"),
        };
        let every = SignedDuration::try_from(self.every).unwrap_or_default();
        format!("{target}, every {every:#}")
    }
}
