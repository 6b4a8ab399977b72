//! What the commands that list have in common: paging, `--json`, and the filters on deliveries.

use mcp_events::report::Mode;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{plain, say, shell_word};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::admin_client::AdminFlags;

#[derive(Debug, clap::Args)]
pub(super) struct PageFlags {
    /// The most rows to show, up to 1000 [default: 50]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(super) limit: Option<u16>,
    /// Show the next page, with the value that the previous page printed
    #[arg(long, value_name = "NEXT", allow_hyphen_values = true)]
    after: Option<String>,
    /// Print the page as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) server: AdminFlags,
}

impl PageFlags {
    /// Fetches a page and prints it. Without `--json`, `show` prints the page for people and returns its `next`.
    pub(super) async fn print<Page: Serialize + DeserializeOwned>(
        self,
        path: &[&str],
        filters: impl IntoIterator<Item = (&'static str, Option<String>)>,
        show: impl FnOnce(Page) -> Option<String>,
    ) -> Result {
        let paging = [
            ("limit", self.limit.map(|limit| limit.to_string())),
            ("after", self.after),
        ];
        let page: Page = self
            .server
            .client()?
            .get(path, &Vec::from_iter(filters.into_iter().chain(paging)))
            .await?;
        if self.json {
            say(serde_json::to_string(&page).map_err(Failure::failed)?);
        } else if let Some(next) = show(page) {
            eprintln!("There are more: add --after {}", shell_word(&plain(&next)));
        }
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct DeliveryFlags {
    /// Only deliveries to this subscription
    #[arg(long, value_name = "ID")]
    subscription: Option<String>,
    /// Only deliveries to this principal
    #[arg(long, allow_hyphen_values = true)]
    principal: Option<String>,
    /// Only this tenant's deliveries
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Only deliveries of this event type
    #[arg(long)]
    name: Option<String>,
    /// Only deliveries of this event, or of a digest that holds it
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    event: Option<String>,
}

impl DeliveryFlags {
    pub(super) fn filters(self) -> [(&'static str, Option<String>); 5] {
        [
            ("subscription", self.subscription),
            ("principal", self.principal),
            ("tenant", self.tenant),
            ("name", self.name),
            ("eventId", self.event),
        ]
    }
}

/// Returns a status, state or outcome as the API spells it.
pub(super) fn word(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Formats a principal, with its tenant if it has one.
pub(super) fn who(principal: &str, tenant: Option<&str>) -> String {
    tenant.map_or_else(
        || principal.into(),
        |tenant| format!("{principal} in {tenant}"),
    )
}

/// Says where a subscriber's events go: to its callback's origin, or to a stream or a poller, which has none.
pub(super) fn callback(mode: Mode, origin: String) -> String {
    match mode {
        Mode::Push => "(a stream)".into(),
        Mode::Poll => "(a poller)".into(),
        _ => origin,
    }
}
