//! The two handlers for the `watch` command: [`print()`] prints events, and [`run`] passes them to a shell command.

use std::io::ErrorKind;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use mcp_events_util::backoff::Backoff;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::program::Running;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::inbox::{Inbox, lines};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause before a failed command runs again. It is long because each run may be a paid call to a model.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How long to keep trying to print after Ctrl-C, if the reader of stdout has stopped reading.
const FAREWELL: Duration = Duration::from_secs(1);
/// Shell code that runs before the user's command. The command is in a background process group, so prompting on the
/// terminal would suspend it for ever. With these signals ignored, the prompt fails instead.
const PRELUDE: &str = if cfg!(unix) {
    "trap '' TTIN TTOU; "
} else {
    ""
};

pub struct Script {
    pub text: String,
    /// Environment variables to hide from the command, since an event's text could talk an agent into revealing them.
    pub withheld: Vec<String>,
}

/// Prints events to stdout as JSON Lines, until the watch ends or the reader closes stdout.
pub async fn print(mut inbox: Inbox, stop: &CancellationToken) -> Result {
    let mut stdout = tokio::io::stdout();
    loop {
        let batch = inbox.next().await?;
        let (count, text) = (batch.len(), lines(batch));
        let write = async {
            stdout.write_all(text.as_bytes()).await?;
            stdout.flush().await
        };
        let given_up = async {
            stop.cancelled().await;
            sleep(FAREWELL).await;
        };
        let written = tokio::select! {
            written = write => written,
            () = given_up => return Ok(()),
        };
        match written {
            Ok(()) if count > 0 => {}
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(Failure::failed(format!("cannot print events: {error}")));
            }
            _ => return Ok(()),
        }
        inbox.done(count)?;
    }
}

/// Runs the script for each batch of events, which it gets on stdin. If the script fails, it runs again after a pause.
///
/// `stop` terminates a script that is running. If the watch ends for any other reason, that script is left to finish.
pub async fn run(mut inbox: Inbox, script: &Script, stop: &CancellationToken) -> Result {
    let ended = inbox.ended.clone();
    let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
    loop {
        let batch = inbox.next().await?;
        let (count, input) = (batch.len(), lines(batch));
        if ended.is_cancelled() {
            if !input.is_empty() {
                tracing::warn!(
                    "some events have not been handled; only with --state do they come again"
                );
            }
            return Ok(());
        }
        if input.is_empty() {
            inbox.done(count)?;
            continue;
        }
        let events = input.lines().count();
        tracing::info!(events, "running the command");
        let cause = match run_once(script, input, stop).await {
            Ok(Some(status)) if status.success() => {
                backoff.reset();
                inbox.done(count)?;
                continue;
            }
            Ok(Some(status)) => format!("failed with {status}"),
            Ok(None) => return Ok(()),
            Err(error) => format!("failed to start: {error}"),
        };
        let pause = backoff.next_pause();
        tracing::warn!(
            events,
            failures = backoff.failures(),
            "the command {cause}; its events wait, and it runs again in {pause:?}"
        );
        ended.run_until_cancelled(sleep(pause)).await;
    }
}

/// Runs the script once, with `input` on stdin. Returns its exit status, or `None` if `stop` terminated it.
async fn run_once(
    script: &Script,
    input: String,
    stop: &CancellationToken,
) -> std::io::Result<Option<ExitStatus>> {
    let (shell, flag) = if cfg!(windows) {
        ("cmd", "/C")
    } else {
        ("/bin/sh", "-c")
    };
    let mut command = Command::new(shell);
    command
        .args([flag, &format!("{PRELUDE}{}", script.text)])
        .stdin(Stdio::piped());
    for name in &script.withheld {
        command.env_remove(name);
    }
    let mut running = Running::start(command).await?;
    let stdin = running.child.stdin.take();
    // Write errors are ignored: the command need not read its input, and only its exit status counts.
    let feed = async {
        if let Some(mut stdin) = stdin {
            stdin.write_all(input.as_bytes()).await.unwrap_or_default();
        }
        std::future::pending().await
    };
    let status = tokio::select! {
        biased;
        status = running.child.wait() => Some(status?),
        () = stop.cancelled() => None,
        () = feed => None,
    };
    match status {
        Some(_) => running.release().await,
        None => running.end().await,
    }
    Ok(status)
}
