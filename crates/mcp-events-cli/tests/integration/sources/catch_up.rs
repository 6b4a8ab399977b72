//! GitHub's failed deliveries, fetched from a mock. The interop suite checks a mock against GitHub's OpenAPI description.

use serde_json::{Value, json};

use super::fetching::Web;
use super::polls::{poll_error, polled};
use super::{causes, deliver, issue, with_source};
use crate::support::Server;

const HOOKS: &str = "/repos/o/r/hooks?per_page=100";
const DELIVERIES: &str = "/repos/o/r/hooks/2/deliveries";

async fn github() -> (Web, Server) {
    let web = Web::start().await;
    let hook = |id: u8, url: &str| json!({ "id": id, "config": { "url": url } });
    let hooks = [
        hook(1, "https://ci.test/hook"),
        hook(2, "https://tunnel.test/sources/it"),
    ];
    web.set(HOOKS, 200, &[], json!(hooks).to_string());
    web.set(&format!("{DELIVERIES}?per_page=100"), 200, &[], "[]");
    let table = format!(
        "catch_up = {{ repository = 'o/r', token = 'the-token', api_url = '{}', every = '20ms' }}",
        web.origin
    );
    let server = with_source("github", &table).await;
    polled(&server).await;
    (web, server)
}

/// Makes an attempt's payload available, and returns its entry for the list.
fn attempt(web: &Web, id: u64, guid: &str, status: u16, payload: Value) -> Value {
    let id = id + (1 << 60);
    web.set(
        &format!("{DELIVERIES}/{id}"),
        200,
        &[],
        json!({ "request": { "payload": payload } }).to_string(),
    );
    let event = if guid == "star" { "star" } else { "issues" };
    json!({ "id": id, "guid": guid, "delivered_at": jiff::Timestamp::now(), "status_code": status, "event": event })
}

async fn ids(server: &Server) -> Value {
    polled(server).await;
    server
        .items("events")
        .await
        .into_iter()
        .rev()
        .map(|it| it["eventId"].clone())
        .collect()
}

#[tokio::test]
async fn what_failed_while_the_server_was_away_is_taken_once_in_order_and_screened() {
    let (web, mut server) = github().await;
    let body = || issue("person", "User", "");
    deliver(&server, "issues", "slow", &body()).await;
    server.crash().await;
    let mut strangers = body();
    strangers["repository"]["private"] = false.into();
    let mut attempts = [
        attempt(&web, 1, "slow", 504, body()),
        attempt(&web, 2, "first", 502, body()),
        attempt(&web, 3, "redelivered", 502, body()),
        attempt(&web, 4, "star", 502, json!({})),
        attempt(&web, 5, "stranger", 502, strangers),
        attempt(&web, 6, "gone", 502, Value::Null),
        attempt(&web, 7, "second", 0, body()),
        attempt(&web, 8, "redelivered", 200, body()),
        attempt(&web, 9, "first", 502, body()),
    ];
    attempts.reverse();
    let next = format!(r#"<{}{DELIVERIES}?cursor=v1>; rel="next""#, web.origin);
    web.set(
        &format!("{DELIVERIES}?per_page=100"),
        200,
        &[("link", &next)],
        json!(attempts[..4]).to_string(),
    );
    web.set(
        &format!("{DELIVERIES}?cursor=v1"),
        200,
        &[],
        json!(attempts[4..]).to_string(),
    );
    for _ in 0..2 {
        server.launch().await;
        assert_eq!(ids(&server).await, json!(["slow", "first", "second"]));
        server.stop().await;
    }
    server.launch().await;
    let causes = causes(&server).await;
    assert!(
        causes.contains("held back") && causes.contains("delivery gone is lost"),
        "{causes}"
    );
    let requests = web.requests.lock().clone();
    assert!(
        requests
            .iter()
            .all(|it| it.1["authorization"] == "Bearer the-token")
    );
    assert_eq!(
        requests
            .iter()
            .filter(|it| it.0.contains("deliveries/"))
            .count(),
        5
    );
    assert!(!server.log().contains("the-token") && !server.log().contains("may have been missed"));
}

#[tokio::test]
async fn a_catch_up_that_cannot_work_says_why_and_loses_nothing() {
    let (web, server) = github().await;
    let missed = attempt(&web, 1, "missed", 502, Value::Null);
    let payload = format!("{DELIVERIES}/{}", missed["id"]);
    let later = attempt(&web, 2, "later", 502, issue("person", "User", ""));
    web.set(&payload, 500, &[], "");
    web.set(
        &format!("{DELIVERIES}?per_page=100"),
        200,
        &[],
        json!([later, missed]).to_string(),
    );
    assert_eq!(ids(&server).await, json!(["later"]));
    assert!(poll_error(&server).await.contains("answered 500"));
    attempt(&web, 1, "missed", 502, issue("person", "User", ""));
    assert_eq!(ids(&server).await, json!(["later", "missed"]));

    for (status, body, cause) in [
        (404, "", "the token may read"),
        (200, "[]", "no webhook whose URL ends with /sources/it"),
    ] {
        web.set(HOOKS, status, &[], body);
        polled(&server).await;
        assert!(poll_error(&server).await.contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn without_it_a_start_says_what_may_have_been_missed() {
    let mut server = with_source("github", "").await;
    deliver(&server, "issues", "d1", &issue("person", "User", "")).await;
    server.stop().await;
    server.launch().await;
    server.logged("may have been missed").await;
}
