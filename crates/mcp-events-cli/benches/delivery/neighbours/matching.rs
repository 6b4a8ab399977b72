//! Many readers, each with a filter of its own.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde_json::json;

use super::bystander::Bystander;
use crate::Bench;
use crate::app::{self, USERS};
use crate::report::Target::{self, AtLeast, AtMost};

const LIMIT: Duration = Duration::from_secs(45);

pub(super) async fn restart_while_behind(bench: &mut Bench) {
    let users = bench.amount(2000);
    let count = 50 * users;
    let event = |number: usize| app::usual_event(&number.to_string(), number % users);

    let server = app::start(bench, "", None).await;
    app::subscribe(&server, 0..users, "open", "/ok", app::on).await;
    let before = server.cpu();
    bench
        .receiver
        .count(count, LIMIT, app::publish(&server, count, event))
        .await;
    let usual = server.cpu() - before;
    drop(server);

    // While the callbacks take 5 s, the backlog forms with no attempt spent.
    let server = app::start(bench, "", None).await;
    app::subscribe(&server, 0..users, "open", "/tiring", app::on).await;
    bench.receiver.set_tired(true);
    app::publish(&server, count, event).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut server = Some(server);
    let mut bystander = None;
    let restart = async {
        let restarted = server
            .take()
            .unwrap()
            .crash_and_restart_after(|| bench.receiver.set_tired(false))
            .await;
        bystander = Some(Bystander::start_at_once(&restarted, "open").await);
        server = Some(restarted);
    };
    // What was in flight at the crash is answered, and counted, 5 s later.
    let arrived = bench
        .receiver
        .count(count - count / 20, LIMIT, restart)
        .await;
    let work = "A restart while 2,000 subscriptions with their own filters are 50 events behind; deliveries";
    bench.report.row(
        work,
        arrived as f64,
        "",
        AtLeast((count - count / 20) as f64),
    );
    let cpu = server.as_ref().unwrap().cpu();
    bench.report.row(
        &format!("… CPU beside no backlog ({usual:.1} s)"),
        cpu / usual,
        "×",
        AtMost(2.0),
    );
    bystander.unwrap().report(bench).await;
}

pub(super) async fn streams(bench: &mut Bench) {
    let users = bench.amount(1000);
    let count = 20 * users;
    let event = |number: usize| app::usual_event(&number.to_string(), number % users);

    let server = app::start(bench, "", None).await;
    app::subscribe(&server, 0..users, "open", "/ok", app::on).await;
    let before = server.cpu();
    bench
        .receiver
        .count(count, LIMIT, app::publish(&server, count, event))
        .await;
    let by_webhook = server.cpu() - before;
    drop(server);

    let server = app::start(bench, "", None).await;
    let mut readers = Vec::new();
    for user in 0..users {
        let mut stream = app::stream(&server, user, app::on(user)).await;
        readers.push(tokio::spawn(async move {
            let mut events = 0;
            while events < 20 {
                let data = stream.frame().await.unwrap().unwrap().into_data().unwrap();
                events += String::from_utf8_lossy(&data).matches("eventId").count();
            }
        }));
    }
    let bystander = Bystander::start(&server, "open").await;
    let before = server.cpu();
    app::publish(&server, count, event).await;
    futures_util::future::try_join_all(readers).await.unwrap();
    let work = format!(
        "20,000 events to 1,000 streams with their own filters; CPU beside webhooks ({by_webhook:.1} s)"
    );
    bench.report.row(
        &work,
        (server.cpu() - before) / by_webhook,
        "×",
        AtMost(3.0),
    );
    bystander.report(bench).await;
}

/// No index can tell which `not` filters an event fails.
pub(super) async fn costly_filters(bench: &mut Bench) {
    let users = bench.amount(USERS);
    for kind in ["contains", "word", "not"] {
        let server = app::start(bench, "", None).await;
        let arguments = |user: usize| match kind {
            "contains" => json!({ "has": [format!("brown word{user}!"), format!("other{user}!")] }),
            "word" => json!({ "words": [format!("brown word{user}"), format!("Other{user}")] }),
            _ if user == 0 => json!({ "not_on": "bystander" }),
            _ => json!({ "not_on": ["bystander", "t"] }),
        };
        app::subscribe(&server, 0..users, "open", "/ok", arguments).await;
        let bystander = Bystander::start(&server, "open").await;
        let message = |number: usize| {
            app::event(
                "open",
                &number.to_string(),
                "t",
                &format!("other{number}!"),
                1000,
            )
        };
        let began = Instant::now();
        bench
            .receiver
            .count(users, LIMIT, app::publish(&server, users, message))
            .await;
        let work = format!(
            "5,000 subscriptions with `{kind}` filters, and 5,000 messages; all are delivered in"
        );
        bench
            .report
            .row(&work, began.elapsed().as_secs_f64(), " s", Target::None);
        bystander.report(bench).await;
    }
}
