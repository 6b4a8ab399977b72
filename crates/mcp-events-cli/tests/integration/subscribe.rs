//! Making, refreshing and ending webhook subscriptions.

use std::time::Duration;

use jiff::Timestamp;
use mcp_events::webhook::Secret;
use serde_json::{Value, json};

use crate::support::{ALICE, Answer, BOB, Receiver, Reply, SECRET, Server, eventually, outlast};

/// Asserts that the grant ends `seconds` after some moment of the call.
async fn assert_lifetime(seconds: i64, call: impl Future<Output = Answer>) {
    let (before, grant, after) = (
        Timestamp::now().as_millisecond(),
        call.await.result(),
        Timestamp::now().as_millisecond(),
    );
    let end = grant["refreshBefore"]
        .as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .as_millisecond();
    assert!(
        (before..=after).contains(&(end - seconds * 1000)),
        "{grant}"
    );
}

#[tokio::test]
async fn spellings_of_the_same_arguments_are_one_subscription() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    let id = async |token, arguments: &str| {
        let delivery = json!({ "url": receiver.url, "secret": SECRET });
        let params = format!(r#"{{"name":"comment.created","delivery":{delivery}{arguments}}}"#);
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"events/subscribe","params":{params}}}"#);
        Answer::of(
            server
                .client(token)
                .handshake_era()
                .raw(http::Method::POST)
                .body(body),
        )
        .await
        .result()["id"]
            .clone()
    };
    for (one, other) in [
        (
            r#","arguments":{"doc":"d","author":"a"}"#,
            r#","arguments":{"author":"a","doc":"d"}"#,
        ),
        (r#","arguments":{"doc":1}"#, r#","arguments":{"doc":1.0}"#),
        (
            r#","arguments":{"doc":"é"}"#,
            r#","arguments":{"doc":"\u00e9"}"#,
        ),
        ("", r#","arguments":{}"#),
    ] {
        assert_eq!(id(ALICE, one).await, id(ALICE, other).await);
        assert_ne!(id(ALICE, one).await, id(BOB, one).await);
    }
    assert_eq!(
        receiver.envelopes("verification").len(),
        2,
        "one challenge for each principal"
    );
    assert_eq!(
        server.revoke(json!({ "principal": "alice" })).await["ended"],
        4
    );
}

#[tokio::test]
async fn neighbouring_large_integers_are_two_subscriptions_with_their_own_events() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    let mut expected = Vec::new();
    for doc in [9_007_199_254_740_992_u64, 9_007_199_254_740_993] {
        expected.push((
            doc,
            server
                .client(ALICE)
                .subscribe(&receiver, json!({ "arguments": { "doc": doc } }))
                .await
                .result(),
        ));
    }
    for (doc, grant) in expected {
        server.publish(json!({ "name": "comment.created", "eventId": doc.to_string(), "data": { "doc": doc } })).await;
        assert_eq!(
            grant["id"],
            receiver
                .event(&doc.to_string())
                .await
                .header("x-mcp-subscription-id")
        );
    }
    server.caught_up().await;
    assert_eq!(receiver.ids().len(), 2);
}

#[tokio::test]
async fn bad_params_are_refused_before_the_callback_hears_anything() {
    let (server, receiver, plain) = (
        Server::start("").await,
        Receiver::start().await,
        Receiver::plain().await,
    );
    let client = server.client(BOB);
    for changes in [
        json!({ "delivery": { "secret": "whsec_c2hvcnQ=" } }),
        json!({ "delivery": { "secret": "" } }),
        json!({ "delivery": { "url": plain.url } }),
        json!({ "delivery": { "url": format!("{}#f", receiver.url) } }),
        json!({ "delivery": { "url": receiver.url.replace("://", "://u:p@") } }),
        json!({ "delivery": { "url": format!("{}/{}", receiver.url, "x".repeat(2048)) } }),
        json!({ "delivery": null }),
        json!({ "delivery": { "secret": null } }),
        json!({ "arguments": { "undeclared": 1 } }),
        json!({ "arguments": { "author": 1 } }),
        json!({ "arguments": { "text_contains": 1 } }),
        json!({ "arguments": { "doc": "x".repeat(8192) } }),
        json!({ "arguments": { "doc": 1e30 } }),
        json!({ "arguments": [] }),
        json!({ "arguments": { "doc": vec![1; 101] } }),
        json!({ "ttlMs": "soon" }),
    ] {
        client.subscribe(&receiver, changes).await.error(-32602);
    }
    let hidden = client
        .subscribe(&receiver, json!({ "name": "task.created" }))
        .await;
    assert_eq!(hidden.error(-32011), json!({ "kind": "event" }));
    assert_eq!(
        hidden.text,
        client
            .subscribe(&receiver, json!({ "name": "nothing" }))
            .await
            .text
    );
    let push = client
        .subscribe(&receiver, json!({ "delivery": { "mode": "push" } }))
        .await;
    assert_eq!(
        push.error(-32014),
        json!({ "feature": "deliveryMode", "value": "push" })
    );
    assert_eq!(receiver.connections() + plain.connections(), 0);
}

#[tokio::test]
async fn the_cap_stops_new_subscriptions_but_not_refreshes_or_other_principals() {
    let (server, receiver) = (
        Server::start("limits.subscriptions_per_principal = 2").await,
        Receiver::start().await,
    );
    let subscribe = async |token, doc: u8| {
        server
            .client(token)
            .subscribe(&receiver, json!({ "arguments": { "doc": doc } }))
            .await
    };
    let answers = futures_util::future::join_all((0..6).map(|doc| subscribe(ALICE, doc))).await;
    let (granted, refused): (Vec<_>, Vec<_>) = (0..)
        .zip(answers)
        .partition(|(_, answer)| answer.json.get("result").is_some());
    assert_eq!(
        (granted.len(), refused[0].1.error(-32013)),
        (2, json!({ "limit": "subscriptions", "max": 2 }))
    );
    subscribe(ALICE, granted[0].0).await.result();
    subscribe(BOB, 0).await.result();
}

#[tokio::test]
async fn a_lifetime_is_clamped_and_no_expiry_is_granted_only_where_allowed() {
    let (server, receiver) = (
        Server::start("delivery.min_ttl = '1m'").await,
        Receiver::start().await,
    );
    let client = server.client(ALICE);
    assert_lifetime(86_400, client.subscribe(&receiver, json!({}))).await;
    for (asked, seconds) in [
        (json!(120_000), 120),
        (json!(-5), 60),
        (json!(1e300), 30 * 86_400),
        (Value::Null, 30 * 86_400),
    ] {
        assert_lifetime(
            seconds,
            client.subscribe(&receiver, json!({ "ttlMs": asked })),
        )
        .await;
    }
    let mut server = Server::start("delivery.max_ttl = 'never'").await;
    let client = server.client(ALICE);
    assert_lifetime(86_400, client.subscribe(&receiver, json!({}))).await;
    assert!(
        client
            .subscribe(&receiver, json!({ "ttlMs": 1e300 }))
            .await
            .result()["refreshBefore"]
            .is_string()
    );
    assert_eq!(
        client
            .subscribe(&receiver, json!({ "ttlMs": null }))
            .await
            .result()
            .get("refreshBefore"),
        Some(&Value::Null)
    );
    server.crash_and_restart().await;
    server.comment(["e1"]).await;
    receiver.event("e1").await;
}

#[tokio::test]
async fn expiry_and_refresh_hold_across_a_restart() {
    let (mut server, lapsing, refreshed) = (
        Server::start("").await,
        Receiver::start().await,
        Receiver::start().await,
    );
    server
        .client(ALICE)
        .subscribe(&lapsing, json!({ "ttlMs": 1000 }))
        .await
        .result();
    server
        .client(ALICE)
        .subscribe(&refreshed, json!({ "ttlMs": 1000 }))
        .await
        .result();
    let grant = server
        .client(ALICE)
        .subscribe(&refreshed, json!({ "ttlMs": 600_000 }))
        .await
        .result();
    server.crash_and_restart().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    server.comment(["e1"]).await;
    refreshed.event("e1").await;
    let again = server
        .client(ALICE)
        .subscribe(&refreshed, json!({}))
        .await
        .result();
    assert_eq!(
        (&again["id"], &again["deliveryStatus"]["active"]),
        (&grant["id"], &json!(true))
    );
    server.caught_up().await;
    assert_eq!(
        (
            lapsing.ids().len(),
            refreshed.envelopes("verification").len()
        ),
        (0, 1)
    );
}

#[tokio::test]
async fn a_rotated_secret_signs_beside_the_old_one_until_the_grace_ends() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    let [second, third] = [(); 2].map(|()| Secret::generate().expose());
    for secret in [SECRET, &second, &second] {
        server
            .client(ALICE)
            .subscribe(&receiver, json!({ "delivery": { "secret": secret } }))
            .await
            .result();
    }
    server.configure("delivery.rotation_grace = '100ms'");
    server.crash_and_restart().await;
    server.comment(["e1"]).await;
    let delivery = receiver.event("e1").await;
    assert!(delivery.is_signed_with(SECRET) && delivery.is_signed_with(&second));

    server
        .client(ALICE)
        .subscribe(&receiver, json!({ "delivery": { "secret": third } }))
        .await
        .result();
    outlast(100).await;
    server.comment(["e2"]).await;
    let delivery = receiver.event("e2").await;
    assert!(delivery.is_signed_with(&third) && !delivery.header("webhook-signature").contains(' '));
}

#[tokio::test]
async fn unsubscribe_ends_only_the_callers_own_and_an_unknown_key_depends_on_the_dialect() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    let grant = server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server
        .client(BOB)
        .unsubscribe(&receiver, json!({ "id": grant["id"] }))
        .await
        .result();
    assert_eq!(
        server
            .client(BOB)
            .sep()
            .unsubscribe(&receiver, json!({}))
            .await
            .error(-32023),
        json!({ "kind": "subscription" })
    );
    server.comment(["e1"]).await;
    receiver.event("e1").await;
    assert_eq!(
        server
            .client(ALICE)
            .sep()
            .unsubscribe(&receiver, json!({}))
            .await
            .result(),
        json!({ "resultType": "complete" })
    );
    server.comment(["e2"]).await;
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["e1"]);
}

#[tokio::test]
async fn identical_subscribes_at_once_all_succeed_and_make_one_subscription() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    let client = server.client(ALICE);
    let answers =
        futures_util::future::join_all((0..8).map(|_| client.subscribe(&receiver, json!({}))))
            .await;
    let mut ids: Vec<_> = answers
        .into_iter()
        .map(|answer| answer.result()["id"].clone())
        .collect();
    ids.dedup();
    server.comment(["e1"]).await;
    receiver.event("e1").await;
    server.caught_up().await;
    assert_eq!((ids.len(), receiver.ids().len()), (1, 1));
}

#[tokio::test]
async fn a_failing_callback_is_suspended_and_a_refresh_resumes_it_with_nothing_lost() {
    let server =
        Server::start("delivery = { suspend_after = '1ms', retry = ['300ms', '300ms', '300ms'] }")
            .await;
    let (receiver, client) = (Receiver::start().await, server.client(ALICE));
    receiver.on_event(|_| Reply::status(500));
    client.subscribe(&receiver, json!({})).await.result();
    server.comment(["e1", "e2", "e3"]).await;
    receiver.attempts(3).await;
    // Longer than the whole schedule, which would otherwise have run out.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    receiver.on_event(Reply::accept);
    receiver.clear();
    server.comment(["e4"]).await;
    server.sentinel().await;
    assert!(receiver.ids().is_empty());

    let status = client.subscribe(&receiver, json!({})).await.result()["deliveryStatus"].clone();
    assert!(
        status["active"] == false
            && status["lastError"] == "http_5xx"
            && status["failedSince"].is_string(),
        "{status}"
    );
    receiver.attempts(4).await;
    assert_eq!(receiver.ids(), ["e1", "e2", "e3", "e4"]);
    let healthy = async || {
        Some(client.subscribe(&receiver, json!({})).await.result()["deliveryStatus"].clone())
            .filter(|it| it["lastError"].is_null())
    };
    let status = eventually("a healthy status", healthy).await;
    assert!(
        status["active"] == true
            && status["lastDeliveryAt"].is_string()
            && status.get("failedSince").is_none(),
        "{status}"
    );
}

#[tokio::test]
async fn a_subscription_with_no_expiry_ends_once_its_callback_has_stayed_dead() {
    let server = Server::start("delivery = { max_ttl = 'never', abandon_after = '500ms' }").await;
    let (receiver, client) = (Receiver::start().await, server.client(ALICE).sep());
    receiver.on_event(|_| Reply::status(500));
    client
        .subscribe(&receiver, json!({ "ttlMs": null }))
        .await
        .result();
    server.comment(["e1"]).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(
        receiver.envelopes("terminated").is_empty(),
        "one event that fails does not show that the callback is dead"
    );
    server.comment(["e2", "e3"]).await;
    assert_eq!(
        receiver.envelope("terminated").await.json["error"]["data"],
        json!({ "kind": "subscription" })
    );
    client.unsubscribe(&receiver, json!({})).await.error(-32023);
}
