//! `feed.entry`, and a digest at a time of day.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Site, asking, heard, refusal, stored};
use crate::support::{ALICE, Receiver, Server};

const ENTRY: &str = "web.feed.entry";

fn rss(titles: &[&str]) -> String {
    let items = titles
        .iter()
        .map(|it| format!("<item><guid>{it}</guid><title>{it}</title></item>"));
    format!(
        "<rss version='2.0'><channel><title>Blog</title>{}</channel></rss>",
        String::from_iter(items)
    )
}

#[tokio::test]
async fn new_entries_of_several_feeds_pass_a_filter_and_a_feeds_failure_passes_it_too() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let server = Server::start(&site.config()).await;
    let urls = [
        site.put("/a", &rss(&["Old release"])),
        site.put("/b", &rss(&[])),
    ];
    let asked = asking(ENTRY, json!({ "url": urls, "title_contains": "release" }));
    server
        .client(ALICE)
        .subscribe(&receiver, asked)
        .await
        .result();
    site.change("/a", &rss(&["A release", "A rant", "Old release"]))
        .await;
    site.change("/b", &rss(&["B release"])).await;
    // An entry that leaves and comes back is not new.
    site.change("/b", &rss(&[])).await;
    site.change("/b", &rss(&["B release"])).await;
    assert_eq!(
        stored(&server, ENTRY, "title").await,
        ["A rant", "A release", "B release"]
    );

    site.put("/a", "<html>For sale</html>");
    let events = heard(&receiver, 3).await;
    assert_eq!(
        Value::from_iter(events.iter().map(|it| it["title"].clone())),
        json!(["A release", "B release", null])
    );
    assert_eq!(events[2]["url"], urls[0]);
    assert!(events[2]["error"].as_str().unwrap().contains("no feed"));
}

#[tokio::test]
async fn one_dead_feed_refuses_the_list_and_is_named() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let server = Server::start(&site.config()).await;
    let asked = asking(
        ENTRY,
        json!({ "url": [site.put("/a", &rss(&[])), site.url("/dead")] }),
    );
    let message = refusal(&server.client(ALICE), &receiver, asked).await;
    assert!(
        message.contains("/dead cannot be watched: it answered 404"),
        "{message}"
    );
    assert_eq!(server.rows("watches").await, 0);
}

#[tokio::test]
async fn one_digest_covers_the_feeds_and_closes_at_its_time_of_day_across_a_crash() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let mut server = Server::start(&site.config()).await;
    let urls = ["/a", "/b"].map(|path| site.put(path, &rss(&[])));
    let asked = |daily_at: &str| {
        asking(
            "web.feed.entry.digest",
            json!({ "url": urls, "daily_at": daily_at }),
        )
    };
    for wrong in ["8am Europe/Paris", "08:00", "08:00 Paris", "24:30 UTC"] {
        let message = refusal(&server.client(ALICE), &receiver, asked(wrong)).await;
        assert!(message.contains("08:00 Europe/Paris"), "{message}");
    }
    let at = Timestamp::from_second(Timestamp::now().as_second()).unwrap()
        + SignedDuration::from_secs(10);
    let daily_at = at
        .in_tz("Asia/Kathmandu")
        .unwrap()
        .strftime("%H:%M:%S Asia/Kathmandu")
        .to_string();
    server
        .client(ALICE)
        .subscribe(&receiver, asked(&daily_at))
        .await
        .result();
    site.change("/a", &rss(&["One"])).await;
    server.crash_and_restart().await;
    site.change("/b", &rss(&["Two"])).await;
    assert_eq!(heard(&receiver, 1).await[0]["count"], 2);
    assert!(Timestamp::now() >= at);
}
