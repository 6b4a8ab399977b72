//! `mcp-events backup`

use std::path::{Path, PathBuf};

use mcp_events_server::config;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;

use crate::config_path::ConfigPath;

/// Copy the SQLite store, even while the server is running
///
/// To restore it, stop the server, move the store and its -wal and -shm files away, put the copy in its place, and run `reapply`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events backup /var/backups/events-monday.db")]
pub(crate) struct Backup {
    /// Where to write the copy; never overwritten
    file: PathBuf,
    #[command(flatten)]
    config: ConfigPath,
}

impl Backup {
    pub(super) fn run(self) -> Result {
        let (store, has_secret_key) = config::store_in(&self.config.path)?;
        if store.contains("://") {
            return Err(Failure::usage(
                "the store is PostgreSQL; back it up with pg_dump --schema mcp_events",
            ));
        }
        let (store, file) = (Path::new(&store), self.file.display());
        mcp_events::backup(store, &self.file)
            .map_err(|error| Failure::failed(format!("cannot write {file}: {error}")))?;
        let key_file = store
            .canonicalize()
            .unwrap_or_default()
            .with_added_extension("key");
        let key = if has_secret_key {
            "the config's secret_key".into()
        } else {
            key_file.display().to_string()
        };
        say(format_args!(
            "Wrote {file}. Keep the key too, in another place, since the copy does not open without it: {key}"
        ));
        Ok(())
    }
}
