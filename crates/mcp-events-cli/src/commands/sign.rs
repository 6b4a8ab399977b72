//! `mcp-events sign`

use std::io::Read;

use jiff::Timestamp;
use mcp_events::webhook::Secret;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::ids::message_id;
use mcp_events_util::terminal::{plain, say};
use serde_json::json;

/// The most bytes that are read from stdin. This is far more than is ever delivered, so that an oversized body
/// can be signed too.
const MAX_INPUT: usize = 64 << 20;

/// Print the three Standard Webhooks headers that sign a body
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  mcp-events sign --secret "$WEBHOOK_SECRET" --id msg_1 --timestamp 1700000000 '{}'"#)]
pub(crate) struct Sign {
    #[command(flatten)]
    input: Input,
    /// The webhook-id [default: a random one]
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// The webhook-timestamp, in Unix seconds [default: now]
    #[arg(long)]
    timestamp: Option<i64>,
    /// Print the headers as a JSON object
    #[arg(long)]
    json: bool,
}

/// What `sign` and `verify` both need.
#[derive(Debug, clap::Args)]
pub(super) struct Input {
    /// The body, byte for byte [default: stdin]
    body: Option<String>,
    /// The subscription's whsec_ secret
    #[arg(long, env = "WEBHOOK_SECRET", hide_env_values = true)]
    secret: String,
}

impl Sign {
    pub(super) fn run(self) -> Result {
        let id = self.id.unwrap_or_else(message_id);
        if id.is_empty() || plain(&id) != id {
            return Err(Failure::usage(
                "--id must be text that fits on a header line",
            ));
        }
        let (secret, body) = self.input.read()?;
        let timestamp = self
            .timestamp
            .unwrap_or_else(|| Timestamp::now().as_second());
        let signature = secret.sign(&id, timestamp, &body);
        if self.json {
            say(
                json!({ "webhook-id": id, "webhook-timestamp": timestamp.to_string(), "webhook-signature": signature }),
            );
        } else {
            say(format_args!(
                "webhook-id: {id}\nwebhook-timestamp: {timestamp}\nwebhook-signature: {signature}"
            ));
        }
        Ok(())
    }
}

impl Input {
    pub(super) fn read(self) -> Result<(Secret, Vec<u8>)> {
        let secret = super::secret(&self.secret)?;
        if let Some(body) = self.body {
            return Ok((secret, body.into_bytes()));
        }
        let mut body = Vec::new();
        match std::io::stdin()
            .take(MAX_INPUT as u64 + 1)
            .read_to_end(&mut body)
        {
            Ok(..=MAX_INPUT) => Ok((secret, body)),
            Ok(_) => Err(Failure::usage(format!(
                "stdin holds more than {MAX_INPUT} bytes"
            ))),
            Err(error) => Err(Failure::usage(format!("cannot read stdin: {error}"))),
        }
    }
}
