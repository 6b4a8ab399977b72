//! One file for each command.

mod backup;
mod banner;
mod channel;
mod check;
mod check_events;
mod completions;
mod deliveries;
mod dev;
mod erase;
mod events;
mod explain;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod init;
mod listen;
mod listing;
mod migrate;
mod objects;
mod period;
mod plan;
mod publish;
mod reapply;
mod refusals;
mod resend;
mod revoke;
mod schema;
mod serve;
mod sign;
mod signals;
mod source;
mod subscriptions;
mod token;
mod trigger;
mod types;
mod verify;
mod watch;

use mcp_events_util::exit::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Dev(dev::Dev),
    Init(init::Init),
    Serve(serve::Serve),
    Token(token::Token),
    Types(types::Types),
    Publish(publish::Publish),
    Trigger(trigger::Trigger),
    #[command(subcommand)]
    Source(source::Source),
    Events(events::Events),
    Explain(explain::Explain),
    Subscriptions(subscriptions::Subscriptions),
    Deliveries(deliveries::Deliveries),
    Refusals(refusals::Refusals),
    Resend(resend::Resend),
    Revoke(revoke::Revoke),
    Erase(erase::Erase),
    Plan(plan::Plan),
    Backup(backup::Backup),
    Reapply(reapply::Reapply),
    Migrate(migrate::Migrate),
    Listen(listen::Listen),
    Watch(watch::Watch),
    Channel(channel::Channel),
    #[command(subcommand)]
    Check(check::Check),
    Sign(sign::Sign),
    Verify(verify::Verify),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        match self {
            Self::Dev(command) => command.run().await,
            Self::Init(command) => command.run(),
            Self::Serve(command) => command.run().await,
            Self::Token(command) => command.run(),
            Self::Types(command) => command.run(),
            Self::Publish(command) => command.run().await,
            Self::Trigger(command) => command.run().await,
            Self::Source(command) => command.run().await,
            Self::Channel(command) => command.run().await,
            Self::Events(command) => command.run().await,
            Self::Refusals(command) => command.run().await,
            Self::Explain(command) => command.run().await,
            Self::Subscriptions(command) => command.run().await,
            Self::Deliveries(command) => command.run().await,
            Self::Resend(command) => command.run().await,
            Self::Revoke(command) => command.run().await,
            Self::Erase(command) => command.run().await,
            Self::Plan(command) => command.run().await,
            Self::Backup(command) => command.run(),
            Self::Reapply(command) => command.run().await,
            Self::Listen(command) => command.run().await,
            Self::Migrate(command) => command.run().await,
            Self::Watch(command) => command.run().await,
            Self::Check(command) => command.run().await,
            Self::Sign(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Schema(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// Parses the `whsec_` value of `--secret`. clap does not parse it, because clap's error would print the secret.
fn secret(text: &str) -> Result<mcp_events::webhook::Secret> {
    text.trim().parse().map_err(|problem| {
        mcp_events_util::exit::Failure::usage(format!("--secret is invalid: {problem}"))
    })
}
