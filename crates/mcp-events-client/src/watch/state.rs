//! The file that keeps a watch's place: for each event type, the cursor up to which events have been handled.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcp_events_util::exit::{Failure, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A handle on the state file. The default value has no file, and saves nothing.
#[derive(Clone, Default)]
pub struct State(Option<Arc<Kept>>);

struct Kept {
    path: PathBuf,
    contents: Mutex<Contents>,
    /// The lock that keeps other watchers out. It is on a separate file, because each save replaces the state file. The
    /// operating system releases the lock however this process ends.
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    /// The cursors by event type. A type that this run does not watch keeps its cursor.
    cursors: BTreeMap<String, String>,
}

impl State {
    pub fn open(given: &Path) -> Result<Self> {
        let shown = given.display();
        let cannot = |error: io::Error| {
            Failure::usage(format!("cannot use the state file {shown}: {error}"))
        };
        // Resolve symbolic links, so that two names for one file share one lock.
        let path = fs::canonicalize(given)
            .or_else(|_| std::path::absolute(given))
            .map_err(cannot)?;
        fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(cannot)?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(path.with_added_extension("lock"))
            .map_err(cannot)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(Failure::failed(format!(
                    "the state file {shown} is in use by another watcher; give each its own"
                )));
            }
            Err(TryLockError::Error(error)) => return Err(cannot(error)),
        }
        let contents = match fs::read(&path) {
            Ok(bytes) => parse(&bytes).map_err(|cause| {
                Failure::usage(format!(
                    "the state file {shown} is damaged ({cause}); it is left as it is. Restore it, or delete it to start from now"
                ))
            })?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let contents = Contents { version: VERSION, cursors: BTreeMap::new() };
                write(&path, &contents).map_err(cannot)?;
                contents
            }
            Err(error) => return Err(cannot(error)),
        };
        Ok(Self(Some(Arc::new(Kept {
            path,
            contents: Mutex::new(contents),
            _lock: lock,
        }))))
    }

    pub(super) fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn has_place(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|kept| !kept.contents.lock().cursors.is_empty())
    }

    pub(super) fn cursor(&self, name: &str) -> Option<String> {
        self.0.as_ref()?.contents.lock().cursors.get(name).cloned()
    }

    /// Saves `cursor` for an event type, unless the type already has a saved cursor.
    pub(super) fn begin(&self, name: &str, cursor: &str) -> Result {
        match self.cursor(name) {
            Some(_) => Ok(()),
            None => self.advance([(name, cursor)]),
        }
    }

    pub(super) fn advance<'a>(
        &self,
        cursors: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result {
        let Some(kept) = &self.0 else {
            return Ok(());
        };
        let mut contents = kept.contents.lock();
        let before = contents.cursors.clone();
        contents.cursors.extend(
            cursors
                .into_iter()
                .map(|(name, cursor)| (name.into(), cursor.into())),
        );
        if contents.cursors == before {
            return Ok(());
        }
        write(&kept.path, &contents).map_err(|error| {
            Failure::failed(format!(
                "cannot write the state file {}: {error}",
                kept.path.display()
            ))
        })
    }
}

fn parse(bytes: &[u8]) -> std::result::Result<Contents, String> {
    let bytes = mcp_events_util::without_bom(bytes);
    match serde_json::from_slice::<Contents>(bytes) {
        Ok(contents) if contents.version == VERSION => Ok(contents),
        Ok(Contents { version, .. }) => Err(format!(
            "it has version {version}, and this release knows {VERSION}"
        )),
        Err(error) => Err(error.to_string()),
    }
}

/// Replaces the state file atomically. After a crash or a power cut, the file has either its old or its new contents.
fn write(path: &Path, contents: &Contents) -> io::Result<()> {
    let temporary = path.with_added_extension("tmp");
    let mut file = File::create(&temporary)?;
    file.write_all(&serde_json::to_vec_pretty(contents)?)?;
    file.sync_data()?;
    fs::rename(temporary, path)?;
    if cfg!(unix) {
        File::open(path.parent().unwrap_or(path))?.sync_all()?;
    }
    Ok(())
}
