//! Three nodes on one PostgreSQL, with a ledger of every event that was answered 202.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::cursors::{cursor_now, ids};
use crate::support::{
    ALICE, BINARY, BOB, Database, PUBLISHER, Receiver, Reply, Server, eventually, http,
};

/// One in every shard.
const SUBSCRIPTIONS: usize = 32;
/// The most that a node which is lost may have delivered since its last checkpoint. The publishers send at most
/// 300 events a second, a third of them its own, so this is 0.6 s of its work.
const UNSAVED: usize = 60;

pub(crate) struct Cluster {
    pub(crate) database: Database,
    pub(crate) nodes: [Server; 3],
    pub(crate) receiver: Receiver,
}

impl Cluster {
    /// The nodes start at once on an empty database. Each subscription gets the events of its own `doc`.
    pub(crate) async fn start(changes: &str) -> Self {
        Self::start_of(Path::new(BINARY), changes).await
    }

    pub(crate) async fn start_of(binary: &Path, changes: &str) -> Self {
        let database = Database::required();
        let start = async || {
            let mut node = Server::prepare_on(Some(database.clone()), changes);
            node.binary = binary.into();
            node.launch().await;
            node
        };
        let cluster = Self {
            nodes: tokio::join!(start(), start(), start()).into(),
            database,
            receiver: Receiver::start().await,
        };
        for doc in 0..SUBSCRIPTIONS {
            let changes = json!({ "arguments": { "doc": doc } });
            cluster.nodes[doc % 3]
                .client(ALICE)
                .sep()
                .subscribe(&cluster.receiver, changes)
                .await
                .result();
        }
        cluster.balanced(3).await;
        cluster
    }

    pub(crate) async fn balanced(&self, nodes: i64) {
        let holders = "SELECT count(*) FROM (SELECT FROM mcp_events.shards GROUP BY node HAVING count(node) >= 10) held
                       WHERE NOT EXISTS (SELECT FROM mcp_events.shards WHERE node IS NULL)";
        eventually("the shards to even out", async || {
            (self.database.number(holders).await == nodes).then_some(())
        })
        .await;
    }

    async fn more_arrive(&self) {
        self.receiver
            .attempts(self.receiver.ids().len() + 2 * SUBSCRIPTIONS)
            .await;
    }

    /// Publishes to every node while `fault` runs. Asserts that nothing accepted is lost, and counts the repeats.
    pub(crate) async fn survives(
        &mut self,
        fault: impl AsyncFnOnce(&mut Self, &dyn Fn(&Self)),
    ) -> usize {
        let (urls, stop) = (Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
        let find_nodes = |cluster: &Self| {
            *urls.lock() = cluster
                .nodes
                .iter()
                .map(|node| node.admin_url.clone())
                .collect()
        };
        find_nodes(self);
        let publishers = [0, 1, 2].map(|node| {
            let (urls, stop, http) = (urls.clone(), stop.clone(), http());
            tokio::spawn(async move {
                let mut accepted = Vec::new();
                for number in (0..10_000).take_while(|_| !stop.is_cancelled()) {
                    let (id, url) = (format!("{node}-{number}"), format!("{}/v1/events", urls.lock()[node]));
                    let event =
                        json!({ "name": "comment.created", "eventId": id, "data": { "doc": number % SUBSCRIPTIONS } });
                    if !url.starts_with('/') {
                        let answer = http
                            .post(url)
                            .bearer_auth(PUBLISHER)
                            .json(&event)
                            .timeout(Duration::from_secs(3))
                            .send()
                            .await;
                        accepted.extend(answer.is_ok_and(|answer| answer.status() == 202).then_some(id));
                    }
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                accepted
            })
        });
        // So that far more has been delivered than may be repeated.
        self.receiver.attempts(8 * UNSAVED).await;
        fault(self, &find_nodes).await;
        self.more_arrive().await;
        stop.cancel();
        let ledger: BTreeSet<_> = futures_util::future::try_join_all(publishers)
            .await
            .unwrap()
            .concat()
            .into_iter()
            .collect();
        assert!(ledger.len() > 8 * UNSAVED);
        let arrived = || self.receiver.ids().into_iter().collect::<BTreeSet<_>>();
        eventually("every accepted event", async || {
            ledger.is_subset(&arrived()).then_some(())
        })
        .await;
        for node in self.nodes.iter().filter(|node| !node.admin_url.is_empty()) {
            node.caught_up().await;
        }
        let attempts = self.receiver.attempts(1).await;
        let deliveries: BTreeSet<_> = attempts
            .iter()
            .map(|attempt| (attempt.event_id(), attempt.header("webhook-id")))
            .collect();
        let events: BTreeSet<_> = deliveries.iter().map(|(event, _)| event).collect();
        assert_eq!(
            deliveries.len(),
            events.len(),
            "a repeat keeps its webhook-id"
        );
        println!(
            "{} accepted, none lost, {} repeated",
            ledger.len(),
            attempts.len() - deliveries.len()
        );
        attempts.len() - deliveries.len()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_rolling_restart_loses_nothing_and_repeats_nothing() {
    let rolling = async |cluster: &mut Cluster, find_nodes: &dyn Fn(&Cluster)| {
        for node in 0..3 {
            cluster.nodes[node].admin_url.clear();
            find_nodes(cluster);
            cluster.nodes[node].stop().await;
            cluster.nodes[node].launch().await;
            find_nodes(cluster);
            cluster.balanced(3).await;
        }
    };
    assert_eq!(Cluster::start("").await.survives(rolling).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_killed_nodes_work_moves_to_the_others() {
    let kill = async |cluster: &mut Cluster, find_nodes: &dyn Fn(&Cluster)| {
        cluster.nodes[0].admin_url.clear();
        find_nodes(cluster);
        cluster.nodes[0].kill().await;
        cluster.balanced(2).await;
    };
    assert!(Cluster::start("").await.survives(kill).await <= UNSAVED);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_is_paused_past_its_lease_loses_nothing_and_rejoins() {
    let pause = async |cluster: &mut Cluster, _: &dyn Fn(&Cluster)| {
        let mut stream = cluster.nodes[0]
            .client(BOB)
            .stream(json!({ "arguments": { "doc": "quiet" } }))
            .await;
        stream.expect("active").await;
        cluster.nodes[0].signal("STOP");
        cluster.balanced(2).await;
        cluster.nodes[0].signal("CONT");
        assert!(
            stream.next().await.unwrap().get("result").is_some(),
            "it may have missed a revocation, so it closes its streams"
        );
        cluster.nodes[0].logged("lease ran out").await;
        cluster.balanced(3).await;
    };
    assert!(Cluster::start("").await.survives(pause).await <= UNSAVED);
}

/// It restarts the server that every other test uses, so it runs alone.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and MCP_EVENTS_TEST_RESTART as a command that restarts it"]
async fn an_immediate_restart_of_the_database_loses_nothing() {
    let restart = async |cluster: &mut Cluster, _: &dyn Fn(&Cluster)| {
        let command = std::env::var("MCP_EVENTS_TEST_RESTART").unwrap();
        assert!(
            tokio::process::Command::new("sh")
                .args(["-c", &command])
                .status()
                .await
                .unwrap()
                .success()
        );
        for node in &cluster.nodes {
            eventually("readiness", async || {
                (node.get(format!("{}/readyz", node.admin_url)).await.status == 200).then_some(())
            })
            .await;
        }
    };
    Cluster::start("").await.survives(restart).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_on_one_node_holds_on_all_once_it_is_answered_even_on_one_that_is_paused() {
    let Cluster {
        nodes: [first, second, paused],
        receiver,
        ..
    } = &Cluster::start("delivery.retry = ['3s', '3s', '3s']").await;
    let mut stream = second
        .client(ALICE)
        .stream(json!({ "arguments": { "doc": "quiet" } }))
        .await;
    stream.expect("active").await;
    receiver.on_event(|_| Reply::status(500));
    first
        .publish(
            (0..SUBSCRIPTIONS)
                .map(|doc| json!({ "name": "comment.created", "data": { "doc": doc } }))
                .collect(),
        )
        .await;
    // A node that is frozen between its last check and its write sends that one attempt, so it is frozen
    // while all its retries wait. They fall due during the revocation, which waits four seconds for it.
    eventually("every first attempt to fail", async || {
        (first.items("deliveries?status=failed").await.len() >= SUBSCRIPTIONS).then_some(())
    })
    .await;

    paused.signal("STOP");
    assert_eq!(
        first.revoke(json!({ "principal": "alice" })).await["ended"],
        SUBSCRIPTIONS + 1
    );
    let at_the_answer = receiver.ids().len();
    paused.signal("CONT");
    stream.expect("terminated").await;
    eventually("the paused node", async || {
        (paused.metric("subscriptions").await == 0.0).then_some(())
    })
    .await;
    paused.sentinel().await;
    assert_eq!(receiver.ids().len(), at_the_answer);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn any_node_answers_for_what_another_began() {
    let Cluster {
        nodes: [first, second, third],
        receiver,
        ..
    } = &Cluster::start("").await;
    let cursor = cursor_now(&first.client(BOB)).await;
    first
        .client(BOB)
        .subscribe(receiver, json!({}))
        .await
        .result();
    second.comment(["e1"]).await;
    assert_eq!(
        ids(&third
            .client(BOB)
            .poll(json!({ "cursor": cursor }))
            .await
            .result()),
        ["e1"]
    );
    for node in [first, second, third] {
        let status = async || {
            node.client(BOB)
                .subscribe(receiver, json!({}))
                .await
                .result()["deliveryStatus"]
                .clone()
        };
        eventually("the delivery's status", async || {
            status().await["lastDeliveryAt"].is_string().then_some(())
        })
        .await;
    }
    third
        .client(BOB)
        .sep()
        .unsubscribe(receiver, json!({}))
        .await
        .result();
    first.comment(["e2"]).await;
    for node in [first, second, third] {
        node.caught_up().await;
    }
    assert_eq!(receiver.ids(), ["e1"]);

    let (slow, release, client) = (
        Receiver::start().await,
        CancellationToken::new(),
        first.client(BOB),
    );
    let held = release.clone();
    slow.on_request(move |request| Reply::accept(request).after(&held));
    let (subscribed, ()) = tokio::join!(client.subscribe(&slow, json!({})), async {
        slow.envelope("verification").await;
        second
            .client(BOB)
            .sep()
            .unsubscribe(&slow, json!({}))
            .await
            .result();
        release.cancel();
    });
    subscribed.error(-32012);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_with_an_old_config_ends_nothing_and_serves_the_new_event_types() {
    let mut cluster = Cluster::start("").await;
    let [new, old, _] = &mut cluster.nodes;
    let add = |list: &mut toml::Value, entry: &str| {
        list.as_array_mut()
            .unwrap()
            .push(entry.parse::<toml::Table>().unwrap().into())
    };
    add(
        &mut new.config["events"],
        "name = 'added'\naccess = 'authenticated'",
    );
    add(
        &mut new.config["auth"]["tokens"],
        "token = 'added-0123456789abcdef'\nprincipal = 'carol'",
    );
    new.reload("").await;
    new.client("added-0123456789abcdef")
        .subscribe(&cluster.receiver, json!({ "name": "added" }))
        .await
        .result();

    old.stop().await;
    old.launch().await;
    old.logged("a later config").await;
    old.publish(json!({ "name": "added", "eventId": "e1", "data": {} }))
        .await;
    cluster.receiver.event("e1").await;
    assert_eq!(
        cluster
            .database
            .number("SELECT count(ended_at) FROM mcp_events.subscriptions")
            .await,
        0
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_node_delivers_what_a_reload_breaks_while_the_store_cannot_end_it() {
    let mut cluster = Cluster::start("").await;
    let reloading = &mut cluster.nodes[0];
    reloading.fail_writes(true).await;
    reloading
        .reload(&format!(
            "auth.tokens = [{{ token = '{BOB}', principal = 'bob' }}]"
        ))
        .await;
    reloading.logged("will end once the store works").await;
    for node in &cluster.nodes {
        assert_eq!(node.metric("subscriptions").await, 0.0);
    }

    cluster.nodes[0].fail_writes(false).await;
    let ended = "SELECT count(ended_at) FROM mcp_events.subscriptions";
    eventually("the store to end them", async || {
        (cluster.database.number(ended).await == SUBSCRIPTIONS as i64).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_later_of_two_requests_wins_on_whichever_node() {
    let Cluster {
        nodes: [first, second, _],
        ..
    } = &Cluster::start("").await;
    crate::challenge::assert_the_later_request_wins(first, second).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn unrelated_deliveries_go_on_during_revocations_that_never_pause() {
    let Cluster {
        nodes, receiver, ..
    } = &Cluster::start("").await;
    let revocations = std::cell::Cell::new(0);
    let loops = futures_util::future::join_all((0..8).map(async |number| {
        loop {
            assert_eq!(
                nodes[number % 2]
                    .revoke(json!({ "principal": "nobody" }))
                    .await["ended"],
                0
            );
            revocations.set(revocations.get() + 1);
        }
    }));
    let deliveries = async {
        // Longer than a node's lease stays fresh, and so longer than it keeps sending without reading its messages.
        crate::support::outlast(2000).await;
        let events = (0..SUBSCRIPTIONS)
            .map(|doc| json!({ "name": "comment.created", "data": { "doc": doc } }));
        nodes[0].publish(events.collect()).await;
        receiver.attempts(SUBSCRIPTIONS).await;
    };
    tokio::select! {
        _ = loops => {}
        () = deliveries => assert!(revocations.get() > 8),
    }
}
