//! `mcp-events deliveries`

use mcp_events::report::{Attempt, Page, Request};
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::{plain, say, table, with_local_times};

use super::listing::{DeliveryFlags, PageFlags, who, word};
use super::period::PeriodFlags;

/// List the latest attempts to deliver webhooks
///
/// The store keeps each subscription's latest success, its last 100 failures, and every delivery that was given up, until
/// retention. A node also remembers up to 1,000 recent successes until it restarts.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events deliveries --status failed --full\n  mcp-events deliveries --limit 1 --curl"
)]
pub(crate) struct Deliveries {
    #[command(flatten)]
    which: DeliveryFlags,
    /// Only attempts with this result
    #[arg(long, value_parser = ["delivered", "failed", "given_up"])]
    status: Option<String>,
    #[command(flatten)]
    period: PeriodFlags,
    /// Show the exact headers and body of each attempt
    #[arg(long, conflicts_with_all = ["json", "curl"])]
    full: bool,
    /// Print each attempt as a curl command that sends the same bytes. The command holds the secret callback URL
    #[arg(long, conflicts_with = "json")]
    curl: bool,
    #[command(flatten)]
    page: PageFlags,
}

const HEADING: [&str; 8] = [
    "TIME",
    "STATUS",
    "ATTEMPT",
    "TOOK",
    "EVENT",
    "SUBSCRIPTION",
    "PRINCIPAL",
    "RESULT",
];

impl Deliveries {
    pub(super) async fn run(self) -> Result {
        let show = |Page { items, next, .. }: Page<Attempt>| {
            match (self.full, self.curl) {
                _ if items.is_empty() => eprintln!("There are none."),
                (true, _) => items.iter().for_each(show_in_full),
                (_, true) => items
                    .iter()
                    .filter_map(request)
                    .for_each(|request| _ = say(&request.curl)),
                _ => table(HEADING, items.iter().map(row)),
            }
            next
        };
        self.page
            .print(
                &["deliveries"],
                self.which
                    .filters()
                    .into_iter()
                    .chain([("status", self.status)])
                    .chain(self.period.filters()?),
                show,
            )
            .await
    }
}

fn row(it: &Attempt) -> [String; 8] {
    let number = it
        .attempt
        .map(|number| number.to_string())
        .unwrap_or_default();
    let took = it
        .duration_ms
        .map(|took| format!("{took:.1} ms"))
        .unwrap_or_default();
    let result = it
        .cause
        .clone()
        .or(it.http_status.map(|status| status.to_string()))
        .unwrap_or_default();
    let result = match it.later_outcome {
        Some(outcome) => format!("{result}; sent again, and {}", word(outcome)),
        None => result,
    };
    let Attempt {
        at,
        event_id,
        subscription,
        principal,
        ..
    } = it;
    [
        with_local_times(at),
        word(it.status),
        number,
        took,
        event_id.clone(),
        subscription.clone(),
        who(principal, it.tenant.as_deref()),
        result,
    ]
}

fn show_in_full(attempt: &Attempt) {
    table(HEADING, [row(attempt)]);
    if let Some(Request {
        url, headers, body, ..
    }) = request(attempt)
    {
        say(format_args!("\nPOST {url}"));
        let head = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}"))
            .chain([String::new()]);
        for line in head.chain(body.lines().map(plain)) {
            say(line);
        }
    }
    say("");
}

fn request(attempt: &Attempt) -> Option<&Request> {
    if attempt.request.is_none() {
        eprintln!("The request for {} is no longer kept.", attempt.event_id);
    }
    attempt.request.as_ref()
}
