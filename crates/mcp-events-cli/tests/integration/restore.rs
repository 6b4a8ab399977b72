//! `reapply`: what was erased or revoked after a backup stays so after a restore, and is never sent in between.

use std::fs;

use http::Method;
use serde_json::json;

use crate::sources::connections::{ask, connect};
use crate::support::{ALICE, Finished, Postgres, Receiver, Reply, Server, outlast};
use crate::tenants::{client, config};

async fn run(server: &Server, log: &str) -> Finished {
    fs::write(server.directory().join("server.log"), log).unwrap();
    server.run(&["reapply", "server.log"], b"").await
}

/// Runs the command, which must succeed, and returns what it printed.
pub(crate) async fn reapply(server: &Server, log: &str) -> String {
    let finished = run(server, log).await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

async fn publish(server: &Server, id: &str) {
    server
        .publish(json!({ "name": "ticket", "eventId": id, "data": { "org": "acme" } }))
        .await;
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
            .sep()
            .subscribe(receiver, json!({ "name": "ticket" }))
            .await
            .result();
    }
    let (removed, _) = connect(&server, "it", json!({ "tenant": "acme" })).await;
    let (changed, _) = connect(&server, "it", json!({ "tenant": "acme" })).await;
    publish(&server, "secret").await;
    publish(&server, "kept").await;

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
    for (method, id) in [(Method::DELETE, &removed), (Method::PATCH, &changed)] {
        let answer = ask(&server, method, &format!("it/connections/{id}"), json!({})).await;
        assert!(answer.status < 300, "{answer:?}");
    }
    server.logged("changed the secret of a connection").await;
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
    let printed = reapply(&server, &server.log()).await;
    assert!(
        printed.contains(&format!("{changed}. It has its old secret back")),
        "{printed}"
    );
    assert!(
        printed.ends_with("Changes repeated: 4. Already in the store: 1.\n"),
        "{printed}"
    );
    // Docker keeps each line as a JSON string.
    let wrapped = String::from_iter(
        server
            .log()
            .lines()
            .map(|line| format!("{}\r\n", json!({ "log": line }))),
    );
    assert_eq!(
        reapply(&server, &wrapped).await,
        "Changes repeated: 0. Already in the store: 5.\n"
    );
    assert!(anns.ids().is_empty());

    server.launch().await;
    publish(&server, "later").await;
    anns.envelope("gap").await;
    anns.event("kept").await;
    anns.event("later").await;
    assert!(!anns.ids().contains(&"secret".into()) && bos.ids().is_empty());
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
async fn a_record_that_is_cut_short_or_another_stores_is_reported_and_changes_nothing() {
    let (mut server, receiver) = (Server::start_on(None, "").await, Receiver::start().await);
    let other = Server::start_on(None, "").await;
    let mut lines = Vec::new();
    for server in [&server, &other] {
        server.revoke(json!({ "principal": "alice" })).await;
        lines.push(server.logged("record=").await);
    }
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let assert_refused = |finished: Finished, cause: &str| {
        assert!(
            finished.code == Some(1) && finished.stderr.contains(cause),
            "{finished:?}"
        );
        finished.stdout
    };
    assert_refused(run(&server, &lines[0]).await, "another server is using");
    server.stop().await;
    assert_refused(
        run(&server, "-- No entries --\n").await,
        "record no erasure or revocation",
    );

    let log = [&lines[0][..lines[0].len() - 4], &lines[1], &lines[0]].join("\n");
    let printed = assert_refused(
        run(&server, &log).await,
        "2 of the records could not be read",
    );
    assert!(printed.contains("server.log:2: its record is damaged, or belongs to another store"));
    assert!(
        printed.ends_with("Changes repeated: 0. Already in the store: 1.\n"),
        "{printed}"
    );
    server.launch().await;
    server.until_states(&["healthy"]).await;
}
