//! How many events a subscription could have got, and how many of them matched.
//!
//! Nothing is counted while events are delivered. The log is read again here under the visibility rule, so an event
//! that the caller may not see is never counted or tested against a filter.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;

use super::Engine;
use super::recent::{MAX_PAGES, PAGE};
use crate::access::{Selection, Verdict};
use crate::protocol::{Error, Position};
use crate::store::{Scan, Scope};

pub(super) struct Counter {
    selection: Selection,
    /// Only the events after this position count.
    start: Position,
    /// False if the hook or the store failed, so that the counts say nothing.
    is_counted: bool,
    seen: usize,
    matched: usize,
    failed: BTreeMap<String, FailedArgument>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MatchCounts {
    seen: Option<usize>,
    matched: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    most_failed: Option<FailedArgument>,
}

#[derive(Serialize)]
struct FailedArgument {
    argument: String,
    count: usize,
    /// Why the newest of those events failed.
    example: String,
}

impl Counter {
    pub(super) fn new(selection: Selection, start: Position) -> Self {
        Self {
            selection,
            start,
            is_counted: false,
            seen: 0,
            matched: 0,
            failed: BTreeMap::new(),
        }
    }

    pub(super) fn finish(self) -> MatchCounts {
        if !self.is_counted {
            return MatchCounts::default();
        }
        MatchCounts {
            seen: Some(self.seen),
            matched: Some(self.matched),
            most_failed: self.failed.into_values().max_by_key(|it| it.count),
        }
    }

    fn add(&mut self, payload: &Value) {
        let mut is_match = true;
        for condition in self.selection.conditions.failing(payload) {
            // This comes before any argument.
            if condition.is_of_watch() {
                return;
            }
            let argument = condition.argument();
            let first = || FailedArgument {
                argument: argument.into(),
                count: 0,
                example: format!("{argument} {}", condition.reason(payload)),
            };
            let failed = self.failed.entry(argument.into()).or_insert_with(first);
            failed.count += 1;
            is_match = false;
        }
        self.seen += 1;
        self.matched += usize::from(is_match);
    }
}

impl Engine {
    /// Counts events, newest first, for one caller's subscriptions to one event type. It stops once it has taken
    /// `time`, or has read as much as `recent_events` does.
    pub(super) async fn count_matches(&self, mut counters: Vec<&mut Counter>, time: Duration) {
        let is_counted = self.read_into(&mut counters, time).await.is_ok();
        counters
            .iter_mut()
            .for_each(|it| it.is_counted = is_counted);
    }

    async fn read_into(&self, counters: &mut [&mut Counter], time: Duration) -> Result<(), Error> {
        let Some(oldest) = counters.iter().min_by_key(|it| it.start) else {
            return Ok(());
        };
        let (unfiltered, head) = (oldest.selection.unfiltered(), self.store.latest().await?);
        let mut scan = Scan {
            newest_first: true,
            ..Scan::forward(Scope::of([&unfiltered]), oldest.start, head, PAGE)
        };
        let mut began = None;
        for _ in 0..MAX_PAGES {
            let mut permit = Some(
                self.reads
                    .acquire(unfiltered.caller.account().owner())
                    .await,
            );
            let page = self.store.read(scan.clone()).await?;
            let began = *began.get_or_insert_with(Instant::now);
            for event in page.events {
                if began.elapsed() > time {
                    return Ok(());
                }
                scan.through = event.position.previous();
                if self.judge(&unfiltered, &event, &mut permit).await? != Verdict::Visible {
                    continue;
                }
                let payload = event.payload();
                for counter in counters.iter_mut().filter(|it| it.start < event.position) {
                    counter.add(&payload);
                    tokio::task::coop::consume_budget().await;
                }
            }
            if !page.cut {
                break;
            }
        }
        Ok(())
    }
}
