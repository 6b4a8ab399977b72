//! Who sees what: audiences, the hook, revocations and the read tools.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cursors::{cursor_now, ids};
use crate::delivery::subscribed;
use crate::support::{ALICE, BOB, Receiver, Reply, Request, SECRET, Server, eventually, outlast};

/// A server whose comments are decided by a hook. It starts by letting each principal see its own document.
pub(crate) async fn hooked(changes: &str) -> (Server, Receiver) {
    let hook = Receiver::plain().await;
    hook.on_request(own_document);
    let mut server = Server::prepare(&format!(
        "auth.hook = {{ url = '{}', secret = '{SECRET}' }}",
        hook.url
    ));
    let comments = server.config["events"][0].as_table_mut().unwrap();
    comments.extend(
        "access = 'hook'\nresource = ['doc']"
            .parse::<toml::Table>()
            .unwrap(),
    );
    server.configure(changes);
    server.launch().await;
    (server, hook)
}

fn own_document(question: &Request) -> Reply {
    let doc = question
        .json
        .get("resource")
        .unwrap_or(&question.json["arguments"])
        .get("doc");
    Reply::json(json!({ "allow": doc.is_none_or(|doc| *doc == question.json["principal"]) }))
}

fn about(doc: &str, id: &str) -> Value {
    json!({ "name": "comment.created", "eventId": id, "data": { "doc": doc }, "record": { "of": doc } })
}

#[tokio::test]
async fn two_principals_see_only_their_own_by_every_route() {
    let (server, _hook) = hooked("").await;
    for name in ["comment.created", "mail.received"] {
        let (of_type, mut readers) = (json!({ "name": name }), Vec::new());
        // Alice's cursor, which Bob is given too.
        let replay = json!({ "name": name, "cursor": cursor_now(&server.client(ALICE)).await });
        for (token, principal, other) in [(ALICE, "alice", "bob"), (BOB, "bob", "alice")] {
            let (client, receiver) = (server.client(token), Receiver::start().await);
            let mut failed = BTreeSet::new();
            receiver.on_event(move |request| {
                Reply::status(if failed.insert(request.event_id().to_owned()) {
                    500
                } else {
                    200
                })
            });
            client.subscribe(&receiver, of_type.clone()).await.result();
            readers.push((
                client.stream(of_type.clone()).await,
                client,
                receiver,
                principal,
                other,
            ));
        }
        for id in ["alice-1", "bob-1", "alice-2", "bob-2"] {
            let (owner, _) = id.split_once('-').unwrap();
            let mut event = about(owner, id);
            event["name"] = name.into();
            event["audience"] = if name == "mail.received" {
                json!([owner])
            } else {
                Value::Null
            };
            server.publish(event).await;
        }
        for (live, client, receiver, principal, other) in readers {
            let own = [format!("{principal}-1"), format!("{principal}-2")];
            for mut stream in [live, client.stream(replay.clone()).await] {
                stream.expect("active").await;
                for id in &own {
                    assert_eq!(stream.expect("event").await["eventId"], *id);
                }
            }
            assert_eq!(ids(&client.poll(replay.clone()).await.result()), own);
            assert_eq!(
                ids(&client.tool("recent_events", of_type.clone()).await["structuredContent"]),
                [&own[1], &own[0]]
            );
            assert!(
                !client
                    .tool("recent_events", json!({}))
                    .await
                    .to_string()
                    .contains(other)
            );
            let get = async |id: &str| {
                client
                    .tool("get_event", json!({ "name": name, "eventId": id }))
                    .await
            };
            assert_eq!(
                get(&own[0]).await["structuredContent"]["record"],
                json!({ "of": principal })
            );
            assert_eq!(get(&format!("{other}-1")).await, get("nothing").await);

            let replayed = Receiver::start().await;
            client.subscribe(&replayed, replay.clone()).await.result();
            tokio::join!(receiver.attempts(4), replayed.attempts(2));
            server.caught_up().await;
            assert_eq!(
                (receiver.ids(), replayed.ids()),
                (
                    [0, 0, 1, 1].map(|index| own[index].clone()).into(),
                    own.into()
                )
            );
        }
    }
}

#[tokio::test]
async fn the_hook_is_asked_signed_questions_and_its_answers_are_cached_until_a_revocation() {
    let ((server, hook), receiver) = (hooked("").await, Receiver::start().await);
    let (client, own) = (
        server.client(ALICE),
        json!({ "arguments": { "doc": "alice" } }),
    );
    client.subscribe(&receiver, own.clone()).await.result();
    server
        .publish(
            (0..20)
                .map(|number| about("alice", &number.to_string()))
                .collect(),
        )
        .await;
    receiver.attempts(20).await;
    let question = |member: &str| json!({ "principal": "alice", "scopes": ["tasks:read"], "name": "comment.created", member: { "doc": "alice" } });
    let asked: Vec<_> = hook
        .requests()
        .into_iter()
        .filter(|request| request.is_signed_with(SECRET))
        .map(|request| request.json)
        .collect();
    assert_eq!(asked, [question("arguments"), question("resource")]);

    let theirs = json!({ "name": "comment.created", "arguments": { "doc": "bob" } });
    client
        .subscribe(&receiver, theirs.clone())
        .await
        .error(-32012);
    client.poll(theirs.clone()).await.error(-32012);
    client
        .call("events/stream", theirs.clone())
        .await
        .error(-32012);
    assert_eq!(client.tool("recent_events", theirs).await["isError"], true);

    hook.on_request(|_| Reply::json(json!({ "allow": false })));
    let get = async || {
        client
            .tool(
                "get_event",
                json!({ "name": "comment.created", "eventId": "0" }),
            )
            .await["isError"]
            .clone()
    };
    assert_eq!(get().await, false);
    server.revoke(json!({ "principal": "alice" })).await;
    assert_eq!(get().await, true);
}

#[tokio::test]
async fn during_a_hook_outage_nothing_leaks_nothing_is_dropped_and_others_go_on() {
    let (server, hook) = hooked("auth.hook.cache = '1ms'\ndelivery.retry = []").await;
    let (client, receiver) = (server.client(ALICE), Receiver::start().await);
    for name in ["comment.created", "task.created"] {
        client
            .subscribe(&receiver, json!({ "name": name }))
            .await
            .result();
    }
    let mut stream = client.stream(json!({})).await;
    stream.expect("active").await;
    for outage in [
        || Reply::status(500),
        || Reply::json(json!({ "allow": "true" })),
    ] {
        hook.on_request(move |_| outage());
        let refusal = client.poll(json!({})).await;
        assert_eq!(
            (refusal.error(-32603), refusal.status),
            (json!({ "retryable": true }), 503)
        );
    }
    server.publish(json!([about("bob", "theirs"), about("alice", "own"), { "name": "task.created", "eventId": "task", "data": {} }])).await;
    receiver.event("task").await;
    stream.expect("error").await;
    server.sentinel().await;
    assert_eq!(receiver.ids(), ["task"]);

    hook.on_request(own_document);
    receiver.event("own").await;
    assert_eq!(stream.expect("event").await["eventId"], "own");
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["own", "task"]);
}

#[tokio::test]
async fn access_that_the_hook_withdraws_stops_a_retry_and_ends_the_subscription() {
    let (server, hook) = hooked("auth.hook.cache = '1ms'\ndelivery.retry = ['1s']").await;
    let (client, retrying, quiet) = (
        server.client(ALICE).sep(),
        Receiver::start().await,
        Receiver::start().await,
    );
    retrying.on_event(|_| Reply::status(500));
    client.subscribe(&retrying, json!({})).await.result();
    let nothing = json!({ "arguments": { "author": "nobody" }, "heartbeatMs": 100 });
    client.subscribe(&quiet, nothing.clone()).await.result();
    let mut stream = client.stream(nothing.clone()).await;
    server.publish(about("alice", "e1")).await;
    retrying.event("e1").await;

    hook.on_request(|_| Reply::json(json!({ "allow": false })));
    client.subscribe(&quiet, nothing).await.error(-32024);
    for receiver in [&retrying, &quiet] {
        assert_eq!(
            receiver.envelope("terminated").await.json["error"]["code"],
            -32024
        );
    }
    assert_eq!(retrying.ids(), ["e1"]);
    while stream.next().await.unwrap()["method"] != "notifications/events/terminated" {}
}

#[tokio::test]
async fn a_revocation_ends_what_it_names_and_no_retry_follows() {
    let (server, other) = subscribed("delivery.retry = ['1s']").await;
    let (client, receiver) = (server.client(BOB).sep(), Receiver::start().await);
    receiver.on_event(|_| Reply::status(500));
    for arguments in [json!({ "doc": ["d1", "d2"] }), json!({ "doc": "d3" })] {
        client
            .subscribe(&receiver, json!({ "arguments": arguments }))
            .await
            .result();
    }
    let mut stream = client
        .stream(json!({ "arguments": { "doc": "d1", "author": "a" } }))
        .await;
    stream.expect("active").await;
    server.comment(["e1"]).await;
    receiver.event("e1").await;

    assert_eq!(
        server
            .revoke(json!({ "principal": "bob", "name": "task.created" }))
            .await,
        json!({ "ended": 0 })
    );
    assert_eq!(
        server
            .revoke(json!({ "principal": "bob", "name": "comment.creatd" }))
            .await["status"],
        422
    );
    let revocation =
        json!({ "principal": "bob", "name": "comment.created", "arguments": { "doc": "d1" } });
    assert_eq!(server.revoke(revocation).await, json!({ "ended": 2 }));
    assert_eq!(stream.expect("terminated").await["error"]["code"], -32024);
    tokio::time::sleep(std::time::Duration::from_millis(1300)).await;
    server.comment(["e2"]).await;
    other.event("e2").await;
    assert_eq!(
        (receiver.ids().len(), receiver.envelopes("terminated").len()),
        (1, 1)
    );
    assert_eq!(
        server.revoke(json!({ "principal": "bob" })).await,
        json!({ "ended": 1 })
    );
}

#[tokio::test]
async fn the_read_tools_filter_limit_and_explain_their_mistakes() {
    let (server, receiver) = subscribed("").await;
    let client = server.client(BOB);
    let tools = client.call("tools/list", json!({})).await.result()["tools"].clone();
    let large = json!({ "name": "comment.created", "eventId": "large", "data": { "doc": "d2" }, "record": "r".repeat(3 << 20) });
    server.publish(json!([about("d1", "e1"), about("d1", "e2"), large, { "name": "task.created", "eventId": "task", "data": {} }])).await;
    assert!(
        receiver.event("large").await.text.len() < 1000,
        "a record is never delivered"
    );

    let recent = client
        .tool(
            "recent_events",
            json!({ "arguments": { "doc": "d1" }, "limit": 1 }),
        )
        .await;
    assert_eq!(
        (
            ids(&recent["structuredContent"]),
            &recent["structuredContent"]["more"]
        ),
        (vec!["e2"], &json!(true))
    );
    let got = client
        .tool(
            "get_event",
            json!({ "name": "comment.created", "eventId": "large" }),
        )
        .await;
    assert_eq!(got["structuredContent"]["record"], large["record"]);
    for (tool, output) in tools.as_array().unwrap().iter().zip([recent, got]) {
        assert!(
            jsonschema::is_valid(&tool["outputSchema"], &output["structuredContent"])
                && tool["annotations"]["readOnlyHint"] == true
        );
        assert_eq!(
            output["content"][0]["text"]
                .as_str()
                .unwrap()
                .parse::<Value>()
                .unwrap(),
            output["structuredContent"]
        );
    }
    assert_eq!(
        ids(&client.tool("recent_events", json!({})).await["structuredContent"]),
        ["large", "e2", "e1"]
    );
    for (tool, arguments) in [
        ("recent_events", json!({ "name": "task.created" })),
        ("recent_events", json!({ "arguments": { "undeclared": 1 } })),
        (
            "get_event",
            json!({ "name": "task.created", "eventId": "task" }),
        ),
        ("get_event", json!({})),
    ] {
        assert_eq!(client.tool(tool, arguments).await["isError"], true);
    }
}

#[tokio::test]
async fn truncated_tells_nothing_of_what_is_in_a_hidden_event() {
    let (server, _hook) = hooked("").await;
    let client = server.client(ALICE);
    let cursor = cursor_now(&client).await;
    server
        .publish(json!({ "name": "comment.created", "data": { "doc": "bob", "text": "pin 4711" } }))
        .await;
    outlast(1).await;
    for guess in ["pin 4", "pin 5"] {
        let poll = client
            .poll(
                json!({ "cursor": cursor, "maxAgeMs": 0, "arguments": { "text_contains": guess } }),
            )
            .await;
        assert_eq!(poll.result()["truncated"], true);
    }
}

#[tokio::test]
async fn an_event_that_the_hook_cannot_answer_for_holds_up_neither_other_events_nor_heartbeats() {
    let ((server, hook), receiver) = (hooked("").await, Receiver::start().await);
    hook.on_request(|question| match question.json["resource"]["doc"].as_str() {
        Some("failing") => Reply::status(500),
        Some("hanging") => Reply::hang(),
        _ => own_document(question),
    });
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let mut stream = server
        .client(ALICE)
        .stream(json!({ "arguments": { "author": "a" }, "heartbeatMs": 100 }))
        .await;
    stream.expect("active").await;
    server
        .publish(
            (0..5)
                .map(|number| about("failing", &number.to_string()))
                .collect(),
        )
        .await;
    eventually("a failed question", async || {
        hook.requests()
            .iter()
            .any(|it| it.text.contains("failing"))
            .then_some(())
    })
    .await;
    server.publish(about("alice", "own")).await;
    receiver.event("own").await;

    server
        .publish(json!({ "name": "comment.created", "data": { "doc": "hanging", "author": "a" } }))
        .await;
    let mut heartbeats = 0;
    let hidden_from = cursor_now(&server.client(ALICE)).await;
    while let Some(frame) = stream
        .next()
        .await
        .filter(|frame| frame["method"] == "notifications/events/heartbeat")
    {
        assert_ne!(
            frame["params"]["cursor"], hidden_from,
            "no cursor passes an event that is still undecided"
        );
        heartbeats += 1;
    }
    assert!(
        heartbeats > 25,
        "only {heartbeats} came before the hook's five seconds were up"
    );
}

#[tokio::test]
async fn a_terminated_envelope_is_not_retried_at_the_subscription_that_replaced_it() {
    let (server, receiver) = (
        Server::start("delivery.retry = ['1s']").await,
        Receiver::start().await,
    );
    let client = server.client(BOB).sep();
    client.subscribe(&receiver, json!({})).await.result();
    receiver.on_request(|_| Reply::status(503));
    server.revoke(json!({ "principal": "bob" })).await;
    receiver.envelope("terminated").await;
    client.subscribe(&receiver, json!({})).await.result();
    // The envelope's row goes once its retry has been made or dropped.
    eventually("the envelope to be settled", async || {
        (server.rows("envelopes").await == 0).then_some(())
    })
    .await;
    assert_eq!(receiver.envelopes("terminated").len(), 1);
}
