//! The SQLite file and its key, and what stops a start.

use std::fs;

use serde_json::json;

use crate::support::{ALICE, BOB, PUBLISHER, Receiver, SECRET, Server};

async fn subscribed() -> (Server, Receiver) {
    let (server, receiver) = (Server::start_on(None, "").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    (server, receiver)
}

pub(crate) async fn assert_refuses_to_start(server: &Server, advice: &str) {
    let finished = server.run(&["serve"], b"").await;
    assert!(
        finished.code != Some(0) && finished.stderr.contains(advice),
        "{finished:?}"
    );
}

#[tokio::test]
async fn secrets_are_not_in_the_store_and_its_files_are_private() {
    let (mut server, _receiver) = subscribed().await;
    server.kill().await;
    let key: Vec<u8> = (0..32).collect();
    for name in ["events.db", "events.db-wal", "events.db.key"] {
        let path = server.directory().join(name);
        let bytes = fs::read(&path).unwrap();
        for secret in [&key, &SECRET.as_bytes()[6..40], ALICE.as_bytes()] {
            assert!(
                !bytes.windows(secret.len()).any(|window| window == secret),
                "{name}"
            );
        }
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::fs::PermissionsExt::mode(&fs::metadata(path).unwrap().permissions())
                & 0o777,
            0o600
        );
    }
}

#[tokio::test]
async fn a_second_server_on_the_same_file_is_refused() {
    let server = Server::start_on(None, "").await;
    assert_refuses_to_start(&server, "another server is using").await;
    server.comment(["e1"]).await;
}

#[tokio::test]
async fn a_lost_or_wrong_key_stops_the_start_and_is_never_replaced() {
    let (mut server, receiver) = subscribed().await;
    server.stop().await;
    let key_file = server.directory().join("events.db.key");
    fs::rename(&key_file, server.directory().join("saved.key")).unwrap();
    assert_refuses_to_start(&server, "restore it from a backup").await;
    assert!(!key_file.exists());
    server.configure(&format!("secret_key = '{}'", &SECRET[6..]));
    assert_refuses_to_start(&server, "restore the original key").await;

    server.configure("secret_key = { file = 'saved.key' }");
    server.launch().await;
    server.comment(["e1"]).await;
    assert!(receiver.event("e1").await.is_signed_with(SECRET));
}

#[tokio::test]
async fn a_damaged_foreign_or_newer_store_stops_the_start_and_is_left_as_it_is() {
    let (mut server, _receiver) = subscribed().await;
    server.comment(0..500).await;
    server.stop().await;
    let path = server.directory().join("events.db");
    let whole = fs::read(&path).unwrap();
    let mut holed = whole.clone();
    holed[whole.len() - 8192..].fill(0xff);
    for damaged in [
        &b"not a database, though long enough to have a header"[..],
        &whole[..whole.len() / 2],
        &holed,
        &[],
    ] {
        fs::write(&path, damaged).unwrap();
        assert_refuses_to_start(&server, "restore a backup").await;
        assert!(fs::read(&path).unwrap() == damaged);
    }
    for (change, advice) in [
        ("PRAGMA user_version = 99", "run a newer release"),
        ("PRAGMA application_id = 1", "another program's"),
    ] {
        fs::write(&path, &whole).unwrap();
        server.sql(change).await;
        assert_refuses_to_start(&server, advice).await;
    }
}

/// A limit on the size of files stands in for a full disk. Lifting it needs `prlimit`.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_gives_503_and_no_false_202_and_the_server_recovers_without_a_restart() {
    let (server, receiver) = subscribed().await;
    server.set_limit(rlimit::Resource::FSIZE, 1 << 20);
    let mut accepted = Vec::new();
    let refusal = loop {
        let id = format!("{:03}", accepted.len());
        let event = json!({ "name": "comment.created", "eventId": id, "data": { "doc": "x".repeat(100_000) } });
        match server
            .admin("/v1/events", PUBLISHER, event.to_string())
            .await
        {
            answer if answer.status == 202 && accepted.len() < 100 => accepted.push(id),
            answer => break answer,
        }
    };
    assert!(
        refusal.status == 503 && refusal.headers.contains_key("retry-after"),
        "{refusal:?}"
    );
    server.set_limit(rlimit::Resource::FSIZE, 0);
    server
        .admin(
            "/v1/events",
            PUBLISHER,
            r#"{"name":"task.created","data":{}}"#,
        )
        .await;
    let ready = async || {
        server
            .get(format!("{}/readyz", server.admin_url))
            .await
            .status
    };
    assert_eq!(ready().await, 503);

    server.set_limit(rlimit::Resource::FSIZE, rlimit::INFINITY);
    assert_eq!(ready().await, 200);
    server.comment(["after"]).await;
    accepted.push("after".into());
    receiver.attempts(accepted.len()).await;
    assert_eq!(receiver.ids(), accepted);
}

#[tokio::test]
async fn after_a_backup_is_restored_subscribers_hear_of_a_gap_and_get_all_that_comes_later() {
    let (mut server, receiver) = (Server::start_on(None, "").await, Receiver::start().await);
    server
        .client(BOB)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    assert_eq!(
        server.run(&["backup", "backup.db"], b"").await.code,
        Some(0)
    );
    // The restart begins an epoch of which the backup knows nothing.
    server.crash_and_restart().await;
    server.comment(["lost1", "lost2"]).await;
    let cursor = crate::cursors::cursor_now(&server.client(BOB)).await;
    server.stop().await;
    fs::rename(
        server.directory().join("backup.db"),
        server.directory().join("events.db"),
    )
    .unwrap();
    server.launch().await;
    server.comment(["new1", "new2", "new3"]).await;
    receiver.envelope("gap").await;
    receiver.event("new1").await;
    let polled = server
        .client(BOB)
        .poll(json!({ "cursor": cursor }))
        .await
        .result();
    assert_eq!(polled["truncated"], true);
    assert_eq!(crate::cursors::ids(&polled), ["new1", "new2", "new3"]);
}
