//! One node on PostgreSQL beside the same on SQLite, and how soon a killed node's work moves.

use tokio_postgres::NoTls;

use crate::rates::{BATCHES, once, store};
use crate::report::Target::{self, AtMost};
use crate::server::Server;
use crate::{Bench, SECRET, beside, rounds};

const DATABASE: &str = "mcp_events_benchmark";

pub(crate) async fn run(bench: &mut Bench) {
    let Ok(url) = std::env::var("MCP_EVENTS_TEST_POSTGRES") else {
        return bench
            .report
            .skipped("PostgreSQL", "set MCP_EVENTS_TEST_POSTGRES");
    };
    let count = bench.amount(100_000);
    for (work, fan_out, events, least) in [
        ("100 subscriptions", 100, count / 50, 60.0),
        ("one subscription, batches of 100", 1, count, 30.0),
    ] {
        let on = async |store: &str| {
            once(bench, store, "/ok", fan_out, events, BATCHES)
                .await
                .rate
        };
        let pair = beside(
            async || on("").await,
            async || on(&fresh_store(&url).await).await,
        )
        .await;
        bench.report.rate(&format!("PostgreSQL, {work}"), pair.rate);
        bench.report.share("… of SQLite in that round", pair, least);
    }
    let appends = rounds(async || {
        let server = Server::start(&bench.receiver, &fresh_store(&url).await).await;
        store(&server, count, 100, 4).await.rate
    });
    let appends = appends.await;
    bench.report.row(
        "PostgreSQL, events stored with no subscriber",
        appends,
        "/s",
        Target::None,
    );

    let takeover = rounds(async || {
        let store = fresh_store(&url).await;
        // The first node holds every shard, and is killed before it has handed many on.
        let first = Server::start(&bench.receiver, &store).await;
        first.subscribe("/ok", 32, |_| "t".into()).await;
        let second = Server::start(&bench.receiver, &store).await;
        first.kill().await;
        bench
            .receiver
            .time(32, second.publish("t", 1, 1, 1))
            .await
            .as_secs_f64()
    });
    let takeover = takeover.await;
    bench.report.row(
        "A killed node's work has moved after",
        takeover,
        " s",
        AtMost(15.0),
    );
}

/// Makes the benchmark's database anew, and returns the config keys that select it.
pub(crate) async fn fresh_store(server: &str) -> String {
    let address = server.split('?').next().unwrap();
    let (client, driver) = tokio_postgres::connect(address, NoTls).await.unwrap();
    tokio::spawn(driver);
    for statement in [
        format!("DROP DATABASE IF EXISTS {DATABASE} WITH (FORCE)"),
        format!("CREATE DATABASE {DATABASE}"),
    ] {
        client.batch_execute(&statement).await.unwrap();
    }
    let mut url = url::Url::parse(server).unwrap();
    url.set_path(DATABASE);
    format!("store = '{url}'\nsecret_key = '{}'", &SECRET[6..])
}
