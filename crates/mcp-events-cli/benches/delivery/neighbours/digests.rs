//! Digests and filters on numbers: a digest of a million events, many users' digests, and thousands of thresholds.

use std::time::{Duration, Instant};

use serde_json::json;

use super::bystander::Bystander;
use crate::app::{self, USERS};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::server::Server;
use crate::{Bench, SECRET};

const LIMIT: Duration = Duration::from_secs(120);
/// `latest` has to parse each event of a digest, and `summed` does not.
const TYPES: [(&str, &str); 2] = [("summed", "true"), ("latest", "{ latest_by = ['item'] }")];

async fn start(bench: &Bench) -> Server {
    let mut config = app::config(bench, "", None);
    for (name, digest) in TYPES {
        config += &format!(
            r#"
            [[events]]
            name = "{name}"
            access = "authenticated"
            digest = {digest}
            filters.min = {{ field = "/amount", match = "gte" }}
            input_schema = {{ type = "object", properties = {{ topic = {{}}, min = {{}} }} }}
            payload_schema = {{ type = "object", properties = {{ topic = {{}}, item = {{}}, amount = {{}} }} }}
            "#
        );
    }
    Server::with_config(&bench.receiver, &config).await
}

/// The events are stored first, and the server is started again, so that its peak is the digest's alone.
pub(super) async fn of_a_million(bench: &mut Bench) {
    let count = bench.amount(1_000_000);
    let server = start(bench).await;
    let poll = json!({ "name": "latest" });
    let mut connection = app::signed_in(&server, 0).await;
    let cursor = connection.call("events/poll", poll).await["cursor"].take();
    let event = |number: usize| app::event("latest", &number.to_string(), "t", "", 200);
    app::publish(&server, count, event).await;
    let idle = start(bench).await.peak_memory();
    let server = server.crash_and_restart().await;

    let bystander = Bystander::start(&server, "open").await;
    let url = format!("{}/digest", server.origin);
    let subscription = json!({
        "name": "latest.digest",
        "cursor": cursor,
        "arguments": { "wait_seconds": 0 },
        "delivery": { "mode": "webhook", "url": url, "secret": SECRET },
    });
    let mut connection = app::signed_in(&server, 0).await;
    let subscribe = async { drop(connection.call("events/subscribe", subscription).await) };
    let took = bench.receiver.time(1, subscribe).await;
    assert_eq!(bench.receiver.take_digested(), count);
    let work = "A digest of 1,000,000 events, with `latest_by`; memory above an idle server";
    let above = server.peak_memory() - idle;
    bench.report.row(work, above, " MiB", AtMost(50.0));
    bench
        .report
        .row("… it arrives after", took.as_secs_f64(), " s", Target::None);
    bystander.report(bench).await;
}

pub(super) async fn idle(bench: &mut Bench) {
    let mut costs = Vec::new();
    for name in ["summed", "summed.digest"] {
        let server = start(bench).await;
        for topic in 0..20 {
            app::subscribe(&server, 0..bench.amount(USERS), name, "/ok", |_| {
                app::on(topic)
            })
            .await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = server.cpu();
        tokio::time::sleep(bench.span(Duration::from_secs(10))).await;
        costs.push((server.peak_memory(), server.cpu() - before));
    }
    let [(plain_memory, plain_cpu), (memory, cpu)] = costs[..] else {
        unreachable!()
    };
    let work = format!(
        "100,000 idle digest subscriptions; memory beside plain ones ({plain_memory:.0} MiB)"
    );
    bench
        .report
        .row(&work, memory / plain_memory, "×", AtMost(1.05));
    let work = format!("… CPU in 10 s (plain ones take {plain_cpu:.2} s)");
    bench.report.row(&work, cpu, " s", Target::None);
}

pub(super) async fn closing_together(bench: &mut Bench) {
    const WAIT: u64 = 3;
    const EVENTS: usize = 5;
    let users = bench.amount(USERS);
    let server = start(bench).await;
    for interval in [120, 121] {
        let arguments = |_| json!({ "wait_seconds": WAIT, "interval_seconds": interval });
        app::subscribe(&server, 0..users, "summed.digest", "/digest", arguments).await;
    }
    let bystander = Bystander::start(&server, "open").await;
    let event = |number: usize| app::event("summed", &number.to_string(), "t", "", 1000);
    let publish = app::publish(&server, EVENTS, event);
    let took = bench.receiver.time(2 * users, publish).await;
    assert_eq!(bench.receiver.take_digested(), 2 * users * EVENTS);
    let work = "10,000 digests of five events fall due at once; all are delivered in";
    bench
        .report
        .row(work, took.as_secs_f64() - WAIT as f64, " s", Target::None);
    bystander.report(bench).await;
}

/// Each event reaches the lowest threshold alone.
pub(super) async fn thresholds(bench: &mut Bench) {
    let count = bench.amount(100_000);
    let mut rates = Vec::new();
    for users in [50, bench.amount(USERS)] {
        let server = start(bench).await;
        app::subscribe(
            &server,
            0..users,
            "summed",
            "/ok",
            |user| json!({ "min": user }),
        )
        .await;
        let event = |_| r#"{"name":"summed","data":{"amount":0.5}}"#.to_owned();
        let began = Instant::now();
        let publish = app::publish(&server, count, event);
        let arrived = bench.receiver.count(count, LIMIT, publish).await;
        rates.push(arrived as f64 / began.elapsed().as_secs_f64());
    }
    let work = format!(
        "5,000 subscriptions with different thresholds, of which one matches; of the rate with 50 ({:.0}/s)",
        rates[0]
    );
    bench
        .report
        .row(&work, 100.0 * rates[1] / rates[0], "%", AtLeast(80.0));
}
