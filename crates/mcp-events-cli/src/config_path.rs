//! The flag that names the config file.

use std::path::{Path, PathBuf};

use mcp_events::Catalog;
use mcp_events_server::config::Outline;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{own_command, shell_word};

const DEFAULT: &str = "mcp-events.toml";

/// The `--config` flag.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ConfigPath {
    /// The config file
    #[arg(
        long = "config",
        short = 'c',
        value_name = "FILE",
        env = "MCP_EVENTS_CONFIG",
        default_value = DEFAULT
    )]
    pub(crate) path: PathBuf,
}

impl ConfigPath {
    /// Returns the shell line that runs a command on this config, from this folder.
    pub(crate) fn command(&self, name: &str) -> String {
        let mut line = format!("{} {name}", own_command());
        if self.path != Path::new(DEFAULT) {
            line += &format!(" --config {}", shell_word(&self.path.to_string_lossy()));
        }
        line
    }

    /// Reads the config's event types, which needs none of its secrets. Fails if there are none.
    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let catalog = Outline::load(&self.path)?.catalog;
        if catalog.event_types().is_empty() {
            return Err(Failure::usage(self.how_to_add_types()));
        }
        Ok(catalog)
    }

    /// Returns the advice for a config that has no event types.
    pub(crate) fn how_to_add_types(&self) -> String {
        format!(
            "{} has no event types yet; describe your app's types in it, or add a source, as with: {}",
            self.path.display(),
            self.command("source add github")
        )
    }
}
