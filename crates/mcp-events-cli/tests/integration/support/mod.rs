//! What the tests share: a server process, a client, and a receiver with real TLS.

mod client;
mod database;
mod postgres;
mod proxy;
mod receiver;
mod server;

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufRead, AsyncWriteExt, Lines};
use tokio::process::Command;

pub(crate) use self::client::{Answer, Client};
pub(crate) use self::database::Database;
pub(crate) use self::postgres::Postgres;
pub(crate) use self::proxy::Proxy;
pub(crate) use self::receiver::{Receiver, Reply, Request};
pub(crate) use self::server::{ADMIN, ALICE, BOB, PUBLISHER, Server};

pub(crate) const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_mcp-events");
/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// Waits until `probe` finds something.
pub(crate) async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Lets a span of the server's own run out, such as a lifetime.
pub(crate) async fn outlast(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds + 5)).await;
}

/// The binary, to be run in `directory` with none of the caller's settings.
pub(crate) fn command(directory: &Path, arguments: &[&str]) -> Command {
    command_of(Path::new(BINARY), directory, arguments)
}

fn command_of(binary: &Path, directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command
        .args(arguments)
        .current_dir(directory)
        .env_clear()
        .env("XDG_STATE_HOME", state_home(directory))
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

/// Where a command that runs in `directory` keeps its default places, so that none is written to the real home folder.
pub(crate) fn state_home(directory: &Path) -> std::path::PathBuf {
    std::path::absolute(directory).unwrap().join("state-home")
}

/// A command that has finished.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) async fn run(mut command: Command, stdin: &[u8]) -> Finished {
    let mut child = command.spawn().unwrap();
    let (mut input, stdin) = (child.stdin.take().unwrap(), stdin.to_vec());
    tokio::spawn(async move { input.write_all(&stdin).await });
    let Output {
        status,
        stdout,
        stderr,
    } = tokio::time::timeout(2 * PATIENCE, child.wait_with_output())
        .await
        .unwrap()
        .unwrap();
    Finished {
        code: status.code(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

/// Reads a program's output as far as the first line that has this text.
pub(crate) async fn line_with(lines: &mut Lines<impl AsyncBufRead + Unpin>, text: &str) -> String {
    let search = async {
        while let Some(line) = lines.next_line().await.unwrap() {
            if line.contains(text) {
                return line;
            }
        }
        panic!("the output ended before {text:?}")
    };
    let found = tokio::time::timeout(PATIENCE, search).await;
    found.unwrap_or_else(|_| panic!("gave up waiting for {text:?}"))
}

/// Sends a signal, such as `TERM`, to a child of this test.
pub(crate) fn signal(child: &tokio::process::Child, name: &str) {
    let script = format!("kill -{name} {}", child.id().unwrap());
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &script])
            .status()
            .unwrap()
            .success()
    );
}

/// Waits until the process whose id is in this file has ended. One that nobody has reaped yet has ended too.
pub(crate) async fn ended(pid_file: &Path) {
    let pid = std::fs::read_to_string(pid_file).unwrap();
    let pid = pid.lines().next().unwrap();
    let stat = format!("/proc/{pid}/stat");
    let has_ended = || {
        let probe = std::process::Command::new("sh")
            .args(["-c", &format!("kill -0 {pid}")])
            .output();
        !probe.unwrap().status.success()
            || std::fs::read_to_string(&stat).is_ok_and(|it| it.contains(") Z "))
    };
    eventually("a process to end", async || has_ended().then_some(())).await;
}

/// Waits until a file has this text, and returns all of it.
pub(crate) async fn file_with(path: &Path, text: &str) -> String {
    let read = async || {
        std::fs::read_to_string(path)
            .ok()
            .filter(|it| it.contains(text))
    };
    eventually(&format!("{text:?} in {}", path.display()), read).await
}

pub(crate) fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .read_timeout(PATIENCE)
        .build()
        .unwrap()
}
