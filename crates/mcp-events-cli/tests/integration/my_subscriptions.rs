//! The tool with which an agent answers "why have I heard nothing?".

use serde_json::{Value, json};

use crate::access::hooked;
use crate::sources::polls::{poll_error, put, source};
use crate::support::{
    ALICE, Answer, BOB, Client, Receiver, Reply, Server, eventually, http, outlast,
};

/// Calls the tool, and checks its answer against the schema that it is listed with.
async fn mine(client: &Client) -> Value {
    let listed = client.call("tools/list", json!({})).await.result();
    let answer = client.tool("my_subscriptions", json!({})).await["structuredContent"].take();
    jsonschema::validate(&listed["tools"][2]["outputSchema"], &answer).unwrap();
    answer
}

fn counts(subscription: &Value) -> [u64; 2] {
    ["seen", "matched"].map(|name| subscription[name].as_u64().unwrap())
}

fn comment(doc: &str, author: &str) -> Value {
    json!({ "name": "comment.created", "data": { "doc": doc, "author": author } })
}

#[tokio::test]
async fn a_typo_shows_as_the_argument_that_fails_most_since_the_subscription_began() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    server.publish(comment("d1", "ada")).await;
    let typo = json!({ "doc": "d1", "author": "adda" });
    server
        .client(ALICE)
        .subscribe(&receiver, json!({ "arguments": typo }))
        .await
        .result();
    server.publish(json!(vec![comment("d2", "ada"); 600])).await;
    let good = json!({ "arguments": { "doc": "d1" } });
    server
        .client(ALICE)
        .subscribe(&receiver, good)
        .await
        .result();
    server
        .publish(json!([comment("d1", "ada"), comment("d2", "ada")]))
        .await;
    server.crash_and_restart().await;

    let answer = mine(&server.client(ALICE)).await;
    let (good, mistyped) = (&answer["subscriptions"][0], &answer["subscriptions"][1]);
    assert_eq!((counts(good), counts(mistyped)), ([2, 1], [602, 0]));
    assert_eq!(
        (&mistyped["arguments"], &mistyped["state"]),
        (&typo, &json!("healthy"))
    );
    let example = r#"author needs /author to be "adda", and it is "ada""#;
    assert_eq!(
        mistyped["mostFailed"],
        json!({ "argument": "author", "count": 602, "example": example })
    );
    assert!(!answer.to_string().contains(&receiver.url));
    assert_eq!(mine(&server.client(BOB)).await["subscriptions"], json!([]));
}

#[tokio::test]
async fn events_that_the_caller_may_not_see_change_nothing_in_the_answer() {
    let ((server, _hook), receiver) = (hooked("").await, Receiver::start().await);
    let alice = server.client(ALICE);
    for changes in [
        json!({ "arguments": { "author": "ada" } }),
        json!({ "name": "mail.received" }),
    ] {
        alice.subscribe(&receiver, changes).await.result();
    }
    server.publish(comment("alice", "eve")).await;
    let before = mine(&alice).await;
    assert_eq!(counts(&before["subscriptions"][1]), [1, 0]);

    let mail = json!({ "name": "mail.received", "data": {}, "audience": ["bob"] });
    server
        .publish(json!([
            comment("bob", "ada"),
            comment("bob", "secret"),
            mail
        ]))
        .await;
    server.caught_up().await;
    assert_eq!(mine(&alice).await, before);
}

#[tokio::test]
async fn namesakes_in_other_tenants_and_tokens_with_fewer_scopes_learn_nothing() {
    let token = |name: &str| format!("{name}-token-0123456789");
    let [plain, scoped, acme, other] = ["plain", "scoped", "acme", "other"].map(token);
    let server = Server::start(&format!(
        "auth.tokens = [
             {{ token = '{plain}', principal = 'ann' }},
             {{ token = '{scoped}', principal = 'ann', scopes = ['s'] }},
             {{ token = '{acme}', principal = 'ann', tenant = 'acme' }},
             {{ token = '{other}', principal = 'ann', tenant = 'other' }},
         ]
         events = [
             {{ name = 'ticket', access = 'authenticated', tenant = 'org', payload_schema = {{ type = 'object', properties.org = {{}} }} }},
             {{ name = 'audit', access = 'authenticated', tenant = false, scopes = ['s'] }},
         ]"
    ))
    .await;
    let receiver = Receiver::start().await;
    for (token, name) in [(&scoped, "audit"), (&acme, "ticket"), (&acme, "acmes-typo")] {
        server
            .client(token)
            .subscribe(&receiver, json!({ "name": name }))
            .await;
    }
    let ticket = |org| json!({ "name": "ticket", "data": { "org": org } });
    let audit = json!({ "name": "audit", "data": {} });
    server
        .publish(json!([ticket("acme"), ticket("other"), audit]))
        .await;

    for (token, expected, refusals) in [
        (&scoped, vec![[1, 1]], 0),
        (&plain, vec![], 0),
        (&acme, vec![[1, 1]], 1),
        (&other, vec![], 0),
    ] {
        let answer = mine(&server.client(token)).await;
        let found = answer["subscriptions"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(counts)),
            expected,
            "{token}"
        );
        assert_eq!(
            answer["refusals"].as_array().unwrap().len(),
            refusals,
            "{token}"
        );
    }
}

#[tokio::test]
async fn refusals_failures_and_expiries_are_told_without_the_operators_details() {
    let server = Server::start("delivery.retry = ['1h']").await;
    let (alice, receiver) = (server.client(ALICE), Receiver::start().await);
    alice
        .subscribe(
            &receiver,
            json!({ "arguments": { "doc": "d2" }, "ttlMs": 100 }),
        )
        .await
        .result();
    alice.subscribe(&receiver, json!({})).await.result();
    receiver.on_event(|_| Reply::status(503));
    server.comment(["e1"]).await;
    server.until_states(&["failing"]).await;

    alice
        .subscribe(&receiver, json!({ "arguments": { "autor": "ada" } }))
        .await
        .error(-32602);
    outlast(1).await;
    let teapot = Receiver::start().await;
    teapot.on_request(|_| Reply::status(418));
    alice.subscribe(&teapot, json!({})).await;

    let answer = mine(&alice).await;
    assert_eq!(answer["subscriptions"][0]["lastError"], "http_5xx");
    assert_eq!(answer["ended"][0]["reason"], "expired");
    let challenge = format!(
        "the challenge to {} failed, as the callback refused the request",
        teapot.origin
    );
    assert_eq!(answer["refusals"][0]["cause"], challenge);
    assert!(
        answer["refusals"][1]["cause"]
            .as_str()
            .unwrap()
            .contains("autor"),
        "{answer}"
    );
    assert!(
        json!(server.items("refusals").await)
            .to_string()
            .contains("418 I'm a teapot")
    );
}

#[tokio::test]
async fn a_source_is_failing_from_a_failed_poll_or_a_refused_webhook_until_it_is_heard_again() {
    let mut server = Server::prepare(&format!(
        "{}\n[[sources]]\nname = 'webhook'\nprovider = 'token'\nsecret = '{BOB}'\naccess = 'authenticated'",
        source(
            "poll",
            "poll = { command = ['cat', 'private.json'], every = '1s' }"
        )
    ));
    server.launch().await;
    let (alice, receiver) = (server.client(ALICE), Receiver::start().await);
    for name in ["it.changed", "webhook.received"] {
        alice
            .subscribe(&receiver, json!({ "name": name }))
            .await
            .result();
    }
    let post = |token| {
        Answer::of(
            http()
                .post(format!("{}/sources/webhook", server.url))
                .bearer_auth(token)
                .body("{}"),
        )
    };
    let until_failing = async |is_failing: bool| {
        eventually("the sources' state", async || {
            let answer = mine(&alice).await;
            assert!(!answer.to_string().contains("exit status"));
            let mut both = answer["subscriptions"].as_array().unwrap().iter();
            both.all(|it| it["sourceFailing"] == is_failing)
                .then_some(())
        })
        .await;
    };
    assert_eq!(post(ALICE).await.status, 401);
    assert!(poll_error(&server).await.contains("exit status: 1"));
    until_failing(true).await;
    put(&server.directory().join("private.json"), "{}");
    assert_eq!(post(BOB).await.status, 200);
    until_failing(false).await;
}

#[tokio::test]
async fn a_hook_that_is_down_costs_only_its_own_types_counts() {
    let ((server, hook), receiver) = (hooked("").await, Receiver::start().await);
    for name in ["comment.created", "task.created"] {
        let changes = json!({ "name": name });
        server
            .client(ALICE)
            .subscribe(&receiver, changes)
            .await
            .result();
    }
    hook.on_request(|_| Reply::status(500));
    server.publish(comment("alice", "eve")).await;
    let answer = mine(&server.client(ALICE)).await;
    assert_eq!(counts(&answer["subscriptions"][0]), [0, 0]);
    assert!(answer["subscriptions"][1]["seen"].is_null());
}
