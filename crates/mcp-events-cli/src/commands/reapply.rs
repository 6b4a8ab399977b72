//! `mcp-events reapply`

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use mcp_events::{Events, OperationError, Reapplied};
use mcp_events_server::config::Config;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{plain, say};

use crate::config_path::ConfigPath;
use crate::logging::hush;

/// After a restore, repeat the revocations and erasures in the logs
///
/// Run it before any server starts, because a server would send erased events, and send events to revoked users.
/// It opens the store itself and sends no event. It skips each change that the store has, so it is safe to run again.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events reapply node-1.log node-2.log")]
pub(crate) struct Reapply {
    /// The logs of all your servers, as text or JSON, in any order
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(Default, PartialEq)]
struct Counts {
    repeated: usize,
    present: usize,
    too_old: usize,
    unreadable: usize,
}

impl Reapply {
    pub(super) async fn run(self) -> Result {
        let config = Config::load(&self.config.path)?;
        // The log of this run would only repeat what it prints.
        hush(true);
        let events = mcp_events_server::open_without_delivery(&config).await?;
        let counts = self.reapply_all(&events).await;
        events.shutdown().await;
        let counts = counts?;
        if counts == Counts::default() {
            return Err(Failure::failed(
                "these logs record no erasure or revocation; if you have made none since the backup, start the server",
            ));
        }
        say(format_args!(
            "Changes repeated: {}. Already in the store: {}.",
            counts.repeated, counts.present
        ));
        if counts.too_old > 0 {
            say(format_args!(
                "Skipped, as over a year old: {}.",
                counts.too_old
            ));
        }
        match counts.unreadable {
            0 => Ok(()),
            count => Err(Failure::failed(format!(
                "{count} of the records could not be read; check that the config names the restored store, and look at those lines"
            ))),
        }
    }

    async fn reapply_all(&self, events: &Events) -> Result<Counts> {
        let mut counts = Counts::default();
        for log in &self.logs {
            let path = log.display();
            let unreadable =
                |error| Failure::usage(format!("cannot read {path} as uncompressed text: {error}"));
            let lines = BufReader::new(File::open(log).map_err(unreadable)?).lines();
            for (number, line) in (1_u64..).zip(lines) {
                let report = |text: &str| say(plain(&format!("{path}:{number}: {text}")));
                match events.reapply(&line.map_err(unreadable)?).await {
                    Ok(None) => {}
                    Ok(Some(Reapplied::Present)) => counts.present += 1,
                    Ok(Some(Reapplied::TooOld)) => counts.too_old += 1,
                    Ok(Some(Reapplied::Repeated(outcome))) => {
                        counts.repeated += 1;
                        report(&outcome);
                    }
                    Err(OperationError::Invalid(cause)) => {
                        counts.unreadable += 1;
                        report(&cause);
                    }
                    Err(error) => {
                        return Err(Failure::failed(format!(
                            "{path}:{number} failed, so run this again before you start a server: {error}"
                        )));
                    }
                }
            }
        }
        Ok(counts)
    }
}
