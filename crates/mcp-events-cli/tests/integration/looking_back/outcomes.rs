//! What the lists and `explain` say of digests, refused events and resends.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::access::hooked;
use crate::delivery::subscribed;
use crate::digests::{self, comment};
use crate::explain::explained;
use crate::operate::{each, listed};
use crate::support::{ADMIN, ALICE, Receiver, Reply, Server, eventually};

fn digest_with(mut arguments: Value) -> Value {
    arguments["wait_seconds"] = 0.into();
    json!({ "name": "comment.created.digest", "arguments": arguments })
}

async fn resend(server: &Server, filter: Value) -> Value {
    let answer = server.admin("/v1/resends", ADMIN, filter.to_string());
    answer.await.json["resent"].take()
}

/// Waits until the first attempt at this event says that its resend has this outcome.
async fn until_later_outcome(server: &Server, id: &str, outcome: &str) {
    eventually(&format!("{id} to be {outcome} later"), async || {
        let attempts = server.items(&format!("deliveries?eventId={id}")).await;
        (attempts.last()?["laterOutcome"] == outcome).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_event_finds_just_the_digests_that_hold_it_with_all_their_attempts() {
    let (mut server, receiver) = digests::start("true", "").await;
    receiver.on_event(|_| Reply::status(410));
    let (client, of_a) = (server.client(ALICE), digest_with(json!({ "doc": "a" })));
    client.subscribe(&receiver, of_a).await.result();
    let events = [comment("A1", "a"), comment("B1", "b"), comment("A2", "a")];
    server.publish(json!(events)).await;
    listed(&server, "deliveries?status=given_up&eventId=A1", 1).await;

    receiver.on_event(Reply::accept);
    assert_eq!(resend(&server, json!({ "eventId": "B1" })).await, 0);
    assert_eq!(resend(&server, json!({ "eventId": "A2" })).await, 1);
    listed(&server, "deliveries", 2).await;
    for _ in ["from memory", "from the store"] {
        for id in ["A1", "A2"] {
            let attempts = server.items(&format!("deliveries?eventId={id}")).await;
            assert_eq!(each(&attempts, "status"), ["delivered", "given_up"]);
        }
        assert!(server.items("deliveries?eventId=B1").await.is_empty());
        server.crash_and_restart().await;
    }
}

#[tokio::test]
async fn an_event_that_the_hook_kept_out_of_a_digest_does_not_find_it() {
    let ((mut server, _hook), receiver) = (hooked("").await, Receiver::start().await);
    digests::turn_on(&mut server, "true");
    server.reload("").await;
    let (client, of_all) = (server.client(ALICE), digest_with(json!({})));
    client.subscribe(&receiver, of_all).await.result();
    let events = [comment("own", "alice"), comment("other", "bob")];
    server.publish(json!(events)).await;
    explained(&server, "other", &["not_visible"]).await;
    listed(&server, "deliveries?eventId=own", 1).await;
    assert!(server.items("deliveries?eventId=other").await.is_empty());
}

#[tokio::test]
async fn a_callback_that_refuses_everything_is_shown_as_failing_and_is_still_sent_to() {
    let (mut server, receiver) = subscribed("delivery.suspend_after = '1ms'").await;
    let mut count = 0;
    let mut answer = async |server: &Server, status: u16| {
        receiver.on_event(move |_| Reply::status(status));
        count += 1;
        server.comment([count]).await;
        listed(server, "deliveries", count).await;
        server.items("subscriptions").await[0]["state"].take()
    };
    for _ in 0..5 {
        assert_eq!(answer(&server, 410).await, "failing");
    }
    server.crash_and_restart().await;
    let shown = server.items("subscriptions?state=failing").await.remove(0);
    assert!(
        shown["lastError"] == "http_4xx" && shown["failedSince"].is_string(),
        "{shown}"
    );
    let printed = server.run(&["subscriptions"], b"").await.stdout;
    assert!(printed.contains("failing: http_4xx (410)"), "{printed}");

    assert_eq!(answer(&server, 200).await, "healthy");
    assert!(server.items("subscriptions?state=failing").await.is_empty());
    assert_eq!(answer(&server, 413).await, "healthy");
    assert_eq!(answer(&server, 413).await, "failing");
}

#[tokio::test]
async fn a_resend_that_a_revocation_overtakes_says_what_became_of_it() {
    for (status, outcome) in [(200, "delivered"), (503, "expired")] {
        let (server, receiver) = subscribed("").await;
        receiver.on_event(|_| Reply::status(410));
        server.comment(["e1"]).await;
        listed(&server, "deliveries?status=given_up", 1).await;
        let release = CancellationToken::new();
        let held = release.clone();
        receiver.on_event(move |_| Reply::status(status).after(&held));
        assert_eq!(resend(&server, json!({})).await, 1);
        receiver.attempts(2).await;
        server.revoke(json!({ "principal": "alice" })).await;
        let finding = server.items("explanations/e1").await.remove(0);
        assert!(
            finding["outcome"] == "expired" && finding["cause"] == "revoked",
            "{finding}"
        );

        release.cancel();
        listed(&server, "deliveries", 2).await;
        explained(&server, "e1", &[outcome]).await;
        until_later_outcome(&server, "e1", outcome).await;
    }
}

#[tokio::test]
async fn a_resend_that_the_hook_withholds_says_so() {
    let ((server, hook), receiver) = (
        hooked("auth.hook.cache = '0s'").await,
        Receiver::start().await,
    );
    receiver.on_event(|_| Reply::status(410));
    let client = server.client(ALICE);
    client.subscribe(&receiver, json!({})).await.result();
    server.publish(comment("e1", "alice")).await;
    listed(&server, "deliveries?status=given_up", 1).await;
    hook.on_request(|it| Reply::json(json!({ "allow": it.json.get("resource").is_none() })));
    assert_eq!(resend(&server, json!({})).await, 1);
    until_later_outcome(&server, "e1", "not_visible").await;
}

#[tokio::test]
async fn what_waits_beyond_its_subscriptions_expiry_says_that_a_refresh_must_come_first() {
    let (server, receiver) = digests::start("true", "delivery.retry = ['1h']").await;
    receiver.on_event(|_| Reply::status(503));
    let digest = json!({ "name": "comment.created.digest", "arguments": { "wait_seconds": 3600 } });
    let client = server.client(ALICE);
    for (minutes, needs_refresh) in [(10, true), (120, false)] {
        for mut subscription in [digest.clone(), json!({})] {
            subscription["ttlMs"] = (minutes * 60_000).into();
            client.subscribe(&receiver, subscription).await.result();
        }
        server.comment(["e1"]).await;
        let findings = eventually("both to wait for a time", async || {
            let findings = server.items("explanations/e1").await;
            Some(findings).filter(|all| all.iter().all(|it| it["until"].is_string()))
        });
        let findings = findings.await;
        let says = |detail: &&str| detail.contains("must refresh it first");
        let said = Vec::from_iter(each(&findings, "detail").iter().map(says));
        assert_eq!(said, [needs_refresh; 2], "{findings:?}");
    }
}
