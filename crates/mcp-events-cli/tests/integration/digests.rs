//! Digests: many events in one webhook, each in exactly one, and only those that the reader may see.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::access::hooked;
use crate::cursors::{cursor_now, ids};
use crate::explain::explained;
use crate::support::{
    ADMIN, ALICE, BOB, Client, Database, PUBLISHER, Receiver, Reply, Request, SECRET, Server,
    eventually,
};

const DIGEST: &str = "comment.created.digest";

/// Gives comments a digest, from the next start or reload on.
pub(crate) fn turn_on(server: &mut Server, digest: &str) {
    let comments = server.config["events"][0].as_table_mut().unwrap();
    comments.extend(format!("digest = {digest}").parse::<toml::Table>().unwrap());
    server.configure("");
}

pub(crate) async fn start(digest: &str, changes: &str) -> (Server, Receiver) {
    let mut server = Server::prepare(changes);
    turn_on(&mut server, digest);
    server.launch().await;
    (server, Receiver::start().await)
}

fn every(wait: u32, interval: u32) -> Value {
    json!({ "name": DIGEST, "arguments": { "wait_seconds": wait, "interval_seconds": interval } })
}

async fn subscribe(client: &Client, receiver: &Receiver, subscription: Value) {
    client.subscribe(receiver, subscription).await.result();
}

pub(crate) fn comment(id: impl ToString, doc: &str) -> Value {
    json!({ "name": "comment.created", "eventId": id.to_string(), "data": { "doc": doc } })
}

fn listed(digest: &Request) -> Vec<&str> {
    ids(&digest.json["data"])
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

fn detail(finding: &Value) -> &str {
    finding["detail"].as_str().unwrap()
}

#[tokio::test]
async fn a_burst_is_one_webhook_that_fits_its_schema_and_recent_events_reads_the_rest() {
    let (server, receiver) = start("true", "").await;
    let client = server.client(ALICE).sep();
    let types = client.call("events/list", json!({})).await.result();
    let listing = &types["events"][1];
    assert_eq!(
        (&listing["name"], &listing["delivery"]),
        (&json!(DIGEST), &json!(["webhook"]))
    );
    let arguments = &listing["inputSchema"]["properties"];
    assert_eq!(arguments["interval_seconds"]["default"], 120);
    assert!(arguments["text_contains"].is_object());

    server.comment(["before"]).await;
    let mut subscription = every(1, 120);
    subscription["arguments"]["doc"] = "d1".into();
    subscribe(&client, &receiver, subscription.clone()).await;
    let burst = (0..400).map(|n| comment(n / 2 + n % 2 * 1000, ["d1", "d2"][n % 2]));
    server.publish(burst.collect()).await;
    let digest = receiver.attempts(1).await.remove(0);
    server.comment(["after"]).await;

    let data = &digest.json["data"];
    assert!(digest.is_signed_with(SECRET) && digest.json["name"] == DIGEST);
    assert!(
        jsonschema::is_valid(&listing["payloadSchema"], data),
        "{data}"
    );
    assert_eq!(
        (&data["count"], &data["truncated"]),
        (&json!(200), &json!(true))
    );
    assert_eq!(
        listed(&digest),
        Vec::from_iter((150..200).map(|n| n.to_string()))
    );
    assert!(time(&digest.json["timestamp"]) >= time(&data["from"]) + SignedDuration::from_secs(1));

    let mut question = subscription;
    (question["since"], question["until"]) = (data["from"].clone(), data["to"].clone());
    question["limit"] = 90.into();
    let mut read = Vec::new();
    loop {
        let page = client.tool("recent_events", question.clone()).await;
        let page = &page["structuredContent"];
        read.extend(ids(page).into_iter().map(|id| id.parse::<u32>().unwrap()));
        if page["more"] == false {
            break;
        }
        question["cursor"] = page["nextCursor"].clone();
    }
    assert_eq!(read, Vec::from_iter((0..200).rev()));
    let one = json!({ "name": DIGEST, "eventId": "7" });
    assert_eq!(client.tool("get_event", one).await["isError"], false);
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_its_cause() {
    let (server, receiver) = start("true", "retention = '1h'").await;
    let client = server.client(ALICE);
    for (arguments, cause) in [
        (json!({ "wait_seconds": -1 }), "from 0 to 86400"),
        (json!({ "interval_seconds": 86_401 }), "from 0 to 86400"),
        (json!({ "wait_seconds": "30" }), "whole number"),
        (json!({ "wait_seconds": 0.5 }), "whole number"),
        (json!({ "interval_seconds": 3600 }), "must be under 3600"),
        (json!({ "wait": 5 }), "wait_seconds"),
    ] {
        let subscription = json!({ "name": DIGEST, "arguments": arguments });
        let answer = client.subscribe(&receiver, subscription).await;
        answer.error(-32602);
        assert!(answer.text.contains(cause), "{}", answer.text);
    }
    let blanks = json!({ "wait_seconds": null, "interval_seconds": "" });
    subscribe(
        &client,
        &receiver,
        json!({ "name": DIGEST, "arguments": blanks }),
    )
    .await;

    client.poll(json!({ "name": DIGEST })).await.error(-32014);
    let refusal = client.try_stream(json!({ "name": DIGEST })).await.err();
    assert!(refusal.unwrap().contains("-32014"));
    let sep = server.client(ALICE).sep();
    sep.call("events/stream", json!({ "name": DIGEST }))
        .await
        .error(-32026);
    let event = json!({ "name": DIGEST, "data": { "doc": 1 } }).to_string();
    let answer = server.admin("/v1/events", PUBLISHER, event).await;
    assert!(answer.status == 422 && answer.text.contains("publish those"));
    for times in [
        json!({ "since": "2026-10-01T12:00:00" }),
        json!({ "since": "2026-10-02T00:00:00Z", "until": "2026-10-01T00:00:00Z" }),
        json!({ "cursor": "nonsense" }),
    ] {
        assert_eq!(client.tool("recent_events", times).await["isError"], true);
    }
}

#[tokio::test]
async fn a_retry_and_a_repeat_after_a_crash_are_the_same_digest_and_the_interval_outlives_it() {
    let (mut server, receiver) = start("true", "delivery.retry = ['50ms', '50ms']").await;
    let mut replies = vec![Reply::hang(), Reply::status(500)];
    receiver.on_event(move |_| replies.pop().unwrap_or_else(|| Reply::status(200)));
    subscribe(&server.client(ALICE).sep(), &receiver, every(0, 3)).await;
    server.comment(["a", "b"]).await;
    receiver.attempts(2).await;
    server.comment(["c"]).await;
    server.crash_and_restart().await;

    let attempts = receiver.attempts(4).await;
    let (next, repeats) = attempts.split_last().unwrap();
    for repeat in repeats {
        assert_eq!(repeat.header("webhook-id"), repeats[0].header("webhook-id"));
        for member in ["eventId", "timestamp", "data"] {
            assert_eq!(repeat.json[member], repeats[0].json[member]);
        }
    }
    assert_eq!(
        (listed(&repeats[0]), listed(next)),
        (vec!["a", "b"], vec!["c"])
    );
    let apart = time(&next.json["timestamp"]).duration_since(time(&repeats[0].json["timestamp"]));
    assert!(apart >= SignedDuration::from_secs(3), "{apart}");
}

#[tokio::test]
async fn a_long_replay_is_one_digest_in_which_a_hot_thing_crowds_out_no_other() {
    let (server, receiver) = start("{ latest_by = ['doc'] }", "").await;
    let mut subscription = every(0, 120);
    subscription["cursor"] = cursor_now(&server.client(ALICE)).await;
    server.publish(comment("quiet", "d0")).await;
    for batch in 0..3 {
        server.comment(batch * 1000..(batch + 1) * 1000).await;
    }
    let mut large = comment("large", "d2");
    large["data"]["text"] = "x".repeat(261_900).into();
    server.publish(large).await;
    server.caught_up().await;
    subscribe(&server.client(ALICE), &receiver, subscription).await;

    let digest = receiver.attempts(1).await.remove(0);
    let data = &digest.json["data"];
    assert_eq!(
        (&data["count"], &data["truncated"]),
        (&json!(3002), &json!(true))
    );
    assert_eq!(listed(&digest), ["quiet", "2999"]);
}

#[tokio::test]
async fn the_hook_is_asked_about_each_event_at_each_attempt_and_an_empty_digest_is_not_sent() {
    let (mut server, hook) = hooked("auth.hook.cache = '0s'").await;
    turn_on(&mut server, "true");
    server.reload("").await;
    let (alice, bob) = (Receiver::start().await, Receiver::start().await);
    // After the first attempt, Alice loses the document that she shared.
    let attempted = tokio_util::sync::CancellationToken::new();
    let has_lost = attempted.clone();
    hook.on_request(move |question| {
        let (principal, doc) = (
            &question.json["principal"],
            &question.json["resource"]["doc"],
        );
        let shares = doc == "shared" && principal == "alice" && !has_lost.is_cancelled();
        Reply::json(json!({ "allow": doc.is_null() || doc == principal || shares }))
    });
    alice.on_event(move |_| {
        let status = if attempted.is_cancelled() { 200 } else { 500 };
        attempted.cancel();
        Reply::status(status)
    });
    subscribe(&server.client(ALICE), &alice, every(0, 3600)).await;
    subscribe(&server.client(BOB), &bob, every(0, 3600)).await;
    let events = [("hidden", "carol"), ("own", "alice"), ("lost", "shared")];
    server
        .publish(events.map(|(id, doc)| comment(id, doc)).into())
        .await;

    let attempts = alice.attempts(2).await;
    assert_eq!(attempts[0].event_id(), attempts[1].event_id());
    assert_eq!(listed(&attempts[0]), ["own", "lost"]);
    assert_eq!(
        (listed(&attempts[1]), &attempts[1].json["data"]["count"]),
        (vec!["own"], &json!(1))
    );
    explained(&server, "own", &["delivered", "not_visible"]).await;
    explained(&server, "lost", &["not_visible", "not_visible"]).await;

    // The digest that was not sent has not used up Bob's hour.
    server.publish(comment("bobs", "bob")).await;
    assert_eq!(listed(&bob.attempts(1).await[0]), ["bobs"]);
    for question in hook.requests() {
        assert_eq!(question.json["name"], "comment.created");
        assert!(!question.text.contains("wait_seconds"));
    }
    let revocation = json!({ "principal": "alice", "name": "comment.created" });
    assert_eq!(server.revoke(revocation).await["ended"], 1);
}

#[tokio::test]
async fn explain_follows_an_event_through_its_digest_and_resend_sends_that_again() {
    let (mut server, receiver) = start("true", "delivery.retry = []").await;
    receiver.on_event(|_| Reply::status(500));
    let mut elsewhere = every(0, 0);
    elsewhere["arguments"]["doc"] = "d2".into();
    for subscription in [every(3600, 0), every(0, 0), elsewhere] {
        subscribe(&server.client(ALICE), &receiver, subscription).await;
    }
    server.comment(["a", "b", "c"]).await;
    let id = receiver.attempts(1).await[0].event_id().to_owned();
    explained(&server, "b", &["waiting", "given_up", "filtered_out"]).await;
    server.crash_and_restart().await;

    let findings = explained(&server, "b", &["waiting", "given_up", "filtered_out"]).await;
    let until = findings[0]["until"].as_str().unwrap();
    assert!(detail(&findings[0]).contains(&format!("waits in a digest until {until}")));
    assert!(time(&findings[0]["until"]) > Timestamp::now() + SignedDuration::from_mins(55));
    assert_eq!(findings[1]["digest"], id);
    assert_eq!(
        server.items("deliveries?status=given_up").await[0]["eventId"],
        id
    );

    for (event_id, status, outcome) in [("b", 500, "given_up"), (&id, 200, "delivered")] {
        receiver.clear();
        receiver.on_event(move |_| Reply::status(status));
        let filter = json!({ "eventId": event_id }).to_string();
        assert_eq!(
            server.admin("/v1/resends", ADMIN, filter).await.json["resent"],
            1
        );
        assert_eq!(listed(&receiver.event(&id).await), ["a", "b", "c"]);
        explained(&server, &id, &[outcome]).await;
    }
    for name in ["comment.created", DIGEST] {
        let asked = format!("c?name={name}");
        let findings = explained(&server, &asked, &["waiting", "delivered", "filtered_out"]).await;
        assert!(detail(&findings[1]).contains(&format!("delivered in digest {id}")));
    }

    turn_on(&mut server, "false");
    server.reload("").await;
    let paused = server.items("subscriptions?state=paused").await;
    assert_eq!(
        (paused.len(), &paused[0]["pauseReason"]),
        (3, &json!("event_type_removed"))
    );
}

#[tokio::test]
async fn a_digest_goes_with_its_events() {
    let (server, receiver) = start("true", "retention = '2s'").await;
    subscribe(&server.client(ALICE), &receiver, every(0, 0)).await;
    server.comment(["a"]).await;
    receiver.attempts(1).await;
    eventually("retention", async || {
        (server.rows("digests").await == 0).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn another_node_sends_the_same_digests_and_each_event_is_in_one() {
    const SUBSCRIPTIONS: usize = 32;
    let database = Database::required();
    let mut nodes = [(); 2].map(|()| Server::prepare_on(Some(database.clone()), ""));
    for node in &mut nodes {
        turn_on(node, "true");
        node.launch().await;
    }
    let receiver = Receiver::start().await;
    receiver.on_event(|_| Reply::hang());
    for doc in 0..SUBSCRIPTIONS {
        let mut subscription = every(0, 1);
        subscription["arguments"]["doc"] = doc.to_string().into();
        subscribe(&nodes[doc % 2].client(ALICE).sep(), &receiver, subscription).await;
    }
    let holders = "SELECT count(DISTINCT node) FROM mcp_events.shards";
    eventually("two holders", async || {
        (database.number(holders).await == 2).then_some(())
    })
    .await;
    let round = |round: usize| -> Value {
        let event = |doc: usize| comment(format!("{round}-{doc}"), &doc.to_string());
        (0..SUBSCRIPTIONS).map(event).collect()
    };
    nodes[0].publish(round(0)).await;
    receiver.attempts(SUBSCRIPTIONS).await;
    nodes[0].publish(round(1)).await;
    receiver.on_event(|_| Reply::status(200));
    nodes[0].kill().await;
    nodes[1].publish(round(2)).await;

    let attempts = eventually("every event", async || {
        let attempts = receiver.attempts(1).await;
        let events: BTreeSet<_> = attempts.iter().flat_map(listed).collect();
        let has_all = events.len() == 3 * SUBSCRIPTIONS;
        has_all.then_some(attempts)
    })
    .await;
    let mut digests = BTreeMap::new();
    for attempt in &attempts {
        let first = digests
            .entry(attempt.header("webhook-id"))
            .or_insert(attempt);
        assert_eq!(first.event_id(), attempt.event_id());
        assert_eq!(first.json["data"], attempt.json["data"]);
    }
    assert!(attempts.len() > digests.len());
    assert_eq!(
        digests.into_values().flat_map(listed).count(),
        3 * SUBSCRIPTIONS
    );
}
