//! Two nodes under load, while a real standby is promoted or a real dump is restored.

mod audience;
mod connecting;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::audience::Audience;
use crate::cursors::{cursor_now, ids};
use crate::support::{
    ALICE, BOB, Database, PUBLISHER, Postgres, Receiver, Server, eventually, http, outlast,
};

/// Starts two nodes whose URL lists these servers.
async fn nodes(servers: &[&Postgres]) -> [Server; 2] {
    let hosts = Vec::from_iter(servers.iter().map(|it| format!("127.0.0.1:{}", it.port)));
    let database = Database {
        url: format!("postgres://postgres@{}/postgres", hosts.join(",")),
    };
    let start = async || {
        let mut node = Server::prepare_on(Some(database.clone()), "");
        node.config["events"][0]
            .as_table_mut()
            .unwrap()
            .insert("digest".into(), true.into());
        node.configure("");
        node.launch().await;
        node
    };
    tokio::join!(start(), start()).into()
}

/// Publishes to each node until `stop`. Each task returns the ids that were answered 202.
fn load(nodes: &[Server; 2], stop: &CancellationToken) -> [JoinHandle<Vec<String>>; 2] {
    [0, 1].map(|node| {
        let (url, stop, http) = (format!("{}/v1/events", nodes[node].admin_url), stop.clone(), http());
        tokio::spawn(async move {
            let mut accepted = Vec::new();
            for number in (0..).take_while(|_| !stop.is_cancelled()) {
                let id = format!("{node}-{number}");
                let event = json!({ "name": "comment.created", "eventId": id, "data": { "doc": number % 32 } });
                let answer = http.post(&url).bearer_auth(PUBLISHER).json(&event).send().await;
                accepted.extend((answer.unwrap().status() == 202).then_some(id));
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            accepted
        })
    })
}

/// Returns the id and the document of each event in the database.
async fn events_in(server: &Postgres) -> Vec<(String, usize)> {
    let query = "SELECT id, (data::json ->> 'doc')::int FROM mcp_events.events";
    let rows = server
        .database
        .connect()
        .await
        .query(query, &[])
        .await
        .unwrap();
    rows.iter()
        .map(|row| (row.get(0), row.get::<_, i32>(1) as usize))
        .collect()
}

/// Runs `fault` at a random moment under load, and checks that every subscriber gets all that `survivor` has.
/// Returns how many accepted events the database has lost.
async fn survives(
    nodes: &[Server; 2],
    survivor: &Postgres,
    fault: impl AsyncFnOnce(&Audience),
) -> usize {
    let (audience, stop) = (Audience::subscribe(nodes).await, CancellationToken::new());
    let publishers = load(nodes, &stop);
    audience.chatgpt.attempts(50).await;
    outlast(fastrand::u64(..500)).await;
    fault(&audience).await;
    let began = Instant::now();
    for node in nodes {
        node.logged("has opened the database again").await;
    }
    let before = events_in(survivor).await.len();
    let away = began.elapsed();
    eventually("more events", async || {
        (events_in(survivor).await.len() > before + 100).then_some(())
    })
    .await;
    stop.cancel();
    let ledger = futures_util::future::try_join_all(publishers)
        .await
        .unwrap()
        .concat();

    let kept = events_in(survivor).await;
    audience.gets(&kept).await;
    let kept_ids = BTreeSet::from_iter(kept.iter().map(|(id, _)| id));
    let lost = ledger.iter().filter(|id| !kept_ids.contains(id)).count();
    audience.poll.assert_told_of_any_loss(&kept);
    audience.stream.assert_told_of_any_loss(&kept);
    if lost > 0 {
        audience.sep.envelope("gap").await;
    } else {
        assert!(audience.sep.envelopes("gap").is_empty());
    }
    let refreshed = nodes[0]
        .client(ALICE)
        .subscribe(&audience.chatgpt, json!({}))
        .await
        .result();
    assert_eq!(refreshed["truncated"] == true, lost > 0, "{refreshed}");
    println!(
        "accepted {}, lost with the primary {lost}, kept and delivered {}, back after {away:.2?}",
        ledger.len(),
        kept.len()
    );
    lost
}

/// Waits until more events have been delivered than the standby or the dump can have.
async fn run_ahead(audience: &Audience) {
    audience
        .chatgpt
        .attempts(audience.chatgpt.ids().len() + 100)
        .await;
}

/// `MCP_EVENTS_TEST_FAILOVERS` repeats each kind of failover.
fn rounds() -> usize {
    std::env::var("MCP_EVENTS_TEST_FAILOVERS").map_or(1, |it| it.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn promoting_a_synchronous_standby_loses_nothing_and_tells_of_no_gap() {
    for _ in 0..rounds() {
        let primary = Postgres::start().await;
        let standby = primary.standby().await;
        primary.set("synchronous_standby_names", "*").await;
        standby.set("synchronous_standby_names", "").await;
        let nodes = nodes(&[&standby, &primary]).await;
        let fail_over = async |_: &Audience| {
            primary.control(&["stop", "--mode=immediate"]).await;
            standby.control(&["promote"]).await;
        };
        assert_eq!(survives(&nodes, &standby, fail_over).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn after_promoting_a_standby_that_lagged_all_that_it_has_is_delivered_and_the_loss_is_told() {
    for _ in 0..rounds() {
        let primary = Postgres::start().await;
        let standby = primary.standby().await;
        let nodes = nodes(&[&primary, &standby]).await;
        let fail_over = async |audience: &Audience| {
            standby.set("primary_conninfo", "").await;
            run_ahead(audience).await;
            primary.control(&["stop", "--mode=immediate"]).await;
            standby.control(&["promote"]).await;
        };
        assert!(survives(&nodes, &standby, fail_over).await > 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_dump_can_be_restored_under_running_nodes() {
    let server = Postgres::start().await;
    let nodes = nodes(&[&server]).await;
    let go_back = async |audience: &Audience| {
        server.dump().await;
        run_ahead(audience).await;
        server.restore().await;
    };
    assert!(survives(&nodes, &server, go_back).await > 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_on_a_restored_dump_deliver_all_and_the_log_can_repeat_what_was_lost() {
    let (server, receiver, bobs) = (
        Postgres::start().await,
        Receiver::start().await,
        Receiver::start().await,
    );
    let mut node = Server::start_on(Some(server.database.clone()), "").await;
    node.client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    node.client(BOB).subscribe(&bobs, json!({})).await.result();
    node.comment(["kept", "secret"]).await;
    server.dump().await;
    // The restart begins an epoch of which the dump knows nothing.
    server.control(&["restart"]).await;
    node.logged("has opened the database again").await;
    node.comment((0..5).map(|it| format!("lost{it}"))).await;
    let cursor = cursor_now(&node.client(BOB)).await;
    node.revoke(json!({ "principal": "bob" })).await;
    node.erase(json!({ "name": "comment.created", "eventId": "secret" }))
        .await;
    receiver.event("lost4").await;
    assert!(receiver.envelopes("gap").is_empty());
    node.stop().await;

    server.restore().await;
    node.launch().await;
    // As after a failover, the node is running.
    crate::restore::reapply(&node, &node.log()).await;
    assert_eq!(node.items("subscriptions").await.len(), 1);
    assert_eq!(node.items("events").await.len(), 1);
    let new = Vec::from_iter((0..8).map(|it| format!("new{it}")));
    node.comment(&new).await;
    for id in &new {
        receiver.event(id).await;
    }
    receiver.envelope("gap").await;
    let polled = node
        .client(BOB)
        .poll(json!({ "cursor": cursor }))
        .await
        .result();
    assert_eq!(polled["truncated"], true);
    assert_eq!(ids(&polled), new);
}
