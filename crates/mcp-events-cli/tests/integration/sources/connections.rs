//! One source in the config, and a connection for each tenant.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::{KEY, signed};
use crate::sqlite::assert_refuses_to_start;
use crate::support::{
    ADMIN, Answer, Database, PUBLISHER, Receiver, SECRET, Server, eventually, http,
};
use crate::tenants::{client, config};

const SOURCES: &str = "
    [[sources]]\nname = 'github'\nprovider = 'github'\naccess = 'authenticated'\nconnections = true
    [[sources]]\nname = 'it'\nprovider = 'token'\naccess = 'authenticated'\nconnections = true
    [[sources]]\nname = 'signed'\nprovider = 'standard-webhooks'\naccess = 'authenticated'\nconnections = true
    [[sources]]\nname = 'plain'\nprovider = 'token'\naccess = 'authenticated'\nsecret = 's'\ntenant = false";

async fn start_on(database: Option<Database>) -> Server {
    Server::start_on(
        database,
        &(config("tenant = 'org'", &Receiver::plain().await) + SOURCES),
    )
    .await
}

async fn start() -> Server {
    start_on(Database::from_environment()).await
}

pub(crate) async fn ask(server: &Server, method: Method, path: &str, body: Value) -> Answer {
    let request = http().request(method, format!("{}/v1/sources/{path}", server.admin_url));
    Answer::of(request.bearer_auth(ADMIN).body(body.to_string())).await
}

/// Returns the new connection's id and secret.
pub(crate) async fn connect(server: &Server, source: &str, body: Value) -> (String, String) {
    let made = ask(server, Method::POST, &format!("{source}/connections"), body).await;
    assert_eq!(made.status, 201, "{made:?}");
    let [id, url, secret] =
        ["id", "url", "secret"].map(|it| made.json[it].as_str().unwrap().to_owned());
    assert_eq!(url, format!("{}/sources/{source}/{id}", server.url));
    (id, secret)
}

/// Posts to a connection of the source `it`, and returns the status.
async fn send(server: &Server, id: &str, secret: &str) -> u16 {
    let request = http().post(format!("{}/sources/it/{id}", server.url));
    Answer::of(request.bearer_auth(secret).body(r#"{"tenant":"7"}"#))
        .await
        .status
}

#[tokio::test]
async fn each_tenant_gets_only_what_came_through_its_own_connection() {
    let server = start().await;
    let listed = server
        .client(&crate::tenants::token("ann", "7"))
        .call("events/list", json!({}))
        .await
        .result();
    let mut receivers = Vec::new();
    for (tenant, given) in [("acme", json!("acme")), ("7", json!(7))] {
        let (id, _) = connect(&server, "github", json!({ "tenant": given, "secret": KEY })).await;
        assert!(!id.contains("acme"));
        let receiver = Receiver::start().await;
        let changes = json!({ "name": "github.issue.opened" });
        client(&server, "ann", tenant)
            .subscribe(&receiver, changes)
            .await
            .result();
        receivers.push((tenant, id, receiver));
    }
    assert_eq!(
        client(&server, "ann", "7")
            .call("events/list", json!({}))
            .await
            .result(),
        listed
    );

    // Both use the same delivery id and issue, and each body claims the other tenant.
    for ((tenant, id, _), other) in receivers.iter().zip(["7", "acme"]) {
        let body = json!({
            "action": "opened", "tenant": other, "repository": { "private": true },
            "issue": { "id": 1, "number": 1, "title": tenant },
        });
        let request = http().post(format!("{}/sources/github/{id}", server.url));
        let request = request.headers(signed("issues", "d1", &body.to_string(), 0));
        let answer = Answer::of(request.body(body.to_string())).await;
        assert_eq!(
            answer.json["events"],
            json!([{ "eventId": "d1", "duplicate": false }])
        );
    }
    for (tenant, _, receiver) in &receivers {
        let data = &receiver.event("d1").await.json["data"];
        assert_eq!([&data["title"], &data["tenant"]], [tenant; 2]);
        let event = json!({ "name": "github.issue.opened", "eventId": "d1" });
        let got = client(&server, "bo", tenant).tool("get_event", event).await;
        assert_eq!(
            got["structuredContent"]["record"]["issue"]["title"],
            *tenant
        );
    }
    server.caught_up().await;
    assert!(
        receivers
            .iter()
            .all(|(.., receiver)| receiver.ids().len() == 1)
    );
}

#[tokio::test]
async fn a_stranger_is_held_back_under_the_connection_and_the_customer_is_not_told_who_is_trusted()
{
    let sources = SOURCES.replacen(
        "connections = true",
        "connections = true\ntrusted = ['grace']",
        1,
    );
    let server =
        Server::start(&(config("tenant = 'org'", &Receiver::plain().await) + &sources)).await;
    let (id, _) = connect(
        &server,
        "github",
        json!({ "tenant": "acme", "secret": KEY }),
    )
    .await;
    let issue = json!({ "user": { "login": "mallory" }, "author_association": "NONE" });
    let body = json!({ "action": "opened", "issue": issue, "repository": { "private": false } })
        .to_string();
    let request = http().post(format!("{}/sources/github/{id}", server.url));
    assert_eq!(
        Answer::of(request.headers(signed("issues", "d1", &body, 0)).body(body))
            .await
            .status,
        200
    );
    for redact in [false, true] {
        let held = server
            .items(&format!("refusals?tenant=acme&redact={redact}"))
            .await
            .remove(0);
        let cause = held["cause"].as_str().unwrap();
        assert!(
            held["connection"] == id
                && cause.contains("mallory")
                && cause.contains("grace") != redact,
            "{held}"
        );
    }
}

#[tokio::test]
async fn refusals_and_failures_are_told_apart_by_connection() {
    let server = start().await;
    let (good, secret) = connect(&server, "it", json!({ "tenant": "acme" })).await;
    let (bad, _) = connect(&server, "it", json!({ "tenant": "7" })).await;
    for tenant in ["acme", "7"] {
        client(&server, "ann", tenant)
            .poll(json!({ "name": "it.received" }))
            .await
            .result();
    }
    assert_eq!(send(&server, &format!("{good}/{secret}"), "").await, 200);
    assert_eq!(send(&server, &bad, &secret).await, 401);
    for made_up in ["con_0123456789abcdef0123456789abcdef", "é", &good[..35]] {
        assert_eq!(send(&server, made_up, &secret).await, 404);
    }
    let elsewhere = http().post(format!("{}/sources/github/{good}", server.url));
    assert_eq!(Answer::of(elsewhere).await.status, 404);

    let refusals = server.items("refusals?tenant=7").await;
    assert_eq!(
        refusals,
        server.items(&format!("refusals?connection={bad}")).await
    );
    assert_eq!((refusals.len(), &refusals[0]["source"]), (1, &json!("it")));
    let listed = server.items("sources/it/connections").await;
    let health = listed
        .iter()
        .map(|it| json!([it["tenant"], it["failing"], it["stored"], it["refused"]]));
    assert_eq!(
        Value::from_iter(health),
        json!([["7", true, 0, 1], ["acme", false, 1, 0]])
    );
    assert_eq!(
        server.items("sources/it/connections?tenant=acme").await,
        listed[1..]
    );
    assert_eq!(server.items("sources").await[1]["connections"], 2);
    for (tenant, is_failing) in [("acme", false), ("7", true)] {
        let own = client(&server, "ann", tenant)
            .tool("my_subscriptions", json!({}))
            .await;
        assert_eq!(
            own["structuredContent"]["subscriptions"][0]["sourceFailing"],
            is_failing
        );
    }
    assert!(!json!(listed).to_string().contains(&secret) && !server.log().contains(&secret));
    assert!(server.traces(&[&secret]).await.is_empty());
}

/// Changes are made on `one`, and must hold at once on `other`.
async fn secrets_change_and_connections_go(one: &Server, other: &Server) {
    let (id, first) = connect(one, "it", json!({ "tenant": "acme" })).await;
    let path = format!("it/connections/{id}?tenant=acme");
    for method in [Method::DELETE, Method::PATCH] {
        let as_another = ask(
            one,
            method,
            &path.replace("acme", "7"),
            json!({ "graceSeconds": 0 }),
        )
        .await;
        assert_eq!(as_another.status, 404);
    }
    assert_eq!(send(other, &id, &first).await, 200);
    let change = async |body| {
        ask(one, Method::PATCH, &path, body).await.json["secret"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    // The answer to the first change is lost, so the sender still has the first secret.
    change(json!({})).await;
    let third = change(json!({ "secret": "the third\n" })).await;
    assert_eq!(
        [
            send(other, &id, &first).await,
            send(other, &id, &third).await
        ],
        [200, 200]
    );
    change(json!({ "secret": third, "graceSeconds": 1 })).await;
    eventually("the grace to end", async || {
        (send(other, &id, &first).await == 401).then_some(())
    })
    .await;
    let fourth = change(json!({ "graceSeconds": 0 })).await;
    assert_eq!(
        [
            send(other, &id, &third).await,
            send(other, &id, &fourth).await
        ],
        [401, 200]
    );

    assert_eq!(
        ask(one, Method::DELETE, &path, Value::Null).await.status,
        204
    );
    assert_eq!(send(other, &id, &fourth).await, 404);
    for method in [Method::DELETE, Method::PATCH] {
        assert_eq!(ask(other, method, &path, json!({})).await.status, 404);
    }
    assert!(one.logged("removed a connection").await.contains(&id));
}

#[tokio::test]
async fn a_secret_changes_with_nothing_refused() {
    let server = start().await;
    secrets_change_and_connections_go(&server, &server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_holds_on_every_node_when_it_is_answered() {
    let database = Database::required();
    let (one, other) = (
        start_on(Some(database.clone())).await,
        start_on(Some(database)).await,
    );
    secrets_change_and_connections_go(&one, &other).await;
}

#[tokio::test]
async fn connections_outlive_a_crash_and_a_new_key_and_go_with_their_tenant() {
    let mut server =
        Server::prepare(&(config("tenant = 'org'", &Receiver::plain().await) + SOURCES));
    server.configure(&format!("secret_key = '{}'", &SECRET[6..]));
    server.launch().await;
    let (kept, secret) = connect(&server, "it", json!({ "tenant": "acme" })).await;
    let (erased, _) = connect(
        &server,
        "it",
        json!({ "tenant": "initech", "secret": secret }),
    )
    .await;
    server.crash().await;
    let new_key = "B".repeat(42) + "A=";
    server.configure(&format!(
        "secret_key = '{new_key}'\nprevious_secret_key = '{}'",
        &SECRET[6..]
    ));
    server.launch().await;
    server.logged("has moved to the new secret_key").await;
    server.crash().await;
    server.config.remove("previous_secret_key");
    server.configure("");
    server.launch().await;
    assert_eq!(
        [
            send(&server, &erased, &secret).await,
            send(&server, &erased, "wrong").await
        ],
        [200, 401]
    );

    let answer = server.erase(json!({ "tenant": "initech" })).await;
    assert_eq!([&answer["connections"], &answer["events"]], [1, 1]);
    assert_eq!(
        [
            send(&server, &erased, &secret).await,
            send(&server, &kept, &secret).await
        ],
        [404, 200]
    );
    server.checkpointed().await;
    assert!(server.traces(&["initech"]).await.is_empty());
}

#[tokio::test]
async fn uploads_that_hang_hold_up_no_other_tenant_and_no_typical_body() {
    let server = start().await;
    let (busy, secret) = connect(&server, "it", json!({ "tenant": "7" })).await;
    let (quiet, _) = connect(&server, "it", json!({ "tenant": "acme", "secret": secret })).await;
    // Together they would fill the budget for bodies several times over.
    let (url, large) = (
        format!("{}/sources/it/{busy}/{secret}", server.url),
        "x".repeat(900_000),
    );
    let mut flood = tokio::task::JoinSet::new();
    for _ in 0..60 {
        let body = stream::iter([Ok::<_, Infallible>(large.clone())]).chain(stream::pending());
        let request = http().post(&url).header("content-length", "1000000");
        flood.spawn(request.body(reqwest::Body::wrap_stream(body)).send());
    }
    for _ in 0..5 {
        let request = http().post(format!("{}/sources/it/{quiet}/{secret}", server.url));
        assert_eq!(Answer::of(request.body(large.clone())).await.status, 200);
    }
    assert_eq!(
        send(&server, &busy, &secret).await,
        200,
        "its own typical bodies still pass"
    );
    let dropped = async || server.items("refusals?tenant=7").await.pop();
    let cause = eventually("a stalled body to be dropped", dropped).await["cause"].take();
    assert!(cause.as_str().unwrap().contains("came slowly"), "{cause}");
    assert!(server.items("refusals?tenant=acme").await.is_empty());
}

#[tokio::test]
async fn a_connection_that_cannot_be_made_is_refused_in_words() {
    let server = start().await;
    for (source, body, status, words) in [
        (
            "plain",
            json!({ "tenant": "acme" }),
            422,
            "connections = true",
        ),
        ("gihub", json!({ "tenant": "acme" }), 404, "no source"),
        ("it", json!({}), 400, "tenant"),
        (
            "it",
            json!({ "tenant": ["acme"] }),
            400,
            "a string or a whole number",
        ),
        ("it", json!({ "tenant": "" }), 422, "tenant must be"),
        ("it", json!({ "tenant": "a\u{0}" }), 422, "tenant must be"),
        (
            "it",
            json!({ "tenant": "acme", "secret": " " }),
            422,
            "secret is empty",
        ),
        (
            "it",
            json!({ "tenant": "acme", "secret": "s".repeat(1025) }),
            422,
            "1024 bytes",
        ),
        (
            "signed",
            json!({ "tenant": "acme", "secret": "plain" }),
            422,
            "secret is invalid",
        ),
    ] {
        let answer = ask(
            &server,
            Method::POST,
            &format!("{source}/connections"),
            body,
        )
        .await;
        assert!(
            answer.status == status && answer.text.contains(words),
            "{answer:?}"
        );
    }
    let denied = server
        .admin(
            "/v1/sources/it/connections",
            PUBLISHER,
            r#"{"tenant":"acme"}"#,
        )
        .await;
    assert_eq!(denied.status, 403);
    assert!(
        connect(&server, "signed", json!({ "tenant": "acme" }))
            .await
            .1
            .starts_with("whsec_")
    );

    let make = async |_| {
        server
            .admin("/v1/sources/it/connections", ADMIN, r#"{"tenant":"acme"}"#)
            .await
    };
    let answers: Vec<_> = stream::iter(0..1010)
        .map(make)
        .buffer_unordered(50)
        .collect()
        .await;
    let refused = Vec::from_iter(answers.iter().filter(|it| it.status != 201));
    assert!(
        refused.len() == 10 && refused[0].text.contains("1000 connections"),
        "{refused:?}"
    );
    connect(&server, "it", json!({ "tenant": "7" })).await;
}

#[tokio::test]
async fn a_key_that_connections_would_ignore_stops_the_start() {
    for (rest, cause) in [
        (
            "provider = 'token'\nsecret = 's'",
            "secret is not used with connections",
        ),
        (
            "provider = 'token'\ntenant = false",
            "tenant is not used with connections",
        ),
        (
            "provider = 'token'\nexpect.every = '1h'",
            "expect is not used with connections",
        ),
        ("provider = 'clock'", "only by a source that takes webhooks"),
        (
            "provider = 'token'\nfields.tenant.from = '/tenant'",
            "named tenant, which is taken",
        ),
    ] {
        let source = format!(
            "[[sources]]\nname = 'it'\naccess = 'authenticated'\nconnections = true\n{rest}"
        );
        assert_refuses_to_start(&Server::prepare_on(None, &source), cause).await;
    }
}
