//! `mcp-events serve`

use mcp_events_server::Server;
use mcp_events_server::config::{self, Config};
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::say;
use url::Url;

use super::signals::{Signal, Signals};
use crate::config_path::ConfigPath;

/// Run the server
///
/// SIGTERM finishes what is under way and exits. SIGHUP reloads the event types, sources and tokens.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events serve --config /etc/mcp-events.toml")]
pub(crate) struct Serve {
    #[command(flatten)]
    config: ConfigPath,
    /// How clients reach the server, in place of the config's public_url
    #[arg(long, value_name = "URL", value_parser = config::public_url)]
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
        let load = || Config::load_at(&self.config.path, self.public_url.as_ref());
        let mut config = load()?;
        if self.check {
            say(format_args!("{} is valid", self.config.path.display()));
            return Ok(());
        }
        config.settings.log_attempts |= self.log_attempts;
        let mut server = Server::start(config).await?;
        let outcome = loop {
            tokio::select! {
                failure = server.failed() => break Err(failure),
                signal = signals.next() => match signal {
                    Signal::Reload => server.reload(load()).await,
                    Signal::Stop => break Ok(()),
                },
            }
        };
        server.stop().await;
        outcome
    }
}
