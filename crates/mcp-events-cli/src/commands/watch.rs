//! `mcp-events watch`, and the flags that `channel` shares with it.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use mcp_events_client::watch::{self, Gathering, State, exec};
use mcp_events_client::{CallbackFlags, Client, Mode, ServerFlags, parse_dialect, parse_object};
use mcp_events_server::config::{self, Addresses, Outline};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::span::Span;
use mcp_events_util::terminal;
use serde_json::Value;

use super::signals::stop_on_signal;
use crate::config_path::ConfigPath;

/// Follow events on any MCP Events server, and print them or run a command for them
///
/// Each event is a line of JSON. It resumes from its cursor after a lost connection.
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "mcp-events watch [OPTIONS] [URL] <NAME>...",
    after_help = r#"Examples:
  mcp-events watch 'github.*'
  mcp-events watch github.workflow_run.completed --arguments '{"conclusion":"failure"}' \
    --state ci.state --exec 'claude -p "These CI runs failed. Find out why."'
  mcp-events watch http://127.0.0.1:8080/mcp comment.created --token "$TOKEN""#
)]
pub(crate) struct Watch {
    /// A shell command to run, with the waiting events as JSON Lines on its stdin. One that fails is run again
    #[arg(long, value_name = "CMD", value_parser = command)]
    exec: Option<String>,
    #[command(flatten)]
    flags: WatchFlags,
}

#[derive(Debug, clap::Args)]
pub(super) struct WatchFlags {
    /// Event types, or patterns such as 'github.*'. The server's URL may come first [default URL: MCP_URL, or the config's]
    #[arg(value_name = "NAME", required = true)]
    words: Vec<String>,
    /// The arguments of each subscription
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_object)]
    arguments: Value,
    /// Keep the place in this file, and go on from there the next time
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Collect for this long after an event, and pass them all on at once
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    wait: Span,
    /// The most events to pass on at once
    #[arg(long, value_name = "N", default_value = "10000")]
    max_events: NonZeroUsize,
    /// Start after this cursor, and not from now. A place in --state comes first
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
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
    /// chatgpt or sep-3415 [default: sep-3415 if the server declares it]
    #[arg(long, value_parser = parse_dialect, help_heading = "Server")]
    dialect: Option<Dialect>,
    #[command(flatten, next_help_heading = "Server")]
    config: ConfigPath,
    #[command(flatten, next_help_heading = "Webhook mode")]
    callback: CallbackFlags,
}

impl Watch {
    pub(super) async fn run(self) -> Result {
        let stop = stop_on_signal()?;
        let withheld = self.flags.secret_variables();
        let script = self.exec.map(|text| exec::Script { text, withheld });
        let (watch, gathering) = self.flags.read()?;
        let handle = async |inbox| match &script {
            Some(script) => exec::run(inbox, script, &stop).await,
            None => exec::print(inbox, &stop).await,
        };
        watch.run(gathering, &stop, handle).await
    }
}

impl WatchFlags {
    pub(super) fn read(mut self) -> Result<(watch::Watch, Gathering)> {
        if self.state.is_some() && self.mode == Some(Mode::Webhook) {
            return Err(Failure::usage(
                "--state needs --mode push or poll, where the watcher holds the cursor",
            ));
        }
        let server = self.server()?;
        let watch = watch::Watch {
            client: Client::new(
                server.url()?,
                server.token(),
                self.dialect.unwrap_or(Dialect::Sep3415),
            )?,
            mask: server.mask(&self.callback),
            secret: self
                .callback
                .secret()
                .map_or_else(|| Ok(Secret::generate()), super::secret)?,
            state: self
                .state
                .as_deref()
                .map(State::open)
                .transpose()?
                .unwrap_or_default(),
            names: self.words,
            arguments: self.arguments,
            mode: self.mode,
            cursor: self.cursor,
            has_dialect: self.dialect.is_some(),
            callback: self.callback,
        };
        // Cap the wait so that adding it to a time cannot overflow. The cap is about 34 years.
        let wait = self.wait.0.min(std::time::Duration::from_secs(1 << 30));
        Ok((
            watch,
            Gathering {
                wait,
                max_events: self.max_events.get(),
            },
        ))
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
    fn server(&mut self) -> Result<ServerFlags> {
        // Recognise a URL even without a scheme. Its path may be a token, so it must not be printed as an
        // event type's name.
        let is_url = |word: &String| {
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
            (Some(url), None) => Ok(ServerFlags::new(url, self.token.take())),
            (None, _) => self.configured_server(),
        }
    }

    fn configured_server(&self) -> Result<ServerFlags> {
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
        if self.principal.is_none()
            && self
                .token
                .as_ref()
                .is_some_and(|token| !token.trim().is_empty())
        {
            return Ok(ServerFlags::new(url, self.token.clone()));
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
        Ok(ServerFlags::new(url, Some(chosen.token.clone())))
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
