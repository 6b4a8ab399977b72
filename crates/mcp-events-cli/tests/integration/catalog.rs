//! A catalog and tokens that change under live subscriptions.

use serde_json::{Value, json};

use crate::delivery::subscribed;
use crate::support::{ALICE, Answer, BOB, Receiver, Reply, SECRET, Server};

fn comments(arguments: &str, payload: &str) -> String {
    format!(
        "[[events]]\nname = 'comment.created'\naccess = 'authenticated'\n\
         input_schema = {{ type = 'object', properties = {{ {arguments} }} }}\n\
         payload_schema = {{ type = 'object', properties = {{ {payload} }} }}\n"
    )
}

const PAYLOAD: &str = "doc = {}, author = { type = 'string' }, text = { type = 'string' }";

#[tokio::test]
async fn a_change_ends_just_what_it_breaks_at_a_reload_and_at_a_restart() {
    let changed = |feature| json!({ "feature": feature, "reason": "schema_changed" });
    for restart in [false, true] {
        for (change, code, data, spares_others) in [
            (
                "[[events]]\nname = 'other'\naccess = 'audience'".to_owned(),
                -32023,
                json!({ "kind": "event" }),
                false,
            ),
            (
                comments("doc = {}", PAYLOAD),
                -32026,
                changed("inputSchema"),
                true,
            ),
            (
                comments(
                    "doc = {}, author = {}",
                    "doc = {}, author = { type = 'string' }",
                ),
                -32026,
                changed("payloadSchema"),
                true,
            ),
        ] {
            let (mut server, chatgpt) = subscribed("").await;
            let (client, sep, by_author) = (
                server.client(BOB).sep(),
                Receiver::start().await,
                json!({ "arguments": { "author": "a" } }),
            );
            client.subscribe(&sep, by_author.clone()).await.result();
            let mut stream = client.stream(by_author).await;
            stream.expect("active").await;
            if restart {
                server.configure(&change);
                server.crash_and_restart().await;
            } else {
                server.reload(&change).await;
                assert_eq!(stream.expect("terminated").await["error"]["data"], data);
                assert!(stream.next().await.unwrap().get("result").is_some());
            }
            let envelope = sep.envelope("terminated").await;
            assert_eq!(
                (
                    &envelope.json["error"]["code"],
                    &envelope.json["error"]["data"]
                ),
                (&json!(code), &data)
            );
            assert!(
                envelope.header("webhook-id").starts_with("msg_terminated_")
                    && envelope.is_signed_with(SECRET)
            );
            server
                .until_states(&[if spares_others { "healthy" } else { "paused" }])
                .await;
            assert!(chatgpt.envelopes("terminated").is_empty());
        }
    }
}

#[tokio::test]
async fn an_additive_change_ends_nothing_and_is_announced_to_those_who_can_see_it() {
    let (mut server, receiver) = subscribed("").await;
    let mut listening = Vec::new();
    for (token, asked, honoured) in [
        (ALICE, true, json!({ "eventsListChanged": true })),
        (BOB, true, json!({ "eventsListChanged": true })),
        (ALICE, false, json!({})),
    ] {
        let filter =
            json!({ "notifications": { "eventsListChanged": asked, "promptsListChanged": true } });
        let mut stream = server
            .client(token)
            .open("subscriptions/listen", filter)
            .await;
        assert_eq!(
            stream.next().await.unwrap()["params"]["notifications"],
            honoured
        );
        listening.push(stream);
    }
    let mut stream = server.client(BOB).stream(json!({})).await;
    stream.expect("active").await;
    server.config["events"][1]["description"] = "Only Alice has the scope to see this.".into();
    server.reload("").await;
    listening[0].expect("list_changed").await;

    let properties = server.config["events"][0]["payload_schema"]["properties"]
        .as_table_mut()
        .unwrap();
    properties.insert("url".into(), toml::Table::new().into());
    server.reload("").await;
    server.comment(["e1"]).await;
    receiver.event("e1").await;
    stream.expect("event").await;
    for stream in &mut listening[..2] {
        stream.expect("list_changed").await;
    }
    server.stop().await;
    for mut stream in listening {
        assert!(
            stream.next().await.unwrap().get("result").is_some(),
            "nothing else was announced"
        );
    }
}

#[tokio::test]
async fn a_bad_file_at_a_reload_changes_nothing() {
    let (mut server, receiver) = subscribed("").await;
    server
        .reload("[[auth.tokens]]\ntoken = 'other-0123456789abcdef'\nprincipal = 'x'\n[[events]]\nname = 'no access'")
        .await;
    assert!(
        server
            .logged("not reloaded")
            .await
            .contains("mcp-events.toml:")
    );
    assert!(
        server
            .client(ALICE)
            .subscribe(&receiver, json!({}))
            .await
            .result()
            .get("deliveryStatus")
            .is_some()
    );
}

#[tokio::test]
async fn taking_away_a_token_or_a_scope_ends_the_subscriptions_that_rest_on_it() {
    for restart in [false, true] {
        let (mut server, kept) = subscribed("").await;
        let (unscoped, removed) = (Receiver::start().await, Receiver::start().await);
        server
            .client(ALICE)
            .sep()
            .subscribe(&unscoped, json!({ "name": "task.created" }))
            .await
            .result();
        server
            .client(BOB)
            .sep()
            .subscribe(&removed, json!({}))
            .await
            .result();
        // Bob is still there, but with another token.
        let tokens = format!(
            "auth.tokens = [{{ token = '{ALICE}', principal = 'alice' }}, {{ token = 'new-0123456789abcdef', principal = 'bob' }}]"
        );
        if restart {
            server.configure(&tokens);
            server.crash_and_restart().await;
        } else {
            server.reload(&tokens).await;
        }
        assert_eq!(server.client(BOB).poll(json!({})).await.status, 401);
        server
            .publish(json!({ "name": "task.created", "data": {} }))
            .await;
        server.comment(["e1"]).await;
        kept.event("e1").await;
        for ended in [unscoped, removed] {
            assert_eq!(
                ended.envelope("terminated").await.json["error"]["code"],
                -32024
            );
            assert!(ended.ids().is_empty());
        }
    }
}

#[tokio::test]
async fn a_waiting_retry_is_judged_by_the_new_access_rule() {
    let (mut server, receiver) = subscribed("delivery.retry = ['1s', '1s']").await;
    receiver.on_event(|request| {
        Reply::status(if request.event_id() == "open" {
            500
        } else {
            200
        })
    });
    server.comment(["open"]).await;
    receiver.event("open").await;
    server.config["events"][0]["access"] = "audience".into();
    server.reload("").await;
    receiver.clear();
    tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    let addressed: Value = json!({ "name": "comment.created", "eventId": "addressed", "audience": ["alice"], "data": { "doc": 1 } });
    server.publish(addressed).await;
    receiver.event("addressed").await;
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["addressed"]);
}

#[tokio::test]
async fn a_token_that_is_removed_while_its_body_is_on_the_way_subscribes_to_nothing() {
    let ((mut server, receiver), (rest, arriving)) =
        (subscribed("").await, tokio::sync::oneshot::channel());
    let params =
        json!({ "name": "comment.created", "delivery": { "url": receiver.url, "secret": SECRET } });
    let request = server.client(BOB).handshake_era().raw(http::Method::POST);
    let answer = tokio::spawn(Answer::of(request.body(reqwest::Body::wrap_stream(
        futures_util::stream::once(arriving),
    ))));
    server.sentinel().await;
    server
        .reload(&format!(
            "auth.tokens = [{{ token = '{ALICE}', principal = 'alice' }}]"
        ))
        .await;
    rest.send(
        json!({ "jsonrpc": "2.0", "id": 1, "method": "events/subscribe", "params": params })
            .to_string(),
    )
    .unwrap();
    assert!(answer.await.unwrap().json.get("error").is_some());
    assert_eq!(
        server.revoke(json!({ "principal": "bob" })).await["ended"],
        0
    );
}

#[tokio::test]
async fn a_reload_that_the_store_interrupts_says_what_is_in_force_and_finishes_by_itself() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    server
        .client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.fail_writes(true).await;
    server
        .reload(&format!(
            "auth.tokens = [{{ token = '{BOB}', principal = 'bob' }}]"
        ))
        .await;
    server.logged("the new event types and credentials are in force, and 0 subscriptions and streams have ended").await;
    assert_eq!(server.client(ALICE).poll(json!({})).await.status, 401);
    assert_eq!(
        server.metric("subscriptions").await,
        0.0,
        "nothing more is sent to it meanwhile"
    );
    server.fail_writes(false).await;
    assert_eq!(
        receiver.envelope("terminated").await.json["error"]["code"],
        -32024
    );
}

#[tokio::test]
async fn undoing_an_interrupted_reload_leaves_no_subscription_alive_but_silent() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    let client = server.client(ALICE).sep();
    client.subscribe(&receiver, json!({})).await.result();
    server.fail_writes(true).await;
    for (token, principal) in [(BOB, "bob"), (ALICE, "alice")] {
        let tokens = format!("auth.tokens = [{{ token = '{token}', principal = '{principal}' }}]");
        server.reload(&tokens).await;
    }
    assert_eq!(client.poll(json!({})).await.status, 200);

    server.fail_writes(false).await;
    assert_eq!(
        receiver.envelope("terminated").await.json["error"]["code"],
        -32024
    );
}

#[tokio::test]
async fn a_filter_on_numbers_is_exact_and_explain_says_what_is_no_number() {
    let server = Server::start(
        "[[events]]
         name = 'paid'
         access = 'authenticated'
         filters.over = { field = '/amount', match = 'gt' }
         filters.max = { field = '/amount', match = 'lte' }
         input_schema = { type = 'object', properties = { over = {}, max = {} } }
         payload_schema = { type = 'object', properties = { amount = {} } }",
    )
    .await;
    let (client, receiver) = (server.client(ALICE), Receiver::start().await);
    let large = 1_u64 << 63;
    let band = json!({ "name": "paid", "arguments": { "over": large, "max": large + 1 } });
    client.subscribe(&receiver, band).await.result();
    let text = json!({ "name": "paid", "arguments": { "over": "5" } });
    let refusal = client.subscribe(&receiver, text).await;
    assert!(refusal.text.contains("must be a number"), "{refusal:?}");

    for (id, data, reason) in [
        (
            "equal",
            json!({ "amount": large }),
            "to be over 9223372036854775808",
        ),
        ("next", json!({ "amount": large + 1 }), "accepted"),
        ("beyond", json!({ "amount": large + 2 }), "to be at most"),
        (
            "text",
            json!({ "amount": "9223372036854775809" }),
            "which is not a number",
        ),
        ("absent", json!({}), "it is missing"),
    ] {
        let event = json!({ "name": "paid", "eventId": id, "data": data });
        server.publish(event).await;
        server.caught_up().await;
        let finding = server.items(&format!("explanations/{id}")).await.remove(0);
        assert!(
            finding["detail"].as_str().unwrap().contains(reason),
            "{finding}"
        );
    }
    assert_eq!(receiver.ids(), ["next"]);
}
