//! The store in one SQLite file, for one server.

mod backup;
mod columns;
mod connections;
mod deliveries;
mod diagnostics;
mod erasing;
mod inspection;
mod key_values;
mod log;
mod migrations;
pub(super) mod open;
mod polling;
mod progress;
mod rekeying;
mod retention;
mod room;
mod subscriptions;
mod tail;
mod threads;
mod usage;
mod wal;
mod watches;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use async_trait::async_trait;
use parking_lot::Mutex;

pub use self::backup::backup;
use self::room::Room;
use self::tail::Tail;
use self::threads::Threads;
use self::wal::Wal;
use super::{GivenKeys, Keys, OpenError, Opened, Store, StoreError};
use crate::crypto;

/// The number of reader threads. The router and one other reader can work at once. More threads would only compete for
/// the same disk and cores.
const READERS: usize = 2;

pub(super) struct Sqlite {
    threads: Threads,
    tail: Arc<Mutex<Tail>>,
    room: Room,
    next_request: AtomicI64,
    /// A random id that tells this run of the server from earlier runs.
    node: Arc<str>,
}

impl Sqlite {
    pub(super) async fn open(path: PathBuf, keys: GivenKeys) -> Result<Opened, OpenError> {
        let opening = tokio::task::spawn_blocking(move || {
            let open::Opened {
                path,
                writer,
                ring,
                epochs,
                lock,
            } = open::open(&path, keys)?;
            writer.set_prepared_statement_cache_capacity(64);
            let next_request = AtomicI64::new(subscriptions::latest_request(&writer)?.0 + 1);
            let readers = (0..READERS)
                .map(|_| open::reader(&path))
                .collect::<rusqlite::Result<_>>()?;
            let wal = Wal::take_over(&path, &writer)?;
            let room = Room::new(&path);
            let threads = Threads::start(
                writer,
                readers,
                open::reader(&path)?,
                wal,
                room.clone(),
                lock,
            )?;
            let store = Arc::new(Self {
                threads,
                tail: Arc::default(),
                room,
                next_request,
                node: crypto::random_id().into(),
            });
            Ok(Opened {
                store,
                shared: None,
                keys: Arc::new(Keys::new(&ring, epochs)),
            })
        });
        opening
            .await
            .map_err(|error| OpenError::Unavailable(error.to_string()))?
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn check(&self) -> Result<(), StoreError> {
        self.room.check()?;
        if self.threads.failure().is_none() {
            return self.threads.read(log::head).await.map(drop);
        }
        // The last write failed, and only a write can show that the disk has recovered. A server that is not ready gets
        // no traffic, so the check makes a write of its own.
        let write = "INSERT INTO records VALUES (0, ''); DELETE FROM records WHERE position = 0";
        self.threads.write(|db| db.execute_batch(write)).await
    }

    async fn close(&self) {
        self.threads.close().await;
    }
}
