//! What a polled source asks, and how often.

use std::time::Duration;

use http::HeaderMap;
use jiff::SignedDuration;
use mcp_events_util::program::Program;
use serde_json::Value;
use url::Url;

use super::Pointer;
use super::watch::Selector;

/// What a polled source asks, and how often. It has no `Debug`, because a URL or a header may hold a secret.
#[derive(Clone)]
pub struct PollConfig {
    /// What is polled.
    pub target: Target,
    /// The headers to send, if the target is a URL or an upstream that is reached by a URL.
    pub headers: HeaderMap,
    /// The time from the start of one poll to the start of the next.
    pub every: Duration,
    /// How long one poll may take.
    pub timeout: Duration,
    /// The parts of an item whose changes are ignored. A step of a pointer may be `*`.
    pub ignore: Vec<Pointer>,
    /// Whether the list is a text, with an item on each line.
    pub lines: bool,
    /// The part of an HTML answer whose visible text takes the answer's place.
    pub selector: Option<Selector>,
    /// The most pages that one poll of a URL reads.
    pub pages: usize,
    /// The source's own stdio server, which is asked in place of the upstream.
    pub server: Option<Program>,
}

/// What a poll asks.
#[derive(Clone)]
pub enum Target {
    /// A URL to GET.
    Url(Url),
    /// A program whose stdout is the answer.
    Command(Program),
    /// A tool of the upstream, or of the source's own server.
    Tool {
        /// The tool's name.
        name: String,
        /// The tool's arguments.
        arguments: Value,
    },
    /// The URI of a resource of the upstream, or of the source's own server.
    Resource(String),
}

impl PollConfig {
    /// Polls a target every minute, and reads one page.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            headers: HeaderMap::new(),
            every: Duration::from_secs(60),
            timeout: Duration::from_secs(60),
            ignore: Vec::new(),
            lines: false,
            selector: None,
            pages: 1,
            server: None,
        }
    }

    /// Describes the target and the interval. A URL's path and a command's arguments are left out, since
    /// they may be secret.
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
