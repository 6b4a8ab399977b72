//! The task that polls one source, and stores what has changed together with the events that it makes.
//!
//! The stored state has a version, and each write names the version that it replaces. So no event is made twice, even
//! by a node that is no longer the leader, or that cannot know whether its last write was committed.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mcp_events::{NewEvent, SeenChange, SourceHandle};
use mcp_events_sources::changes::{self, Change};
use mcp_events_sources::{PollConfig, Source, Target};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use crate::poll::{Answer, Fault, Fetcher, Validators};

/// How often a node that is not the leader checks whether it has become the leader, and so should poll.
const STANDBY: Duration = Duration::from_secs(1);
/// The most changes in one transaction. A larger one would hold up other writers. Smaller ones would each rewrite most of
/// the index of what was seen, since its keys are hashes.
const BATCH: usize = 5000;

/// What is stored for a source beside the hashes of its items.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    /// The fingerprint of the poll config for which a complete baseline is stored.
    fingerprint: Option<i64>,
    validators: Validators,
}

/// A copy of the source's stored state.
#[derive(Default)]
struct Memory {
    /// The version of the stored state, or `None` until that has been read.
    version: Option<i64>,
    note: Note,
    seen: HashMap<i64, i64>,
}

struct Poller<'a> {
    shared: &'a Shared,
    memory: Memory,
    /// The problems of the last poll. A problem is reported when it first appears, and not at every poll.
    problems: Vec<String>,
    error: Option<String>,
}

pub(super) async fn run(shared: Arc<Shared>, mut sources: watch::Receiver<Arc<Source>>) {
    let mut poller = Poller {
        shared: &shared,
        memory: Memory::default(),
        problems: Vec::new(),
        error: None,
    };
    // When the polled server's `Retry-After` runs out.
    let mut quiet_until = Instant::now();
    let mut polled_url = None;
    loop {
        let source = sources.borrow_and_update().clone();
        let Some(poll_config) = source.poll_config() else {
            return;
        };
        // A `Retry-After` applies only to the URL that gave it.
        let url = match &poll_config.target {
            Target::Url(url) => Some(url.clone()),
            _ => None,
        };
        if url != polled_url {
            quiet_until = Instant::now();
            polled_url = url;
        }
        let mut fetcher = Fetcher::new(poll_config, shared.surroundings.upstream.clone());
        // A reload polls at once, so that its effect can be seen.
        let mut due = quiet_until;
        let reloaded = loop {
            tokio::select! {
                biased;
                reloaded = sources.changed() => break reloaded,
                () = sleep_until(due) => {}
            }
            if !shared.events.is_leader() {
                shared.metrics.no_longer_polled(&source.name);
                due = Instant::now() + STANDBY.min(poll_config.every);
                continue;
            }
            due = Instant::now() + poll_config.every;
            let fault = poller
                .poll_and_survive(&source, poll_config, &mut fetcher)
                .await
                .err();
            if let Some(wait) = fault.as_ref().and_then(|it| it.retry_after) {
                quiet_until = Instant::now() + wait;
                due = due.max(quiet_until);
            }
            poller.report(&source.name, fault.map(|it| fetcher.mask.clean(&it.cause)));
        };
        if reloaded.is_err() {
            return shared.metrics.no_longer_polled(&source.name);
        }
    }
}

impl Poller<'_> {
    /// Polls once, and turns a panic into a failed poll. A panic would otherwise end the task, and leave the source
    /// looking healthy.
    async fn poll_and_survive(
        &mut self,
        source: &Source,
        poll_config: &PollConfig,
        fetcher: &mut Fetcher,
    ) -> Result<(), Fault> {
        let poll = AssertUnwindSafe(self.poll(source, poll_config, fetcher));
        match poll.catch_unwind().await {
            Ok(outcome) => outcome,
            Err(_) => {
                // The copy in memory may be half changed, so have the next poll read it from the store.
                self.memory = Memory::default();
                let cause = "mcp-events panicked, which is a bug; its stderr says where";
                Err(cause.to_owned().into())
            }
        }
    }

    async fn poll(
        &mut self,
        source: &Source,
        poll_config: &PollConfig,
        fetcher: &mut Fetcher,
    ) -> Result<(), Fault> {
        self.recall(&source.name).await?;
        let fingerprint = Some(changes::fingerprint(source, poll_config));
        let is_baseline = self.memory.note.fingerprint != fingerprint;
        let known = if is_baseline {
            &Validators::default()
        } else {
            &self.memory.note.validators
        };
        let Answer::New { body, validators } = fetcher.ask(known).await? else {
            return Ok(());
        };
        let listing = block_in_place(|| changes::list(source, poll_config, &body, &fetcher.mask))?;
        drop(body);
        self.report_problems(
            &source.name,
            listing
                .problems
                .iter()
                .map(|it| fetcher.mask.clean(it))
                .collect(),
        );

        let changes = changes::compare(source, &listing, &self.memory.seen);
        let finished = Note {
            fingerprint,
            validators,
        };
        if changes.is_empty() && finished != self.memory.note {
            self.store(&source.name, &[], Vec::new(), finished.clone())
                .await?;
        }
        // This note is stored with every batch but the last. After a crash halfway, a baseline is then taken again, and
        // any other poll fetches the whole answer because it has no validators.
        let halfway = Note {
            fingerprint: fingerprint.filter(|_| !is_baseline),
            validators: Validators::default(),
        };
        let mut batches = changes.chunks(BATCH).peekable();
        while let Some(batch) = batches.next() {
            let events = if is_baseline {
                Vec::new()
            } else {
                block_in_place(|| events(&self.shared.events.source(&source.name), source, batch))
            };
            let note = if batches.peek().is_some() {
                &halfway
            } else {
                &finished
            };
            self.store(&source.name, batch, events, note.clone())
                .await?;
        }
        if is_baseline {
            let items = listing.entries.len();
            tracing::info!(
                source = source.name,
                items,
                "took the baseline, which wakes nobody; changes count from now on"
            );
        }
        Ok(())
    }

    /// Brings the copy in memory up to date. The items are read from the store only the first time, or if another node
    /// or a write that seemed to fail has changed them.
    async fn recall(&mut self, name: &str) -> Result<(), String> {
        let stored = self
            .shared
            .events
            .source(name)
            .seen(self.memory.version)
            .await;
        if let Some(seen) = stored.map_err(|error| error.to_string())? {
            self.memory = Memory {
                version: Some(seen.version),
                note: serde_json::from_str(&seen.note).unwrap_or_default(),
                seen: seen.items.into_iter().collect(),
            };
        }
        Ok(())
    }

    async fn store(
        &mut self,
        name: &str,
        batch: &[Change<'_>],
        events: Vec<NewEvent>,
        note: Note,
    ) -> Result<(), String> {
        let items = Vec::from_iter(batch.iter().map(|change| match change {
            Change::Added(entry) | Change::Changed(entry) => (entry.key, Some(entry.hash)),
            Change::Gone(key) => (*key, None),
        }));
        let version = self.memory.version.unwrap_or_default();
        let change = SeenChange::new(version, json!(note).to_string(), items.clone());
        let stored = self
            .shared
            .events
            .source(name)
            .publish_polled(events, change)
            .await;
        stored
            .map_err(|error| error.to_string())?
            .ok_or("another node polled meanwhile, so this answer was dropped")?;
        for (key, hash) in items {
            match hash {
                Some(hash) => self.memory.seen.insert(key, hash),
                None => self.memory.seen.remove(&key),
            };
        }
        (self.memory.version, self.memory.note) = (Some(version + 1), note);
        Ok(())
    }

    fn report_problems(&mut self, name: &str, problems: Vec<String>) {
        for problem in problems.iter().filter(|it| !self.problems.contains(it)) {
            tracing::warn!(source = name, "{problem}");
            self.shared.events.source(name).record_refusal(problem);
        }
        self.problems = problems;
    }

    fn report(&mut self, name: &str, error: Option<String>) {
        self.shared.metrics.polled(name, error.is_none());
        self.shared
            .events
            .source(name)
            .record_poll(error.as_deref());
        match &error {
            _ if error == self.error => {}
            Some(cause) => {
                tracing::warn!(source = name, "a poll failed: {cause}");
                // Record a refusal too, because the source's own status forgets the error at the next successful poll.
                self.shared
                    .events
                    .source(name)
                    .record_refusal(&format!("a poll failed: {cause}"));
            }
            None => tracing::info!(source = name, "polls work again"),
        }
        self.error = error;
    }
}

fn events(handle: &SourceHandle<'_>, source: &Source, changes: &[Change<'_>]) -> Vec<NewEvent> {
    let mut events = Vec::new();
    for change in changes {
        let made = match change {
            Change::Added(entry) => entry.events(source, "added"),
            Change::Changed(entry) => entry.events(source, "changed"),
            Change::Gone(_) => continue,
        };
        match made {
            Ok(made) => events.extend(made),
            Err(error) => {
                let cause = format!("an item cannot be read, and the others were taken: {error}");
                tracing::warn!(source = source.name, "{cause}");
                handle.record_refusal(&cause);
            }
        }
    }
    events
}
