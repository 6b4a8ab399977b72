//! The flag that names the config file.

use std::path::{Path, PathBuf};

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
}
