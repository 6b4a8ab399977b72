//! The two handlers for the `watch` command: [`print()`] prints events, and [`run`] passes them to a shell command.

use std::io::ErrorKind;
use std::num::NonZeroU32;
use std::process::Stdio;
use std::time::Duration;

use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::json::Members;
use mcp_events_util::program::Running;
use mcp_events_util::terminal::plain;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::DeadLetters;
use super::inbox::{Inbox, News, Queued, lines};
use super::retries::{Next, Retries, Verdict};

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
    /// How long one run may take.
    pub timeout: Duration,
    /// How often an event may fail alone before it is set aside.
    pub max_attempts: NonZeroU32,
    pub dead_letters: DeadLetters,
    /// Whether to exit with a failure, and not to wait, when the command seems to be down.
    pub once: bool,
}

/// How a run ended.
enum Outcome {
    Succeeded,
    /// The text follows "the command", as in "failed with exit status: 1".
    Failed(String),
    /// The watcher was told to stop.
    Stopped,
}

/// Prints events to stdout as JSON Lines, until the watch ends or the reader closes stdout.
pub async fn print(mut inbox: Inbox, stop: &CancellationToken) -> Result {
    let mut stdout = tokio::io::stdout();
    loop {
        let batch = inbox.next().await?;
        let text = lines(&batch);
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
            Ok(()) if !batch.is_empty() => {}
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(Failure::failed(format!("cannot print events: {error}")));
            }
            _ => return Ok(()),
        }
        inbox.done(&batch)?;
    }
}

/// Runs the script for each batch of events, which it gets on stdin. `retries.rs` decides what follows a failure.
///
/// `stop` terminates a script that is running. If the watch ends for any other reason, that script is left to finish.
pub async fn run(mut inbox: Inbox, script: &Script, stop: &CancellationToken) -> Result {
    let mut retries = Retries::new(script.max_attempts, Instant::now());
    while let Some(index) = next_batch(&mut inbox, &mut retries, script.once).await? {
        let batch = retries.events(index);
        let events = batch.len();
        tracing::info!(events, "running the command");
        let cause = match run_once(script, lines(batch), stop).await {
            Outcome::Succeeded => {
                inbox.done(&retries.succeeded(index, Instant::now()))?;
                continue;
            }
            Outcome::Failed(cause) => cause,
            Outcome::Stopped => return Ok(()),
        };
        match retries.failed(index, Instant::now()) {
            Verdict::Split(pause) => tracing::warn!(
                events,
                "the command {cause}; its events wait, and it runs again {} with fewer at a time",
                when(pause)
            ),
            Verdict::Retry(pause) => tracing::warn!(
                events,
                "the command {cause}; its events wait, and it runs again {}",
                when(pause)
            ),
            Verdict::SetAside => {
                if set_aside(&retries.events(index)[0], &cause, &script.dead_letters) {
                    inbox.done(&retries.remove(index))?;
                }
            }
        }
    }
    Ok(())
}

fn when(pause: Duration) -> String {
    if pause.is_zero() {
        "at once".into()
    } else {
        format!("in {pause:.0?}")
    }
}

/// Waits until a batch is due, and returns its index in `retries`. Returns `None` when the watch is over.
async fn next_batch(
    inbox: &mut Inbox,
    retries: &mut Retries<Queued>,
    once: bool,
) -> Result<Option<usize>> {
    let ended = inbox.ended.clone();
    loop {
        let has_new = inbox.has_batch()?;
        let is_exhausted = inbox.is_exhausted();
        if ended.is_cancelled() {
            if !retries.is_empty() || !inbox.take()?.is_empty() {
                tracing::warn!(
                    "some events have not been handled; they come again if the watch keeps its place"
                );
            }
            return Ok(None);
        }
        if once && retries.is_stuck(is_exhausted) {
            return Err(Failure::failed(
                "the command keeps failing, so its events are left for the next time",
            ));
        }
        match retries.next(has_new, Instant::now()) {
            Next::Retry(index) => return Ok(Some(index)),
            Next::New => {
                let (events, gaps): (Vec<_>, Vec<_>) = inbox
                    .take()?
                    .into_iter()
                    .partition(|it| matches!(it.news, News::Event(_)));
                inbox.done(&gaps)?;
                if !events.is_empty() {
                    return Ok(Some(retries.add(events)));
                }
            }
            Next::Wait(None) if is_exhausted => return Ok(None),
            Next::Wait(until) => tokio::select! {
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
                waited = inbox.wait(), if !has_new && !is_exhausted => waited?,
                () = ended.cancelled() => {}
            },
        }
    }
}

/// Writes an event to the dead letters. Returns false if that fails, in which case the event must go on waiting.
fn set_aside(event: &Queued, cause: &str, dead_letters: &DeadLetters) -> bool {
    let line = lines(std::slice::from_ref(event));
    let id = Members::parse(&line).and_then(|event| event.get::<String>("eventId"));
    let which = plain(&format!("{} {:?}", event.name, id.unwrap_or_default()));
    match dead_letters.append(&line) {
        Ok(path) => {
            tracing::warn!(
                "the command {cause}; the event {which} is set aside in {}",
                path.display()
            );
            true
        }
        Err(failure) => {
            tracing::error!(
                "the command {cause}; the event {which} goes on waiting, because {failure}"
            );
            false
        }
    }
}

/// Runs the script once, with `input` on stdin. Unless it succeeds, all that it has started is ended with it.
async fn run_once(script: &Script, input: String, stop: &CancellationToken) -> Outcome {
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
    let mut running = match Running::start(command).await {
        Ok(running) => running,
        Err(error) => return Outcome::Failed(format!("failed to start: {error}")),
    };
    let stdin = running.child.stdin.take();
    // Write errors are ignored: the command need not read its input, and only its exit status counts.
    let feed = async {
        if let Some(mut stdin) = stdin {
            stdin.write_all(input.as_bytes()).await.unwrap_or_default();
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        status = running.child.wait() => match status {
            Ok(status) if status.success() => Outcome::Succeeded,
            Ok(status) => Outcome::Failed(format!("failed with {status}")),
            Err(error) => Outcome::Failed(format!("failed: {error}")),
        },
        () = stop.cancelled() => Outcome::Stopped,
        () = sleep(script.timeout) => {
            // Nothing of this run may overlap the next.
            running.end_and_wait_for_descendants().await;
            return Outcome::Failed(format!("did not finish within {:?} (see --timeout), and was ended", script.timeout));
        }
        outcome = feed => outcome,
    };
    match outcome {
        Outcome::Succeeded => running.release().await,
        Outcome::Failed(_) | Outcome::Stopped => running.end().await,
    }
    outcome
}
