//! The senders to compare with, each in a process of its own as the server is: the [bare sender](crate::bare),
//! and the official TypeScript SDK.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::receiver::Receiver;
use crate::server::cpu;
use crate::{SECRET, bare, data};

/// How a sender did in one round.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    /// Deliveries a second.
    pub(crate) rate: f64,
    /// Microseconds of the sender's CPU time for each delivery.
    pub(crate) cpu: f64,
}

impl Round {
    pub(crate) fn new(rate: f64, cpu_seconds: f64, deliveries: usize) -> Self {
        Self {
            rate,
            cpu: cpu_seconds * 1e6 / deliveries as f64,
        }
    }
}

/// `protocol` is an ALPN name.
pub(crate) async fn bare(
    receiver: &Receiver,
    path: &str,
    protocol: &str,
    in_flight: usize,
    count: usize,
) -> Round {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        bare::ROLE,
        &format!("{}{path}", receiver.origin),
        protocol,
        &in_flight.to_string(),
        &count.to_string(),
    ]);
    round(receiver, command, count).await.unwrap()
}

/// `None` if Node 22 or the interop packages are missing.
pub(crate) async fn typescript(
    receiver: &Receiver,
    subscriptions: usize,
    events: usize,
) -> Option<Round> {
    let mut command = Command::new("node");
    command
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../interop/typescript/sdk-sender.ts"));
    command.args([
        &format!("{}/ok", receiver.origin),
        SECRET,
        &subscriptions.to_string(),
        &events.to_string(),
        &data("t"),
    ]);
    round(receiver, command, subscriptions * events).await
}

/// A sender prints a line when it is ready, and starts when it reads one.
async fn round(receiver: &Receiver, mut command: Command, count: usize) -> Option<Round> {
    command
        .env("NODE_EXTRA_CA_CERTS", &receiver.certificate)
        .env("RECEIVER_CERTIFICATE", &receiver.certificate);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    BufReader::new(child.stdout.take()?)
        .lines()
        .next_line()
        .await
        .ok()??;
    let mut stdin = child.stdin.take()?;
    let before = cpu(&child);
    let start = async { stdin.write_all(b"\n").await.unwrap() };
    let rate = receiver.rate(count, start).await;
    Some(Round::new(rate, cpu(&child) - before, count))
}
