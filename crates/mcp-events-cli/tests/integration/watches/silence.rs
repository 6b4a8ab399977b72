//! A source that says when it expects to hear. The rules for a cron line have unit tests.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::clock::time;
use super::{asking, heard, stored};
use crate::support::{ALICE, Answer, Receiver, Server, eventually, http, outlast};

const SECRET: &str = "the-backups-secret";

fn backup(expect: &str) -> String {
    format!(
        "[[sources]]\nname = 'backup'\nprovider = 'token'\nsecret = '{SECRET}'\naccess = 'authenticated'\nexpect = {expect}"
    )
}

async fn report(server: &Server, secret: &str) -> u16 {
    let request = http().post(format!("{}/sources/backup", server.url));
    Answer::of(request.bearer_auth(secret).json(&json!({ "ok": true })))
        .await
        .status
}

#[tokio::test]
async fn one_event_says_that_it_is_silent_and_one_that_it_has_resumed() {
    let (mut server, receiver) = (
        Server::start(&backup("{ every = '3s' }")).await,
        Receiver::start().await,
    );
    for name in ["backup.silent", "backup.resumed"] {
        server
            .client(ALICE)
            .subscribe(&receiver, asking(name, json!({})))
            .await
            .result();
    }
    assert_eq!(report(&server, SECRET).await, 200);
    let silent = heard(&receiver, 1).await.remove(0);
    assert_eq!(
        time(&silent["expected_by"]).duration_since(time(&silent["last_heard_at"])),
        SignedDuration::from_millis(3300)
    );

    // Neither a restart nor a stranger ends the silence, or tells of it again.
    server.crash_and_restart().await;
    assert_eq!(report(&server, "a-wrong-secret").await, 401);
    outlast(4500).await;
    assert_eq!(server.items("events").await.len(), 2);
    assert_eq!(
        server.items("sources").await[0]["silentSince"],
        silent["expected_by"]
    );
    assert_eq!(report(&server, SECRET).await, 200);
    eventually("the resumption", async || {
        stored(&server, "backup.resumed", "expected_by")
            .await
            .contains(&silent["expected_by"])
            .then_some(())
    })
    .await;
    assert_eq!(
        server.items("sources").await[0]["expects"],
        silent["expected"]
    );
}

#[tokio::test]
async fn the_servers_downtime_is_not_the_senders_silence() {
    let mut server = Server::start(&backup("{ every = '3s', grace = '0s' }")).await;
    outlast(1200).await;
    assert_eq!(report(&server, SECRET).await, 200);
    server.kill().await;
    outlast(3500).await;
    let back = Timestamp::now();
    server.launch().await;
    let deadline = eventually("the silence", async || {
        stored(&server, "backup.silent", "expected_by").await.pop()
    })
    .await;
    assert!(time(&deadline).duration_since(back) > SignedDuration::from_millis(2500));
}

#[tokio::test]
async fn an_expectation_that_cannot_be_meant_is_refused() {
    for (expect, cause) in [
        ("{}", "every"),
        ("{ every = '1h', cron = '0 6 * * *' }", "every"),
        ("{ cron = '0 6 * * *' }", "time_zone"),
        ("{ cron = 'at six', time_zone = 'UTC' }", "five fields"),
    ] {
        let refused = Server::prepare(&backup(expect)).run(&["serve"], b"").await;
        assert!(
            refused.stderr.contains("expect") && refused.stderr.contains(cause),
            "{refused:?}"
        );
    }
}
