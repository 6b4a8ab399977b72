//! Each rate beside that of an earlier release, which `MCP_EVENTS_EARLIER` names.
//!
//! The two binaries take turns, since a machine's speed drifts by more than the loss that this looks for.

use std::path::{Path, PathBuf};

use crate::baseline::Round;
use crate::postgres::fresh_store;
use crate::rates::{self, BATCHES, SINGLY, deliver, store};
use crate::report::Target;
use crate::server::{Server, program};
use crate::sources::{self, take_in};
use crate::{Bench, ROUNDS};

#[derive(Clone, Copy)]
enum Load {
    FanOut(usize),
    Singles,
    SlowReceiver,
    StoredSingly,
    StoredInBatches,
    GitHub,
}

/// The word that selects a row alone, what the row says, and its load.
type Row = (&'static str, &'static str, Load);

const ON_SQLITE: [Row; 7] = [
    ("ten", "Each event to 10 subscriptions", Load::FanOut(10)),
    (
        "hundred",
        "Each event to 100 subscriptions",
        Load::FanOut(100),
    ),
    (
        "batches",
        "One subscription, batches of 100",
        Load::FanOut(1),
    ),
    (
        "singles",
        "One subscription, single publishes",
        Load::Singles,
    ),
    (
        "slow",
        "One subscription, 50 ms receiver",
        Load::SlowReceiver,
    ),
    (
        "plain",
        "Plain publishes with no subscriber",
        Load::StoredSingly,
    ),
    ("github", "15 KB GitHub bodies", Load::GitHub),
];
const ON_POSTGRES: [Row; 3] = [
    (
        "pg-hundred",
        "PostgreSQL, 100 subscriptions",
        Load::FanOut(100),
    ),
    (
        "pg-batches",
        "PostgreSQL, one subscription",
        Load::FanOut(1),
    ),
    (
        "pg-plain",
        "PostgreSQL, no subscriber",
        Load::StoredInBatches,
    ),
];

pub(crate) async fn run(bench: &mut Bench, arguments: &[String]) {
    let Some(earlier) = std::env::var_os("MCP_EVENTS_EARLIER").map(PathBuf::from) else {
        let why = "set MCP_EVENTS_EARLIER";
        return bench.report.skipped("Beside an earlier release", why);
    };
    let named = |(word, ..): &Row| arguments.iter().any(|argument| argument == word);
    let all = !ON_SQLITE.iter().chain(&ON_POSTGRES).any(named);
    for (_, work, load) in ON_SQLITE.into_iter().filter(|row| all || named(row)) {
        compare(bench, &earlier, work, load, None).await;
    }
    for (_, work, load) in ON_POSTGRES.into_iter().filter(|row| all || named(row)) {
        match std::env::var("MCP_EVENTS_TEST_POSTGRES") {
            Ok(url) => compare(bench, &earlier, work, load, Some(&url)).await,
            Err(_) => bench.report.skipped(work, "set MCP_EVENTS_TEST_POSTGRES"),
        }
    }
}

async fn compare(
    bench: &mut Bench,
    earlier: &Path,
    work: &str,
    load: Load,
    postgres: Option<&str>,
) {
    let mut both = Vec::new();
    for round in 0..ROUNDS {
        let ours = once(bench, program(), load, postgres);
        let theirs = once(bench, earlier.into(), load, postgres);
        // Whichever runs second meets what the first left for the disk to do.
        if round % 2 == 0 {
            both.push((ours.await, theirs.await));
        } else {
            let theirs = theirs.await;
            both.push((ours.await, theirs));
        }
    }
    let rate = rates::median(&both, |round| round.rate);
    let share = format!("{work}; of the earlier release");
    bench.report.share(&share, rate, 90.0);
    let cpu = rates::median(&both, |round| round.cpu);
    let work = format!("… CPU for each, beside its {:.1} µs", cpu.baseline);
    let times = cpu.rate / cpu.baseline;
    bench.report.row(&work, times, "×", Target::None);
}

/// One round, on a new server and store.
async fn once(bench: &Bench, program: PathBuf, load: Load, postgres: Option<&str>) -> Round {
    let top = match (postgres, load) {
        (Some(url), _) => fresh_store(url).await,
        (None, Load::GitHub) => sources::SOURCE.into(),
        (None, _) => String::new(),
    };
    let server = Server::start_program(program, &bench.receiver, &top).await;
    let count = bench.amount(50_000);
    match load {
        Load::FanOut(1) => deliver(bench, &server, "/ok", 1, count, BATCHES).await,
        Load::FanOut(many) => deliver(bench, &server, "/ok", many, 2 * count / many, BATCHES).await,
        Load::Singles => deliver(bench, &server, "/ok", 1, count, SINGLY).await,
        Load::SlowReceiver => deliver(bench, &server, "/slow", 1, count / 10, BATCHES).await,
        Load::StoredSingly => store(&server, count, 1, 64).await,
        Load::StoredInBatches => store(&server, count, 100, 4).await,
        Load::GitHub => take_in(&server, count / 5).await,
    }
}
