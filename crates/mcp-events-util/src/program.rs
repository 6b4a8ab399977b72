//! Runs another program so that the program and its children end when this process does, even if this
//! process is killed.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// The script of the guard, a shell that ends the program and all that it started when the guard's stdin closes.
#[cfg(unix)]
const GUARD: &str = include_str!("guard.sh");
/// How long to wait for a program to end: a little more than the guard's two seconds between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);

/// How many bytes are kept from the end of a line that is too long, in addition to its start.
const ENDING: usize = 64;
/// The longest line of output that may be quoted. This is far more than is shown, because the mask must search the
/// whole line for secrets.
const MAX_LOG_LINE: usize = 64 << 10;

/// A program that the config names. It has no `Debug`, because its arguments and variables may be secret.
#[derive(Clone)]
pub struct Program {
    /// The program, and then its arguments.
    words: Vec<String>,
    directory: PathBuf,
    /// The environment variables of this process that the program does not inherit.
    withheld: Vec<String>,
    given: Vec<(String, String)>,
}

impl Program {
    pub fn new(
        words: Vec<String>,
        directory: PathBuf,
        withheld: Vec<String>,
        given: Vec<(String, String)>,
    ) -> Self {
        Self {
            words,
            directory,
            withheld,
            given,
        }
    }

    pub fn name(&self) -> &str {
        &self.words[0]
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Returns the values of the variables that the config gives the program.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        self.given.iter().map(|(_, value)| value.clone())
    }

    /// Starts the program, with its stdout and stderr piped.
    pub async fn start(&self, stdin: Stdio) -> io::Result<Running> {
        let mut command = Command::new(locate(self.name(), &self.directory));
        command.args(&self.words[1..]).current_dir(&self.directory);
        for name in &self.withheld {
            command.env_remove(name);
        }
        command.envs(self.given.iter().cloned());
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Running::start(command).await
    }
}

/// Whether a program of this name could be started in that folder, with those variables.
pub fn exists(name: &str, directory: &Path, given: &[(String, String)]) -> bool {
    if name.contains('/') {
        return is_executable(&locate(name, directory));
    }
    let own_path = given
        .iter()
        .find(|(name, _)| name == "PATH")
        .map(|(_, path)| OsString::from(path));
    let path = own_path
        .or(std::env::var_os("PATH"))
        .unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&path).any(|folder| is_executable(&directory.join(folder).join(name)))
}

fn locate(name: &str, directory: &Path) -> PathBuf {
    if name.contains('/') {
        directory.join(name)
    } else {
        name.into()
    }
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_executable(path: &Path) -> bool {
    path.is_file() || path.with_extension("exe").is_file()
}

/// A running program. Dropping this ends the program and all that it has started: SIGTERM, and SIGKILL
/// two seconds later.
pub struct Running {
    pub child: Child,
    /// The shell that runs `GUARD`, or `None` where there is no `sh`. Without a guard, only the program itself is
    /// ended, and only if this process lives to do it.
    guard: Option<Child>,
}

impl Running {
    pub async fn start(mut command: Command) -> io::Result<Self> {
        let mut guard = guard(&mut command).await;
        let child = command.kill_on_drop(guard.is_none()).spawn()?;
        let stdin = guard.as_mut().and_then(|guard| guard.stdin.as_mut());
        if let Some((stdin, id)) = stdin.zip(child.id()) {
            let line = format!("{id}\n");
            stdin.write_all(line.as_bytes()).await.unwrap_or_default();
        }
        Ok(Self { child, guard })
    }

    /// Ends the program, and waits until it has exited.
    pub async fn end(mut self) {
        let is_guarded = self.guard.take().is_some();
        if !is_guarded
            || tokio::time::timeout(GRACE, self.child.wait())
                .await
                .is_err()
        {
            self.child.kill().await.unwrap_or_default();
        }
    }

    /// Like [`end`](Self::end), but also waits out the two seconds in which what the program started may still run.
    pub async fn end_and_wait_for_descendants(mut self) {
        if let Some(guard) = &mut self.guard {
            // Waiting for a child closes its stdin.
            drop(tokio::time::timeout(GRACE, guard.wait()).await);
        }
        self.end().await;
    }

    /// Dismisses the guard of a program that has exited. Any processes that the program left in the
    /// background keep running.
    pub async fn release(self) {
        if let Some(mut stdin) = self.guard.and_then(|guard| guard.stdin) {
            stdin.write_all(b"\n").await.unwrap_or_default();
        }
    }
}

/// Starts a guard, waits until it is ready, and has the command join its group.
#[cfg(unix)]
async fn guard(command: &mut Command) -> Option<Child> {
    let mut guard = Command::new("/bin/sh");
    guard
        .args(["-c", GUARD])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .process_group(0);
    guard
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut guard = guard.spawn().ok()?;
    guard.stdout.take()?.read_u8().await.ok()?;
    command.process_group(guard.id()?.try_into().ok()?);
    Some(guard)
}

#[cfg(not(unix))]
async fn guard(_: &mut Command) -> Option<Child> {
    None
}

/// A line of this many bytes is taken to have no end.
const ENDLESS: usize = 128 << 20;

/// A line of a program's output.
pub struct Line {
    pub text: String,
    /// Whether it was longer than the limit, so that its middle is missing.
    pub is_cut: bool,
    /// Whether it went on for so long that the rest was not read.
    pub is_endless: bool,
}

/// Reads a line to be masked and quoted. A line that is too long is replaced by a notice, because the mask would miss a
/// secret that was cut in two.
pub async fn read_log_line(output: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let line = read_line(output, MAX_LOG_LINE).await?;
    if line.is_cut {
        return Some(format!(
            "(a line of over {} KiB, which is left out)",
            MAX_LOG_LINE >> 10
        ));
    }
    Some(line.text)
}

/// Reads a line, cutting out its middle if it is over `limit` bytes. Returns `None` at the end of the output.
pub async fn read_line(output: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Line> {
    let mut read = async |limit: usize| {
        let mut bytes = Vec::new();
        let count = (&mut *output)
            .take(limit as u64)
            .read_until(b'\n', &mut bytes)
            .await
            .ok()?;
        (count > 0).then_some(bytes)
    };
    let mut bytes = read(limit).await?;
    let is_cut = bytes.len() == limit && !bytes.ends_with(b"\n");
    let mut length = bytes.len();
    while is_cut && !bytes.ends_with(b"\n") && length < ENDLESS {
        let Some(rest) = read(64 << 10).await else {
            break;
        };
        length += rest.len();
        bytes.extend(rest);
        bytes.drain(limit..limit.max(bytes.len().saturating_sub(ENDING)));
    }
    Some(Line {
        text: String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned(),
        is_cut,
        is_endless: length >= ENDLESS,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_for_the_log_is_whole_or_left_out() {
        let long = "x".repeat(MAX_LOG_LINE - 5);
        let output = format!("{long}swordfish\n{long}\n");
        let mut output = output.as_bytes();
        let first = read_log_line(&mut output).await.unwrap();
        assert_eq!(first, "(a line of over 64 KiB, which is left out)");
        assert_eq!(read_log_line(&mut output).await, Some(long));
    }
}
