//! What `explain` says of each subscription, from memory and from the store alone.

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::access::hooked;
use crate::delivery::subscribed;
use crate::operate::{each, paged};
use crate::support::{ADMIN, ALICE, BOB, Receiver, Reply, Server, eventually};

/// Waits until the findings, oldest subscription first, have these outcomes.
pub(crate) async fn explained(server: &Server, id: &str, outcomes: &[&str]) -> Vec<Value> {
    eventually(&format!("{id} to be {outcomes:?}"), async || {
        let mut findings = server.items(&format!("explanations/{id}")).await;
        findings.retain(|it| it["mode"] == "webhook");
        let subscriptions = server.items("subscriptions?state=all&limit=1000").await;
        let age = |finding: &Value| {
            let mut newest_first = subscriptions.iter();
            newest_first.position(|it| it["id"] == finding["subscription"])
        };
        findings.sort_by_key(age);
        findings.reverse();
        findings
            .iter()
            .map(|finding| finding["outcome"].as_str().unwrap())
            .eq(outcomes.iter().copied())
            .then_some(findings)
    })
    .await
}

fn says(finding: &Value, text: &str) -> bool {
    finding["detail"].as_str().unwrap().contains(text)
}

#[tokio::test]
async fn each_subscription_gets_its_reason_and_keeps_it_across_a_restart() {
    let mut server = Server::start("delivery.retry = ['1h']").await;
    let subscribe = async |token, status: u16, changes: Value| {
        let receiver = Receiver::start().await;
        receiver.on_event(move |_| Reply::status(status));
        server
            .client(token)
            .subscribe(&receiver, changes)
            .await
            .result();
        receiver
    };
    let _receivers = [
        subscribe(ALICE, 200, json!({ "arguments": { "doc": "d1" } })).await,
        subscribe(
            ALICE,
            200,
            json!({ "arguments": { "doc": "d1", "text_contains": "ship" } }),
        )
        .await,
        subscribe(BOB, 200, json!({})).await,
        subscribe(ALICE, 200, json!({ "ttlMs": 100 })).await,
        subscribe(ALICE, 500, json!({})).await,
        subscribe(ALICE, 410, json!({})).await,
    ];
    eventually("the expiry", async || {
        server.items("subscriptions?state=ended").await.pop()
    })
    .await;
    let data = json!({ "doc": "d1", "text": "wait" });
    server.publish(json!({ "name": "comment.created", "eventId": "a/b", "data": data, "audience": ["alice"] })).await;
    let _late = subscribe(ALICE, 200, json!({})).await;

    let outcomes = [
        "delivered",
        "filtered_out",
        "not_visible",
        "expired",
        "waiting",
        "given_up",
        "subscribed_later",
    ];
    eventually("the attempts", async || {
        (server.items("deliveries").await.len() == 3).then_some(())
    })
    .await;
    let findings = explained(&server, "a%2Fb", &outcomes).await;
    assert!(
        says(&findings[0], "accepted it at")
            && says(&findings[4], "Attempt 1 failed: the callback answered 500")
    );

    server.stop().await;
    server.launch().await;
    let findings = explained(&server, "a%2Fb", &outcomes).await;
    assert!(
        says(&findings[0], "no longer kept") && says(&findings[4], "the callback answered 500"),
        "{findings:?}"
    );
    assert_eq!(findings[1]["argument"], "text_contains");
    assert!(
        says(
            &findings[1],
            r#"needs /text to contain "ship", and it is "wait""#
        ),
        "{findings:?}"
    );
    assert!(
        says(&findings[3], "expired with no refresh") && says(&findings[5], "410"),
        "{findings:?}"
    );
    let until: jiff::Timestamp = findings[4]["until"].as_str().unwrap().parse().unwrap();
    assert!(until.duration_since(jiff::Timestamp::now()).as_mins() > 40);

    let shown = server
        .run(&["explain", "a/b", "--principal", "bob"], b"")
        .await;
    assert!(
        shown
            .stdout
            .contains("not visible  bob: comment.created {}")
            && !shown.stdout.contains("alice"),
        "{shown:?}"
    );
}

#[tokio::test]
async fn what_the_hook_withheld_is_not_visible() {
    let ((server, _hook), receiver) = (hooked("").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.comment(["e1"]).await;
    assert!(says(
        &explained(&server, "e1", &["not_visible"]).await[0],
        "not allowed"
    ));
}

#[tokio::test]
async fn a_delivery_that_was_waiting_when_its_subscription_ended_is_not_called_delivered() {
    let (mut server, receiver) = subscribed("delivery.retry = ['1h']").await;
    receiver.on_event(|request| {
        Reply::status(if request.event_id() == "good" {
            200
        } else {
            500
        })
    });
    server.comment(["good", "bad"]).await;
    eventually("the attempts", async || {
        (server.items("deliveries").await.len() == 2).then_some(())
    })
    .await;
    explained(&server, "bad", &["waiting"]).await;
    server.revoke(json!({ "principal": "alice" })).await;
    server.crash_and_restart().await;
    assert!(says(
        &explained(&server, "bad", &["expired"]).await[0],
        "was revoked"
    ));
    explained(&server, "good", &["delivered"]).await;
}

#[tokio::test]
async fn a_changed_filter_makes_earlier_events_unknown_rather_than_guessed() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({ "arguments": { "text_contains": "b" } }))
        .await
        .result();
    server.publish(json!({ "name": "comment.created", "eventId": "before", "data": { "doc": 1, "text": "ab" } })).await;
    explained(&server, "before", &["delivered"]).await;
    server.stop().await;
    server.config["events"][0]["filters"]["text_contains"]["match"] = "prefix".into();
    server.configure("");
    server.launch().await;
    // Among several nodes, it is a moment before all are known to use the new filter.
    eventually("the new filter to stand", async || {
        let id = server
            .publish(json!({ "name": "comment.created", "data": { "doc": 1, "text": "ab" } }))
            .await["eventId"]
            .take();
        let outcome = server
            .items(&format!("explanations/{}", id.as_str().unwrap()))
            .await[0]["outcome"]
            .take();
        assert!(
            outcome == "unknown" || outcome == "filtered_out",
            "{outcome}"
        );
        (outcome == "filtered_out").then_some(())
    })
    .await;
    explained(&server, "before", &["unknown"]).await;
}

#[tokio::test]
async fn an_event_that_is_not_kept_is_said_to_be_so() {
    let server = Server::start("retention = '2s'").await;
    server.comment(["e1"]).await;
    assert!(
        server
            .run(&["explain", "e1"], b"")
            .await
            .stdout
            .contains("There is no subscription")
    );
    let gone = eventually("retention", async || {
        Some(server.run(&["explain", "e1"], b"").await).filter(|it| it.code != Some(0))
    })
    .await;
    assert!(
        gone.code == Some(1) && gone.stderr.contains("retention has removed it"),
        "{gone:?}"
    );
}

#[tokio::test]
async fn an_id_that_is_used_again_is_not_explained_by_the_earlier_event() {
    let (server, receiver) = (
        Server::start("retention = '2s'").await,
        Receiver::start().await,
    );
    server
        .client(ALICE)
        .subscribe(&receiver, json!({ "arguments": { "doc": "d1" } }))
        .await
        .result();
    server.comment(["e1"]).await;
    explained(&server, "e1", &["delivered"]).await;
    let other = json!({ "name": "comment.created", "eventId": "e1", "data": { "doc": "d2" } });
    eventually("retention", async || {
        (server.publish(other.clone()).await["duplicate"] == false).then_some(())
    })
    .await;
    explained(&server, "e1", &["filtered_out"]).await;
}

#[tokio::test]
async fn a_subscriber_that_leaves_after_one_event_is_still_known_to_have_had_it() {
    let (mut server, receiver) = subscribed("").await;
    server.comment(["e1"]).await;
    eventually("the attempt", async || {
        server.items("deliveries").await.pop()
    })
    .await;
    server
        .client(ALICE)
        .unsubscribe(&receiver, json!({}))
        .await
        .result();
    server.crash_and_restart().await;
    explained(&server, "e1", &["delivered"]).await;
}

#[tokio::test]
async fn an_operator_who_hangs_up_loses_no_record() {
    let (mut server, receiver) = subscribed("").await;
    receiver.on_event(|_| Reply::status(410));
    for id in 0..20 {
        server.comment([id]).await;
        receiver.event(&id.to_string()).await;
        let mut socket = TcpStream::connect(server.admin_url.trim_start_matches("http://"))
            .await
            .unwrap();
        let request = format!(
            "GET /v1/subscriptions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN}\r\n\r\n"
        );
        socket.write_all(request.as_bytes()).await.unwrap();
    }
    server.stop().await;
    server.launch().await;
    assert_eq!(server.items("deliveries?status=given_up").await.len(), 20);
}

#[tokio::test]
async fn counts_come_first_then_what_went_wrong_and_the_long_ended_are_left_out() {
    let server = Server::start("delivery.retry = ['1h']").await;
    let mut receivers = Vec::new();
    for (token, status, doc) in [
        (BOB, 200, "d1"),
        (ALICE, 410, "d1"),
        (ALICE, 200, "d1"),
        (ALICE, 500, "d1"),
        (ALICE, 200, "d2"),
        (ALICE, 200, "d1"),
    ] {
        let receiver = Receiver::start().await;
        receiver.on_event(move |_| Reply::status(status));
        let changes = json!({ "arguments": { "doc": doc } });
        server
            .client(token)
            .subscribe(&receiver, changes)
            .await
            .result();
        receivers.push(receiver);
    }
    server.revoke(json!({ "principal": "bob" })).await;
    server.comment(["e1"]).await;
    let outcomes = [
        "expired",
        "given_up",
        "delivered",
        "waiting",
        "filtered_out",
        "delivered",
    ];
    let findings = explained(&server, "e1", &outcomes).await;
    assert_eq!(findings[0]["cause"], "revoked");
    assert_eq!(findings[1]["origin"], receivers[1].origin);

    let shown = server.run(&["explain", "e1"], b"").await.stdout;
    let counts = "Subscriptions: 1 given up, 1 waiting, 1 ended, 1 filtered out, 2 delivered";
    assert!(
        shown.lines().nth(1) == Some(counts) && shown.contains("revoked  bob"),
        "{shown}"
    );
    assert_eq!(
        each(&paged(&server, &["explain", "e1"]).await, "outcome"),
        [
            "given_up",
            "waiting",
            "expired",
            "filtered_out",
            "delivered",
            "delivered"
        ]
    );
    assert_eq!(
        server
            .items("explanations/e1?outcome=delivered")
            .await
            .len(),
        2
    );

    server
        .sql("UPDATE subscriptions SET ended_at = ended_at - 90000000")
        .await;
    let answer = server
        .get(format!("{}/v1/explanations/e1", server.admin_url))
        .await
        .json;
    assert!(
        answer["omitted"] == 1 && answer["counts"]["expired"].is_null(),
        "{answer}"
    );
    for (query, count) in [("", 5), ("state=all", 6), ("principal=bob", 1)] {
        assert_eq!(
            server
                .items(&format!("explanations/e1?{query}"))
                .await
                .len(),
            count
        );
    }
}

#[tokio::test]
async fn a_redacted_explanation_has_the_data_only_of_what_was_delivered() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    receiver.on_event(|it| Reply::status(if it.event_id() == "refused" { 410 } else { 200 }));
    let changes = json!({ "arguments": { "text_contains": "wanted" } });
    server
        .client(ALICE)
        .subscribe(&receiver, changes)
        .await
        .result();
    for (id, text, audience, outcome) in [
        ("sent", "wanted", "alice", "delivered"),
        ("filtered", "other", "alice", "filtered_out"),
        ("hidden", "wanted", "dave", "not_visible"),
        ("refused", "wanted", "alice", "given_up"),
    ] {
        let data = json!({ "doc": "d1", "text": format!("{text} and private") });
        let event = json!({ "name": "comment.created", "eventId": id, "data": data, "audience": [audience, "carol"] });
        server.publish(event).await;
        explained(&server, id, &[outcome]).await;
        let arguments = ["explain", id, "--principal", "alice", "--redact", "--json"];
        let shown = server.run(&arguments, b"").await.stdout;
        assert_eq!(shown.contains("private"), id == "sent", "{shown}");
        assert!(
            shown.contains(outcome) && !shown.contains("carol") && !shown.contains("Gone"),
            "{shown}"
        );
    }
    let url = |query| format!("{}/v1/explanations/sent?{query}", server.admin_url);
    assert!(
        !server
            .get(url("redact=true&principal=bob"))
            .await
            .text
            .contains("private")
    );
    assert_eq!(server.get(url("redact=true")).await.status, 422);
    assert_eq!(
        server.get(url("redact=yes&principal=bob")).await.status,
        400
    );
}

#[tokio::test]
async fn a_type_whose_own_name_ends_in_digest_is_listed_and_keeps_its_data_when_redacted() {
    let types = "events = [
        { name = 'news', access = 'authenticated' },
        { name = 'news.digest', access = 'authenticated' },
    ]";
    let (server, receiver) = (Server::start(types).await, Receiver::start().await);
    let changes = json!({ "name": "news.digest", "arguments": {} });
    let subscribed = server.client(ALICE).subscribe(&receiver, changes).await;
    subscribed.result();
    let events = json!([
        { "name": "news", "eventId": "other", "data": {} },
        { "name": "news.digest", "eventId": "own", "data": { "text": "weekly" } },
    ]);
    server.publish(events).await;

    let listed = server.items("events?name=news.digest").await;
    assert_eq!(each(&listed, "eventId"), ["own"]);
    explained(&server, "own", &["delivered"]).await;
    let arguments = [
        "explain",
        "own",
        "--principal",
        "alice",
        "--redact",
        "--json",
    ];
    let shown = server.run(&arguments, b"").await.stdout;
    assert!(shown.contains("weekly"), "{shown}");
}
