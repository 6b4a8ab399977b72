//! Matches each event in the log, and gives its position to the readers that want it:
//! subscriptions' queues and streams.
//!
//! The [`router`] follows the head of the log, and hands each event to the [`Table`] of readers. Readers that are
//! behind the router are served by [`catch_up`]. Both use an [`index`] to find the readers that might match an event.

mod budget;
mod catch_up;
mod change;
mod consumers;
mod fragment;
mod index;
mod reader;
mod router;
mod streams;
mod table;
mod threshold;

use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use self::catch_up::{CatchUp, Request};
use self::change::Loader;
pub(crate) use self::change::{select, select_granted};
pub(crate) use self::consumers::{Consumer, ConsumerQuery, Consumers, Reading};
pub(crate) use self::streams::{Feed, Next, OpenStream, StreamState};
use self::table::Table;
use crate::catalog::Catalog;
use crate::delivery::{Cache, DigestRead, Dispatcher, Read, Subscription};
use crate::protocol::Position;
use crate::store::{Change, EndReason, Key, Keys, Log, PauseReason, Saved, Shard, Stored};
use crate::task::Tasks;

pub(crate) struct Routing {
    pub(crate) consumers: Consumers,
    pub(crate) table: Arc<Table>,
    loader: Loader,
    log: Arc<dyn Log>,
    /// This channel and the next need no bound, since a reader that is behind has one request outstanding at a time.
    usual_reads: mpsc::UnboundedSender<Request>,
    costly_reads: mpsc::UnboundedSender<Request>,
    went_back: Arc<Notify>,
}

impl Routing {
    /// `routed` is the position after which the router offers events to streams. No event is routed
    /// before [`start`](Self::start).
    pub(crate) fn new(
        log: Arc<dyn Log>,
        keys: Arc<Keys>,
        dispatcher: Arc<Dispatcher>,
        cache: Arc<Cache>,
        routed: Position,
        tasks: &Tasks,
    ) -> Self {
        let table = Arc::new(Table::new(dispatcher, cache.clone(), routed));
        let catch_up = |name| {
            let (requests, queue) = mpsc::unbounded_channel();
            tasks.spawn_vital(
                name,
                CatchUp {
                    log: log.clone(),
                    cache: cache.clone(),
                    table: table.clone(),
                }
                .run(queue),
            );
            requests
        };
        let usual_reads = catch_up("the reader for those who are behind");
        let costly_reads = catch_up("the reader for costly filters");
        Self {
            consumers: Consumers::default(),
            table,
            loader: Loader::new(keys),
            log,
            usual_reads,
            costly_reads,
            went_back: Arc::default(),
        }
    }

    pub(crate) fn start(&self, tasks: &Tasks) {
        tasks.spawn_vital(
            "the router",
            router::run(self.log.clone(), self.table.clone(), self.went_back.clone()),
        );
    }

    /// Applies a stored change to this node's memory. If `catalog` does not allow the saved subscription, changes
    /// nothing and returns the reason to end it.
    pub(crate) fn apply(&self, change: &Change, catalog: &Catalog) -> Result<(), EndReason> {
        match change {
            Change::Saved(saved) => self.table.upsert(
                self.loader.load(&saved.stored, catalog)?,
                saved.queue.as_ref(),
            ),
            Change::Ended(key) => self.table.remove(*key),
        }
        Ok(())
    }

    /// Begins to deliver a shard. Each subscription is loaded under the first of `catalogs` that allows it. Returns the
    /// subscriptions that neither catalog allows, each with the reason to end it.
    pub(crate) fn take_shard(
        &self,
        shard: Shard,
        routed: Position,
        saved: Vec<Saved>,
        catalogs: [&Catalog; 2],
    ) -> Vec<(Key, EndReason)> {
        let (mut loaded, mut unfit) = (Vec::new(), Vec::new());
        for Saved { stored, queue } in saved {
            match self
                .loader
                .load(&stored, catalogs[0])
                .or_else(|_| self.loader.load(&stored, catalogs[1]))
            {
                Ok(subscription) => loaded.push((subscription, queue)),
                Err(end_reason) => unfit.push((stored.key, end_reason)),
            }
        }
        self.table.take_shard(shard, routed, loaded);
        self.went_back.notify_one();
        unfit
    }

    /// Rebuilds the selection of each subscription on this node under a new catalog. A subscription that the catalog
    /// does not allow is left unchanged, for the node that brought in the catalog to end or pause.
    pub(crate) fn reselect_all(&self, catalog: &Catalog) {
        for key in self.table.keys() {
            self.table.replace(key, |present| {
                let old = &present.selection;
                let selection = select_granted(
                    catalog,
                    &old.caller,
                    &old.event_type.name,
                    old.arguments_text(),
                );
                Some(Subscription {
                    selection: selection.ok()?,
                    ..present.clone()
                })
            });
        }
    }

    /// Loads a subscription again, if this node has it. So a subscription that has ended meanwhile does not come back.
    pub(crate) fn amend(&self, stored: &Stored, catalog: &Catalog) {
        self.table
            .replace(stored.key, |_| self.loader.load(stored, catalog).ok());
    }

    pub(crate) fn pause(&self, key: Key, reason: PauseReason) {
        self.table.replace(key, |present| {
            Some(Subscription {
                paused: Some(reason),
                ..present.clone()
            })
        });
    }

    pub(crate) fn read_for_queue(&self, read: Read) {
        self.request(Request::Queue(read));
    }

    pub(crate) fn read_for_digest(&self, read: DigestRead) {
        self.request(Request::Digest(read));
    }

    /// Requests a read of the log for a stream, if the stream is behind and has room for more positions.
    pub(crate) fn read_for_stream(&self, stream: &Arc<OpenStream>) {
        if let Some(mut unread) = stream.feed.begin_read() {
            unread.through = unread.through.min(self.table.streams_routed());
            self.request(Request::Stream(stream.clone(), unread));
        }
    }

    fn request(&self, request: Request) {
        let reads = if request.unread().is_costly {
            &self.costly_reads
        } else {
            &self.usual_reads
        };
        // Sending fails only during a shutdown.
        drop(reads.send(request));
    }
}
