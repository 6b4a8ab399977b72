//! The `mcp-events` binary's commands: their arguments, and what they print. This is not a public API.
//!
//! The crate has a library target so that `cargo fuzz` can reach it.

mod admin_client;
mod commands;
mod config_path;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod logging;

use std::process::ExitCode;

use clap::Parser;
use mcp_events_util::exit;

use crate::commands::Command;

/// Serve MCP Events, so that ChatGPT and other agents wake when something happens in your app.
#[derive(Debug, Parser)]
#[command(
    name = "mcp-events",
    version,
    after_help = "Start with:\n  mcp-events dev"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How the log on stderr is written
    #[arg(
        long,
        global = true,
        env = "MCP_EVENTS_LOG_FORMAT",
        default_value = "text",
        help_heading = "Logging"
    )]
    log_format: logging::LogFormat,
}

#[doc(hidden)]
pub fn run() -> ExitCode {
    let Cli {
        command,
        log_format,
    } = Cli::parse();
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
