//! `mcp-events revoke`

use mcp_events_util::exit::Result;
use mcp_events_util::terminal::say;
use serde_json::{Map, Value, json};

use crate::admin_client::AdminFlags;

/// End a principal's or a tenant's subscriptions, streams and pollers
///
/// It is not a ban: withdraw the access first, or the client can subscribe again.
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  mcp-events revoke alice --name comment.created --arguments '{"document_id":"d1"}'"#)]
pub(crate) struct Revoke {
    /// The principal whose subscriptions to end
    #[arg(required_unless_present = "tenant")]
    principal: Option<String>,
    /// The principal's tenant. With no principal, end all of this tenant's subscriptions
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Mean the principal of that name in every tenant
    #[arg(long, conflicts_with = "tenant")]
    all_tenants: bool,
    /// Only subscriptions to this event type
    #[arg(long)]
    name: Option<String>,
    /// Only subscriptions that have each of these arguments. For a list, one item in common is enough
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    arguments: Option<Map<String, Value>>,
    /// Only this one subscription
    #[arg(long, value_name = "ID", conflicts_with_all = ["name", "arguments"])]
    subscription: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminFlags,
}

impl Revoke {
    pub(super) async fn run(self) -> Result {
        let Self {
            principal,
            tenant,
            name,
            arguments,
            subscription,
            ..
        } = &self;
        let revocation = json!({
            "principal": principal,
            "tenant": tenant,
            "allTenants": self.all_tenants,
            "name": name,
            "arguments": arguments,
            "subscription": subscription,
        });
        let answer: Value = self
            .server
            .client()?
            .post(&["revocations"], revocation.to_string())
            .await?;
        say(if self.json {
            answer.to_string()
        } else {
            format!("Subscriptions and streams ended: {}.", answer["ended"])
        });
        Ok(())
    }
}
