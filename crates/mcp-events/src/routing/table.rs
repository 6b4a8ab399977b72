//! The routing table: keeps the index of subscriptions and streams, and offers each event to those that match. No IO.
//!
//! The table has its own lock, which is taken before the scheduler's. So matching never delays an attempt, and no
//! reader is added or removed between matching an event and offering it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use super::budget::Budget;
use super::catch_up::Request;
use super::index::Index;
use super::reader::Reader;
use super::streams::{Feed, OpenStream, StreamState};
use crate::access::Selection;
use crate::delivery::{Cache, Dispatcher, Found, Subscription};
use crate::protocol::{Event, Position};
use crate::store::{EndReason, Key, QueueRecord, Shard};

pub(crate) struct Table {
    readers: Mutex<Readers>,
    /// Streams have been offered every event through this position. It changes only under the lock.
    streams_routed: AtomicI64,
    dispatcher: Arc<Dispatcher>,
    cache: Arc<Cache>,
}

#[derive(Default)]
struct Readers {
    /// Every reader that is neither throttled nor paused.
    index: Index,
    streams: HashMap<i64, Arc<OpenStream>>,
    streams_opened: i64,
}

impl Table {
    pub(super) fn new(dispatcher: Arc<Dispatcher>, cache: Arc<Cache>, routed: Position) -> Self {
        Self {
            readers: Mutex::default(),
            streams_routed: AtomicI64::new(routed.0),
            dispatcher,
            cache,
        }
    }

    /// Returns the position after which the router must read next: the lowest that the streams or any
    /// shard has reached.
    pub(super) fn lowest(&self) -> Position {
        let shards = self.dispatcher.read(|scheduler| scheduler.shards.lowest());
        self.streams_routed().min(shards.unwrap_or(Position::MAX))
    }

    /// Matches an event, and gives its position to the subscriptions' queues and the streams that it matches. `waiting`
    /// is the number of events behind it in the log. Returns how many readers were checked against the event.
    pub(super) fn route(&self, event: Event, waiting: usize, budget: &mut Budget) -> usize {
        let (position, streams_routed) = (event.position, self.streams_routed());
        let readers = &mut *self.readers.lock();
        if position.previous() > streams_routed {
            // Retention removed events before this node routed them. Throttling sends each stream to the log, where
            // it finds the gap.
            let streams: Vec<_> = readers
                .streams
                .values()
                .cloned()
                .map(Reader::Stream)
                .collect();
            self.throttle(&mut readers.index, &streams);
        }

        let payload = if readers.index.knows(&event.name) {
            event.payload()
        } else {
            Default::default()
        };
        let mut candidates = readers.index.candidates(&event, &payload);
        let singled_out = || readers.index.singled_out(&event, &payload);
        let costly = budget.charge(&mut candidates, event.size(), waiting, singled_out);
        let costly: Vec<Reader> = costly.into_iter().cloned().collect();
        let tried = candidates.len();
        let (mut queues, mut feeds) = (Vec::new(), Vec::new());
        for reader in candidates
            .into_iter()
            .filter(|reader| reader.selection().matches(&event, &payload))
        {
            match reader {
                Reader::Queue(subscription) => queues.push(subscription.key),
                // The router goes back over old events when this node takes a shard. Streams have had those already.
                Reader::Stream(stream) if position > streams_routed => {
                    feeds.push(stream.feed.clone())
                }
                Reader::Stream(_) | Reader::Digest(_) => {}
            }
        }
        self.throttle(&mut readers.index, &costly);

        let by_streams = feeds.iter().filter(|feed| feed.offer(position)).count();
        self.dispatcher.update(|scheduler, now| {
            if let takers @ 1.. =
                by_streams + scheduler.route(position, event.received_at, queues, now)
            {
                self.cache.insert(Arc::new(event), Some(takers));
            }
        });
        self.streams_routed.fetch_max(position.0, Ordering::Release);
        feeds.iter().for_each(|feed| feed.notify());
        tried
    }

    /// Gives a reader that is behind the matches that a page of the log held for it. Returns true if its read should
    /// continue with the next page.
    pub(super) fn catch_up(&self, request: &Request, found: &Found) -> bool {
        let unread = request.unread();
        if unread.is_costly && found.reached >= unread.through {
            self.rejoin(request);
        }
        match request {
            Request::Queue(read) => self
                .dispatcher
                .update(|scheduler, now| scheduler.catch_up(read, found, now)),
            Request::Stream(stream, unread) => stream.feed.catch_up(stream, unread.through, found),
            Request::Digest(read) => {
                drop(read.reply.send(Some(found.clone())));
                false
            }
        }
    }

    pub(super) fn read_failed(&self, request: &Request) {
        match request {
            Request::Queue(read) => self
                .dispatcher
                .update(|scheduler, now| scheduler.read_failed(read, now)),
            Request::Stream(stream, _) => stream.feed.read_failed(),
            Request::Digest(read) => drop(read.reply.send(None)),
        }
    }

    /// Adds a subscription or replaces its parameters, if this node holds its shard.
    pub(super) fn upsert(&self, subscription: Subscription, record: Option<&QueueRecord>) {
        self.put(
            &mut self.readers.lock().index,
            Arc::new(subscription),
            record,
        );
    }

    /// Replaces a subscription with what `change` makes of it, if this node has it. `None` leaves it unchanged.
    pub(super) fn replace(
        &self,
        key: Key,
        change: impl FnOnce(&Subscription) -> Option<Subscription>,
    ) {
        let index = &mut self.readers.lock().index;
        let present = self
            .dispatcher
            .read(|scheduler| scheduler.get(key).cloned());
        if let Some(changed) = present.as_deref().and_then(change) {
            self.put(index, Arc::new(changed), None);
        }
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.dispatcher.read(|scheduler| scheduler.keys())
    }

    pub(crate) fn remove(&self, key: Key) {
        let index = &mut self.readers.lock().index;
        if let Some(subscription) = self.dispatcher.update(|scheduler, _| scheduler.remove(key)) {
            index.remove(&Reader::Queue(subscription));
        }
    }

    /// Takes a shard and its subscriptions in one step, so that no event is routed to only some of them.
    pub(super) fn take_shard(
        &self,
        shard: Shard,
        routed: Position,
        saved: Vec<(Subscription, Option<QueueRecord>)>,
    ) {
        let index = &mut self.readers.lock().index;
        self.dispatcher
            .update(|scheduler, _| scheduler.shards.hold(shard, routed));
        for (subscription, record) in saved {
            self.put(index, Arc::new(subscription), record.as_ref());
        }
    }

    pub(crate) fn drop_shard(&self, shard: Shard) {
        let index = &mut self.readers.lock().index;
        for subscription in self
            .dispatcher
            .update(|scheduler, _| scheduler.drop_shard(shard))
        {
            index.remove(&Reader::Queue(subscription));
        }
    }

    /// Opens a stream of the events after `start`. It must be closed with [`close_stream`](Self::close_stream).
    pub(crate) fn open_stream(&self, selection: Selection, start: Position) -> Arc<Feed> {
        let readers = &mut *self.readers.lock();
        readers.streams_opened += 1;
        let feed = Arc::new(Feed::new(
            readers.streams_opened,
            start,
            self.streams_routed(),
        ));
        readers.add_stream(selection, feed.clone());
        feed
    }

    pub(crate) fn close_stream(&self, feed: &Feed) {
        self.readers.lock().remove_stream(feed.number);
        feed.set_stream_state(StreamState::Closed);
    }

    /// Closes every stream as a shutdown would, so that its client opens it again.
    pub(crate) fn close_streams(&self) {
        let readers = &mut *self.readers.lock();
        for stream in Vec::from_iter(readers.streams.values().cloned()) {
            readers.remove_stream(stream.feed.number);
            stream.feed.set_stream_state(StreamState::Closed);
        }
    }

    /// Applies `judge` to each stream's selection: `Ok(None)` keeps the selection, `Ok(Some(_))` replaces it, and `Err`
    /// ends the stream. Returns how many streams ended.
    pub(crate) fn reconcile_streams(
        &self,
        judge: impl Fn(&Selection) -> Result<Option<Selection>, EndReason>,
    ) -> usize {
        let readers = &mut *self.readers.lock();
        let judged = readers
            .streams
            .values()
            .map(|stream| (stream, judge(&stream.selection).transpose()));
        let changes: Vec<_> = judged
            .filter_map(|(stream, change)| Some((stream.feed.clone(), change?)))
            .collect();
        let mut ended = 0;
        for (feed, change) in changes {
            readers.remove_stream(feed.number);
            match change {
                Ok(selection) => readers.add_stream(selection, feed),
                Err(end_reason) => {
                    feed.set_stream_state(
                        end_reason
                            .error()
                            .map_or(StreamState::Closed, StreamState::Ended),
                    );
                    ended += 1;
                }
            }
        }
        ended
    }

    /// Returns the tenants in which a principal has a stream open.
    pub(crate) fn stream_count(&self) -> usize {
        self.readers.lock().streams.len()
    }

    /// Returns the position through which a stream has sent or skipped every event. Returns `None` if the stream has
    /// a gap to report.
    pub(crate) fn stream_reached(&self, feed: &Feed) -> Option<Position> {
        feed.reached(self.streams_routed())
    }

    pub(super) fn streams_routed(&self) -> Position {
        Position(self.streams_routed.load(Ordering::Acquire))
    }

    fn put(
        &self,
        index: &mut Index,
        subscription: Arc<Subscription>,
        record: Option<&QueueRecord>,
    ) {
        let (replaced, is_held) = self.dispatcher.update(|scheduler, now| {
            (
                scheduler.get(subscription.key).cloned(),
                scheduler.upsert(subscription.clone(), record, now),
            )
        });
        if let Some(replaced) = replaced {
            index.remove(&Reader::Queue(replaced));
        }
        if is_held && !subscription.is_paused() {
            index.insert(Reader::Queue(subscription));
        }
    }

    /// Takes these readers out of the index, so that they read the log separately. Call this before the current event
    /// is offered, so that they find that event in the log.
    fn throttle(&self, index: &mut Index, readers: &[Reader]) {
        for reader in readers {
            index.remove(reader);
            match reader {
                Reader::Queue(queue) => self
                    .dispatcher
                    .update(|scheduler, now| scheduler.throttle(queue.key, now)),
                Reader::Stream(stream) => stream.feed.throttle(self.streams_routed()),
                Reader::Digest(_) => {}
            }
        }
    }

    fn rejoin(&self, request: &Request) {
        let Readers { index, streams, .. } = &mut *self.readers.lock();
        let reader = match request {
            Request::Queue(read) => self
                .dispatcher
                .update(|scheduler, _| scheduler.rejoin(read))
                .map(Reader::Queue),
            Request::Stream(stream, _) => {
                let present = streams
                    .get(&stream.feed.number)
                    .filter(|_| stream.feed.rejoin(self.streams_routed()));
                present.cloned().map(Reader::Stream)
            }
            Request::Digest(_) => None,
        };
        if let Some(reader) = reader {
            // A refresh or a reload may have put the reader back in the index meanwhile, so remove it first.
            index.remove(&reader);
            index.insert(reader);
        }
    }
}

impl Readers {
    fn add_stream(&mut self, selection: Selection, feed: Arc<Feed>) {
        let stream = Arc::new(OpenStream { selection, feed });
        stream
            .feed
            .set_stream_state(StreamState::Open(stream.clone()));
        self.index.insert(Reader::Stream(stream.clone()));
        self.streams.insert(stream.feed.number, stream);
    }

    fn remove_stream(&mut self, number: i64) {
        if let Some(stream) = self.streams.remove(&number) {
            self.index.remove(&Reader::Stream(stream));
        }
    }
}
