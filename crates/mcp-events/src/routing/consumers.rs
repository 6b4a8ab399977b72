//! Remembers the streams and pollers that this node has served, so that an operator can see them and revoke them. No IO.
//!
//! The protocol gives a poller no identity. So all the polls of one account with one event type and the same arguments
//! count as one consumer, and so do all such streams.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::access::{Caller, Selection};
use crate::protocol::{Mode, Position, Tenant};
use crate::store::pattern;
use crate::time::WallTime;

/// How long a poller counts as live after its latest poll.
const POLLER_LIFE: Duration = Duration::from_secs(300);
/// How long a consumer is remembered after it was last seen.
const MEMORY: Duration = Duration::from_secs(24 * 3600);
/// The bytes that are kept of consumers with no open stream. Twice as many may gather before they are pruned.
const BUDGET: usize = 16 << 20;
/// The most separate ranges of the log that are remembered as read.
const MAX_RANGES: usize = 16;

/// Whether a consumer has read a position of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    BeforeItBegan,
    Read,
    /// It has read later positions. It skipped this one, or read it before what the nodes remember.
    Unknown,
    Ahead,
}

/// What is known of one consumer. Nodes send this type to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Consumer {
    pub(crate) id: String,
    pub(crate) mode: Mode,
    pub(crate) principal: String,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) scopes: Vec<String>,
    pub(crate) credential: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
    pub(crate) created_at: WallTime,
    pub(crate) seen_at: WallTime,
    pub(crate) open_streams: usize,
    /// The ranges of the log whose matches it has been given, each as the position before it and its last position. They
    /// are in order and apart, and there is at least one.
    ranges: Vec<(Position, Position)>,
    /// Whether the first range began with no cursor, so that it cannot have read anything earlier.
    began_afresh: bool,
    pub(crate) deliveries: u64,
    /// The time and the id of the latest event that it was given.
    pub(crate) latest: Option<(WallTime, String)>,
    pub(crate) revoked_at: Option<WallTime>,
    /// Whether it is a revoked poller that has yet to be told.
    pub(crate) owes_refusal: bool,
}

impl Consumer {
    pub(crate) fn caller(&self) -> Caller {
        Caller::new(&self.principal)
            .with_tenant(self.tenant.as_deref().unwrap_or_default())
            .with_scopes(&self.scopes)
    }

    /// Returns when it stopped, or `None` if it is live.
    pub(crate) fn ended_at(&self, now: WallTime) -> Option<WallTime> {
        let is_live = match self.mode {
            Mode::Poll => now.since(self.seen_at) < POLLER_LIFE,
            Mode::Push | Mode::Webhook => self.open_streams > 0,
        };
        self.revoked_at.or((!is_live).then_some(self.seen_at))
    }

    /// Records that it has been given its matches after `after`, through `through`.
    pub(crate) fn read(&mut self, after: Position, through: Position) {
        self.began_afresh &= self.ranges.first().is_none_or(|first| first.0 <= after);
        self.ranges.insert(
            self.ranges.partition_point(|it| it.0 < after),
            (after, through),
        );
        self.ranges.dedup_by(|later, kept| {
            let touches = later.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(later.1);
            }
            touches
        });
        if self.ranges.len() > MAX_RANGES {
            self.ranges.remove(0);
            self.began_afresh = false;
        }
    }

    pub(crate) fn progress(&self, position: Position) -> Reading {
        match self
            .ranges
            .iter()
            .position(|(_, through)| position <= *through)
        {
            None => Reading::Ahead,
            Some(index) if position > self.ranges[index].0 => Reading::Read,
            Some(0) if self.began_afresh => Reading::BeforeItBegan,
            Some(_) => Reading::Unknown,
        }
    }

    /// Returns the position after which it has read the log without a break.
    pub(crate) fn start(&self) -> Position {
        self.ranges.last().map_or(Position::START, |last| last.0)
    }

    pub(crate) fn gave(&mut self, id: &str, count: usize, now: WallTime) {
        self.deliveries += count as u64;
        self.latest = Some((now, id.into()));
    }

    /// Merges the records that several nodes have of the same consumers.
    pub(crate) fn merge(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_by(|one, other| (&one.id, other.seen_at).cmp(&(&other.id, one.seen_at)));
        all.dedup_by(|earlier, kept| {
            if earlier.id != kept.id {
                return false;
            }
            let first = [&*earlier, &*kept]
                .into_iter()
                .min_by_key(|it| (it.ranges.first().map(|range| range.0), it.created_at));
            let began_afresh = first.is_some_and(|it| it.began_afresh);
            kept.began_afresh = true;
            kept.ranges.append(&mut earlier.ranges);
            kept.ranges.sort_unstable();
            for (after, through) in std::mem::take(&mut kept.ranges) {
                kept.read(after, through);
            }
            kept.began_afresh &= began_afresh;
            kept.created_at = kept.created_at.min(earlier.created_at);
            kept.open_streams += earlier.open_streams;
            kept.deliveries += earlier.deliveries;
            kept.latest = kept.latest.take().max(earlier.latest.take());
            true
        });
        all
    }

    fn size(&self) -> usize {
        let scopes: usize = self
            .scopes
            .iter()
            .map(|it| it.len() + size_of::<String>())
            .sum();
        2 * size_of::<Self>()
            + self.arguments.len()
            + self.principal.len()
            + self.credential.len()
            + scopes
    }
}

/// Which consumers are wanted. A field that is `None` matches all. Nodes send this type to each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ConsumerQuery {
    pub(crate) principal: Option<String>,
    pub(crate) principal_contains: Option<String>,
    pub(crate) tenant: Option<Tenant>,
    /// The event types.
    pub(crate) names: Option<Vec<String>>,
    /// The most that each node gives, of those that it saw last.
    pub(crate) limit: Option<usize>,
}

impl ConsumerQuery {
    fn matches(&self, it: &Consumer) -> bool {
        self.principal
            .iter()
            .all(|principal| *principal == it.principal)
            && self
                .principal_contains
                .iter()
                .all(|part| pattern::contains(&it.principal, part))
            && (self.tenant.is_none() || self.tenant == it.tenant)
            && self.names.iter().all(|names| names.contains(&it.name))
    }
}

#[derive(Default)]
pub(crate) struct Consumers(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// An open stream holds its record too, and updates it without this map's lock.
    by_id: HashMap<String, Arc<Mutex<Consumer>>>,
    /// The bytes that have been added since the last pruning.
    added: usize,
}

impl Consumers {
    /// Records that a stream or a poll begins to read after `start`, and returns the record for it to update.
    pub(crate) fn begin(
        &self,
        selection: &Selection,
        mode: Mode,
        (start, has_cursor): (Position, bool),
        now: WallTime,
    ) -> Arc<Mutex<Consumer>> {
        let (id, caller) = (selection.consumer_id(mode), &selection.caller);
        let record = self.0.lock().entry(&id, now, || Consumer {
            id: id.clone(),
            mode,
            principal: caller.principal().into(),
            tenant: caller.account().tenant.clone(),
            scopes: caller.scopes().into(),
            credential: caller.credential().into(),
            name: selection.event_type.name.clone(),
            arguments: selection.arguments_text().into(),
            created_at: now,
            seen_at: now,
            open_streams: 0,
            ranges: vec![(start, start)],
            began_afresh: !has_cursor,
            deliveries: 0,
            latest: None,
            revoked_at: None,
            owes_refusal: false,
        });
        let mut it = record.lock();
        it.read(start, start);
        it.seen_at = now;
        it.open_streams += usize::from(mode == Mode::Push);
        if !it.owes_refusal {
            it.revoked_at = None;
        }
        drop(it);
        record
    }

    /// Returns the record of a revoked poller that has yet to be told.
    pub(crate) fn owed_refusal(&self, selection: &Selection) -> Option<Consumer> {
        let id = selection.consumer_id(Mode::Poll);
        let record = self.0.lock().by_id.get(&id)?.clone();
        let record = record.lock();
        record.owes_refusal.then(|| record.clone())
    }

    /// Takes over what these records say of revocations, also for a consumer that this node has never served.
    pub(crate) fn mark(&self, consumers: &[Consumer], now: WallTime) {
        for given in consumers {
            let unserved = || Consumer {
                open_streams: 0,
                deliveries: 0,
                ..given.clone()
            };
            let record = self.0.lock().entry(&given.id, now, unserved);
            let mut record = record.lock();
            (record.revoked_at, record.owes_refusal) = (given.revoked_at, given.owes_refusal);
        }
    }

    pub(crate) fn find(&self, query: &ConsumerQuery, now: WallTime) -> Vec<Consumer> {
        let records = Vec::from_iter(self.0.lock().by_id.values().cloned());
        let wanted = records.iter().filter_map(|record| {
            let it = record.lock();
            let seen_at = if it.open_streams > 0 { now } else { it.seen_at };
            (now.since(seen_at) < MEMORY && query.matches(&it)).then_some((seen_at, record))
        });
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_key(|(seen_at, _)| Reverse(*seen_at));
        wanted.truncate(query.limit.unwrap_or(usize::MAX));
        let copy = |(seen_at, record): (_, &Arc<Mutex<Consumer>>)| Consumer {
            seen_at,
            ..record.lock().clone()
        };
        wanted.into_iter().map(copy).collect()
    }

    pub(crate) fn forget(&self, is_meant: impl Fn(&Consumer) -> bool) {
        self.0.lock().by_id.retain(|_, it| !is_meant(&it.lock()));
    }
}

impl Known {
    fn entry(
        &mut self,
        id: &str,
        now: WallTime,
        new: impl FnOnce() -> Consumer,
    ) -> Arc<Mutex<Consumer>> {
        if let Some(record) = self.by_id.get(id) {
            return record.clone();
        }
        if self.added > BUDGET {
            self.prune(now);
        }
        let new = new();
        self.added += new.size();
        let record = Arc::new(Mutex::new(new));
        self.by_id.insert(id.into(), record.clone());
        record
    }

    /// Forgets idle consumers until the rest fit the budget. Every account keeps its latest before any keeps a second,
    /// so an account that polls with ever new arguments pushes out only its own.
    fn prune(&mut self, now: WallTime) {
        let mut by_account = HashMap::<_, Vec<_>>::new();
        self.by_id.retain(|id, record| {
            let it = record.lock();
            let is_recent = now.since(it.seen_at) < MEMORY;
            if it.open_streams == 0 && is_recent {
                let own = by_account.entry((it.principal.clone(), it.tenant.clone()));
                own.or_default()
                    .push((Reverse(it.seen_at), it.size(), id.clone()));
            }
            it.open_streams > 0 || is_recent
        });
        let ranked = by_account.into_values().flat_map(|mut own| {
            own.sort_unstable();
            own.into_iter().enumerate()
        });
        let (mut ranked, mut kept) = (Vec::from_iter(ranked), 0);
        ranked.sort_unstable();
        for (_, (_, size, id)) in ranked {
            kept += size;
            if kept > BUDGET {
                self.by_id.remove(&id);
            }
        }
        self.added = 0;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Access, Catalog, EventType};

    fn selections() -> impl Fn(&str, String) -> Selection {
        let schema = json!({ "type": "object", "properties": { "doc": {} } });
        let event_type = EventType::new("t", Access::Authenticated).input_schema(schema.clone());
        let catalog = Catalog::new([event_type.payload_schema(schema)]).unwrap();
        move |principal, doc| {
            Selection::new(
                &catalog,
                &Caller::new(principal),
                "t",
                Some(&json!({ "doc": doc })),
            )
            .unwrap()
        }
    }

    #[test]
    fn an_account_with_ever_new_arguments_pushes_out_only_its_own() {
        let (consumers, select) = (Consumers::default(), selections());
        let poll = |principal, number: usize| {
            let selection = select(principal, format!("{number:8000}"));
            consumers.begin(
                &selection,
                Mode::Poll,
                (Position(0), false),
                WallTime(number as i64),
            );
        };
        poll("quiet", 0);
        (1..3 * BUDGET / 8000).for_each(|number| poll("busy", number));
        let kept = consumers.find(&ConsumerQuery::default(), WallTime(0));
        assert!(kept.iter().map(Consumer::size).sum::<usize>() <= 2 * BUDGET + 10_000);
        assert!(kept.iter().any(|it| it.principal == "quiet"));
    }

    #[test]
    fn a_poller_that_moves_between_nodes_is_one_consumer_until_it_is_forgotten() {
        let (nodes, selection) = (
            [(); 2].map(|()| Consumers::default()),
            selections()("ann", "d".into()),
        );
        for (turn, start) in [3, 5, 8].into_iter().enumerate() {
            let now = WallTime(start);
            let record =
                nodes[turn % 2].begin(&selection, Mode::Poll, (Position(start), turn > 0), now);
            record.lock().read(Position(start), Position(start + 2));
            record.lock().gave("e", 1, now);
        }
        let seen = |now| {
            Consumer::merge(
                nodes
                    .iter()
                    .flat_map(|it| it.find(&ConsumerQuery::default(), now))
                    .collect(),
            )
        };
        let [it] = &seen(WallTime(9))[..] else {
            panic!("the nodes' records were not merged");
        };
        use Reading::{Ahead, BeforeItBegan, Read, Unknown};
        let readings = [3, 4, 6, 7, 8, 9, 10, 11].map(|position| it.progress(Position(position)));
        assert_eq!(
            readings,
            [BeforeItBegan, Read, Read, Read, Unknown, Read, Read, Ahead]
        );
        assert_eq!(it.deliveries, 3);
        assert_eq!(it.ended_at(WallTime(9)), None);
        assert_eq!(it.ended_at(WallTime(9) + POLLER_LIFE), Some(WallTime(8)));
        assert!(seen(WallTime(9) + MEMORY).is_empty());
    }
}
