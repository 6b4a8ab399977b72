//! `mcp-events check events`

use mcp_events::{Catalog, NewEvent};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{plain, say};

use super::objects::{self, Object};
use crate::config_path::ConfigPath;

/// Room for an event's data, its audience and its record, each at its limit.
const MAX_EVENT: usize = 8 << 20;

/// Say which of the events on stdin a server with this config would reject
///
/// Each JSON object is a whole event, with its name and its data. Nothing is published. It needs no server, and none
/// of the config's secrets, so an app's tests can run it.
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  mcp-events check events < events.jsonl
  psql "$DATABASE_URL" -Atc 'SELECT event FROM mcp_events.pending' | mcp-events check events"#)]
pub(crate) struct CheckEvents {
    #[command(flatten)]
    config: ConfigPath,
}

impl CheckEvents {
    pub(super) fn run(self) -> Result {
        let catalog = self.config.catalog()?;
        let (mut read, mut rejected) = (0, 0);
        objects::read_stdin(MAX_EVENT, |Object { line, text }| {
            read += 1;
            if let Err(problem) = check(text, &catalog) {
                eprintln!("line {line}: {}", plain(&problem));
                rejected += 1;
            }
            Some(())
        });
        if read == 0 {
            return Err(Failure::failed(
                "nothing was checked: stdin had no JSON object",
            ));
        }
        if rejected > 0 {
            return Err(Failure::failed(format!(
                "{rejected} of {read} would be rejected"
            )));
        }
        say(format_args!("Checked: {read}. Rejected: 0."));
        Ok(())
    }
}

fn check(
    text: std::result::Result<String, String>,
    catalog: &Catalog,
) -> std::result::Result<(), String> {
    let text = text.map_err(|problem| format!("it {problem}"))?;
    let event: NewEvent = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    event.validate(catalog).map_err(|error| error.to_string())
}
