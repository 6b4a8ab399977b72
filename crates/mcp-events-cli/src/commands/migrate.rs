//! `mcp-events migrate`

use indicatif::ProgressBar;
use mcp_events_server::config::Config;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::say;

use crate::config_path::ConfigPath;

/// Move a stopped server's SQLite store to PostgreSQL
///
/// Ids, secrets, cursors and pending deliveries stay valid. The SQLite file is left in place.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events migrate --to postgres://events@db.example.com/app\n  mcp-events migrate --schema-only --to postgres://localhost/app_test"
)]
pub(crate) struct Migrate {
    /// The database, which no server may have used yet
    #[arg(
        long,
        value_name = "URL",
        env = "MCP_EVENTS_MIGRATE_TO",
        hide_env_values = true
    )]
    to: String,
    /// Copy nothing: install the schema and the event types, so that an app's tests can publish in SQL
    #[arg(long)]
    schema_only: bool,
    #[command(flatten)]
    config: ConfigPath,
}

impl Migrate {
    pub(super) async fn run(self) -> Result {
        if self.schema_only {
            let catalog = self.config.catalog()?;
            mcp_events::install_schema(&self.to, &catalog)
                .await
                .map_err(Failure::of_store)?;
            say("Installed the schema mcp_events, with the config's event types.");
            return Ok(());
        }
        let Config {
            store, secret_key, ..
        } = Config::load(&self.config.path)?;
        if store.contains("://") {
            return Err(Failure::usage(
                "the config's store is PostgreSQL already; point it at the SQLite file to move",
            ));
        }
        let bar = ProgressBar::no_length();
        let progress = |copied, total| {
            bar.set_length(total);
            bar.set_position(copied);
        };
        let migrated =
            mcp_events::migrate(store.as_ref(), &self.to, secret_key.as_deref(), progress).await;
        bar.finish_and_clear();
        migrated.map_err(Failure::of_store)?;
        say(format_args!(
            "Copied {} rows. Now set store to that URL in the config.",
            bar.length().unwrap_or(0)
        ));
        if secret_key.is_none() {
            say(format_args!(
                "Give every node the same key too: secret_key = {{ file = {:?} }}",
                std::fs::canonicalize(&store)
                    .unwrap_or_default()
                    .with_added_extension("key")
            ));
        }
        Ok(())
    }
}
