//! No user, callback or event holds up another. Whatever is in the way here stays for good, so no test times
//! anything. The benchmark measures the same loads.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::access::hooked;
use crate::delivery::subscribed;
use crate::support::{ALICE, BOB, Receiver, Reply, Server, eventually};

const NEVER: &str = "delivery = { retry = ['1h'], timeout = '1h' }";

fn is_even(id: &str) -> bool {
    id.parse::<u32>().unwrap().is_multiple_of(2)
}

/// A config with this many users besides Bob, and their tokens.
fn crowd(size: usize) -> (String, Vec<String>) {
    let tokens: Vec<String> = (0..size)
        .map(|user| format!("user-{user}-0123456789abcdef"))
        .collect();
    let entries = tokens
        .iter()
        .map(|token| format!("{{ token = '{token}', principal = '{token:.9}' }},"));
    (
        format!(
            "auth.tokens = [{} {{ token = '{BOB}', principal = 'bob' }}]",
            entries.collect::<String>()
        ),
        tokens,
    )
}

async fn subscribe_all(server: &Server, tokens: &[String], receiver: &Receiver) {
    for some in tokens.chunks(50) {
        join_all(some.iter().map(async |token| {
            server
                .client(token)
                .subscribe(receiver, json!({}))
                .await
                .result()
        }))
        .await;
    }
}

/// Bob subscribes to a type of his own, and gets an event.
async fn assert_a_bystander_is_served(server: &Server) {
    server.sentinel().await;
}

#[tokio::test]
async fn good_events_pass_more_rejected_ones_than_a_queue_holds_and_explain_finds_those() {
    let (server, receiver) = subscribed(NEVER).await;
    receiver.on_event(|request| {
        Reply::status(if is_even(request.event_id()) {
            200
        } else {
            400
        })
    });
    for batch in 0..3 {
        server.comment(batch * 1000..(batch + 1) * 1000).await;
    }
    let failures = async || server.metric(r#"attempts_total{status="failed"}"#).await;
    eventually("every first attempt", async || {
        (failures().await == 1500.0).then_some(())
    })
    .await;
    assert_eq!(receiver.attempts(3000).await.len(), 3000);
    server.checkpointed().await;
    assert_eq!(server.rows("retries").await, 1500 - 256);
    for id in (1..3000).step_by(250) {
        let finding = &server.items(&format!("explanations/{id}")).await[0];
        assert!(
            finding["outcome"] == "waiting" && finding["until"].is_string(),
            "{finding}"
        );
    }
}

#[tokio::test]
async fn retries_that_wait_in_the_store_outlive_a_restart_and_keep_their_count() {
    let (mut server, receiver) = subscribed("delivery.retry = ['8s']").await;
    receiver.on_event(|request| {
        Reply::status(if is_even(request.event_id()) {
            200
        } else {
            400
        })
    });
    server.comment(0..1000).await;
    eventually("a shelf", async || {
        (server.rows("retries").await > 0).then_some(())
    })
    .await;
    server.stop().await;
    server.launch().await;
    server.caught_up().await;
    let mut attempts = HashMap::<String, usize>::new();
    for id in receiver.ids() {
        *attempts.entry(id).or_default() += 1;
    }
    assert_eq!(attempts.len(), 1000);
    assert!(
        attempts
            .iter()
            .all(|(id, count)| *count == if is_even(id) { 1 } else { 2 })
    );
    server.checkpointed().await;
    assert_eq!(
        (server.rows("retries").await, server.rows("missed").await),
        (0, 500)
    );
}

#[tokio::test]
async fn retry_after_pauses_that_subscription_across_a_restart_and_no_other_on_its_host() {
    let (mut server, receiver) = subscribed("").await;
    server
        .client(BOB)
        .subscribe(
            &receiver,
            json!({ "delivery": { "url": format!("{}/bob", receiver.origin) } }),
        )
        .await
        .result();
    receiver.on_event(|request| match request.target.as_str() {
        "/bob" => Reply::status(200),
        _ => Reply::status(429).header("retry-after", "600"),
    });
    server.comment(["e1"]).await;
    server.logged("retrying in 600s").await;
    server.comment(["e2"]).await;
    receiver.event("e2").await;
    server.stop().await;
    server.launch().await;
    server.comment(["e3"]).await;
    receiver.event("e3").await;
    server.sentinel().await;
    assert_eq!(receiver.ids(), ["e1", "e1", "e2", "e3"]);
    let finding = &server.items("explanations/e3?principal=alice").await[0];
    assert!(
        finding["detail"]
            .as_str()
            .unwrap()
            .contains("asked for a pause")
            && finding["until"].is_string(),
        "{finding}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_whose_callbacks_hang_holds_up_nobody_and_its_failures_are_summed_up() {
    let (config, tokens) = crowd(400);
    let (mut server, receiver) = (
        Server::start(&format!("{NEVER}\n{config}")).await,
        Receiver::start().await,
    );
    subscribe_all(&server, &tokens, &receiver).await;
    receiver.on_event(|_| Reply::hang());
    server.comment(["e1"]).await;
    receiver.attempts(tokens.len()).await;
    assert_a_bystander_is_served(&server).await;

    receiver.close_connections();
    let failing = async || server.metric("failing_subscriptions").await;
    eventually("every failure", async || {
        // An attempt on a connection that had been idle is made again on a new one.
        receiver.close_connections();
        (failing().await == 400.0).then_some(())
    })
    .await;
    server.stop().await;
    server.logged("more attempts failed").await;
    assert!(server.log().matches("delivery failed").count() < 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_that_hangs_gets_a_bounded_number_of_questions_and_holds_up_nobody_who_does_not_need_it()
 {
    let (config, tokens) = crowd(600);
    let ((server, hook), receiver) = (hooked(&config).await, Receiver::start().await);
    subscribe_all(&server, &tokens, &receiver).await;
    hook.clear();
    hook.on_request(|_| Reply::hang());
    server.comment(["e1"]).await;
    eventually("the hook's questions", async || {
        (hook.requests().len() >= 256).then_some(())
    })
    .await;
    assert_a_bystander_is_served(&server).await;
    assert!(hook.most_at_once() <= 384, "{}", hook.most_at_once());

    hook.on_request(|_| Reply::json(json!({ "allow": true })));
    hook.close_connections();
    assert_eq!(receiver.attempts(tokens.len()).await.len(), tokens.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_that_are_behind_together_each_get_just_their_own() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    let (client, cursor) = (
        server.client(ALICE),
        crate::cursors::cursor_now(&server.client(ALICE)).await,
    );
    let event = |n: usize| json!({ "name": "comment.created", "eventId": n.to_string(), "data": { "doc": n % 40 } });
    for batch in 0..2 {
        server
            .publish((batch * 1000..(batch + 1) * 1000).map(event).collect())
            .await;
    }
    let own = |doc: usize| json!({ "cursor": cursor, "arguments": { "doc": doc } });
    let streamed = join_all((0..40).map(async |doc| {
        client.subscribe(&receiver, own(doc)).await.result();
        let mut stream = client.stream(own(doc)).await;
        stream.expect("active").await;
        for n in (doc..2000).step_by(40) {
            let params = stream.expect_after_any_outage("event").await;
            assert_eq!(params["eventId"], n.to_string());
        }
    }));
    streamed.await;
    server.crash_and_restart().await;
    server.caught_up().await;
    let attempts = receiver.attempts(2000).await;
    let pairs = |of: fn(&Value) -> &Value| -> HashSet<_> {
        attempts
            .iter()
            .map(|it| (it.header("x-mcp-subscription-id"), of(&it.json).to_string()))
            .collect()
    };
    assert_eq!(
        (
            pairs(|event| &event["data"]["doc"]).len(),
            pairs(|event| &event["eventId"]).len()
        ),
        (40, 2000)
    );
}

#[tokio::test]
async fn a_large_event_reaches_a_stream_whole_in_one_frame() {
    let server = Server::start("").await;
    let mut stream = server.client(BOB).stream(json!({})).await;
    stream.expect("active").await;
    let text = "é\"data\":0".repeat(15_000);
    let event = format!(
        "{{\"name\":\"comment.created\",\"data\":{{\r\n\"doc\":1,\n\"text\":{}}}}}",
        json!(text)
    );
    assert_eq!(
        server
            .admin("/v1/events", crate::support::PUBLISHER, event)
            .await
            .status,
        202
    );
    assert_eq!(
        stream.expect("event").await["data"],
        json!({ "doc": 1, "text": text })
    );
}
