//! `watch --exec`: how the command is run, and what it is given.

use std::fs;

use serde_json::json;

use super::{Home, RECORD, ids, once};
use crate::kit::lines;
use crate::support::{
    ADMIN, BOB, PUBLISHER, command, ended, file_with, line_with, outlast, signal,
};

#[tokio::test]
async fn one_run_at_a_time_and_what_arrives_meanwhile_goes_to_the_next() {
    let home = Home::start("").await;
    let script =
        format!("mkdir busy && {{ {RECORD}; until [ -e go ]; do sleep 0.02; done; rmdir busy; }}");
    let _watcher = home.watch(&["--exec", &script, "--wait", "1s"]).await;
    home.server.comment(["a", "b"]).await;
    home.runs_up_to("b").await;
    home.server.comment(["c", "d", "e"]).await;
    // A second run would now be due.
    outlast(1200).await;
    fs::write(home.path("go"), "").unwrap();
    assert_eq!(
        home.runs_up_to("e").await,
        json!([["a", "b"], ["c", "d", "e"]])
    );
}

#[tokio::test]
async fn an_events_text_reaches_the_command_only_on_stdin_and_keeps_its_digits() {
    let data = r#"{"doc":[123456789012345678901234567890,1.10],"text":"$(touch pwned) `touch pwned` \u001b"}"#;
    for mode in ["push", "poll"] {
        let home = Home::start("").await;
        let script = format!("env > environment; echo \"$@\" >> environment; {RECORD}");
        let mut command = command(
            home.server.directory(),
            &[
                "watch",
                "comment.created",
                "--mode",
                mode,
                "--exec",
                &script,
            ],
        );
        let mut child = command
            .envs([
                ("MCP_TOKEN", BOB),
                ("COPY", BOB),
                ("MCP_EVENTS_ADMIN_TOKEN", ADMIN),
            ])
            .spawn()
            .unwrap();
        let mut log = lines(&mut child.stderr);
        line_with(&mut log, "watching").await;
        home.server
            .admin(
                "/v1/events",
                PUBLISHER,
                format!(r#"{{"name":"comment.created","data":{data}}}"#),
            )
            .await;
        let input = file_with(&home.path("runs"), "\n\n").await;
        assert!(
            input.contains(data) && !input.contains("_meta"),
            "{mode}: {input}"
        );
        let environment = fs::read_to_string(home.path("environment")).unwrap();
        assert!(
            !environment.contains("pwned")
                && !environment.contains("token-")
                && !home.path("pwned").exists()
        );
    }
}

#[tokio::test]
async fn a_command_that_reads_nothing_hangs_nothing() {
    let home = Home::start("").await;
    // What it leaves in the background holds its stdin open.
    let _watcher = home
        .watch(&[
            "--exec",
            "exec 3<&0; sleep 5 <&3 >/dev/null 2>&1 & echo ran >> runs",
        ])
        .await;
    for count in 1..=2 {
        home.server
            .publish(json!({ "name": "comment.created", "data": { "doc": "x".repeat(200_000) } }))
            .await;
        file_with(&home.path("runs"), &"ran\n".repeat(count)).await;
    }
}

#[tokio::test]
async fn the_running_command_and_its_children_end_with_the_watcher() {
    let scripts = [
        "sleep 600 & echo $! > pid; wait",
        // `timeout` makes a process group of its own, as a child of the shell and in the shell's place.
        "timeout 600 sh -c 'echo $$ > pid; exec sleep 600'; true",
        "exec timeout 600 sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600'",
    ];
    let end = async |script, name| {
        let home = Home::start("").await;
        let watcher = home.watch(&["--exec", script, "--state", "state"]).await;
        let place = fs::read_to_string(home.path("state")).unwrap();
        home.server.comment(["a"]).await;
        file_with(&home.path("pid"), "\n").await;
        signal(&watcher.child, name);
        assert_eq!(watcher.code().await, (name != "KILL").then_some(0));
        ended(&home.path("pid")).await;
        assert_eq!(fs::read_to_string(home.path("state")).unwrap(), place);
    };
    for name in ["INT", "TERM", "KILL"] {
        futures_util::future::join_all(scripts.map(|script| end(script, name))).await;
    }
}

#[tokio::test]
async fn a_run_that_times_out_or_fails_is_ended_with_all_that_it_started() {
    let hangs = "timeout 600 sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600'";
    for (script, cause) in [
        (hangs, "did not finish within 2s"),
        ("sleep 600 & echo $! > pid; exit 3", "exit status: 3"),
    ] {
        let home = Home::start("").await;
        home.server.comment(["a"]).await;
        let flags = [
            "watch",
            "comment.created",
            "--once",
            "--since",
            "1h",
            "--timeout",
            "2s",
            "--exec",
            script,
        ];
        let mut watcher = home.spawn(&flags);
        watcher.said(cause).await;
        assert_eq!(watcher.code().await, Some(1));
        ended(&home.path("pid")).await;
    }
}

#[tokio::test]
async fn an_agent_that_refuses_over_a_mebibyte_gets_smaller_runs() {
    let home = Home::start("").await;
    let script = "cat > run; [ $(wc -c < run) -le 1048576 ] && cat run >> handled";
    let sent = Vec::from_iter((0..300).map(|index| format!("e{index}")));
    for id in &sent {
        let data = json!({ "doc": "x".repeat(4096) });
        home.server
            .publish(json!({ "name": "comment.created", "eventId": id, "data": data }))
            .await;
    }
    let finished = once(
        &home,
        &["comment.created", "--exec", script, "--since", "1h"],
    )
    .await;
    assert!(finished.stderr.contains("fewer at a time"), "{finished:?}");
    assert_eq!(ids(&home.path("handled")), sent);
}
