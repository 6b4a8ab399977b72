//! Runs a stdio MCP server as a child process. This process is its only client, and restarts it when it dies or
//! stops answering.

mod link;

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcp_events_util::backoff::Backoff;
use mcp_events_util::mask::Mask;
use mcp_events_util::program::{self, Program};
use tokio::io::BufReader;
use tokio::process::ChildStderr;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[cfg(fuzzing)]
pub(crate) use self::link::id_in;
pub(crate) use self::link::{Call, Link, Reply};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A child that ran for this long was healthy, so the pause before its restart goes back to [`FIRST_PAUSE`].
const HEALTHY: Duration = Duration::from_secs(30);
/// How long the child has for its handshake. `npx` and `uvx` may have to download the program first.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a request waits for a child that is starting.
const PATIENCE: Duration = Duration::from_secs(10);
/// If the pause before a restart is longer than this, requests fail at once instead of waiting.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// How long to wait for a child to exit by itself once its stdin has closed, and for its last output to be read.
const FAREWELL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Child {
    state: watch::Receiver<State>,
    /// The values of the variables that the config gives the child. They must be masked, since its
    /// errors may quote them.
    pub(crate) secrets: Arc<[String]>,
}

#[derive(Clone)]
enum State {
    Starting,
    Up(Arc<Link>),
    /// The child is not running, for this reason.
    Down(String),
}

/// What ended one run of the child.
enum Outcome {
    /// The string completes a sentence about the child.
    HandshakeRefused(String),
    HandshakeTimedOut,
    ClosedStdout,
    /// The child is running, but is of no use. The text completes a sentence about it.
    Broken(&'static str),
    Exited,
    Stopped,
}

impl Child {
    /// Starts the child, and keeps it running until `stop` is cancelled. The child has exited once `tasks` are done.
    pub fn start(
        program: Program,
        call_timeout: Duration,
        stop: &CancellationToken,
        tasks: &TaskTracker,
    ) -> Self {
        let (state, receiver) = watch::channel(State::Starting);
        let secrets = program.secrets().collect();
        tasks.spawn(keep_running(program, call_timeout, state, stop.clone()));
        Self {
            state: receiver,
            secrets,
        }
    }

    /// Returns the link to the child, waiting up to `PATIENCE` if the child is starting. The error completes a sentence
    /// about the upstream. The future is safe to cancel.
    pub async fn link(&self) -> Result<Arc<Link>, String> {
        let mut state = self.state.clone();
        let settled = timeout(
            PATIENCE,
            state.wait_for(|it| !matches!(it, State::Starting)),
        );
        drop(settled.await);
        match &*self.state.borrow() {
            State::Up(link) => Ok(link.clone()),
            State::Down(cause) => Err(cause.clone()),
            State::Starting => Err("is still starting".into()),
        }
    }
}

async fn keep_running(
    program: Program,
    call_timeout: Duration,
    state: watch::Sender<State>,
    stop: CancellationToken,
) {
    let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
    loop {
        let began = Instant::now();
        let cause = run(&program, call_timeout, &state, &stop).await;
        if stop.is_cancelled() {
            state.send_replace(State::Down("has been stopped".into()));
            return;
        }
        if began.elapsed() >= HEALTHY {
            backoff.reset();
        }
        let pause = backoff.next_pause();
        tracing::warn!("the upstream {cause}; it is started again in {pause:?}");
        if pause > SHORT_PAUSE {
            state.send_replace(State::Down(cause));
        }
        if stop.run_until_cancelled(sleep(pause)).await.is_none() {
            return;
        }
    }
}

/// Runs the child once, and returns a description of how it ended.
async fn run(
    program: &Program,
    call_timeout: Duration,
    state: &watch::Sender<State>,
    stop: &CancellationToken,
) -> String {
    let name = program.name();
    let mut running = match program.start(Stdio::piped()).await {
        Ok(running) => running,
        Err(error) => return format!("{name} cannot be started: {error}"),
    };
    let child = &mut running.child;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped");
    };
    let mask = Mask::new(program.secrets(), []);
    let logger = tokio::spawn(log_lines(stderr, mask.clone()));
    let (link, exchange) = Link::over(stdin, stdout, mask, call_timeout);
    let greet = async {
        match timeout(HANDSHAKE_TIMEOUT, link.shake_hands()).await {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => return Outcome::HandshakeRefused(cause),
            Err(_) => return Outcome::HandshakeTimedOut,
        }
        tracing::info!("the upstream {name} has started");
        state.send_replace(State::Up(link.clone()));
        std::future::pending().await
    };
    // Watch for the exit as well as for the end of stdout, because the child's own children may keep the pipes open.
    let exit = async {
        drop(child.wait().await);
        sleep(FAREWELL).await;
    };
    let outcome = tokio::select! {
        outcome = greet => outcome,
        outcome = exchange => outcome,
        () = exit => Outcome::Exited,
        () = stop.cancelled() => Outcome::Stopped,
    };
    state.send_if_modified(|state| {
        let was_up = matches!(state, State::Up(_));
        if was_up {
            *state = State::Starting;
        }
        was_up
    });
    link.close();
    let status = timeout(FAREWELL, child.wait()).await;
    running.end().await;
    drop(timeout(FAREWELL, logger).await);
    let status = status.ok().and_then(Result::ok);
    format!("{name} {}", outcome.describe(status))
}

impl Outcome {
    /// Describes the end, as the rest of a sentence about the child. After a failed handshake the child exits because
    /// we close its stdin, so its exit status is left out.
    fn describe(self, status: Option<ExitStatus>) -> String {
        match (self, status) {
            (Self::HandshakeRefused(cause), _) => cause,
            (Self::HandshakeTimedOut, _) => {
                format!("did not answer initialize within {HANDSHAKE_TIMEOUT:?}")
            }
            (Self::Broken(cause), _) => cause.into(),
            (Self::Stopped, _) => "was stopped".into(),
            (Self::ClosedStdout | Self::Exited, Some(status)) => format!("ended with {status}"),
            (Self::ClosedStdout, None) => "closed its stdout".into(),
            (Self::Exited, None) => "exited".into(),
        }
    }
}

async fn log_lines(stderr: ChildStderr, mask: Mask) {
    let mut stderr = BufReader::new(stderr);
    while let Some(line) = program::read_log_line(&mut stderr).await {
        if !line.is_empty() {
            tracing::info!("upstream: {}", mask.clean(&line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handshake_that_timed_out_is_the_cause_though_the_child_then_exits_well() {
        let success = Some(ExitStatus::default());
        assert_eq!(
            Outcome::HandshakeTimedOut.describe(success),
            "did not answer initialize within 120s"
        );
        assert!(
            Outcome::ClosedStdout
                .describe(success)
                .starts_with("ended with")
        );
    }
}
