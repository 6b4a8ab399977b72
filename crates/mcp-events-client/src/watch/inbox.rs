//! The queue between the followers and the handler. When the queue is full the followers wait, and further events stay
//! on the server.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mcp_events_util::exit::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Gathering, State};

/// The queue's capacity in bytes. While one batch is being handled, there is room for the next.
const ROOM: usize = 2 * MAX_BATCH;
const MAX_BATCH: usize = 4 << 20;
/// Roughly how many bytes a queued item takes beside its text.
const OVERHEAD: usize = 200;
/// How often to check whether the batch that is being gathered is full.
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) enum News {
    /// One line of JSON.
    Event(String),
    /// The server has skipped some events.
    Gap,
    /// Only the cursor has moved.
    Nothing,
}

pub(super) struct Queued {
    /// The event type.
    pub(super) name: Arc<str>,
    pub(super) news: News,
    /// The cursor to resume from, once this item and all earlier items have been handled.
    cursor: Option<String>,
    at: Instant,
    _room: Arc<OwnedSemaphorePermit>,
}

/// Items that are queued together. Each is a piece of news, with the cursor after it if there is one.
pub(super) type Page = Vec<(News, Option<String>)>;

#[derive(Clone)]
pub(super) struct Outbox {
    pages: mpsc::UnboundedSender<Vec<Queued>>,
    room: Arc<Semaphore>,
}

pub struct Inbox {
    pages: mpsc::UnboundedReceiver<Vec<Queued>>,
    waiting: VecDeque<Queued>,
    pub(super) gathering: Gathering,
    state: State,
    /// Cancelled when the watch ends, after which no more news arrives.
    pub(super) ended: CancellationToken,
}

pub(super) fn new(gathering: Gathering, state: State, ended: CancellationToken) -> (Outbox, Inbox) {
    let (sender, pages) = mpsc::unbounded_channel();
    let outbox = Outbox {
        pages: sender,
        room: Arc::new(Semaphore::new(ROOM)),
    };
    (
        outbox,
        Inbox {
            pages,
            waiting: VecDeque::new(),
            gathering,
            state,
            ended,
        },
    )
}

impl Outbox {
    /// Queues a page, waiting for room if necessary. Waiters are served in order, so a busy event type cannot starve
    /// another. It is safe to cancel.
    pub(super) async fn put(&self, name: &Arc<str>, page: Page) {
        if let Ok(room) = self.room.clone().acquire_many_owned(cost(&page)).await {
            self.send(name, page, room);
        }
    }

    /// Queues a page without waiting. Returns false if there is no room now, or if the handler has gone.
    pub(super) fn try_put(&self, name: &Arc<str>, page: Page) -> bool {
        let room = self.room.clone().try_acquire_many_owned(cost(&page));
        room.is_ok_and(|room| self.send(name, page, room))
    }

    fn send(&self, name: &Arc<str>, page: Page, room: OwnedSemaphorePermit) -> bool {
        let (room, at) = (Arc::new(room), Instant::now());
        let queued = |(news, cursor)| Queued {
            name: name.clone(),
            news,
            cursor,
            at,
            _room: room.clone(),
        };
        self.pages
            .send(page.into_iter().map(queued).collect())
            .is_ok()
    }
}

impl Inbox {
    /// Waits for the next batch and returns it. The items stay queued until [`done`](Self::done) is called. The batch
    /// is empty once the watch has ended and nothing is left. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Result<&[Queued]> {
        loop {
            while let Ok(page) = self.pages.try_recv() {
                self.waiting.extend(page);
            }
            let idle = self
                .waiting
                .iter()
                .take_while(|it| matches!(it.news, News::Nothing))
                .count();
            self.done(idle)?;
            let (count, is_full) = self.batch();
            let due = self
                .waiting
                .front()
                .map(|first| first.at + self.gathering.wait);
            if is_full || self.ended.is_cancelled() || due.is_some_and(|due| due <= Instant::now())
            {
                return Ok(&self.waiting.make_contiguous()[..count]);
            }
            match due {
                Some(due) => sleep_until(due.min(Instant::now() + GLANCE)).await,
                None => tokio::select! {
                    Some(page) = self.pages.recv() => self.waiting.extend(page),
                    () = self.ended.cancelled() => {}
                },
            }
        }
    }

    /// Marks the oldest `count` items as handled: saves their cursors, and removes them from the queue.
    pub(super) fn done(&mut self, count: usize) -> Result {
        let cursors = self
            .waiting
            .iter()
            .take(count)
            .filter_map(|it| Some((&*it.name, it.cursor.as_deref()?)));
        self.state.advance(cursors)?;
        self.waiting.drain(..count);
        Ok(())
    }

    /// Returns how many of the waiting items make up the next batch, and whether that batch is full.
    fn batch(&self) -> (usize, bool) {
        let (mut events, mut bytes) = (0, 0);
        for (index, queued) in self.waiting.iter().enumerate() {
            let is_event = !matches!(queued.news, News::Nothing);
            if is_event && (events >= self.gathering.max_events || bytes >= MAX_BATCH) {
                return (index, true);
            }
            events += usize::from(is_event);
            bytes += size(&queued.news);
        }
        (
            self.waiting.len(),
            events >= self.gathering.max_events || bytes >= MAX_BATCH,
        )
    }
}

/// Returns the events of a batch as JSON Lines.
pub(super) fn lines(batch: &[Queued]) -> String {
    let mut lines = String::new();
    for queued in batch {
        if let News::Event(line) = &queued.news {
            lines.extend([line, "\n"]);
        }
    }
    lines
}

fn cost(page: &Page) -> u32 {
    page.iter()
        .map(|(news, _)| size(news))
        .sum::<usize>()
        .min(ROOM) as u32
}

fn size(news: &News) -> usize {
    match news {
        News::Event(line) => OVERHEAD + line.len(),
        News::Gap | News::Nothing => OVERHEAD,
    }
}
