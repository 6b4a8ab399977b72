//! A watcher that is left alone: its default place, failures of its command, `--once`, `--since`, and arguments for
//! each type.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::cursors::cursor_now;
use crate::kit::{lines, serve};
use crate::support::{
    ALICE, BOB, Finished, ended, eventually, file_with, line_with, outlast, state_home,
};
use crate::waking::{Home, RECORD};

/// An agent that fails if an event's id starts with `bad` or the file `down` exists, and else adds its input to `handled`.
const AGENT: &str = r#"input=$(cat); case $input in *'"eventId":"bad'*) exit 1; esac; [ ! -e down ] && printf '%s\n' "$input" >> handled"#;

/// The ids in a file of events. A line that is still being written is left out.
fn ids(path: &Path) -> Vec<String> {
    ids_in(&fs::read_to_string(path).unwrap_or_default())
}

fn ids_in(text: &str) -> Vec<String> {
    let id = |line: &str| Some(line.parse::<Value>().ok()?["eventId"].as_str()?.to_owned());
    text.lines().filter_map(id).collect()
}

/// Runs `watch --once`, which must succeed.
async fn once(home: &Home, arguments: &[&str]) -> Finished {
    let finished = home
        .server
        .run(&[&["watch", "--once"], arguments].concat(), b"")
        .await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished
}

fn default_files(home: &Home) -> Vec<PathBuf> {
    let folder = state_home(home.server.directory()).join("mcp-events");
    fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect()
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
async fn a_channel_keeps_a_place_of_its_own() {
    let home = Home::start("").await;
    let mut first = home.spawn(&["channel", "comment.created"]);
    first.said("watching").await;
    first.child.kill().await.unwrap();
    once(&home, &["comment.created", "--exec", "true"]).await;
    home.server.comment(["meanwhile"]).await;
    once(&home, &["comment.created", "--exec", "true"]).await;

    let mut second = home.spawn(&["channel", "comment.created"]);
    let ready = b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n";
    second
        .child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(ready)
        .await
        .unwrap();
    let mut output = lines(&mut second.child.stdout);
    assert!(line_with(&mut output, "").await.contains("meanwhile"));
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

#[tokio::test]
async fn another_server_gets_every_digit_of_the_arguments_and_cannot_be_asked_for_a_time() {
    // Its cursor is the text of the request.
    let answer = async |body: String| {
        let request: Value = body.parse().unwrap();
        let result = match request["method"].as_str().unwrap() {
            "events/list" => json!({ "events": [{ "name": "odd", "delivery": ["poll"] }] }),
            _ => json!({ "events": [], "cursor": body }),
        };
        axum::Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
    };
    let (home, url) = (
        Home::start("").await,
        serve(axum::Router::new().fallback(answer)).await,
    );
    for (index, number) in [
        "9007199254740993",
        "123456789012345678901234567890",
        "123456789012345678901234567891",
    ]
    .into_iter()
    .enumerate()
    {
        let finished = once(
            &home,
            &[
                &url,
                &format!(r#"odd={{"id":{number}}}"#),
                "--state",
                "state",
            ],
        )
        .await;
        assert!(
            fs::read_to_string(home.path("state"))
                .unwrap()
                .contains(number)
        );
        assert_eq!(finished.stderr.contains("other arguments"), index > 0);
    }
    let place = fs::read(home.path("state")).unwrap();
    let refused = home
        .server
        .run(
            &["watch", &url, "odd", "--state", "state", "--since", "1h"],
            b"",
        )
        .await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("no way to start from a time"),
        "{refused:?}"
    );
    assert_eq!(fs::read(home.path("state")).unwrap(), place);
}

#[tokio::test]
async fn an_integer_over_2_to_the_53_matches_only_itself() {
    let home = Home::start("").await;
    for doc in [9_007_199_254_740_992_u64, 9_007_199_254_740_993] {
        let event = json!({ "name": "comment.created", "eventId": doc.to_string(), "data": { "doc": doc } });
        home.server.publish(event).await;
    }
    let flags = [
        "comment.created",
        "--since",
        "1h",
        "--arguments",
        r#"{"doc":9007199254740993}"#,
    ];
    assert_eq!(
        ids_in(&once(&home, &flags).await.stdout),
        ["9007199254740993"]
    );
}

#[tokio::test]
async fn each_type_has_its_own_arguments_and_an_event_that_matches_twice_is_given_once() {
    for mode in ["push", "poll"] {
        let home = Home::start("").await;
        let wanted = [
            r#"comment.created={"author":"ada"}"#,
            r#"comment.created={"text_contains":"https://a/mcp"}"#,
            "task.*",
        ];
        once(&home, &[&wanted[..], &["--exec", "true"]].concat()).await;
        for (id, author, text) in [
            ("neither", "bob", ""),
            ("both", "ada", "https://a/mcp"),
            ("author", "ada", ""),
            ("text", "bob", "https://a/mcp"),
        ] {
            let data = json!({ "doc": "d1", "author": author, "text": text });
            home.server
                .publish(json!({ "name": "comment.created", "eventId": id, "data": data }))
                .await;
        }
        // An id is unique only within its type.
        home.server
            .publish(json!({ "name": "task.created", "eventId": "both", "data": {} }))
            .await;
        let _watcher = home.spawn(
            &[
                &["watch"],
                &wanted[..],
                &["--exec", RECORD, "--wait", "2s", "--mode", mode],
            ]
            .concat(),
        );
        let mut runs: Vec<Vec<String>> =
            serde_json::from_value(home.runs_up_to("text").await).unwrap();
        runs[0].sort();
        assert_eq!(runs, [["author", "both", "both", "text"]], "{mode}");
    }
}

#[tokio::test]
async fn one_bad_event_of_three_is_set_aside_as_the_command_got_it_and_does_not_come_again() {
    let home = Home::start("").await;
    let script = format!("tee -a given | {{ {AGENT}; }}");
    let flags = ["comment.created", "--exec", &script, "--max-attempts", "2"];
    once(&home, &flags).await;
    home.server.comment(["a", "bad", "c"]).await;
    assert!(
        once(&home, &flags)
            .await
            .stderr
            .contains("\"bad\" is set aside in")
    );
    once(&home, &flags).await;
    assert_eq!(ids(&home.path("handled")), ["a", "c"]);
    assert_eq!(
        ids(&home.path("given")).join(" "),
        "a bad c a bad c bad c bad"
    );

    let is_failed = |path: &PathBuf| path.to_string_lossy().ends_with(".state.failed");
    let failed = default_files(&home).into_iter().find(is_failed).unwrap();
    let given = fs::read_to_string(home.path("given")).unwrap();
    assert_eq!(
        fs::read_to_string(failed).unwrap(),
        format!("{}\n", given.lines().nth(1).unwrap())
    );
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

#[tokio::test]
async fn once_exits_1_and_keeps_its_place_while_the_agent_or_the_server_is_down() {
    let mut home = Home::start("").await;
    let flags = [
        "watch",
        "--once",
        "comment.created",
        "--exec",
        AGENT,
        "--state",
        "state",
        "--max-attempts",
        "1",
    ];
    once(&home, &flags[2..]).await;
    home.server.comment(["a", "b"]).await;
    fs::write(home.path("down"), "").unwrap();
    let failed = home.server.run(&flags, b"").await;
    assert!(
        failed.code == Some(1) && failed.stderr.contains("left for the next time"),
        "{failed:?}"
    );
    fs::remove_file(home.path("down")).unwrap();
    home.server.crash().await;
    assert_eq!(home.spawn(&flags).code().await, Some(1));
    home.server.launch().await;
    once(&home, &flags[2..]).await;
    assert_eq!(ids(&home.path("handled")), ["a", "b"]);
    assert!(!home.path("state.failed").exists());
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
async fn what_cannot_work_is_refused_with_what_to_do() {
    let source = "sources = [{ name = 'github', provider = 'github', secret = 's', access = 'authenticated' }]";
    let home = Home::start(source).await;
    let digest = "github.comment.created.digest";
    for (arguments, code, advice) in [
        (
            &[digest, "--listen", "127.0.0.1:0"][..],
            1,
            "watch github.comment.created with --wait",
        ),
        (
            &[digest, "--listen", "127.0.0.1:0", "--exec", "true"],
            1,
            "with --wait",
        ),
        (&[digest, "--state", "state"], 1, "with --wait"),
        (&[digest, "--once"], 1, "with --wait"),
        (
            &[
                "comment.created",
                "--mode",
                "webhook",
                "--listen",
                "127.0.0.1:0",
            ],
            1,
            "--callback-url",
        ),
        (&["typing.started", "--once"], 1, "--once needs poll"),
        (
            &["typing.started", "--since", "1h"],
            1,
            "--since cannot go back in typing.started",
        ),
        (
            &["comment.created", "--once", "--mode", "push"],
            2,
            "--once needs --mode poll",
        ),
        (
            &["comment.created", "--since", "soon"],
            2,
            "write 1h for an hour ago",
        ),
        (
            &["comment.created", "--since", "2999-01-01"],
            2,
            "is after now",
        ),
        (
            &["comment.created", "--since", "1h", "--cursor", "c"],
            2,
            "--cursor",
        ),
        (
            &["comment.created={doc:1}"],
            2,
            "after comment.created=, write a JSON object",
        ),
        (&["comment.created", r#"{"doc":1}"#], 2, "NAME={"),
        (&["comment.created", "--timeout", "1m"], 2, "--exec"),
        (
            &["comment.created", "--exec", "true", "--timeout", "0s"],
            2,
            "some time",
        ),
        (
            &["comment.created", "--exec", "true", "--max-attempts", "0"],
            2,
            "--max-attempts",
        ),
    ] {
        let refused = home
            .server
            .run(&[&["watch"], arguments].concat(), b"")
            .await;
        assert!(
            refused.code == Some(code) && refused.stderr.contains(advice),
            "{arguments:?}: {refused:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn through_kills_bad_events_and_an_outage_each_event_is_handled_or_set_aside() {
    let mut home = Home::start("").await;
    let flags = |round: usize| {
        let mode = ["push", "poll"][round % 2];
        [
            "watch",
            "comment.created",
            "task.*",
            "--exec",
            AGENT,
            "--max-attempts",
            "2",
            "--mode",
            mode,
        ]
    };
    let (mut watcher, mut random) = (home.spawn(&flags(0)), fastrand::Rng::with_seed(35));
    watcher.said("watching").await;
    watcher.said("watching").await;
    let is_state = |path: &PathBuf| path.extension().is_some_and(|it| it == "state");
    let failed = default_files(&home)
        .into_iter()
        .find(is_state)
        .unwrap()
        .with_added_extension("failed");
    let (mut good, mut bad) = (BTreeSet::new(), BTreeSet::new());
    let mut publish = async |home: &Home, random: &mut fastrand::Rng, round: usize| {
        for (index, name) in ["comment.created", "task.created"]
            .repeat(2)
            .into_iter()
            .enumerate()
        {
            // The last event of a round is good, so a success follows each bad one.
            let is_bad = index < 3 && random.u8(..8) == 0;
            let (kind, ledger) = if is_bad {
                ("bad", &mut bad)
            } else {
                ("good", &mut good)
            };
            let id = format!("{kind}-{round}-{index}");
            home.server
                .publish(json!({ "name": name, "eventId": id, "data": { "doc": "d1" } }))
                .await;
            ledger.insert(id);
            outlast(random.u64(..20)).await;
        }
    };
    for round in 0..24 {
        watcher.child.kill().await.unwrap();
        if random.u8(..4) == 0 {
            home.server.crash_and_restart().await;
        }
        if round == 12 {
            fs::write(home.path("down"), "").unwrap();
        }
        watcher = home.spawn(&flags(round));
        publish(&home, &mut random, round).await;
        if round == 12 {
            // By the third pause, an event could have used both its attempts.
            let set_aside = ids(&failed);
            watcher.said("again in 4s").await;
            assert_eq!(ids(&failed), set_aside);
            fs::remove_file(home.path("down")).unwrap();
        }
        let longest = [200, 200, 2500][round % 3];
        outlast(random.u64(..longest)).await;
    }
    // This event comes after every failure of the last watcher's first run, as a live source's next event would.
    home.server.comment(["good-last"]).await;
    good.insert("good-last".into());

    let outcome = || {
        (
            BTreeSet::from_iter(ids(&home.path("handled"))),
            BTreeSet::from_iter(ids(&failed)),
        )
    };
    let is_settled = async || {
        let (handled, set_aside) = outcome();
        (handled.len() + set_aside.len() >= good.len() + bad.len()).then_some(())
    };
    eventually("every event to be handled or set aside", is_settled).await;
    assert!(bad.len() >= 5);
    assert_eq!(outcome(), (good, bad));
}
