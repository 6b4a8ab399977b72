//! Callbacks that refuse some attempts, or all.

use std::time::{Duration, Instant};

use super::bystander::Bystander;
use crate::Bench;
use crate::app;
use crate::report::Target::{AtLeast, AtMost};

const MINUTE: Duration = Duration::from_secs(60);

pub(super) async fn one_in_twenty(bench: &mut Bench) {
    let count = bench.amount(50_000);
    let good = count - count.div_ceil(20);
    let mut clean_rate = 0.0;
    for (path, wanted) in [("/ok", count), ("/picky", good)] {
        let server = app::start(bench, "", None).await;
        app::subscribe(&server, 0..1, "open", path, |_| app::on("t")).await;
        let bystander = Bystander::start(&server, "open").await;
        let id = |number| format!("{}{number}", if number % 20 == 0 { "bad" } else { "good" });
        let publish = app::publish(&server, count, |number| app::usual_event(&id(number), "t"));
        let began = Instant::now();
        let arrived = bench.receiver.count(wanted, MINUTE, publish).await as f64;
        let rate = arrived / began.elapsed().as_secs_f64();
        if path == "/ok" {
            clean_rate = rate;
            bystander.dismiss().await;
            continue;
        }
        let work = "50,000 events, of which one in twenty always gets 400; good ones that arrive";
        bench
            .report
            .row(work, 100.0 * arrived / good as f64, "%", AtLeast(100.0));
        bench.report.row(
            "… of the clean rate",
            100.0 * rate / clean_rate,
            "%",
            AtLeast(50.0),
        );
        bystander.report(bench).await;
    }
}

pub(super) async fn good_behind_bad(bench: &mut Bench) {
    for bad in [200, 5000] {
        let server = app::start(bench, "", None).await;
        app::subscribe(&server, 0..1, "open", "/picky", |_| app::on("t")).await;
        let bystander = Bystander::start(&server, "open").await;
        app::publish(&server, bad, |number| {
            app::usual_event(&format!("bad{number}"), "t")
        })
        .await;
        let began = Instant::now();
        bench
            .receiver
            .count(
                1,
                MINUTE,
                app::publish(&server, 1, |_| app::usual_event("good", "t")),
            )
            .await;
        let work = format!("A good event behind {bad} that get 400");
        bench
            .report
            .row(&work, began.elapsed().as_secs_f64(), " s", AtMost(5.0));
        bystander.report(bench).await;
    }
}

pub(super) async fn at_random(bench: &mut Bench) {
    let (server, count) = (app::start(bench, "", None).await, bench.amount(50_000));
    app::subscribe(&server, 0..1, "open", "/flaky", |_| app::on("t")).await;
    let bystander = Bystander::start(&server, "open").await;
    let publish = app::publish(&server, count, |number| {
        app::usual_event(&number.to_string(), "t")
    });
    let arrived = bench
        .receiver
        .count(count, bench.span(MINUTE), publish)
        .await;
    let work = "50,000 events, and 30% of attempts fail; what arrives in a minute";
    bench.report.row(
        work,
        100.0 * arrived as f64 / count as f64,
        "%",
        AtLeast(90.0),
    );
    bystander.report(bench).await;
}

pub(super) async fn crowd_refuses(bench: &mut Bench) {
    for (path, answer) in [("/dead", "503"), ("/limited", "429 with `Retry-After: 30`")] {
        let server = app::start(bench, "", None).await;
        app::subscribe(&server, 0..bench.amount(2000), "open", path, |_| {
            app::on("t")
        })
        .await;
        let bystander = Bystander::start(&server, "open").await;
        let logged = server.logged();
        bench.receiver.take_refused();
        app::publish(&server, 100, |number| {
            app::usual_event(&number.to_string(), "t")
        })
        .await;
        tokio::time::sleep(bench.span(Duration::from_secs(28))).await;
        let work = format!("2,000 users answer {answer} to 100 events; attempts in 28 s");
        bench.report.row(
            &work,
            bench.receiver.take_refused() as f64,
            "",
            AtMost(20_000.0),
        );
        bench.report.row(
            "… the log",
            (server.logged() - logged) as f64 / 1024.0,
            " KiB",
            AtMost(100.0),
        );
        bystander.report(bench).await;
    }
}
