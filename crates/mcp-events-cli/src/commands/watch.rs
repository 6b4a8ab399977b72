//! `mcp-events watch`, and the flags that `channel` shares with it.

use std::ffi::OsStr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use jiff::ZonedDateTime;
use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use mcp_events_client::watch::{
    self, Arguments, DeadLetters, Gathering, Start, State, Wanted, default_state_file, exec,
};
use mcp_events_client::{CallbackFlags, Client, Mode, ServerFlags, parse_dialect};
use mcp_events_server::config::{self, Addresses, Outline};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::span::Span;
use mcp_events_util::{period, terminal};
use serde_json::json;

use super::signals::stop_on_signal;
use crate::config_path::ConfigPath;

/// The longest `--wait`, about 34 years, so that adding it to a time cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(1 << 30);
/// With `--once`, how long the first run waits for the rest of the backlog to be fetched, so that a backlog of several
/// pages is one run.
const WAIT_WITH_ONCE: Duration = Duration::from_secs(5);

/// Subscribe to events, and print them or run a command for them
///
/// It works with any MCP Events server. Each event is a line of JSON. After a lost connection, it goes on where it
/// left off.
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "mcp-events watch [OPTIONS] [URL] <NAME>...",
    after_help = r#"Examples:
  mcp-events watch 'github.*'
  mcp-events watch github.workflow_run.completed --arguments '{"conclusion":"failure"}' \
    --exec 'claude -p "These CI runs failed. Find out why."'
  mcp-events watch 'github.pull_request.review_requested={"reviewer":"ada"}' \
    'github.comment.created={"mentions":"ada"}' --once --exec ./agent
  mcp-events watch http://127.0.0.1:8080/mcp comment.created --token "$TOKEN""#
)]
pub(crate) struct Watch {
    /// A shell command to run, which gets the events as JSON Lines on its stdin. If it fails, it gets the events again,
    /// fewer at a time
    #[arg(long, value_name = "CMD", value_parser = command)]
    exec: Option<String>,
    /// End a run of the command after this long. The run then counts as failed
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = time_limit, requires = "exec")]
    timeout: Duration,
    /// How often an event may fail alone before it is moved to <state>.failed
    #[arg(long, value_name = "N", default_value = "5", requires = "exec")]
    max_attempts: NonZeroU32,
    /// Handle the events that are waiting, and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    flags: WatchFlags,
}

#[derive(Debug, clap::Args)]
pub(super) struct WatchFlags {
    /// Event types, or patterns such as 'github.*'. Write NAME=JSON to give a type its own arguments. A server's URL
    /// may come first [default URL: MCP_URL, or the config's]
    #[arg(value_name = "NAME", required = true)]
    words: Vec<String>,
    /// The arguments, such as filters, that every type gets
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = Arguments::parse)]
    arguments: Arguments,
    /// Save the progress in this file, and go on from there at the next start [default, with --exec, --once or channel:
    /// a file in your state folder]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// After an event, wait this long for more, and pass them all on together
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    wait: Span,
    /// The most events to pass on at once
    #[arg(long, value_name = "N", default_value = "10000")]
    max_events: NonZeroUsize,
    /// Start after the event that has this cursor. It is ignored if --state has saved progress
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Start at this time, and ignore any saved progress: now, 1h, 15:00, "yesterday 15:00" or RFC 3339
    #[arg(
        long,
        value_name = "TIME",
        allow_hyphen_values = true,
        conflicts_with = "cursor"
    )]
    since: Option<String>,
    /// How events arrive [default: the first of these that the event type offers]
    #[arg(long)]
    mode: Option<Mode>,
    /// A bearer token that the server accepts [default, with no URL: the config's first]
    #[arg(
        long,
        env = "MCP_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        help_heading = "Server"
    )]
    token: Option<String>,
    /// Use the config's token for this principal
    #[arg(long, help_heading = "Server")]
    principal: Option<String>,
    /// Which dialect to speak: chatgpt or sep-3415 [default: sep-3415 if the server declares it]
    #[arg(long, value_parser = parse_dialect, help_heading = "Server")]
    dialect: Option<Dialect>,
    #[command(flatten, next_help_heading = "Server")]
    config: ConfigPath,
    #[command(flatten, next_help_heading = "Webhook mode")]
    callback: CallbackFlags,
}

/// What takes the events. Each has default places of its own, so that none takes events away from another.
#[derive(Clone, Copy)]
pub(super) enum Handler {
    Print,
    Exec,
    Channel,
}

/// A watch that is ready to run.
pub(super) struct Prepared {
    pub(super) watch: watch::Watch,
    pub(super) gathering: Gathering,
    dead_letters: DeadLetters,
}

/// The server to connect to, and who connects.
struct Target {
    server: ServerFlags,
    /// What tells this server and caller from others, for the default place. It may hold a secret.
    identity: String,
}

impl Watch {
    pub(super) async fn run(self) -> Result {
        let stop = stop_on_signal()?;
        let withheld = self.flags.secret_variables();
        let handler = if self.exec.is_some() {
            Handler::Exec
        } else {
            Handler::Print
        };
        let Prepared {
            watch,
            gathering,
            dead_letters,
        } = self.flags.read(handler, self.once)?;
        let script = self.exec.map(|text| exec::Script {
            text,
            withheld,
            timeout: self.timeout,
            max_attempts: self.max_attempts,
            dead_letters,
            once: self.once,
        });
        let handle = async |inbox| match &script {
            Some(script) => exec::run(inbox, script, &stop).await,
            None => exec::print(inbox, &stop).await,
        };
        watch.run(gathering, &stop, handle).await
    }
}

impl WatchFlags {
    pub(super) fn read(mut self, handler: Handler, once: bool) -> Result<Prepared> {
        if self.state.is_some() && self.mode == Some(Mode::Webhook) {
            return Err(Failure::usage(
                "--state needs --mode push or poll, where the watcher holds the cursor",
            ));
        }
        if once && self.mode.is_some_and(|mode| mode != Mode::Poll) {
            return Err(Failure::usage(
                "--once needs --mode poll, the only mode that says when nothing more is waiting",
            ));
        }
        let start = self.start()?;
        let Target { server, identity } = self.target()?;
        let wanted = self
            .words
            .iter()
            .map(|word| Wanted::parse(word, &self.arguments));
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        let client = Client::new(
            server.url()?,
            server.token(),
            self.dialect.unwrap_or(Dialect::Sep3415),
        )?;
        let secret = self
            .callback
            .secret()
            .map_or_else(|| Ok(Secret::generate()), super::secret)?;

        let default_file = |kind| default_state_file(kind, &identity, &wanted);
        let file = self.state.clone().or_else(|| match handler {
            Handler::Print if !once => None,
            Handler::Print => default_file("print"),
            Handler::Exec => default_file("exec"),
            Handler::Channel => default_file("channel"),
        });
        let needs_place = once && matches!(start, Start::Saved);
        let state = match &file {
            Some(file) if self.state.is_some() => State::open(file)?,
            Some(_) if self.mode == Some(Mode::Webhook) => {
                tracing::warn!(
                    "no place is kept with --mode webhook, so events are missed while the watch is not running"
                );
                State::default()
            }
            Some(file) => State::open_default(file, needs_place)?,
            None if needs_place => {
                return Err(Failure::usage("--once needs a place to keep; give --state"));
            }
            _ => State::default(),
        };
        let wait = if once {
            WAIT_WITH_ONCE
        } else {
            self.wait.0.min(MAX_WAIT)
        };
        Ok(Prepared {
            watch: watch::Watch {
                client,
                mask: server.mask(&self.callback),
                secret,
                state,
                is_state_named: self.state.is_some(),
                wanted,
                mode: self.mode,
                start,
                once,
                has_dialect: self.dialect.is_some(),
                callback: self.callback,
            },
            gathering: Gathering {
                wait,
                max_events: self.max_events.get(),
            },
            dead_letters: DeadLetters::beside(file.as_deref()),
        })
    }

    fn start(&self) -> Result<Start> {
        let since = self.since.as_deref().map(str::trim);
        if since == Some("now") {
            return Ok(Start::Now);
        }
        let ends = [("--since", since), ("now", Some("now"))];
        let [time, _] = period::read(ends, &ZonedDateTime::now()).map_err(Failure::usage)?;
        Ok(match (time, &self.cursor) {
            (Some(time), _) => Start::Time(time),
            (None, Some(cursor)) => Start::Cursor(cursor.clone()),
            (None, None) => Start::Saved,
        })
    }

    /// Returns the names of the variables to withhold from `--exec`: those of our own commands, those that the config
    /// reads, and any other that holds the token.
    fn secret_variables(&self) -> Vec<String> {
        let mut names = config::secret_variables(&self.config.path);
        let holds_token = |value: &OsStr| {
            self.token
                .as_ref()
                .is_some_and(|token| !token.is_empty() && value == token.as_str())
        };
        let holders = std::env::vars_os().filter(|(_, value)| holds_token(value));
        names.extend(holders.filter_map(|(name, _)| name.into_string().ok()));
        names
    }

    /// Works out the server's URL and token, and removes a leading URL from `words`. A token from the config is sent
    /// only to the config's server.
    fn target(&mut self) -> Result<Target> {
        // Recognise a URL even without a scheme. Its path may be a token, so it must not be printed as an
        // event type's name. A URL within a type's own arguments does not count.
        let is_url = |word: &String| {
            let (word, _) = word.split_once('=').unwrap_or((word, ""));
            word.contains("://") || word.contains("/mcp/") || word.ends_with("/mcp")
        };
        if self.words[1..].iter().any(is_url) {
            return Err(Failure::usage(
                "the server's URL must come before the event types",
            ));
        }
        let from_environment = || std::env::var("MCP_URL").ok().filter(|url| !url.is_empty());
        let url = if is_url(&self.words[0]) {
            Some(self.words.remove(0))
        } else {
            from_environment()
        };
        if self.words.is_empty() {
            return Err(Failure::usage(
                "name an event type after the URL, or '*' for all",
            ));
        }
        match (url, &self.principal) {
            (Some(_), Some(_)) => Err(Failure::usage(
                "--principal is for the config's server; with a URL, give --token",
            )),
            (Some(url), None) => {
                let server = ServerFlags::new(url, self.token.take());
                let identity = json!({ "url": server.url()?, "token": server.token() }).to_string();
                Ok(Target { server, identity })
            }
            (None, _) => self.configured_target(),
        }
    }

    fn configured_target(&self) -> Result<Target> {
        let path = &self.config.path;
        if !path.exists() {
            let path = path.display();
            return Err(Failure::usage(format!(
                "there is no {path}; give the server's URL first, or name its config with --config"
            )));
        }
        let Addresses { local, public } = Addresses::load(path)?;
        // The server refuses a request for any host but loopback and its public one.
        let is_loopback = local
            .parse()
            .is_ok_and(|url| mcp_events::webhook::is_loopback(&url));
        let base = public.filter(|_| !is_loopback).map_or(local, String::from);
        let url = format!("{}/mcp", base.trim_end_matches('/'));
        // The config names the server better than its address does: two configs may take turns on one port.
        let config = path.canonicalize().unwrap_or_else(|_| path.clone());
        let config = config.to_string_lossy();
        if self.principal.is_none()
            && self
                .token
                .as_ref()
                .is_some_and(|token| !token.trim().is_empty())
        {
            let server = ServerFlags::new(url, self.token.clone());
            let identity = json!({ "config": config, "token": server.token() }).to_string();
            return Ok(Target { server, identity });
        }
        let tokens = Outline::with_tokens(path)?.tokens;
        let chosen = tokens.iter().find(|it| {
            self.principal
                .as_ref()
                .is_none_or(|name| it.caller.principal() == name)
        });
        let Some(chosen) = chosen else {
            let whose = self
                .principal
                .as_ref()
                .map_or(String::new(), |name| format!(" for {name:?}"));
            return Err(Failure::usage(format!(
                "{} has no [[auth.tokens]]{whose}; give one with --token",
                path.display()
            )));
        };
        if tokens.len() > 1 {
            tracing::info!(
                "signing in as {}; see --principal",
                terminal::plain(chosen.caller.principal())
            );
        }
        // The caller is named by principal, so that its place outlives a change of its token.
        let (principal, tenant) = (chosen.caller.principal(), chosen.caller.tenant());
        Ok(Target {
            server: ServerFlags::new(url, Some(chosen.token.clone())),
            identity: json!({ "config": config, "principal": principal, "tenant": tenant })
                .to_string(),
        })
    }
}

fn time_limit(text: &str) -> std::result::Result<Duration, String> {
    match text.parse()? {
        Span(Duration::ZERO) => Err("a run needs some time; write a duration such as 30m".into()),
        Span(limit) => Ok(limit),
    }
}

/// Parses `--exec`. An empty command, as from an unset variable, is refused: it would succeed, and so drop every event.
fn command(text: &str) -> std::result::Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("the command is empty")
    } else {
        Ok(text.into())
    }
}
