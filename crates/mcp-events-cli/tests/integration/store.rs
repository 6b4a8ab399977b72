//! What survives a crash or a failing store.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use crate::delivery::subscribed;
use crate::support::{
    ALICE, BOB, PUBLISHER, Receiver, Reply, SECRET, Server, eventually, http, outlast,
};

/// `MCP_EVENTS_KILLS` sets the number of kills, for a longer trial.
#[tokio::test(flavor = "multi_thread")]
async fn kill_9_under_load_loses_nothing_and_a_repeat_keeps_its_id() {
    let (mut server, receiver) = (
        Server::start("delivery.retry = ['20ms', '1s', '1s']").await,
        Receiver::start().await,
    );
    server
        .client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let (mut random, mut ledger) = (fastrand::Rng::with_seed(9), BTreeSet::new());
    let kills = std::env::var("MCP_EVENTS_KILLS").map_or(10, |kills| kills.parse().unwrap());
    for round in 0..kills {
        let publishers = (0..4).map(|publisher| {
            let (http, url) = (http(), format!("{}/v1/events", server.admin_url));
            tokio::spawn(async move {
                let mut accepted = Vec::new();
                for id in (0..2000).map(|number| format!("{round}-{publisher}-{number}")) {
                    let event = json!({ "name": "comment.created", "eventId": id, "data": { "doc": "d1" } });
                    let Ok(answer) = http.post(&url).bearer_auth(PUBLISHER).json(&event).send().await else { break };
                    assert_eq!(answer.status(), 202);
                    accepted.push(id);
                }
                accepted
            })
        });
        let publishers: Vec<_> = publishers.collect();
        tokio::time::sleep(std::time::Duration::from_millis(random.u64(20..600))).await;
        server.crash().await;
        for publisher in publishers {
            ledger.extend(publisher.await.unwrap());
        }
        server.launch().await;
    }
    assert!(!ledger.is_empty());
    eventually("every accepted event", async || {
        ledger
            .is_subset(&receiver.ids().into_iter().collect())
            .then_some(())
    })
    .await;
    let (attempts, mut webhook_ids) = (receiver.attempts(1).await, HashMap::new());
    for attempt in &attempts {
        assert_eq!(
            *webhook_ids
                .entry(attempt.event_id())
                .or_insert(attempt.header("webhook-id")),
            attempt.header("webhook-id")
        );
    }
    let repeats = attempts.len() - webhook_ids.len();
    println!(
        "{kills} kills: {} accepted, none lost, {repeats} repeated",
        ledger.len()
    );
}

#[tokio::test]
async fn a_kill_repeats_only_what_was_unsettled_at_the_last_checkpoint() {
    let (mut server, receiver) = subscribed("delivery.timeout = '1h'").await;
    receiver.on_event(|request| {
        if request.event_id() == "hangs" {
            Reply::hang()
        } else {
            Reply::status(200)
        }
    });
    server.comment(["hangs"]).await;
    server.comment(0..500).await;
    // It asks for nothing that would bring a checkpoint about.
    let only_that = r#"queues WHERE queue LIKE '{"resume_after":null,"pending":[[1,%' AND queue NOT LIKE '%],[%'"#;
    receiver.attempts(501).await;
    eventually("a checkpoint", async || {
        (server.rows(only_that).await == 1).then_some(())
    })
    .await;
    receiver.on_event(Reply::accept);
    receiver.clear();
    server.crash_and_restart().await;
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["hangs"]);
}

#[tokio::test]
async fn a_clean_stop_repeats_nothing_and_keeps_a_waiting_retry_with_its_count() {
    let (mut server, receiver) = subscribed("delivery.retry = ['1s']").await;
    receiver.on_event(|request| {
        Reply::status(if request.event_id() == "waiting" {
            500
        } else {
            200
        })
    });
    server.comment(["waiting", "done"]).await;
    receiver.attempts(2).await;
    server.stop().await;
    server.launch().await;
    server.logged("giving up").await;
    assert_eq!(receiver.ids(), ["done", "waiting", "waiting"]);
}

#[tokio::test]
async fn while_writes_fail_nothing_is_falsely_accepted_and_the_server_recovers_by_itself() {
    let (server, receiver) = subscribed("").await;
    server.fail_writes(true).await;
    let event = json!({ "name": "comment.created", "eventId": "refused", "data": { "doc": "d1" } });
    let refusal = server
        .admin("/v1/events", PUBLISHER, event.to_string())
        .await;
    assert!(
        refusal.status == 503 && refusal.headers.contains_key("retry-after"),
        "{refusal:?}"
    );
    let changes = json!({ "ttlMs": 100, "delivery": { "secret": mcp_events::webhook::Secret::generate().expose() } });
    assert_eq!(
        server
            .client(ALICE)
            .subscribe(&receiver, changes)
            .await
            .error(-32603),
        json!({ "retryable": true })
    );

    server.fail_writes(false).await;
    assert_eq!(
        server
            .get(format!("{}/readyz", server.admin_url))
            .await
            .status,
        200
    );
    outlast(100).await;
    server.comment(["e1"]).await;
    let delivery = receiver.event("e1").await;
    assert!(
        delivery.is_signed_with(SECRET) && !delivery.header("webhook-signature").contains(' '),
        "the failed refresh changed nothing"
    );
    assert_eq!(receiver.ids(), ["e1"]);
}

#[tokio::test]
async fn retention_trims_the_log_and_with_it_the_memory_of_ids() {
    let server = Server::start("retention = '300ms'").await;
    let event = json!({ "name": "comment.created", "eventId": "e1", "data": { "doc": "d1" } });
    let cursor = server.client(BOB).poll(json!({})).await.result()["cursor"].clone();
    server.publish(event.clone()).await;
    let trimmed = async || {
        Some(
            server
                .client(BOB)
                .poll(json!({ "cursor": cursor }))
                .await
                .result(),
        )
        .filter(|poll| poll["truncated"] == true)
    };
    assert_eq!(eventually("the trim", trimmed).await["events"], json!([]));
    assert_eq!(server.publish(event).await["duplicate"], false);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn slow_clients_that_take_every_connection_leave_delivery_its_file_descriptors() {
    let (mut server, receiver) = (
        Server::prepare("delivery.retry = []"),
        Receiver::start().await,
    );
    server.limit_files(256);
    server.launch().await;
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.comment(["before"]).await;
    server.caught_up().await;
    let mut slow = Vec::new();
    for _ in 0..400 {
        let mut stream = tokio::net::TcpStream::connect(&server.url["http://".len()..])
            .await
            .unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut stream, b"P")
            .await
            .unwrap();
        slow.push(stream);
    }
    eventually("a full listener", async || {
        (server.open_files() > 128).then_some(())
    })
    .await;
    // Each of these needs a new connection, and has only one attempt.
    for id in ["e1", "e2", "e3"] {
        receiver.on_event(|_| Reply::status(200).header("connection", "close"));
        server.comment([id]).await;
        server.caught_up().await;
    }
    assert_eq!(receiver.ids(), ["before", "e1", "e2", "e3"]);
    // Each of those could use the file that the one before it had closed. These need four at once.
    receiver.on_event(|_| Reply::hang());
    server.comment(0..4).await;
    receiver.attempts(4 + 4).await;
    drop(slow);
    assert_eq!(
        http()
            .get(format!("{}/healthz", server.url))
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
}

#[tokio::test]
async fn an_event_from_a_clock_that_ran_ahead_holds_back_no_retention() {
    let mut server = Server::start("").await;
    server.comment(["ahead"]).await;
    server
        .sql("UPDATE events SET received_at = received_at + 365 * 86400 * CAST(1000 AS bigint)")
        .await;
    server.comment(["later"]).await;
    server.configure("retention = '100ms'");
    server.crash_and_restart().await;
    eventually("the trim", async || {
        (server.rows("events").await == 0).then_some(())
    })
    .await;
    assert_eq!(server.rows("clock_steps").await, 0);
}

#[tokio::test]
async fn a_damaged_subscription_stops_no_other_and_loses_nothing_once_it_is_refreshed() {
    let ((mut server, damaged), other) = (subscribed("").await, Receiver::start().await);
    server
        .client(BOB)
        .subscribe(&other, json!({}))
        .await
        .result();
    server.stop().await;
    server
        .sql("UPDATE subscriptions SET secret = NULL WHERE principal = 'alice'")
        .await;
    server.launch().await;
    server.logged("its row is damaged").await;
    server.comment(["e1"]).await;
    other.event("e1").await;
    server
        .client(ALICE)
        .subscribe(&damaged, json!({}))
        .await
        .result();
    assert!(damaged.event("e1").await.is_signed_with(SECRET));
}
