//! Thousands of users behind a hook that is slow, away or silent.

use std::time::{Duration, Instant};

use super::bystander::Bystander;
use super::hook::{Hook, Manner};
use crate::Bench;
use crate::app::{self, USERS};
use crate::report::Target::AtMost;

pub(super) async fn hook_hangs(bench: &mut Bench) {
    for (name, needs) in [("open", "no hook"), ("hooked", "it for each event")] {
        let hook = Hook::start().await;
        let server = app::start(bench, "", Some(&hook.url)).await;
        app::subscribe(&server, 0..bench.amount(USERS), "hooked", "/ok", |_| {
            app::on("t")
        })
        .await;
        let bystander = Bystander::start(&server, name).await;
        hook.turn(Manner::Hanging);
        app::publish(&server, 1, |_| app::event("hooked", "e1", "t", "", 1000)).await;
        tokio::time::sleep(bench.span(Duration::from_secs(12))).await;
        let work = format!(
            "The hook hangs on 5,000 users, and the bystander needs {needs}; questions at once"
        );
        bench.report.row(
            &work,
            hook.turn(Manner::Hanging).most_at_once as f64,
            "",
            AtMost(511.0),
        );
        bystander.report(bench).await;
    }
}

pub(super) async fn outage(bench: &mut Bench) {
    let (hook, users) = (Hook::start().await, bench.amount(3000));
    let server = app::start(bench, "", Some(&hook.url)).await;
    app::subscribe(&server, 0..users, "hooked", "/ok", |_| app::on("t")).await;
    let bystander = Bystander::start(&server, "open").await;
    let publish = |id| app::publish(&server, 1, move |_| app::event("hooked", id, "t", "", 1000));
    let limit = Duration::from_secs(60);

    hook.turn(Manner::Slow);
    bench.receiver.count(users, limit, publish("e1")).await;
    let slow = hook.turn(Manner::Away);
    publish("e2").await;
    tokio::time::sleep(bench.span(Duration::from_secs(15))).await;
    let away = hook.turn(Manner::Slow);
    let began = Instant::now();
    bench.receiver.count(users, limit, async {}).await;

    let work = "3,000 users behind a hook that takes 200 ms; questions at once";
    bench
        .report
        .row(work, slow.most_at_once as f64, "", AtMost(511.0));
    bench.report.row(
        "… questions while it answers 503 for 15 s",
        away.questions as f64,
        "",
        AtMost(3000.0),
    );
    bench.report.row(
        "… all are delivered after its return",
        began.elapsed().as_secs_f64(),
        " s",
        AtMost(10.0),
    );
    bystander.report(bench).await;
}
