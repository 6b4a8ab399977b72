//! `mcp-events channel`

use mcp_events_client::watch::channel;
use mcp_events_util::exit::Result;

use super::signals::stop_on_signal;
use super::watch::{Handler, Prepared, WatchFlags};

/// Pass events into a running Claude Code, as a channel
///
/// It is an MCP server on stdio, which Claude Code starts.
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "mcp-events channel [OPTIONS] [URL] <NAME>...",
    after_help = r#"Example, in .mcp.json:
  {"mcpServers": {"events": {"command": "mcp-events", "args": ["channel", "github.*"]}}}
Then:
  claude --dangerously-load-development-channels server:events"#
)]
pub(crate) struct Channel {
    #[command(flatten)]
    flags: WatchFlags,
}

impl Channel {
    pub(super) async fn run(self) -> Result {
        let stop = stop_on_signal()?;
        let Prepared {
            watch, gathering, ..
        } = self.flags.read(Handler::Channel, false)?;
        watch.run(gathering, &stop, channel::serve).await
    }
}
