//! Running a command for its stdout.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use mcp_events_util::mask::Mask;
use mcp_events_util::program::{self, Program};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::Child;
use tokio::time::timeout;

use super::{MAX_ANSWER, MAX_QUOTE, too_large};

/// How long to keep reading stderr after the command has exited. A process that the command left running may hold
/// stderr open for ever.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// Runs the command and returns its stdout. Dropping the future ends the command.
pub(super) async fn run(
    program: &Program,
    limit: Duration,
    mask: &Mask,
) -> Result<Vec<u8>, String> {
    let name = program.name();
    let running = program.start(Stdio::null()).await;
    let mut running = running.map_err(|error| format!("{name} cannot be started: {error}"))?;
    let mut last_words = String::new();
    let cause = match timeout(limit, finish(&mut running.child, &mut last_words)).await {
        Ok(Ok((status, stdout))) => {
            running.release().await;
            if status.success() {
                return Ok(stdout);
            }
            format!("{name} ended with {status}")
        }
        Ok(Err(cause)) => {
            running.end().await;
            cause
        }
        Err(_) => {
            running.end().await;
            format!("{name} did not finish within {limit:?}, and was cut off; see poll.timeout")
        }
    };
    Err(if last_words.is_empty() {
        cause
    } else {
        let last_words = mask.start_of(&last_words, MAX_QUOTE);
        format!("{cause}; it last said: {last_words}")
    })
}

async fn finish(
    child: &mut Child,
    last_words: &mut String,
) -> Result<(ExitStatus, Vec<u8>), String> {
    let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
        unreachable!("both are piped");
    };
    let read_stdout = async {
        let mut bytes = Vec::new();
        let read = stdout
            .take(MAX_ANSWER as u64 + 1)
            .read_to_end(&mut bytes)
            .await;
        match read.map_err(|error| error.to_string())? {
            ..=MAX_ANSWER => Ok(bytes),
            _ => Err(too_large(MAX_ANSWER)),
        }
    };
    let exit = async {
        let stdout = read_stdout.await?;
        Ok((
            child.wait().await.map_err(|error| error.to_string())?,
            stdout,
        ))
    };
    let read_stderr = async {
        let mut stderr = BufReader::new(stderr);
        while let Some(line) = program::read_log_line(&mut stderr).await {
            if !line.is_empty() {
                *last_words = line;
            }
        }
    };
    tokio::pin!(exit, read_stderr);
    tokio::select! {
        () = &mut read_stderr => exit.await,
        outcome = &mut exit => {
            timeout(LAST_WORDS, read_stderr).await.unwrap_or_default();
            outcome
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[tokio::test]
    async fn a_secret_at_the_end_of_the_quoted_last_words_is_masked() {
        let script = format!("echo {}swordfish >&2; exit 1", "x".repeat(MAX_QUOTE - 5));
        let words = vec!["sh".into(), "-c".into(), script];
        let program = Program::new(words, ".".into(), Vec::new(), Vec::new());
        let mask = Mask::new(["swordfish".into()], []);
        let cause = run(&program, Duration::from_secs(30), &mask)
            .await
            .unwrap_err();
        assert!(cause.ends_with("x***"), "{cause}");
    }
}
