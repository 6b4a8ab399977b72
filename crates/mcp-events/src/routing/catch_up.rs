//! Reads the log for readers that are behind the router.
//!
//! Those of one event type share a pass: each page is read and parsed once, and matched through an index of
//! its own. So the cost is that of the events plus that of the matches, and not readers times events.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::mpsc;

use super::index::Index;
use super::reader::{Reader, ReaderId};
use super::streams::OpenStream;
use super::table::Table;
use crate::delivery::{Cache, DigestRead, Found, READ_SIZE, Read, Unread};
use crate::protocol::{Event, Position};
use crate::store::{Log, Scan, StoreError};
use crate::time::Wall;

/// Comparisons that are made before other tasks get the thread: under a millisecond.
const WORK_PER_TURN: usize = 5000;

/// A reader that wants a stretch of the log read.
#[derive(Debug)]
pub(super) enum Request {
    Lane(Read),
    Stream(Arc<OpenStream>, Unread),
    Digest(DigestRead),
}

impl Request {
    pub(super) fn unread(&self) -> Unread {
        match self {
            Self::Lane(read) => read.unread,
            Self::Stream(_, unread) => *unread,
            Self::Digest(read) => read.unread,
        }
    }

    fn reader(&self) -> Reader {
        match self {
            Self::Lane(read) => Reader::Lane(read.subscription.clone()),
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

/// The readers of one event type that are behind.
struct Pass {
    name: String,
    members: HashMap<ReaderId, Member>,
    index: Index,
    /// Counts the pages that have been read.
    pages: u64,
}

struct Member {
    request: Request,
    /// What is left of its request.
    unread: Unread,
    /// The page that last served it, or that was being read when it came.
    served: u64,
    /// In the page that is being matched.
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
    /// Event types take turns, a page at a time.
    pub(super) async fn run(self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let mut passes = VecDeque::new();
        loop {
            if passes.is_empty() {
                let Some(request) = requests.recv().await else {
                    return;
                };
                self.admit(&mut passes, request);
            }
            while let Ok(request) = requests.try_recv() {
                self.admit(&mut passes, request);
            }
            let Some(mut pass) = passes.pop_front() else {
                continue;
            };
            self.serve_page(&mut pass).await;
            if !pass.members.is_empty() {
                passes.push_back(pass);
            }
            tokio::task::yield_now().await;
        }
    }

    fn admit(&self, passes: &mut VecDeque<Pass>, request: Request) {
        let reader = request.reader();
        let name = reader.selection().listing.source();
        let place = passes
            .iter()
            .position(|pass| pass.name == name)
            .unwrap_or_else(|| {
                passes.push_back(Pass {
                    name: name.into(),
                    members: HashMap::default(),
                    index: Index::default(),
                    pages: 0,
                });
                passes.len() - 1
            });
        let pass = &mut passes[place];
        let member = Member {
            unread: request.unread(),
            request,
            served: pass.pages,
            matches: Vec::new(),
        };
        if let Some(earlier) = pass.members.insert(reader.id(), member) {
            // It is from a lane that has closed since, as its shard left this node and came back.
            pass.index.remove(&earlier.request.reader());
            self.table.read_failed(&earlier.request);
        }
        pass.index.insert(reader);
    }

    async fn serve_page(&self, pass: &mut Pass) {
        let Some((after, through)) = pass.next_stretch() else {
            return;
        };
        let page = match self.read(&pass.name, after, through).await {
            Ok(page) => page,
            Err(cause) => {
                tracing::error!(%cause, "cannot read the log");
                return pass
                    .members
                    .drain()
                    .for_each(|(_, member)| self.table.read_failed(&member.request));
            }
        };
        for event in pass.match_page(&page).await {
            self.cache.insert(event, None);
        }

        let mut leavers = Vec::new();
        for (&id, member) in pass
            .members
            .iter_mut()
            .filter(|(_, member)| page.serves(member))
        {
            let reached = page.reached.min(member.unread.through);
            let has_gap = member.unread.after < page.trimmed;
            member.unread.after = reached;
            member.served = pass.pages;
            // Most pages hold nothing for most readers, who are then not troubled.
            if member.matches.is_empty() && reached < member.unread.through && !has_gap {
                continue;
            }
            let found = Found {
                first_stored_at: member.matches.first().and_then(|&it| page.stored_at(it)),
                matches: std::mem::take(&mut member.matches),
                reached,
                trimmed: page.trimmed,
            };
            if !self.table.catch_up(&member.request, &found) {
                leavers.push(id);
            }
            tokio::task::coop::consume_budget().await;
        }
        for member in leavers.iter().filter_map(|id| pass.members.remove(id)) {
            pass.index.remove(&member.request.reader());
        }
    }

    async fn read(
        &self,
        name: &str,
        after: Position,
        through: Position,
    ) -> Result<Page, StoreError> {
        let mut events = self.cache.run(after, through.min(after.plus(READ_SIZE)));
        let reached = events.last().map_or(after, |last| last.position);
        // A few cached events are not worth a round of all the members.
        if reached >= through || events.len() >= READ_SIZE / 8 {
            events.retain(|event| event.name == name);
            return Ok(Page {
                events,
                after,
                reached,
                trimmed: Position::START,
            });
        }
        let excerpt = self
            .log
            .read(Scan::forward(Some(name), after, through, READ_SIZE))
            .await?;
        let (reached, trimmed) = (excerpt.reached(through), excerpt.trimmed);
        Ok(Page {
            events: excerpt.events.into_iter().map(Arc::new).collect(),
            after,
            reached,
            trimmed,
        })
    }
}

impl Pass {
    /// Where the next page begins, and how far it may go.
    ///
    /// Half of the pages go to whoever is furthest behind, who so joins the others as it reaches them. The
    /// rest go to whoever is nearly done and whoever has waited longest, so that nobody waits for a long replay.
    fn next_stretch(&mut self) -> Option<(Position, Position)> {
        self.pages += 1;
        let members = self.members.values();
        let chosen = match self.pages % 4 {
            0 => members.min_by_key(|member| member.served),
            2 => members.min_by_key(|member| member.unread.through.since(member.unread.after)),
            _ => members.min_by_key(|member| member.unread.after),
        };
        let Unread { after, through, .. } = chosen?.unread;
        let others = self.members.values().map(|member| member.unread);
        let met_on_the_way = others.filter(|other| (after..=through).contains(&other.after));
        Some((
            after,
            met_on_the_way
                .map(|other| other.through)
                .fold(after, Position::max),
        ))
    }

    /// Notes each member's matches, and returns the events that anyone matched.
    async fn match_page(&mut self, page: &Page) -> Vec<Arc<Event>> {
        if self
            .members
            .values()
            .all(|member| member.unread.all_match || !page.serves(member))
        {
            for member in self
                .members
                .values_mut()
                .filter(|member| page.serves(member))
            {
                let positions = page.events.iter().map(|event| event.position);
                member.matches = positions
                    .filter(|&position| member.wants(position))
                    .collect();
            }
            return page.events.clone();
        }

        let (mut wanted, mut work) = (Vec::new(), 0);
        for event in &page.events {
            let (payload, mut is_wanted) = (event.payload(), false);
            for reader in self.index.candidates(event, &payload) {
                let Some(member) = self.members.get_mut(&reader.id()) else {
                    continue;
                };
                if !page.serves(member) || !member.wants(event.position) {
                    continue;
                }
                if reader.selection().matches(event, &payload) {
                    member.matches.push(event.position);
                    is_wanted = true;
                }
                work += reader.selection().conditions.cost(event.size());
                if work > WORK_PER_TURN {
                    work = 0;
                    tokio::task::yield_now().await;
                }
            }
            wanted.extend(is_wanted.then(|| event.clone()));
        }
        wanted
    }
}

impl Member {
    fn wants(&self, position: Position) -> bool {
        self.unread.after < position && position <= self.unread.through
    }
}

impl Page {
    fn stored_at(&self, position: Position) -> Option<Wall> {
        let place = self
            .events
            .binary_search_by_key(&position, |it| it.position);
        Some(self.events[place.ok()?].received_at)
    }

    /// Whether it goes on from where a member stands.
    fn serves(&self, member: &Member) -> bool {
        (self.after..=self.reached).contains(&member.unread.after)
    }
}
