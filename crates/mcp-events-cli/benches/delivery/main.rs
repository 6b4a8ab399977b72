//! The benchmark: the binary as its own process, with real TLS, fsync on and 1 KB events.
//!
//! `cargo bench --profile dist -- [--quick] [GROUP...]` prints a Markdown table. The groups are in [`GROUPS`].
//! `--quick` does a hundredth of the work, to show that the benchmark runs; its figures mean nothing.
//! `MCP_EVENTS` names another binary to measure, and `MCP_EVENTS_EARLIER` one to compare it with.

#![expect(
    clippy::unwrap_used,
    reason = "a benchmark that cannot run should say where it stopped"
)]

mod app;
mod bare;
mod baseline;
mod client;
mod connections;
mod distant;
mod earlier;
mod isolation;
mod neighbours;
mod polls;
mod postgres;
mod rates;
mod reading;
mod receiver;
mod report;
mod scale;
mod server;
mod sources;
mod stdio;
mod watches;
mod watching;

use std::time::Duration;

use crate::receiver::Receiver;
use crate::report::{Pair, Report};

const GROUPS: [&str; 14] = [
    "distant",
    "rates",
    "isolation",
    "neighbours",
    "reading",
    "sources",
    "connections",
    "stdio",
    "polls",
    "watches",
    "watching",
    "postgres",
    "scale",
    "earlier",
];
const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const ROUNDS: usize = 5;

/// The server's, so that the bare sender has it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Bench {
    receiver: Receiver,
    report: Report,
    quick: bool,
}

impl Bench {
    fn amount(&self, full: usize) -> usize {
        if self.quick {
            (full / 100).max(2)
        } else {
            full
        }
    }

    fn span(&self, full: Duration) -> Duration {
        if self.quick { full / 20 } else { full }
    }
}

#[tokio::main]
async fn main() {
    rlimit::increase_nofile_limit(1 << 20).unwrap();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    if has(bare::ROLE) {
        return bare::send(&arguments[1..]).await;
    }
    if has(stdio::ROLE) {
        return stdio::answer();
    }
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !has("--bench") {
        return;
    }
    let mut bench = Bench {
        receiver: Receiver::start().await,
        report: Report::begin(),
        quick: has("--quick"),
    };
    for group in GROUPS
        .into_iter()
        .filter(|group| has(group) || !GROUPS.into_iter().any(has))
    {
        match group {
            "distant" => distant::run(&mut bench).await,
            "rates" => rates::run(&mut bench).await,
            "isolation" => isolation::run(&mut bench).await,
            "neighbours" => neighbours::run(&mut bench, &arguments).await,
            "reading" => reading::run(&mut bench).await,
            "sources" => sources::run(&mut bench).await,
            "connections" => connections::run(&mut bench).await,
            "stdio" => stdio::run(&mut bench).await,
            "polls" => polls::run(&mut bench).await,
            "watches" => watches::run(&mut bench).await,
            "watching" => watching::run(&mut bench).await,
            "postgres" => postgres::run(&mut bench).await,
            "earlier" => earlier::run(&mut bench, &arguments).await,
            _ => scale::run(&mut bench).await,
        }
    }
    bench.report.finish();
}

/// The median of [`ROUNDS`] measurements.
async fn rounds(mut measure: impl AsyncFnMut() -> f64) -> f64 {
    let mut figures = Vec::new();
    for _ in 0..ROUNDS {
        figures.push(measure().await);
    }
    percentile(figures, 50)
}

/// A rate and a baseline that is measured just before it in each round, since a machine's speed drifts.
/// The round with the median ratio stands for all.
async fn beside(
    mut baseline: impl AsyncFnMut() -> f64,
    mut measure: impl AsyncFnMut() -> f64,
) -> Pair {
    let mut pairs = Vec::new();
    for _ in 0..ROUNDS {
        pairs.push(Pair {
            baseline: baseline().await,
            rate: measure().await,
        });
    }
    Pair::median(pairs)
}

fn percentile(mut figures: Vec<f64>, percent: usize) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) * percent / 100]
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// The data of one event: 1,024 bytes for a short topic.
fn data(topic: &str) -> String {
    format!(r#"{{"topic":"{topic}","text":"{}"}}"#, "x".repeat(1001))
}
