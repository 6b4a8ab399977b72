//! `mcp-events source`

mod add;
mod dry_run;

pub(super) use self::add::offer_of_catch_up;
use mcp_events_util::exit::Result;

/// Add a source of events, such as GitHub, a feed, the web or the clock
#[derive(Debug, clap::Subcommand)]
#[command(
    after_help = "Examples:\n  mcp-events source add github\n  mcp-events source dry-run tickets"
)]
pub(crate) enum Source {
    Add(add::Add),
    DryRun(dry_run::DryRun),
}

impl Source {
    pub(super) async fn run(self) -> Result {
        match self {
            Self::Add(command) => command.run(),
            Self::DryRun(command) => command.run().await,
        }
    }
}
