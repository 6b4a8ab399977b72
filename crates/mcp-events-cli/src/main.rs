//! The `mcp-events` binary.

use std::process::ExitCode;

/// Delivery frees on one thread what it allocated on another. With glibc's allocator, that takes a sixth of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    mcp_events_cli::run()
}
