//! `due`. The interop suite compares a year of schedules with `croniter`.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{SOURCES, asking, heard, refusal, stored};
use crate::support::{ALICE, Receiver, Server, eventually, outlast};

pub(super) const DUE: &str = "clock.due";

fn soon(milliseconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_millis(milliseconds)
}

pub(super) fn time(text: &Value) -> Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn one_time_comes_once_with_its_note_and_a_refresh_after_it_works() {
    let (server, receiver, at) = (
        Server::start(SOURCES).await,
        Receiver::start().await,
        soon(2000),
    );
    let (client, asked) = (
        server.client(ALICE),
        asking(DUE, json!({ "at": at, "note": "Stretch" })),
    );
    client.subscribe(&receiver, asked.clone()).await.result();
    let data = heard(&receiver, 1).await.remove(0);
    assert!(Timestamp::now() >= at);
    assert_eq!(
        (time(&data["due_at"]), &data["note"]),
        (at, &json!("Stretch"))
    );

    client.subscribe(&receiver, asked.clone()).await.result();
    outlast(600).await;
    assert_eq!(stored(&server, DUE, "late").await, [false]);
    client.unsubscribe(&receiver, asked.clone()).await.result();
    assert!(
        refusal(&client, &receiver, asked)
            .await
            .contains("has passed")
    );
}

#[tokio::test]
async fn what_fell_due_in_an_outage_comes_once_and_late() {
    let (mut server, receiver) = (Server::start(SOURCES).await, Receiver::start().await);
    for arguments in [
        json!({ "cron": "* * * * * *", "note": "each" }),
        json!({ "at": soon(3000), "note": "once" }),
    ] {
        server
            .client(ALICE)
            .subscribe(&receiver, asking(DUE, arguments))
            .await
            .result();
    }
    server.kill().await;
    outlast(3500).await;
    server.launch().await;
    let notes = eventually("a time after the outage", async || {
        let (notes, late) = (
            stored(&server, DUE, "note").await,
            stored(&server, DUE, "late").await,
        );
        let late_notes = Vec::from_iter(
            notes
                .into_iter()
                .zip(&late)
                .filter(|(_, late)| **late == true)
                .map(|(note, _)| note),
        );
        (!late_notes.is_empty() && late.last() == Some(&json!(false))).then_some(late_notes)
    });
    let mut notes = notes.await;
    notes.sort_by_key(Value::to_string);
    assert_eq!(notes, ["each", "once"]);
}

#[tokio::test]
async fn a_time_that_cannot_be_meant_is_refused_and_there_is_no_digest() {
    let server = Server::start(&SOURCES.replace("min_every = '1s'", "")).await;
    let (client, receiver) = (server.client(ALICE), Receiver::start().await);
    for (arguments, cause) in [
        (
            json!({ "at": "", "cron": null }),
            r#"give some of ["at", "cron""#,
        ),
        (json!({ "note": "Hello" }), "either cron"),
        (
            json!({ "at": "2020-01-01T08:00", "time_zone": "Europe/Paris" }),
            "has passed",
        ),
        (
            json!({ "at": soon(9000), "cron": "* * * * *" }),
            "either cron",
        ),
        (json!({ "at": "2040-01-01T08:00" }), "with an offset"),
        (json!({ "at": "in twenty minutes" }), "it is now 20"),
        (json!({ "at": soon(-60_000) }), "has passed"),
        (json!({ "cron": "0 8 * * *" }), "time_zone"),
        (json!({ "cron": "* * * * * *" }), "five fields"),
    ] {
        let message = refusal(&client, &receiver, asking(DUE, arguments.clone())).await;
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    let listed = client.call("events/list", json!({})).await.text;
    assert!(listed.contains("web.page.changed.digest") && !listed.contains("clock.due.digest"));
}

#[tokio::test]
async fn trigger_needs_to_be_told_which_watch() {
    let (server, receiver) = (Server::start(SOURCES).await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, asking(DUE, json!({ "at": soon(3_600_000) })))
        .await
        .result();
    assert!(
        server
            .run(&["trigger", DUE], b"")
            .await
            .stderr
            .contains("--set watch=ID")
    );
    let watch = format!(
        "watch={}",
        server.items("subscriptions").await[0]["watches"][0]["id"]
            .as_str()
            .unwrap()
    );
    let triggered = server.run(&["trigger", DUE, "--set", &watch], b"").await;
    assert_eq!(triggered.code, Some(0), "{triggered:?}");
    assert!(receiver.event(triggered.stdout.trim()).await.json["data"]["error"].is_null());
}
