//! `mcp-events schema`

use mcp_events_server::config;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;

use crate::config_path::ConfigPath;

/// Print the JSON Schema of the config file, or of your app's events
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events schema > mcp-events.schema.json\n\n\
                        Then make this the config's first line:\n  #:schema ./mcp-events.schema.json"
)]
pub(crate) struct Schema {
    #[command(subcommand)]
    of: Option<Subject>,
}

#[derive(Debug, clap::Subcommand)]
enum Subject {
    /// Print one JSON Schema of all the events that your app can publish, to generate types from
    ///
    /// It needs no server, and none of the config's secrets.
    #[command(after_help = "Example:\n  mcp-events schema events > events.schema.json")]
    Events(ConfigPath),
}

impl Schema {
    pub(super) fn run(self) -> Result {
        let schema = match self.of {
            None => config::schema().into(),
            Some(Subject::Events(config)) => config.catalog()?.publish_schema(),
        };
        say(serde_json::to_string_pretty::<serde_json::Value>(&schema).map_err(Failure::failed)?);
        Ok(())
    }
}
