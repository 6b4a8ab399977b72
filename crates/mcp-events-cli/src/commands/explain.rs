//! `mcp-events explain`

use console::style;
use mcp_events::report::{Explanation, Finding, Outcome};
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::{own_command, plain, say, with_local_times};

use super::listing::{PageFlags, callback, who, word};

/// The outcomes in the order that their counts are printed, with failures first.
const OUTCOMES: [&str; 8] = [
    "given_up",
    "waiting",
    "expired",
    "unknown",
    "not_visible",
    "filtered_out",
    "subscribed_later",
    "delivered",
];

/// Say why an event did or did not reach each subscription
///
/// If you do not have the event's id, find it by a time or a word with `events`.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events explain evt_01a2aef6750740702ae46fd3f0943099 --principal alice"
)]
pub(crate) struct Explain {
    /// The id of an event or a digest
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new(), allow_hyphen_values = true)]
    event_id: String,
    /// Only this principal's subscriptions
    #[arg(long, allow_hyphen_values = true)]
    principal: Option<String>,
    /// Only this tenant's subscriptions
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// The event's type, if several types have an event with this id
    #[arg(long)]
    name: Option<String>,
    /// Only the subscriptions with this outcome
    #[arg(long, value_parser = OUTCOMES)]
    outcome: Option<String>,
    /// Which subscriptions to explain. The value all adds any that had ended more than a day before the event
    #[arg(long, value_parser = ["live", "failing", "ended", "all"])]
    state: Option<String>,
    /// Leave out what the principal or the tenant may not see, so that it can be shown to them
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    page: PageFlags,
}

impl Explain {
    pub(super) async fn run(self) -> Result {
        let whose = self
            .principal
            .as_deref()
            .map_or_else(String::new, |principal| format!(" of {}", plain(principal)));
        let filters = [
            ("principal", self.principal),
            ("tenant", self.tenant),
            ("name", self.name),
            ("outcome", self.outcome),
            ("state", self.state),
            ("redact", self.redact.then(|| "true".into())),
        ];
        let show = |explanation| show_all(explanation, &whose);
        self.page
            .print(&["explanations", &self.event_id], filters, show)
            .await
    }
}

fn show_all(explanation: Explanation, whose: &str) -> Option<String> {
    for event in &explanation.events {
        say(format_args!(
            "{} is a {}, stored at {}",
            style(&event.event_id).bold(),
            plain(&who(&event.name, event.tenant.as_deref())),
            with_local_times(&event.received_at)
        ));
        if let Some(traceparent) = &event.traceparent {
            say(format_args!("Its traceparent is {}", plain(traceparent)));
        }
    }
    let counts = OUTCOMES.iter().filter_map(|&outcome| {
        let count = explanation.counts.get(outcome)?;
        Some(match outcome {
            // This outcome covers every way to end, such as a revocation.
            "expired" => format!("{count} ended"),
            _ => format!("{count} {}", outcome.replace('_', " ")),
        })
    });
    let counts = Vec::from_iter(counts).join(", ");
    if !counts.is_empty() {
        let part = if explanation.incomplete {
            ", of 10,000 at a time"
        } else {
            ""
        };
        say(format_args!("Subscriptions: {counts}{part}"));
    } else if explanation.items.is_empty() {
        say(format_args!(
            "\nThere is no subscription, stream or poller{whose} for that event type, live or lately ended."
        ));
        say(format_args!(
            "For a request that was refused: {} refusals --kind subscribe",
            own_command()
        ));
    }
    explanation.items.iter().for_each(show);
    if explanation.omitted > 0 {
        say(format_args!(
            "\nLeft out: {} that had ended more than a day before. --state all shows them.",
            explanation.omitted
        ));
    }
    explanation.next
}

fn show(
    Finding {
        subscription,
        mode,
        principal,
        tenant,
        name,
        arguments,
        origin,
        outcome,
        cause,
        detail,
        watches,
        ..
    }: &Finding,
) {
    let verdict = match cause.as_deref() {
        Some(cause @ ("revoked" | "unsubscribed" | "abandoned" | "expired" | "disconnected")) => {
            cause.into()
        }
        Some(_) => "ended".into(),
        None => word(outcome).replace('_', " "),
    };
    let verdict = style(format!("{verdict:>16}")).bold();
    let verdict = match outcome {
        Outcome::Delivered => verdict.green(),
        Outcome::Waiting => verdict.yellow(),
        Outcome::GivenUp => verdict.red(),
        _ => verdict,
    };
    say(format_args!(
        "\n{verdict}  {}  {}",
        plain(&format!(
            "{}: {name} {arguments}",
            who(principal, tenant.as_deref())
        )),
        style(format!(
            "{subscription}  {}",
            callback(*mode, plain(origin))
        ))
        .dim()
    ));
    say(format_args!(
        "{:16}  {}",
        "",
        plain(&with_local_times(detail))
    ));
    for watch in watches {
        let check = match (&watch.checked_at, &watch.error) {
            (_, Some(error)) => format!("its last check failed: {error}"),
            (Some(time), None) => format!("it was last checked at {}", with_local_times(time)),
            (None, None) => "it has not been checked yet".into(),
        };
        let line = format!("It asked to watch {}, and {check}.", watch.arguments);
        say(format_args!("{:16}  {}", "", plain(&line)));
    }
}
