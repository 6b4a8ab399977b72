//! Opens the SQLite file: takes its lock, runs the migrations, and loads or creates the key.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::log;
use super::migrations::{APPLICATION_ID, VERSION, migrate};
use crate::store::epochs::Epochs;
use crate::store::{GivenKeys, KeyRecords, Keyring, MasterKey, OpenError};
use crate::time::WallTime;

pub(crate) struct Opened {
    pub(super) path: PathBuf,
    pub(crate) writer: Connection,
    pub(crate) ring: Keyring,
    pub(super) epochs: Epochs,
    /// The lock file. The operating system releases the lock when the process dies, however it dies.
    pub(super) lock: File,
}

pub(crate) fn open(path: &Path, keys: GivenKeys) -> Result<Opened, OpenError> {
    let existed = path.exists();
    let path = create(path).map_err(|error| unavailable(path, error))?;
    let lock = private_file(&beside(&path, "lock")).map_err(|error| unavailable(&path, error))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(OpenError::InUse(path)),
        Err(TryLockError::Error(error)) => return Err(unavailable(&path, error)),
    }

    let key_path = beside(&path, "key");
    let mut writer = Connection::open(&path)?;
    let version = version(&writer)?;
    // The key file is written after the schema, so a key file proves that this database once held a store.
    if version == 0 && existed && key_path.exists() {
        return Err(OpenError::Damaged(
            "it is empty, though it has a key file".into(),
        ));
    }
    check_integrity(&writer, &path)?;
    let records = key_records(&writer, version)?;
    let ring = match keys
        .own
        .map_or_else(|| read_key(&key_path), |key| Ok(Some(key)))?
    {
        Some(own) => Some(Keyring::open(own, keys.previous, &records)?),
        None if records.in_force.is_some() => return Err(OpenError::MissingKey(key_path)),
        None => None,
    };

    // FULL syncs the WAL at every commit. macOS reaches the disk itself only with fullfsync.
    writer.execute_batch(
        "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST;",
    )?;
    migrate(&mut writer, version)?;
    let ring = match ring {
        Some(ring) => ring,
        None => Keyring {
            own: write_key(&key_path).map_err(|error| unavailable(&key_path, error))?,
            earlier: Vec::new(),
        },
    };
    let epochs = begin_epoch(&mut writer, &ring)?;
    Ok(Opened {
        path,
        writer,
        ring,
        epochs,
        lock,
    })
}

pub(super) fn reader(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )
}

/// Creates the file if it is missing, and returns its canonical path, so that two names for one file share one lock.
fn create(path: &Path) -> io::Result<PathBuf> {
    // An existing file is not opened here, because closing any handle to it drops this process's POSIX locks on it.
    if !path.exists() {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        private_file(path)?;
    }
    path.canonicalize()
}

fn version(connection: &Connection) -> Result<usize, OpenError> {
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i64>(0));
    let is_blank = number("SELECT count(*) FROM sqlite_schema")? == 0;
    if !is_blank && number("PRAGMA application_id")? != i64::from(APPLICATION_ID) {
        return Err(OpenError::Damaged(
            "it is another program's database".into(),
        ));
    }
    match usize::try_from(number("PRAGMA user_version")?).unwrap_or(usize::MAX) {
        found if found > VERSION => Err(OpenError::Newer {
            found,
            known: VERSION,
        }),
        found => Ok(found),
    }
}

/// Runs SQLite's quick check, unless the file is so large that reading it whole would take too long. The subscriptions
/// of a large file are still all read at the start.
fn check_integrity(connection: &Connection, path: &Path) -> Result<(), OpenError> {
    const MAX_CHECKED: u64 = 256 << 20;
    if fs::metadata(path).is_ok_and(|file| file.len() > MAX_CHECKED) {
        return Ok(());
    }
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
        verdict if verdict == "ok" => Ok(()),
        fault => Err(OpenError::Damaged(fault.replace('\n', " "))),
    }
}

fn key_records(connection: &Connection, version: usize) -> rusqlite::Result<KeyRecords> {
    let mut records = KeyRecords::default();
    if version >= 1 {
        records.in_force =
            connection.query_row("SELECT key_fingerprint FROM store", [], |row| row.get(0))?;
    }
    if version >= 3 {
        let mut select = connection.prepare("SELECT fingerprint, earlier FROM keyrings")?;
        let rows = select.query_map([], |row| row.try_into())?;
        records.keyrings = rows.collect::<rusqlite::Result<_>>()?;
    }
    Ok(records)
}

/// Ends the previous epoch and begins a new one. The same transaction records the keyring's own key as
/// the key in force.
fn begin_epoch(connection: &mut Connection, ring: &Keyring) -> rusqlite::Result<Epochs> {
    let (transaction, fingerprint) = (connection.transaction()?, ring.own.fingerprint());
    transaction.execute("UPDATE store SET key_fingerprint = ?", [&fingerprint])?;
    transaction.execute(
        "DELETE FROM keyrings WHERE fingerprint <> ?",
        [&fingerprint],
    )?;
    if let Some(earlier) = ring.sealed() {
        let keep = "INSERT OR IGNORE INTO keyrings (fingerprint, earlier) VALUES (?, ?)";
        transaction.execute(keep, [fingerprint, earlier])?;
    }
    // An erasure that was interrupted may have left rows of zeros.
    transaction.execute("DELETE FROM zeros", [])?;
    let (head, now) = (log::head(&transaction)?, WallTime::now());
    transaction.execute(
        "UPDATE epochs SET last_position = ?, ended_at = ? WHERE last_position IS NULL",
        (head, now),
    )?;
    transaction.execute(
        "DELETE FROM epochs WHERE last_position < (SELECT trimmed FROM store)",
        [],
    )?;
    let ended: Vec<_> = transaction
        .prepare("SELECT id, last_position, ended_at FROM epochs")?
        .query_map([], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?;
    let current = Epochs::new_id(now);
    transaction.execute("INSERT INTO epochs (id) VALUES (?)", [current])?;
    transaction.commit()?;
    Ok(Epochs::new(current, ended))
}

fn read_key(path: &Path) -> Result<Option<MasterKey>, OpenError> {
    match fs::read_to_string(path) {
        Ok(text) => text
            .parse()
            .map(Some)
            .map_err(|_| unavailable(path, "it holds no key; restore it from a backup")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unavailable(path, error)),
    }
}

/// Generates a key and writes its file. The file is complete and on the disk before the store depends on the key.
fn write_key(path: &Path) -> io::Result<MasterKey> {
    let key = MasterKey::generate();
    let draft = beside(path, "new");
    let mut file = private_file(&draft)?;
    writeln!(file, "{}", key.expose())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    sync_directory_of(path)?;
    Ok(key)
}

/// Makes a rename durable. Only Unix can open a directory.
pub(super) fn sync_directory_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(path.parent().unwrap_or(path))?.sync_all()
    } else {
        Ok(())
    }
}

pub(super) fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

fn beside(path: &Path, extension: &str) -> PathBuf {
    path.with_added_extension(extension)
}

fn unavailable(path: &Path, cause: impl std::fmt::Display) -> OpenError {
    OpenError::Unavailable(format!("{}: {cause}", path.display()))
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
