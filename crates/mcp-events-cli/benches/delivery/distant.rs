//! The usual load in production: thousands of users, whose callbacks are all on one host that is slow to answer.

use std::time::Duration;

use crate::report::Pair;
use crate::report::Target::{self, AtMost};
use crate::server::Server;
use crate::{Bench, ROUNDS, app, baseline};

/// For each user, in a round.
const EVENTS: usize = 32;

pub(crate) async fn run(bench: &mut Bench) {
    crowd(
        bench,
        app::USERS,
        "5,000 users on one host that takes 100 to 500 ms",
    )
    .await;
    crowd(bench, 2000, "2,000 such users").await;
    waves(bench).await;
}

/// The server goes first in each round, since the bare sender gets as many in flight as it had at most.
async fn crowd(bench: &mut Bench, users: usize, work: &str) {
    let users = bench.amount(users);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let server = with_users(bench, users).await;
        // It opens the connections, as the bare sender does before its clock starts.
        let cold = deliver(bench, &server, users, "first").await;
        bench.receiver.take_most_in_flight();
        let rate = deliver(bench, &server, users, "timed").await;
        let in_flight = bench.receiver.take_most_in_flight().max(users);
        server.kill().await;
        let baseline = bare(bench, "http/1.1", in_flight, users).await;
        rounds.push((Pair { rate, baseline }, in_flight, cold));
    }
    let (pair, in_flight, cold) = Pair::median_round(rounds, |(pair, ..)| pair);

    bench.report.rate(work, pair.rate);
    let work = format!("… of the bare sender, with {in_flight} in flight");
    bench.report.share(&work, pair, 90.0);
    let work = "… while it opens its connections";
    bench.report.row(work, cold, "/s", Target::None);
    let multiplexed = bare(bench, "h2", in_flight, users).await;
    let work = "… the bare sender over HTTP/2, with 100 on each connection";
    bench.report.row(work, multiplexed, "/s", Target::None);
}

/// Each second every user has an attempt at the same moment, and between those most connections are idle.
async fn waves(bench: &mut Bench) {
    let (users, seconds) = (bench.amount(2000), 8);
    bench.receiver.take_connections();
    bench.receiver.take_resumed();
    let server = with_users(bench, users).await;
    let publish = async {
        let mut every_second = tokio::time::interval(bench.span(Duration::from_secs(1)));
        for second in 0..seconds {
            every_second.tick().await;
            app::publish(&server, 1, |_| app::usual_event(&second.to_string(), "t")).await;
        }
    };
    bench.receiver.time(users * seconds, publish).await;
    let work = "… an event a second for all of them, for 8 s; connections";
    let connections = bench.receiver.take_connections() as f64;
    bench.report.row(work, connections, "", AtMost(2500.0));
    let work = "… those that resume a TLS session";
    let resumed = 100.0 * bench.receiver.take_resumed() as f64 / connections;
    bench.report.row(work, resumed, "%", Target::None);
}

async fn with_users(bench: &Bench, users: usize) -> Server {
    let server = app::start(bench, "", None).await;
    app::subscribe(&server, 0..users, "open", "/distant", |_| app::on("t")).await;
    server
}

async fn deliver(bench: &Bench, server: &Server, users: usize, name: &str) -> f64 {
    let event = |number| app::usual_event(&format!("{name}-{number}"), "t");
    let publish = app::publish(server, EVENTS, event);
    bench.receiver.rate(users * EVENTS, publish).await
}

async fn bare(bench: &Bench, protocol: &str, in_flight: usize, users: usize) -> f64 {
    let count = users * EVENTS;
    let round = baseline::bare(&bench.receiver, "/distant", protocol, in_flight, count);
    round.await.rate
}
