//! Many tenants on one event type, and erasing one of them.

use std::time::Instant;

use serde_json::{Value, json};

use super::bystander::Bystander;
use crate::app;
use crate::client::Connection;
use crate::report::Target;
use crate::server::Server;
use crate::{Bench, beside, milliseconds, percentile};

const TENANTS: usize = 10_000;

/// Each user is a tenant of its own, and an event's topic names its tenant.
async fn start(bench: &Bench) -> Server {
    let config = app::config_of(bench, "", None, TENANTS, |user| {
        format!(", tenant = {user}")
    });
    // The first line ends the table of the config's last event type.
    let owned =
        "tenant = false\n[[events]]\nname = 'owned'\naccess = 'authenticated'\ntenant = 'topic'\n";
    Server::with_config(&bench.receiver, &(config + owned)).await
}

pub(super) async fn many(bench: &mut Bench) {
    // Many users at once open hundreds of connections, and in a shorter run those handshakes are much of the work.
    let count = bench.amount(240_000);
    let rate = async |tenants: usize| {
        let server = start(bench).await;
        app::subscribe(&server, 0..tenants, "owned", "/ok", |_| json!({})).await;
        let event = |number: usize| {
            let tenant = (number % tenants).to_string();
            app::event("owned", &format!("{number:06}"), &tenant, "", 1000)
        };
        bench
            .receiver
            .rate(count, app::publish(&server, count, event))
            .await
    };
    let pair = beside(
        async || rate(1).await,
        async || rate(bench.amount(TENANTS)).await,
    )
    .await;
    let work =
        "10,000 tenants on one event type, and events for each in turn; of the rate with one";
    bench.report.share(work, pair, 80.0);
}

/// A tenant has two events, with none or a million of another tenant's between them.
pub(super) async fn quiet(bench: &mut Bench) {
    let alone = quiet_reads(bench, 0).await;
    let beside = quiet_reads(bench, bench.amount(1_000_000)).await;
    for (index, read) in ["poll", "`recent_events`", "search"]
        .into_iter()
        .enumerate()
    {
        let work = format!(
            "A quiet tenant's {read} beside a million foreign events; beside none it takes {:.2} ms",
            alone[index]
        );
        bench.report.row(
            &work,
            beside[index],
            " ms",
            Target::AtMost(2.0 * alone[index]),
        );
    }
}

/// The median time of each kind of read, which must find both events in one call.
async fn quiet_reads(bench: &Bench, foreign: usize) -> [f64; 3] {
    let server = start(bench).await;
    let (mut quiet, mut admin) = (
        app::signed_in(&server, 0).await,
        Connection::open(&server.admin_address).await,
    );
    let mut poll = json!({ "name": "owned" });
    poll["cursor"] = quiet.call("events/poll", poll.clone()).await["cursor"].take();
    let event = |number: usize| {
        let tenant = if number == 0 || number > foreign {
            "0"
        } else {
            "1"
        };
        app::event("owned", &format!("{number:07}"), tenant, "", 1000)
    };
    app::publish(&server, foreign + 2, event).await;
    let recent = json!({ "name": "recent_events", "arguments": {} });
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for index in (0..3).cycle().take(3 * 500) {
        let began = Instant::now();
        let found = match index {
            0 => quiet.call("events/poll", poll.clone()).await["events"].take(),
            1 => {
                quiet.call("tools/call", recent.clone()).await["structuredContent"]["events"].take()
            }
            _ => admin.get("/v1/events?tenant=0&contains=fox").await["items"].take(),
        };
        times[index].push(milliseconds(began.elapsed()));
        assert_eq!(found.as_array().unwrap().len(), 2);
    }
    times.map(|times| percentile(times, 50))
}

/// Every other event of the log is the tenant's.
pub(super) async fn erasure(bench: &mut Bench) {
    let (server, count) = (start(bench).await, bench.amount(100_000));
    let event = |number: usize| {
        app::event(
            "owned",
            &number.to_string(),
            &(number % 2).to_string(),
            "",
            1000,
        )
    };
    app::publish(&server, 2 * count, event).await;
    let bystander = Bystander::start(&server, "open").await;
    let (mut admin, began) = (
        Connection::open(&server.admin_address).await,
        Instant::now(),
    );
    let erased = admin
        .post("/v1/erasures", &[], r#"{"tenant":"1"}"#.into())
        .await;
    assert_eq!(
        serde_json::from_slice::<Value>(&erased).unwrap()["events"],
        count
    );
    let work = "A tenant's 100,000 events are erased in";
    bench
        .report
        .row(work, began.elapsed().as_secs_f64(), " s", Target::None);
    bystander.report(bench).await;
}
