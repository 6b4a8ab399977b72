//! A store with live, failing and ended subscriptions, a record, and a delivery that was given up.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::cursors::{cursor_now, ids};
use crate::explain::explained;
use crate::support::{ADMIN, ALICE, BOB, Receiver, Reply, SECRET, Server};

/// The callback of the subscription `failing` answered 500 to these.
const WAITING: [&str; 4] = ["waiting1", "waiting2", "waiting3", "waiting4"];

/// Has a release write the store. Returns what that release told its clients.
pub(super) async fn fill(server: &mut Server) -> Value {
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

pub(super) async fn assert_opens_whole(mut server: Server, handed_out: Value) {
    let (receiver, release) = (Receiver::start().await, CancellationToken::new());
    let held = release.clone();
    receiver.on_event(move |_| Reply::status(200).after(&held));
    // The callback's port was another test's. Nothing else in a row depends on its URL.
    server
        .sql(&format!(
            "UPDATE subscriptions SET url = '{}'",
            receiver.url
        ))
        .await;
    server.launch().await;

    let listed = server.items("subscriptions?state=all").await;
    for (doc, state, ending) in [
        ("live", "healthy", Value::Null),
        ("failing", "failing", Value::Null),
        ("ended", "ended", json!("unsubscribed")),
    ] {
        let found = listed
            .iter()
            .find(|it| it["id"] == handed_out["subscriptions"][doc])
            .unwrap();
        assert_eq!(found["arguments"]["doc"], doc);
        assert_eq!(
            (&found["state"], &found["ending"]),
            (&json!(state), &ending)
        );
    }
    explained(
        &server,
        "delivered",
        &["delivered", "filtered_out", "filtered_out"],
    )
    .await;
    explained(
        &server,
        "refused",
        &["given_up", "filtered_out", "filtered_out"],
    )
    .await;
    explained(&server, "waiting1", &["filtered_out", "waiting", "expired"]).await;

    let alice = server.client(ALICE).sep();
    let poll = alice
        .poll(json!({ "cursor": handed_out["first_cursor"] }))
        .await
        .result();
    assert_eq!(
        ids(&poll),
        [&["delivered", "refused"][..], &WAITING].concat()
    );
    assert_eq!(poll["truncated"], false);
    let poll = alice
        .poll(json!({ "cursor": handed_out["cursor_before_waiting"] }))
        .await
        .result();
    assert_eq!(ids(&poll), WAITING);
    let wanted = json!({ "name": "comment.created", "eventId": "delivered" });
    let event = alice.tool("get_event", wanted).await;
    assert_eq!(
        event["structuredContent"]["record"],
        json!({ "whole": "é" })
    );
    let again =
        json!({ "name": "comment.created", "eventId": "delivered", "data": { "doc": "live" } });
    assert_eq!(server.publish(again).await["duplicate"], true);

    release.cancel();
    assert_eq!(
        server.admin("/v1/resends", ADMIN, "{}").await.json["resent"],
        1
    );
    for id in WAITING.into_iter().chain(["refused"]) {
        let delivery = receiver.event(id).await;
        assert!(delivery.is_signed_with(SECRET));
        assert_eq!(handed_out["webhook_ids"][id], delivery.header("webhook-id"));
    }
    explained(
        &server,
        "waiting4",
        &["filtered_out", "delivered", "expired"],
    )
    .await;
    assert_eq!(
        server.items("deliveries?eventId=waiting4").await[0]["attempt"],
        2
    );
    assert_eq!(
        receiver.ids(),
        [&["refused"][..], &WAITING].concat(),
        "nothing is repeated"
    );

    // It is found by its id, which is made from the URL that it was given. Nothing is sent there.
    let leave =
        json!({ "arguments": { "doc": "failing" }, "delivery": { "url": handed_out["url"] } });
    server
        .client(BOB)
        .sep()
        .unsubscribe(&receiver, leave)
        .await
        .result();
}
