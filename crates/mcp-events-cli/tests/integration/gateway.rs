//! Standing in front of an upstream, against a mock of one.

use std::convert::Infallible;

use axum::body::Body;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::oauth::{Key, claims, with_issuer};
use crate::support::{ALICE, Answer, Receiver, Reply, Request, Server};

async fn gateway() -> (Server, Receiver) {
    let upstream = Receiver::plain().await;
    (
        Server::start(&format!("upstream = '{}/mcp'", upstream.origin)).await,
        upstream,
    )
}

fn result(request: &Request, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": request.json["id"], "result": result })
}

fn sse(body: impl Into<Body>) -> Reply {
    Reply::new(body.into()).header("content-type", "text/event-stream")
}

/// Answers the next request with a stream that the test writes as it goes.
fn scripted(upstream: &Receiver) -> mpsc::UnboundedSender<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let mut frames = Some(receiver);
    upstream.on_request(move |_| {
        let next = async |mut frames: mpsc::UnboundedReceiver<String>| {
            Some((Ok::<_, Infallible>(frames.recv().await?), frames))
        };
        sse(Body::from_stream(futures_util::stream::unfold(
            frames.take().unwrap(),
            next,
        )))
    });
    sender
}

fn names(list: &Value) -> Vec<&str> {
    list["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn the_upstream_is_told_the_principal_and_nothing_that_a_client_could_forge() {
    let (server, upstream) = gateway().await;
    upstream.on_request(|_| Reply::new("{ \"odd\": 1.50 }").header("keep-alive", "timeout=5"));
    assert_eq!(
        server
            .client("wrong")
            .call("tools/call", json!({}))
            .await
            .status,
        401
    );
    assert!(upstream.requests().is_empty());

    let mut client = server
        .client(ALICE)
        .with("x-custom", "kept")
        .with("connection", "x-hop, x-forwarded-user");
    let withheld = [
        "x_forwarded_user",
        "x-forwarded-email",
        "mcp_session_id",
        "x-original-url",
        "x-hop",
        "proxy-authorization",
        "te",
    ];
    client = withheld
        .into_iter()
        .fold(client.with("x-forwarded-user", "bob"), |client, name| {
            client.with(name, "bob")
        });
    client.url += &format!("/{ALICE}?path=/admin");
    for method in [Method::POST, Method::GET, Method::DELETE] {
        let answer = Answer::of(client.raw(method.clone()).body("{ \"any\": 1.0 }")).await;
        assert_eq!(answer.text, "{ \"odd\": 1.50 }");
        assert!(!answer.headers.contains_key("keep-alive"));
        let seen = upstream.requests().pop().unwrap();
        assert_eq!(
            [
                &seen.method,
                &seen.target,
                &seen.text,
                seen.header("x-custom")
            ],
            [method.as_str(), "/mcp", "{ \"any\": 1.0 }", "kept"]
        );
        assert_eq!(
            seen.headers
                .get_all("x-forwarded-user")
                .iter()
                .collect::<Vec<_>>(),
            ["alice"]
        );
        assert!(
            withheld
                .iter()
                .chain(&["authorization"])
                .all(|name| !seen.headers.contains_key(*name)),
            "{seen:?}"
        );
    }
    upstream.clear();
    for path in ["/mcp/..%2fadmin", "/mcp/a/b", "/admin"] {
        client.url = format!("{}{path}", server.url);
        assert!(matches!(
            Answer::of(client.raw(Method::GET)).await.status,
            401 | 404
        ));
    }
    assert!(upstream.requests().is_empty());
}

#[tokio::test]
async fn only_an_oauth_token_is_forwarded_and_only_when_asked() {
    let (key, upstream) = (Key::new("k1"), Receiver::plain().await);
    for forward in [false, true] {
        let (server, issuer) = with_issuer(
            &key,
            &format!(
                "upstream = '{}'\nforward_authorization = {forward}",
                upstream.url
            ),
        )
        .await;
        let mut claims = claims(&issuer);
        claims["sub"] = "é\r\n%".into();
        let token = key.sign(&claims);
        upstream.clear();
        for token in [&token, ALICE] {
            server.client(token).call("prompts/list", json!({})).await;
        }
        let [oauth, fixed] = &upstream.requests()[..] else {
            panic!()
        };
        assert_eq!(
            (
                oauth.header("authorization").ends_with(&token),
                fixed.header("authorization")
            ),
            (forward, "")
        );
        assert_eq!(oauth.header("x-forwarded-user"), "%C3%A9%0D%0A%25");
    }
}

#[tokio::test]
async fn progress_arrives_as_it_is_sent_and_hanging_up_reaches_the_upstream() {
    let (server, upstream) = gateway().await;
    let frames = scripted(&upstream);
    let mut stream = server
        .client(ALICE)
        .open("tools/call", json!({ "name": "slow" }))
        .await;
    frames
        .send("data: {\"method\":\"notifications/progress\"}\n\n".into())
        .unwrap();
    assert_eq!(
        stream.next().await.unwrap()["method"],
        "notifications/progress"
    );
    drop(stream);
    crate::support::eventually("the upstream to be hung up on", async || {
        frames.is_closed().then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_capability_is_added_in_json_and_in_a_stream() {
    let (server, upstream) = gateway().await;
    let theirs = json!({ "capabilities": { "prompts": {}, "extensions": { "their/own": {} } }, "instructions": "kept" });
    let extensions =
        json!({ "their/own": {}, "io.modelcontextprotocol/events": { "listChanged": true } });
    let expected = json!({ "capabilities": { "prompts": {}, "extensions": extensions, "tools": {}, "events": {} }, "instructions": "kept" });
    upstream.on_request(
        move |request| match request.json["method"] == "initialize" {
            true => sse(format!(
                "id: 1\r\nevent: message\r\ndata: {}\r\n\r\n",
                result(request, theirs.clone())
            )),
            false => Reply::json(result(request, theirs.clone())),
        },
    );
    assert_eq!(
        server
            .client(ALICE)
            .call("server/discover", json!({}))
            .await
            .result(),
        expected
    );
    assert_eq!(
        server
            .client(ALICE)
            .handshake_era()
            .open("initialize", json!({}))
            .await
            .next()
            .await
            .unwrap()["result"],
        expected
    );

    upstream.on_request(|_| Reply::new((http::StatusCode::BAD_REQUEST, "no session")));
    let refusal = server
        .client(ALICE)
        .call("server/discover", json!({}))
        .await;
    assert_eq!(
        (refusal.status, refusal.text.as_str()),
        (400, "no session"),
        "so that the client falls back to initialize"
    );
}

#[tokio::test]
async fn our_tools_join_the_last_page_and_the_upstreams_tool_wins_a_clash() {
    let (server, upstream) = gateway().await;
    upstream.on_request(|request| {
        Reply::json(result(
            request,
            match (
                request.json["method"] == "tools/list",
                request.json["params"].get("cursor"),
            ) {
                (true, None) => json!({ "tools": [{ "name": "get_event" }], "nextCursor": "2" }),
                (true, Some(_)) => json!({ "tools": [{ "name": "search" }] }),
                (false, _) => json!({ "from": "upstream" }),
            },
        ))
    });
    let client = server.client(ALICE);
    assert_eq!(
        client.tool("get_event", json!({})).await,
        json!({ "from": "upstream" })
    );
    assert_eq!(
        client.tool("recent_events", json!({})).await["structuredContent"]["events"],
        json!([])
    );
    let first = client.call("tools/list", json!({})).await.result();
    let second = client
        .call("tools/list", json!({ "cursor": first["nextCursor"] }))
        .await
        .result();
    assert_eq!(
        (names(&first), names(&second)),
        (
            vec!["get_event"],
            vec!["search", "recent_events", "my_subscriptions"]
        )
    );

    upstream.on_request(|_| {
        Reply::new((
            http::StatusCode::NOT_FOUND,
            r#"{"jsonrpc":"2.0","id":7,"error":{"code":-32601,"message":""}}"#,
        ))
    });
    let alone = client.call("tools/list", json!({})).await;
    assert_eq!(
        (alone.status, names(&alone.result())),
        (200, vec!["recent_events", "get_event", "my_subscriptions"])
    );
}

#[tokio::test]
async fn list_changed_is_mixed_into_the_upstreams_own_stream() {
    let (mut server, upstream) = gateway().await;
    let frames = scripted(&upstream);
    let filter = json!({ "toolsListChanged": true, "eventsListChanged": true });
    let mut stream = server
        .client(ALICE)
        .open("subscriptions/listen", json!({ "notifications": filter }))
        .await;
    let acknowledged = json!({ "method": "notifications/subscriptions/acknowledged", "params": { "notifications": { "toolsListChanged": true } } });
    frames
        .send(format!("data: {acknowledged}\n\ndata: {{\"method\":"))
        .unwrap();
    assert_eq!(
        stream.next().await.unwrap()["params"]["notifications"],
        filter
    );
    server
        .reload("events = [{ name = 'other', access = 'audience' }]")
        .await;
    stream.expect("list_changed").await;
    frames
        .send("\"notifications/tools/list_changed\"}\n\n".into())
        .unwrap();
    assert_eq!(
        stream.next().await.unwrap()["method"],
        "notifications/tools/list_changed"
    );
}

#[tokio::test]
async fn while_the_upstream_is_down_its_calls_fail_clearly_and_events_go_on() {
    // It accepts and hangs up, so that no other test can come to own its port.
    let dead = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server::start(&format!(
        "upstream = 'http://{}/mcp'",
        dead.local_addr().unwrap()
    ))
    .await;
    tokio::spawn(async move { while dead.accept().await.is_ok() {} });
    let (client, receiver) = (server.client(ALICE), Receiver::start().await);
    let failure = client.call("tools/call", json!({ "name": "search" })).await;
    assert!(
        failure.error(-32603)["retryable"] == true
            && failure.json["id"] == 7
            && failure.text.contains("upstream")
    );
    assert_eq!(
        client.call("server/discover", json!({})).await.result()["ttlMs"],
        0
    );
    let mut older = client.clone().handshake_era();
    older.headers.insert(
        "mcp-session-id",
        older.call("initialize", json!({})).await.headers["mcp-session-id"].clone(),
    );
    let initialized = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    assert_eq!(
        Answer::of(older.raw(Method::POST).json(&initialized))
            .await
            .status,
        202
    );
    older.subscribe(&receiver, json!({})).await.result();
    server.comment(["e1"]).await;
    receiver.event("e1").await;
    assert_eq!(
        client.tool("recent_events", json!({})).await["structuredContent"]["events"][0]["eventId"],
        "e1"
    );
}

#[tokio::test]
async fn a_redirect_is_followed_within_the_upstreams_origin_and_never_reaches_the_client() {
    let ((server, upstream), elsewhere) = (gateway().await, Receiver::plain().await);
    for (location, status) in [
        (format!("{}/mcp/", upstream.origin), 200),
        ("mcp/".into(), 200),
        ("/mcp".into(), 502),
        (format!("{}/mcp/", elsewhere.origin), 502),
    ] {
        upstream.on_request(move |request| match request.target.as_str() {
            "/mcp/" => Reply::json(result(
                request,
                json!({ "user": request.header("x-forwarded-user") }),
            )),
            _ => Reply::status(307).header("location", &location),
        });
        let answer = server.client(ALICE).call("prompts/list", json!({})).await;
        assert_eq!(
            (answer.status, answer.json["result"]["user"] == "alice"),
            (status, status == 200)
        );
        assert!(!format!("{answer:?}").contains("127.0.0.1"), "{answer:?}");
    }
    server.logged("redirects to another origin").await;
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn an_upstreams_challenge_is_replaced_by_ours_and_logged() {
    let (server, upstream) = gateway().await;
    for (status, error) in [(401, "invalid_token"), (403, "insufficient_scope")] {
        let theirs = format!(
            r#"Bearer error="{error}", scope="files", resource_metadata="http://inner.example/m""#
        );
        upstream.on_request(move |_| {
            let refusal = (
                http::StatusCode::from_u16(status).unwrap(),
                "see inner.example",
            );
            Reply::new(refusal).header("www-authenticate", &theirs)
        });
        let answer = server.client(ALICE).call("tools/list", json!({})).await;
        let metadata = format!("{}/.well-known/oauth-protected-resource/mcp", server.url);
        let ours =
            format!(r#"Bearer resource_metadata="{metadata}", error="{error}", scope="files""#);
        assert_eq!(
            (
                answer.status,
                answer.headers["www-authenticate"].to_str().unwrap()
            ),
            (status, ours.as_str())
        );
        assert!(!answer.text.contains("inner.example"));
        assert!(
            server
                .logged(&format!("refused a request with {status}"))
                .await
                .contains(error)
        );
    }
}

#[tokio::test]
async fn an_upstream_of_2024_is_usable_and_its_streams_answer_a_batch() {
    let (server, upstream) = gateway().await;
    upstream.on_request(|request| {
        let answer = result(
            request,
            json!({ "protocolVersion": "2024-11-05", "capabilities": {} }),
        );
        sse(format!("data: {answer}\n\n"))
    });
    let client = server.client(ALICE).handshake_era();
    let told = client
        .open("initialize", json!({ "protocolVersion": "2025-11-25" }))
        .await
        .next()
        .await
        .unwrap();
    let client = client.with(
        "mcp-protocol-version",
        told["result"]["protocolVersion"].as_str().unwrap(),
    );
    client.call("events/list", json!({})).await.result();

    let batch = ["events/list", "prompts/list"]
        .map(|method| json!({ "jsonrpc": "2.0", "id": method, "method": method }));
    let answer = Answer::of(client.raw(Method::POST).json(&batch)).await;
    let id =
        |line: &str| Some(line.strip_prefix("data: ")?.parse::<Value>().unwrap()["id"].clone());
    assert_eq!(
        answer.text.lines().filter_map(id).collect::<Vec<_>>(),
        ["events/list", "prompts/list"]
    );
    assert_eq!(upstream.requests().pop().unwrap().json, batch[1]);
}

#[tokio::test]
async fn a_stream_that_cannot_be_read_ends_there_and_the_log_says_why() {
    let (server, upstream) = gateway().await;
    upstream.on_request(|request| {
        let answer = result(request, json!({ "tools": [{ "name": "later" }] }));
        sse(format!("retry: soon\n\ndata: {answer}\n\n"))
    });
    let answer = server.client(ALICE).call("tools/list", json!({})).await;
    assert!(!answer.text.contains("later"), "{answer:?}");
    let line = server.logged("cannot read the rest of the upstream").await;
    assert!(line.contains("parse error"), "{line}");
}
