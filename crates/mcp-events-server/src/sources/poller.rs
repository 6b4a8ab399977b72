//! The task that polls one source, and stores what has changed together with the events that it makes.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mcp_events::{NewEvent, SourceHandle};
use mcp_events_sources::changes::{self, Change};
use mcp_events_sources::{PollConfig, Provider, Source, Target};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until};

use super::memory::{Memory, Note};
use super::{Shared, Surroundings, catch_up};
use crate::poll::{Answer, Fault, Fetcher, Validators};

/// How often a node that is not the leader checks whether it has become the leader, and so should poll.
const STANDBY: Duration = Duration::from_secs(1);
/// The most changes in one transaction. A larger one would hold up other writers. Smaller ones would each rewrite most of
/// the index of what was seen, since its keys are hashes.
const BATCH: usize = 5000;

struct Poller<'a> {
    shared: &'a Shared,
    memory: Memory,
    /// The problems of the last poll. A problem is reported when it first appears, and not at every poll.
    problems: Vec<String>,
    error: Option<String>,
}

/// Returns what is polled for a source: its target, or the deliveries that it has missed.
pub(super) fn polled(source: &Source) -> Option<&PollConfig> {
    source.poll_config().or(source.catch_up.as_ref())
}

pub(super) async fn run(shared: Arc<Shared>, mut sources: watch::Receiver<Arc<Source>>) {
    let mut poller = Poller {
        shared: &shared,
        memory: Memory::default(),
        problems: Vec::new(),
        error: None,
    };
    // Until when the polled server wants to be left alone.
    let mut quiet_until = Instant::now();
    let mut polled_url = None;
    loop {
        let source = sources.borrow_and_update().clone();
        let Some(poll_config) = polled(&source) else {
            return;
        };
        // That applies only to the URL that said so.
        let url = match &poll_config.target {
            Target::Url(url) => Some(url.clone()),
            _ => None,
        };
        if url != polled_url {
            quiet_until = Instant::now();
            polled_url = url;
        }
        let mut own_fetcher = None;
        // A reload polls at once, so that its effect can be seen.
        let mut due = quiet_until;
        let reloaded = loop {
            tokio::select! {
                biased;
                reloaded = sources.changed() => break reloaded,
                () = sleep_until(due) => {}
            }
            if !shared.events.is_leader() {
                own_fetcher = None;
                shared.metrics.no_longer_polled(&source.name);
                due = Instant::now() + STANDBY.min(poll_config.every);
                continue;
            }
            due = Instant::now() + poll_config.every;
            let Surroundings {
                upstream,
                stop,
                tasks,
                ..
            } = &shared.surroundings;
            let fetcher = own_fetcher.get_or_insert_with(|| {
                Fetcher::new(&source, poll_config, upstream.clone(), stop, tasks)
            });
            let fault = poller
                .poll_and_survive(&source, poll_config, fetcher)
                .await
                .err();
            if let Some(wait) = fault.as_ref().and_then(|it| it.retry_after) {
                quiet_until = Instant::now() + wait;
                due = due.max(quiet_until);
            }
            poller.report(&source, fault.map(|it| fetcher.mask.clean(&it.cause)));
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
        let handle = self.shared.events.source(&source.name);
        self.memory.recall(&handle).await?;
        if source.catch_up.is_some() {
            return catch_up::run(self.shared, source, poll_config, fetcher, &mut self.memory)
                .await;
        }
        let stored = self.memory.note.clone();
        let mut finished = Note {
            fingerprint: Some(changes::fingerprint(
                source,
                poll_config,
                &poll_config.ignore,
            )),
            id_fingerprint: Some(changes::fingerprint(source, poll_config, &[])),
            pages: Some(poll_config.pages),
            ..Note::default()
        };
        let is_as_before =
            (stored.fingerprint, stored.pages) == (finished.fingerprint, finished.pages);
        let known = if is_as_before {
            &stored.validators
        } else {
            &finished.validators
        };
        let Answer::New {
            pages,
            validators,
            problem,
        } = fetcher.ask(known).await?
        else {
            return Ok(());
        };
        finished.validators = validators;
        let listing = block_in_place(|| changes::list(source, poll_config, &pages, &fetcher.mask))?;
        drop(pages);
        let problems = listing.problems.iter().chain(&problem);
        self.report_problems(
            &source.name,
            problems.map(|it| fetcher.mask.clean(it)).collect(),
        );

        let changes = changes::compare(source, &listing, &self.memory.seen);
        let comparison = Comparison::new(source, &stored, &finished);
        let is_baseline = !comparison.has_ids;
        let changes = Vec::from_iter(
            changes
                .into_iter()
                .map(|it| (comparison.is_news(&it, &self.memory.seen), it)),
        );
        if changes.is_empty() && finished != stored {
            self.memory
                .store(&handle, Vec::new(), Vec::new(), finished.clone())
                .await?;
        }
        // This note is stored with every batch but the last. After a crash halfway, a baseline is then taken again, and
        // any other poll fetches the whole answer because it has no validators.
        let mut halfway = if is_baseline { Note::default() } else { stored };
        halfway.validators = Validators::default();
        let mut batches = changes.chunks(BATCH).peekable();
        while let Some(batch) = batches.next() {
            let news = batch.iter().filter(|it| it.0).map(|it| &it.1);
            let events = block_in_place(|| events(&handle, source, news));
            let items = batch.iter().map(|(_, change)| match change {
                Change::Added(entry) | Change::Changed(entry) => (entry.key, Some(entry.hash)),
                Change::Gone(key) => (*key, None),
            });
            let note = if batches.peek().is_some() {
                &halfway
            } else {
                &finished
            };
            self.memory
                .store(&handle, items.collect(), events, note.clone())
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

    fn report_problems(&mut self, name: &str, problems: Vec<String>) {
        for problem in problems.iter().filter(|it| !self.problems.contains(it)) {
            tracing::warn!(source = name, "{problem}");
            self.shared.events.source(name).record_refusal(problem);
        }
        self.problems = problems;
    }

    fn report(&mut self, source: &Source, error: Option<String>) {
        let name = source.name.as_str();
        let what = if source.catch_up.is_some() {
            "catch_up"
        } else {
            "a poll"
        };
        self.shared.metrics.polled(name, error.is_none());
        let handle = self.shared.events.source(name);
        handle.record_poll(error.as_deref());
        // Record a refusal too, because the source's own status forgets the error at the next successful poll.
        if let Some(cause) = &error {
            handle.record_refusal(&format!("{what} failed: {cause}"));
        }
        match &error {
            _ if error == self.error => {}
            Some(cause) => tracing::warn!(source = name, "{what} failed: {cause}"),
            None => tracing::info!(source = name, "polls work again"),
        }
        self.error = error;
    }
}

/// How much of an answer can be compared with what was seen, given what has changed in the config since.
struct Comparison {
    has_ids: bool,
    has_contents: bool,
    /// Whether a feed was last read by the parser of an earlier release.
    is_upgrade: bool,
    /// How many pages the last poll could read.
    pages: usize,
}

impl Comparison {
    fn new(source: &Source, stored: &Note, now: &Note) -> Self {
        let is_same = stored.fingerprint == now.fingerprint;
        let is_upgrade = source.provider == Provider::Feed && stored.pages.is_none();
        Self {
            has_ids: is_same || stored.id_fingerprint.or(stored.fingerprint) == now.id_fingerprint,
            has_contents: is_same && !is_upgrade,
            is_upgrade,
            pages: stored.pages.unwrap_or(1),
        }
    }

    /// Whether a difference is one in the world, and not only in how it is read.
    fn is_news(&self, change: &Change<'_>, seen: &HashMap<i64, i64>) -> bool {
        match change {
            Change::Added(entry) => {
                let is_known = |alias| {
                    seen.get(alias)
                        .is_some_and(|hash| self.is_upgrade || *hash == entry.hash)
                };
                // An item with no id is known by its content.
                let is_comparable = self.has_contents || (self.has_ids && entry.id.is_some());
                is_comparable && entry.page < self.pages && !entry.aliases.iter().any(is_known)
            }
            Change::Changed(_) => self.has_contents,
            Change::Gone(_) => false,
        }
    }
}

fn events<'a>(
    handle: &SourceHandle<'_>,
    source: &Source,
    changes: impl Iterator<Item = &'a Change<'a>>,
) -> Vec<NewEvent> {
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
