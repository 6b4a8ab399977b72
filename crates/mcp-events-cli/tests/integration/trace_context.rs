//! A publisher's `traceparent` reaches each callback. The interop suites check it with OpenTelemetry's own SDK.

use serde_json::{Value, json};

use crate::delivery::subscribed;
use crate::postgres;
use crate::support::{Answer, PUBLISHER, Receiver, Reply, http};

const OF_HEADER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const OF_FIELD: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";

async fn traceparent(receiver: &Receiver, id: &str) -> Option<String> {
    let request = receiver.event(id).await;
    assert!(!request.text.contains("traceparent"));
    request
        .headers
        .get("traceparent")
        .map(|it| it.to_str().unwrap().into())
}

#[tokio::test]
async fn a_field_comes_before_the_header_and_a_malformed_one_costs_no_event() {
    let (server, receiver) = subscribed("").await;
    for (id, headers, field, wanted) in [
        ("e1", &[OF_HEADER][..], Value::Null, Some(OF_HEADER)),
        ("e2", &[OF_HEADER], json!(OF_FIELD), Some(OF_FIELD)),
        ("e3", &[OF_HEADER], json!("00-bad"), Some(OF_HEADER)),
        ("e4", &["00-bad"], json!({ "trace": 7 }), None),
        (
            "e5",
            &[OF_HEADER, OF_FIELD],
            json!(format!("{OF_FIELD}\r\nx: y")),
            None,
        ),
    ] {
        let event = json!({ "name": "comment.created", "eventId": id, "data": { "doc": 1 }, "traceparent": field });
        let request = http()
            .post(format!("{}/v1/events", server.admin_url))
            .bearer_auth(PUBLISHER);
        let request = headers
            .iter()
            .fold(request, |request, it| request.header("traceparent", *it));
        let body = if id == "e1" { event } else { json!([event]) };
        assert_eq!(Answer::of(request.body(body.to_string())).await.status, 202);
        assert_eq!(traceparent(&receiver, id).await.as_deref(), wanted, "{id}");
    }
}

#[tokio::test]
async fn it_outlives_a_crash_shows_in_the_log_and_in_explain_and_goes_with_an_erasure() {
    let retries = format!("delivery.retry = {:?}", vec!["100ms"; 300]);
    let (mut server, receiver) = subscribed(&retries).await;
    receiver.on_event(|_| Reply::status(500));
    let event = json!({ "name": "comment.created", "eventId": "e1", "data": { "doc": 1 }, "traceparent": OF_FIELD });
    server.publish(event).await;
    assert!(server.logged("delivery failed").await.contains(OF_FIELD));
    server.crash().await;
    receiver.clear();
    server.launch().await;
    assert_eq!(
        traceparent(&receiver, "e1").await.as_deref(),
        Some(OF_FIELD)
    );
    assert!(
        server
            .run(&["explain", "e1"], b"")
            .await
            .stdout
            .contains(OF_FIELD)
    );

    server
        .erase(json!({ "name": "comment.created", "eventId": "e1" }))
        .await;
    assert!(server.traces(&[OF_FIELD]).await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_is_an_argument_in_sql() {
    let (database, _server, receiver) = postgres::subscribed().await;
    for (id, given, wanted) in [("e1", OF_FIELD, Some(OF_FIELD)), ("e2", "00-bad", None)] {
        let publish = format!(
            "SELECT publish('comment.created', jsonb_build_object('doc', 1), '{id}', traceparent => '{given}')"
        );
        database.execute(&publish).await;
        assert_eq!(traceparent(&receiver, id).await.as_deref(), wanted);
    }
}
