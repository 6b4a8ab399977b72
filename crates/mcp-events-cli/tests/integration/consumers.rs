//! Streams and pollers are subscribers too: the lists show them, `explain` judges them, and a revocation reaches them.

use serde_json::{Value, json};

use crate::cursors::{cursor_now, ids};
use crate::support::{ALICE, BOB, Database, Receiver, Server, eventually, http, outlast};
use crate::tenants::{client, with_tenants};
use crate::waking::Home;

fn fields(items: &[Value], names: &[&str]) -> Value {
    let pick = |item: &Value| Value::from_iter(names.iter().map(|name| item[name].clone()));
    items.iter().map(pick).collect()
}

async fn outcomes(server: &Server, id: &str) -> Value {
    let found = server.items(&format!("explanations/{id}")).await;
    fields(&found, &["mode", "outcome", "argument"])
}

#[tokio::test]
async fn a_watcher_with_a_typo_in_its_filter_is_listed_and_explained() {
    let server = Server::start("").await;
    server.comment(["before"]).await;
    let mut stream = server
        .client(ALICE)
        .stream(json!({ "arguments": { "doc": "dl" } }))
        .await;
    stream.expect("active").await;
    let cursor = cursor_now(&server.client(BOB)).await;
    server.comment(["e1"]).await;

    let listed = server.items("subscriptions").await;
    assert_eq!(
        fields(&listed, &["mode", "principal", "state", "url"]),
        json!([
            ["poll", "bob", "healthy", ""],
            ["push", "alice", "healthy", ""]
        ])
    );
    let typo = json!(["push", "filtered_out", "doc"]);
    assert_eq!(
        outcomes(&server, "e1").await,
        json!([["poll", "waiting", null], typo])
    );
    let polled = server.client(BOB).poll(json!({ "cursor": cursor })).await;
    assert_eq!(ids(&polled.result()), ["e1"]);
    assert_eq!(
        outcomes(&server, "e1").await,
        json!([typo, ["poll", "delivered", null]])
    );
    assert_eq!(
        outcomes(&server, "before").await,
        json!([
            ["poll", "subscribed_later", null],
            ["push", "subscribed_later", null]
        ])
    );
    let pollers = server.items("subscriptions?mode=poll").await;
    assert_eq!(
        fields(&pollers, &["deliveries", "lastEventId"]),
        json!([[1, "e1"]])
    );

    let own = server
        .client(ALICE)
        .tool("my_subscriptions", json!({}))
        .await;
    let own = own["structuredContent"]["subscriptions"]
        .as_array()
        .unwrap();
    assert_eq!(
        fields(own, &["mode", "seen", "matched"]),
        json!([["push", 1, 0]])
    );
    for command in [&["subscriptions"][..], &["explain", "e1"]] {
        let printed = server.run(command, b"").await.stdout;
        assert!(
            printed.contains("(a stream)") && printed.contains(r#"{"doc":"dl"}"#),
            "{printed}"
        );
    }
}

#[tokio::test]
async fn a_stream_that_has_closed_explains_what_it_missed_until_it_is_back() {
    let server = Server::start("").await;
    let mut stream = server.client(ALICE).stream(json!({})).await;
    stream.expect("active").await;
    server.comment(["e1"]).await;
    let cursor = stream.expect("event").await["cursor"].take();
    drop(stream);
    let ended = eventually("the stream to end", async || {
        server.items("subscriptions?state=ended").await.pop()
    })
    .await;
    assert_eq!(ended["ending"], "disconnected");

    server.comment(["e2"]).await;
    assert_eq!(
        outcomes(&server, "e1").await,
        json!([["push", "delivered", null]])
    );
    assert_eq!(
        outcomes(&server, "e2").await,
        json!([["push", "expired", null]])
    );
    let mut stream = server
        .client(ALICE)
        .stream(json!({ "cursor": cursor }))
        .await;
    stream.expect("active").await;
    stream.expect("event").await;
    assert_eq!(
        outcomes(&server, "e2").await,
        json!([["push", "delivered", null]])
    );
    assert_eq!(server.items("subscriptions").await[0]["id"], ended["id"]);
}

#[tokio::test]
async fn a_client_that_starts_again_further_on_is_not_said_to_have_got_what_it_skipped() {
    let server = Server::start("").await;
    let alice = server.client(ALICE);
    for (skipped, read) in [("before", "e1"), ("skipped", "e2")] {
        server.comment([skipped]).await;
        let cursor = cursor_now(&alice).await;
        server.comment([read]).await;
        alice.poll(json!({ "cursor": cursor })).await.result();
    }
    for (id, outcome) in [
        ("before", "subscribed_later"),
        ("e1", "delivered"),
        ("skipped", "unknown"),
        ("e2", "delivered"),
    ] {
        assert_eq!(
            outcomes(&server, id).await,
            json!([["poll", outcome, null]]),
            "{id}"
        );
    }
    server
        .client(BOB)
        .poll(json!({ "since": "2026-01-01T00:00:00Z" }))
        .await
        .result();
    assert!(
        server.items("subscriptions?principal=bob").await.is_empty(),
        "asking for a cursor is not polling"
    );
}

#[tokio::test]
async fn pages_hold_each_webhook_and_poller_once_and_newest_first() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    for doc in 0..7 {
        let (client, changes) = (server.client(ALICE), json!({ "arguments": { "doc": doc } }));
        match doc % 3 {
            0 => client.subscribe(&receiver, changes).await.result(),
            _ => client.poll(changes).await.result(),
        };
        outlast(1).await;
    }
    let (mut docs, mut after) = (Vec::new(), String::new());
    loop {
        let page = server
            .get(format!(
                "{}/v1/subscriptions?limit=2{after}",
                server.admin_url
            ))
            .await
            .json;
        docs.extend(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["arguments"]["doc"].clone()),
        );
        let Some(next) = page["next"].as_str() else {
            break;
        };
        after = format!("&after={next}");
    }
    assert_eq!(docs, [6, 5, 4, 3, 2, 1, 0]);
}

/// The poller is seen by `first`, revoked there, and polls next on `second`.
async fn a_revoked_poller_is_refused_once(first: &Server, second: &Server) {
    let poll = async |server: &Server, doc: &str, cursor: &Value| {
        server
            .client(ALICE)
            .poll(json!({ "arguments": { "doc": doc }, "cursor": cursor }))
            .await
    };
    let cursor = poll(first, "d1", &Value::Null).await.result()["cursor"].take();
    poll(first, "d2", &cursor).await.result();
    let revocation = json!({ "principal": "alice", "arguments": { "doc": "d1" } });
    assert_eq!(first.revoke(revocation.clone()).await["ended"], 1);
    assert_eq!(second.revoke(revocation).await["ended"], 0);

    let refused = poll(second, "d1", &cursor).await;
    assert!(refused.text.contains("access was revoked"), "{refused:?}");
    poll(second, "d2", &cursor).await.result();
    let ended = first.items("subscriptions?state=ended").await;
    assert_eq!(
        fields(&ended, &["arguments", "ending"]),
        json!([[{ "doc": "d1" }, "revoked"]])
    );

    // It is not a ban.
    poll(first, "d1", &cursor).await.result();
    assert_eq!(second.items("subscriptions").await.len(), 2);
}

#[tokio::test]
async fn a_revocation_reaches_a_poller() {
    let server = Server::start("").await;
    a_revoked_poller_is_refused_once(&server, &server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_reaches_a_poller_on_a_node_that_has_never_served_it() {
    let database = Database::required();
    let start = || Server::start_on(Some(database.clone()), "");
    a_revoked_poller_is_refused_once(&start().await, &start().await).await;
}

#[tokio::test]
async fn one_stream_is_revoked_by_its_id() {
    let server = Server::start("").await;
    let open = async |doc| {
        let mut stream = server
            .client(ALICE)
            .stream(json!({ "arguments": { "doc": doc } }))
            .await;
        stream.expect("active").await;
        stream
    };
    let mut revoked = open("d2").await;
    let id = server.items("subscriptions").await[0]["id"].take();
    let mut spared = open("d1").await;
    let answer = server
        .revoke(json!({ "principal": "alice", "subscription": id }))
        .await;
    assert_eq!(answer["ended"], 1);
    revoked.expect("terminated").await;
    server.comment(["e1"]).await;
    spared.expect("event").await;
    assert_eq!(
        server.items("subscriptions?state=ended").await[0]["ending"],
        "revoked"
    );
}

#[tokio::test]
async fn a_tenants_pollers_are_its_own_and_go_when_it_is_erased() {
    let (server, _hook) = with_tenants().await;
    for tenant in ["acme", "7"] {
        client(&server, "ann", tenant)
            .poll(json!({ "name": "ticket" }))
            .await
            .result();
    }
    assert_eq!(
        fields(&server.items("subscriptions?tenant=7").await, &["tenant"]),
        json!([["7"]])
    );
    let own = client(&server, "ann", "7")
        .tool("my_subscriptions", json!({}))
        .await;
    assert_eq!(
        own["structuredContent"]["subscriptions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let vague = format!(
        "{}/v1/subscriptions?principal=ann&redact=true",
        server.admin_url
    );
    assert_eq!(server.get(vague).await.status, 422);
    assert_eq!(
        server.revoke(json!({ "principal": "ann" })).await["status"],
        422
    );

    server.erase(json!({ "tenant": "7" })).await;
    assert_eq!(
        fields(&server.items("subscriptions?state=all").await, &["tenant"]),
        json!([["acme"]])
    );
}

#[tokio::test]
async fn a_watcher_says_what_it_has_seen_and_matched_and_when_its_source_fails() {
    let source =
        "[[sources]]\nname = 'it'\nprovider = 'token'\nsecret = 's'\naccess = 'authenticated'";
    let home = Home::start(source).await;
    let mut watchers = Vec::new();
    for mode in ["push", "poll"] {
        watchers.push(
            home.watch(&["--mode", mode, "--arguments", r#"{"doc":"dl"}"#])
                .await,
        );
    }
    let mut of_source = home.spawn(&["watch", "it.received"]);
    of_source.said("watching").await;
    home.server.comment(["e1", "e2"]).await;
    let post = |secret| {
        http()
            .post(format!("{}/sources/it/{secret}", home.server.url))
            .send()
    };
    post("wrong").await.unwrap();
    for watcher in &mut watchers {
        let line = watcher.said("comment.created: seen 2, matched 0").await;
        assert!(
            line.contains("typo") && line.contains("dl") && line.contains("d1"),
            "{line}"
        );
    }
    of_source.said("it.received: its source is failing").await;
    post("s").await.unwrap();
    of_source.said("it.received: its source works again").await;

    assert_eq!(
        home.server
            .revoke(json!({ "principal": "alice", "name": "comment.created" }))
            .await["ended"],
        2
    );
    for watcher in watchers {
        assert_eq!(watcher.code().await, Some(1));
    }
}
