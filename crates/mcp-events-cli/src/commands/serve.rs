//! `mcp-events serve`

use std::io::IsTerminal;

use mcp_events_server::Server;
use mcp_events_server::config::starter::Starter;
use mcp_events_server::config::{self, Config, Overrides};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;
use url::Url;

use super::banner::banner;
use super::signals::{Signal, Signals};
use crate::config_path::ConfigPath;
use crate::logging;

/// Run the server
///
/// On SIGHUP it reloads the event types, sources, tokens and TLS files. On SIGTERM it finishes what is under way, and
/// exits.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events serve --domain events.example.com\n  mcp-events serve --config /etc/mcp-events.toml"
)]
pub(crate) struct Serve {
    #[command(flatten)]
    config: ConfigPath,
    /// Serve HTTPS for this name on port 443, with a certificate from Let's Encrypt, whose terms you thereby accept.
    /// If there is no config, it writes one with the sources web and clock
    #[arg(long, value_name = "NAME", value_parser = config::domain)]
    domain: Option<Url>,
    /// The directory of another ACME authority, in place of the config's tls.acme_directory
    #[arg(long, value_name = "URL")]
    acme_directory: Option<Url>,
    /// The address of your tunnel or TLS proxy, in place of the config's public_url
    #[arg(long, value_name = "URL", value_parser = config::public_url, conflicts_with = "domain")]
    public_url: Option<Url>,
    /// Only validate the config
    #[arg(long)]
    check: bool,
    /// Log every attempt with its URL, signed headers and body
    #[arg(long)]
    log_attempts: bool,
}

impl Serve {
    pub(super) async fn run(self) -> Result {
        let mut signals = Signals::catch()?;
        let new_token = self.write_config_if_missing()?;
        let mut overrides = Overrides {
            public_url: self.domain.clone().or(self.public_url),
            is_direct: self.domain.is_some(),
            acme_directory: self.acme_directory,
            has_demo: false,
            may_be_empty: true,
        };
        let mut config = Config::load_with(&self.config.path, &overrides)?;
        if config.catalog.event_types().is_empty() {
            tracing::warn!("{}", self.config.how_to_add_types());
        }
        // A reload may not take every event type away.
        overrides.may_be_empty = false;
        let load = || Config::load_with(&self.config.path, &overrides);
        if self.check {
            say(format_args!("{} is valid", self.config.path.display()));
            return Ok(());
        }
        config.settings.log_attempts |= self.log_attempts;
        let mut server = Server::start(config).await?;
        // A supervisor keeps stdout in its log. So a token is shown only on a terminal, and JSON is not mixed with text.
        let new_token = new_token.filter(|_| std::io::stdout().is_terminal());
        let mut is_banner_due = !logging::is_json();
        let outcome = loop {
            tokio::select! {
                failure = server.failed() => break Err(failure),
                () = server.reachable(), if is_banner_due => {
                    say(banner(&server, &self.config, new_token.as_deref()));
                    is_banner_due = false;
                }
                signal = signals.next() => match signal {
                    Signal::Reload => server.reload(load()).await,
                    Signal::Stop => break Ok(()),
                },
            }
        };
        server.stop().await;
        outcome
    }

    /// With `--domain` and no config, writes one. Returns its token.
    fn write_config_if_missing(&self) -> Result<Option<String>> {
        let path = &self.config.path;
        let Some(url) = self
            .domain
            .as_ref()
            .filter(|_| !self.check && !path.exists())
        else {
            return Ok(None);
        };
        let mut starter = Starter::watching();
        starter.set_public_url(url.as_str().trim_end_matches('/'));
        let cannot = |error| Failure::usage(format!("cannot write {}: {error}", path.display()));
        starter.write(path).map_err(cannot)?;
        tracing::info!("wrote {}, with the sources web and clock", path.display());
        Ok(Some(starter.token))
    }
}
