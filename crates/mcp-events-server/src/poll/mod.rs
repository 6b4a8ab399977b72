//! Makes one poll of a URL, a command or the upstream. [`mcp_events_sources::changes`] interprets the answer.

mod command;
pub(crate) mod text;
mod upstream;
mod url;

use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use mcp_events_client::Client;
use mcp_events_sources::changes::{self, Page};
use mcp_events_sources::{PollConfig, Provider, Source, Target};
use mcp_events_util::backoff::Backoff;
use mcp_events_util::mask::Mask;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::child::Child;
use crate::config::UpstreamConfig;

/// The most bytes in one answer, over all its pages.
const MAX_ANSWER: usize = 16 << 20;
/// The most characters of the polled server's or command's output that an error quotes.
const MAX_QUOTE: usize = 300;
/// The longest pause after a refusal that does not say how long to wait.
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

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
    New {
        pages: Vec<Page>,
        validators: Validators,
        /// Why a list was not read to its end.
        problem: Option<String>,
    },
    Unchanged,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: String,
    pub(crate) status: Option<StatusCode>,
    pub(crate) retry_after: Option<Duration>,
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self {
            cause,
            status: None,
            retry_after: None,
        }
    }
}

/// Fetches the answer for one poll config, and keeps its connection from one poll to the next.
pub struct Fetcher {
    poll_config: PollConfig,
    follows_pages: bool,
    /// When the URL last gave a whole answer.
    read_at: Instant,
    backoff: Backoff,
    upstream: Option<Upstream>,
    /// Ends the source's own server.
    _server: DropGuard,
    http: Option<reqwest::Client>,
    session: Option<Client>,
    /// Hides the poll config's secrets, which an error may quote.
    pub mask: Mask,
}

impl Fetcher {
    /// Starts the source's own server, if it has one. That runs until the fetcher is dropped or `stop` is cancelled.
    pub fn new(
        source: &Source,
        poll_config: &PollConfig,
        upstream: Option<Upstream>,
        stop: &CancellationToken,
        tasks: &TaskTracker,
    ) -> Self {
        let stop = stop.child_token();
        let start =
            |program| Upstream::Child(Child::start(program, poll_config.timeout, &stop, tasks));
        let upstream = poll_config.server.clone().map(start).or(upstream);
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
            follows_pages: source.provider != Provider::Feed
                && changes::is_list(source, poll_config),
            read_at: Instant::now(),
            backoff: Backoff::new(2 * poll_config.every, MAX_BACKOFF),
            upstream,
            _server: stop.drop_guard(),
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
                return timeout(limit, self.get_pages(&url, validators))
                    .await
                    .map_err(too_slow)?;
            }
            Target::Command(program) => {
                let stdout = command::run(&program, limit, &self.mask).await?;
                return Ok(Answer::of(text::decode(&HeaderMap::new(), &stdout)));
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
            return Err(too_large(MAX_ANSWER).into());
        }
        Ok(Answer::of(text))
    }
}

impl Answer {
    fn of(text: String) -> Self {
        Self::New {
            pages: vec![Page { text, url: None }],
            problem: None,
            validators: Validators::default(),
        }
    }
}

fn too_large(limit: usize) -> String {
    format!(
        "the answer is over {} MiB, and was cut off",
        limit.max(MAX_ANSWER) >> 20
    )
}
