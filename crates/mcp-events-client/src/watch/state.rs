//! The file that keeps a watch's place: for each subscription, the cursor up to which events have been handled.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::plain;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::watermark::Cursors;

const VERSION: u32 = 1;

/// A handle on the state file. The default value has no file, and saves nothing.
#[derive(Clone, Default)]
pub struct State(Option<Arc<Kept>>);

/// One subscription's entry in the state file. The default value saves nothing.
#[derive(Default)]
pub(super) struct Place {
    state: State,
    pub(super) key: Arc<str>,
    /// The fingerprint of the subscription's arguments.
    arguments: String,
}

struct Kept {
    path: PathBuf,
    contents: Mutex<Contents>,
    /// The lock that keeps other watchers out. It is on a separate file, because each save replaces the state file. The
    /// operating system releases the lock however this process ends.
    _lock: File,
}

/// Both maps are by key. The key of an event type's first subscription is its name, and further subscriptions to it
/// have `name#2`, `name#3` and so on. An entry that this run does not use is kept.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Contents {
    version: u32,
    cursors: BTreeMap<String, String>,
    /// The fingerprint of the arguments that each cursor was last used with. Earlier releases did not write it.
    #[serde(default)]
    arguments: BTreeMap<String, String>,
}

enum OpenError {
    InUse,
    Damaged(String),
    Io(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl OpenError {
    fn failure(&self, path: &Path) -> Failure {
        let shown = path.display();
        match self {
            Self::InUse => Failure::failed(format!(
                "the state file {shown} is in use by another watcher; give each its own with --state"
            )),
            Self::Damaged(cause) => Failure::usage(format!(
                "the state file {shown} is damaged ({cause}); it is left as it is. Restore it, or delete it to start from now"
            )),
            Self::Io(error) => {
                Failure::usage(format!("cannot use the state file {shown}: {error}"))
            }
        }
    }
}

impl State {
    /// Opens a file that the user has named.
    pub fn open(path: &Path) -> Result<Self> {
        Self::try_to_open(path).map_err(|error| error.failure(path))
    }

    /// Opens a file in the user's state folder. If it is in use or cannot be written, the watch goes on without one.
    /// `is_needed` says that the watch could handle nothing without a place, so a file that cannot be written is an error.
    pub fn open_default(path: &Path, is_needed: bool) -> Result<Self> {
        match Self::try_to_open(path) {
            Ok(state) => Ok(state),
            Err(error @ OpenError::Damaged(_)) => Err(error.failure(path)),
            Err(error) if is_needed && !matches!(error, OpenError::InUse) => {
                Err(error.failure(path))
            }
            Err(error) => {
                tracing::warn!(
                    "{}. This watcher keeps no place, and starts from now unless it has --since",
                    error.failure(path)
                );
                Ok(Self::default())
            }
        }
    }

    fn try_to_open(given: &Path) -> std::result::Result<Self, OpenError> {
        // Resolve symbolic links, so that two names for one file share one lock.
        let path = fs::canonicalize(given).or_else(|_| std::path::absolute(given))?;
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(path.with_added_extension("lock"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(OpenError::InUse),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let contents = match fs::read(&path) {
            Ok(bytes) => parse(&bytes).map_err(OpenError::Damaged)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let contents = Contents {
                    version: VERSION,
                    ..Contents::default()
                };
                write(&path, &contents)?;
                contents
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Self(Some(Arc::new(Kept {
            path,
            contents: Mutex::new(contents),
            _lock: lock,
        }))))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        Some(&self.0.as_ref()?.path)
    }

    pub(super) fn has_place(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|kept| !kept.contents.lock().cursors.is_empty())
    }

    /// Returns a place for each subscription, which is given as its event type and the fingerprint of its arguments.
    pub(super) fn places(&self, subscriptions: &[(&str, &str)]) -> Vec<Place> {
        let keys = match &self.0 {
            Some(kept) => kept.contents.lock().keys(subscriptions),
            None => Contents::default().keys(subscriptions),
        };
        let place = |(key, (_, arguments)): (String, &(&str, &str))| Place {
            state: self.clone(),
            key: key.into(),
            arguments: (*arguments).into(),
        };
        keys.into_iter().zip(subscriptions).map(place).collect()
    }

    pub(super) fn advance(&self, cursors: Cursors) -> Result {
        if cursors.is_empty() {
            return Ok(());
        }
        let cursors = cursors
            .into_iter()
            .map(|(key, cursor)| (key.to_string(), cursor));
        self.change(|contents| contents.cursors.extend(cursors))
    }

    fn change(&self, change: impl FnOnce(&mut Contents)) -> Result {
        let Some(kept) = &self.0 else {
            return Ok(());
        };
        let mut contents = kept.contents.lock();
        let before = contents.clone();
        change(&mut contents);
        if *contents == before {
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

impl Place {
    pub(super) fn is_kept(&self) -> bool {
        self.state.0.is_some()
    }

    pub(super) fn cursor(&self) -> Option<String> {
        self.state
            .0
            .as_ref()?
            .contents
            .lock()
            .cursors
            .get(&*self.key)
            .cloned()
    }

    /// Returns the saved cursor, with a warning if it was saved for other arguments.
    pub(super) fn resume(&self) -> Option<String> {
        let (cursor, kept) = (self.cursor()?, self.state.0.as_ref()?);
        let contents = kept.contents.lock();
        if contents
            .arguments
            .get(&*self.key)
            .is_some_and(|saved| *saved != self.arguments)
        {
            tracing::warn!(
                "the place of {} in {} was saved with other arguments. The watch goes on from there; to get earlier \
                 events that the new arguments match, give --since",
                plain(&self.key),
                kept.path.display()
            );
        }
        Some(cursor)
    }

    /// Saves the cursor that the subscription starts from, with its arguments. `None` forgets the saved cursor.
    pub(super) fn reset(&self, cursor: Option<&str>) -> Result {
        let key = self.key.to_string();
        self.state.change(|contents| {
            contents
                .arguments
                .insert(key.clone(), self.arguments.clone());
            match cursor {
                Some(cursor) => contents.cursors.insert(key, cursor.into()),
                None => contents.cursors.remove(&key),
            };
        })
    }

    /// Saves `cursor`, unless there is a saved cursor already.
    pub(super) fn begin(&self, cursor: &str) -> Result {
        match self.cursor() {
            Some(_) => Ok(()),
            None => self.reset(Some(cursor)),
        }
    }
}

impl Contents {
    /// Returns a key for each subscription: the one that was saved with its arguments, or else the first key of its
    /// event type that no other subscription uses.
    fn keys(&self, subscriptions: &[(&str, &str)]) -> Vec<String> {
        let own = |&(name, arguments): &(&str, &str)| {
            keys_of(name)
                .take_while(|key| self.arguments.contains_key(key))
                .find(|key| self.arguments[key] == arguments)
        };
        let mut keys = Vec::from_iter(subscriptions.iter().map(own));
        for (index, (name, _)) in subscriptions.iter().enumerate() {
            if keys[index].is_none() {
                keys[index] =
                    keys_of(name).find(|key| !keys.iter().flatten().any(|used| used == key));
            }
        }
        keys.into_iter().flatten().collect()
    }
}

fn keys_of(name: &str) -> impl Iterator<Item = String> {
    std::iter::once(name.to_owned())
        .chain((2_usize..).map(move |number| format!("{name}#{number}")))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_keeps_its_key_in_any_order_and_an_edited_one_takes_the_key_that_is_left() {
        let saved =
            br#"{"version": 1, "cursors": {}, "arguments": {"a": "x", "a#2": "y", "b": "x"}}"#;
        let contents = parse(saved).unwrap();
        assert_eq!(contents.keys(&[("a", "y"), ("a", "x")]), ["a#2", "a"]);
        assert_eq!(
            contents.keys(&[("a", "edited"), ("a", "x"), ("a", "added"), ("c", "x")]),
            ["a#2", "a", "a#3", "c"]
        );
    }
}
