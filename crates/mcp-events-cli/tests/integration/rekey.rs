//! A new secret key, with nothing lost.

use serde_json::json;

use crate::cluster::Cluster;
use crate::cursors::{cursor_now, ids};
use crate::sqlite::assert_refuses_to_start;
use crate::support::{ALICE, BOB, Receiver, Reply, SECRET, Server};

const FIRST: &str = SECRET.split_at(6).1;
const SECOND: &str = "AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=";
const THIRD: &str = "AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM=";
const MOVED: &str = "has moved to the new secret_key";

fn set_keys(server: &mut Server, own: &str, previous: Option<&str>) {
    server.config.remove("previous_secret_key");
    let previous = previous.map(|key| format!("previous_secret_key = '{key}'"));
    server.configure(&format!(
        "secret_key = '{own}'\n{}",
        previous.unwrap_or_default()
    ));
}

#[tokio::test]
async fn subscriptions_cursors_and_webhook_ids_outlive_two_keys_and_a_crash_halfway() {
    let changes = format!(
        "secret_key = '{FIRST}'\ndelivery.retry = {:?}",
        vec!["100ms"; 999]
    );
    let (mut server, receiver) = (Server::start(&changes).await, Receiver::start().await);
    let cursor = cursor_now(&server.client(BOB)).await;
    server
        .client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    receiver.on_event(|_| Reply::status(400));
    server.comment(["e1"]).await;
    let webhook_id = receiver.event("e1").await.header("webhook-id").to_owned();
    server.crash().await;

    for (own, previous, cause) in [
        (SECOND, None, "give that as previous_secret_key"),
        (SECOND, Some(THIRD), "previous_secret_key is not the key"),
        (FIRST, Some(SECOND), "previous_secret_key is not the key"),
        (FIRST, Some(FIRST), "needs a new secret_key"),
    ] {
        set_keys(&mut server, own, previous);
        assert_refuses_to_start(&server, cause).await;
    }
    assert_eq!(server.rows("keyrings").await, 0);

    server.fail_writes(true).await;
    set_keys(&mut server, SECOND, Some(FIRST));
    server.launch().await;
    server
        .logged("cannot move the store to the new key yet")
        .await;
    server.crash().await;
    server.fail_writes(false).await;
    set_keys(&mut server, SECOND, None);
    server.launch().await;
    server.logged(MOVED).await;
    server.crash().await;
    set_keys(&mut server, FIRST, None);
    assert_refuses_to_start(&server, "the secret key is not this store's").await;

    set_keys(&mut server, THIRD, Some(SECOND));
    receiver.clear();
    server.launch().await;
    let delivery = receiver.event("e1").await;
    assert!(delivery.is_signed_with(SECRET) && delivery.header("webhook-id") == webhook_id);
    let poll = server
        .client(BOB)
        .poll(json!({ "cursor": cursor }))
        .await
        .result();
    assert_eq!(
        (ids(&poll), &poll["truncated"]),
        (vec!["e1"], &json!(false))
    );
}

#[tokio::test]
async fn a_key_file_can_be_left_behind_and_the_secrets_then_need_no_earlier_key() {
    let (mut server, receiver) = (Server::start_on(None, "").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.configure(&format!(
        "secret_key = '{SECOND}'\nprevious_secret_key = {{ file = 'events.db.key' }}"
    ));
    server.crash_and_restart().await;
    server.logged(MOVED).await;
    server.stop().await;
    server.sql("DELETE FROM keyrings").await;
    set_keys(&mut server, SECOND, None);
    server.launch().await;
    server.comment(["e1"]).await;
    assert!(receiver.event("e1").await.is_signed_with(SECRET));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_rolling_restart_onto_a_new_key_loses_nothing_and_repeats_nothing() {
    let roll = async |cluster: &mut Cluster, find_nodes: &dyn Fn(&Cluster)| {
        for node in 0..3 {
            cluster.nodes[node].admin_url.clear();
            find_nodes(cluster);
            cluster.nodes[node].stop().await;
            set_keys(&mut cluster.nodes[node], SECOND, Some(FIRST));
            cluster.nodes[node].launch().await;
            find_nodes(cluster);
            // Nodes that have only the old key must be able to open what this one seals.
            for doc in 0..32 {
                let client = cluster.nodes[node].client(ALICE).sep();
                client
                    .subscribe(&cluster.receiver, json!({ "arguments": { "doc": doc } }))
                    .await
                    .result();
            }
            cluster.balanced(3).await;
        }
        cluster.nodes[2].logged(MOVED).await;
    };
    let mut cluster = Cluster::start("").await;
    assert_eq!(cluster.survives(roll).await, 0);
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| !node.log().contains("damaged"))
    );
    let old = Server::prepare_on(Some(cluster.database.clone()), "");
    assert_refuses_to_start(&old, "the secret key is not this store's").await;
}
