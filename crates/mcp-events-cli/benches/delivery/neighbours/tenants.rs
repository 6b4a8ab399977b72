//! Many tenants on one event type, and erasing one of them.

use std::time::Instant;

use serde_json::{Value, json};

use super::bystander::Bystander;
use crate::app;
use crate::client::Connection;
use crate::report::Target;
use crate::server::Server;
use crate::{Bench, beside};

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
