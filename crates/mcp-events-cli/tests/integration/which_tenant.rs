//! A config must say whose each type is, and an operator's request must say which tenant it means.

use serde_json::{Value, json};

use crate::cursors::ids;
use crate::support::{ADMIN, Answer, BOB, Database, Receiver, Server, http};
use crate::tenants::{client, config, with_tenants};

const SOURCE: &str = "[[sources]]\nname = 'ci'\nprovider = 'token'\nsecret = 'key'\naccess = 'authenticated'\nid = '/id'\n";

async fn post(server: &Server, id: &str) {
    let request = http().post(format!("{}/sources/ci/key", server.url));
    assert_eq!(
        Answer::of(request.json(&json!({ "id": id }))).await.status,
        200
    );
}

#[track_caller]
fn assert_asks(answer: &Answer, tenants: &str) {
    let detail = answer.json["detail"].as_str().unwrap_or_default();
    assert!(
        answer.status == 422 && detail.contains(&format!(": {tenants}; say which")),
        "{answer:?}"
    );
}

fn ticket(name: &str, tenant: &str) -> Value {
    json!({ "name": name, "eventId": "t1", "data": { "org": tenant, "n": format!("word of {tenant}") }, "audience": ["ann", "cy"] })
}

#[tokio::test]
async fn once_callers_have_tenants_a_type_or_source_that_names_none_is_refused() {
    let (mut server, hook) = with_tenants().await;
    server.reload(&config("", &hook)).await;
    server.logged("events.tenant is required for ticket").await;
    assert_eq!(server.items("event-types").await[0]["tenant"], "org");

    server.configure(&(config("tenant = 'org'", &hook) + SOURCE));
    for command in [&["serve", "--check"][..], &["plan"]] {
        let refused = server.run(command, b"").await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains(r#"write tenant = "acme""#),
            "{refused:?}"
        );
    }
    server.configure("sources = []");
    let refused = server.run(&["source", "add", "github"], b"").await;
    assert!(
        refused.code == Some(2) && refused.stderr.contains("--tenant"),
        "{refused:?}"
    );
    let added = server
        .run(&["source", "add", "github", "--tenant", "7"], b"")
        .await;
    assert!(
        added.stdout.contains("Any signed-in caller of 7"),
        "{added:?}"
    );
}

#[tokio::test]
async fn a_tenants_source_is_listed_shown_and_erased_as_that_tenants_alone() {
    let hook = Receiver::plain().await;
    let with_source = |tenant: &str| {
        format!(
            "{}{SOURCE}tenant = {tenant}",
            config("tenant = 'org'", &hook)
        )
    };
    let mut server = Server::start(&with_source("false")).await;
    let of_source = json!({ "name": "ci.received" });
    let (ours, theirs) = (Receiver::start().await, Receiver::start().await);
    let (owner, other) = (
        client(&server, "ann", "acme"),
        client(&server, "ann", "7").sep(),
    );
    post(&server, "while-shared").await;
    owner.subscribe(&ours, of_source.clone()).await.result();
    other.subscribe(&theirs, of_source.clone()).await.result();

    server.reload(&with_source("'acme'")).await;
    theirs.envelope("terminated").await;
    post(&server, "since").await;
    ours.event("since").await;
    assert_eq!(theirs.ids(), [""; 0]);
    let recent = owner.tool("recent_events", json!({})).await;
    assert_eq!(ids(&recent["structuredContent"]), ["since", "while-shared"]);
    for outsider in [other, server.client(BOB).sep()] {
        assert!(
            !outsider
                .call("events/list", json!({}))
                .await
                .text
                .contains("ci.received")
        );
        outsider.poll(of_source.clone()).await.error(-32023);
        let recent = outsider.tool("recent_events", json!({})).await;
        assert_eq!(ids(&recent["structuredContent"]), [""; 0]);
        let got = outsider
            .tool(
                "get_event",
                json!({ "name": "ci.received", "eventId": "since" }),
            )
            .await;
        assert_eq!(got["isError"], true);
    }
    assert_eq!(server.items("events?tenant=acme").await.len(), 2);
    assert_eq!(server.erase(json!({ "tenant": "acme" })).await["events"], 2);
    assert_eq!(server.traces(&["while-shared"]).await, [""; 0]);
}

#[tokio::test]
async fn an_event_id_that_several_tenants_have_is_erased_or_resent_only_with_a_tenant() {
    let (server, _hook) = with_tenants().await;
    server
        .publish(json!([
            ticket("ticket", "acme"),
            ticket("ticket", "7"),
            ticket("ticket", "a@b é"),
            ticket("note", "7")
        ]))
        .await;
    let erasure = json!({ "name": "ticket", "eventId": "t1" });
    assert_asks(
        &server
            .admin("/v1/erasures", ADMIN, erasure.to_string())
            .await,
        "7, a@b é, acme",
    );
    assert_asks(
        &server
            .admin("/v1/resends", ADMIN, r#"{"eventId":"t1"}"#)
            .await,
        "7, a@b é, acme",
    );
    assert_eq!(server.items("events").await.len(), 4);

    assert_eq!(
        server
            .erase(json!({ "name": "note", "eventId": "t1" }))
            .await["events"],
        1
    );
    let all = server
        .run(
            &[
                "erase",
                "--name",
                "ticket",
                "--event",
                "t1",
                "--all-tenants",
            ],
            b"",
        )
        .await;
    assert!(all.stdout.contains("Events: 3"), "{all:?}");
}

#[tokio::test]
async fn a_principal_that_several_tenants_have_is_acted_on_or_explained_only_with_a_tenant() {
    let ((server, _hook), receiver) = (with_tenants().await, Receiver::start().await);
    let tickets = json!({ "name": "ticket" });
    for (principal, tenant) in [("ann", "acme"), ("ann", "7"), ("bo", "acme")] {
        client(&server, principal, tenant)
            .subscribe(&receiver, tickets.clone())
            .await
            .result();
    }
    server
        .publish(json!([ticket("ticket", "acme"), ticket("ticket", "7")]))
        .await;
    server.caught_up().await;
    for path in ["/v1/revocations", "/v1/erasures", "/v1/resends"] {
        assert_asks(
            &server.admin(path, ADMIN, r#"{"principal":"ann"}"#).await,
            "7, acme",
        );
    }
    // This one is only in audiences.
    assert_asks(
        &server
            .admin("/v1/erasures", ADMIN, r#"{"principal":"cy"}"#)
            .await,
        "7, acme",
    );

    let explain = async |query: &str| {
        server
            .get(format!(
                "{}/v1/explanations/t1?redact=true&{query}",
                server.admin_url
            ))
            .await
    };
    assert_asks(&explain("principal=ann").await, "7, acme");
    let own = explain("principal=ann&tenant=acme").await.text;
    assert!(
        own.contains("word of acme") && !own.contains("word of 7"),
        "{own}"
    );

    assert_eq!(
        server.revoke(json!({ "principal": "bo" })).await["ended"],
        1
    );
    assert_eq!(
        server
            .revoke(json!({ "principal": "ann", "allTenants": true }))
            .await["ended"],
        2
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_namesakes_stream_on_another_node_makes_a_revocation_ask_for_the_tenant() {
    let (hook, receiver, database) = (
        Receiver::plain().await,
        Receiver::start().await,
        Database::required(),
    );
    let one = Server::start_on(Some(database.clone()), &config("tenant = 'org'", &hook)).await;
    let other = Server::start_on(Some(database), &config("tenant = 'org'", &hook)).await;
    let tickets = json!({ "name": "ticket" });
    client(&one, "ann", "acme")
        .subscribe(&receiver, tickets.clone())
        .await
        .result();
    let mut stream = client(&other, "ann", "7").stream(tickets).await;
    stream.expect("active").await;
    assert_asks(
        &one.admin("/v1/revocations", ADMIN, r#"{"principal":"ann"}"#)
            .await,
        "7, acme",
    );
}
