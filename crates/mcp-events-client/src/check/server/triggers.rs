//! The user's commands that make the server emit events, and the order in which they fire.

use std::cell::Cell;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::check::{Stop, Verdict};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A POSIX shell's codes for a command that it could not start.
const NOT_STARTED: [i32; 2] = [126, 127];

#[derive(Clone, Debug, clap::Args)]
pub struct TriggerFlags {
    /// A shell command that makes the server emit one new, matching event
    #[arg(long, value_name = "CMD")]
    trigger: Option<String>,
    /// A shell command that makes the server emit an event that the arguments do not match
    #[arg(long, value_name = "CMD")]
    trigger_unmatched: Option<String>,
    /// A shell command that asks the server for a matching event of over 256 KiB. It may exit with an error if the
    /// server refuses
    #[arg(long, value_name = "CMD")]
    trigger_oversized: Option<String>,
}

/// The events of a run, in the order that they are emitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cue {
    Unmatched,
    First,
    Second,
    Oversized,
    /// Emitted after the `expiry` check's subscription has expired.
    Late,
}

const CUES: [Cue; 5] = [
    Cue::Unmatched,
    Cue::First,
    Cue::Second,
    Cue::Oversized,
    Cue::Late,
];

pub(super) struct Triggers {
    flags: TriggerFlags,
    stages: [Stage; CUES.len()],
    /// The most matching events that the server can have emitted so far.
    pub(super) emitted: Cell<usize>,
}

#[derive(Default)]
struct Stage {
    is_wanted: Cell<bool>,
    /// Tracks the checks that are not yet ready for this stage's event.
    holders: TaskTracker,
    outcome: SetOnce<Verdict<()>>,
}

impl Triggers {
    pub(super) fn new(flags: TriggerFlags) -> Self {
        Self {
            flags,
            stages: Default::default(),
            emitted: Cell::new(0),
        }
    }

    /// Returns the user's command for a cue. If the user gave none, the error is a skip that names the missing flag.
    pub(super) fn command(&self, cue: Cue) -> Verdict<&str> {
        let (command, flag) = match cue {
            Cue::Unmatched => (&self.flags.trigger_unmatched, "--trigger-unmatched"),
            Cue::Oversized => (&self.flags.trigger_oversized, "--trigger-oversized"),
            Cue::First | Cue::Second | Cue::Late => (&self.flags.trigger, "--trigger"),
        };
        command
            .as_deref()
            .ok_or_else(|| Stop::Skip(format!("needs {flag}")))
    }

    /// Asks for the cue's trigger to run, but holds it back until the returned token is dropped.
    pub(super) fn hold(&self, cue: Cue) -> TaskTrackerToken {
        let stage = &self.stages[cue as usize];
        stage.is_wanted.set(true);
        stage.holders.token()
    }

    pub(super) async fn fired(&self, cue: Cue) -> Verdict<()> {
        self.stages[cue as usize].outcome.wait().await.clone()
    }

    pub(super) async fn all_fired(&self) -> Verdict<()> {
        for cue in CUES {
            self.fired(cue).await?;
        }
        Ok(())
    }

    pub(super) async fn conduct(&self) {
        for (cue, stage) in CUES.into_iter().zip(&self.stages) {
            stage.holders.close();
            stage.holders.wait().await;
            let outcome = if stage.is_wanted.get() {
                self.fire(cue).await
            } else {
                Ok(())
            };
            drop(stage.outcome.set(outcome));
        }
    }

    async fn fire(&self, cue: Cue) -> Verdict<()> {
        let (shell, flag) = if cfg!(windows) {
            ("cmd", "/C")
        } else {
            ("sh", "-c")
        };
        let mut command = Command::new(shell);
        command
            .args([flag, self.command(cue)?])
            .stdin(Stdio::null())
            .kill_on_drop(true);
        // The report does not show the command, which may contain a token that we do not know to mask.
        let sent = format!("the trigger for the {cue:?} event").to_lowercase();
        let before = self
            .emitted
            .replace(self.emitted.get() + usize::from(cue != Cue::Unmatched));
        let output = match timeout(TIMEOUT, command.output()).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => {
                return Err(Stop::unanswered(
                    sent,
                    format!("cannot run {shell}: {error}"),
                ));
            }
            Err(_) => {
                return Err(Stop::unanswered(
                    sent,
                    format!("the command did not end within {TIMEOUT:?}"),
                ));
            }
        };
        if output.status.success() {
            return Ok(());
        }
        self.emitted.set(before);
        // The oversized trigger may fail, as long as it started: the server is supposed to refuse that event.
        if cue == Cue::Oversized
            && output
                .status
                .code()
                .is_some_and(|code| !NOT_STARTED.contains(&code))
        {
            return Ok(());
        }
        let received =
            String::from_utf8_lossy([output.stderr, output.stdout].concat().trim_ascii())
                .into_owned();
        Err(Stop::Fail {
            problem: format!("{sent} ended with {}", output.status),
            sent,
            received,
            remedy: None,
        })
    }
}
