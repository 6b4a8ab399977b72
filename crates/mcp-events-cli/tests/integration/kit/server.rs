//! `check server`: our server passes, and each check fails on a server with just its fault.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::process::Command;

use super::faulty::Fault::{self, *};
use super::faulty::Faulty;
use super::{kit, named, reserve, set};
use crate::support::{
    ALICE, Finished, PUBLISHER, SECRET, Server, command, eventually, run, signal,
};

const CHATGPT: &str = "chatgpt";
const SEP: &str = "sep-3415";

/// Each fault, and exactly the checks that must fail on it.
const FAULTS: &[(Fault, &str, &str)] = &[
    (NeverExpires, CHATGPT, "expiry"),
    (NoCapability, CHATGPT, "discovery"),
    (NoCapability, SEP, "discovery"),
    (OldVersion, CHATGPT, "discovery"),
    (NoDescription, CHATGPT, "catalog"),
    (NoExpiry, CHATGPT, "subscribe lifetime"),
    (ExpiryWithNoZone, CHATGPT, "subscribe lifetime"),
    (NoReason, CHATGPT, "wrong-echo"),
    (RandomIds, CHATGPT, "idempotent key-order"),
    (UnsortedKeys, CHATGPT, "key-order"),
    (IgnoresTtl, CHATGPT, "lifetime"),
    (FixedChallenge, CHATGPT, "challenge"),
    (TrustsAnyEcho, CHATGPT, "wrong-echo"),
    (StoresUnverified, CHATGPT, "wrong-echo"),
    (NoAuthentication, CHATGPT, "authentication"),
    (AnyName, CHATGPT, "unknown-event"),
    (AnyArguments, CHATGPT, "invalid-arguments"),
    (AnySecret, CHATGPT, "invalid-secret"),
    (DialsHttp, CHATGPT, "http-callback"),
    (WrongCodeForHttp, CHATGPT, "http-callback"),
    (DialsPrivate, CHATGPT, "private-callback"),
    (IgnoresNameHeader, SEP, "name-header"),
    (CannotPublish, CHATGPT, "triggers"),
    (NeverDelivers, CHATGPT, "delivery"),
    (SignsOtherBytes, CHATGPT, "signature"),
    (NoTimeZone, SEP, "envelope poll stream"),
    (OtherDialectsIds, CHATGPT, "webhook-id"),
    (OtherDialectsIds, SEP, "webhook-id"),
    (SignsAhead, CHATGPT, "replay-tampering"),
    (NoFilter, CHATGPT, "filter"),
    (SendsOversized, CHATGPT, "oversize"),
    (NeverRetries, CHATGPT, "retry"),
    (RetriesWithNewId, CHATGPT, "retry"),
    (RetriesWithOldSignature, CHATGPT, "retry"),
    (Retries410, CHATGPT, "no-retry-410"),
    (Retries413, CHATGPT, "no-retry-413"),
    (EndsAt410, SEP, "outlives-410"),
    (FollowsRedirects, CHATGPT, "redirect"),
    (KeepsOldSecret, CHATGPT, "rotation"),
    (DropsOldSecret, CHATGPT, "rotation"),
    (IgnoresUnsubscribe, CHATGPT, "unsubscribe"),
    (OtherDialectsUnsubscribe, CHATGPT, "unsubscribe-unknown"),
    (OtherDialectsUnsubscribe, SEP, "unsubscribe-unknown"),
    (NoWebhookReplay, SEP, "webhook-replay"),
    (CursorAtHead, SEP, "watermark"),
    (PollsFromTheStart, SEP, "poll-start"),
    (PollCursorStays, SEP, "poll"),
    (IgnoresMaxEvents, SEP, "poll-paging"),
    (SilentTruncation, SEP, "poll-max-age"),
    (PollsAnyName, SEP, "poll-unknown-event"),
    (NoGrantedHeartbeat, SEP, "stream-start"),
    (UntaggedEvents, SEP, "stream"),
    (CommentHeartbeats, SEP, "stream-heartbeat"),
    (NoStreamReplay, SEP, "stream-replay"),
    (StreamsAnyName, SEP, "stream-refusal"),
];

/// Faults that their check's usual remedy would not repair, and what the report must say of them.
const REMEDIES: &[(Fault, &str)] = &[
    (ExpiryWithNoZone, "refreshBefore has no time zone"),
    (ExpiryWithNoZone, "Write the time with its zone"),
    (NoTimeZone, "timestamp has no time zone"),
    (NoReason, "only data.reason is missing"),
    (WrongCodeForHttp, "before trying it"),
];

/// `check server` with every trigger, each of which publishes through `admin_url`.
fn check(directory: &Path, origin: &str, admin_url: &str, flags: &[&str]) -> Command {
    // It fits a line of `publish`, but not a delivery.
    let oversized = json!({ "doc": "d1", "text": "x".repeat(262_100) });
    std::fs::write(directory.join("oversized.json"), oversized.to_string()).unwrap();
    let publish = |data: &str| {
        format!(
            "'{}' publish comment.created {data}",
            env!("CARGO_BIN_EXE_mcp-events")
        )
    };
    let mut command = command(
        directory,
        &[
            "check",
            "server",
            "--arguments",
            r#"{"doc":"d1"}"#,
            "--wait",
            "4s",
            "--json",
        ],
    );
    command
        .args(flags)
        .args(["--trigger", &publish(r#"'{"doc":"d1"}'"#)]);
    command.args(["--trigger-unmatched", &publish(r#"'{"doc":"d2"}'"#)]);
    command.args(["--trigger-oversized", &publish("< oversized.json")]);
    command
        .env("MCP_URL", format!("{origin}/mcp"))
        .env("MCP_TOKEN", ALICE)
        .env("WEBHOOK_SECRET", SECRET);
    command
        .env("MCP_EVENTS_ADMIN_URL", admin_url)
        .env("MCP_EVENTS_ADMIN_TOKEN", PUBLISHER);
    command
}

async fn grade(fault: Fault, dialect: &str) -> Finished {
    let (server, origin) = Faulty::start(fault, dialect).await;
    let directory = tempfile::tempdir().unwrap();
    let mut command = check(
        directory.path(),
        &origin,
        &origin,
        &["--dialect", dialect, "--listen", "127.0.0.1:0"],
    );
    command.args(matches!(fault, Sound | NeverExpires).then_some("--slow"));
    let finished = run(command, b"").await;
    assert_eq!(
        server.subscriptions(),
        0,
        "{fault:?} was left with subscriptions"
    );
    finished
}

#[tokio::test(flavor = "multi_thread")]
async fn every_check_passes_on_a_sound_server_and_fails_on_its_own_fault() {
    let cases = [
        (Sound, SEP, ""),
        (Sound, CHATGPT, ""),
        (HandshakeOnly, CHATGPT, ""),
    ]
    .iter()
    .chain(FAULTS);
    let runs = stream::iter(cases).map(async |case| (case, grade(case.0, case.1).await));
    let runs: Vec<_> = runs.buffer_unordered(12).collect().await;

    let provable: BTreeSet<_> = FAULTS
        .iter()
        .flat_map(|(_, _, failing)| set(failing))
        .collect();
    let mut surprises = Vec::new();
    for ((fault, dialect, failing), finished) in &runs {
        if named(finished, "fail") != set(failing)
            || finished.code != Some(i32::from(!failing.is_empty()))
        {
            let report: Value = serde_json::from_str(&finished.stdout).unwrap();
            let checks = report["checks"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|check| check["status"] != "pass");
            surprises.push(format!(
                "{fault:?} in {dialect}: {:#}",
                checks.cloned().collect::<Value>()
            ));
        }
        for (_, advice) in REMEDIES.iter().filter(|(of, _)| of == fault) {
            assert!(
                finished.stdout.contains(advice),
                "{fault:?}: {}",
                finished.stdout
            );
        }
        if (*fault, *dialect) == (Sound, SEP) {
            assert_eq!(named(finished, "skip"), set(""), "{}", finished.stdout);
            assert_eq!(
                named(finished, "pass"),
                provable,
                "each check needs a fault: {}",
                finished.stdout
            );
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

#[tokio::test]
async fn our_server_passes_every_check_in_both_dialects() {
    let grade = async |dialect: &str| {
        let (_reserved, listen) = reserve();
        let delivery = format!(
            "retry = ['1500ms', '1m']\nallowed_networks = []\ntrusted_origins = ['http://{listen}']"
        );
        let server = Server::start(&format!("[delivery]\n{delivery}")).await;
        let flags = [
            "--dialect",
            dialect,
            "--listen",
            &listen,
            "--event",
            "comment.created",
            "--slow",
            "--strict",
        ];
        let finished = run(
            check(server.directory(), &server.url, &server.admin_url, &flags),
            b"",
        )
        .await;
        assert_eq!(
            (finished.code, named(&finished, "skip")),
            (Some(0), set("")),
            "{}",
            finished.stdout
        );
    };
    tokio::join!(grade(CHATGPT), grade(SEP));
}

#[tokio::test]
async fn a_check_without_its_trigger_is_skipped_and_fails_only_a_strict_run() {
    let (_, origin) = Faulty::start(Sound, CHATGPT).await;
    let (_reserved, listen) = reserve();
    let url = format!("{origin}/mcp");
    let arguments = [
        "check", "server", &url, "--token", ALICE, "--listen", &listen, "--wait", "2s", "--strict",
    ];

    let lenient = kit(&arguments[..arguments.len() - 1]).await;
    assert_eq!(lenient.code, Some(0), "{lenient:?}");
    let line = |name: &str| {
        lenient
            .stdout
            .lines()
            .find(|line| line.contains(&format!(" {name} ")))
            .unwrap()
            .trim()
    };
    for (name, flag) in [
        ("signature", "--trigger"),
        ("filter", "--trigger-unmatched"),
        ("expiry", "--slow"),
    ] {
        assert!(
            line(name).starts_with("skip") && line(name).ends_with(flag),
            "{}",
            line(name)
        );
    }
    assert_eq!(kit(&arguments).await.code, Some(1));
}

#[tokio::test]
async fn strict_does_not_ask_for_the_slow_checks() {
    let (_, origin) = Faulty::start(Sound, CHATGPT).await;
    let directory = tempfile::tempdir().unwrap();
    let finished = run(
        check(
            directory.path(),
            &origin,
            &origin,
            &["--listen", "127.0.0.1:0", "--strict"],
        ),
        b"",
    )
    .await;
    assert_eq!(
        (finished.code, named(&finished, "skip")),
        (Some(0), set("expiry")),
        "{}",
        finished.stdout
    );
}

#[tokio::test]
async fn a_failure_shows_its_evidence_and_no_secret() {
    let finished = grade(WrongCodeForHttp, CHATGPT).await;
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    let failure = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["status"] == "fail")
        .unwrap();
    let expected = [
        ("detail", "got -32015, where -32602 is due"),
        ("sent", r#""secret":"whsec_***""#),
        ("received", "connection_refused"),
        ("expected", "InvalidParams"),
        ("remedy", "https"),
    ];
    for (key, text) in expected {
        assert!(failure[key].as_str().unwrap().contains(text), "{failure}");
    }
}

#[tokio::test]
async fn callbacks_go_through_the_tunnel_in_callback_url() {
    let ((_reserved, listen), (_tunnel_reserved, tunnel)) = (reserve(), reserve());
    let entrance = tokio::net::TcpListener::bind(&tunnel).await.unwrap();
    let exit = listen.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = entrance.accept().await {
            let mut far = tokio::net::TcpStream::connect(&exit).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let server = Server::start(&format!(
        "delivery = {{ allowed_networks = [], trusted_origins = ['http://{tunnel}'] }}"
    ))
    .await;
    let mut command = check(
        server.directory(),
        &server.url,
        &server.admin_url,
        &["--listen", &listen],
    );
    command.env("CALLBACK_URL", format!("http://{tunnel}/hooks/?key=1"));
    let finished = run(command, b"").await;
    assert!(
        named(&finished, "pass").is_superset(&set("challenge delivery signature")),
        "{}",
        finished.stdout
    );
}

#[tokio::test]
async fn ctrl_c_unsubscribes_everything() {
    let (server, origin) = Faulty::start(Sound, CHATGPT).await;
    let directory = tempfile::tempdir().unwrap();
    let mut command = check(
        directory.path(),
        &origin,
        &origin,
        &["--listen", "127.0.0.1:0", "--slow"],
    );
    let child = command.spawn().unwrap();
    eventually("a few subscriptions", async || {
        (server.subscriptions() > 2).then_some(())
    })
    .await;
    signal(&child, "INT");
    let output = child.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), server.subscriptions()), (Some(1), 0));
    assert!(
        String::from_utf8(output.stdout)
            .unwrap()
            .contains("interrupted")
    );
}
