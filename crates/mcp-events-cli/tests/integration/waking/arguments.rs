//! What is watched: patterns, each type's arguments, and flags that cannot work.

use serde_json::{Value, json};

use super::{Home, RECORD, ids_in, once};
use crate::kit::{lines, reserve};
use crate::support::{line_with, signal};

#[tokio::test]
async fn a_pattern_takes_each_type_once_and_no_type_that_would_drop_a_filter() {
    let source = "sources = [{ name = 'github', provider = 'github', secret = 's', access = 'authenticated' }]";
    let ((_reserved, listen), wanted) = (reserve(), r#"{"author_association":"member"}"#);
    let home = Home::start(&format!(
        "{source}\ndelivery.trusted_origins = ['http://{listen}']"
    ))
    .await;
    for mode in ["push", "webhook"] {
        let mut watcher = home.spawn(&[
            "watch",
            "github.*comment*",
            "github.*.opened",
            "github.issue.opened",
            "--arguments",
            wanted,
            "--mode",
            mode,
            "--listen",
            &listen,
        ]);
        let mut events = lines(&mut watcher.child.stdout);
        watcher.said("not watched: github.dependabot_alert.opened has no argument \"author_association\"").await;
        for _ in 0..4 {
            watcher.said("watching").await;
        }
        home.server
            .run(&["trigger", "github.dependabot_alert.opened"], b"")
            .await;
        for name in [
            "github.issue.opened",
            "github.comment.created",
            "github.pull_request.opened",
        ] {
            home.server
                .run(
                    &["trigger", name, "--set", "author_association=MEMBER"],
                    b"",
                )
                .await;
            assert_eq!(
                line_with(&mut events, "").await.parse::<Value>().unwrap()["name"],
                name,
                "{mode}"
            );
        }
        signal(&watcher.child, "INT");
        assert_eq!(watcher.code().await, Some(0));
    }
    for (arguments, code, problem) in [
        (&["gitlab.*"][..], 1, "github.workflow_run.completed"),
        (
            &["task.*", "--principal", "bob"],
            1,
            "no event type \"task.*\"",
        ),
        (
            &["github.comment.created.digest", "--state", "state"],
            1,
            "--state needs push or poll",
        ),
        (&["comment.created", "--exec", " "], 2, "empty"),
        (
            &["comment.created", "--config", "absent.toml"],
            2,
            "give the server's URL",
        ),
        (
            &[&format!("{}/mcp", home.server.url), "comment.created"],
            1,
            "401",
        ),
    ] {
        let refused = home
            .server
            .run(&[&["watch"], arguments].concat(), b"")
            .await;
        assert!(
            refused.code == Some(code) && refused.stderr.contains(problem),
            "{refused:?}"
        );
    }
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
