//! `reapply`: what was erased or revoked after a backup stays so after a restore, and is never sent in between.

use std::fs;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{
    ADMIN, ALICE, Answer, Finished, Postgres, Receiver, Reply, Server, http, outlast,
};
use crate::tenants::{client, config};

async fn run(server: &Server, log: &str, since: &str) -> Finished {
    fs::write(server.directory().join("server.log"), log).unwrap();
    server
        .run(&["reapply", "--since", since, "server.log"], b"")
        .await
}

/// Runs the command, which must succeed, and returns what it printed.
pub(crate) async fn reapply(server: &Server, log: &str, since: &str) -> String {
    let finished = run(server, log, since).await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

async fn publish(server: &Server, id: &str) {
    server
        .publish(json!({ "name": "ticket", "eventId": id, "data": { "org": "acme" } }))
        .await;
}

async fn connections(server: &Server, method: Method, path: &str, body: Value) -> Value {
    let url = format!("{}/v1/sources/it/connections{path}", server.admin_url);
    let answer = Answer::of(
        http()
            .request(method, url)
            .bearer_auth(ADMIN)
            .body(body.to_string()),
    )
    .await;
    assert!(answer.status < 300, "{answer:?}");
    answer.json
}

/// With no `postgres`, the store is SQLite.
async fn nothing_comes_back(postgres: Option<Postgres>, log_format: &str) {
    let hook = Receiver::plain().await;
    let source = "[[sources]]\nname = 'it'\nprovider = 'token'\naccess = 'authenticated'\nconnections = true";
    let mut server = Server::prepare_on(
        postgres.as_ref().map(|it| it.database.clone()),
        &(config("tenant = 'org'", &hook) + source),
    );
    server.configure(&format!("delivery.retry = {:?}", ["200ms"; 50]));
    server
        .environment
        .push(("MCP_EVENTS_LOG_FORMAT", log_format.into()));
    server.launch().await;

    // This erasure is from before the backup, so repeating it would lose the event that is published afterwards.
    server
        .erase(json!({ "name": "ticket", "eventId": "kept" }))
        .await;
    let [anns, bos, others] = [
        Receiver::start().await,
        Receiver::start().await,
        Receiver::start().await,
    ];
    for (principal, tenant, receiver) in [
        ("ann", "acme", &anns),
        ("bo", "acme", &bos),
        ("bo", "7", &others),
    ] {
        receiver.on_event(|_| Reply::status(503));
        client(&server, principal, tenant)
            .subscribe(receiver, json!({ "name": "ticket" }))
            .await
            .result();
    }
    let connect = async || {
        let made = connections(&server, Method::POST, "", json!({ "tenant": "acme" })).await;
        made["id"].as_str().unwrap().to_owned()
    };
    let (removed, changed) = (connect().await, connect().await);
    publish(&server, "secret").await;
    publish(&server, "kept").await;

    let since = format!("{:.3}", Timestamp::now());
    match &postgres {
        Some(postgres) => postgres.dump().await,
        None => assert_eq!(
            server.run(&["backup", "backup.db"], b"").await.code,
            Some(0)
        ),
    }
    server
        .erase(json!({ "name": "ticket", "eventId": "secret" }))
        .await;
    // Only one tenant has a Bo by the time he is revoked, but the backup has two.
    client(&server, "bo", "7")
        .unsubscribe(&others, json!({ "name": "ticket" }))
        .await
        .result();
    server.revoke(json!({ "principal": "bo" })).await;
    connections(&server, Method::DELETE, &format!("/{removed}"), json!({})).await;
    connections(&server, Method::PATCH, &format!("/{changed}"), json!({})).await;
    server.logged("changed a connection's secret").await;
    server.stop().await;

    match &postgres {
        Some(postgres) => postgres.restore().await,
        None => fs::rename(
            server.directory().join("backup.db"),
            server.directory().join("events.db"),
        )
        .unwrap(),
    }
    // By then every retry is due.
    outlast(400).await;
    for receiver in [&anns, &bos] {
        receiver.clear();
        receiver.on_event(Reply::accept);
    }
    for _ in 0..2 {
        let printed = reapply(&server, &server.log(), &since).await;
        assert!(
            printed.contains(&format!("{changed} to it has its old secret back")),
            "{printed}"
        );
    }
    assert!(anns.requests().is_empty());

    server.launch().await;
    publish(&server, "later").await;
    anns.event("kept").await;
    anns.event("later").await;
    assert!(!anns.ids().contains(&"secret".into()) && bos.requests().is_empty());
    assert_eq!(server.items("subscriptions").await.len(), 1);
    let left = server.items("sources/it/connections").await;
    assert_eq!(
        Vec::from_iter(left.iter().map(|it| &it["id"])),
        [&json!(changed)]
    );
}

#[tokio::test]
async fn nothing_that_was_erased_or_revoked_is_sent_after_a_backup_is_restored() {
    tokio::join!(
        nothing_comes_back(None, "text"),
        nothing_comes_back(None, "json")
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nothing_that_was_erased_or_revoked_is_sent_after_a_dump_is_restored() {
    nothing_comes_back(Some(Postgres::start().await), "text").await;
}

#[tokio::test]
async fn a_wrong_or_damaged_log_and_a_running_server_are_refused_and_nothing_changes() {
    let (mut server, receiver) = (Server::start_on(None, "").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let line = |rest: &str| format!("{}  INFO {rest}\r\n\r\n", Timestamp::now());
    let revoking = line(r#"revoking request={"principal":"alice"}"#);
    let assert_refused = |finished: Finished, cause: &str| {
        assert!(
            finished.code != Some(0) && finished.stderr.contains(cause),
            "{finished:?}"
        );
    };
    assert_refused(
        run(&server, &revoking, "1h").await,
        "another server is using",
    );
    server.stop().await;
    let cut_short = revoking + &line(r#"erasing request={"princ"#);
    assert_refused(
        run(&server, &cut_short, "1h").await,
        "server.log:3 has a damaged request",
    );
    assert_refused(
        run(&server, "-- No entries --\n", "1h").await,
        "server.log has no line of a server's log",
    );

    let misspelt = line(r#"erasing request={"name":"coment.created","eventId":"c1"}"#);
    assert!(
        reapply(&server, &misspelt, "1h")
            .await
            .contains("server.log:1: nothing matches")
    );
    server.launch().await;
    server.until_states(&["healthy"]).await;
}
