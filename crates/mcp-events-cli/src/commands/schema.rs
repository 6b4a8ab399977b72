//! `mcp-events schema`

use mcp_events_server::config;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;

/// Print the JSON Schema of the config file, for editors
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events schema > mcp-events.schema.json\n\n\
                        Then make this the config's first line:\n  #:schema ./mcp-events.schema.json"
)]
pub(crate) struct Schema {}

impl Schema {
    pub(super) fn run(self) -> Result {
        say(serde_json::to_string_pretty(&config::schema()).map_err(Failure::failed)?);
        Ok(())
    }
}
