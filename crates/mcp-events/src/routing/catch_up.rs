//! Reads the log for readers that are behind the router.
//!
//! Readers of the same event type and tenant share one scan. Each page is read and parsed once, and matched through the
//! scan's own index. So the cost grows with events plus matches, and not with readers times events.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::mpsc;

use super::index::Index;
use super::reader::{Reader, ReaderId};
use super::streams::OpenStream;
use super::table::Table;
use crate::access::Selection;
use crate::delivery::{Cache, DigestRead, Found, READ_SIZE, Read, Unread};
use crate::protocol::{Event, Position, Tenant};
use crate::store::{Log, Partition, Scan, Scope, StoreError};
use crate::time::WallTime;

/// How many comparisons are made before yielding the thread to other tasks. They take under a millisecond.
const WORK_PER_SLICE: usize = 5000;

/// A reader's request to read a range of the log.
#[derive(Debug)]
pub(super) enum Request {
    Queue(Read),
    Stream(Arc<OpenStream>, Unread),
    Digest(DigestRead),
}

impl Request {
    pub(super) fn unread(&self) -> Unread {
        match self {
            Self::Queue(read) => read.unread,
            Self::Stream(_, unread) => *unread,
            Self::Digest(read) => read.unread,
        }
    }

    fn reader(&self) -> Reader {
        match self {
            Self::Queue(read) => Reader::Queue(read.subscription.clone()),
            Self::Stream(stream, _) => Reader::Stream(stream.clone()),
            Self::Digest(read) => Reader::Digest(read.subscription.clone()),
        }
    }
}

pub(super) struct CatchUp {
    pub(super) log: Arc<dyn Log>,
    pub(super) cache: Arc<Cache>,
    pub(super) table: Arc<Table>,
}

/// The event type and tenant that one shared scan reads.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Topic {
    name: String,
    /// `None` for a type without tenants, whose readers all share one scan.
    tenant: Option<Tenant>,
}

#[derive(Default)]
struct SharedScans {
    by_topic: HashMap<Topic, SharedScan>,
    /// The order in which the scans get their next page.
    queue: VecDeque<Topic>,
}

/// The readers of one topic that are behind.
#[derive(Default)]
struct SharedScan {
    readers: HashMap<ReaderId, Behind>,
    index: Index,
    /// Counts the pages that have been read.
    pages: u64,
}

/// A reader that is behind.
struct Behind {
    request: Request,
    /// The part of the requested range that has yet to be read.
    unread: Unread,
    /// The number of the page that last served this reader, or the scan's count of pages when the reader joined.
    served: u64,
    /// The reader's matches in the current page.
    matches: Vec<Position>,
}

/// The events of one type in `after + 1 ..= reached`.
struct Page {
    events: Vec<Arc<Event>>,
    after: Position,
    reached: Position,
    trimmed: Position,
}

impl CatchUp {
    /// Serves requests until the channel closes. The shared scans take turns, one page at a time.
    pub(super) async fn run(self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let mut scans = SharedScans::default();
        loop {
            if scans.queue.is_empty() {
                let Some(request) = requests.recv().await else {
                    return;
                };
                self.admit(&mut scans, request);
            }
            while let Ok(request) = requests.try_recv() {
                self.admit(&mut scans, request);
            }
            let next = scans.queue.pop_front();
            let Some((topic, mut scan)) = next.and_then(|it| scans.by_topic.remove_entry(&it))
            else {
                continue;
            };
            self.serve_page(&topic, &mut scan).await;
            if !scan.readers.is_empty() {
                scans.queue.push_back(topic.clone());
                scans.by_topic.insert(topic, scan);
            }
            tokio::task::yield_now().await;
        }
    }

    fn admit(&self, scans: &mut SharedScans, request: Request) {
        let reader = request.reader();
        let Selection {
            caller, event_type, ..
        } = reader.selection();
        let topic = Topic {
            name: event_type.published_name().into(),
            tenant: event_type
                .tenant
                .as_ref()
                .and(caller.account().tenant.clone()),
        };
        let scan = scans.by_topic.entry(topic).or_insert_with_key(|topic| {
            scans.queue.push_back(topic.clone());
            SharedScan::default()
        });
        let behind = Behind {
            unread: request.unread(),
            request,
            served: scan.pages,
            matches: Vec::new(),
        };
        if let Some(earlier) = scan.readers.insert(reader.id(), behind) {
            // The earlier request is from a queue that has since closed, because its shard
            // left this node and came back.
            scan.index.remove(&earlier.request.reader());
            self.table.read_failed(&earlier.request);
        }
        scan.index.insert(reader);
    }

    async fn serve_page(&self, topic: &Topic, scan: &mut SharedScan) {
        let Some((after, through)) = scan.next_range() else {
            return;
        };
        let page = match self.read(topic, after, through).await {
            Ok(page) => page,
            Err(cause) => {
                tracing::error!(%cause, "cannot read the log");
                return scan
                    .readers
                    .drain()
                    .for_each(|(_, behind)| self.table.read_failed(&behind.request));
            }
        };
        for event in scan.match_page(&page).await {
            self.cache.insert(event, None);
        }

        let mut leavers = Vec::new();
        for (&id, behind) in scan
            .readers
            .iter_mut()
            .filter(|(_, behind)| page.serves(behind))
        {
            let reached = page.reached.min(behind.unread.through);
            let has_gap = behind.unread.after < page.trimmed;
            behind.unread.after = reached;
            behind.served = scan.pages;
            // Most pages have no match for most readers. Such a reader is not called until it has a match, a
            // gap or the end of its range.
            if behind.matches.is_empty() && reached < behind.unread.through && !has_gap {
                continue;
            }
            let found = Found {
                first_stored_at: behind.matches.first().and_then(|&it| page.stored_at(it)),
                matches: std::mem::take(&mut behind.matches),
                reached,
                trimmed: page.trimmed,
            };
            if !self.table.catch_up(&behind.request, &found) {
                leavers.push(id);
            }
            tokio::task::coop::consume_budget().await;
        }
        for behind in leavers.iter().filter_map(|id| scan.readers.remove(id)) {
            scan.index.remove(&behind.request.reader());
        }
    }

    async fn read(
        &self,
        Topic { name, tenant }: &Topic,
        after: Position,
        through: Position,
    ) -> Result<Page, StoreError> {
        let mut events = self.cache.run(after, through.min(after.plus(READ_SIZE)));
        let reached = events.last().map_or(after, |last| last.position);
        // Use the cached events if they cover the whole range, or are enough to be worth looping over all the readers.
        // A tenant's scan uses them only in the first case, since most cached events may belong to other tenants.
        if reached >= through || (tenant.is_none() && events.len() >= READ_SIZE / 8) {
            events.retain(|event| event.name == *name);
            return Ok(Page {
                events,
                after,
                reached,
                trimmed: Position::START,
            });
        }
        let scope = match tenant {
            Some(_) => Scope::Partitions(Partition::visible_to(tenant.clone(), name).collect()),
            None => Scope::Type(name.clone()),
        };
        let log_page = self
            .log
            .read(Scan::forward(scope, after, through, READ_SIZE))
            .await?;
        let (reached, trimmed) = (log_page.reached(through), log_page.trimmed);
        Ok(Page {
            events: log_page.events.into_iter().map(Arc::new).collect(),
            after,
            reached,
            trimmed,
        })
    }
}

impl SharedScan {
    /// Chooses the next page, and returns the position that it starts after and the furthest that it may reach.
    ///
    /// Half of the pages go to the reader that is furthest behind, which shares pages with the others once it reaches
    /// them. A quarter go to the reader with the least left to read, and a quarter to the reader that has waited
    /// longest. So no reader has to wait for another's long replay.
    fn next_range(&mut self) -> Option<(Position, Position)> {
        self.pages += 1;
        let readers = self.readers.values();
        let chosen = match self.pages % 4 {
            0 => readers.min_by_key(|behind| behind.served),
            2 => readers.min_by_key(|behind| behind.unread.through.since(behind.unread.after)),
            _ => readers.min_by_key(|behind| behind.unread.after),
        };
        let Unread { after, through, .. } = chosen?.unread;
        let others = self.readers.values().map(|behind| behind.unread);
        let met_on_the_way = others.filter(|other| (after..=through).contains(&other.after));
        Some((
            after,
            met_on_the_way
                .map(|other| other.through)
                .fold(after, Position::max),
        ))
    }

    /// Records each reader's matches in the page, and returns the events that are worth caching for those readers.
    async fn match_page(&mut self, page: &Page) -> Vec<Arc<Event>> {
        if self
            .readers
            .values()
            .all(|behind| behind.unread.all_match || !page.serves(behind))
        {
            for behind in self
                .readers
                .values_mut()
                .filter(|behind| page.serves(behind))
            {
                let positions = page.events.iter().map(|event| event.position);
                behind.matches = positions
                    .filter(|&position| behind.wants(position))
                    .collect();
            }
            return page.events.clone();
        }

        let (mut wanted, mut work) = (Vec::new(), 0);
        for event in &page.events {
            let (payload, mut is_wanted) = (event.payload(), false);
            for reader in self.index.candidates(event, &payload) {
                let Some(behind) = self.readers.get_mut(&reader.id()) else {
                    continue;
                };
                if !page.serves(behind) || !behind.wants(event.position) {
                    continue;
                }
                if reader.selection().matches(event, &payload) {
                    behind.matches.push(event.position);
                    is_wanted = true;
                }
                work += reader.selection().conditions.cost(event.size());
                if work > WORK_PER_SLICE {
                    work = 0;
                    tokio::task::yield_now().await;
                }
            }
            wanted.extend(is_wanted.then(|| event.clone()));
        }
        wanted
    }
}

impl Behind {
    fn wants(&self, position: Position) -> bool {
        self.unread.after < position && position <= self.unread.through
    }
}

impl Page {
    fn stored_at(&self, position: Position) -> Option<WallTime> {
        let place = self
            .events
            .binary_search_by_key(&position, |it| it.position);
        Some(self.events[place.ok()?].received_at)
    }

    /// Whether the page continues from where the reader has got to, so that the reader would skip nothing.
    fn serves(&self, behind: &Behind) -> bool {
        (self.after..=self.reached).contains(&behind.unread.after)
    }
}
