//! `POST /v1/events`, and `mcp-events publish`.

use serde_json::{Value, json};

use crate::delivery::subscribed;
use crate::support::{ADMIN, ALICE, PUBLISHER, Server};

#[tokio::test]
async fn a_bad_event_gets_a_problem_document_and_holds_up_nothing() {
    let (server, receiver) = subscribed("").await;
    let comment = |rest: &str| format!(r#"{{"name":"comment.created",{rest}}}"#);
    let nested = |depth| {
        comment(&format!(
            r#""data":{{"doc":{}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        ))
    };
    for (body, status, cause) in [
        ("{".to_owned(), 400, "EOF"),
        ("7".to_owned(), 400, "object"),
        (comment(r#""dta":{}"#), 400, "dta"),
        (comment(r#""data":{"doc":1},"eventId":5"#), 400, "eventId"),
        (
            comment(r#""data":{"doc":1},"timestamp":"2026-10-01T12:05:00""#),
            400,
            "RFC 3339",
        ),
        (comment(r#""data":{"doc":"\ud800"}"#), 400, "in data"),
        (nested(64), 400, "nested more than 64"),
        (nested(50_000), 400, "recursion"),
        (
            comment(&format!(
                r#""data":{{"doc":1}},"record":"{}""#,
                "x".repeat(4 << 20)
            )),
            413,
            "record",
        ),
        (comment(r#""data":{"doc":1,"text":5}"#), 422, "/text"),
        (comment(r#""data":[]"#), 422, "object"),
        (
            r#"{"name":"nothing","data":{}}"#.to_owned(),
            422,
            "comment.created",
        ),
        (
            r#"{"name":"mail.received","data":{}}"#.to_owned(),
            422,
            "audience",
        ),
    ] {
        let answer = server.admin("/v1/events", PUBLISHER, body).await;
        assert!(
            answer.status == status && answer.json["detail"].as_str().unwrap().contains(cause),
            "{cause}: {answer:?}"
        );
        assert!(
            answer.headers["content-type"] == "application/problem+json"
                && answer.json["status"] == status
        );
    }
    server
        .publish(json!({ "name": "comment.created", "eventId": "nul", "data": { "doc": "\0" } }))
        .await;
    server.comment(["normal"]).await;
    receiver.attempts(2).await;
    assert_eq!(receiver.ids(), ["normal", "nul"]);
}

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all() {
    let (server, receiver) = subscribed("").await;
    let good =
        |id: &str| json!({ "name": "comment.created", "eventId": id, "data": { "doc": "d1" } });
    for (bad, status) in [
        (json!({ "name": "comment.created", "data": {} }), 422),
        (json!({ "name": 1 }), 400),
    ] {
        let refusal = server
            .admin("/v1/events", PUBLISHER, json!([good("a"), bad]).to_string())
            .await;
        assert_eq!(
            (refusal.status, &refusal.json["index"]),
            (status, &json!(1))
        );
    }
    assert_eq!(
        server
            .admin(
                "/v1/events",
                PUBLISHER,
                json!(vec![good("a"); 1001]).to_string()
            )
            .await
            .status,
        413
    );
    let answer = |id, duplicate| json!({ "eventId": id, "duplicate": duplicate });
    let published = server
        .publish(json!([good("b"), good("a"), good("b")]))
        .await;
    assert_eq!(
        published,
        json!([answer("b", false), answer("a", false), answer("b", true)])
    );
    receiver.attempts(2).await;
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["a", "b"]);
}

#[tokio::test]
async fn one_id_published_many_times_at_once_is_one_event() {
    let (server, receiver) = subscribed("").await;
    let event = json!({ "name": "comment.created", "eventId": "e1", "data": { "doc": "d1" } });
    let answers =
        futures_util::future::join_all((0..16).map(|_| server.publish(event.clone()))).await;
    assert_eq!(
        answers
            .iter()
            .filter(|answer| answer["duplicate"] == false)
            .count(),
        1
    );
    let other_type = json!({ "name": "task.created", "eventId": "e1", "data": {} });
    assert_eq!(server.publish(other_type).await["duplicate"], false);
    receiver.event("e1").await;
    server.caught_up().await;
    assert_eq!(receiver.ids(), ["e1"]);
}

#[tokio::test]
async fn an_id_that_is_unsafe_in_a_header_is_replaced_by_a_stable_one() {
    let (server, receiver) = subscribed("").await;
    let publish = async |id: &str| {
        server
            .publish(json!({ "name": "comment.created", "eventId": id, "data": { "doc": 1 } }))
            .await
    };
    for id in [
        "订单-1",
        "1712345678.000200",
        "a\r\nx-injected: 1",
        &"x".repeat(129),
    ] {
        let (first, again) = (publish(id).await, publish(id).await);
        assert_eq!(
            (&first["duplicate"], &again["duplicate"], &first["eventId"]),
            (&json!(false), &json!(true), &again["eventId"])
        );
        let safe = first["eventId"].as_str().unwrap();
        assert!(
            safe.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        );
        assert_eq!(receiver.event(safe).await.header("webhook-id"), safe);
    }
    assert_ne!(
        publish("").await["eventId"],
        publish("").await["eventId"],
        "an empty id is no id"
    );
}

#[tokio::test]
async fn the_publish_token_can_only_publish_and_a_subscribers_token_nothing() {
    let server = Server::start("").await;
    let (event, revocation) = (
        r#"{"name":"task.created","data":{}}"#,
        r#"{"principal":"alice"}"#,
    );
    for (token, publishing, revoking) in
        [(ADMIN, 202, 200), (PUBLISHER, 202, 403), (ALICE, 401, 401)]
    {
        assert_eq!(
            server.admin("/v1/events", token, event).await.status,
            publishing
        );
        assert_eq!(
            server
                .admin("/v1/revocations", token, revocation)
                .await
                .status,
            revoking
        );
    }
    assert_eq!(
        server.get(format!("{}/v1/events", server.url)).await.status,
        404,
        "the public listener has no admin API"
    );
}

#[tokio::test]
async fn the_command_publishes_the_good_lines_of_a_messy_file_and_names_the_bad() {
    let (server, receiver) = subscribed("").await;
    let long = format!("{{\"doc\":\"{}\"}}", "x".repeat(300_000));
    let lines = format!(
        "\u{feff}{{\"doc\":1}}\r\n\r\nnot json\r\n{{\"text\":\"no doc\"}}\n{long}\n{{\"doc\":2.50}}"
    );
    let finished = server
        .run(&["publish", "comment.created", "--json"], lines.as_bytes())
        .await;
    assert_eq!(
        (finished.code, finished.stdout.lines().count()),
        (Some(1), 2),
        "{finished:?}"
    );
    for problem in [
        "line 3: it is not JSON",
        "line 4: data does not fit",
        "line 5: it is over 262144 bytes",
    ] {
        assert!(finished.stderr.contains(problem), "{finished:?}");
    }
    let last: Value = finished.stdout.lines().last().unwrap().parse().unwrap();
    assert!(
        receiver
            .event(last["eventId"].as_str().unwrap())
            .await
            .text
            .contains(r#"{"doc":2.50}"#)
    );

    for (arguments, code) in [
        (["comment.created", "{\"doc\":1}"], 0),
        (["nothing", "{}"], 1),
        (["comment.created", "{"], 2),
    ] {
        assert_eq!(
            server
                .run(&["publish", arguments[0], arguments[1]], b"")
                .await
                .code,
            Some(code)
        );
    }
}

#[tokio::test]
async fn the_command_takes_what_jq_and_curl_print_and_says_when_there_was_nothing() {
    let (server, receiver) = subscribed("").await;
    let object = json!({ "doc": 1, "text": "x".repeat(1000) });
    let (indented, array) = (
        format!("{object:#}\n{object:#}\n"),
        json!(vec![&object; 300]).to_string(),
    );
    for (input, count) in [(indented.as_str(), 2), (&array, 300), ("\n", 0), ("[]", 0)] {
        let finished = server
            .run(&["publish", "comment.created"], input.as_bytes())
            .await;
        assert_eq!(
            (finished.code, finished.stdout.lines().count()),
            (Some(0), count),
            "{}",
            finished.stderr
        );
        assert_eq!(
            finished.stderr.contains("nothing was published"),
            count == 0
        );
    }
    assert!(
        receiver
            .attempts(302)
            .await
            .iter()
            .all(|it| it.json["data"] == object)
    );
}

#[tokio::test]
async fn a_timestamp_as_a_database_prints_it_is_delivered_as_rfc_3339() {
    let (server, receiver) = subscribed("").await;
    let event = json!({ "name": "comment.created", "eventId": "e1", "timestamp": "2026-12-01 10:00:00+00", "data": { "doc": 1 } });
    server.publish(event).await;
    assert_eq!(
        receiver.event("e1").await.json["timestamp"],
        "2026-12-01T10:00:00Z"
    );
}
