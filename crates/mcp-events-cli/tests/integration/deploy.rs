//! Running it in production: changes of config, settings from outside, the read token, a proxy, and the metrics
//! that alerts rest on.

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::delivery::subscribed;
use crate::support::{ALICE, Answer, BOB, Receiver, Reply, SECRET, Server, eventually, http};

const READER: &str = "read-token-0123456789";

fn comments(payload: &str) -> String {
    format!(
        "[[events]]\nname = 'comment.created'\naccess = 'authenticated'\ndigest = true
         input_schema = {{ type = 'object', properties = {{ doc = {{}}, state = {{}} }} }}
         payload_schema = {{ type = 'object', properties = {{ {payload} }} }}\n"
    )
}

/// The exit code, and each loss as its event type, cause and count.
async fn plan(server: &Server, arguments: &[&str]) -> (i32, Value) {
    let done = server
        .run(&[&["plan", "--json"], arguments].concat(), b"")
        .await;
    let answer: Value = done.stdout.parse().unwrap_or_else(|_| panic!("{done:?}"));
    let losses = answer["items"].as_array().unwrap().iter();
    (
        done.code.unwrap(),
        losses
            .map(|it| json!([it["name"], it["cause"], it["subscriptions"]]))
            .collect(),
    )
}

#[tokio::test]
async fn a_new_payload_spares_chatgpts_subscriptions_that_still_make_sense_as_plan_foretells() {
    let before =
        comments("doc = { type = 'string' }, state = { enum = ['open', 'shut'] }, text = {}");
    let mut server = Server::start(&format!("admin.read_token = '{READER}'\n{before}")).await;
    let (kept, ended) = (Receiver::start().await, Receiver::start().await);
    for (receiver, changes) in [
        (&kept, json!({})),
        (&kept, json!({ "name": "comment.created.digest" })),
        (&kept, json!({ "arguments": { "state": ["open", "shut"] } })),
        (&ended, json!({ "arguments": { "state": "shut" } })),
        (&ended, json!({ "arguments": { "doc": "d1" } })),
    ] {
        server
            .client(ALICE)
            .subscribe(receiver, changes)
            .await
            .result();
    }
    server
        .client(BOB)
        .sep()
        .subscribe(&ended, json!({}))
        .await
        .result();
    assert_eq!(plan(&server, &[]).await, (0, json!([])));

    server.configure(&comments(
        "doc = { type = 'integer' }, state = { enum = ['open'] }",
    ));
    let foretold = json!([["comment.created", "payload_schema_changed", 3]]);
    assert_eq!(plan(&server, &["--token", READER]).await, (1, foretold));
    assert_eq!(server.items("subscriptions").await.len(), 6);
    server.reload("").await;
    let states = ["paused", "paused", "healthy", "healthy", "healthy"];
    server.until_states(&states).await;
    server.reload("").await;
    server.until_states(&states).await;
    server
        .client(ALICE)
        .subscribe(&ended, json!({ "arguments": { "state": "shut" } }))
        .await
        .error(-32014);
    assert_eq!(
        server
            .metric(r#"endings_total{cause="payload_schema_changed"}"#)
            .await,
        1.0
    );
    server
        .publish(json!({ "name": "comment.created", "data": { "doc": 1, "state": "open" } }))
        .await;
    kept.attempts(2).await;

    server.configure(&format!(
        "auth.tokens = [{{ token = '{BOB}', principal = 'bob' }}]"
    ));
    let foretold = json!([
        ["comment.created", "revoked", 4],
        ["comment.created.digest", "revoked", 1]
    ]);
    assert_eq!(plan(&server, &[]).await, (1, foretold));
}

#[tokio::test]
async fn plan_compares_two_files_with_no_server_and_none_of_its_secrets() {
    let base = format!(
        "store = {{ env = 'UNSET' }}\nadmin.token = {{ env = 'UNSET' }}
         auth.tokens = [{{ token = {{ env = 'UNSET' }}, principal = 'ann' }}]
         auth.oauth = {{ issuer = {{ env = 'UNSET' }}, allow.sub = ['a', 'b'] }}\n{}",
        comments("doc = {}, state = {}, text = {}")
            .replace("digest = true", "digest = true\ntenant = false")
    );
    let of_both = |cause| {
        json!([
            ["comment.created", cause, null],
            ["comment.created.digest", cause, null]
        ])
    };
    let of_any = json!([["*", "revoked", null]]);
    for (was, is, expected) in [
        ("text = {}", "text = {}, more = {}", json!([])),
        ("['a', 'b']", "['a', 'b', 'c']", json!([])),
        (", text = {}", "", of_both("payload_schema_changed")),
        (
            "doc = {}, state = {} }",
            "doc = {} }",
            of_both("input_schema_changed"),
        ),
        ("tenant = false", "tenant = 'doc'", of_both("revoked")),
        (
            "digest = true",
            "digest = true\nscopes = ['read']",
            of_both("revoked"),
        ),
        (
            "digest = true",
            "",
            json!([["comment.created.digest", "event_type_removed", null]]),
        ),
        ("['a', 'b']", "['a']", of_any.clone()),
        ("'ann'", "'ann', tenant = 7", of_any.clone()),
        (
            "allow.sub = ['a', 'b']",
            "allow = 'everyone'",
            json!([["*", "access_widened", null]]),
        ),
        (
            "{ token = { env = 'UNSET' }",
            "{ token = { env = 'OTHER' }",
            of_any,
        ),
    ] {
        let server = Server::prepare_on(None, &base);
        std::fs::rename(
            server.directory().join("mcp-events.toml"),
            server.directory().join("old.toml"),
        )
        .unwrap();
        let new = Server::prepare_on(None, &base.replace(was, is));
        std::fs::write(
            server.directory().join("mcp-events.toml"),
            new.config.to_string(),
        )
        .unwrap();
        let code = i32::from(expected != json!([]));
        assert_eq!(
            plan(&server, &["--against", "old.toml"]).await,
            (code, expected),
            "{is}"
        );
    }
}

#[tokio::test]
async fn plan_fails_for_each_change_that_lets_more_people_see_a_type() {
    let base = format!(
        "auth.hook = {{ url = 'http://127.0.0.1:1/', secret = '{SECRET}' }}
         auth.oauth = {{ issuer = 'http://127.0.0.1:1/', allow.sub = ['a'], required_scopes = ['mcp'], tenant_claim = 'org' }}
         events = [
             {{ name = 'ticket', access = 'authenticated', tenant = 'org', digest = true }},
             {{ name = 'mail', access = 'audience', tenant = false, scopes = ['read'] }},
             {{ name = 'file', access = 'hook', resource = ['a', 'b'], tenant = false, payload_schema.properties = {{ a = {{}}, b = {{}} }} }},
         ]
         sources = [{{ name = 'ci', provider = 'token', secret = 's', access = 'authenticated', audience = ['ann'], tenant = 'acme' }}]"
    );
    let server = Server::start(&base).await;
    let file = |name: &str| server.directory().join(name);
    std::fs::copy(file("mcp-events.toml"), file("old.toml")).unwrap();
    for (was, is, name) in [
        ("", "", None),
        ("['ann']", "[]", None),
        ("tenant = 'org'", "tenant = false", Some("ticket")),
        ("tenant = 'org'", "tenant = 'team'", Some("ticket")),
        ("'audience'", "'authenticated'", Some("mail")),
        ("['read']", "[]", Some("mail")),
        ("['a', 'b']", "['a']", Some("file")),
        ("tenant = 'acme'", "tenant = false", Some("ci.received")),
        ("['ann']", "['ann', 'bo']", Some("ci.received")),
        (" audience = ['ann'],", "", Some("ci.received")),
        ("allow.sub = ['a']", "allow = 'everyone'", Some("*")),
        ("['mcp']", "[]", Some("*")),
    ] {
        let new = Server::prepare_on(None, &base.replacen(was, is, 1));
        std::fs::write(file("mcp-events.toml"), new.config.to_string()).unwrap();
        let rows = Value::from_iter(name.map(|name| json!([name, "access_widened", null])));
        for flags in [&[][..], &["--against", "old.toml"]] {
            assert_eq!(
                plan(&server, flags).await,
                (name.is_some().into(), rows.clone()),
                "{is} {flags:?}"
            );
        }
    }
}

#[tokio::test]
async fn plan_fails_when_a_source_begins_to_take_private_messages() {
    let source =
        "[[sources]]\nname = 'chat'\nprovider = 'slack'\nsecret = 's'\naccess = 'authenticated'";
    let mut server = Server::start(source).await;
    server.configure(&format!("{source}\ninclude_private = true"));
    let (code, rows) = plan(&server, &[]).await;
    assert_eq!((code, &rows[0][1]), (1, &json!("access_widened")));
}

#[tokio::test]
async fn addresses_come_from_the_environment_and_the_public_url_from_a_flag() {
    let mut server = Server::prepare(
        "listen = { env = 'LISTEN' }\nadmin.listen = { env = 'LISTEN' }\npublic_url = { env = 'PUBLIC' }
         auth.oauth = { allow = 'everyone', issuer = { env = 'ISSUER' }, jwks_url = { env = 'ISSUER' } }",
    );
    let unset = server.run(&["serve", "--check"], b"").await;
    assert!(unset.code == Some(2) && unset.stderr.contains("needs the environment variable"));
    let issuer = Receiver::plain().await;
    server.environment = vec![
        ("LISTEN", "127.0.0.1:0".into()),
        ("ISSUER", issuer.origin.clone()),
    ];
    for public in ["https://flag.example", "https://variable.example"] {
        if public.contains("flag") {
            server.flags = vec!["--public-url", public];
        } else {
            server.flags.clear();
            server.environment.push(("PUBLIC", public.into()));
        }
        server.launch().await;
        server.reload("").await;
        let metadata = server
            .get(format!(
                "{}/.well-known/oauth-protected-resource",
                server.url
            ))
            .await
            .json;
        assert_eq!(metadata["resource"], format!("{public}/mcp"));
        assert_eq!(metadata["authorization_servers"][0], issuer.origin);
        server.stop().await;
    }
    assert!(!server.log().contains("not reloaded"));
    let wrong = server
        .run(&["serve", "--public-url", "https://flag.example/mcp"], b"")
        .await;
    assert!(wrong.code == Some(2) && wrong.stderr.contains("must stop before /mcp"));
}

#[tokio::test]
async fn the_read_token_can_get_everything_and_post_nothing() {
    let source =
        "{ name = 'it', provider = 'token', access = 'authenticated', connections = true }";
    let server = Server::start(&format!(
        "admin.read_token = '{READER}'\nsources = [{source}]"
    ))
    .await;
    server.comment(["e1"]).await;
    let document = server
        .get(format!("{}/openapi.json", server.admin_url))
        .await
        .json;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let url = format!(
                "{}{}",
                server.admin_url,
                path.replace("{eventId}", "e1").replace("{name}", "it")
            );
            let request = http().request(method.to_uppercase().parse().unwrap(), url);
            let status = Answer::of(request.bearer_auth(READER)).await.status;
            assert_eq!(
                status,
                if method == "get" { 200 } else { 403 },
                "{method} {path}"
            );
        }
    }
}

#[tokio::test]
async fn a_proxy_is_asked_only_for_checked_addresses_and_its_refusal_is_the_cause() {
    let (mut server, receiver) = subscribed("").await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = proxy.local_addr().unwrap();
    server.configure(&format!(
        "delivery.proxy = 'http://me:p%40ss@{address}'\ndelivery.retry = []"
    ));
    server.crash_and_restart().await;
    let answer = async |status: &str| {
        let mut stream = BufReader::new(proxy.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        stream
            .write_all(format!("HTTP/1.1 {status}\r\nVia: test\r\n\r\n").as_bytes())
            .await
            .unwrap();
        (head, stream)
    };
    let target = receiver.origin.trim_start_matches("https://").to_owned();

    server.comment(["refused"]).await;
    let (head, _) = answer("403 Forbidden").await;
    assert!(
        head.starts_with(&format!("CONNECT {target} HTTP/1.1"))
            && head.contains("Basic bWU6cEBzcw=="),
        "{head}"
    );
    let cause = server.logged("delivery failed").await;
    assert!(
        cause.contains(&format!(
            "the proxy {address} refused a tunnel to {target}: 403 Forbidden"
        )),
        "{cause}"
    );

    server.comment(["carried"]).await;
    let (_, mut tunnel) = answer("200 OK").await;
    tokio::spawn(async move {
        let mut callback = tokio::net::TcpStream::connect(target).await.unwrap();
        tokio::io::copy_bidirectional(&mut tunnel, &mut callback).await
    });
    assert!(receiver.event("carried").await.is_signed_with(SECRET));

    server.configure("delivery.allowed_networks = []");
    server.crash_and_restart().await;
    server.comment(["blocked"]).await;
    server.logged("is not public").await;
    assert!(proxy.accept().now_or_never().is_none());
    assert!(!server.log().contains("p%40ss"));
}

#[tokio::test]
async fn a_dead_callback_is_no_lag_and_a_hook_that_is_down_is() {
    let (hook, dead, waiting) = (
        Receiver::plain().await,
        Receiver::start().await,
        Receiver::start().await,
    );
    hook.on_request(|_| Reply::json(json!({ "allow": true })));
    let server = Server::start(&format!(
        "delivery.retry = ['1h']\nauth.hook = {{ url = '{}', secret = '{SECRET}', cache = '0s' }}
         [[events]]\nname = 'comment.created'\naccess = 'authenticated'
         [[events]]\nname = 'hooked'\naccess = 'hook'\nresource = ['a']\npayload_schema.properties.a = {{}}",
        hook.url
    ))
    .await;
    server
        .client(ALICE)
        .subscribe(&dead, json!({}))
        .await
        .result();
    server
        .client(BOB)
        .subscribe(&waiting, json!({ "name": "hooked" }))
        .await
        .result();
    let metric_is = async |name: &str, holds: fn(f64) -> bool| {
        eventually(name, async || {
            holds(server.metric(name).await).then_some(())
        })
        .await;
    };

    dead.on_event(|_| Reply::status(500));
    server.comment(0..50).await;
    metric_is("failing_subscriptions", |count| count == 1.0).await;
    metric_is("oldest_waiting_delivery_age_seconds", |age| age > 0.5).await;
    assert_eq!(
        (
            server.metric("lag_seconds").await,
            server.metric("store_up").await
        ),
        (0.0, 1.0)
    );

    hook.on_request(|_| Reply::status(503));
    server
        .publish(json!({ "name": "hooked", "data": { "a": 1 } }))
        .await;
    metric_is("lag_seconds", |lag| lag > 0.5).await;
    metric_is(r#"hook_questions_total{result="outage"}"#, |count| {
        count > 0.0
    })
    .await;
}
