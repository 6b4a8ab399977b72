//! The file of events that were set aside, `<state>.failed`. Each line is an event as the command got it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use mcp_events_util::exit::{Failure, Result};

/// The file's path, or `None` if the user has no state folder.
pub struct DeadLetters(Option<PathBuf>);

impl DeadLetters {
    pub fn beside(state_file: Option<&Path>) -> Self {
        Self(state_file.map(|path| path.with_added_extension("failed")))
    }

    /// Adds a line durably, and returns the file's path. The file is opened anew each time, so the user may move it away
    /// while the watcher runs.
    pub(super) fn append(&self, line: &str) -> Result<&Path> {
        let Some(path) = &self.0 else {
            return Err(Failure::failed(
                "there is no file to set it aside in; give --state",
            ));
        };
        append(path, line).map_err(|error| {
            Failure::failed(format!("{} cannot be written: {error}", path.display()))
        })?;
        Ok(path)
    }
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.read(true).append(true).create(true).open(path)?;
    // A full disk or an editor may have left the last line without its end.
    let mut last = [b'\n'];
    if file.metadata()?.len() > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    let separator = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{separator}{line}").as_bytes())?;
    file.sync_data()?;
    if cfg!(unix) {
        let path = path.canonicalize()?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
    }
    Ok(())
}
