//! `mcp-events source dry-run`

use mcp_events_server::config::Outline;
use mcp_events_server::poll::{Answer, Fetcher, Upstream, Validators};
use mcp_events_sources::changes::{self, Entry, Listing};
use mcp_events_sources::{PollConfig, Source, Target};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::json::one_line;
use mcp_events_util::terminal::{plain, say};
use serde_json::json;
use tokio_util::task::TaskTracker;

use crate::commands::signals::stop_on_signal;
use crate::config_path::ConfigPath;

/// How many characters of an item or an event are shown without `--json`.
const WIDTH: usize = 400;

/// Poll a source once, and print its items and the events that they would make
///
/// It needs no server, and stores nothing.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events source dry-run tickets")]
pub(crate) struct DryRun {
    /// The source
    name: String,
    /// The most items to print
    #[arg(long, default_value_t = 10)]
    limit: usize,
    /// Print each item whole, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigPath,
}

impl DryRun {
    pub(super) async fn run(self) -> Result {
        let Outline {
            sources, upstream, ..
        } = Outline::with_polls(&self.config.path)?;
        let polled = Vec::from_iter(
            sources
                .iter()
                .filter_map(|it| Some((it, it.poll_config()?))),
        );
        let Some(&(source, poll_config)) =
            polled.iter().find(|(source, _)| source.name == self.name)
        else {
            let names = Vec::from_iter(polled.iter().map(|(source, _)| &source.name));
            return Err(Failure::usage(format!(
                "no source named {:?} is polled; those that are: {names:?}",
                self.name
            )));
        };

        let (stop, tasks) = (stop_on_signal()?, TaskTracker::new());
        let upstream = upstream.filter(|_| {
            poll_config.server.is_none()
                && matches!(
                    poll_config.target,
                    Target::Tool { .. } | Target::Resource(_)
                )
        });
        let upstream = upstream.map(|it| Upstream::start(&it, &stop, &tasks));
        let mut fetcher = Fetcher::new(source, poll_config, upstream, &stop, &tasks);
        let answer = stop
            .run_until_cancelled(fetcher.ask(&Validators::default()))
            .await;
        stop.cancel();
        tasks.close();
        tasks.wait().await;
        let failed = |cause: String| fetcher.mask.failure(format!("the poll failed: {cause}"));
        let Some(Answer::New { pages, problem, .. }) =
            answer.transpose().map_err(|fault| failed(fault.cause))?
        else {
            return Ok(());
        };
        let mut listing =
            changes::list(source, poll_config, &pages, &fetcher.mask).map_err(failed)?;
        listing.problems.extend(problem);
        self.print(source, poll_config, &listing)
    }

    fn print(&self, source: &Source, poll_config: &PollConfig, listing: &Listing) -> Result {
        let is_list = changes::is_list(source, poll_config);
        let kinds = if is_list {
            &["added", "changed"][..]
        } else {
            &["changed"]
        };
        for entry in listing.entries.iter().take(self.limit) {
            self.print_item(source, entry, kinds)
                .map_err(Failure::failed)?;
        }
        for problem in &listing.problems {
            eprintln!("{}", plain(problem));
        }
        let (count, shown) = (listing.entries.len(), listing.entries.len().min(self.limit));
        if is_list {
            eprintln!(
                "Items found: {count}. Shown: {shown}. The server's first poll is a baseline, and wakes nobody."
            );
        } else {
            eprintln!("The whole answer is one item. If it holds a list, point items at that.");
        }
        Ok(())
    }

    fn print_item(&self, source: &Source, entry: &Entry, kinds: &[&str]) -> serde_json::Result<()> {
        let mut events = Vec::new();
        for kind in kinds {
            for (name, data) in entry.preview(source, kind)? {
                events.push(json!({ "kind": kind, "name": name, "data": data }));
            }
        }
        let item = one_line(entry.json.get());
        if self.json {
            say(plain(&format!(
                r#"{{"id":{},"item":{item},"events":{}}}"#,
                json!(entry.id),
                json!(events)
            )));
            return Ok(());
        }
        let item = Vec::from_iter(item.split_whitespace()).join(" ");
        let id = entry
            .id
            .as_ref()
            .map_or(String::new(), |id| format!(" {id:?}"));
        say(plain(&format!("item{id}: {item:.WIDTH$}")));
        for event in &events {
            let [kind, name] = ["kind", "name"].map(|key| event[key].as_str().unwrap_or_default());
            say(plain(&format!(
                "  if {kind}: {name} {:.WIDTH$}",
                event["data"].to_string()
            )));
        }
        if events.is_empty() {
            say("  no event type takes it");
        }
        Ok(())
    }
}
