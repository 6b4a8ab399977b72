//! Other services' webhooks. The providers' own libraries sign requests in the interop suites.

mod catch_up;
pub(crate) mod connections;
mod described;
mod feeds;
mod fetching;
mod meaning;
pub(crate) mod polls;
mod screening;
mod setup;
mod strangers;
mod vendors;

use aws_lc_rs::hmac;
use mcp_events::webhook::Secret;
use serde_json::{Value, json};

use crate::cursors::ids;
use crate::support::{ALICE, Answer, BOB, Receiver, SECRET, Server, http};

const KEY: &str = "the-providers-secret";

async fn with_source(provider: &str, rest: &str) -> Server {
    let secret = if provider == "standard-webhooks" {
        SECRET
    } else {
        KEY
    };
    let access = if rest.contains("access") {
        ""
    } else {
        "access = 'authenticated'"
    };
    Server::start(&format!(
        "[[sources]]\nname = 'it'\nprovider = '{provider}'\nsecret = '{secret}'\n{access}\n{rest}"
    ))
    .await
}

fn hex(text: &str) -> String {
    hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()),
        text.as_bytes(),
    )
    .as_ref()
    .iter()
    .map(|byte| format!("{byte:02x}"))
    .collect()
}

/// Every provider's headers at once, for a body that was signed `age` seconds ago.
fn signed(kind: &str, id: &str, body: &str, age: i64) -> http::HeaderMap {
    let at = jiff::Timestamp::now().as_second() - age;
    [
        ("x-github-event", kind.to_owned()),
        ("x-github-delivery", id.to_owned()),
        ("x-hub-signature-256", format!("sha256={}", hex(body))),
        ("x-slack-request-timestamp", at.to_string()),
        (
            "x-slack-signature",
            format!("v0={}", hex(&format!("v0:{at}:{body}"))),
        ),
        (
            "stripe-signature",
            format!("t={at},v1=00,v1={}", hex(&format!("{at}.{body}"))),
        ),
        ("x-gitlab-token", KEY.to_owned()),
        ("linear-delivery", id.to_owned()),
        ("linear-signature", hex(body)),
        ("request-id", id.to_owned()),
        ("sentry-hook-resource", kind.to_owned()),
        ("sentry-hook-signature", hex(body)),
        ("x-pagerduty-signature", format!("v1=00,v1={}", hex(body))),
        ("authorization", format!("Bearer {KEY}")),
        ("webhook-id", id.to_owned()),
        ("webhook-timestamp", at.to_string()),
        (
            "webhook-signature",
            SECRET
                .parse::<Secret>()
                .unwrap()
                .sign(id, at, body.as_bytes()),
        ),
    ]
    .into_iter()
    .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
    .collect()
}

async fn post(server: &Server, headers: http::HeaderMap, body: &str) -> Answer {
    Answer::of(
        http()
            .post(format!("{}/sources/it", server.url))
            .headers(headers)
            .body(body.to_owned()),
    )
    .await
}

async fn deliver(server: &Server, kind: &str, id: &str, body: &Value) -> Value {
    let answer = post(
        server,
        signed(kind, id, &body.to_string(), 0),
        &body.to_string(),
    )
    .await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json
}

async fn stored(server: &Server, name: &str, id: &str) -> Value {
    server
        .client(ALICE)
        .tool("get_event", json!({ "name": name, "eventId": id }))
        .await["structuredContent"]
        .clone()
}

/// The name and data of each stored event, oldest first.
pub(crate) async fn all_events(server: &Server) -> Vec<(String, Value)> {
    let events = server.items("events?limit=1000").await.into_iter().rev();
    events
        .map(|it| (it["name"].as_str().unwrap().into(), it["data"].clone()))
        .collect()
}

async fn causes(server: &Server) -> String {
    Value::from_iter(
        server
            .items("refusals")
            .await
            .iter()
            .map(|it| it["cause"].clone()),
    )
    .to_string()
}

/// Each block of TOML in a page of the manual.
pub(crate) fn examples_in(page: &str) -> Vec<String> {
    let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let blocks = text.split("```toml\n").skip(1);
    blocks
        .map(|block| block.split("```").next().unwrap().to_owned())
        .collect()
}

fn issue(sender: &str, kind: &str, body: &str) -> Value {
    let issue = json!({ "number": 7, "title": "Crash", "body": body, "labels": [{ "name": "bug" }], "created_at": "2026-01-02T03:04:05Z" });
    json!({ "action": "opened", "issue": issue, "repository": { "full_name": "o/r" }, "sender": { "login": sender, "type": kind } })
}

#[tokio::test]
async fn a_wrong_or_stale_signature_is_401_and_a_redelivery_is_a_duplicate() {
    // One body that each provider's mapping takes, with nearly every field missing.
    let body = json!({ "action": "opened", "id": "d1", "event_id": "d1", "type": "invoice.paid", "event": { "type": "message" } });
    for (provider, rest) in [
        ("github", ""),
        ("slack", ""),
        ("stripe", ""),
        ("standard-webhooks", "events = [{ name = 'any' }]"),
    ] {
        let (server, text) = (with_source(provider, rest).await, body.to_string());
        let mut refused = vec![
            (signed("issues", "d1", &text, 0), text.replace("d1", "d2")),
            (http::HeaderMap::new(), text.clone()),
        ];
        refused.extend(
            [400, -400]
                .map(|age| (signed("issues", "d1", &text, age), text.clone()))
                .into_iter()
                .filter(|_| provider != "github"),
        );
        for (headers, text) in refused {
            assert_eq!(
                post(&server, headers, &text).await.status,
                401,
                "{provider}"
            );
        }
        for duplicate in [false, true] {
            let answer = deliver(&server, "issues", "d1", &body).await;
            assert_eq!(
                answer,
                json!({ "events": [{ "eventId": "d1", "duplicate": duplicate }] }),
                "{provider}"
            );
        }
        assert_eq!(
            ids(&server.client(BOB).tool("recent_events", json!({})).await["structuredContent"]),
            ["d1"]
        );
    }
}

#[tokio::test]
async fn handshakes_are_answered_and_an_unknown_kind_is_acknowledged_and_counted() {
    let (github, slack) = (
        with_source("github", "").await,
        with_source("slack", "").await,
    );
    assert_eq!(
        deliver(&github, "ping", "d1", &json!({ "zen": "" })).await,
        json!({ "pong": true })
    );
    assert_eq!(
        deliver(
            &slack,
            "",
            "",
            &json!({ "type": "url_verification", "challenge": "c" })
        )
        .await,
        json!({ "challenge": "c" })
    );
    for (kind, body) in [
        ("star", json!({})),
        (
            "pull_request",
            json!({ "action": "locked", "pull_request": {} }),
        ),
    ] {
        assert_eq!(
            deliver(&github, kind, "d2", &body).await,
            json!({ "events": [] })
        );
    }
    assert_eq!(
        github
            .metric(r#"source_requests_total{result="ignored",source="it"}"#)
            .await,
        2.0
    );
    let edit =
        json!({ "event_id": "d3", "event": { "type": "message", "subtype": "message_changed" } });
    assert_eq!(
        deliver(&slack, "", "", &edit).await,
        json!({ "events": [] })
    );
}

#[tokio::test]
async fn bots_are_skipped_unless_asked_for_and_a_sender_can_be_ignored() {
    let server = with_source("github", "").await;
    let mut subscribers = Vec::new();
    for (arguments, expected) in [
        (json!({}), &["agent", "person"][..]),
        (
            json!({ "skip_bots": false, "label": ["bug", "ui"], "repository": "o/r" }),
            &["agent", "app", "person"],
        ),
        (json!({ "ignore_sender": "agent" }), &["person"]),
    ] {
        let receiver = Receiver::start().await;
        server
            .client(BOB)
            .subscribe(
                &receiver,
                json!({ "name": "it.issue.opened", "arguments": arguments }),
            )
            .await
            .result();
        subscribers.push((receiver, expected));
    }
    for (sender, kind) in [("app", "Bot"), ("agent", "User"), ("person", "User")] {
        deliver(&server, "issues", sender, &issue(sender, kind, "")).await;
    }
    for (receiver, expected) in subscribers {
        assert_eq!(
            receiver.event("person").await.json["timestamp"],
            "2026-01-02T03:04:05Z"
        );
        server.caught_up().await;
        assert_eq!(receiver.ids(), expected);
    }
}

#[tokio::test]
async fn a_form_body_gives_the_same_event_as_json() {
    let (server, body) = (
        with_source("github", "").await,
        issue("person", "User", "a+b & é"),
    );
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &body.to_string())
        .finish();
    assert_eq!(
        post(&server, signed("issues", "form", &form, 0), &form)
            .await
            .status,
        200
    );
    let event = stored(&server, "it.issue.opened", "form").await;
    assert_eq!(
        (
            &event["record"],
            &event["data"]["body"],
            &event["data"]["truncated"]
        ),
        (&body, &json!("a+b & é"), &json!(false))
    );
}

#[tokio::test]
async fn a_large_body_is_cut_and_flagged_and_past_4_mib_loses_only_its_record() {
    let server = with_source("github", "").await;
    let mut escaped = issue("person", "User", "");
    escaped["issue"]["labels"] = json!(vec![json!({ "name": "\u{1f}".repeat(3000) }); 100]);
    let long = |count| issue("person", "User", &format!("x{}", "🚴".repeat(count)));
    for (id, body, has_record) in [
        ("long", long(100_000), true),
        ("escaped", escaped, true),
        ("huge", long(1_100_000), false),
    ] {
        deliver(&server, "issues", id, &body).await;
        let event = stored(&server, "it.issue.opened", id).await;
        assert_eq!(
            (&event["data"]["truncated"], event["record"] == body),
            (&json!(true), has_record),
            "{id}"
        );
        assert!(
            body["issue"]["body"]
                .as_str()
                .unwrap()
                .starts_with(event["data"]["body"].as_str().unwrap())
        );
    }
    assert_eq!(
        post(&server, http::HeaderMap::new(), &" ".repeat((25 << 20) + 1))
            .await
            .status,
        413
    );
}

#[tokio::test]
async fn a_user_maps_any_webhook_and_a_field_of_the_wrong_type_is_logged_and_null() {
    let mapping = "access = 'audience'\naudience = ['alice']\n[[sources.events]]\nname = 'order.placed'\nkind = 'order'\n\
        fields.total = { from = '/data/total', type = 'integer' }\nfields.url = { template = 'https://shop.example/{/data/id}' }\n\
        fields.shop = { from = ['/data/shop', '/shop'] }\nfilters.shop = {}";
    let server = with_source("standard-webhooks", mapping).await;
    deliver(
        &server,
        "",
        "d1",
        &json!({ "type": "order", "shop": "s1", "data": { "id": 5, "total": "many" } }),
    )
    .await;
    let data =
        json!({ "shop": "s1", "total": null, "url": "https://shop.example/5", "truncated": false });
    assert_eq!(stored(&server, "it.order.placed", "d1").await["data"], data);
    server.logged("field=\"total\"").await;
    for (token, shop, count) in [(ALICE, "s1", 1), (ALICE, "s2", 0), (BOB, "s1", 0)] {
        let recent = server
            .client(token)
            .tool("recent_events", json!({ "arguments": { "shop": shop } }))
            .await;
        assert_eq!(ids(&recent["structuredContent"]).len(), count);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn strangers_who_never_finish_their_bodies_keep_no_signed_request_out() {
    let server = with_source("github", "").await;
    let mut strangers = Vec::new();
    // Between them they send more than either budget holds.
    for (count, declared, sent) in [
        (600, 1000, 10),
        (30, 1 << 20, 1_000_000),
        (4, 25 << 20, 6 << 20),
    ] {
        let head = format!(
            "POST /sources/it HTTP/1.1\r\nhost: localhost\r\ncontent-length: {declared}\r\n\r\n"
        );
        for _ in 0..count {
            let mut stream = tokio::net::TcpStream::connect(&server.url["http://".len()..])
                .await
                .unwrap();
            // The server may have dropped it to make room already.
            drop(
                tokio::io::AsyncWriteExt::write_all(
                    &mut stream,
                    (head.clone() + &" ".repeat(sent)).as_bytes(),
                )
                .await,
            );
            strangers.push(stream);
        }
    }
    for size in [0, 900_000, 8 << 20] {
        let body = json!({ "zen": "x".repeat(size) }).to_string();
        let request = http()
            .post(format!("{}/sources/it", server.url))
            .headers(signed("ping", "d1", &body, 0));
        assert_eq!(Answer::of(request.body(body)).await.status, 200, "{size}");
    }
}

#[tokio::test]
async fn a_standard_signature_is_accepted_under_svixs_headers() {
    let server = with_source("standard-webhooks", "events = [{ name = 'any' }]").await;
    let standard = signed("", "d1", "{}", 0);
    let renamed = |name: &str| {
        (
            format!("svix-{name}").parse().unwrap(),
            standard[format!("webhook-{name}")].clone(),
        )
    };
    let headers: http::HeaderMap = ["id", "timestamp", "signature"]
        .into_iter()
        .map(renamed)
        .collect();
    assert_eq!(post(&server, headers.clone(), "{ }").await.status, 401);
    assert_eq!(
        post(&server, headers, "{}").await.json["events"][0]["eventId"],
        "d1"
    );
}
