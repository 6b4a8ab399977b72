//! Loads that are large in bytes.

use std::time::{Duration, Instant};

use serde_json::json;

use super::bystander::Bystander;
use crate::Bench;
use crate::app;
use crate::client::{Connection, spread};
use crate::report::Target::AtMost;

const MEMORY: f64 = 300.0;

pub(super) async fn large_publishes(bench: &mut Bench) {
    let server = app::start(bench, "", None).await;
    let batch = |batch: usize| {
        app::batch(
            (0..1000)
                .map(|number| app::event("open", &format!("{batch}-{number}"), "t", "", 30_300)),
        )
    };
    let batches: Vec<_> = (0..bench.amount(32)).map(batch).collect();
    let bystander = Bystander::start(&server, "open").await;
    spread(
        &server.admin_address,
        batches.len(),
        batches.len(),
        async |connection, number| {
            connection
                .post("/v1/events", &[], batches[number].clone())
                .await;
        },
    )
    .await;
    bench.report.row(
        "32 publishes of 29 MiB at once; memory",
        server.peak_memory(),
        " MiB",
        AtMost(MEMORY),
    );
    bystander.report(bench).await;
}

pub(super) async fn large_events(bench: &mut Bench) {
    let (server, users) = (app::start(bench, "", None).await, bench.amount(2500));
    app::subscribe(&server, 0..users, "open", "/slow", |_| app::on("t")).await;
    let bystander = Bystander::start(&server, "open").await;
    let publish = app::publish(&server, 4, |number| {
        app::event("open", &number.to_string(), "t", "", 250_000)
    });
    assert_eq!(
        bench
            .receiver
            .count(4 * users, Duration::from_secs(120), publish)
            .await,
        4 * users
    );
    let work = "Four 250 KB events to 2,500 subscriptions; memory";
    bench
        .report
        .row(work, server.peak_memory(), " MiB", AtMost(MEMORY));
    bystander.report(bench).await;
}

/// The events are more than the sockets' buffers hold.
pub(super) async fn unread_streams(bench: &mut Bench) {
    for (count, kilobytes) in [(1000, 10), (40, 250)] {
        let (server, mut streams) = (app::start(bench, "", None).await, Vec::new());
        for user in 0..bench.amount(1000) {
            streams.push(app::stream(&server, user, app::on("t")).await);
        }
        let bystander = Bystander::start(&server, "open").await;
        let event =
            |number: usize| app::event("open", &number.to_string(), "t", "", kilobytes * 1000);
        app::publish(&server, count, event).await;
        tokio::time::sleep(bench.span(Duration::from_secs(10))).await;
        let work =
            format!("{count} events of {kilobytes} KB to 1,000 streams that nobody reads; memory");
        bench
            .report
            .row(&work, server.peak_memory(), " MiB", AtMost(MEMORY));
        bystander.report(bench).await;
    }
}

pub(super) async fn wal(bench: &mut Bench) {
    let server = app::start(bench, "retention = '5s'", None).await;
    let bystander = Bystander::start(&server, "open").await;
    let end = Instant::now() + bench.span(Duration::from_secs(40));
    let reader = async |user| {
        let mut connection = app::signed_in(&server, user).await;
        let arguments = json!({ "name": "open", "arguments": app::on("none") });
        while Instant::now() < end {
            connection
                .call(
                    "tools/call",
                    json!({ "name": "recent_events", "arguments": arguments }),
                )
                .await;
        }
    };
    let publisher = async {
        let (mut connection, mut most) = (Connection::open(&server.admin_address).await, 0);
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        while Instant::now() < end {
            ticks.tick().await;
            connection
                .post(
                    "/v1/events",
                    &[],
                    app::batch((0..100).map(|_| app::usual_event("", "t"))),
                )
                .await;
            most = most.max(
                server
                    .directory
                    .path()
                    .join("data/events.db-wal")
                    .metadata()
                    .unwrap()
                    .len(),
            );
        }
        most as f64 / f64::from(1 << 20)
    };
    let (most, _) = tokio::join!(
        publisher,
        futures_util::future::join_all((0..8).map(reader))
    );
    let work = "5,000 events a second for 40 s, a retention of 5 s, and 8 readers that never pause; the WAL";
    bench.report.row(work, most, " MiB", AtMost(128.0));
    bystander.report(bench).await;
}
