//! `mcp-events subscriptions`

use mcp_events::report::{Page, Subscription};
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::{table, with_local_times};

use super::listing::{PageFlags, callback, who, word};

/// List webhook subscriptions, streams and pollers, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events subscriptions --state failing")]
pub(crate) struct Subscriptions {
    /// Only this principal's subscriptions
    #[arg(long, allow_hyphen_values = true)]
    principal: Option<String>,
    /// Only this tenant's subscriptions
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Only subscriptions to this event type
    #[arg(long)]
    name: Option<String>,
    /// Only webhooks, streams (push) or pollers
    #[arg(long, value_parser = ["webhook", "push", "poll"])]
    mode: Option<String>,
    /// Only subscriptions in this state
    #[arg(long, value_parser = ["live", "failing", "paused", "ended", "all"], default_value = "live")]
    state: String,
    #[command(flatten)]
    page: PageFlags,
}

impl Subscriptions {
    pub(super) async fn run(self) -> Result {
        let show = |Page { items, next, .. }: Page<Subscription>| {
            match items.is_empty() {
                true => eprintln!("There are none."),
                false => table(
                    ["ID", "PRINCIPAL", "STATE", "UNTIL", "CALLBACK", "EVENTS"],
                    items.into_iter().map(row),
                ),
            }
            next
        };
        let filters = [
            ("principal", self.principal),
            ("tenant", self.tenant),
            ("name", self.name),
            ("mode", self.mode),
            ("state", Some(self.state)),
        ];
        self.page.print(&["subscriptions"], filters, show).await
    }
}

fn row(it: Subscription) -> [String; 6] {
    let failing = it.watches.into_iter().find_map(|it| it.error);
    let why = it
        .ending
        .or(it.pause_reason)
        .or(it.last_error.map(|error| match it.last_http_status {
            Some(status) => format!("{error} ({status})"),
            None => error,
        }))
        .or(failing.map(|error| format!("but a watch is failing: {error}")))
        .map_or_else(String::new, |why| format!(": {why}"));
    let until = it
        .ended_at
        .or(it.expires_at)
        .map_or_else(|| "no expiry".into(), |time| with_local_times(&time));
    // Show only the origin, since the rest of the URL can be a secret. `--json` shows the whole URL.
    let origin = url::Url::parse(&it.url).map(|url| url.origin().ascii_serialization());
    let origin = callback(it.mode, origin.unwrap_or_default());
    [
        it.id,
        who(&it.principal, it.tenant.as_deref()),
        word(it.state) + &why,
        until,
        origin,
        format!("{} {}", it.name, it.arguments),
    ]
}
