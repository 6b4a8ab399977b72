//! `mcp-events refusals`

use mcp_events::report::{Page, Refusal};
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::{table, with_local_times};

use super::listing::{PageFlags, who, word};
use super::period::PeriodFlags;

/// List refused webhooks, events, subscriptions and sign-ins
///
/// Refusals that are alike are counted in one row.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events refusals --since 1h --kind subscribe")]
pub(crate) struct Refusals {
    /// Only refusals of this kind
    #[arg(long, value_parser = ["source", "ignored", "held_back", "publish", "subscribe", "sign_in"])]
    kind: Option<String>,
    /// Only this source's refusals
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only this connection's refusals
    #[arg(long, value_name = "ID")]
    connection: Option<String>,
    /// Only this principal's refusals
    #[arg(long, allow_hyphen_values = true)]
    principal: Option<String>,
    /// Only this tenant's refusals
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    #[command(flatten)]
    period: PeriodFlags,
    #[command(flatten)]
    page: PageFlags,
}

impl Refusals {
    pub(super) async fn run(self) -> Result {
        let show = |Page { items, next, .. }: Page<Refusal>| {
            if items.is_empty() {
                eprintln!("There are none.");
            } else {
                table(
                    ["LATEST", "KIND", "COUNT", "FROM", "CAUSE"],
                    items.into_iter().map(row),
                );
            }
            next
        };
        let filters = [
            ("kind", self.kind),
            ("source", self.source),
            ("connection", self.connection),
            ("principal", self.principal),
            ("tenant", self.tenant),
        ];
        let filters = filters.into_iter().chain(self.period.filters()?);
        self.page.print(&["refusals"], filters, show).await
    }
}

fn row(it: Refusal) -> [String; 5] {
    let principal = it
        .principal
        .map(|principal| who(&principal, it.tenant.as_deref()));
    let cause = match it.name {
        Some(name) => format!("{name}: {}", it.cause),
        None => it.cause,
    };
    let source = it.source.map(|source| match it.connection {
        Some(id) => who(&format!("{source}/{id}"), it.tenant.as_deref()),
        None => source,
    });
    let from = source.or(principal).unwrap_or_default();
    [
        with_local_times(&it.at),
        word(it.kind),
        it.count.to_string(),
        from,
        with_local_times(&cause),
    ]
}
