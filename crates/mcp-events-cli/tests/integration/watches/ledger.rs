//! A ledger of a page's changes, a feed's entries and a schedule's times, through kills.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::clock::DUE;
use super::{PAGE, Site, asking};
use crate::support::{ALICE, Receiver, Server, eventually, outlast};

const KILLS: usize = 50;

#[tokio::test]
async fn each_change_and_each_due_time_has_one_event_id_through_fifty_kills() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let mut server = Server::start(&site.config()).await;
    let feed = |last: usize| {
        let items = (0..=last)
            .rev()
            .map(|it| format!("<item><guid>{it}</guid><title>{it}</title></item>"));
        site.put(
            "/feed",
            &format!(
                "<rss version='2.0'><channel>{}</channel></rss>",
                String::from_iter(items)
            ),
        )
    };
    let mut asked = vec![
        asking(PAGE, json!({ "url": site.put("/", "0") })),
        asking("web.feed.entry", json!({ "url": feed(0) })),
        asking(DUE, json!({ "cron": "* * * * * *" })),
    ];
    let first = Timestamp::now() + SignedDuration::from_secs(5);
    let times = (0..KILLS).map(|it| (first + SignedDuration::from_millis(150 * it as i64), it));
    asked.extend(
        times
            .map(|(at, note)| asking(DUE, json!({ "at": at, "note": note.to_string() })))
            .collect::<Vec<_>>(),
    );
    let client = server.client(ALICE);
    for answer in
        futures_util::future::join_all(asked.into_iter().map(|it| client.subscribe(&receiver, it)))
            .await
    {
        answer.result();
    }

    // The event ids under which each thing has arrived.
    let ledger = || {
        let mut ledger = BTreeMap::<String, BTreeSet<String>>::new();
        for request in receiver
            .requests()
            .iter()
            .filter(|it| it.json["eventId"].is_string())
        {
            let data = &request.json["data"];
            let thing = match request.json["name"].as_str().unwrap() {
                PAGE => format!("page {}", data["text"]),
                DUE if data["note"].is_null() => format!("second {}", data["due_at"]),
                DUE => format!("alarm {}", data["note"]),
                _ => format!("entry {}", data["title"]),
            };
            ledger
                .entry(thing)
                .or_default()
                .insert(request.event_id().into());
        }
        ledger
    };
    for round in 1..=KILLS {
        let before = site.fetches("/");
        site.put("/", &round.to_string());
        feed(round);
        // The kill comes between the fetch and the end of the delivery, at a different moment each time.
        eventually("a fetch", async || {
            (site.fetches("/") > before).then_some(())
        })
        .await;
        outlast(round as u64 % 5 * 4).await;
        server.crash_and_restart().await;
        eventually("the change", async || {
            ledger()
                .contains_key(&format!("page \"{round}\""))
                .then_some(())
        })
        .await;
    }
    let count = |kind: &str| ledger().keys().filter(|it| it.starts_with(kind)).count();
    eventually("all of them", async || {
        (["page", "entry", "alarm"].map(count) == [KILLS; 3]).then_some(())
    })
    .await;
    assert!(count("second") > 5);
    assert_eq!(ledger().into_iter().find(|(_, ids)| ids.len() > 1), None);
}
