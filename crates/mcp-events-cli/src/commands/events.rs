//! `mcp-events events`

use std::time::Duration;

use mcp_events::report::{Event, EventPage};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::json::one_line;
use mcp_events_util::terminal::{own_command, plain, say, table, with_local_times};

use super::listing::{PageFlags, who};
use super::period::PeriodFlags;

const POLL: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How many of the latest events `--follow` prints first, by default.
const LATEST: u16 = 10;
/// How many characters of an event's data a table shows.
const SHOWN: usize = 120;

/// List the stored events, newest first
///
/// Give an event's id to `explain`, to see who got it and why.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events events --since 14:30 --until 15:30 --contains invoice\n  mcp-events events --name comment.created --follow"
)]
pub(crate) struct Events {
    /// Only events of this type
    #[arg(long)]
    name: Option<String>,
    /// Only this tenant's events
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Only events that have this text in their data, in any case, or as their id
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    contains: Option<String>,
    #[command(flatten)]
    period: PeriodFlags,
    /// Print the last ten events, or all since --since, and then each new event. With --json, each event is a line
    #[arg(long, short, conflicts_with_all = ["until", "after"])]
    follow: bool,
    #[command(flatten)]
    page: PageFlags,
}

impl Events {
    pub(super) async fn run(self) -> Result {
        let mut filters = vec![
            ("name", self.name),
            ("tenant", self.tenant),
            ("contains", self.contains),
        ];
        filters.extend(self.period.filters()?);
        if self.follow {
            return follow(filters, self.period.since.is_some(), &self.page).await;
        }
        self.page.print(&["events"], filters, show).await
    }
}

fn show(page: EventPage) -> Option<String> {
    if !page.items.is_empty() {
        table(
            ["STORED", "EVENT", "TYPE", "DATA"],
            page.items.iter().map(row),
        );
        eprintln!("To see who got one: {} explain EVENT", own_command());
    }
    if page.incomplete {
        let reached = page
            .searched_back_to
            .map(|time| format!(" at {}", with_local_times(&time)));
        eprintln!(
            "The search ran out of its budget{}. A shorter period or an event type is quicker.",
            reached.unwrap_or_default()
        );
    } else if page.items.is_empty() {
        eprintln!(
            "There are none. To see the requests that were refused, run: {} refusals",
            own_command()
        );
    }
    page.next
}

/// Prints events as they are stored. This keeps going through a restart of the server, and misses no event that
/// retention has kept.
async fn follow(
    filters: Vec<(&str, Option<String>)>,
    has_start: bool,
    flags: &PageFlags,
) -> Result {
    let client = flags.server.client()?;
    let with = |newer_than: Option<String>, limit: u16| {
        let paging = [
            ("newerThan", newer_than),
            ("limit", Some(limit.to_string())),
        ];
        [&filters[..], &paging].concat()
    };
    let first = with(has_start.then(|| "0".into()), flags.limit.unwrap_or(LATEST));
    let mut page: EventPage = client.get(&["events"], &first).await?;
    if !has_start {
        page.items.reverse();
    }
    loop {
        for event in &page.items {
            let line = if flags.json {
                json_line(event)?
            } else {
                row(event).join("  ")
            };
            if !say(plain(&line)) {
                return Ok(());
            }
        }
        if page.items.is_empty() && !page.incomplete {
            tokio::time::sleep(POLL).await;
        }
        let (next, mut has_told) = (with(Some(page.latest), 1000), false);
        page = loop {
            match client.get_unless_away(&["events"], &next).await? {
                Ok(page) => break page,
                Err(_) if has_told => {}
                Err(away) => eprintln!("{away} Trying again."),
            }
            has_told = true;
            tokio::time::sleep(AFTER_FAILURE).await;
        };
    }
}

/// Returns an event as one line of JSON. The data is as it was published, so it may have line breaks to remove.
fn json_line(event: &Event) -> Result<String> {
    let line = serde_json::to_string(event).map_err(Failure::failed)?;
    Ok(one_line(&line))
}

fn row(event: &Event) -> [String; 4] {
    let data = Vec::from_iter(event.data.get().split_whitespace()).join(" ");
    let more = if data.chars().count() > SHOWN {
        "…"
    } else {
        ""
    };
    [
        with_local_times(&event.received_at),
        event.event_id.clone(),
        who(&event.name, event.tenant.as_deref()),
        format!("{data:.SHOWN$}{more}"),
    ]
}
