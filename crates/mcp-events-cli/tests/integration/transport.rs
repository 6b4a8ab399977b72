//! `/mcp`: both eras, both dialects, and what is refused before a method runs.

use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{ALICE, Answer, BOB, Client, Receiver, Server};

fn named(mut client: Client, name: &str) -> Client {
    client.meta["io.modelcontextprotocol/clientInfo"] = json!({ "name": name, "version": "1" });
    client
}

async fn listed(client: &Client, member: &str) -> Vec<Value> {
    let list = client.call("events/list", json!({})).await.result();
    assert_eq!(list.get("nextCursor"), None);
    list["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event_type| event_type[member].clone())
        .collect()
}

#[tokio::test]
async fn both_eras_advertise_both_capabilities() {
    let server = Server::start("").await;
    let discovery = server
        .client(ALICE)
        .call("server/discover", json!({}))
        .await
        .result();
    assert_eq!(
        (&discovery["resultType"], &discovery["supportedVersions"]),
        (&json!("complete"), &json!(["2026-07-28"]))
    );
    let tools = server
        .client(ALICE)
        .call("tools/list", json!({}))
        .await
        .result();
    assert!(
        [&discovery, &tools]
            .iter()
            .all(|result| result["ttlMs"].is_u64() && result["cacheScope"] == "private")
    );

    let older = server.client(ALICE).handshake_era();
    for (asked, granted) in [
        ("2025-03-26", "2025-03-26"),
        ("2025-11-25", "2025-11-25"),
        ("2024-01-01", "2025-11-25"),
    ] {
        let handshake = older
            .call("initialize", json!({ "protocolVersion": asked }))
            .await
            .result();
        assert_eq!(handshake["protocolVersion"], granted);
        assert_eq!(handshake["capabilities"], discovery["capabilities"]);
    }
    assert_eq!(discovery["capabilities"]["events"], json!({}));
    assert_eq!(
        discovery["capabilities"]["extensions"]["io.modelcontextprotocol/events"],
        json!({ "listChanged": true })
    );
    assert_eq!(older.call("ping", json!({})).await.result(), json!({}));
    let oldest = older.with("mcp-protocol-version", "");
    assert!(
        oldest
            .subscribe(&Receiver::start().await, json!({}))
            .await
            .result()["id"]
            .is_string()
    );
}

#[tokio::test]
async fn each_broken_transport_rule_gets_its_status_and_code() {
    let server = Server::start("").await;
    let good = server.client(ALICE);
    for method in ["events/list", "tools/list", "server/discover"] {
        for key in [
            "io.modelcontextprotocol/protocolVersion",
            "io.modelcontextprotocol/clientCapabilities",
        ] {
            let mut client = good.clone();
            client.meta.as_object_mut().unwrap().remove(key);
            let answer = client.call(method, json!({})).await;
            answer.error(-32602);
            assert!(
                answer.status == 400 && answer.text.contains(key) && answer.json["id"] == 7,
                "{answer:?}"
            );
        }
        for (header, value) in [
            ("mcp-protocol-version", ""),
            ("mcp-protocol-version", "2025-11-25"),
            ("mcp-method", ""),
            ("mcp-method", "ping"),
        ] {
            let answer = good
                .clone()
                .with(header, value)
                .call(method, json!({}))
                .await;
            assert_eq!((answer.error(-32020), answer.status), (Value::Null, 400));
        }
        let mut future = good.clone().with("mcp-protocol-version", "2099-01-01");
        future.meta["io.modelcontextprotocol/protocolVersion"] = "2099-01-01".into();
        let answer = future.call(method, json!({})).await;
        assert_eq!(
            (answer.error(-32022), answer.status),
            (
                json!({ "supported": ["2026-07-28"], "requested": "2099-01-01" }),
                400
            )
        );
    }
    for method in ["nothing", "events/nothing"] {
        for (client, status) in [(good.clone(), 404), (good.clone().handshake_era(), 200)] {
            let answer = client.call(method, json!({})).await;
            assert_eq!((answer.error(-32601), answer.status), (Value::Null, status));
        }
    }
    assert_eq!(Answer::of(good.raw(Method::GET)).await.status, 405);
    let notified = Answer::of(
        good.raw(Method::POST)
            .json(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })),
    )
    .await;
    assert_eq!((notified.status, notified.text.as_str()), (202, ""));
}

#[tokio::test]
async fn a_body_that_is_no_request_is_a_400() {
    let server = Server::start("").await;
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"events/list","params":{}{}}}"#,
        r#"{"a":["#.repeat(10_000),
        "]}".repeat(10_000)
    );
    let null_id = r#"{"jsonrpc":"2.0","id":null,"method":"events/list"}"#;
    for (body, code) in [
        ("{", -32700),
        ("", -32700),
        (&deep, -32700),
        ("[]", -32600),
        ("{}", -32600),
        (null_id, -32600),
    ] {
        let answer = Answer::of(server.client(ALICE).raw(Method::POST).body(body.to_owned())).await;
        assert_eq!((answer.error(code), answer.status), (Value::Null, 400));
    }
}

#[tokio::test]
async fn an_oversized_body_is_refused_from_its_length_alone_or_once_it_passes_the_limit() {
    let server = Server::start("limits.request_bytes = 1000").await;
    let chunk = format!(
        "Transfer-Encoding: chunked\r\n\r\n3e9\r\n{}\r\n",
        " ".repeat(1001)
    );
    for (url, path, token, rest) in [
        (&server.url, "/mcp", ALICE, "Content-Length: 1001\r\n\r\n"),
        (&server.url, "/mcp", ALICE, &chunk),
        (
            &server.admin_url,
            "/v1/events",
            crate::support::ADMIN,
            "Content-Length: 33554433\r\n\r\n",
        ),
    ] {
        let mut stream = tokio::net::TcpStream::connect(&url["http://".len()..])
            .await
            .unwrap();
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{rest}"
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
}

#[tokio::test]
async fn only_loopback_and_the_public_url_are_allowed_as_host_and_origin() {
    let server = Server::start("public_url = 'https://events.example/'").await;
    for (header, value, status) in [
        ("origin", "https://events.example", 200),
        ("origin", "http://localhost:6274", 200),
        ("origin", "http://events.example", 403),
        ("origin", "https://events.example.evil.example", 403),
        ("origin", "null", 403),
        ("host", "events.example", 200),
        ("host", "evil.example", 403),
    ] {
        assert_eq!(
            server
                .client(ALICE)
                .with(header, value)
                .call("events/list", json!({}))
                .await
                .status,
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn a_missing_or_wrong_token_gets_a_401_that_points_to_the_metadata() {
    let server = Server::start("").await;
    let metadata = format!("{}/.well-known/oauth-protected-resource/mcp", server.url);
    for client in [
        server.client("wrong"),
        server.client(crate::support::ADMIN),
        server.client(ALICE).with("authorization", ""),
    ] {
        let answer = client.call("events/unsubscribe", json!({})).await;
        assert_eq!(answer.status, 401);
        assert!(
            answer.headers["www-authenticate"]
                .to_str()
                .unwrap()
                .starts_with(&format!("Bearer resource_metadata=\"{metadata}\""))
        );
    }
    assert_eq!(
        server.get(metadata).await.json["resource"],
        format!("{}/mcp", server.url)
    );
    assert_eq!(
        server.get(format!("{}/healthz", server.url)).await.status,
        200
    );
}

#[tokio::test]
async fn only_a_link_token_works_in_the_path_and_it_is_never_logged() {
    let mut server = Server::prepare("");
    server.environment.push(("MCP_EVENTS_LOG", "trace".into()));
    server.launch().await;
    let linked = |token: &str| {
        let mut client = server.client("").with("authorization", "");
        client.url += &format!("/{token}");
        client
    };
    linked(ALICE)
        .subscribe(&Receiver::start().await, json!({ "name": "task.created" }))
        .await
        .result();
    assert_eq!(linked(BOB).call("events/list", json!({})).await.status, 401);
    assert!(
        server
            .logged("a subscription began")
            .await
            .contains("alice")
    );
    assert!(!server.log().contains(ALICE));
}

#[tokio::test]
async fn a_caller_is_listed_only_what_its_scopes_allow_and_chatgpt_only_webhooks() {
    let server = Server::start("").await;
    assert_eq!(
        listed(&server.client(ALICE), "name").await,
        [
            "comment.created",
            "task.created",
            "mail.received",
            "typing.started"
        ]
    );
    assert_eq!(
        listed(&server.client(BOB), "name").await,
        ["comment.created", "mail.received", "typing.started"]
    );
    let all = json!(["webhook", "push", "poll"]);
    assert_eq!(
        listed(&server.client(BOB), "delivery").await,
        [all.clone(), all, json!(["webhook", "push"])]
    );
    for chatgpt in [
        named(server.client(BOB), "openai-mcp"),
        server.client(BOB).with("user-agent", "openai-mcp/1.0"),
    ] {
        assert_eq!(
            listed(&chatgpt, "delivery").await,
            vec![json!(["webhook"]); 3]
        );
    }
}

#[tokio::test]
async fn a_long_catalog_is_paged() {
    let events = (0..201)
        .map(|number| format!("[[events]]\nname = 'e{number}'\naccess = 'authenticated'\n"));
    let server = Server::start(&events.collect::<String>()).await;
    let client = server.client(BOB);
    let first = client.call("events/list", json!({})).await.result();
    let second = client
        .call("events/list", json!({ "cursor": first["nextCursor"] }))
        .await
        .result();
    assert_eq!(
        (&first["events"][199]["name"], &second["events"][0]["name"]),
        (&json!("e199"), &json!("e200"))
    );
    assert_eq!(second.get("nextCursor"), None);
    client
        .call("events/list", json!({ "cursor": "garbled" }))
        .await
        .error(-32602);
}

#[tokio::test]
async fn the_dialect_follows_the_client() {
    let server =
        Server::start("client_dialects = { tanstack = 'chatgpt', mastra = 'sep-3415' }").await;
    let client = || server.client(ALICE);
    for (client, code) in [
        (client(), -32011),
        (client().sep(), -32023),
        (client().with("mcp-name", "nothing"), -32023),
        (named(client().sep(), "openai-mcp"), -32011),
        (named(client().sep(), "tanstack-ai"), -32011),
        (named(client(), "mastra"), -32023),
        (
            client().handshake_era().with("user-agent", "mastra/2"),
            -32023,
        ),
    ] {
        assert_eq!(
            client.poll(json!({ "name": "nothing" })).await.error(code),
            json!({ "kind": "event" })
        );
    }
}

#[tokio::test]
async fn a_wrong_routing_header_is_always_refused_and_a_missing_one_only_where_sep_is_forced() {
    let events = "[[events]]\nname = 'comment.created'\naccess = 'authenticated'\n\
        input_schema = { type = 'object', properties.doc = { type = 'string', x-mcp-header = 'Doc' } }\n\
        payload_schema = { type = 'object', properties.doc = {} }";
    for (dialect, missing) in [("auto", 200), ("sep-3415", 400)] {
        let server = Server::start(&format!("dialect = '{dialect}'\n{events}")).await;
        for (name, doc, status) in [
            ("comment.created", "=?base64?w6k=?=", 200),
            ("other", "=?base64?w6k=?=", 400),
            ("comment.created", "e", 400),
            ("", "=?base64?w6k=?=", missing),
            ("comment.created", "", missing),
        ] {
            let client = server
                .client(ALICE)
                .with("mcp-name", name)
                .with("mcp-param-doc", doc);
            let answer = client.poll(json!({ "arguments": { "doc": "é" } })).await;
            assert_eq!(
                (answer.status, answer.json["error"]["code"] == -32020),
                (status, status == 400),
                "{dialect} {name} {doc}"
            );
        }
    }
}

#[tokio::test]
async fn pages_that_may_call_get_cors_answers_and_others_are_refused() {
    let server = Server::start("allowed_origins = ['https://app.example']").await;
    for (origin, is_allowed) in [
        ("http://localhost:6274", true),
        ("https://app.example", true),
        ("https://other.example", false),
    ] {
        let allowed = |answer: &Answer| {
            answer
                .headers
                .get("access-control-allow-origin")
                .is_some_and(|it| it == origin)
        };
        for path in [
            "/mcp",
            "/mcp/link",
            "/.well-known/oauth-protected-resource/mcp",
        ] {
            let preflight = crate::support::http()
                .request(Method::OPTIONS, format!("{}{path}", server.url))
                .header("origin", origin)
                .header("access-control-request-method", "POST")
                .header(
                    "access-control-request-headers",
                    "authorization, mcp-param-doc",
                );
            let answer = Answer::of(preflight).await;
            assert_eq!(
                (answer.status, allowed(&answer)),
                (if is_allowed { 204 } else { 403 }, is_allowed)
            );
            if is_allowed {
                assert_eq!(
                    answer.headers["access-control-allow-headers"],
                    "authorization, mcp-param-doc"
                );
            }
        }
        for token in [ALICE, "wrong"] {
            let answer = server
                .client(token)
                .with("origin", origin)
                .call("events/list", json!({}))
                .await;
            assert_eq!(allowed(&answer), is_allowed, "{answer:?}");
            assert_eq!(
                format!("{:?}", answer.headers).contains("www-authenticate, "),
                is_allowed
            );
        }
    }
}

#[tokio::test]
async fn a_batch_is_served_in_the_era_that_has_them() {
    let server = Server::start("").await;
    let send = async |version: &str, batch: Value| {
        let client = server.client(ALICE).with("mcp-protocol-version", version);
        Answer::of(client.raw(Method::POST).json(&batch)).await
    };
    let request = |id: u32, method: &str| json!({ "jsonrpc": "2.0", "id": id, "method": method });
    let notification = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    let batch = json!([
        request(1, "ping"),
        notification,
        request(2, "events/list"),
        7,
        request(3, "nothing")
    ]);
    for version in ["", "2025-03-26"] {
        let answers = send(version, batch.clone()).await.json;
        let ids: Value = answers
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].clone())
            .collect();
        assert_eq!(ids, json!([1, 2, null, 3]));
        assert_eq!(answers[1]["result"]["events"][0]["name"], "comment.created");
        assert_eq!(
            [&answers[2]["error"]["code"], &answers[3]["error"]["code"]],
            [-32600, -32601]
        );
    }
    assert_eq!(send("", json!([notification])).await.status, 202);
    for (version, batch) in [
        ("2025-06-18", batch),
        ("", json!([])),
        ("", json!(vec![&notification; 101])),
    ] {
        send(version, batch).await.error(-32600);
    }
}
