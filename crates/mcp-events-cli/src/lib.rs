//! All of the `mcp-events` binary but its `main`. It is no API.
//!
//! It is a library so that Cargo can compile it beside `mcp-events`, and so that `cargo fuzz` can reach it.

mod backoff;
mod check;
mod child;
mod client;
mod commands;
mod config;
mod exit;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod ids;
mod json;
mod mask;
mod net;
mod poll;
mod program;
mod rpc;
mod sample;
mod server;
mod source;
mod span;
mod terminal;
mod watch;

use std::process::ExitCode;

use clap::Parser;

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
    log_format: terminal::LogFormat,
}

#[doc(hidden)]
pub fn run() -> ExitCode {
    let Cli {
        command,
        log_format,
    } = Cli::parse();
    terminal::start_logging(log_format);
    let result = tokio::runtime::Runtime::new()
        .map_err(exit::Failure::failed)
        .and_then(|runtime| {
            let result = runtime.block_on(command.run());
            // A name lookup or a read of stdin cannot be interrupted, and must not hold up the exit.
            runtime.shutdown_background();
            result
        });
    result.map_or_else(exit::Failure::report, |()| ExitCode::SUCCESS)
}
