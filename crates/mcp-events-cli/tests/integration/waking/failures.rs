//! A command that fails, a watcher or a server that is killed, and a watch that cannot go on.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{AGENT, Home, RECORD, default_files, ids, once};
use crate::support::{BOB, eventually, outlast};

#[tokio::test]
async fn a_run_that_fails_is_reported_and_repeated_and_its_place_does_not_move() {
    let home = Home::start("").await;
    let flags = [
        "--exec",
        &format!("{RECORD}; test -e works"),
        "--state",
        "deep/state",
    ];
    let mut watcher = home.watch(&flags).await;
    let first = fs::read_to_string(home.path("deep/state")).unwrap();
    home.server.comment(["a"]).await;
    watcher
        .said("failed with exit status: 1; its events wait, and it runs again in 1s")
        .await;
    watcher.said("again in 2s").await;
    watcher.child.kill().await.unwrap();
    assert_eq!(fs::read_to_string(home.path("deep/state")).unwrap(), first);

    fs::write(home.path("works"), "").unwrap();
    fs::remove_file(home.path("runs")).unwrap();
    let _watcher = home.watch(&flags).await;
    home.runs_up_to("a").await;
    home.server.comment(["b"]).await;
    assert_eq!(home.runs_up_to("b").await, json!([["a"], ["b"]]));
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
async fn a_gap_is_told_and_the_watch_goes_on() {
    let home = Home::start("retention = '1s'").await;
    let flags = [
        "watch",
        "comment.created",
        "--exec",
        RECORD,
        "--state",
        "state",
    ];
    home.watch(&flags[2..]).await.child.kill().await.unwrap();
    home.server.comment(["lost"]).await;
    eventually("retention", async || {
        (home.server.rows("events").await == 0).then_some(())
    })
    .await;
    let mut watcher = home.spawn(&flags);
    watcher.said("there is a gap in comment.created").await;
    home.server.comment(["next"]).await;
    assert_eq!(home.runs_up_to("next").await, json!([["next"]]));
}

#[tokio::test]
async fn a_token_that_is_taken_away_ends_the_watch_with_1() {
    for mode in ["push", "poll"] {
        let mut home = Home::start("").await;
        let flags = [
            "watch",
            "comment.created",
            "--exec",
            "true",
            "--state",
            "state",
            "--mode",
            mode,
            "--token",
            BOB,
        ];
        let watcher = home.watch(&flags[2..]).await;
        home.server
            .reload("auth.tokens = [{ token = 'other-token-0123456789', principal = 'bob' }]")
            .await;
        assert_eq!(watcher.code().await, Some(1), "{mode}");
        assert_eq!(home.spawn(&flags).code().await, Some(1), "{mode}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn through_50_kills_of_the_watcher_and_of_the_server_each_event_is_handled() {
    let mut home = Home::start("").await;
    // A run counts only if it gets to its end.
    let script = "input=$(cat); sleep 0.02; printf '%s\\n' \"$input\" >> runs";
    let flags = |round: usize| {
        [
            "watch",
            "comment.created",
            "task.*",
            "--exec",
            script,
            "--state",
            "state",
            "--mode",
            ["push", "poll"][round % 2],
        ]
    };
    let (mut watcher, mut random, mut ledger) = (
        home.spawn(&flags(0)),
        fastrand::Rng::with_seed(19),
        BTreeSet::new(),
    );
    watcher.said("watching").await;
    watcher.said("watching").await;
    for round in 0..50 {
        for (index, name) in ["comment.created", "task.created"]
            .repeat(3)
            .into_iter()
            .enumerate()
        {
            let id = format!("{round}-{index}");
            home.server
                .publish(json!({ "name": name, "eventId": id, "data": { "doc": "d1" } }))
                .await;
            ledger.insert(id);
            outlast(random.u64(..20)).await;
        }
        let is_watcher_first = random.bool();
        if !is_watcher_first {
            home.server.crash().await;
        }
        watcher.child.kill().await.unwrap();
        watcher = home.spawn(&flags(round));
        if is_watcher_first {
            home.server.crash().await;
        }
        home.server.launch().await;
        outlast(random.u64(..200)).await;
    }
    let handled = async || {
        let text = fs::read_to_string(home.path("runs")).ok()?;
        let ids = text
            .lines()
            .filter_map(|line| Some(line.parse::<Value>().ok()?["eventId"].as_str()?.to_owned()));
        (BTreeSet::from_iter(ids) == ledger).then_some(())
    };
    eventually("every event to be handled", handled).await;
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
