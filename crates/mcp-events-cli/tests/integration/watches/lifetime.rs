//! When the work for a watch starts and stops, whose it is, and what is kept.

use serde_json::{Value, json};

use super::clock::DUE;
use super::{PAGE, SOURCES, Site, asking, heard, stored};
use crate::support::{ALICE, BOB, Database, Receiver, Server, eventually};

/// Waits for a time in which one page is fetched several times and another not at all.
async fn until_left_alone(site: &Site, path: &str, still_watched: &str) {
    eventually("the fetches to stop", async || {
        let before = site.fetches(path);
        site.fetched(still_watched).await;
        site.fetched(still_watched).await;
        (site.fetches(path) == before).then_some(())
    })
    .await;
}

async fn with_another_watch(site: &Site, changes: &str) -> (Server, Receiver) {
    let (server, receiver) = (
        Server::start(&format!("{changes}\n{}", site.config())).await,
        Receiver::start().await,
    );
    let other = asking(PAGE, json!({ "url": site.put("/other", "Hello") }));
    server
        .client(BOB)
        .subscribe(&receiver, other)
        .await
        .result();
    (server, receiver)
}

#[tokio::test]
async fn the_work_stops_when_the_last_has_left_and_one_who_comes_back_misses_no_change() {
    let site = Site::start().await;
    let (mut server, receiver) = with_another_watch(&site, "").await;
    let mut asked = asking(PAGE, json!({ "url": site.put("/", "One") }));
    server
        .client(ALICE)
        .subscribe(&receiver, asked.clone())
        .await
        .result();
    let mut stream = server.client(ALICE).sep().stream(asked.clone()).await;
    stream.expect("active").await;
    server
        .client(ALICE)
        .unsubscribe(&receiver, asked.clone())
        .await
        .result();
    site.put("/", "Two");
    let event = stream.expect("event").await;
    assert_eq!(event["data"]["text"], "Two");
    drop(stream);
    until_left_alone(&site, "/", "/other").await;

    site.put("/", "Three");
    server.crash_and_restart().await;
    asked["cursor"] = event["cursor"].clone();
    server
        .client(ALICE)
        .subscribe(&receiver, asked)
        .await
        .result();
    assert_eq!(heard(&receiver, 1).await[0]["diff"], "- Two\n+ Three");
}

#[tokio::test]
async fn the_work_stops_when_a_pollers_lease_or_a_subscription_ends() {
    let site = Site::start().await;
    let (server, receiver) = with_another_watch(&site, "").await;
    let (client, mut asked) = (
        server.client(ALICE),
        asking(PAGE, json!({ "url": site.put("/", "One") })),
    );
    asked["cursor"] = client.poll(asked.clone()).await.result()["cursor"].take();
    site.change("/", "Two").await;
    assert_eq!(
        client.poll(asked.clone()).await.result()["events"][0]["data"]["text"],
        "Two"
    );
    server
        .sql("UPDATE holds SET until = 1 WHERE until IS NOT NULL")
        .await;
    until_left_alone(&site, "/", "/other").await;

    let mut brief = asking(PAGE, json!({ "url": site.put("/brief", "One") }));
    brief["ttlMs"] = 500.into();
    client.subscribe(&receiver, brief).await.result();
    until_left_alone(&site, "/brief", "/other").await;
    client.subscribe(&receiver, asked).await.result();
    site.fetched("/").await;
    server.revoke(json!({ "principal": "alice" })).await;
    until_left_alone(&site, "/", "/other").await;
}

#[tokio::test]
async fn what_was_seen_is_forgotten_after_retention_or_an_erasure() {
    let site = Site::start().await;
    let (server, receiver) = with_another_watch(&site, "retention = '1s'").await;
    let asked = asking(PAGE, json!({ "url": site.put("/", "One") }));
    server
        .client(ALICE)
        .subscribe(&receiver, asked.clone())
        .await
        .result();
    server
        .client(ALICE)
        .unsubscribe(&receiver, asked)
        .await
        .result();
    eventually("the watch to go", async || {
        (server.rows("watches").await == 1).then_some(())
    })
    .await;
    server.erase(json!({ "principal": "bob" })).await;
    assert_eq!(
        [server.rows("watches").await, server.rows("holds").await],
        [0, 0]
    );
}

#[tokio::test]
async fn a_principal_has_a_limit_which_watches_that_were_left_do_not_use_up() {
    let site = Site::start().await;
    let (server, receiver) =
        with_another_watch(&site, "limits.subscriptions_per_principal = 2").await;
    let feed = "<rss version='2.0'><channel><title>Blog</title></channel></rss>";
    let feeds = |paths: &[&str]| {
        asking(
            "web.feed.entry",
            json!({ "url": Vec::from_iter(paths.iter().map(|it| site.put(it, feed))) }),
        )
    };
    let client = server.client(ALICE);
    client
        .subscribe(&receiver, feeds(&["/1", "/2"]))
        .await
        .result();
    let refused = client.poll(feeds(&["/3"])).await.json["error"].take();
    assert_eq!(
        (&refused["data"]["limit"], &refused["data"]["max"]),
        (&json!("watches"), &json!(2)),
        "{refused}"
    );
    server.client(BOB).poll(feeds(&["/3"])).await.result();
    client
        .unsubscribe(&receiver, feeds(&["/1", "/2"]))
        .await
        .result();
    client.poll(feeds(&["/3"])).await.result();
}

#[tokio::test]
async fn one_name_in_two_tenants_is_two_subscribers() {
    let token = |tenant| {
        format!(
            "[[auth.tokens]]\ntoken = '{tenant}-token-0123456789'\nprincipal = 'sam'\ntenant = '{tenant}'\n"
        )
    };
    let sources = SOURCES.replace("access =", "tenant = false\naccess =");
    let server = Server::start(&format!(
        "events = []\n{}{}{sources}",
        token("north"),
        token("south")
    ))
    .await;
    let (asked, receiver) = (
        asking(DUE, json!({ "cron": "* * * * * *" })),
        Receiver::start().await,
    );
    server
        .client("north-token-0123456789")
        .subscribe(&receiver, asked)
        .await
        .result();
    let read = json!({ "name": DUE, "eventId": receiver.attempts(1).await[0].event_id() });
    for (tenant, is_refused) in [("north", false), ("south", true)] {
        let answer = server
            .client(&format!("{tenant}-token-0123456789"))
            .tool("get_event", read.clone())
            .await;
        assert_eq!(answer["isError"] == true, is_refused, "{answer}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_share_the_watches_and_one_takes_over_the_others() {
    let (site, receiver, database) = (
        Site::start().await,
        Receiver::start().await,
        Database::required(),
    );
    let start = async || Server::start_on(Some(database.clone()), &site.config()).await;
    let mut nodes = [start().await, start().await];
    for note in 0..64 {
        let asked = asking(
            DUE,
            json!({ "cron": "* * * * * *", "note": note.to_string() }),
        );
        nodes[0]
            .client(ALICE)
            .subscribe(&receiver, asked)
            .await
            .result();
    }
    for node in &nodes {
        let made = async || node.metric("published_total").await;
        let before = made().await;
        eventually("each node to make events", async || {
            (made().await > before).then_some(())
        })
        .await;
    }
    nodes[0]
        .client(ALICE)
        .subscribe(
            &receiver,
            asking(PAGE, json!({ "url": site.put("/", "One") })),
        )
        .await
        .result();
    site.change("/", "Two").await;
    for (gone, text) in [(0, "Three"), (1, "Four")] {
        nodes[gone].stop().await;
        site.change("/", text).await;
        nodes[gone].launch().await;
    }
    assert_eq!(
        stored(&nodes[0], PAGE, "text").await,
        ["Two", "Three", "Four"].map(Value::from)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_move_to_postgresql_keeps_the_watches_and_what_they_have_seen() {
    let (site, receiver, database) = (
        Site::start().await,
        Receiver::start().await,
        Database::required(),
    );
    let mut server = Server::start_on(None, &site.config()).await;
    server
        .client(ALICE)
        .subscribe(
            &receiver,
            asking(PAGE, json!({ "url": site.put("/", "One") })),
        )
        .await
        .result();
    server.stop().await;
    let moved = server.run(&["migrate", "--to", &database.url], b"").await;
    assert_eq!(moved.code, Some(0), "{moved:?}");
    site.put("/", "Two");
    server.configure(&format!(
        "store = '{}'\nsecret_key = {{ file = 'events.db.key' }}",
        database.url
    ));
    server.launch().await;
    assert_eq!(heard(&receiver, 1).await[0]["diff"], "- One\n+ Two");
}
