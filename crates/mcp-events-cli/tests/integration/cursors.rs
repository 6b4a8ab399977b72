//! Polls, streams and replay.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{
    ALICE, Answer, BOB, Client, PUBLISHER, Receiver, Reply, Server, eventually, outlast,
};

pub(crate) fn ids(result: &Value) -> Vec<&str> {
    result["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["eventId"].as_str().unwrap())
        .collect()
}

pub(crate) async fn cursor_now(client: &Client) -> Value {
    client.poll(json!({})).await.result()["cursor"].clone()
}

#[tokio::test]
async fn the_first_poll_has_no_events_and_a_real_cursor_that_pages_across_a_restart() {
    let mut server = Server::start("").await;
    let first = server
        .client(BOB)
        .poll(json!({ "cursor": null }))
        .await
        .result();
    assert_eq!(
        (&first["events"], &first["truncated"], &first["hasMore"]),
        (&json!([]), &json!(false), &json!(false))
    );
    assert!(first["nextPollMs"].is_u64());
    server.comment(1..=5).await;
    assert!(ids(&server.client(BOB).poll(json!({})).await.result()).is_empty());
    let mut cursor = first["cursor"].clone();
    for (expected, more) in [
        (&["1", "2"][..], true),
        (&["3", "4"], true),
        (&["5"], false),
        (&[], false),
    ] {
        let poll = server
            .client(BOB)
            .poll(json!({ "cursor": cursor, "maxEvents": 2 }))
            .await
            .result();
        assert_eq!(
            (&ids(&poll)[..], &poll["hasMore"], &poll["truncated"]),
            (expected, &json!(more), &json!(false))
        );
        cursor = poll["cursor"].clone();
        server.crash_and_restart().await;
    }
}

#[tokio::test]
async fn a_poll_that_matches_little_does_bounded_work_and_still_moves_on() {
    let server = Server::start("").await;
    let (client, mut polls) = (server.client(BOB), Vec::new());
    let mut cursor = cursor_now(&client).await;
    for batch in 0..3 {
        server.comment(batch * 1000..(batch + 1) * 1000).await;
    }
    server
        .publish(json!({ "name": "comment.created", "eventId": "rare", "data": { "doc": "rare" } }))
        .await;
    for _ in 0..2 {
        let poll = client
            .poll(json!({ "cursor": cursor, "arguments": { "doc": "rare" } }))
            .await
            .result();
        polls.push((ids(&poll).join(""), poll["hasMore"] == true));
        cursor = poll["cursor"].clone();
    }
    assert_eq!(polls, [(String::new(), true), ("rare".to_owned(), false)]);
}

#[tokio::test]
async fn a_garbled_or_foreign_cursor_gets_a_fresh_one_and_truncated_in_every_mode() {
    let (server, other, receiver) = (
        Server::start("").await,
        Server::start("").await,
        Receiver::start().await,
    );
    let client = server.client(BOB);
    server.comment(["earlier"]).await;
    for cursor in [
        json!(""),
        json!("💥"),
        json!("A".repeat(22)),
        cursor_now(&other.client(BOB)).await,
    ] {
        let changes = json!({ "cursor": cursor });
        let answers = [
            client.poll(changes.clone()).await.result(),
            client.stream(changes.clone()).await.expect("active").await,
            client.subscribe(&receiver, changes).await.result(),
        ];
        for answer in answers {
            let next = client
                .poll(json!({ "cursor": answer["cursor"] }))
                .await
                .result();
            assert_eq!(
                (&answer["truncated"], &next["truncated"], ids(&next).len()),
                (&json!(true), &json!(false), 0)
            );
        }
        client.unsubscribe(&receiver, json!({})).await.result();
    }
}

#[tokio::test]
async fn max_age_bounds_replay_and_says_so_only_if_it_skips_something() {
    let server = Server::start("").await;
    let client = server.client(BOB);
    let cursor = cursor_now(&client).await;
    server.comment(["old"]).await;
    outlast(400).await;
    let between = std::time::Instant::now();
    tokio::time::sleep(std::time::Duration::from_millis(400)).await;
    server.comment(["new"]).await;
    let poll = async |mut changes: Value| {
        changes["cursor"] = cursor.clone();
        changes["maxAgeMs"] = changes
            .get("maxAgeMs")
            .cloned()
            .unwrap_or(json!(between.elapsed().as_millis()));
        let poll = client.poll(changes).await.result();
        (ids(&poll).join(" "), poll["truncated"] == true)
    };
    assert_eq!(poll(json!({})).await, ("new".into(), true));
    assert_eq!(
        poll(json!({ "maxAgeMs": 600_000 })).await,
        ("old new".into(), false)
    );
    assert_eq!(
        poll(json!({ "arguments": { "doc": "other" } })).await,
        (String::new(), false)
    );
    let first = client.poll(json!({ "maxAgeMs": 600_000 })).await.result();
    assert!(
        ids(&first).is_empty() && first["truncated"] == false,
        "{first}"
    );
}

#[tokio::test]
async fn a_first_poll_with_since_gives_the_cursor_at_that_time_and_says_if_events_may_be_gone() {
    let mut server = Server::start("").await;
    let client = server.client(BOB);
    server.comment(["old"]).await;
    outlast(5).await;
    let since = json!(jiff::Timestamp::now());
    server.comment(["new"]).await;
    let first = client.poll(json!({ "since": since })).await.result();
    assert_eq!(
        (ids(&first).len(), &first["since"], &first["truncated"]),
        (0, &since, &json!(false))
    );
    // A cursor comes before `since`.
    let next = json!({ "cursor": first["cursor"], "since": "2000-01-01T00:00:00Z" });
    let next = client.poll(next).await.result();
    assert_eq!((ids(&next), next.get("since")), (vec!["new"], None));
    client.poll(json!({ "since": "1h" })).await.error(-32602);

    server.stop().await;
    server.configure("retention = '1s'");
    server.launch().await;
    eventually("retention", async || {
        (server.rows("events").await == 0).then_some(())
    })
    .await;
    let late = server
        .client(BOB)
        .poll(json!({ "since": since }))
        .await
        .result();
    assert_eq!(late["truncated"], true);
}

#[tokio::test]
async fn a_stream_opens_before_its_backlog_and_no_cursor_passes_an_unsent_event() {
    let mut server = Server::start("").await;
    let client = server.client(BOB);
    let cursor = cursor_now(&client).await;
    server.comment(0..200).await;
    let mut stream = client.stream(json!({ "cursor": cursor })).await;
    let active = stream.expect("active").await;
    assert_eq!(
        (&active["truncated"], &active["heartbeatMs"]),
        (&json!(false), &json!(30_000))
    );
    server
        .admin(
            "/v1/events",
            PUBLISHER,
            "{\"name\":\"comment.created\",\"eventId\":\"200\",\"data\":{\r\n\n\"doc\":1}}",
        )
        .await;
    let mut cursor = active["cursor"].clone();
    for number in 0..=200 {
        if number % 50 == 0 {
            assert_eq!(
                ids(&client.poll(json!({ "cursor": cursor })).await.result())[0],
                number.to_string()
            );
        }
        let event = stream.expect("event").await;
        assert_eq!(event["eventId"], number.to_string());
        cursor = event["cursor"].clone();
    }
    server.stop().await;
    let tag = json!({ "io.modelcontextprotocol/subscriptionId": 7 });
    assert_eq!(
        stream.next().await.unwrap()["result"],
        json!({ "resultType": "complete", "_meta": tag })
    );
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn heartbeats_carry_a_cursor_that_moves_past_other_events() {
    let server = Server::start("").await;
    let client = server.client(BOB);
    let mut stream = client
        .stream(json!({ "arguments": { "doc": "quiet" }, "heartbeatMs": 1 }))
        .await;
    assert_eq!(stream.expect("active").await["heartbeatMs"], 100);
    server.comment(["e1"]).await;
    let head = cursor_now(&client).await;
    eventually("the cursor to move", async || {
        (stream.expect("heartbeat").await["cursor"] == head).then_some(())
    })
    .await;
}

#[tokio::test]
async fn streams_are_capped_and_a_cut_one_is_freed_for_the_same_request_id() {
    let server = Server::start("limits.streams_per_principal = 1").await;
    let (client, params) = (server.client(BOB), json!({ "name": "comment.created" }));
    let mut stream = client.stream(json!({})).await;
    let cursor = stream.expect("active").await["cursor"].clone();
    assert_eq!(
        client
            .call("events/stream", params.clone())
            .await
            .error(-32013),
        json!({ "limit": "streams", "max": 1 })
    );
    server
        .client(BOB)
        .sep()
        .call("events/stream", params)
        .await
        .error(-32025);
    server
        .client(ALICE)
        .stream(json!({}))
        .await
        .expect("active")
        .await;
    client
        .call("events/stream", json!({ "name": "task.created" }))
        .await
        .error(-32011);

    drop(stream);
    server.comment(["e1"]).await;
    let mut stream = eventually("the old stream to be freed", async || {
        client.try_stream(json!({ "cursor": cursor })).await.ok()
    })
    .await;
    stream.expect("active").await;
    server.comment(["e2"]).await;
    for id in ["e1", "e2"] {
        assert_eq!(stream.expect("event").await["eventId"], id);
    }
}

#[tokio::test]
async fn a_stalled_stream_delays_nobody_and_is_told_when_retention_overtakes_it() {
    let server = Server::start("retention = '2s'").await;
    let (mut stalled, mut reading) = (
        server.client(BOB).stream(json!({})).await,
        server.client(BOB).stream(json!({})).await,
    );
    stalled.expect("active").await;
    let cursor = reading.expect("active").await["cursor"].clone();
    // More than the socket buffers of both ends can hold.
    let mut last = cursor;
    for number in 0..80 {
        server.publish(json!({ "name": "comment.created", "eventId": number.to_string(), "data": { "doc": "x".repeat(250_000) } })).await;
        if number < 79 {
            last = reading.expect("event").await["cursor"].clone();
        }
    }
    let is_trimmed = async || {
        (server
            .client(BOB)
            .poll(json!({ "cursor": last }))
            .await
            .result()["truncated"]
            == true)
            .then_some(())
    };
    eventually("the trim", is_trimmed).await;
    while stalled.next().await.unwrap()["params"]["truncated"] != true {}
    server.comment(["after"]).await;
    assert_eq!(stalled.expect("event").await["eventId"], "after");
}

#[tokio::test]
async fn the_watermark_never_passes_a_waiting_event_and_replay_starts_from_it() {
    let (server, receiver) = (
        Server::start("delivery.retry = ['1h']").await,
        Receiver::start().await,
    );
    let client = server.client(BOB);
    let at_first = client.subscribe(&receiver, json!({})).await.result()["cursor"].clone();
    server.comment(["e1"]).await;
    let head = cursor_now(&client).await;
    eventually("the watermark", async || {
        (client.subscribe(&receiver, json!({})).await.result()["cursor"] == head).then_some(())
    })
    .await;
    receiver.on_event(|request| Reply::status(if request.event_id() == "e2" { 500 } else { 200 }));
    server.comment(["e2", "e3"]).await;
    assert_eq!(receiver.event("e3").await.json["cursor"], head);
    let refresh = client
        .subscribe(&receiver, json!({ "cursor": at_first }))
        .await
        .result();
    assert_eq!(
        (&refresh["cursor"], &refresh["truncated"]),
        (&head, &json!(false))
    );
    server.sentinel().await;
    assert_eq!(
        receiver.ids(),
        ["e1", "e2", "e3"],
        "a cursor for a live subscription changes nothing"
    );

    client
        .subscribe(&receiver, json!({ "ttlMs": 100 }))
        .await
        .result();
    outlast(100).await;
    server.comment(["e4"]).await;
    receiver.clear();
    receiver.on_event(Reply::accept);
    assert_eq!(
        client
            .subscribe(&receiver, json!({ "cursor": head }))
            .await
            .result()["truncated"],
        false
    );
    receiver.attempts(3).await;
    assert_eq!(receiver.ids(), ["e2", "e3", "e4"]);
}

#[tokio::test]
async fn when_retention_overtakes_a_queue_only_sep_gets_a_gap_and_both_are_told_on_refresh() {
    let server = Server::start("retention = '500ms'\ndelivery.retry = ['1h']").await;
    let subscribers = [
        (server.client(BOB).sep(), Receiver::start().await),
        (server.client(BOB), Receiver::start().await),
    ];
    for (client, receiver) in &subscribers {
        receiver.on_event(|_| Reply::status(500));
        client.subscribe(receiver, json!({})).await.result();
    }
    server.comment(["e1"]).await;
    let gap = subscribers[0].1.envelope("gap").await;
    assert_eq!(
        gap.json,
        json!({ "type": "gap", "cursor": cursor_now(&subscribers[0].0).await })
    );
    assert!(
        gap.header("webhook-id").starts_with("msg_gap_")
            && gap.is_signed_with(crate::support::SECRET)
    );
    server.sentinel().await;
    assert!(subscribers[1].1.envelopes("gap").is_empty());
    for (client, receiver) in &subscribers {
        for truncated in [true, false] {
            assert_eq!(
                client.subscribe(receiver, json!({})).await.result()["truncated"],
                truncated
            );
        }
    }
}

/// Every cursor handed out is checked against the events that its holder had accepted by then.
#[tokio::test(flavor = "multi_thread")]
async fn resuming_from_any_cursor_misses_nothing() {
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let retry = format!("delivery.retry = {:?}", vec!["30ms"; 200]);
        let (mut server, receiver) = (Server::start(&retry).await, Receiver::start().await);
        // The events accepted so far, and each cursor with those that were accepted before it came.
        let history = Arc::new(Mutex::new((BTreeSet::new(), Vec::new())));
        let (seen, mut luck) = (history.clone(), random.fork());
        receiver.on_event(move |request| {
            let (accepted, cursors) = &mut *seen.lock();
            cursors.push((request.json["cursor"].clone(), accepted.clone()));
            let fails = luck.u8(..3) == 0;
            accepted.extend((!fails).then(|| request.event_id().to_owned()));
            Reply::status(if fails { 500 } else { 200 })
        });
        let note = |answer: Answer| {
            let ((accepted, cursors), grant) = (&mut *history.lock(), answer.result());
            assert_eq!(grant["truncated"], false, "seed {seed}");
            cursors.push((grant["cursor"].clone(), accepted.clone()));
        };
        note(server.client(BOB).subscribe(&receiver, json!({})).await);
        let mut published = BTreeSet::new();
        for step in 0..40 {
            let (client, action) = (server.client(BOB), random.u8(..10));
            if action == 0 {
                client.unsubscribe(&receiver, json!({})).await.result();
            }
            let batch: Vec<_> = (0..random.usize(..4))
                .map(|number| format!("{step}-{number}"))
                .collect();
            server.comment(&batch).await;
            published.extend(batch);
            match action {
                0..=3 => {
                    let cursor = history.lock().1.last().unwrap().0.clone();
                    note(
                        client
                            .subscribe(&receiver, json!({ "cursor": cursor }))
                            .await,
                    );
                }
                4 => server.crash_and_restart().await,
                _ => {}
            }
        }
        eventually(&format!("every event, with seed {seed}"), async || {
            (history.lock().0 == published).then_some(())
        })
        .await;
        let cursors = history.lock().1.clone();
        for (cursor, accepted) in cursors {
            let poll = server
                .client(BOB)
                .poll(json!({ "cursor": cursor, "maxEvents": 1000 }))
                .await
                .result();
            let replayed = ids(&poll).into_iter().map(str::to_owned).collect();
            assert!(
                poll["truncated"] == false && &accepted | &replayed == published,
                "seed {seed}"
            );
        }
    }
}
