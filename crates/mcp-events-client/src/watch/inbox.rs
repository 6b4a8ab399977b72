//! The queue between the followers and the handler. When the queue is full the followers wait, and further events stay
//! on the server.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mcp_events_util::exit::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::watermark::{Cursors, Ticket, Watermark};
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
    /// The key of the subscription's place, and the cursor to save there once this item and all earlier items have been
    /// handled.
    cursor: Option<(Arc<str>, String)>,
    /// Set when the handler takes the item.
    ticket: Option<Ticket>,
    at: Instant,
    _room: Arc<OwnedSemaphorePermit>,
}

/// Items that are queued together. Each is a piece of news, with the cursor after it if there is one.
pub(super) type Page = Vec<(News, Option<String>)>;

/// The sending end of the queue. Once it and its outboxes are dropped, the inbox knows that nothing more will come.
#[derive(Clone)]
pub(super) struct Sender {
    pages: mpsc::UnboundedSender<Vec<Queued>>,
    room: Arc<Semaphore>,
}

/// One subscription's way into the queue.
pub(super) struct Outbox {
    sender: Sender,
    name: Arc<str>,
    place_key: Arc<str>,
}

pub struct Inbox {
    pages: mpsc::UnboundedReceiver<Vec<Queued>>,
    /// The items that the handler has not yet taken.
    waiting: VecDeque<Queued>,
    watermark: Watermark,
    pub(super) gathering: Gathering,
    state: State,
    /// Cancelled when the watch is stopped or fails.
    pub(super) ended: CancellationToken,
}

pub(super) fn new(gathering: Gathering, state: State, ended: CancellationToken) -> (Sender, Inbox) {
    let (sender, pages) = mpsc::unbounded_channel();
    let sender = Sender {
        pages: sender,
        room: Arc::new(Semaphore::new(ROOM)),
    };
    let inbox = Inbox {
        pages,
        waiting: VecDeque::new(),
        watermark: Watermark::default(),
        gathering,
        state,
        ended,
    };
    (sender, inbox)
}

impl Sender {
    pub(super) fn outbox(&self, name: &str, place_key: &str) -> Outbox {
        Outbox {
            sender: self.clone(),
            name: name.into(),
            place_key: place_key.into(),
        }
    }
}

impl Outbox {
    /// Queues a page, waiting for room if necessary. Waiters are served in order, so a busy event type cannot starve
    /// another. It is safe to cancel.
    pub(super) async fn put(&self, page: Page) {
        if let Ok(room) = self
            .sender
            .room
            .clone()
            .acquire_many_owned(cost(&page))
            .await
        {
            self.send(page, room);
        }
    }

    /// Queues a page without waiting. Returns false if there is no room now, or if the handler has gone.
    pub(super) fn try_put(&self, page: Page) -> bool {
        let room = self.sender.room.clone().try_acquire_many_owned(cost(&page));
        room.is_ok_and(|room| self.send(page, room))
    }

    fn send(&self, page: Page, room: OwnedSemaphorePermit) -> bool {
        let (room, at) = (Arc::new(room), Instant::now());
        let queued = |(news, cursor): (_, Option<_>)| Queued {
            name: self.name.clone(),
            news,
            cursor: cursor.map(|cursor| (self.place_key.clone(), cursor)),
            ticket: None,
            at,
            _room: room.clone(),
        };
        self.sender
            .pages
            .send(page.into_iter().map(queued).collect())
            .is_ok()
    }
}

impl Inbox {
    /// Waits for the next batch and takes it. The batch is empty once the watch has ended and nothing is left.
    pub(super) async fn next(&mut self) -> Result<Vec<Queued>> {
        self.wait().await?;
        self.take()
    }

    /// Waits until a batch is ready, or until the watch has ended. It is safe to cancel.
    pub(super) async fn wait(&mut self) -> Result {
        while !self.has_batch()? && !self.is_exhausted() && !self.ended.is_cancelled() {
            match self.due() {
                Some(due) => sleep_until(due.min(Instant::now() + GLANCE)).await,
                None => tokio::select! {
                    page = self.pages.recv() => self.waiting.extend(page.into_iter().flatten()),
                    () = self.ended.cancelled() => {}
                },
            }
        }
        Ok(())
    }

    /// Takes in what has arrived, and returns whether a batch is ready.
    pub(super) fn has_batch(&mut self) -> Result<bool> {
        while let Ok(page) = self.pages.try_recv() {
            self.waiting.extend(page);
        }
        let idle = self
            .waiting
            .iter()
            .take_while(|it| matches!(it.news, News::Nothing))
            .count();
        self.take_oldest(idle)?;
        let (_, is_full) = self.batch();
        Ok(self
            .due()
            .is_some_and(|due| is_full || self.pages.is_closed() || due <= Instant::now()))
    }

    /// Whether every follower has finished, and the handler has taken every item.
    pub(super) fn is_exhausted(&self) -> bool {
        self.pages.is_closed() && self.pages.is_empty() && self.waiting.is_empty()
    }

    /// Takes the events and gaps of the next batch. No cursor passes one until it is given to [`done`](Self::done), and
    /// it uses room in the queue until it is dropped.
    pub(super) fn take(&mut self) -> Result<Vec<Queued>> {
        self.take_oldest(self.batch().0)
    }

    /// Marks items as handled, in any order, and saves the cursors that no unhandled item comes before.
    pub(super) fn done(&mut self, items: &[Queued]) -> Result {
        for ticket in items.iter().filter_map(|item| item.ticket) {
            self.watermark.finish(ticket);
        }
        self.state.advance(self.watermark.take_safe())
    }

    fn take_oldest(&mut self, count: usize) -> Result<Vec<Queued>> {
        let mut taken = Vec::new();
        for mut item in self.waiting.drain(..count) {
            let cursors = Cursors::from_iter(item.cursor.take());
            if matches!(item.news, News::Nothing) {
                self.watermark.pass(cursors);
            } else {
                item.ticket = Some(self.watermark.begin(cursors));
                taken.push(item);
            }
        }
        self.state.advance(self.watermark.take_safe())?;
        Ok(taken)
    }

    /// Returns when the batch that is being gathered is ready even if it is not full.
    fn due(&self) -> Option<Instant> {
        self.waiting
            .front()
            .map(|first| first.at + self.gathering.wait)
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
