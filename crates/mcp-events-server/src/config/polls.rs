//! A source's `poll` and `catch_up` tables.

use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::SignedDuration;
use mcp_events_sources::watch::Selector;
use mcp_events_sources::{Expectation, PollConfig, Provider, Rule, Schedule, Target};
use mcp_events_util::exit::Result;

use super::document::Document;
use super::file;
use super::programs::UpstreamConfig;

const EVERY: Duration = Duration::from_secs(60);
const FEED_EVERY: Duration = Duration::from_secs(300);
const CATCH_UP_EVERY: Duration = Duration::from_secs(300);
const PAGES: usize = 10;
const MAX_PAGES: usize = 1000;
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
        let is_mcp = matches!(target, Target::Tool { .. } | Target::Resource(_));
        if poll.server.is_some() && !is_mcp {
            return wrong("server", "is used only with tool or resource");
        }
        let asks_upstream = is_mcp && poll.server.is_none();
        let is_url = matches!(target, Target::Url(_));
        if provider == Provider::Feed && (!is_url || poll.lines || poll.selector.is_some()) {
            return Err(self.wrong(
                key,
                r#"of a feed takes url, and every; for anything else write provider = "poll""#,
            ));
        }
        if asks_upstream && upstream.is_none() {
            return Err(self.wrong(
                key,
                r#"asks the upstream, so set upstream or upstream_command, or give the source a server of its own, as in server = ["uvx", "mcp-server-git"]"#,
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
        if !poll.env.is_empty() && poll.command.is_none() && poll.server.is_none() {
            return wrong("env", "is used only with command or server");
        }
        if poll.pages.is_some() && (!is_url || provider == Provider::Feed) {
            return wrong("pages", r#"is used only with url, and provider = "poll""#);
        }
        if poll
            .pages
            .is_some_and(|pages| !(1..=MAX_PAGES).contains(&pages))
        {
            return wrong("pages", &format!("must be from 1 to {MAX_PAGES}"));
        }
        let server = poll.server.as_ref().map(|words| {
            self.program(
                &format!("{key}.server"),
                words,
                &format!("{key}.env"),
                &poll.env,
            )
        });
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
        let selector = poll.selector.as_deref().map(Selector::new).transpose();
        let selector =
            selector.map_err(|problem| self.wrong(&format!("{key}.selector"), problem))?;
        Ok(PollConfig {
            target,
            headers: self.headers(key, poll)?,
            every,
            timeout: poll
                .timeout
                .map_or(every.clamp(MIN_TIMEOUT, MAX_TIMEOUT), |span| span.0),
            ignore: poll.ignore.clone(),
            lines: poll.lines,
            selector,
            pages: poll.pages.unwrap_or(PAGES),
            server: server.transpose()?,
        })
    }

    /// Checks a source's `expect` table.
    pub(super) fn expectation(&self, key: &str, expect: &file::Expect) -> Result<Expectation> {
        let (rule, usual_grace, description) =
            match (expect.every, &expect.cron, expect.time_zone.as_deref()) {
                (Some(every), None, None) => {
                    let words = SignedDuration::try_from(every.0).unwrap_or_default();
                    (
                        Rule::Every(every.0),
                        every.0 / 10,
                        format!("every {words:#}"),
                    )
                }
                (None, Some(line), zone) => {
                    let schedule = Schedule::new(line, zone, true)
                        .map_err(|problem| self.error(key, format!("sources.expect.{problem}")))?;
                    (
                        Rule::By(schedule),
                        Duration::ZERO,
                        format!("by cron {line} in {}", zone.unwrap_or("UTC")),
                    )
                }
                _ => return Err(self.wrong(key, "takes either every, or cron with time_zone")),
            };
        let grace = expect.grace.map_or(usual_grace, |span| span.0);
        if grace > LONGEST
            || expect
                .every
                .is_some_and(|it| !(SHORTEST..=LONGEST).contains(&it.0))
        {
            return Err(self.wrong(key, "takes times from 10ms to 366d"));
        }
        Ok(Expectation {
            rule,
            grace,
            description,
        })
    }

    /// Checks a source's `catch_up` table, and returns a poll config for the list of the owner's webhooks.
    pub(super) fn catch_up(
        &self,
        key: &str,
        provider: Provider,
        table: &file::CatchUp,
    ) -> Result<PollConfig> {
        let wrong = |part: &str, problem: &str| Err(self.wrong(&format!("{key}{part}"), problem));
        if provider != Provider::Github {
            return wrong("", r#"is used only with provider = "github""#);
        }
        let is_name = |it: &str| {
            !it.trim_matches('.').is_empty()
                && it
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it))
        };
        let owner = match (&table.repository, &table.organization) {
            (Some(it), None)
                if it
                    .split_once('/')
                    .is_some_and(|it| is_name(it.0) && is_name(it.1)) =>
            {
                format!("repos/{it}")
            }
            (None, Some(it)) if is_name(it) => format!("orgs/{it}"),
            (Some(_), None) => return wrong(".repository", "must be owner/name"),
            (None, Some(_)) => return wrong(".organization", "must be the organization's login"),
            _ => return wrong("", "needs exactly one of repository and organization"),
        };
        let api = table
            .api_url
            .as_deref()
            .unwrap_or("https://api.github.com")
            .trim_end_matches('/');
        let hooks = self.url(&format!("{key}.api_url"), &format!("{api}/{owner}/hooks"))?;
        if hooks.scheme() != "https" && !mcp_events::webhook::is_loopback(&hooks) {
            return wrong(".api_url", "must be https, since the token goes there");
        }
        let token = self.secret(&format!("{key}.token"), &table.token)?;
        let Ok(mut authorization) = HeaderValue::try_from(format!("Bearer {token}")) else {
            return wrong(".token", "has a character that a header cannot hold");
        };
        authorization.set_sensitive(true);
        let every = table.every.map_or(CATCH_UP_EVERY, |span| span.0);
        if !(SHORTEST..=LONGEST).contains(&every) {
            return wrong(".every", "must be from 10ms to 366d");
        }
        let accept = HeaderValue::from_static("application/vnd.github+json");
        Ok(PollConfig {
            headers: HeaderMap::from_iter([(AUTHORIZATION, authorization), (ACCEPT, accept)]),
            every,
            ..PollConfig::new(Target::Url(hooks))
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
