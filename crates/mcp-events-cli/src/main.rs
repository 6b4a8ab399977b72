//! The `mcp-events` binary.

use std::process::ExitCode;

/// Delivery frees on one thread what it allocated on another, which costs glibc's allocator a sixth of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    mcp_events_cli::run()
}
