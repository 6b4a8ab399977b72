//! Where a watch starts: its state file, `--since` and `--cursor`.

use std::fs;

use serde_json::json;

use super::{AGENT, Home, RECORD, default_files, ids, ids_in, once};
use crate::cursors::cursor_now;
use crate::support::{ALICE, BOB, file_with, outlast, state_home};

#[tokio::test]
async fn the_place_is_kept_from_the_first_moment_and_through_a_server_that_is_away() {
    for mode in ["push", "poll"] {
        let mut home = Home::start("").await;
        let flags = [
            "watch",
            "comment.created",
            "--exec",
            RECORD,
            "--state",
            "state",
            "--mode",
            mode,
            "--max-events",
            "2",
            "--wait",
            "2s",
        ];
        home.server.comment(["before"]).await;
        home.watch(&flags[2..]).await.child.kill().await.unwrap();
        home.server.comment(["a", "b", "c", "d"]).await;
        home.server.crash().await;
        let mut watcher = home.spawn(&flags);
        watcher.said("trying again").await;
        home.server.launch().await;
        assert_eq!(
            home.runs_up_to("d").await,
            json!([["a", "b"], ["c", "d"]]),
            "{mode}"
        );
    }
}

#[tokio::test]
async fn a_state_file_that_is_in_use_or_damaged_stops_the_start_and_is_not_replaced() {
    let home = Home::start("").await;
    let second = async || {
        home.server
            .run(&["watch", "comment.created", "--state", "./state"], b"")
            .await
    };
    let mut first = home.watch(&["--state", "state"]).await;
    let refused = second().await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("in use by another watcher"),
        "{refused:?}"
    );
    first.child.kill().await.unwrap();

    let whole = fs::read_to_string(home.path("state")).unwrap();
    for damaged in [
        &whole[..whole.len() / 2],
        "",
        "{}",
        "[1]",
        &whole.replace("\"version\": 1", "\"version\": 9"),
    ] {
        fs::write(home.path("state"), damaged).unwrap();
        let refused = second().await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains("./state is damaged"),
            "{refused:?}"
        );
        assert_eq!(fs::read_to_string(home.path("state")).unwrap(), damaged);
    }
    fs::write(
        home.path("state"),
        format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n")),
    )
    .unwrap();
    home.watch(&["--state", "state"]).await;
}

#[tokio::test]
async fn with_no_state_flag_an_edited_command_gets_what_came_while_it_was_away() {
    let home = Home::start("").await;
    let mut first = home.spawn(&["watch", "comment.created", "--exec", "false"]);
    assert!(first.said("new place").await.contains("--since"));
    first.said("watching").await;
    first.child.kill().await.unwrap();
    home.server.comment(["meanwhile"]).await;
    let _second = home.watch(&["--exec", RECORD]).await;
    assert_eq!(home.runs_up_to("meanwhile").await, json!([["meanwhile"]]));
}

#[tokio::test]
async fn each_server_caller_type_and_arguments_has_its_own_place_and_none_shows_a_secret() {
    let (home, other) = (Home::start("").await, Home::start("").await);
    let link = format!("{}/mcp/{ALICE}", home.server.url);
    let other_config = other.path("mcp-events.toml");
    let watchers: [&[&str]; 8] = [
        &["comment.created"],
        &[
            "comment.created",
            "--config",
            other_config.to_str().unwrap(),
        ],
        &["comment.created", "--principal", "bob"],
        &["comment.created", "--token", BOB],
        &[&link, "comment.created"],
        &["comment.created", "task.created"],
        &[
            "comment.created",
            "--arguments",
            r#"{"doc":["d1","token-in-a-filter"]}"#,
        ],
        &[r#"comment.created={"doc":"d1"}"#],
    ];
    for arguments in watchers {
        assert!(
            once(&home, arguments).await.stderr.contains("new place"),
            "{arguments:?}"
        );
    }
    home.server.comment(["a"]).await;
    other.server.comment(["a"]).await;
    for arguments in watchers {
        let finished = once(&home, arguments).await;
        assert!(!finished.stderr.contains("new place"), "{finished:?}");
        assert_eq!(ids_in(&finished.stdout), ["a"], "{arguments:?}");
    }
    for path in default_files(&home) {
        let all = format!("{} {}", path.display(), fs::read_to_string(&path).unwrap());
        assert!(!all.contains("token-"), "{all}");
    }
}

#[tokio::test]
async fn a_second_watcher_of_a_default_place_starts_from_now_and_leaves_the_place_alone() {
    let home = Home::start("").await;
    let mut first = home.watch(&["--exec", "false"]).await;
    home.server.comment(["before"]).await;
    let mut second = home.spawn(&["watch", "comment.created", "--exec", RECORD]);
    assert!(
        second
            .said("in use by another watcher")
            .await
            .contains("starts from now")
    );
    second.said("watching").await;
    home.server.comment(["after"]).await;
    assert_eq!(home.runs_up_to("after").await, json!([["after"]]));
    first.child.kill().await.unwrap();
    once(&home, &["comment.created", "--exec", AGENT]).await;
    assert_eq!(ids(&home.path("handled")), ["before", "after"]);
}

#[tokio::test]
async fn a_state_folder_that_cannot_be_written_does_not_stop_the_watch() {
    let home = Home::start("").await;
    fs::write(state_home(home.server.directory()), "a file").unwrap();
    let flags = [
        "watch",
        "comment.created",
        "--exec",
        AGENT,
        "--wait",
        "1s",
        "--max-attempts",
        "1",
    ];
    let mut watcher = home.spawn(&flags);
    watcher.said("keeps no place").await;
    watcher.said("watching").await;
    home.server.comment(["a", "bad"]).await;
    watcher.said("\"bad\" goes on waiting").await;
    home.server.comment(["b"]).await;
    file_with(&home.path("handled"), "\"b\"").await;
}

#[tokio::test]
async fn a_released_state_file_opens_and_other_arguments_are_told() {
    let home = Home::start("").await;
    let cursor = cursor_now(&home.server.client(ALICE)).await;
    let released = json!({ "version": 1, "cursors": { "comment.created": cursor } });
    fs::write(home.path("state"), released.to_string()).unwrap();
    let watch = async |arguments: &str, more: &[&str]| {
        let flags = [
            "comment.created",
            "--state",
            "state",
            "--arguments",
            arguments,
        ];
        let finished = once(&home, &[&flags, more].concat()).await;
        let is_told = finished
            .stderr
            .lines()
            .any(|it| it.contains("other arguments") && it.contains("--since"));
        (ids_in(&finished.stdout).join(" "), is_told)
    };
    home.server.comment(["a"]).await;
    assert_eq!(watch(r#"{"doc":"d1"}"#, &[]).await, ("a".into(), false));
    assert_eq!(watch(r#"{"doc":"typo"}"#, &[]).await, (String::new(), true));
    home.server.comment(["b"]).await;
    assert_eq!(
        watch(r#"{ "doc": "typo" }"#, &[]).await,
        (String::new(), false)
    );
    assert_eq!(watch("{}", &["--since", "1h"]).await, ("a b".into(), false));
    home.server.comment(["c"]).await;
    assert_eq!(
        watch("{}", &["--since", "now"]).await,
        (String::new(), false)
    );
    home.server.comment(["d"]).await;
    assert_eq!(watch("{}", &[]).await, ("d".into(), false));
}

#[tokio::test]
async fn since_starts_a_stream_at_that_time_and_a_cursor_comes_before_the_default_place() {
    let home = Home::start("").await;
    let cursor = cursor_now(&home.server.client(ALICE)).await;
    home.server.comment(["old"]).await;
    outlast(5).await;
    let since = jiff::Timestamp::now().to_string();
    home.server.comment(["new"]).await;
    let mut watcher = home.watch(&["--exec", RECORD, "--since", &since]).await;
    assert_eq!(home.runs_up_to("new").await, json!([["new"]]));
    watcher.child.kill().await.unwrap();
    once(
        &home,
        &[
            "comment.created",
            "--exec",
            AGENT,
            "--cursor",
            cursor.as_str().unwrap(),
        ],
    )
    .await;
    assert_eq!(ids(&home.path("handled")), ["old", "new"]);
}
