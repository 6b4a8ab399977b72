//! `mcp-events listen`

use mcp_events::webhook::Received;
use mcp_events_client::{Callback, DEFAULT_LISTEN};
use mcp_events_util::exit::Result;
use mcp_events_util::net::Listener;
use mcp_events_util::terminal::say;
use tokio_util::sync::CancellationToken;

use super::signals::Signals;

/// Receive and verify webhooks, and print each event as a line of JSON
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events listen --secret \"whsec_$(openssl rand -base64 32)\""
)]
pub(crate) struct Listen {
    /// The subscription's whsec_ secret
    #[arg(long, env = "WEBHOOK_SECRET", hide_env_values = true)]
    secret: String,
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// Fail every challenge on purpose
    #[arg(long)]
    wrong_echo: bool,
}

impl Listen {
    pub(super) async fn run(self) -> Result {
        let mut signals = Signals::catch()?;
        let callback = Callback {
            secret: super::secret(&self.secret)?,
            wrong_echo: self.wrong_echo,
        };
        let listener = Listener::bind(&self.listen, "--listen").await?;
        tracing::info!("receiving webhooks at {}", listener.url());

        let stop = CancellationToken::new();
        let stopper = stop.clone();
        let router = callback.router(move |received, line| {
            match received {
                Received::Challenge(_) => tracing::info!("answered a challenge"),
                Received::Duplicate => tracing::info!("acknowledged a duplicate"),
                Received::Message(_) if say(line) => {}
                Received::Message(_) => {
                    stopper.cancel();
                    return false;
                }
            }
            true
        });
        let wait = async {
            stop.run_until_cancelled(signals.next()).await;
            stop.cancel();
        };
        tokio::join!(listener.serve(router, stop.clone()), wait);
        Ok(())
    }
}
