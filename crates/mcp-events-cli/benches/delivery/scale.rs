//! A million subscriptions, a million waiting events, and how cost grows on the way there.
//!
//! Each store is filled once, which takes minutes. The rates and restarts on it are medians.

use std::time::Instant;

use crate::reading::poll_at_head;
use crate::report::Target::{self, AtMost};
use crate::server::Server;
use crate::{Bench, beside, rounds};

/// Seconds, and MiB at the peak.
type Cost = (f64, f64);

pub(crate) async fn run(bench: &mut Bench) {
    let (tenth, million) = (bench.amount(100_000), bench.amount(1_000_000));
    let (few, _) = with_subscriptions(bench, 100).await;
    let usual_poll = poll_at_head(bench, &Server::start(&bench.receiver, "").await).await;

    let (_, smaller) = with_subscriptions(bench, tenth).await;
    let (server, larger) = with_subscriptions(bench, million).await;
    let pair = beside(
        async || rate(bench, &few).await,
        async || rate(bench, &server).await,
    )
    .await;
    bench.report.share(
        "1,000,000 subscriptions of which one matches; of the rate with 100",
        pair,
        80.0,
    );
    bench
        .report
        .row("… memory", server.peak_memory(), " MiB", AtMost(450.0));
    let mut running = Some(server);
    let ready = rounds(async || {
        let began = Instant::now();
        running = Some(running.take().unwrap().crash_and_restart().await);
        began.elapsed().as_secs_f64()
    });
    let ready = ready.await;
    bench
        .report
        .row("… ready after a crash", ready, " s", AtMost(15.0));
    drop(running);
    growth(bench, "subscriptions", smaller, larger);

    let (_, smaller) = with_backlog(bench, tenth).await;
    let (server, larger) = with_backlog(bench, million).await;
    bench.report.row(
        "A dead callback with 1,000,000 events waiting; memory",
        larger.1,
        " MiB",
        AtMost(100.0),
    );
    let pair = beside(
        async || rate(bench, &few).await,
        async || rate(bench, &server).await,
    )
    .await;
    bench
        .report
        .share("… another subscription, of its usual rate", pair, 90.0);
    let slowing = poll_at_head(bench, &server).await / usual_poll;
    bench.report.row(
        "… a poll at the head beside one on an empty log",
        slowing,
        "×",
        AtMost(2.0),
    );
    bench.report.row(
        "… a poll on an empty log, median",
        usual_poll,
        " ms",
        Target::None,
    );
    drop(server);
    growth(bench, "backlog", smaller, larger);

    let (smaller, larger) = (
        delivered(bench, tenth / 2).await,
        delivered(bench, million / 2).await,
    );
    growth(bench, "events", smaller, larger);
}

async fn with_subscriptions(bench: &Bench, count: usize) -> (Server, Cost) {
    let (server, began) = (Server::start(&bench.receiver, "").await, Instant::now());
    server
        .subscribe("/ok", count, |number| {
            if number == 0 {
                "t".into()
            } else {
                number.to_string()
            }
        })
        .await;
    let cost = (began.elapsed().as_secs_f64(), server.peak_memory());
    (server, cost)
}

async fn with_backlog(bench: &Bench, count: usize) -> (Server, Cost) {
    let (server, _) = with_subscriptions(bench, 1).await;
    server.subscribe("/dead", 1, |_| "d".into()).await;
    let began = Instant::now();
    server.publish("d", count, 100, 2).await;
    let cost = (began.elapsed().as_secs_f64(), server.peak_memory());
    (server, cost)
}

async fn delivered(bench: &Bench, count: usize) -> Cost {
    let (server, _) = with_subscriptions(bench, 1).await;
    (
        bench
            .receiver
            .time(count, server.publish("t", count, 100, 2))
            .await
            .as_secs_f64(),
        server.peak_memory(),
    )
}

async fn rate(bench: &Bench, server: &Server) -> f64 {
    let count = bench.amount(100_000);
    bench
        .receiver
        .rate(count, server.publish("t", count, 100, 2))
        .await
}

fn growth(bench: &mut Bench, what: &str, smaller: Cost, larger: Cost) {
    bench.report.row(
        &format!("Ten times the {what}; time"),
        larger.0 / smaller.0,
        "×",
        AtMost(13.0),
    );
    bench
        .report
        .row("… memory", larger.1 / smaller.1, "×", AtMost(13.0));
}
