//! Inputs that are within the limits, and must not take the server's memory, its disk or its log.

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::sources::polls::source;
use crate::stdio::{call, prepared};
use crate::support::{ALICE, Answer, BOB, PUBLISHER, Receiver, Server, eventually, http, outlast};

/// Asserts that the server's memory has stayed under a cap, which is far below what the input took without its bound.
fn assert_memory_under(mebibytes: usize, server: &Server) {
    let peak = server.peak_memory() >> 20;
    assert!(peak < mebibytes, "it took {peak} MiB");
}

fn small_objects(count: usize) -> String {
    format!("[{}1]", r#"{"a":1},"#.repeat(count))
}

#[tokio::test]
async fn json_of_millions_of_small_objects_is_refused_before_it_is_built() {
    let server = Server::start(&source("token", "secret = 'the-providers-secret'")).await;
    let webhook = http()
        .post(format!("{}/sources/it", server.url))
        .bearer_auth("the-providers-secret");
    assert_eq!(
        Answer::of(webhook.body(small_objects(3_000_000)))
            .await
            .status,
        413
    );

    let (client, dense) = (server.client(BOB).handshake_era(), small_objects(500_000));
    let as_id = format!(r#"{{"jsonrpc":"2.0","method":"events/list","id":{dense}}}"#);
    assert_eq!(
        Answer::of(client.raw(http::Method::POST).body(as_id))
            .await
            .status,
        400
    );
    let padding: Value = small_objects(30_000).parse().unwrap();
    client
        .poll(json!({ "padding": padding }))
        .await
        .error(-32700);
    assert_memory_under(200, &server);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_calls_to_a_tool_that_never_answers_share_a_budget_and_time_out() {
    let mut server = prepared("upstream_timeout = '6s'");
    // The child answers every request but a tool's call, so it is not replaced as frozen.
    let child = r#"grep --line-buffered -E '"method":"(initialize|ping|tools/list)"' | while read -r line; do
        echo "$line" | sed -E 's/"method":"[^"]*"/"result":{"capabilities":{}}/'
    done"#;
    fs::write(server.directory().join("child.sh"), child).unwrap();
    server.launch().await;
    let request = call(
        &server.client(ALICE),
        "hang",
        json!({ "text": "x".repeat((4 << 20) - 500) }),
    );
    // The server may answer and hang up before the whole body is sent.
    let answers = join_all((0..256).map(async |_| {
        request
            .try_clone()
            .unwrap()
            .send()
            .await
            .ok()?
            .text()
            .await
            .ok()
    }));
    let answers = Vec::from_iter(answers.await.into_iter().flatten());
    let count = |text| answers.iter().filter(|it| it.contains(text)).count();
    assert!(
        (1..=16).contains(&count("no answer and no progress")),
        "{answers:?}"
    );
    assert_memory_under(500, &server);
}

#[tokio::test]
async fn a_child_that_freezes_floods_or_never_reads_fails_the_call_and_is_replaced() {
    for (fault, cause) in [
        ("kill -STOP $$", "has stopped answering"),
        ("exec cat /dev/zero", "sent a line with no end"),
        (
            r#"exec yes '{"jsonrpc":"2.0","id":1,"method":"ping"}'"#,
            "does not read its stdin",
        ),
    ] {
        let mut server = prepared(if cause == "has stopped answering" {
            "upstream_timeout = '2s'"
        } else {
            ""
        });
        let path = server.directory().join("child.sh");
        fs::write(
            &path,
            fs::read_to_string(&path).unwrap().replace("exit 3", fault),
        )
        .unwrap();
        server.launch().await;
        let client = server.client(ALICE);
        let answer = Answer::of(call(&client, "die", json!({}))).await;
        assert!(answer.json["error"].is_object(), "{answer:?}");
        server.logged(cause).await;
        eventually("a new child", async || {
            Answer::of(call(&client, "size", json!({})))
                .await
                .json
                .get("result")
                .cloned()
        })
        .await;
        assert_memory_under(300, &server);
    }
}

#[tokio::test]
async fn subscribing_and_unsubscribing_leaves_a_bounded_number_of_rows() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    let client = server.client(BOB);
    for number in 0..120 {
        let url = format!("{}/{}", receiver.url, number.min(5));
        let changes = json!({ "arguments": { "author": format!("{number:8000}") }, "delivery": { "url": url } });
        client.subscribe(&receiver, changes.clone()).await.result();
        client.unsubscribe(&receiver, changes).await.result();
    }
    assert_eq!(
        (
            server.rows("subscriptions").await,
            server.rows("verifications").await
        ),
        (101, 1)
    );
}

#[tokio::test]
async fn bad_signatures_tokens_and_hosts_are_summed_up_in_the_log() {
    let mut server = Server::start(&source("github", "secret = 'the-providers-secret'")).await;
    let (stranger, http) = (server.client("wrong"), http());
    for _ in 0..300 {
        assert_eq!(stranger.call("events/list", json!({})).await.status, 401);
        assert_eq!(
            stranger
                .clone()
                .with("host", "other.example")
                .call("events/list", json!({}))
                .await
                .status,
            403
        );
        assert_eq!(
            Answer::of(http.post(format!("{}/sources/it", server.url)))
                .await
                .status,
            401
        );
    }
    server.stop().await;
    let accounted_for = |line: &str| match line.split_once("left out ") {
        Some((_, rest)) => rest.split(' ').next().unwrap().parse().unwrap(),
        None => usize::from(line.contains("refused a ")),
    };
    eventually("the sums", async || {
        (server.log().lines().map(accounted_for).sum::<usize>() == 900).then_some(())
    })
    .await;
    assert!(server.log().lines().count() < 150, "{}", server.log());
}

#[tokio::test]
async fn a_polled_list_of_many_new_items_is_written_in_proportion() {
    let list = "items = ''\nid = '/key'\npoll = { command = ['cat', 'answer'], every = '1s' }";
    let mut server = Server::prepare_on(None, &source("poll", list));
    let (draft, answer) = (
        server.directory().join("draft"),
        server.directory().join("answer"),
    );
    fs::write(&answer, "[]").unwrap();
    server.launch().await;
    server.logged("took the baseline").await;
    let items: Value = (0..50_000).map(|key| json!({ "key": key })).collect();
    fs::write(&draft, items.to_string()).unwrap();
    fs::rename(draft, answer).unwrap();
    for count in (5_000..=50_000).step_by(5_000) {
        eventually("the events", async || {
            (server.rows("events").await >= count).then_some(())
        })
        .await;
    }
    let written = server.bytes_written() >> 20;
    assert!(written < 150, "it wrote {written} MiB");
}

/// The server gets a disk of 16 MiB of its own, in a mount namespace.
#[tokio::test]
#[ignore = "needs unshare"]
async fn a_store_that_fills_its_disk_refuses_events_and_recovers_by_itself() {
    let mut server = Server::prepare_on(None, "store = 'disk/events.db'\nretention = '8s'");
    fs::create_dir(server.directory().join("disk")).unwrap();
    let script = r#"mount -t tmpfs -o size=16m small disk && exec "$0" serve"#;
    let binary = server.binary.display().to_string();
    server.launch_after(&format!(
        "exec unshare --map-root-user --mount sh -c '{script}' '{binary}'"
    ));
    server.launch().await;
    let batch = json!(vec![
        json!({ "name": "task.created", "data": { "text": "x".repeat(4000) } });
        50
    ])
    .to_string();
    for _ in 0..2 {
        let (mut accepted, mut retries) = (0, 0);
        let refusal = loop {
            match server.admin("/v1/events", PUBLISHER, batch.clone()).await {
                Answer { status: 202, .. } => accepted += 1,
                // Space in the write-ahead log comes back a moment later, so a publisher heeds `Retry-After`.
                _ if accepted <= 20 && retries < 4 => {
                    retries += 1;
                    outlast(1000).await;
                }
                refusal => break refusal,
            }
        };
        assert!(
            accepted > 20 && refusal.text.contains("nearly full"),
            "{accepted}: {refusal:?}"
        );
        assert_eq!(server.readiness().await, 503);
        server
            .client(BOB)
            .subscribe(&Receiver::start().await, json!({}))
            .await
            .result();
        eventually("retention", async || {
            server.items("events").await.is_empty().then_some(())
        })
        .await;
        server.until_ready().await;
    }
    assert!(!server.log().contains("disk is full"), "{}", server.log());
}
