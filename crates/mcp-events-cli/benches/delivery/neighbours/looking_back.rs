//! An operator who searches a large log, and what it costs to save failures.

use std::time::Instant;

use super::bystander::Bystander;
use crate::app;
use crate::client::Connection;
use crate::report::Target::{self, AtMost};
use crate::{Bench, beside, milliseconds, percentile};

pub(super) async fn search(bench: &mut Bench) {
    let (server, count) = (app::start(bench, "", None).await, bench.amount(1_000_000));
    let event = |number: usize| {
        let text = if number == 0 { "needle" } else { "" };
        app::event("open", &format!("{number:07}"), "t", text, 1000)
    };
    app::publish(&server, count / 2, event).await;
    let middle = jiff::Timestamp::now();
    app::publish(&server, count / 2, |number| event(count / 2 + number)).await;

    let mut admin = Connection::open(&server.admin_address).await;
    for (work, query) in [
        (
            "A page of a million events, by time",
            format!("until={middle}"),
        ),
        ("… by time and type", format!("until={middle}&name=open")),
    ] {
        let mut times = Vec::new();
        for _ in 0..20 {
            let began = Instant::now();
            let page = admin.get(&format!("/v1/events?{query}")).await;
            times.push(milliseconds(began.elapsed()));
            assert_eq!(page["items"].as_array().unwrap().len(), 50);
        }
        let work = format!("{work}; the slowest of 20");
        bench
            .report
            .row(&work, percentile(times, 100), " ms", AtMost(50.0));
    }

    let (bystander, began) = (Bystander::start(&server, "open").await, Instant::now());
    let mut page = admin.get("/v1/events?contains=NEEDLE").await;
    while let Some(next) = page["next"].as_str() {
        page = admin
            .get(&format!("/v1/events?contains=NEEDLE&after={next}"))
            .await;
    }
    assert_eq!(page["items"][0]["eventId"], "0000000");
    let work = "A text is found in the oldest of them after";
    bench
        .report
        .row(work, began.elapsed().as_secs_f64(), " s", Target::None);
    bystander.report(bench).await;
}

/// The baseline is the same binary on a store that drops the rows of diagnostics, and so never syncs for them.
pub(super) async fn diagnostics(bench: &mut Bench) {
    const DROP_ROWS: &str = "CREATE TRIGGER no_failures BEFORE INSERT ON failures BEGIN SELECT RAISE(IGNORE); END;
                             CREATE TRIGGER no_stats BEFORE INSERT ON delivery_stats BEGIN SELECT RAISE(IGNORE); END;
                             CREATE TRIGGER no_usage BEFORE INSERT ON usage BEGIN SELECT RAISE(IGNORE); END";
    let count = bench.amount(20_000);
    for (work, path, good) in [
        ("Each event to 10 subscriptions", "/ok", count),
        (
            "The same, and one event in twenty gets 400",
            "/picky",
            count - count.div_ceil(20),
        ),
    ] {
        let rate = async |statements: &str| {
            let server = app::start(bench, "", None).await;
            let store = rusqlite::Connection::open(server.directory.path().join("data/events.db"));
            store.unwrap().execute_batch(statements).unwrap();
            app::subscribe(&server, 0..10, "open", path, |_| app::on("t")).await;
            let id = |number| format!("{}{number}", if number % 20 == 0 { "bad" } else { "good" });
            let publish = app::publish(&server, count, |number| app::usual_event(&id(number), "t"));
            bench.receiver.rate(10 * good, publish).await
        };
        let pair = beside(async || rate(DROP_ROWS).await, async || rate("").await).await;
        let work = format!("{work}; of the rate with no failure, count or usage saved");
        bench.report.share(&work, pair, 97.0);
    }
}
