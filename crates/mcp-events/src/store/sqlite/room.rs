//! Refuses new events before the disk is full.
//!
//! Deleting rows is a write too. So on a disk with no room at all, retention could never free any, and the server could
//! not even start.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rusqlite::Connection;

use crate::store::{StoreError, Unstored};

/// The space that events leave free for every other write, or a quarter of a smaller disk.
const RESERVE: u64 = 64 << 20;
/// About what an event's row and index entries take, beyond its texts.
const OVERHEAD: usize = 256;

/// How many more bytes of events the store can take. Clones share the number.
#[derive(Clone)]
pub(super) struct Room {
    store: Arc<PathBuf>,
    bytes: Arc<AtomicU64>,
}

impl Room {
    pub(super) fn new(store: &Path) -> Self {
        Self {
            store: Arc::new(store.into()),
            bytes: Arc::new(u64::MAX.into()),
        }
    }

    /// Sets room aside for these events, or fails if there is not enough. Call it in the writer's thread.
    pub(super) fn take(&self, events: &[Unstored]) -> Result<(), StoreError> {
        let needed = events.iter().map(|it| (it.size() + OVERHEAD) as u64).sum();
        let taken = self
            .bytes
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                left.checked_sub(needed)
            });
        taken.map(drop).map_err(|_| full())
    }

    pub(super) fn check(&self) -> Result<(), StoreError> {
        /// With less room than this, an ordinary event may not fit.
        const LEAST: u64 = 256 << 10;
        if self.bytes.load(Ordering::Relaxed) < LEAST {
            Err(full())
        } else {
            Ok(())
        }
    }

    /// Measures the room again. Returns the size that the write-ahead log may reach before it has to give its space back.
    pub(super) fn measure(&self, writer: &Connection) -> u64 {
        let Some((free, total)) = disk(&self.store) else {
            return u64::MAX;
        };
        let reserve = RESERVE.min(total / 4);
        let pragma = |name| {
            writer
                .pragma_query_value(None, name, |row| row.get::<_, u32>(0))
                .map_or(0, u64::from)
        };
        if free > 16 * RESERVE {
            self.bytes.store(free / 4, Ordering::Relaxed);
            return u64::MAX;
        }
        let page = pragma("page_size");
        let file = self.store.metadata().map_or(0, |file| file.len());
        // New pages are in the write-ahead log, and the file has yet to grow by them.
        let free = free.saturating_sub((pragma("page_count") * page).saturating_sub(file));
        // An event is written twice: to the log, and then to the file. Pages that retention has freed need only the first.
        let in_new_pages = free.saturating_sub(reserve) / 2;
        let in_freed_pages = (pragma("freelist_count") * page).min(free / 4);
        self.bytes
            .store(in_new_pages.max(in_freed_pages), Ordering::Relaxed);
        free / 16
    }
}

fn full() -> StoreError {
    StoreError("the disk is nearly full; events are taken again once retention has removed some, or space is freed".into())
}

/// Returns the free and the total bytes of the disk that holds this file.
#[cfg(unix)]
fn disk(path: &Path) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(path)
        .ok()
        .filter(|it| it.f_blocks > 0)?;
    Some((
        disk.f_bavail.saturating_mul(disk.f_frsize),
        disk.f_blocks.saturating_mul(disk.f_frsize),
    ))
}

#[cfg(not(unix))]
fn disk(_: &Path) -> Option<(u64, u64)> {
    None
}
