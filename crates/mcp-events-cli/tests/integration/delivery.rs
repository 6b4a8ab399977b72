//! What a callback receives, and what each of its replies leads to.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use axum::body::Body;
use futures_util::{FutureExt, stream};
use serde_json::{Value, json};

use crate::support::{ALICE, BOB, PUBLISHER, Receiver, Reply, SECRET, Server};

/// A server, with Alice subscribed to every comment.
pub(crate) async fn subscribed(changes: &str) -> (Server, Receiver) {
    let (server, receiver) = (Server::start(changes).await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    (server, receiver)
}

/// Fails the first attempt at each event.
fn fail_once(receiver: &Receiver, reply: impl Fn() -> Reply + Send + 'static) {
    let mut seen = HashSet::new();
    receiver.on_event(move |request| {
        if seen.insert(request.event_id().to_owned()) {
            reply()
        } else {
            Reply::status(200)
        }
    });
}

#[tokio::test]
async fn a_matching_event_arrives_signed_and_others_stay_away() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    server.comment(["earlier"]).await;
    let arguments = json!({ "doc": ["d1", "d2"], "text_contains": "ship" });
    let grant = server
        .client(ALICE)
        .subscribe(&receiver, json!({ "arguments": arguments }))
        .await
        .result();
    let timestamp = "2026-10-01T12:05:00+02:00";
    let comment = |id, doc, text| json!({ "name": "comment.created", "eventId": id, "timestamp": timestamp, "data": { "doc": doc, "text": text } });
    server
        .publish(json!([
            comment("doc", "d3", "ship it"),
            comment("text", "d1", "wait"),
            comment("e1", "d2", "ship it")
        ]))
        .await;

    let delivery = receiver.event("e1").await;
    let data = json!({ "doc": "d2", "text": "ship it" });
    let cursor = delivery.json["cursor"].as_str().unwrap();
    assert_eq!(
        delivery.json,
        json!({ "eventId": "e1", "name": "comment.created", "timestamp": timestamp, "data": data, "cursor": cursor })
    );
    assert!(
        delivery.is_signed_with(SECRET) && grant["id"] == delivery.header("x-mcp-subscription-id")
    );
    assert_eq!(
        (
            delivery.header("webhook-id"),
            delivery.header("content-type")
        ),
        ("e1", "application/json")
    );
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["e1"]);
}

#[tokio::test]
async fn a_retry_keeps_its_id_and_is_signed_afresh() {
    let (server, receiver) = (
        Server::start("delivery.retry = ['1500ms']").await,
        Receiver::start().await,
    );
    let mut seen = HashSet::new();
    receiver.on_event(move |request| {
        Reply::status(if seen.insert(request.header("webhook-id").to_owned()) {
            503
        } else {
            200
        })
    });
    for token in [ALICE, BOB] {
        server
            .client(token)
            .sep()
            .subscribe(&receiver, json!({}))
            .await
            .result();
    }
    server.comment(["the-event"]).await;
    let mut attempts = receiver.attempts(4).await;
    attempts.sort_by_key(|attempt| attempt.header("x-mcp-subscription-id").to_owned());
    for pair in attempts.chunks(2) {
        assert_eq!(pair[0].header("webhook-id"), pair[1].header("webhook-id"));
        assert!(
            pair[0].header("webhook-timestamp") < pair[1].header("webhook-timestamp")
                && pair[1].is_signed_with(SECRET)
        );
    }
    let [alices, bobs] = [0, 2].map(|index| attempts[index].header("webhook-id"));
    assert!(
        alices != bobs && !alices.contains("the-event"),
        "a SEP-3415 id is its delivery's own"
    );
}

#[tokio::test]
async fn attempts_end_with_the_schedule_and_each_failure_is_logged() {
    let (server, receiver) = subscribed("").await;
    receiver.on_event(|_| Reply::status(500));
    server.comment(["e1"]).await;
    assert!(
        server
            .logged("giving up")
            .await
            .contains("the callback answered 500")
    );
    server.caught_up().await;
    assert_eq!(
        (
            receiver.ids().len(),
            server.log().matches("delivery failed").count()
        ),
        (4, 4)
    );
}

#[tokio::test]
async fn a_410_or_a_413_ends_the_delivery_but_not_the_subscription() {
    let (server, receiver) = subscribed("").await;
    receiver.on_event(|request| Reply::status(request.event_id().parse().unwrap()));
    server.comment([410, 413]).await;
    receiver.attempts(2).await;
    server.comment([200]).await;
    receiver.event("200").await;
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["200", "410", "413"]);
}

#[tokio::test]
async fn retry_after_lengthens_the_wait_up_to_an_hour() {
    for (asked, logged) in [("120", "retrying in 120s"), ("999999", "retrying in 3600s")] {
        let (server, receiver) = subscribed("").await;
        receiver.on_event(move |_| Reply::status(429).header("retry-after", asked));
        server.comment(["e1"]).await;
        server.logged(logged).await;
        server.sentinel().await;
        assert_eq!(receiver.ids(), ["e1"]);
    }
}

#[tokio::test]
async fn a_redirect_is_a_failed_attempt_and_proxy_variables_are_ignored() {
    let (receiver, elsewhere, proxy) = (
        Receiver::start().await,
        Receiver::start().await,
        Receiver::plain().await,
    );
    let mut server = Server::prepare("");
    server.environment = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"]
        .map(|name| (name, proxy.origin.clone()))
        .into();
    server.launch().await;
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let location = elsewhere.url.clone();
    fail_once(&receiver, move || {
        Reply::status(307).header("location", &location)
    });
    server.comment(["e1"]).await;
    receiver.attempts(2).await;
    assert_eq!((elsewhere.connections(), proxy.connections()), (0, 0));
}

#[tokio::test]
async fn the_status_decides_whatever_the_body_of_the_reply() {
    let (server, receiver) = subscribed("delivery.timeout = '1s'").await;
    receiver.on_event(|request| match request.event_id() {
        "large" => Reply::new(vec![b'x'; 200_000]),
        "binary" => Reply::new(vec![0xff_u8, 0, 0xfe]),
        _ => Reply::new(Body::from_stream(stream::pending::<io::Result<Vec<u8>>>())),
    });
    server.comment(["large", "binary", "endless"]).await;
    receiver.attempts(3).await;
    server.caught_up().await;
    assert_eq!(
        (
            receiver.ids().len(),
            server.log().matches("delivery failed").count()
        ),
        (3, 0)
    );
}

#[tokio::test]
async fn connections_are_reused() {
    let (server, receiver) = subscribed("").await;
    for round in 0..10 {
        server.comment(round * 50..(round + 1) * 50).await;
        receiver.attempts((round + 1) * 50).await;
    }
    assert!(
        receiver.connections() <= 64,
        "{} connections for 500 events",
        receiver.connections()
    );
}

#[tokio::test]
async fn a_callback_that_hangs_with_a_backlog_does_not_hold_up_another_on_its_host() {
    assert_holds_up_no_other(Reply::hang).await;
}

#[tokio::test]
async fn a_callback_that_trickles_its_reply_does_not_hold_up_another_on_its_host() {
    let byte = async |()| {
        Some((
            tokio::time::sleep(Duration::from_millis(100))
                .map(|()| io::Result::Ok("x"))
                .await,
            (),
        ))
    };
    assert_holds_up_no_other(move || Reply::new(Body::from_stream(stream::unfold((), byte)))).await;
}

async fn assert_holds_up_no_other(slow: impl Fn() -> Reply + Send + 'static) {
    let (server, receiver) = subscribed("delivery.timeout = '10m'").await;
    receiver.on_event(move |request| {
        if request.target == "/hook" {
            slow()
        } else {
            Reply::status(200)
        }
    });
    let healthy = json!({ "name": "task.created", "delivery": { "url": format!("{}/healthy", receiver.origin) } });
    server
        .client(ALICE)
        .subscribe(&receiver, healthy)
        .await
        .result();
    for batch in 0..3 {
        server.comment(batch * 1000..(batch + 1) * 1000).await;
    }
    server
        .publish(json!({ "name": "task.created", "eventId": "task", "data": {} }))
        .await;
    assert_eq!(receiver.event("task").await.target, "/healthy");
    assert!(
        receiver.ids().len() < 20,
        "a callback that has not answered is not sent its whole backlog"
    );
}

#[tokio::test]
async fn events_that_always_fail_hold_up_no_other() {
    let (server, receiver) = subscribed("delivery = { retry = ['1h'], timeout = '10m' }").await;
    receiver.on_event(|request| match request.event_id() {
        "hangs" => Reply::hang(),
        id => Reply::status(if id.starts_with("good") { 200 } else { 500 }),
    });
    server
        .comment((0..20).map(|number| format!("bad{number}")))
        .await;
    server.comment(["good1"]).await;
    receiver.event("good1").await;
    server.comment(["hangs", "good2"]).await;
    receiver.event("good2").await;
}

#[tokio::test]
async fn a_backlog_larger_than_a_queue_arrives_whole_and_once() {
    let (server, receiver) = subscribed("").await;
    let release = tokio_util::sync::CancellationToken::new();
    let held = release.clone();
    receiver.on_event(move |_| Reply::status(200).after(&held));
    for batch in 0..3 {
        server.comment(batch * 1000..(batch + 1) * 1000).await;
    }
    server
        .publish(json!({ "name": "comment.created", "data": { "doc": "d1" }, "audience": ["bob"] }))
        .await;
    server.comment(["last"]).await;
    release.cancel();
    receiver.attempts(3001).await;
    server.caught_up().await;
    let ids = receiver.ids();
    assert_eq!(
        (ids.len(), ids.iter().collect::<HashSet<_>>().len()),
        (3001, 3001)
    );
}

#[tokio::test]
async fn no_attempt_starts_after_an_unsubscribe_is_answered() {
    let (server, receiver) = subscribed("").await;
    let release = tokio_util::sync::CancellationToken::new();
    let held = release.clone();
    receiver.on_event(move |_| Reply::status(200).after(&held));
    for batch in 0..20 {
        server.comment(batch * 1000..(batch + 1) * 1000).await;
    }
    release.cancel();
    receiver.attempts(50).await;
    server
        .client(ALICE)
        .unsubscribe(&receiver, json!({}))
        .await
        .result();
    let at_the_answer = receiver.ids().len();
    server.sentinel().await;
    assert_eq!(receiver.ids().len(), at_the_answer);
    assert!(at_the_answer < 20_000, "a backlog was left");
}

#[tokio::test]
async fn data_keeps_its_bytes_on_every_attempt_and_across_a_restart() {
    let (mut server, receiver) = subscribed("delivery.retry = ['300ms', '300ms', '300ms']").await;
    let data = "{\"z\":1.10,\n \"doc\":123456789012345678901234567890,\"a\":\"\\u00e9\\u0000\"}";
    receiver.on_event(|_| Reply::status(500));
    assert_eq!(
        server
            .admin(
                "/v1/events",
                PUBLISHER,
                format!(r#"{{"name":"comment.created","data":{data}}}"#)
            )
            .await
            .status,
        202
    );
    receiver.attempts(1).await;
    server.crash_and_restart().await;
    let before = receiver.ids().len();
    assert!(
        receiver
            .attempts(before + 1)
            .await
            .iter()
            .all(|attempt| attempt.text.contains(data))
    );
}

#[tokio::test]
async fn the_largest_event_that_is_accepted_makes_a_body_of_exactly_the_limit() {
    let (server, receiver) = subscribed("").await;
    let event = |id: &str, length| json!({ "name": "comment.created", "eventId": id, "data": { "doc": "x".repeat(length) } });
    server.publish(event("e1", 0)).await;
    let room = 262_144 - receiver.event("e1").await.text.len();
    let refusal = server
        .admin("/v1/events", PUBLISHER, event("e2", room + 1).to_string())
        .await;
    assert!(
        refusal.status == 413
            && refusal.text.contains("262145 bytes")
            && refusal.text.contains("summary"),
        "{refusal:?}"
    );
    server.publish(event("e3", room)).await;
    assert_eq!(receiver.event("e3").await.text.len(), 262_144);
}

#[tokio::test]
async fn an_event_type_without_replay_has_only_null_cursors() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    let changes = json!({ "name": "typing.started", "cursor": "anything" });
    let grant = server
        .client(ALICE)
        .subscribe(&receiver, changes.clone())
        .await
        .result();
    assert_eq!(
        (grant.get("cursor"), &grant["truncated"]),
        (Some(&Value::Null), &json!(false))
    );
    let mut stream = server.client(ALICE).stream(changes.clone()).await;
    let active = stream.expect("active").await;
    assert_eq!(
        (active.get("cursor"), &active["truncated"]),
        (Some(&Value::Null), &json!(false))
    );
    server
        .publish(json!({ "name": "typing.started", "eventId": "e1", "data": {} }))
        .await;
    assert_eq!(
        receiver.event("e1").await.json.get("cursor"),
        Some(&Value::Null)
    );
    assert_eq!(
        stream.expect("event").await.get("cursor"),
        Some(&Value::Null)
    );
    server
        .client(ALICE)
        .sep()
        .poll(changes.clone())
        .await
        .error(-32026);
    assert_eq!(
        server.client(ALICE).poll(changes).await.error(-32014)["value"],
        "poll"
    );
}

#[tokio::test]
async fn the_attempt_log_is_off_unless_asked_for() {
    for enabled in [false, true] {
        let (mut server, receiver) =
            subscribed(&format!("delivery.log_attempts = {enabled}")).await;
        server.comment(["e1"]).await;
        let delivery = receiver.event("e1").await;
        server.stop().await;
        if enabled {
            assert!(
                server
                    .logged(&delivery.text)
                    .await
                    .contains(delivery.header("webhook-signature"))
            );
        }
        assert_eq!(server.log().contains("/hook"), enabled);
    }
}

#[tokio::test]
async fn a_callback_is_reached_by_name_and_its_certificate_must_have_that_name() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    let by_name = receiver.origin.replace("127.0.0.1", "localhost");
    server
        .client(ALICE)
        .subscribe(&receiver, json!({ "delivery": { "url": by_name } }))
        .await
        .result();
    server.comment(["e1"]).await;
    assert_eq!(
        receiver.event("e1").await.header("host"),
        &by_name["https://".len()..]
    );

    let (misnamed, certificate) = Receiver::with_name("other.example").await;
    std::fs::write(server.directory().join("ca.pem"), certificate).unwrap();
    server.crash_and_restart().await;
    let url = misnamed.url.replace("127.0.0.1", "localhost");
    server
        .client(ALICE)
        .subscribe(&misnamed, json!({ "delivery": { "url": url } }))
        .await
        .error(-32015);
    server.logged("not valid for name \"localhost\"").await;
}

#[tokio::test]
async fn a_connection_that_the_receiver_closed_while_idle_is_no_failed_attempt() {
    let (server, receiver) = subscribed("delivery.retry = []").await;
    for id in ["e1", "e2", "e3"] {
        server.caught_up().await;
        receiver.close_connections();
        server.comment([id]).await;
        receiver.event(id).await;
    }
    assert!(receiver.connections() == 4 && !server.log().contains("delivery failed"));
}
