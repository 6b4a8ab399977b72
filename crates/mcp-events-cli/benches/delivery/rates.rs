//! Deliveries a second to a quick receiver, beside the senders that store nothing.

use std::time::Instant;

use crate::baseline::{self, Round};
use crate::report::Pair;
use crate::report::Target::{self, AtLeast, AtMost};
use crate::server::Server;
use crate::{Bench, ROUNDS, rounds};

/// How events reach the server.
#[derive(Clone, Copy)]
pub(crate) struct Publishing {
    batch: usize,
    connections: usize,
}

pub(crate) const BATCHES: Publishing = Publishing {
    batch: 100,
    connections: 2,
};
pub(crate) const SINGLY: Publishing = Publishing {
    batch: 1,
    connections: 64,
};

/// How the bare sender is set.
#[derive(Clone, Copy)]
struct Setting {
    protocol: &'static str,
    in_flight: usize,
}

pub(crate) async fn run(bench: &mut Bench) {
    let count = bench.amount(100_000);
    let (one, two) = (
        best_setting(bench, "http/1.1", "HTTP/1.1").await,
        best_setting(bench, "h2", "HTTP/2").await,
    );
    let (setting, _) = if one.1 >= two.1 { one } else { two };
    let single = "One subscription, single publishes from 64 connections";
    for (work, fan_out, publishing, least) in [
        ("Each event to 10 subscriptions", 10, BATCHES, 70.0),
        ("Each event to 100 subscriptions", 100, BATCHES, 70.0),
        ("One subscription, batches of 100", 1, BATCHES, 70.0),
        (single, 1, SINGLY, 40.0),
    ] {
        let events = if fan_out > 1 {
            2 * count / fan_out
        } else {
            count
        };
        let mut both = Vec::new();
        for _ in 0..ROUNDS {
            let theirs = bare(bench, setting).await;
            let ours = once(bench, "", "/ok", fan_out, events, publishing).await;
            both.push((ours, theirs));
        }
        let pair = median(&both, |round| round.rate);
        bench.report.rate(work, pair.rate);
        let share = "… of the bare sender in that round";
        bench.report.share(share, pair, least);
        if fan_out == 10 {
            let cpu = median(&both, |round| round.cpu);
            let work = format!("… CPU for each, beside its {:.1} µs", cpu.baseline);
            let times = cpu.rate / cpu.baseline;
            bench.report.row(&work, times, "×", AtMost(1.2));
            typescript(bench, fan_out).await;
        }
    }
    let count = bench.amount(5000);
    let rate = rounds(async || once(bench, "", "/slow", 1, count, BATCHES).await.rate).await;
    let work = "One subscription, 50 ms receiver";
    bench.report.row(work, rate, "/s", AtLeast(1000.0));
}

/// With the rate that it gave.
async fn best_setting(bench: &mut Bench, protocol: &'static str, name: &str) -> (Setting, f64) {
    let mut tried = Vec::new();
    for in_flight in [16, 32, 64, 128] {
        let setting = Setting {
            protocol,
            in_flight,
        };
        let rate = rounds(async || bare(bench, setting).await.rate).await;
        tried.push((setting, rate));
    }
    let fastest = tried.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let (setting, rate) = fastest.unwrap();
    let work = format!(
        "Bare sender, {name}, at its best {} in flight",
        setting.in_flight
    );
    bench.report.rate(&work, rate);
    (setting, rate)
}

async fn bare(bench: &Bench, setting: Setting) -> Round {
    let Setting {
        protocol,
        in_flight,
    } = setting;
    let count = bench.amount(100_000);
    baseline::bare(&bench.receiver, "/ok", protocol, in_flight, count).await
}

/// Our figure and theirs, from the round in which their ratio was the median.
pub(crate) fn median(rounds: &[(Round, Round)], figure: fn(&Round) -> f64) -> Pair {
    let pair = |(ours, theirs): &(Round, Round)| Pair {
        rate: figure(ours),
        baseline: figure(theirs),
    };
    Pair::median(rounds.iter().map(pair).collect())
}

async fn typescript(bench: &mut Bench, fan_out: usize) {
    let events = bench.amount(2000 / fan_out);
    let rate = rounds(async || {
        let round = baseline::typescript(&bench.receiver, fan_out, events).await;
        round.map_or(0.0, |round| round.rate)
    })
    .await;
    let work = "TypeScript SDK, the same, with a new TLS connection for each delivery";
    if rate == 0.0 {
        let why = "it needs Node 22 and `.ci/run tools`";
        bench.report.skipped(work, why);
    } else {
        bench.report.row(work, rate, "/s", Target::None);
    }
}

/// One round, on a new server and store. `store` is the config keys that select it.
pub(crate) async fn once(
    bench: &Bench,
    store: &str,
    path: &str,
    fan_out: usize,
    events: usize,
    publishing: Publishing,
) -> Round {
    let server = Server::start(&bench.receiver, store).await;
    deliver(bench, &server, path, fan_out, events, publishing).await
}

/// Publishes to a server that has no subscriber.
pub(crate) async fn store(
    server: &Server,
    count: usize,
    batch: usize,
    connections: usize,
) -> Round {
    let (began, before) = (Instant::now(), server.cpu());
    server.publish("t", count, batch, connections).await;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    Round::new(rate, server.cpu() - before, count)
}

pub(crate) async fn deliver(
    bench: &Bench,
    server: &Server,
    path: &str,
    fan_out: usize,
    events: usize,
    Publishing { batch, connections }: Publishing,
) -> Round {
    server.subscribe(path, fan_out, |_| "t".into()).await;
    let (deliveries, before) = (events * fan_out, server.cpu());
    let publish = server.publish("t", events, batch, connections);
    let rate = bench.receiver.rate(deliveries, publish).await;
    Round::new(rate, server.cpu() - before, deliveries)
}
