//! The flag that names the config file.

use std::path::PathBuf;

/// The `--config` flag.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ConfigPath {
    /// The config file
    #[arg(
        long = "config",
        short = 'c',
        value_name = "FILE",
        env = "MCP_EVENTS_CONFIG",
        default_value = "mcp-events.toml"
    )]
    pub(crate) path: PathBuf,
}
