//! A batch of many megabytes is like any other.

use serde_json::{Value, json};

use crate::cursors::ids;
use crate::delivery::subscribed;
use crate::support::{ALICE, Database, Server};

/// Of 10 MB. Event `n` has `word-n` in its data, and the even ones have a record.
fn batch() -> Value {
    let event = |n: usize| {
        let data = json!({ "doc": format!("word-{n}.") });
        let mut event =
            json!({ "name": "comment.created", "eventId": format!("e{n}"), "data": data });
        if n.is_multiple_of(2) {
            event["record"] = json!([format!("record-{n}."), "x".repeat(2_000_000)]);
        }
        event
    };
    (0..10).map(event).collect()
}

async fn assert_reads_back(server: &Server) {
    for sent in &batch().as_array().unwrap()[..2] {
        let wanted = json!({ "name": sent["name"], "eventId": sent["eventId"] });
        let got = server.client(ALICE).tool("get_event", wanted).await;
        for member in ["data", "record"] {
            assert!(got["structuredContent"][member] == sent[member], "{member}");
        }
    }
}

#[tokio::test]
async fn it_is_delivered_found_and_read_back_between_small_ones() {
    let (mut server, receiver) = subscribed("").await;
    server.comment(["before"]).await;
    server.publish(batch()).await;
    server.comment(["after"]).await;
    assert_eq!(receiver.event("e9").await.json["data"]["doc"], "word-9.");
    receiver.event("after").await;

    server.crash_and_restart().await;
    assert_reads_back(&server).await;
    let found = server.items("events?contains=word-3.").await;
    assert_eq!(ids(&json!({ "events": found })), ["e3"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_moves_to_postgresql_whole() {
    let (database, mut server) = (Database::required(), Server::start_on(None, "").await);
    server.publish(batch()).await;
    server.stop().await;
    let moved = server.run(&["migrate", "--to", &database.url], b"").await;
    assert_eq!(moved.code, Some(0), "{moved:?}");
    server.configure(&format!(
        "store = '{}'\nsecret_key = {{ file = 'events.db.key' }}",
        database.url
    ));
    server.launch().await;
    assert_reads_back(&server).await;
}
