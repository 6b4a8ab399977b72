//! A source's `poll` table.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use mcp_events_sources::{PollConfig, Provider, Target};
use mcp_events_util::exit::Result;

use super::document::Document;
use super::file;
use super::programs::UpstreamConfig;

const EVERY: Duration = Duration::from_secs(60);
const FEED_EVERY: Duration = Duration::from_secs(300);
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
/// The range of the default timeout.
const MIN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(60);

impl Document {
    /// Checks a source's `poll` table, whose key is `key`, and returns its poll config.
    pub(super) fn poll_config(
        &self,
        key: &str,
        provider: Provider,
        poll: &file::Poll,
        upstream: Option<&UpstreamConfig>,
    ) -> Result<PollConfig> {
        let wrong = |part: &str, problem: &str| Err(self.wrong(&format!("{key}.{part}"), problem));
        let target = self.target(key, poll)?;
        let asks_upstream = matches!(target, Target::Tool { .. } | Target::Resource(_));
        let is_url = matches!(target, Target::Url(_));
        if provider == Provider::Feed && (!is_url || poll.lines) {
            return Err(self.wrong(
                key,
                r#"of a feed takes url, and every; for anything else write provider = "poll""#,
            ));
        }
        if asks_upstream && upstream.is_none() {
            return Err(self.wrong(
                key,
                "asks the upstream, so set upstream or upstream_command",
            ));
        }
        let is_http = is_url || (asks_upstream && matches!(upstream, Some(UpstreamConfig::Url(_))));
        if !poll.headers.is_empty() && !is_http {
            return wrong(
                "headers",
                "is used only with url, or an upstream that has one",
            );
        }
        if poll.arguments.is_some() && poll.tool.is_none() {
            return wrong("arguments", "is used only with tool");
        }
        if !poll.env.is_empty() && poll.command.is_none() {
            return wrong("env", "is used only with command");
        }
        if poll
            .ignore
            .iter()
            .any(|pointer| pointer.as_str().is_empty())
        {
            return wrong(
                "ignore",
                r#"has "", which is the whole item, so nothing would ever change"#,
            );
        }
        for (name, span) in [("every", poll.every), ("timeout", poll.timeout)] {
            if span.is_some_and(|span| !(SHORTEST..=LONGEST).contains(&span.0)) {
                return wrong(name, "must be from 10ms to 366d");
            }
        }
        let usual = if provider == Provider::Feed {
            FEED_EVERY
        } else {
            EVERY
        };
        let every = poll.every.map_or(usual, |span| span.0);
        Ok(PollConfig {
            target,
            headers: self.headers(key, poll)?,
            every,
            timeout: poll
                .timeout
                .map_or(every.clamp(MIN_TIMEOUT, MAX_TIMEOUT), |span| span.0),
            ignore: poll.ignore.clone(),
            lines: poll.lines,
        })
    }

    fn target(&self, key: &str, poll: &file::Poll) -> Result<Target> {
        match (&poll.url, &poll.command, &poll.tool, &poll.resource) {
            (Some(url), None, None, None) => {
                let key = format!("{key}.url");
                Ok(Target::Url(self.url(&key, &self.secret(&key, url)?)?))
            }
            (None, Some(words), None, None) => {
                let (key, env_key) = (format!("{key}.command"), format!("{key}.env"));
                Ok(Target::Command(
                    self.program(&key, words, &env_key, &poll.env)?,
                ))
            }
            (None, None, Some(name), None) => Ok(Target::Tool {
                name: name.clone(),
                arguments: poll.arguments.clone().unwrap_or_default().into(),
            }),
            (None, None, None, Some(uri)) => Ok(Target::Resource(uri.clone())),
            _ => Err(self.wrong(key, "needs exactly one of url, command, tool and resource")),
        }
    }

    fn headers(&self, key: &str, poll: &file::Poll) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value) in &poll.headers {
            let key = format!("{key}.headers.{name}");
            let (Ok(name), Ok(mut value)) = (
                name.parse::<HeaderName>(),
                self.secret(&key, value)?.parse::<HeaderValue>(),
            ) else {
                return Err(self.wrong(&key, "has a character that a header cannot hold"));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}
