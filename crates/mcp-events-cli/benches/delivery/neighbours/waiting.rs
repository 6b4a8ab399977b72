//! Callbacks that keep their attempts waiting.

use std::time::Duration;

use super::bystander::Bystander;
use crate::Bench;
use crate::app::{self, USERS};
use crate::report::Target;

pub(super) async fn callbacks_hang(bench: &mut Bench) {
    let server = app::start(bench, "", None).await;
    app::subscribe(&server, 0..bench.amount(USERS), "open", "/hang", |_| {
        app::on("t")
    })
    .await;
    let bystander = Bystander::start(&server, "open").await;
    app::publish(&server, 1, |_| app::usual_event("e1", "t")).await;
    // It spans the timeouts and the first retries.
    tokio::time::sleep(bench.span(Duration::from_secs(22))).await;
    let work = "The callbacks of 5,000 users hang on one event; memory";
    bench
        .report
        .row(work, server.peak_memory(), " MiB", Target::None);
    bystander.report(bench).await;
}

pub(super) async fn callbacks_turn_slow(bench: &mut Bench) {
    for users in [2, 50] {
        let server = app::start(bench, "", None).await;
        app::subscribe(&server, 0..users, "open", "/tiring", |_| app::on("t")).await;
        let bystander = Bystander::start(&server, "open").await;
        let publish = |round: usize, count| {
            app::publish(&server, count, move |number| {
                app::usual_event(&format!("{round}-{number}"), "t")
            })
        };
        bench
            .receiver
            .count(200 * users, Duration::from_secs(10), publish(0, 200))
            .await;
        bench.receiver.set_tired(true);
        let span = bench.span(Duration::from_secs(12));
        let arrived = bench
            .receiver
            .count(2000 * users, span, publish(1, 2000))
            .await;
        let work = format!("{users} quick callbacks begin to take 5 s; their deliveries in 12 s");
        bench.report.row(&work, arrived as f64, "", Target::None);
        bystander.report(bench).await;
        bench.receiver.set_tired(false);
    }
}
