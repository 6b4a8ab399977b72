//! `mcp-events watch`

use clap::ValueEnum;
use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use serde_json::{Value, json};

use crate::client::{
    CallbackFlags, Client, EXTENSION, Mode, ServerFlags, Watcher, parse_dialect, parse_object,
};
use crate::exit::{Failure, Result};

/// Subscribe on any MCP Events server, and print each event as a line of JSON
///
/// It refreshes, resumes from its cursor after a lost connection, and unsubscribes on exit.
#[derive(Debug, clap::Args)]
#[command(
    allow_missing_positional = true,
    after_help = r#"Example:
  mcp-events watch http://127.0.0.1:8080/mcp comment.created --arguments '{"document_id":"d1"}' --token "$TOKEN""#
)]
pub(crate) struct Watch {
    #[command(flatten)]
    server: ServerFlags,
    /// The event type
    name: String,
    /// The subscription's arguments
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_object)]
    arguments: Value,
    /// How events arrive [default: the first of these that the event type offers]
    #[arg(long)]
    mode: Option<Mode>,
    /// Start after this cursor, and not from now
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// chatgpt or sep-3415 [default: sep-3415 if the server declares it]
    #[arg(long, value_parser = parse_dialect)]
    dialect: Option<Dialect>,
    #[command(flatten, next_help_heading = "Webhook mode")]
    callback: CallbackFlags,
}

impl Watch {
    pub(super) async fn run(self) -> Result {
        let stop = super::check::stop_on_signal()?;
        let mask = self.server.mask(&self.callback);
        let secret = self
            .callback
            .secret()
            .map_or_else(|| Ok(Secret::generate()), super::secret)?;
        let mut client = Client::new(
            self.server.url()?,
            self.server.token(),
            self.dialect.unwrap_or(Dialect::Sep3415),
        )?;
        let Some(mode) = stop.run_until_cancelled(self.negotiate(&mut client)).await else {
            return Ok(());
        };
        let mode = mode.map_err(|failure| mask.failure(failure))?;

        let key = json!({ "name": self.name, "arguments": self.arguments });
        let watcher = Watcher::new(client, key, self.cursor, mask, stop);
        match mode {
            Mode::Push => watcher.push().await,
            Mode::Poll => watcher.poll().await,
            Mode::Webhook => {
                let (listener, url) = self.callback.bind().await?;
                watcher.webhook(listener, url, secret).await
            }
        }
    }

    async fn negotiate(&self, client: &mut Client) -> Result<Mode> {
        let greeting = client.connect().await?;
        if self.dialect.is_none()
            && greeting.result()?["capabilities"]["extensions"]
                .get(EXTENSION)
                .is_none()
        {
            client.dialect = Dialect::ChatGpt;
        }
        client.list().await?.result()?;
        let event_type = client.event_type(&self.name)?;
        let wanted = self
            .mode
            .as_ref()
            .map_or(Mode::value_variants(), std::slice::from_ref);
        wanted
            .iter()
            .copied()
            .find(|mode| mode.is_offered_by(event_type))
            .ok_or_else(|| {
                Failure::failed(format!(
                    "{} is delivered only by {}; see --mode",
                    self.name, event_type["delivery"]
                ))
            })
    }
}
