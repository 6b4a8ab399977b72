//! A session belongs to whoever opened it. The interop suite shows the same with the official Python SDK's server.

use axum::body::Body;
use http::Method;
use serde_json::json;

use crate::oauth::{Key, claims, with_issuer};
use crate::support::{Answer, BOB, Client, Database, Receiver, Reply, Server};
use crate::tenants::{config, token};

/// Gives every request the same session.
async fn upstream() -> Receiver {
    let upstream = Receiver::plain().await;
    upstream.on_request(|request| {
        let reply = match request.method.as_str() {
            "GET" => Reply::new(Body::from_stream(futures_util::stream::pending::<
                std::io::Result<String>,
            >())),
            _ => Reply::json(json!({ "jsonrpc": "2.0", "id": request.json["id"], "result": {} })),
        };
        reply.header("mcp-session-id", "the-upstreams")
    });
    upstream
}

async fn open(client: &Client) -> String {
    let greeting = client
        .clone()
        .handshake_era()
        .call("initialize", json!({}))
        .await;
    greeting.headers["mcp-session-id"].to_str().unwrap().into()
}

fn within(server: &Server, token: &str, session: &str) -> Client {
    server
        .client(token)
        .handshake_era()
        .with("mcp-session-id", session)
}

/// `other` is another node, or the same one after a restart.
async fn only_its_owner_can_use(session: &str, other: &Server, upstream: &Receiver) {
    upstream.clear();
    let owner = token("ann", "acme");
    let garbled = session.replacen(|_| true, "--", 1);
    // Another principal, her namesakes in another tenant and in none, and ids that we did not give out.
    for (token, session) in [
        (token("bo", "acme"), session),
        (token("ann", "7"), session),
        (BOB.into(), session),
        (owner.clone(), "the-upstreams"),
        (owner.clone(), &garbled),
    ] {
        for method in [Method::POST, Method::GET, Method::DELETE] {
            let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" });
            let answer = Answer::of(within(other, &token, session).raw(method).json(&ping)).await;
            assert_eq!(answer.status, 404, "{answer:?}");
        }
    }
    assert!(upstream.requests().is_empty());

    let answer = within(other, &owner, session).call("ping", json!({})).await;
    assert_eq!(answer.headers["mcp-session-id"], session);
    assert_eq!(
        upstream.requests()[0].header("mcp-session-id"),
        "the-upstreams"
    );

    // The stateless version has no sessions, so the header is dropped.
    let stateless = other.client(BOB).with("mcp-session-id", "the-upstreams");
    stateless.call("prompts/list", json!({})).await.result();
    assert_eq!(upstream.requests()[1].header("mcp-session-id"), "");
}

#[tokio::test]
async fn a_session_is_only_its_owners_across_a_restart() {
    let (upstream, hook) = (upstream().await, Receiver::plain().await);
    let changes = format!(
        "upstream = '{}'\n{}",
        upstream.url,
        config("tenant = false", &hook)
    );
    let mut server = Server::start(&changes).await;
    let session = open(&server.client(&token("ann", "acme"))).await;
    server.crash_and_restart().await;
    only_its_owner_can_use(&session, &server, &upstream).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_is_only_its_owners_on_every_node() {
    let (upstream, hook, database) = (
        upstream().await,
        Receiver::plain().await,
        Database::required(),
    );
    let changes = format!(
        "upstream = '{}'\n{}",
        upstream.url,
        config("tenant = false", &hook)
    );
    let one = Server::start_on(Some(database.clone()), &changes).await;
    let other = Server::start_on(Some(database), &changes).await;
    let session = open(&one.client(&token("ann", "acme"))).await;
    only_its_owner_can_use(&session, &other, &upstream).await;
}

#[tokio::test]
async fn a_sessions_stream_of_notifications_ends_when_its_token_expires() {
    let (upstream, key) = (upstream().await, Key::new("k1"));
    let (server, issuer) = with_issuer(&key, &format!("upstream = '{}'", upstream.url)).await;
    let mut expiring = claims(&issuer);
    expiring["exp"] = (jiff::Timestamp::now().as_second() + 2).into();
    let token = key.sign(&expiring);
    let session = open(&server.client(&token)).await;
    let ended = Answer::of(within(&server, &token, &session).raw(Method::GET)).await;
    assert_eq!(ended.status, 200);
    assert!(jiff::Timestamp::now().as_second() >= expiring["exp"].as_i64().unwrap());
}
