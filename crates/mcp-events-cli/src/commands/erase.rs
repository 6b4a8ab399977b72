//! `mcp-events erase`

use std::time::Duration;

use mcp_events::report::Erased;
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::say;
use serde_json::json;

use crate::admin_client::AdminFlags;

/// The timeout is long because an erasure may read the whole log.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// Erase a principal, a tenant or one event, for good
///
/// It is not a ban: stop publishing and withdraw the access first. It does not reach backups or logs.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events erase --tenant acme\n  mcp-events erase --principal alice\n  mcp-events erase --name comment.created --event c7",
    group = clap::ArgGroup::new("what").required(true).multiple(true).args(["principal", "tenant", "event"]),
)]
pub(crate) struct Erase {
    /// Erase this principal's subscriptions, its name in audiences, and the events that were for it alone
    #[arg(long, allow_hyphen_values = true, conflicts_with = "event")]
    principal: Option<String>,
    /// Erase this tenant's events and subscriptions. With --principal or --event, it only says which tenant you mean
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Mean the principal or the event of that name in every tenant
    #[arg(long, conflicts_with = "tenant")]
    all_tenants: bool,
    /// The type of the event to erase
    #[arg(long, requires = "event")]
    name: Option<String>,
    /// The id of the event to erase
    #[arg(long, value_name = "ID", allow_hyphen_values = true, requires = "name", aliases = ["event-id", "id"])]
    event: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminFlags,
}

impl Erase {
    pub(super) async fn run(self) -> Result {
        let erasure = json!({
            "principal": self.principal,
            "tenant": self.tenant,
            "allTenants": self.all_tenants,
            "name": self.name,
            "eventId": self.event,
        });
        let mut client = self.server.client()?;
        client.timeout = TIMEOUT;
        let erased: Erased = client.post(&["erasures"], erasure.to_string()).await?;
        if self.json {
            say(json!(erased));
        } else {
            say(format_args!(
                "Erased. Events: {}. Mentions in audiences: {}. Subscriptions: {}.",
                erased.events, erased.audiences, erased.subscriptions
            ));
            if erased.connections > 0 {
                say(format_args!(
                    "Connections to sources: {}.",
                    erased.connections
                ));
            }
        }
        Ok(())
    }
}
