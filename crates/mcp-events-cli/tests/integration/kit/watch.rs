//! `watch`, against our server, in each mode.

use serde_json::{Value, json};
use tokio::io::{BufReader, Lines};
use tokio::net::TcpSocket;
use tokio::process::{Child, ChildStderr, ChildStdout};

use super::faulty::{Fault, Faulty};
use super::{kit, lines, reserve};
use crate::support::{ALICE, Server, command, line_with, signal};

const MODES: [&str; 3] = ["push", "poll", "webhook"];

/// A server that keeps its address across a restart, and a `watch` of it.
struct Watching {
    server: Server,
    child: Child,
    events: Lines<BufReader<ChildStdout>>,
    log: Lines<BufReader<ChildStderr>>,
    _reserved: [TcpSocket; 2],
}

impl Watching {
    async fn start(mode: &str, delivery: &str) -> Self {
        let ((first, address), (second, listen)) = (reserve(), reserve());
        let changes = format!(
            "listen = '{address}'\n[delivery]\ntrusted_origins = ['http://{listen}']\n{delivery}"
        );
        let server = Server::start(&changes).await;
        let mut command = command(
            server.directory(),
            &["watch", &format!("{}/mcp", server.url), "comment.created"],
        );
        command.args([
            "--arguments",
            r#"{"doc":"d1"}"#,
            "--token",
            ALICE,
            "--listen",
            &listen,
        ]);
        // Push is the default.
        command.args((mode != "push").then(|| format!("--mode={mode}")));
        let mut child = command.spawn().unwrap();
        let (events, mut log) = (lines(&mut child.stdout), lines(&mut child.stderr));
        line_with(&mut log, &format!("by {mode}")).await;
        Self {
            server,
            child,
            events,
            log,
            _reserved: [first, second],
        }
    }

    async fn next_id(&mut self) -> Value {
        line_with(&mut self.events, "")
            .await
            .parse::<Value>()
            .unwrap()["eventId"]
            .take()
    }
}

#[tokio::test]
async fn it_misses_and_repeats_nothing_across_a_crash_of_the_server() {
    let watch = async |mode| {
        let mut watching = Watching::start(mode, "").await;
        watching.server.comment(["before"]).await;
        assert_eq!(watching.next_id().await, "before", "{mode}");

        // Stopped, it cannot be back before the event is published, so only its cursor can bring that.
        signal(&watching.child, "STOP");
        watching.server.crash_and_restart().await;
        watching.server.comment(["meanwhile"]).await;
        signal(&watching.child, "CONT");
        assert_eq!(watching.next_id().await, "meanwhile", "{mode}");
        watching.server.comment(["after"]).await;
        assert_eq!(watching.next_id().await, "after", "{mode}");

        signal(&watching.child, "INT");
        assert_eq!(
            watching.child.wait().await.unwrap().code(),
            Some(0),
            "{mode}"
        );
    };
    futures_util::future::join_all(MODES.map(watch)).await;
}

#[tokio::test]
async fn it_keeps_polling_while_the_server_is_down() {
    let mut watching = Watching::start("poll", "").await;
    watching.server.kill().await;
    line_with(&mut watching.log, "trying again").await;
    watching.server.launch().await;
    watching.server.comment(["back"]).await;
    assert_eq!(watching.next_id().await, "back");
}

#[tokio::test]
async fn a_webhook_subscription_is_refreshed_past_its_lifetime() {
    let mut watching = Watching::start("webhook", "default_ttl = '1s'").await;
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    watching.server.comment(["late"]).await;
    assert_eq!(watching.next_id().await, "late");
}

#[tokio::test]
async fn it_unsubscribes_on_exit() {
    let (server, origin) = Faulty::start(Fault::Sound, "chatgpt").await;
    let arguments = [
        "watch",
        "comment.created",
        "--mode",
        "webhook",
        "--dialect",
        "chatgpt",
        "--listen",
        "127.0.0.1:0",
    ];
    let mut command = command(".".as_ref(), &arguments);
    let mut child = command
        .env("MCP_URL", format!("{origin}/mcp"))
        .env("MCP_TOKEN", ALICE)
        .spawn()
        .unwrap();
    let mut log = lines(&mut child.stderr);
    line_with(&mut log, "by webhook").await;
    assert_eq!(server.subscriptions(), 1);
    signal(&child, "TERM");
    assert_eq!(
        (child.wait().await.unwrap().code(), server.subscriptions()),
        (Some(0), 0)
    );
}

#[tokio::test]
async fn it_fails_when_the_server_ends_the_subscription() {
    for mode in ["push", "webhook"] {
        let mut watching = Watching::start(mode, "").await;
        watching
            .server
            .revoke(json!({ "principal": "alice" }))
            .await;
        line_with(&mut watching.log, "the server ended the subscription").await;
        assert_eq!(
            watching.child.wait().await.unwrap().code(),
            Some(1),
            "{mode}"
        );
    }
}

#[tokio::test]
async fn a_refusal_is_not_retried() {
    let server = Server::start("").await;
    let url = format!("{}/mcp", server.url);
    let cases = [
        ("comment.created", r#"{"author":1}"#, "-32602"),
        ("comment.made", "{}", "comment.created"),
    ];
    for (name, arguments, cause) in cases {
        let finished = kit(&[
            "watch",
            &url,
            name,
            "--arguments",
            arguments,
            "--token",
            ALICE,
        ])
        .await;
        assert!(
            finished.code == Some(1) && finished.stderr.contains(cause),
            "{finished:?}"
        );
    }
}
