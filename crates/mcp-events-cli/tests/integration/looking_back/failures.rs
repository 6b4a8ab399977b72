//! What outlives a restart: failed attempts, the latest delivery, and envelopes.

use serde_json::{Value, json};

use super::{encoded, moment};
use crate::delivery::subscribed;
use crate::operate::{each, listed, paged};
use crate::support::{ADMIN, ALICE, Receiver, Reply, SECRET, Server, eventually};

#[tokio::test]
async fn failures_and_the_latest_delivery_outlive_a_crash() {
    let (mut server, receiver) = subscribed("delivery.retry = ['10ms', '10ms']").await;
    let mut statuses = vec![200, 502, 503];
    receiver.on_event(move |_| Reply::status(statuses.pop().unwrap()));
    let since = moment().await;
    server.comment(["e1"]).await;
    let mut before = listed(&server, "deliveries", 3).await;
    let delivered_at = server.items("subscriptions").await[0]["lastDeliveryAt"].take();
    assert_eq!(delivered_at, before[0]["at"]);
    server.crash_and_restart().await;

    before.iter_mut().for_each(|it| it["request"] = Value::Null);
    assert_eq!(paged(&server, &["deliveries"]).await, before);
    for (query, count) in [
        (format!("since={since}&status=failed&eventId=e1"), 2),
        (format!("until={since}"), 0),
        (format!("since={}", moment().await), 0),
        ("principalContains=LIC".into(), 3),
        ("status=delivered".into(), 1),
    ] {
        assert_eq!(
            server.items(&format!("deliveries?{query}")).await.len(),
            count,
            "{query}"
        );
    }
    assert_eq!(
        server.items("subscriptions").await[0]["lastDeliveryAt"],
        delivered_at
    );
    let refreshed = server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    assert_eq!(refreshed["deliveryStatus"]["lastDeliveryAt"], delivered_at);

    server.erase(json!({ "principal": "alice" })).await;
    assert_eq!(
        server.rows("failures").await + server.rows("delivery_stats").await,
        0
    );
}

#[tokio::test]
async fn a_crash_that_no_list_came_before_keeps_the_failure_too() {
    let (mut server, receiver) = subscribed("delivery.retry = ['1h']").await;
    receiver.on_event(|_| Reply::status(503));
    server.comment(["e1"]).await;
    eventually("the row", async || {
        (server.rows("failures").await == 1).then_some(())
    })
    .await;
    server.crash_and_restart().await;
    assert_eq!(
        server.items("deliveries").await.pop().unwrap()["httpStatus"],
        503
    );
}

#[tokio::test]
async fn one_subscriptions_failures_are_bounded_and_push_out_no_others() {
    let (mut server, noisy) = subscribed("delivery.retry = ['1h']").await;
    let quiet = Receiver::start().await;
    for receiver in [&noisy, &quiet] {
        receiver.on_event(|_| Reply::status(400));
    }
    let tasks = json!({ "name": "task.created" });
    server.client(ALICE).subscribe(&quiet, tasks).await.result();
    server
        .publish(json!({ "name": "task.created", "eventId": "lone", "data": {} }))
        .await;
    server.comment(0..400).await;
    noisy.attempts(400).await;
    server.stop().await;
    assert_eq!(server.rows("failures").await, 101);
    server.launch().await;
    assert_eq!(
        each(
            &server.items("deliveries?name=task.created").await,
            "eventId"
        ),
        ["lone"]
    );
}

#[tokio::test]
async fn failures_and_refusals_go_with_retention() {
    let (server, receiver) = subscribed("retention = '2s'").await;
    receiver.on_event(|_| Reply::status(410));
    server.comment(["e1"]).await;
    server.admin("/v1/events", ADMIN, "{").await;
    for count in [2, 0] {
        eventually("the rows", async || {
            (server.rows("failures").await + server.rows("refusals").await == count).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn an_attempt_that_was_given_up_says_how_its_resend_went() {
    let (mut server, receiver) = subscribed("delivery.retry = ['1h']").await;
    receiver.on_event(|_| Reply::status(410));
    server.comment([200, 500, 410]).await;
    listed(&server, "deliveries?status=given_up", 3).await;
    let counted = server
        .get(format!("{}/v1/resends", server.admin_url))
        .await
        .json;
    assert_eq!(
        counted,
        json!({ "ready": 3, "suspended": 0, "ended": 0, "more": false })
    );
    receiver.on_event(|request| Reply::status(request.event_id().parse().unwrap()));
    server.admin("/v1/resends", ADMIN, "{}").await;
    listed(&server, "deliveries", 6).await;
    server.crash_and_restart().await;
    for (id, outcome) in [
        (200, json!("delivered")),
        (500, json!("waiting")),
        (410, Value::Null),
    ] {
        eventually("the outcome", async || {
            let first = server
                .items(&format!("deliveries?eventId={id}"))
                .await
                .pop()?;
            (first["status"] == "given_up" && first["laterOutcome"] == outcome).then_some(())
        })
        .await;
    }
    server.revoke(json!({ "principal": "alice" })).await;
    let told = server.run(&["resend", "--all"], b"").await.stderr;
    assert!(
        told.contains("Not sent: 1, whose subscription has ended"),
        "{told}"
    );
}

#[tokio::test]
async fn a_part_of_a_principal_is_found_in_any_case_and_is_never_a_pattern() {
    let tokens =
        format!(r"auth.tokens = [{{ token = '{ALICE}', principal = 'auth0|Ünal[1]*\x' }}]");
    let (server, _receiver) = subscribed(&tokens).await;
    for (part, count) in [
        ("üNAL", 1),
        ("0|", 1),
        (r"[1]*\X", 1),
        ("a|b", 0),
        ("a*l", 0),
        ("Ü.al", 0),
        ("?", 0),
        ("%", 0),
        ("\0", 0),
    ] {
        let query = format!("subscriptions?principalContains={}", encoded(part));
        assert_eq!(server.items(&query).await.len(), count, "{part}");
    }
}

#[tokio::test]
async fn an_unsent_terminated_envelope_goes_out_after_a_crash_and_then_its_secret_is_dropped() {
    let (mut server, receiver) = (
        Server::start("delivery.retry = ['1h']").await,
        Receiver::start().await,
    );
    server
        .client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    receiver.on_request(|_| Reply::status(503));
    server.revoke(json!({ "principal": "alice" })).await;
    let first = receiver.envelope("terminated").await;
    for is_crash in [false, true] {
        if is_crash {
            server.crash().await;
            receiver.on_request(Reply::accept);
        } else {
            server.stop().await;
        }
        receiver.clear();
        server.launch().await;
        let again = receiver.envelope("terminated").await;
        assert!(again.is_signed_with(SECRET) && again.json == first.json);
        assert_eq!(again.header("webhook-id"), first.header("webhook-id"));
    }
    eventually("the row to go", async || {
        (server.rows("envelopes").await == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_unsent_gap_envelope_goes_out_after_a_restart() {
    let config = "retention = '1s'\ndelivery.retry = ['1h']";
    let (mut server, receiver) = (Server::start(config).await, Receiver::start().await);
    server
        .client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    receiver.on_request(|_| Reply::status(503));
    server.comment(["lost"]).await;
    receiver.envelope("gap").await;
    server.checkpointed().await;
    server.crash().await;
    receiver.clear();
    server.launch().await;
    receiver.envelope("gap").await;

    server.stop().await;
    receiver.clear();
    receiver.on_request(Reply::accept);
    server.launch().await;
    assert!(receiver.envelope("gap").await.is_signed_with(SECRET));
    let unsent = r#"queues WHERE queue LIKE '%"gap_unsent":true%'"#;
    eventually("it to be settled", async || {
        (server.rows(unsent).await == 0).then_some(())
    })
    .await;
}
