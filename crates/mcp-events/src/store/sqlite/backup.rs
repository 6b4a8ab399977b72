//! Backing up a SQLite store, even while a server is writing to it.

use std::fs;
use std::io;
use std::path::Path;

use rusqlite::Connection;

use super::migrations::VERSION;
use super::open;

/// Copies a consistent snapshot of a SQLite store, whether or not a server is running on it. This function blocks.
///
/// `to` must not exist. That file appears only once the copy is complete and synced to disk. The copy does not contain
/// the store's secret key, and cannot be opened without it.
pub fn backup(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_file() {
        return Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("there is no store at {}", from.display()),
        ));
    }
    if to.symlink_metadata().is_ok() {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "it exists already, and is never overwritten",
        ));
    }
    let draft =
        std::path::absolute(to)?.with_added_extension(format!("{}.part", std::process::id()));
    let copy = || {
        let file = open::private_file(&draft)?;
        let name = draft
            .to_str()
            .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        open::reader(from)
            .and_then(|store| store.execute("VACUUM INTO ?", [name]))
            .map_err(io::Error::other)?;
        mark_gaps(&draft).map_err(io::Error::other)?;
        file.sync_all()?;
        fs::rename(&draft, to)?;
        open::sync_directory_of(&draft)
    };
    copy().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Gives each subscription in the copy a gap, because the events that come after a backup are lost if it is restored.
fn mark_gaps(copy: &Path) -> rusqlite::Result<()> {
    let copy = Connection::open(copy)?;
    // A backup before an upgrade stays as the earlier release wrote it.
    if copy.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize
        != VERSION
    {
        return Ok(());
    }
    copy.execute_batch(
        "INSERT OR REPLACE INTO queues
         SELECT key, json_patch(coalesce(queue, '{}'), iif(dialect = 'sep-3415', '{\"truncated\":true,\"gap_unsent\":true}', '{\"truncated\":true}'))
         FROM subscriptions LEFT JOIN queues ON subscription = key WHERE ended_at IS NULL",
    )
}
