//! What a polled source asks, and how often.

use std::time::Duration;

use http::HeaderMap;
use jiff::SignedDuration;
use serde_json::Value;
use url::Url;

use super::Pointer;
use crate::program::Program;

/// It has no `Debug`, because a URL or a header may hold a secret.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub(crate) target: Target,
    /// For a URL, or an upstream that is reached by one.
    pub(crate) headers: HeaderMap,
    pub(crate) every: Duration,
    pub(crate) timeout: Duration,
    /// What does not count as a change of an item. A step may be `*`.
    pub(crate) ignore: Vec<Pointer>,
    /// Whether the list is a text, with an item on each line.
    pub(crate) lines: bool,
}

#[derive(Clone)]
pub(crate) enum Target {
    Url(Url),
    Command(Program),
    Tool { name: String, arguments: Value },
    Resource(String),
}

impl Recipe {
    /// It leaves out a URL's path and a command's arguments, which may be secret.
    pub(crate) fn describe(&self) -> String {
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
