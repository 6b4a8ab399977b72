//! What never became an event or a subscription.

use serde_json::{Value, json};

use super::moment;
use crate::operate::{each, paged};
use crate::sources::polls::{polled, source};
use crate::support::{ADMIN, ALICE, Answer, BOB, Receiver, Reply, SECRET, Server, http};

const SOURCE: &str =
    "sources = [{ name = 'code', provider = 'github', secret = 'key', access = 'authenticated' }]";

async fn send(server: &Server, source: &str, kind: &str, secret: &str) {
    let body = json!({ "action": "opened", "issue": { "number": 1 } }).to_string();
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, secret.as_bytes());
    let tag = aws_lc_rs::hmac::sign(&key, body.as_bytes());
    let hex: String = tag
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let request = http()
        .post(format!("{}/sources/{source}", server.url))
        .header("x-github-event", kind)
        .header("x-hub-signature-256", format!("sha256={hex}"));
    Answer::of(request.body(body)).await;
}

#[track_caller]
fn row<'a>(rows: &'a [Value], kind: &str, cause: &str) -> &'a Value {
    let is_it =
        |row: &&Value| row["kind"] == kind && row["cause"].as_str().unwrap().contains(cause);
    rows.iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {kind} with {cause:?} in {rows:#?}"))
}

#[tokio::test]
async fn each_kind_of_refusal_is_listed_with_its_cause_and_outlives_a_crash() {
    let (mut server, receiver) = (Server::start(SOURCE).await, Receiver::start().await);
    for (kind, secret) in [
        ("issues", "key"),
        ("star", "key"),
        ("issues", "wrong"),
        ("issues", "wrong"),
    ] {
        send(&server, "code", kind, secret).await;
    }
    let later = moment().await;
    server
        .admin(
            "/v1/events",
            ADMIN,
            r#"{"name":"comment.created","data":{}}"#,
        )
        .await;
    server.admin("/v1/events", ADMIN, "{").await;
    server.admin("/v1/events", BOB, "{}").await;
    receiver.on_request(|_| Reply::status(404));
    server.client(ALICE).subscribe(&receiver, json!({})).await;
    server
        .client(BOB)
        .poll(json!({ "name": "task.created" }))
        .await;
    let old = server
        .client(BOB)
        .with("mcp-protocol-version", "2031-01-01");
    old.subscribe(&receiver, json!({})).await;
    server.client("wrong").poll(json!({})).await;
    server
        .client(ALICE)
        .with("host", "tunnel.example")
        .poll(json!({}))
        .await;
    let before = server.items("refusals").await;
    server.crash_and_restart().await;

    let rows = paged(&server, &["refusals"]).await;
    assert_eq!((rows.len(), &rows), (10, &before));
    let signature = row(&rows, "source", "signature");
    assert!(signature["count"] == 2 && signature["source"] == "code");
    row(&rows, "ignored", "\"star\"");
    row(&rows, "publish", "\"doc\" is a required");
    row(&rows, "publish", "EOF");
    row(&rows, "publish", "neither admin.token");
    let challenge = row(
        &rows,
        "subscribe",
        &format!(
            "{} failed, as the callback refused the request: the callback answered 404",
            receiver.origin
        ),
    );
    assert!(challenge["principal"] == "alice" && challenge["name"] == "comment.created");
    row(&rows, "sign_in", "not one of auth.tokens");
    row(&rows, "sign_in", "\"tunnel.example\"");
    for (query, count) in [
        (format!("until={later}"), 2),
        (format!("since={later}"), 8),
        ("kind=publish".into(), 3),
        ("principal=bob".into(), 2),
        ("source=code".into(), 2),
    ] {
        assert_eq!(
            server.items(&format!("refusals?{query}")).await.len(),
            count,
            "{query}"
        );
    }

    let source = server.items("sources").await.remove(0);
    let counts = ["stored", "ignored", "refused"].map(|count| source[count].as_u64().unwrap());
    assert!(
        counts == [1, 1, 2] && source["heardAt"].is_string(),
        "{source}"
    );
    assert_eq!(source["url"], format!("{}/sources/code", server.url));
    server.erase(json!({ "principal": "bob" })).await;
    assert_eq!(
        each(&server.items("refusals?kind=subscribe").await, "principal"),
        ["alice"]
    );
}

#[tokio::test]
async fn a_sources_request_that_the_store_cannot_take_is_noted_as_a_refusal() {
    let server = Server::start(SOURCE).await;
    server.fail_writes(true).await;
    send(&server, "code", "issues", "key").await;
    server.fail_writes(false).await;

    let rows = server.items("refusals?source=code").await;
    assert_eq!(row(&rows, "source", "the store is unavailable")["count"], 1);
    assert_eq!(server.items("sources").await[0]["refused"], 1);
}

#[tokio::test]
async fn a_flood_pushes_out_nothing_of_anyone_else() {
    let server = Server::start(SOURCE).await;
    send(&server, "code", "star", "key").await;
    server.client(ALICE).poll(json!({ "name": "typo" })).await;
    for number in 0..120 {
        let word = "x".repeat(number + 1);
        send(&server, "code", &word, &word).await;
        send(&server, &word, "issues", "key").await;
        server.client(&word).poll(json!({})).await;
        server
            .client(ALICE)
            .with("host", &word)
            .poll(json!({}))
            .await;
        server.client(BOB).poll(json!({ "name": word })).await;
        if number % 40 == 0 {
            server.checkpointed().await;
        }
    }
    let rows = server.items("refusals?limit=1000").await;
    let (bobs, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["principal"] == "bob");
    let mut counts = Vec::from_iter(others.iter().map(|row| row["count"].as_u64().unwrap()));
    counts.sort_unstable();
    assert_eq!((bobs.len(), counts), (50, vec![1, 1, 120, 120, 120, 120]));
}

#[tokio::test]
async fn no_secret_is_kept() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    receiver.on_request(|_| Reply::status(500));
    let url = format!("{}/hidden-path?hidden-query", receiver.origin);
    for changes in [
        json!({ "delivery": { "url": url } }),
        json!({ "delivery": url }),
        json!({ "delivery": { "secret": "hidden-secret" } }),
        json!({ "delivery": { "url": "https://me:hidden-password@localhost/" } }),
        json!({ "ttlMs": SECRET }),
        json!({ "name": SECRET }),
        json!({ "name": "a\0b" }),
    ] {
        server.client(ALICE).subscribe(&receiver, changes).await;
    }
    server.client("hidden-token").poll(json!({})).await;
    Answer::of(http().post(format!("{}/mcp/hidden-link", server.url))).await;
    server.admin("/v1/events", "hidden-token", "{}").await;
    let event = json!({ "name": "comment.created", "data": { "doc": 1, "text": ["hidden-data"] } });
    server.admin("/v1/events", ADMIN, event.to_string()).await;
    assert_eq!(server.items("refusals").await.len(), 11);
    assert!(server.traces(&["hidden-", &SECRET[6..]]).await.is_empty());
}

#[tokio::test]
async fn an_unknown_source_is_named_and_a_slash_after_a_known_one_is_taken() {
    let server = Server::start(SOURCE).await;
    send(&server, "code/", "issues", "key").await;
    assert_eq!(server.items("sources").await[0]["stored"], 1);
    for (name, shown) in [("cdoe", "cdoe"), ("a-secret-in-the-wrong-place", "…")] {
        send(&server, name, "issues", "key").await;
        let cause = format!("there is no source named {shown:?}");
        assert_eq!(each(&server.items("refusals").await, "cause"), [cause]);
    }
}

#[tokio::test]
async fn each_failed_poll_is_counted_and_is_found_by_a_period_within_the_outage() {
    let failing = source("poll", "poll = { command = ['false'], every = '20ms' }");
    let server = Server::start(&failing).await;
    server.logged("a poll failed").await;
    let since = moment().await;
    polled(&server).await;
    let until = moment().await;
    let rows = server
        .items(&format!("refusals?since={since}&until={until}"))
        .await;
    assert!(row(&rows, "source", "a poll failed")["count"].as_u64() >= Some(3));
    assert_eq!(server.log().matches("a poll failed").count(), 1);
}
