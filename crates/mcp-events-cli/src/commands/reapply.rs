//! `mcp-events reapply`

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use jiff::{Timestamp, ZonedDateTime};
use mcp_events::{Events, OperationError};
use mcp_events_server::config::Config;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::period;
use mcp_events_util::terminal::{local_time, plain, say};

use crate::config_path::ConfigPath;
use crate::logging::audit::{Change, Line};
use crate::logging::hush;

/// After a restore, repeat the revocations and erasures in the logs
///
/// Run it before any server starts, because a server would send events that were erased, and to users who were revoked.
/// It opens the store itself and sends no event. It is safe to run again, until a server has started.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events reapply --since \"2026-10-01 03:00\" node-1.log node-2.log"
)]
pub(crate) struct Reapply {
    /// The logs of all your servers, as text or JSON, in any order
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// When the backup began. Earlier lines are skipped
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: String,
    #[command(flatten)]
    config: ConfigPath,
}

impl Reapply {
    pub(super) async fn run(self) -> Result {
        let ends = [("--since", Some(&*self.since)), ("", None)];
        let [since, _] = period::read(ends, &ZonedDateTime::now()).map_err(Failure::usage)?;
        let since = since.unwrap_or_default();
        let mut changes = Vec::new();
        for log in &self.logs {
            changes.extend(read(log, since)?);
        }
        let config = Config::load(&self.config.path)?;
        // The lines of this run would only repeat what it prints.
        hush(true);
        let events = mcp_events_server::open_without_delivery(&config).await?;
        let count = changes.len();
        let outcome = apply_all(&events, changes).await;
        events.shutdown().await;
        outcome?;
        say(format_args!(
            "Changes logged since {}: {count}. You can start the server now.",
            local_time(since)
        ));
        Ok(())
    }
}

/// Returns the changes that a log records from `since` on, each with its place in the log.
fn read(log: &Path, since: Timestamp) -> Result<Vec<(String, Change)>> {
    let path = log.display();
    let unreadable = |error| Failure::usage(format!("cannot read {path}: {error}"));
    let (mut changes, mut is_ours) = (Vec::new(), false);
    let lines = BufReader::new(File::open(log).map_err(unreadable)?).split(b'\n');
    for (number, bytes) in (1_u64..).zip(lines) {
        let Some((time, line)) = Line::parse(&String::from_utf8_lossy(&bytes.map_err(unreadable)?))
        else {
            continue;
        };
        is_ours = true;
        if time >= since {
            let broken = |error| {
                Failure::usage(format!(
                    "{path}:{number} has a damaged request, so nothing was changed: {error}"
                ))
            };
            let change = line.change().map_err(broken)?;
            changes.extend(change.map(|change| (format!("{path}:{number}"), change)));
        }
    }
    if !is_ours {
        return Err(Failure::usage(format!(
            "{path} has no line of a server's log, so nothing was changed"
        )));
    }
    Ok(changes)
}

async fn apply_all(events: &Events, changes: Vec<(String, Change)>) -> Result {
    for (place, change) in changes {
        let outcome = match apply(events, change).await {
            Ok(outcome) => outcome,
            // The request names an event type or an argument that does not exist.
            Err(OperationError::Invalid(cause)) => format!("nothing matches: {cause}"),
            Err(error) => {
                return Err(Failure::failed(format!(
                    "{place} failed, so run this again before you start a server: {error}"
                )));
            }
        };
        say(plain(&format!("{place}: {outcome}")));
    }
    Ok(())
}

/// Applies a change, and says what it did.
///
/// A request that names no tenant was accepted because only one tenant had that principal or event at the time. If the
/// restored store has more, the others had gone by then. So it applies to all tenants, and the order does not matter.
async fn apply(events: &Events, change: Change) -> std::result::Result<String, OperationError> {
    Ok(match change {
        Change::Revocation(mut revocation) => {
            revocation.all_tenants = revocation.tenant.is_none();
            let ended = events.revoke_matching(&revocation).await?;
            format!("revoked. Subscriptions: {ended}.")
        }
        Change::Erasure(mut erasure) => {
            erasure.all_tenants = erasure.tenant.is_none();
            let erased = events.erase(&erasure).await?;
            format!(
                "erased. Events: {}. Subscriptions: {}.",
                erased.events, erased.subscriptions
            )
        }
        Change::RemovedConnection { source, id } => {
            events.source(&source).remove_connection(&id).await?;
            format!("removed the connection {id} to {source}.")
        }
        Change::ChangedSecret { source, id } => {
            format!(
                "the connection {id} to {source} has its old secret back, since no secret is logged. Change it again."
            )
        }
    })
}
