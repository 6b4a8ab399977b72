//! The gateway in front of a child that speaks stdio. Servers that others wrote are in the interop suites.

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::sources::all_events;
use crate::sources::polls::{poll_error, polled, put};
use crate::support::{ALICE, Answer, BOB, Client, Server, ended, eventually, file_with};

pub(crate) fn prepared(changes: &str) -> Server {
    let mut server =
        Server::prepare("upstream_command = ['sh', 'child.sh']\nupstream_tools = 'all'");
    server.configure(changes);
    fs::write(
        server.directory().join("child.sh"),
        include_str!("support/child.sh"),
    )
    .unwrap();
    server
}

async fn started() -> Server {
    let mut server = prepared("");
    server.launch().await;
    server
}

pub(crate) fn call(client: &Client, name: &str, arguments: Value) -> reqwest::RequestBuilder {
    client.clone().with("mcp-name", name).request(
        "tools/call",
        json!({ "name": name, "arguments": arguments }),
    )
}

async fn with_session(server: &Server, token: &str) -> Client {
    let client = server.client(token).handshake_era();
    let greeting = client
        .call(
            "initialize",
            json!({ "protocolVersion": "2025-11-25", "capabilities": {} }),
        )
        .await;
    client.with(
        "mcp-session-id",
        greeting.headers["mcp-session-id"].to_str().unwrap(),
    )
}

#[tokio::test]
async fn both_eras_get_the_childs_tools_and_our_events_despite_its_banner() {
    let server = started().await;
    let (new, old) = (server.client(ALICE), server.client(BOB).handshake_era());
    let greeting = old
        .call(
            "initialize",
            json!({ "protocolVersion": "2025-11-25", "capabilities": {} }),
        )
        .await
        .result();
    assert_eq!(
        (
            &greeting["serverInfo"]["name"],
            &greeting["protocolVersion"]
        ),
        (&json!("small"), &json!("2025-11-25"))
    );
    for greeting in [
        greeting,
        new.call("server/discover", json!({})).await.result(),
    ] {
        let capabilities = &greeting["capabilities"];
        assert_eq!(
            json!([
                capabilities["tools"],
                capabilities["events"],
                capabilities["logging"]
            ]),
            json!([{}, {}, null])
        );
    }
    for (client, kind) in [(&new, json!("complete")), (&old, Value::Null)] {
        let listed = client.call("tools/list", json!({})).await.result();
        assert_eq!(
            (
                &listed["tools"][0]["name"],
                &listed["tools"][1]["name"],
                &listed["resultType"]
            ),
            (&json!("echo"), &json!("recent_events"), &kind)
        );
    }
    old.call("logging/setLevel", json!({ "level": "debug" }))
        .await
        .error(-32601);
    let size = new
        .tool("size", json!({ "text": "x".repeat(300_000) }))
        .await;
    assert!(size["structuredContent"]["size"].as_u64().unwrap() > 300_000);
    let lying = new
        .clone()
        .with("mcp-name", "echo")
        .call("tools/call", json!({ "name": "die" }))
        .await;
    assert_eq!(lying.status, 400);
    server.logged("upstream: a word on stderr").await;
    assert_eq!(
        fs::read_to_string(server.directory().join("heard"))
            .unwrap()
            .matches("\"initialize\"")
            .count(),
        1
    );
}

#[tokio::test]
async fn callers_with_one_request_id_and_one_progress_token_get_their_own() {
    let server = started().await;
    let ask = async |number: usize| {
        let mut client = server
            .client([ALICE, BOB][number % 2])
            .with("mcp-name", "echo");
        client.meta["progressToken"] = "mine".into();
        let mut stream = client
            .open(
                "tools/call",
                json!({ "name": "echo", "arguments": { "number": number } }),
            )
            .await;
        let (progress, answer) = (stream.next().await.unwrap(), stream.next().await.unwrap());
        let heard = &answer["result"]["structuredContent"];
        assert_eq!(
            (&answer["id"], &heard["params"]["arguments"]["number"]),
            (&json!(7), &json!(number))
        );
        assert_eq!(
            progress["params"],
            json!({ "progressToken": "mine", "progress": heard["id"] })
        );
        assert_eq!(stream.next().await, None);
    };
    join_all((0..20).map(ask)).await;

    let digits = r#"{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"echo",
        "arguments":{"n":123456789012345678901234567890.10}}}"#;
    let answer = Answer::of(
        server
            .client(BOB)
            .handshake_era()
            .raw(http::Method::POST)
            .header("content-type", "application/json")
            .body(digits),
    )
    .await;
    assert!(
        answer.json["id"] == "a" && answer.text.contains("123456789012345678901234567890.10"),
        "{answer:?}"
    );
}

#[tokio::test]
async fn a_cancellation_or_a_hang_up_reaches_only_the_callers_own_call() {
    let server = started().await;
    let heard = server.directory().join("heard");
    let clients = [
        with_session(&server, ALICE).await,
        with_session(&server, ALICE).await,
        server.client(BOB).handshake_era(),
    ];
    let (mut calls, mut ids) = (Vec::new(), Vec::new());
    for (index, client) in clients.iter().enumerate() {
        calls.push(tokio::spawn(Answer::of(call(
            client,
            "hang",
            json!({ "index": index }),
        ))));
        let text = file_with(&heard, &format!("\"index\":{index}")).await;
        ids.push(text.lines().last().unwrap().parse::<Value>().unwrap()["id"].take());
    }
    let cancelled = || {
        let lines = Vec::from_iter(
            fs::read_to_string(&heard)
                .unwrap()
                .lines()
                .map(|it| it.parse::<Value>().unwrap()),
        );
        Vec::from_iter(
            lines
                .iter()
                .filter_map(|it| it["params"].get("requestId").cloned()),
        )
    };
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 7 } });
    assert_eq!(
        Answer::of(clients[1].raw(http::Method::POST).json(&notice))
            .await
            .status,
        202
    );
    calls.remove(1).await.unwrap().error(-32800);
    calls.remove(1).abort();
    eventually("two cancellations", async || {
        (cancelled().len() == 2).then_some(())
    })
    .await;
    assert_eq!(cancelled(), ids[1..]);
    assert!(!calls[0].is_finished());
}

#[tokio::test]
async fn an_answer_that_is_too_large_or_not_json_fails_its_own_call() {
    let server = started().await;
    let other = tokio::spawn(call(&server.client(BOB), "hang", json!({})).send());
    file_with(&server.directory().join("heard"), "hang").await;
    for (name, cause) in [("huge", "is over 32 MiB"), ("nan", "is not JSON")] {
        let answer = Answer::of(call(&server.client(ALICE), name, json!({}))).await;
        assert!(
            answer.json["id"] == 7 && answer.text.contains(cause),
            "{answer:?}"
        );
    }
    assert!(!other.is_finished());
}

#[tokio::test]
async fn one_principals_hanging_calls_keep_no_other_out() {
    let server = started().await;
    let _calls = Vec::from_iter(
        (0..256).map(|_| tokio::spawn(call(&server.client(ALICE), "hang", json!({})).send())),
    );
    let heard = async || {
        fs::read_to_string(server.directory().join("heard"))
            .ok()
            .filter(|it| it.matches("hang").count() == 256)
    };
    eventually("the calls", heard).await;
    assert_eq!(
        Answer::of(call(&server.client(ALICE), "size", json!({})))
            .await
            .status,
        429
    );
    server.client(BOB).tool("size", json!({})).await;
}

#[tokio::test]
async fn a_child_that_dies_is_started_again_while_events_go_on() {
    let server = started().await;
    let client = server.client(ALICE);
    let lost = Answer::of(call(&client, "die", json!({}))).await;
    assert_eq!(
        (lost.status, lost.error(-32603)),
        (502, json!({ "retryable": true }))
    );
    server
        .logged("sh ended with exit status: 3; it is started again")
        .await;
    client.tool("size", json!({})).await;

    fs::write(server.directory().join("broken.sh"), "exit 1").unwrap();
    fs::rename(
        server.directory().join("broken.sh"),
        server.directory().join("child.sh"),
    )
    .unwrap();
    Answer::of(call(&client, "die", json!({}))).await;
    server.logged("started again in 2s").await;
    client.call("server/discover", json!({})).await.result();
    server.sentinel().await;
}

#[tokio::test]
async fn the_child_ends_when_we_do_and_gets_none_of_our_secrets() {
    for is_killed in [false, true] {
        let mut server = prepared(
            "upstream_env.GIVEN = { env = 'SHARED' }\nadmin.read_token = { env = 'READER' }",
        );
        let variables = [
            ("READER", "read-token-0123456789"),
            ("MCP_EVENTS_ADMIN_TOKEN", "other-token-0123456789"),
            ("SHARED", "for it"),
            ("OWN", "its key"),
        ];
        server.environment = variables
            .map(|(name, value)| (name, value.to_owned()))
            .into();
        server.launch().await;
        server.client(ALICE).tool("size", json!({})).await;
        let environment = fs::read_to_string(server.directory().join("environment")).unwrap();
        assert!(
            environment.contains("GIVEN=for it")
                && environment.contains("OWN=its key")
                && !environment.contains("token-"),
            "{environment}"
        );
        if is_killed {
            server.kill().await
        } else {
            server.stop().await
        }
        ended(&server.directory().join("pids")).await;
    }
}

#[tokio::test]
async fn a_program_that_is_not_found_stops_the_start_by_name() {
    for (changes, problem) in [
        (
            "upstream_command = ['./no-such-server']",
            "\"./no-such-server\"",
        ),
        ("upstream_command = []", "is empty"),
        (
            "upstream_command = ['sh']\nupstream = 'http://127.0.0.1:1'",
            "remove one",
        ),
    ] {
        let refused = Server::prepare_on(None, changes)
            .run(&["serve", "--check"], b"")
            .await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains(problem),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn a_tools_answer_is_its_structured_content_or_else_its_text() {
    let text = |text: &str| json!([{ "type": "text", "text": text }]);
    for (target, key) in [
        ("tool = 'file'", "content"),
        ("resource = 'file:///a'", "contents"),
    ] {
        let mut server = prepared(&format!(
            "upstream_env.KEY = 'key-token-0123456789'\nsources = [{{ name = 'it', provider = 'poll', access = 'authenticated', poll = {{ {target}, every = '20ms' }} }}]"
        ));
        let path = server.directory().join("answer");
        let put = |answer: Value| {
            fs::write(path.with_extension("new"), answer.to_string()).unwrap();
            fs::rename(path.with_extension("new"), &path).unwrap();
        };
        put(json!({ key: text("First") }));
        server.launch().await;
        polled(&server).await;
        for answer in [
            json!({ key: text("Ignored"), "structuredContent": { "n": 1 } }),
            json!({ key: text("{\"n\": 1}") }),
            json!({ key: text("{\"n\": 2}") }),
            json!({ key: text("Plain") }),
            json!({ key: [{ "text": "{}" }, { "text": "{\"n\": 3}" }] }),
            json!({ key: text("No access for key-token-0123456789"), "isError": true }),
        ] {
            put(answer);
            polled(&server).await;
        }
        assert_eq!(
            poll_error(&server).await,
            "the tool failed: No access for ***"
        );
        let bodies = Value::from_iter(
            all_events(&server)
                .await
                .into_iter()
                .map(|(_, data)| data["body"].clone()),
        );
        assert_eq!(
            bodies,
            json!([{ "n": 1 }, { "n": 2 }, "Plain", [{}, { "n": 3 }]])
        );
    }
}

#[tokio::test]
async fn callers_reach_only_the_tools_that_the_config_names() {
    let mut server = prepared("upstream_tools = ['size']");
    server.launch().await;
    for client in [server.client(ALICE), with_session(&server, ALICE).await] {
        let listed = client.call("tools/list", json!({})).await.result();
        let names = Vec::from_iter(
            listed["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["name"]),
        );
        assert_eq!(names, ["recent_events", "get_event", "my_subscriptions"]);
        Answer::of(call(&client, "size", json!({}))).await.result();
        Answer::of(call(&client, "echo", json!({})))
            .await
            .error(-32602);
        for method in [
            "resources/read",
            "resources/list",
            "prompts/list",
            "completion/complete",
            "made/up",
        ] {
            client.call(method, json!({})).await.error(-32601);
        }
    }
    // A parser that keeps the last of two members, or ignores case, would read another tool's name in these.
    let client = server
        .client(ALICE)
        .with("mcp-protocol-version", "2025-03-26");
    let request = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    };
    for body in [
        request(r#"{"name":"size","Name":"echo"}"#),
        request(r#"{"name":"size","name":"echo"}"#),
        request(r#"{"name":"size"},"Params":{"name":"echo"}"#),
        request(r#"{"name":"size"},"params":{"name":"echo"}"#),
        format!("[{}]", request(r#"{"name":"echo"}"#)),
    ] {
        Answer::of(client.raw(http::Method::POST).body(body)).await;
    }
    Answer::of(call(
        &client.handshake_era(),
        "size",
        json!({ "is": "last" }),
    ))
    .await
    .result();
    let heard = file_with(&server.directory().join("heard"), "last").await;
    assert!(
        !heard.contains("echo") && !heard.contains("resources/"),
        "{heard}"
    );
}

#[tokio::test]
async fn each_client_gets_only_what_its_protocol_version_allows() {
    let mut server = prepared("");
    let write = |server: &Server, name: &str, json: Value| {
        fs::write(server.directory().join(name), json.to_string()).unwrap()
    };
    let output = json!({ "type": "array", "items": { "$ref": "#/$defs/n" }, "$defs": { "n": { "type": "integer" } } });
    write(
        &server,
        "tools",
        json!({ "tools": [{ "name": "file", "inputSchema": { "type": "object" }, "outputSchema": output }] }),
    );
    server.launch().await;
    let (new, old) = (server.client(ALICE), server.client(BOB).handshake_era());
    let listed = async |client: &Client| {
        client.call("tools/list", json!({})).await.result()["tools"][0]["outputSchema"].take()
    };
    let called =
        async |client: &Client, name: &str| Answer::of(call(client, name, json!({}))).await;
    assert_eq!(listed(&new).await, output);
    let wrapped = listed(&old).await;

    write(
        &server,
        "answer",
        json!({ "content": [], "structuredContent": [1] }),
    );
    assert_eq!(
        called(&new, "file").await.result()["structuredContent"],
        json!([1])
    );
    let result = called(&old, "file").await.result();
    assert_eq!(
        result,
        json!({ "content": [{ "type": "text", "text": "[1]" }], "structuredContent": { "result": [1] } })
    );
    assert_eq!(wrapped["type"], "object");
    assert!(jsonschema::is_valid(&wrapped, &result["structuredContent"]));
    assert!(!jsonschema::is_valid(&wrapped, &json!({ "result": ["1"] })));

    write(
        &server,
        "answer",
        json!({ "resultType": "input_required", "requestState": "s" }),
    );
    assert_eq!(called(&new, "file").await.result()["requestState"], "s");
    assert!(
        called(&old, "file").await.json["error"]["message"]
            .as_str()
            .unwrap()
            .contains("input_required")
    );

    for (given, status, code) in [
        (-32002, 200, -32602),
        (-32021, 400, -32021),
        (-32042, 200, -32603),
    ] {
        write(&server, "answer", given.into());
        let (new, old) = (called(&new, "fail").await, called(&old, "fail").await);
        assert_eq!(
            json!([new.status, new.json["error"]["code"]]),
            json!([status, code])
        );
        assert_eq!(
            json!([old.status, old.json["error"]["code"]]),
            json!([200, given])
        );
    }
}

#[tokio::test]
async fn a_header_that_mirrors_an_argument_must_agree_with_it() {
    let mut server = prepared("");
    let properties = json!({ "region": { "type": "string", "x-mcp-header": "Region" } });
    let tools = json!({ "tools": [{ "name": "size", "inputSchema": { "type": "object", "properties": properties } }] });
    fs::write(server.directory().join("tools"), tools.to_string()).unwrap();
    server.launch().await;
    for (header, region, is_served) in [
        (Some("us"), json!("eu"), false),
        (None, json!("eu"), false),
        (Some("eu"), json!("eu"), true),
        (Some("=?base64?w6k=?="), json!("é"), true),
        (None, Value::Null, true),
    ] {
        let mut request = call(&server.client(ALICE), "size", json!({ "region": region }));
        if let Some(header) = header {
            request = request.header("mcp-param-region", header);
        }
        let answer = Answer::of(request).await;
        let expected = if is_served {
            json!([200, null])
        } else {
            json!([400, -32020])
        };
        assert_eq!(
            json!([answer.status, answer.json["error"]["code"]]),
            expected,
            "{header:?}"
        );
    }
    let old = call(
        &server.client(BOB).handshake_era(),
        "size",
        json!({ "region": "eu" }),
    );
    Answer::of(old).await.result();
}

#[tokio::test]
async fn each_source_can_have_a_server_of_its_own_which_nobody_is_served() {
    let source = |name: &str| {
        format!(
            "[[sources]]\nname = '{name}'\nprovider = 'poll'\naccess = 'authenticated'\n\
             poll = {{ server = ['sh', '-c', 'cd {name} && exec sh ../child.sh'], env.WHO = 'is-{name}', tool = 'file', every = '20ms' }}\n"
        )
    };
    let mut server = Server::prepare(&(source("one") + &source("two")));
    let folder = server.directory().to_owned();
    fs::write(folder.join("child.sh"), include_str!("support/child.sh")).unwrap();
    let answer = |name: &str, n: u8| {
        put(
            &folder.join(name).join("answer"),
            &json!({ "structuredContent": { "n": n } }).to_string(),
        )
    };
    for name in ["one", "two"] {
        fs::create_dir(folder.join(name)).unwrap();
        answer(name, 1);
    }
    server.launch().await;
    eventually("both baselines", async || {
        (server.log().matches("took the baseline").count() == 2).then_some(())
    })
    .await;
    answer("two", 2);
    let event = eventually("the event", async || all_events(&server).await.pop()).await;
    assert_eq!(
        (event.0.as_str(), &event.1["body"]),
        ("two.changed", &json!({ "n": 2 }))
    );
    file_with(&folder.join("two/environment"), "WHO=is-two").await;
    assert!(
        Answer::of(call(&server.client(ALICE), "file", json!({})))
            .await
            .json["error"]
            .is_object()
    );

    server.reload(&source("one")).await;
    ended(&folder.join("two/pids")).await;
    assert_eq!(
        server
            .run(&["source", "dry-run", "one"], b"")
            .await
            .stdout
            .matches(r#"{"n":1}"#)
            .count(),
        2
    );
}
