//! `mcp-events verify`

use jiff::Timestamp;
use mcp_events_client::check::Signed;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;
use serde_json::json;

use super::sign::Input;

/// Verify a webhook's signature, and say why it is wrong
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  mcp-events verify --secret "$WEBHOOK_SECRET" --id msg_1 --timestamp 1700000000 --signature 'v1,fhks...' < body.json"#)]
pub(crate) struct Verify {
    #[command(flatten)]
    input: Input,
    /// The webhook-id header
    #[arg(long, allow_hyphen_values = true)]
    id: String,
    /// The webhook-timestamp header
    #[arg(long)]
    timestamp: i64,
    /// The webhook-signature header
    #[arg(long)]
    signature: String,
    /// Judge the timestamp as of this Unix time, for a delivery that was captured earlier [default: now]
    #[arg(long, value_name = "SECONDS")]
    now: Option<i64>,
    /// Print {"valid", "cause"} as JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub(super) fn run(self) -> Result {
        let (secret, body) = self.input.read()?;
        let signed = Signed {
            id: &self.id,
            timestamp: self.timestamp,
            body: &body,
            signatures: &self.signature,
        };
        let verdict = signed.verify(
            &secret,
            self.now.unwrap_or_else(|| Timestamp::now().as_second()),
        );
        if self.json {
            say(json!({ "valid": verdict.is_ok(), "cause": verdict.as_ref().err() }));
        } else if verdict.is_ok() {
            say("the signature is valid");
        }
        verdict.map_err(Failure::failed)
    }
}
