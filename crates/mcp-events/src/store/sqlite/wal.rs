//! Keeps the write-ahead log small, without making the writer wait.
//!
//! SQLite can restart the log from its beginning only after its pages have been copied into the store. A separate
//! thread copies most of the pages, and the writer copies only the last few. A restart also needs a moment when nobody
//! is reading the log. If the readers never all pause, there is no such moment. So once the log is over a size limit,
//! the writer waits briefly for the readers and forces a restart.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::{Connection, Result};
use tokio::sync::{mpsc, oneshot};

/// The length of the log, in pages of 8 KiB, at which copying begins. A shorter log is left alone, since its busiest
/// pages are about to be written again.
const COPIED_FROM: i64 = 3000;
/// The most pages that the writer copies itself: a few milliseconds of work.
const LAST_FEW: i64 = 500;
const LIMIT: u64 = 80 << 20;
/// How long the writer waits for reads in progress. Delivery's reads take a few milliseconds.
const WAIT: Duration = Duration::from_millis(100);

pub(super) struct Wal {
    path: PathBuf,
    limit: u64,
    restart_past: u64,
    copier: Copier,
    /// Requests to empty the log. Each is answered with whether the log was emptied.
    emptiers: mpsc::Receiver<oneshot::Sender<bool>>,
    thread: JoinHandle<()>,
}

impl Wal {
    pub(super) fn take_over(store: &Path, writer: &Connection) -> Result<Self> {
        writer.pragma_update(None, "wal_autocheckpoint", 0)?;
        writer.pragma_update(None, "journal_size_limit", LIMIT as i64)?;
        let own = Connection::open(store)?;
        own.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        let (sender, mut requests) = mpsc::channel::<oneshot::Sender<()>>(1);
        let thread = thread::spawn(move || {
            while let Some(done) = requests.blocking_recv() {
                // A copy that fails changes nothing, and the writer logs the cause once it has to try.
                drop(checkpoint(&own, "PASSIVE"));
                done.send(()).unwrap_or_default();
            }
        });
        let (emptying, emptiers) = mpsc::channel(1);
        let mut path = store.as_os_str().to_owned();
        path.push("-wal");
        Ok(Self {
            path: path.into(),
            limit: LIMIT,
            restart_past: LIMIT,
            copier: Copier {
                copying: sender,
                emptying,
            },
            emptiers,
            thread,
        })
    }

    pub(super) fn copier(&self) -> Copier {
        self.copier.clone()
    }

    /// Copies, restarts or empties the log, as needed. The writer calls this after each commit.
    pub(super) fn keep_small(&mut self, writer: &Connection) {
        if let Ok(emptier) = self.emptiers.try_recv() {
            let pages = briefly(writer, "TRUNCATE");
            emptier
                .send(pages.is_ok_and(|it| !it.was_busy))
                .unwrap_or_default();
        }
        if let Ok(Pages {
            logged: logged @ COPIED_FROM..,
            copied,
            ..
        }) = checkpoint(writer, "NOOP")
        {
            if logged - copied <= LAST_FEW {
                drop(checkpoint(writer, "PASSIVE"));
            } else {
                self.copier.begin();
            }
        }
        let size = self.path.metadata().map_or(0, |file| file.len());
        if size <= self.limit {
            self.restart_past = self.limit;
        } else if size > self.restart_past {
            // A backup can read for minutes, and the writer must not wait for it at every commit. So try again only
            // after the log has grown further.
            self.restart_past = size + self.limit / 10;
            // If the restart succeeds, the next commit truncates the file to the limit.
            if let Err(cause) = briefly(writer, "RESTART") {
                tracing::warn!(%cause, "cannot fold the write-ahead log into the store");
            }
        }
    }

    /// Empties the log if its file is larger than this, which gives its space back to the disk. Returns whether it did.
    pub(super) fn empty_if_over(&self, bytes: u64, writer: &Connection) -> bool {
        bytes < self.limit
            && self.path.metadata().is_ok_and(|file| file.len() > bytes)
            && briefly(writer, "TRUNCATE").is_ok_and(|it| !it.was_busy)
    }

    pub(super) fn close(self) {
        drop(self.copier);
        drop(self.thread.join());
    }
}

/// A handle for asking that the log be copied into the store, or emptied.
#[derive(Clone)]
pub(super) struct Copier {
    copying: mpsc::Sender<oneshot::Sender<()>>,
    emptying: mpsc::Sender<oneshot::Sender<bool>>,
}

impl Copier {
    /// Returns once the log's present pages have been copied, as far as its readers allow. The future
    /// is safe to cancel.
    pub(super) async fn copy(&self) {
        let (done, copied) = oneshot::channel();
        drop(self.copying.send(done).await);
        copied.await.unwrap_or_default();
    }

    /// Asks the writer to try to truncate the log after its next commit. The receiver gets true if that succeeded.
    pub(super) fn ask_to_empty(&self) -> oneshot::Receiver<bool> {
        let (done, emptied) = oneshot::channel();
        drop(self.emptying.try_send(done));
        emptied
    }

    fn begin(&self) {
        let (done, _) = oneshot::channel();
        drop(self.copying.try_send(done));
    }
}

struct Pages {
    was_busy: bool,
    logged: i64,
    copied: i64,
}

fn checkpoint(connection: &Connection, mode: &str) -> Result<Pages> {
    let mut pragma = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    pragma.query_row([], |row| {
        Ok(Pages {
            was_busy: row.get(0)?,
            logged: row.get(1)?,
            copied: row.get(2)?,
        })
    })
}

/// Runs a checkpoint in a mode that waits for readers, and limits the wait to [`WAIT`].
fn briefly(writer: &Connection, mode: &str) -> Result<Pages> {
    let usual: u32 = writer.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
    writer.busy_timeout(WAIT)?;
    let pages = checkpoint(writer, mode);
    writer.busy_timeout(Duration::from_millis(usual.into()))?;
    pages
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn it_stays_small_under_readers_that_never_all_pause() {
        const SMALL: u64 = 1 << 20;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("store");
        let writer = Connection::open(&path).unwrap();
        let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE t (x); INSERT INTO t VALUES (0)";
        writer.execute_batch(setup).unwrap();
        let mut wal = Wal {
            limit: SMALL,
            restart_past: SMALL,
            ..Wal::take_over(&path, &writer).unwrap()
        };
        writer
            .pragma_update(None, "journal_size_limit", SMALL as i64)
            .unwrap();

        let readers = [(); 2].map(|()| Connection::open(&path).unwrap());
        let begin = |reader: &Connection| {
            reader
                .execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema")
                .unwrap()
        };
        begin(&readers[0]);
        let (is_done, mut largest) = (&AtomicBool::new(false), 0);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for turn in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    begin(&readers[(turn + 1) % 2]);
                    readers[turn % 2].execute_batch("COMMIT").unwrap();
                    std::thread::sleep(Duration::from_millis(2));
                }
            });
            for _ in 0..400 {
                writer
                    .execute("UPDATE t SET x = randomblob(100000)", [])
                    .unwrap();
                wal.keep_small(&writer);
                largest = largest.max(wal.path.metadata().unwrap().len());
            }
            is_done.store(true, Ordering::Relaxed);
        });
        assert!(
            largest < 8 * SMALL,
            "{largest} bytes, after 40 MB were written"
        );
    }
}
