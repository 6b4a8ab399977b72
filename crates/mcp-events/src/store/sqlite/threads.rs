//! The threads that own the connections: one writer that commits in groups, and a few readers.
//!
//! These threads are separate from Tokio's blocking pool, which slow DNS lookups can fill.

use std::fs::File;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot, watch};

use super::log;
use super::room::Room;
use super::wal::{Copier, Wal};
use crate::protocol::Position;
use crate::store::{Result, StoreError};

/// The most jobs that may be queued, and so the most writes that share one fsync. Further callers wait for room.
const QUEUE: usize = 1024;

type Read = Box<dyn FnOnce(&mut Connection) + Send>;
/// A write job, which runs inside its group's transaction. The closure that it returns is called after the commit.
type Write = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Box<dyn FnOnce()>> + Send>;

pub(super) struct Threads {
    /// `None` once closed.
    queues: Mutex<Option<Queues>>,
    pub(super) head: watch::Receiver<Position>,
    /// Why the latest commit that wrote anything failed, if it did.
    failure: Arc<Mutex<Option<StoreError>>>,
}

struct Queues {
    writes: mpsc::Sender<Write>,
    reads: mpsc::Sender<Read>,
    inspections: mpsc::Sender<Read>,
    copier: Copier,
}

impl Threads {
    pub(super) fn start(
        mut writer: Connection,
        readers: Vec<Connection>,
        inspector: Connection,
        mut wal: Wal,
        room: Room,
        lock: File,
    ) -> rusqlite::Result<Self> {
        let mut threads = Vec::new();
        let mut share = |connections: Vec<Connection>| {
            let (reads, queue) = mpsc::channel::<Read>(QUEUE);
            let queue = Arc::new(Mutex::new(queue));
            for mut connection in connections {
                let queue = queue.clone();
                let next = move || queue.lock().blocking_recv();
                threads.push(thread::spawn(move || {
                    std::iter::from_fn(next).for_each(|job| job(&mut connection))
                }));
            }
            reads
        };
        let (reads, inspections) = (share(readers), share(vec![inspector]));

        let (writes, mut queue) = mpsc::channel::<Write>(QUEUE);
        let (announce, head) = watch::channel(log::head(&writer)?);
        room.measure(&writer);
        let failure = Arc::new(Mutex::new(None));
        let (report, copier) = (failure.clone(), wal.copier());
        thread::spawn(move || {
            let mut group = Vec::new();
            while queue.blocking_recv_many(&mut group, QUEUE) > 0 {
                commit(&mut writer, &mut group, &announce, &report);
                wal.keep_small(&writer);
                if wal.empty_if_over(room.measure(&writer), &writer) {
                    room.measure(&writer);
                }
            }
            // The last connection to close folds the WAL into the file, and only the writer can.
            threads.into_iter().for_each(|reader| drop(reader.join()));
            wal.close();
            drop((writer, lock));
        });
        Ok(Self {
            queues: Mutex::new(Some(Queues {
                writes,
                reads,
                inspections,
                copier,
            })),
            head,
            failure,
        })
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job: Write = Box::new(|connection| {
            let value = work(connection)?;
            Ok(Box::new(|| drop(reply.send(value))))
        });
        let queue = self
            .queues
            .lock()
            .as_ref()
            .ok_or_else(StoreError::closed)?
            .writes
            .clone();
        queue.send(job).await.map_err(|_| StoreError::closed())?;
        result.await.map_err(|_| {
            self.failure()
                .unwrap_or_else(|| StoreError("a write failed".into()))
        })
    }

    /// Tries to truncate the write-ahead log to zero bytes. Returns false if it could not, as when
    /// something is reading it.
    pub(super) async fn empty_wal(&self) -> Result<bool> {
        let emptied = {
            let copier = self.copier()?;
            copier.copy().await;
            copier.ask_to_empty()
        };
        self.write(|_| Ok(())).await?;
        Ok(emptied.await.unwrap_or(false))
    }

    fn copier(&self) -> Result<Copier> {
        let queues = self.queues.lock();
        Ok(queues
            .as_ref()
            .ok_or_else(StoreError::closed)?
            .copier
            .clone())
    }

    /// Runs `work` on a reader thread. `work` sees one snapshot, however many statements it runs.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self
            .queues
            .lock()
            .as_ref()
            .ok_or_else(StoreError::closed)?
            .reads
            .clone();
        read_on(queue, work).await
    }

    /// Runs an operator's read. Such a read may scan a whole table, so it has its own thread and does
    /// not delay delivery.
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self
            .queues
            .lock()
            .as_ref()
            .ok_or_else(StoreError::closed)?
            .inspections
            .clone();
        read_on(queue, work).await
    }

    pub(super) fn failure(&self) -> Option<StoreError> {
        self.failure.lock().clone()
    }

    pub(super) async fn close(&self) {
        self.queues.lock().take();
        // The writer thread drops the sender of `head` last of all, so the channel closes once the store is closed.
        let mut head = self.head.clone();
        while head.changed().await.is_ok() {}
    }
}

async fn read_on<T: Send + 'static>(
    queue: mpsc::Sender<Read>,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, result) = oneshot::channel();
    let job: Read = Box::new(|connection| {
        if !reply.is_closed() {
            drop(
                reply.send(
                    connection
                        .transaction()
                        .and_then(|snapshot| work(&snapshot)),
                ),
            );
        }
    });
    queue.send(job).await.map_err(|_| StoreError::closed())?;
    result
        .await
        .map_err(|_| StoreError::closed())?
        .map_err(|error| StoreError(error.to_string()))
}

/// Runs a group of writes in one transaction. A job fails only when the disk does, so the group succeeds or fails as a
/// whole and needs no savepoints.
fn commit(
    connection: &mut Connection,
    group: &mut Vec<Write>,
    announce: &watch::Sender<Position>,
    failure: &Mutex<Option<StoreError>>,
) {
    let mut replies = Vec::with_capacity(group.len());
    let mut jobs = group.drain(..);
    let changes = connection.total_changes();
    let committed = connection
        .transaction_with_behavior(TransactionBehavior::Immediate)
        .and_then(|transaction| {
            for job in &mut jobs {
                replies.push(job(&transaction)?);
            }
            let head = log::head(&transaction)?;
            transaction.commit().map(|()| head)
        });
    match committed {
        Ok(head) => {
            // A transaction that changed nothing says nothing about the disk.
            failure
                .lock()
                .take_if(|_| connection.total_changes() != changes);
            announce.send_if_modified(|known| std::mem::replace(known, head) != head);
            replies.into_iter().for_each(|reply| reply());
        }
        Err(error) => *failure.lock() = Some(StoreError(error.to_string())),
    }
}
