//! Reaching the right server in the right way, and refusing one that cannot work.

use std::process::Stdio;

use serde_json::json;

use super::nodes;
use crate::sqlite::assert_refuses_to_start;
use crate::support::{ALICE, Database, Postgres, Receiver, Server, eventually};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn while_the_primary_restarts_no_node_settles_on_the_standby() {
    let (primary, receiver) = (Postgres::start().await, Receiver::start().await);
    let standby = primary.standby().await;
    let [node, _] = &nodes(&[&primary, &standby]).await;
    node.client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    primary.control(&["stop"]).await;
    assert_eq!(node.readiness().await, 503);
    primary.control(&["start"]).await;
    node.until_ready().await;
    node.comment(["e1"]).await;
    receiver.event("e1").await;
    assert!(receiver.envelopes("gap").is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_accepts_and_says_nothing_does_not_hide_the_next() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url =
        Database::required()
            .url
            .replacen('@', &format!("@{},", silent.local_addr().unwrap()), 1);
    let server = Server::start_on(Some(Database { url }), "").await;
    server.comment(["e1"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_manuals_certificate_a_plus_sign_and_a_unix_socket_work_as_with_psql() {
    let server = Postgres::start().await;
    let set_up = "cd data
        openssl req -new -x509 -nodes -subj /CN=root -keyout root.key -out root.crt
        openssl req -new -nodes -subj /CN=localhost -keyout server.key -out server.csr
        openssl x509 -req -in server.csr -CA root.crt -CAkey root.key -CAcreateserial -out server.crt
        printf '%s\\n' 'hostssl all app all scram-sha-256' 'hostnossl all app all reject' | cat - pg_hba.conf >new
        mv new pg_hba.conf";
    server.run(&["sh", "-ec", set_up]).await;
    server
        .database
        .execute("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'a+b'")
        .await;
    let (folder, port) = (server.directory().display().to_string(), server.port);
    server.set("unix_socket_directories", &folder).await;
    server.control(&["restart"]).await;
    for url in [
        format!("postgres://app@127.0.0.1:{port}/postgres?password=a+b"),
        format!(
            "postgres://app:a+b@127.0.0.1:{port}/postgres?sslmode=require&ssl_max_protocol_version=TLSv1.2"
        ),
        format!("postgres://postgres@:{port}/postgres?host={folder}&sslmode=require"),
    ] {
        let mut node = Server::start_on(Some(Database { url }), "").await;
        node.comment(["e1"]).await;
        node.stop().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn behind_pgbouncer_a_node_works_in_session_mode_and_refuses_to_start_without_prepared_statements()
 {
    let server = Postgres::start().await;
    let (folder, port) = (server.directory().display(), server.port);
    let settings = format!(
        "[databases]
session = host=127.0.0.1 port={port} dbname=postgres user=postgres pool_mode=session
transaction = host=127.0.0.1 port={port} dbname=postgres user=postgres pool_mode=transaction
[pgbouncer]
unix_socket_dir = {folder}
auth_type = any
"
    );
    let path = server.directory().join("pgbouncer.ini");
    std::fs::write(&path, settings).unwrap();
    // It refuses to run as root.
    let as_owner =
        r#"[ "$(id -u)" = 0 ] && set -- --user postgres "$1"; exec /usr/sbin/pgbouncer "$@""#;
    let mut pooler = tokio::process::Command::new("sh");
    pooler
        .args(["-c", as_owner, "sh"])
        .arg(path)
        .stderr(Stdio::null());
    let _pooler = pooler.kill_on_drop(true).spawn().unwrap();
    let socket = server.directory().join(".s.PGSQL.6432");
    eventually("PgBouncer", async || socket.exists().then_some(())).await;
    let through = |pool| {
        Some(Database {
            url: format!("postgres://postgres@:6432/{pool}?host={folder}"),
        })
    };

    // The second start meets the statements that the first has left behind.
    for _ in 0..2 {
        assert_refuses_to_start(
            &Server::prepare_on(through("transaction"), ""),
            "does not keep prepared statements",
        )
        .await;
    }
    assert_eq!(
        server
            .database
            .number("SELECT count(*) FROM pg_namespace WHERE nspname = 'mcp_events'")
            .await,
        0
    );
    let (node, receiver) = (
        Server::start_on(through("session"), "").await,
        Receiver::start().await,
    );
    node.client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    node.comment(["e1"]).await;
    receiver.event("e1").await;
}
