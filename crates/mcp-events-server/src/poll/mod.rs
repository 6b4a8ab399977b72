//! Makes one poll of a URL, a command or the upstream. [`mcp_events_sources::changes`] interprets the answer.

mod command;
mod upstream;
mod url;

use std::time::Duration;

use bytes::Bytes;
use mcp_events_client::Client;
use mcp_events_sources::{PollConfig, Target};
use mcp_events_util::mask::Mask;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::child::Child;
use crate::config::UpstreamConfig;

/// The most bytes in one answer.
const MAX_ANSWER: usize = 16 << 20;
/// The most characters of the polled server's or command's output that an error quotes.
const MAX_QUOTE: usize = 300;

/// The upstream, once any child has been started.
#[derive(Clone)]
pub enum Upstream {
    Url(::url::Url),
    Child(Child),
}

impl Upstream {
    pub fn start(upstream: &UpstreamConfig, stop: &CancellationToken, tasks: &TaskTracker) -> Self {
        match upstream {
            UpstreamConfig::Url(url) => Self::Url(url.clone()),
            UpstreamConfig::Command { program, timeout } => {
                Self::Child(Child::start(program.clone(), *timeout, stop, tasks))
            }
        }
    }
}

/// The `ETag` and `Last-Modified` of the last answer. Sending them back lets a URL answer that nothing has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

pub enum Answer {
    New { body: Bytes, validators: Validators },
    Unchanged,
}

#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    pub(crate) retry_after: Option<Duration>,
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self {
            cause,
            retry_after: None,
        }
    }
}

/// Fetches the answer for one poll config, and keeps its connection from one poll to the next.
pub struct Fetcher {
    poll_config: PollConfig,
    upstream: Option<Upstream>,
    http: Option<reqwest::Client>,
    session: Option<Client>,
    /// Hides the poll config's secrets, which an error may quote.
    pub mask: Mask,
}

impl Fetcher {
    pub fn new(poll_config: &PollConfig, upstream: Option<Upstream>) -> Self {
        let values = poll_config
            .headers
            .values()
            .filter_map(|value| value.to_str().ok());
        // A server may quote a token without its scheme.
        let mut secrets =
            Vec::from_iter(values.filter_map(|it| Some(it.split(' ').next_back()?.to_owned())));
        let mut urls = Vec::new();
        match (&poll_config.target, &upstream) {
            (Target::Command(program), _) => secrets.extend(program.secrets()),
            (Target::Url(url), _) | (_, Some(Upstream::Url(url))) => urls.push(url.clone()),
            (_, Some(Upstream::Child(child))) => secrets.extend_from_slice(&child.secrets),
            (_, None) => {}
        }
        Self {
            poll_config: poll_config.clone(),
            upstream,
            http: None,
            session: None,
            mask: Mask::new(secrets, urls),
        }
    }

    /// Polls the target once. The future is safe to cancel.
    pub async fn ask(&mut self, validators: &Validators) -> Result<Answer, Fault> {
        let limit = self.poll_config.timeout;
        let too_slow = |_| {
            Fault::from(format!(
                "no whole answer came within {limit:?}; see poll.timeout"
            ))
        };
        let (method, params) = match self.poll_config.target.clone() {
            Target::Url(url) => {
                return timeout(limit, self.get(&url, validators))
                    .await
                    .map_err(too_slow)?;
            }
            Target::Command(program) => {
                return Ok(Answer::of(command::run(&program, limit, &self.mask).await?));
            }
            Target::Tool { name, arguments } => (
                "tools/call",
                json!({ "name": name, "arguments": arguments }),
            ),
            Target::Resource(uri) => ("resources/read", json!({ "uri": uri })),
        };
        let text = timeout(limit, self.ask_upstream(method, params))
            .await
            .map_err(too_slow)??;
        if text.len() > MAX_ANSWER {
            return Err(too_large().into());
        }
        Ok(Answer::of(text))
    }
}

impl Answer {
    fn of(body: impl Into<Bytes>) -> Self {
        Self::New {
            body: body.into(),
            validators: Validators::default(),
        }
    }
}

fn too_large() -> String {
    format!(
        "the answer is over {} MiB, and was cut off",
        MAX_ANSWER >> 20
    )
}
