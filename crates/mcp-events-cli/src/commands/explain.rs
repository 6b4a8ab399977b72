//! `mcp-events explain`

use console::style;
use mcp_events::report::{Event, Explanation, Finding, Outcome};

use super::listing::{PageFlags, who, word};
use crate::exit::Result;
use crate::terminal::{plain, say};

/// Say why an event did or did not reach each subscription
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events explain evt_01a2aef6750740702ae46fd3f0943099 --principal alice"
)]
pub(crate) struct Explain {
    /// The id that publishing gave, or was given, or a digest's
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new(), allow_hyphen_values = true)]
    event_id: String,
    /// Only this principal's subscriptions
    #[arg(long, allow_hyphen_values = true)]
    principal: Option<String>,
    /// Only this tenant's
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// The event type, if several have an event with this id
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    page: PageFlags,
}

impl Explain {
    pub(super) async fn run(self) -> Result {
        let whose = self
            .principal
            .as_deref()
            .map_or_else(String::new, |principal| format!(" of {}", plain(principal)));
        let show = |Explanation {
                        events,
                        items,
                        next,
                        ..
                    }| {
            for Event {
                event_id,
                name,
                tenant,
                received_at,
                ..
            } in &events
            {
                say(format_args!(
                    "{} is a {}, stored at {received_at}",
                    style(event_id).bold(),
                    plain(&who(name, tenant.as_deref()))
                ));
            }
            if items.is_empty() {
                say(format_args!(
                    "\nThere is no webhook subscription{whose} to that event type, live or lately ended."
                ));
                say(
                    "Polls and streams leave no record. A subscribe that failed its challenge is in the server's log.",
                );
            }
            items.iter().for_each(show);
            next
        };
        self.page
            .print(
                &["explanations", &self.event_id],
                [
                    ("principal", self.principal),
                    ("tenant", self.tenant),
                    ("name", self.name),
                ],
                show,
            )
            .await
    }
}

fn show(
    Finding {
        subscription,
        principal,
        tenant,
        name,
        arguments,
        outcome,
        detail,
        ..
    }: &Finding,
) {
    let verdict = style(format!("{:>16}", word(outcome).replace('_', " "))).bold();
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
        style(subscription).dim()
    ));
    say(format_args!("{:16}  {}", "", plain(detail)));
}
