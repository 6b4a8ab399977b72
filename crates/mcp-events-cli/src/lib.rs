//! The `mcp-events` binary's commands: their arguments, and what they print. This is not a public API.
//!
//! The crate has a library target so that `cargo fuzz` can reach it.

mod admin_client;
mod commands;
mod config_path;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
pub mod help;
mod logging;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use mcp_events_util::exit;

use crate::commands::Command;

/// Wake ChatGPT and other agents when something happens, through MCP Events.
#[derive(Debug, Parser)]
#[command(
    name = "mcp-events",
    version,
    after_help = "To see it work, run `mcp-events dev`. For a command's flags and examples, run `mcp-events help COMMAND`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The format of the log on stderr
    #[arg(
        long,
        global = true,
        env = "MCP_EVENTS_LOG_FORMAT",
        default_value = "text",
        help_heading = "Logging"
    )]
    log_format: logging::LogFormat,
}

/// Returns the description of every command and flag, from which the manual's reference is generated.
pub fn command() -> clap::Command {
    help::grouped(Cli::command())
}

#[doc(hidden)]
pub fn run() -> ExitCode {
    let Cli {
        command,
        log_format,
    } = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    logging::start(log_format);
    let result = tokio::runtime::Runtime::new()
        .map_err(exit::Failure::failed)
        .and_then(|runtime| {
            let result = runtime.block_on(command.run());
            // A DNS lookup or a read of stdin cannot be interrupted, and must not hold up the exit.
            runtime.shutdown_background();
            result
        });
    logging::sum_up();
    result.map_or_else(exit::Failure::report, |()| ExitCode::SUCCESS)
}
