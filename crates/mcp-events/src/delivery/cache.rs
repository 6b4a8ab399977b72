//! Caches the events that queues and streams will need soon. Queues and streams hold only positions, so the cache's
//! capacity bounds the memory that waiting events take.

use std::collections::BTreeMap;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Erased;
use crate::protocol::{Event, Position};
use crate::store::{Log, StoreError};
use crate::task::Tasks;

/// In bytes: room for eight full queues of different 1 KB events.
const CAPACITY: usize = 12 << 20;
/// The most cache misses that share one read of the store.
const BATCH: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum Loaded {
    Event(Arc<Event>),
    /// Retention has removed the event, and every event through this position.
    Trimmed(Position),
}

type Reply = oneshot::Sender<Result<Loaded, StoreError>>;

pub(crate) struct Cache {
    held: Mutex<Held>,
    erased: Arc<Erased>,
    /// Cache misses, for the task that reads the store. The channel needs no bound, since each waiting attempt or
    /// stream has at most one miss in it.
    misses: mpsc::UnboundedSender<(Position, Reply)>,
}

struct Held {
    events: LruCache<Position, Cached, foldhash::fast::RandomState>,
    bytes: usize,
}

struct Cached {
    event: Arc<Event>,
    /// How many queues and streams have yet to take the event. If that is unknown, the event stays until it is evicted.
    takers: Option<usize>,
}

impl Cache {
    pub(crate) fn start(log: Arc<dyn Log>, erased: Arc<Erased>, tasks: &Tasks) -> Arc<Self> {
        let (misses, queue) = mpsc::unbounded_channel();
        let held = Held {
            events: LruCache::unbounded_with_hasher(Default::default()),
            bytes: 0,
        };
        let cache = Arc::new(Self {
            held: Mutex::new(held),
            erased,
            misses,
        });
        tasks.spawn_vital(
            "the loader of events",
            cache.clone().serve_misses(log, queue),
        );
        cache
    }

    /// Returns the event at `position`, from the cache or else from the store. It is safe to cancel.
    pub(crate) async fn load(&self, position: Position) -> Result<Loaded, StoreError> {
        if let Some(event) = self.take(position) {
            return Ok(Loaded::Event(event));
        }
        let (reply, loaded) = oneshot::channel();
        self.misses
            .send((position, reply))
            .map_err(|_| StoreError::closed())?;
        loaded.await.map_err(|_| StoreError::closed())?
    }

    /// Returns the event if it is cached, and removes it if this was its last taker. So while delivery keeps up, events
    /// are freed while they are still in the processor's cache.
    pub(super) fn take(&self, position: Position) -> Option<Arc<Event>> {
        let held = &mut *self.held.lock();
        let Cached { event, takers } = held.events.get_mut(&position)?;
        *takers = takers.map(|takers| takers - 1);
        let event = event.clone();
        if *takers == Some(0) {
            held.events.pop(&position);
            held.bytes -= size(&event);
        }
        Some(event)
    }

    /// Returns the consecutive cached events in `after + 1 ..= through`, stopping at the first that is not cached. They
    /// then stay until they are evicted, since readers that are behind often need the same events.
    pub(crate) fn run(&self, after: Position, through: Position) -> Vec<Arc<Event>> {
        let (held, mut run) = (&mut *self.held.lock(), Vec::new());
        while run.len() < through.since(after)
            && let Some(cached) = held.events.get_mut(&after.plus(run.len() + 1))
        {
            cached.takers = None;
            run.push(cached.event.clone());
        }
        run
    }

    /// Caches an event, unless it has been erased. `takers` is how many more queues and streams will
    /// take it, if that is known.
    pub(crate) fn insert(&self, event: Arc<Event>, takers: Option<usize>) {
        let held = &mut *self.held.lock();
        if self.erased.invalidates(&event) {
            return;
        }
        if let Some(cached) = held.events.get_mut(&event.position) {
            cached.takers = cached
                .takers
                .zip(takers)
                .map(|(earlier, more)| earlier + more);
            return;
        }
        held.bytes += size(&event);
        held.events.put(event.position, Cached { event, takers });
        while held.bytes > CAPACITY
            && let Some((_, evicted)) = held.events.pop_lru()
        {
            held.bytes -= size(&evicted.event);
        }
    }

    /// Empties the cache, so that each event is next read from the store.
    pub(super) fn clear(&self) {
        let held = &mut *self.held.lock();
        held.events.clear();
        held.bytes = 0;
    }

    /// Reads the events that were not cached. Misses that arrive during one read of the store share the next read.
    async fn serve_misses(
        self: Arc<Self>,
        log: Arc<dyn Log>,
        mut queue: mpsc::UnboundedReceiver<(Position, Reply)>,
    ) {
        let mut misses = Vec::new();
        while queue.recv_many(&mut misses, BATCH).await > 0 {
            let mut waiting = BTreeMap::<Position, Vec<Reply>>::new();
            for (position, reply) in misses.drain(..) {
                match self.take(position) {
                    Some(event) => drop(reply.send(Ok(Loaded::Event(event)))),
                    None => waiting.entry(position).or_default().push(reply),
                }
            }
            while !waiting.is_empty() {
                self.read(&*log, &mut waiting).await;
            }
        }
    }

    /// Reads the store once, and answers and removes as many of `waiting` as the page covers: at least the first.
    async fn read(&self, log: &dyn Log, waiting: &mut BTreeMap<Position, Vec<Reply>>) {
        let rest = match log.pick(waiting.keys().copied().collect()).await {
            Ok(log_page) => {
                for event in log_page.events.into_iter().map(Arc::new) {
                    self.insert(event.clone(), None);
                    for reply in waiting.remove(&event.position).unwrap_or_default() {
                        drop(reply.send(Ok(Loaded::Event(event.clone()))));
                    }
                }
                if log_page.cut {
                    return;
                }
                Ok(Loaded::Trimmed(log_page.trimmed))
            }
            Err(cause) => {
                tracing::error!(%cause, "cannot read events to deliver them");
                Err(cause)
            }
        };
        for reply in std::mem::take(waiting).into_values().flatten() {
            drop(reply.send(rest.clone()));
        }
    }
}

fn size(event: &Event) -> usize {
    const OVERHEAD: usize = 400;
    OVERHEAD + event.size()
}
