//! Which findings an explanation shows, and in what order. No IO.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::case::Case;
use super::consumer::ConsumerCase;
use crate::protocol::json;
use crate::report::{Explanation, ExplanationFilter, Finding, Outcome};
use crate::store::Key;

/// By default, a subscription that ended more than this long before the event is left out. A subscription that lapsed
/// hours earlier may be the very reason why an agent missed the event, but one that ended days earlier is not.
const LONG_BEFORE: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Ranked {
    finding: Finding,
    rank: i64,
    key: Key,
    had_long_ended: bool,
}

impl Ranked {
    pub(super) fn new(case: &Case<'_>, finding: Finding) -> Self {
        let ended_at = case.listed.end.map(|end| end.at);
        Self {
            rank: rank(&finding, case.is_of_other_tenant()),
            finding,
            key: case.listed.stored.key,
            had_long_ended: ended_at
                .is_some_and(|at| case.event.received_at.since(at) > LONG_BEFORE),
        }
    }

    pub(super) fn of_consumer(case: &ConsumerCase<'_>) -> Self {
        let (finding, tenant) = (case.finding(), &case.event.tenant);
        Self {
            rank: rank(
                &finding,
                tenant.is_some() && *tenant != case.consumer.tenant,
            ),
            finding,
            key: Key(case.consumer.order()),
            had_long_ended: false,
        }
    }

    fn place(&self) -> (i64, Reverse<Key>) {
        (self.rank, Reverse(self.key))
    }
}

fn rank(finding: &Finding, is_of_other_tenant: bool) -> i64 {
    match finding.outcome {
        _ if is_of_other_tenant => 8,
        Outcome::GivenUp => 0,
        Outcome::Waiting => 1,
        Outcome::Expired => 2,
        Outcome::Unknown => 3,
        Outcome::NotVisible => 4,
        Outcome::FilteredOut => 5,
        Outcome::SubscribedLater => 6,
        Outcome::Delivered => 7,
    }
}

/// Where a page of an explanation starts. Subscriptions are judged in windows, by key, and this is a place in one
/// window.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The window holds the subscriptions whose keys are below this key.
    pub(super) window: Key,
    /// The rank and key of the last finding that was shown, if any was.
    shown: Option<(i64, Reverse<Key>)>,
}

impl Place {
    /// Makes a place from the three numbers in `after`. A rank of `i64::MAX` means the start of the window.
    pub(super) fn new([window, rank, key]: [i64; 3]) -> Self {
        Self {
            window: Key(window),
            shown: (rank != i64::MAX).then_some((rank, Reverse(Key(key)))),
        }
    }
}

/// Builds one page from a window's findings, and leaves its `events` empty. `next_window` is the key at which the next
/// window starts, if there is one.
pub(super) fn arrange(
    mut found: Vec<Ranked>,
    filter: &ExplanationFilter,
    (place, limit): (Place, usize),
    next_window: Option<Key>,
) -> Explanation {
    let whole = found.len();
    // If the operator asks about a principal and all of its subscriptions ended long ago, that is the answer, so show
    // them.
    let names_someone = filter.principal.is_some() || filter.principal_contains.is_some();
    let is_the_answer = names_someone && found.iter().all(|it| it.had_long_ended);
    if filter.state.is_none() && !is_the_answer {
        found.retain(|it| !it.had_long_ended);
    }
    let (omitted, mut counts) = (whole - found.len(), BTreeMap::new());
    for it in &found {
        *counts.entry(json::word(it.finding.outcome)).or_default() += 1;
    }

    found.retain(|it| {
        filter
            .outcome
            .is_none_or(|wanted| wanted == it.finding.outcome)
            && place.shown.is_none_or(|shown| it.place() > shown)
    });
    found.sort_by_key(Ranked::place);
    let next = if found.len() > limit {
        let last = &found[limit - 1];
        Some(format!("{}.{}.{}", place.window.0, last.rank, last.key.0))
    } else {
        next_window.map(|window| format!("{}.{}.0", window.0, i64::MAX))
    };
    Explanation {
        counts,
        omitted,
        incomplete: next_window.is_some() || place.window != Key(i64::MAX),
        events: Vec::new(),
        items: found.into_iter().take(limit).map(|it| it.finding).collect(),
        next,
    }
}
