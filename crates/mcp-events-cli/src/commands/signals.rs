//! The signals that stop or reload a command. They are caught from the call of `Signals::catch` on.

use mcp_events_util::exit::{Failure, Result};
use tokio_util::sync::CancellationToken;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Stop,
    Reload,
}

/// Returns a token that a signal such as Ctrl-C cancels. The process does not exit, so the command can
/// unsubscribe first.
pub(super) fn stop_on_signal() -> Result<CancellationToken> {
    let (mut signals, stop) = (Signals::catch()?, CancellationToken::new());
    let stopper = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        stopper.cancel();
    });
    Ok(stop)
}

#[cfg(unix)]
pub(super) struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    pub(super) fn catch() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let catch = |kind| signal(kind).map_err(Failure::failed);
        // Catch SIGXFSZ, so that a limit on file size fails the write, as a full disk does, and does not
        // kill the process.
        drop(catch(SignalKind::from_raw(25))?);
        Ok(Self([
            catch(SignalKind::interrupt())?,
            catch(SignalKind::terminate())?,
            catch(SignalKind::hangup())?,
        ]))
    }

    /// Waits for the next signal. The future is safe to cancel.
    pub(super) async fn next(&mut self) -> Signal {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Signal::Stop,
            _ = terminate.recv() => Signal::Stop,
            _ = hangup.recv() => Signal::Reload,
        }
    }
}

#[cfg(windows)]
pub(super) struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub(super) fn catch() -> Result<Self> {
        tokio::signal::windows::ctrl_c()
            .map(Self)
            .map_err(Failure::failed)
    }

    /// Waits for Ctrl-C. The future is safe to cancel.
    pub(super) async fn next(&mut self) -> Signal {
        self.0.recv().await;
        Signal::Stop
    }
}
