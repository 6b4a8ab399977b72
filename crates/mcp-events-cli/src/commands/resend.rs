//! `mcp-events resend`

use mcp_events::report::{Resendable, Resent};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;
use serde_json::{Value, json};

use super::listing::DeliveryFlags;
use crate::admin_client::AdminFlags;

/// Retry the deliveries that ran out of attempts
///
/// Each delivery gets a fresh round of attempts under the same webhook-id, if its subscription is still live.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events resend --principal alice")]
pub(crate) struct Resend {
    #[command(flatten)]
    which: DeliveryFlags,
    /// Resend every delivery that was given up
    #[arg(long, conflicts_with = "DeliveryFlags")]
    all: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminFlags,
}

impl Resend {
    pub(super) async fn run(self) -> Result {
        let filters = self.which.filters();
        if !self.all && filters.iter().all(|(_, value)| value.is_none()) {
            return Err(Failure::usage(
                "say which, with --event, --subscription, --principal, --tenant, --name or --all",
            ));
        }
        let client = self.server.client()?;
        let found: Resendable = client.get(&["resends"], &filters).await?;
        let answer: Resent = client
            .post(&["resends"], Value::from_iter(filters).to_string())
            .await?;
        let more = if answer.more {
            " Some were left: run this again once these have gone out."
        } else {
            ""
        };
        say(if self.json {
            json!(answer).to_string()
        } else {
            format!("Deliveries sent again: {}.{more}", answer.resent)
        });
        if found.suspended > 0 {
            eprintln!(
                "Of those, {} wait for a suspended subscription. They go out once its client refreshes it.",
                found.suspended
            );
        }
        if found.ended > 0 {
            eprintln!(
                "Not sent: {}, whose subscription has ended. Its client must subscribe again, and can read them \
                 with recent_events.",
                found.ended
            );
        }
        Ok(())
    }
}
