//! What needs the binary of a release, which `.ci/released` builds and names in `MCP_EVENTS_TEST_RELEASED`.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{RELEASES, TIMELESS, WAITING, folder};
use crate::cluster::Cluster;
use crate::cursors::cursor_now;
use crate::explain::explained;
use crate::support::{ALICE, BINARY, BOB, Database, Receiver, Reply, Server, eventually};

fn released_binary() -> PathBuf {
    std::env::var_os("MCP_EVENTS_TEST_RELEASED")
        .expect("run `.ci/released`")
        .into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and a released binary"]
async fn a_rolling_upgrade_and_its_rollback_lose_nothing_and_repeat_nothing() {
    let roll = async |cluster: &mut Cluster, find_nodes: &dyn Fn(&Cluster)| {
        for binary in [PathBuf::from(BINARY), released_binary()] {
            for node in 0..3 {
                cluster.nodes[node].admin_url.clear();
                find_nodes(cluster);
                cluster.nodes[node].stop().await;
                cluster.nodes[node].binary = binary.clone();
                cluster.nodes[node].launch().await;
                find_nodes(cluster);
                cluster.balanced(3).await;
                assert_nodes_understand_each_other(cluster).await;
            }
        }
    };
    let mut cluster = Cluster::start_of(&released_binary(), "").await;
    assert_eq!(cluster.survives(roll).await, 0);
}

async fn assert_nodes_understand_each_other(cluster: &Cluster) {
    let quiet = json!({ "arguments": { "doc": "quiet" } });
    for (index, node) in cluster.nodes.iter().enumerate() {
        let other = &cluster.nodes[(index + 1) % 3];
        node.client(BOB)
            .subscribe(&cluster.receiver, quiet.clone())
            .await
            .result();
        let refreshed = other
            .client(BOB)
            .subscribe(&cluster.receiver, quiet.clone())
            .await
            .result();
        assert_eq!(refreshed["deliveryStatus"]["active"], true);
        let mut stream = node.client(BOB).stream(quiet.clone()).await;
        stream.expect("active").await;
        assert_eq!(
            other.revoke(json!({ "principal": "bob" })).await["ended"],
            2
        );
        stream.expect("terminated").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and a released binary"]
async fn a_released_node_delivers_all_that_was_waiting_on_this_one() {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let mut server = Server::start_on(Some(database), "delivery.retry = ['8s']").await;
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    receiver.on_event(|request| {
        Reply::status(if request.event_id().ends_with('0') {
            200
        } else {
            400
        })
    });
    server.comment(0..1000).await;
    receiver.attempts(1000).await;
    server.stop().await;

    receiver.on_event(Reply::accept);
    receiver.clear();
    server.binary = released_binary();
    server.launch().await;
    let failed = || {
        (0..1000)
            .filter(|number| number % 10 != 0)
            .map(|number| number.to_string())
    };
    eventually("every event that failed", async || {
        let arrived = receiver.ids();
        failed()
            .all(|id| arrived.binary_search(&id).is_ok())
            .then_some(())
    })
    .await;
}

/// Not a test: it has the latest release write its folder of fixtures.
#[tokio::test]
#[ignore = "needs PostgreSQL, pg_dump and a released binary"]
async fn write_fixtures() {
    let folder = folder(RELEASES[RELEASES.len() - 1]);
    let mut server = Server::prepare_on(None, TIMELESS);
    fs::write(
        folder.join("sqlite.json"),
        format!("{:#}\n", fill(&mut server).await),
    )
    .unwrap();
    for file in ["events.db", "events.db.key"] {
        fs::copy(server.directory().join(file), folder.join(file)).unwrap();
    }

    let database = Database::required();
    let mut server = Server::prepare_on(Some(database.clone()), TIMELESS);
    fs::write(
        folder.join("postgres.json"),
        format!("{:#}\n", fill(&mut server).await),
    )
    .unwrap();
    let dump = std::process::Command::new("pg_dump")
        .args(["--inserts", "--no-owner", &database.url])
        .output();
    let dump = String::from_utf8(dump.unwrap().stdout).unwrap();
    assert!(dump.contains("dump complete"));
    // A line that starts with a backslash is for psql.
    let statements: String = dump
        .split_inclusive('\n')
        .filter(|line| !line.starts_with('\\'))
        .collect();
    fs::write(folder.join("postgres.sql"), statements).unwrap();
}

/// Returns what the server handed out.
async fn fill(server: &mut Server) -> Value {
    server.binary = released_binary();
    server.launch().await;
    let receiver = Receiver::start().await;
    receiver.on_event(|request| match request.event_id() {
        "delivered" => Reply::status(200),
        "refused" => Reply::status(410),
        _ => Reply::status(500),
    });
    let mut handed_out = json!({ "url": receiver.url });
    handed_out["first_cursor"] = cursor_now(&server.client(ALICE)).await;
    for (token, doc) in [(ALICE, "live"), (BOB, "failing"), (BOB, "ended")] {
        let terms = json!({ "arguments": { "doc": doc }, "ttlMs": null });
        let grant = server
            .client(token)
            .sep()
            .subscribe(&receiver, terms)
            .await
            .result();
        handed_out["subscriptions"][doc] = grant["id"].clone();
    }

    let event = |id: &str, doc: &str| json!({ "name": "comment.created", "eventId": id, "data": { "doc": doc } });
    let mut delivered = event("delivered", "live");
    delivered["record"] = json!({ "whole": "é" });
    server
        .publish(json!([delivered, event("refused", "live")]))
        .await;
    explained(
        server,
        "refused",
        &["given_up", "filtered_out", "filtered_out"],
    )
    .await;
    let ended = json!({ "arguments": { "doc": "ended" } });
    server
        .client(BOB)
        .sep()
        .unsubscribe(&receiver, ended)
        .await
        .result();

    handed_out["cursor_before_waiting"] = cursor_now(&server.client(ALICE)).await;
    server
        .publish(WAITING.iter().map(|id| event(id, "failing")).collect())
        .await;
    for attempt in receiver.attempts(2 + WAITING.len()).await {
        handed_out["webhook_ids"][attempt.event_id()] = attempt.header("webhook-id").into();
    }
    server.stop().await;
    handed_out
}

#[tokio::test]
#[ignore = "needs PostgreSQL and a released binary"]
async fn tenants_wait_for_the_last_released_node_and_then_keep_it_out() {
    let database = Database::required();
    let mut released = Server::prepare_on(Some(database.clone()), "");
    released.binary = released_binary();
    released.launch().await;
    let tenants = "events = [{ name = 'ticket', access = 'authenticated', tenant = 'org' }]";
    let mut new = Server::prepare_on(Some(database), tenants);
    crate::sqlite::assert_refuses_to_start(&new, "upgrade every node").await;
    released.stop().await;
    new.launch().await;
    let mut again = tokio::process::Command::new(released_binary());
    let again = again
        .arg("serve")
        .current_dir(released.directory())
        .kill_on_drop(true)
        .output();
    assert!(
        String::from_utf8(again.await.unwrap().stderr)
            .unwrap()
            .contains("run a newer release")
    );
}
