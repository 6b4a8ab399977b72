//! `watch` against servers that answer in ways that ours does not.

use std::fs;

use serde_json::{Value, json};

use super::{Home, RECORD, once};
use crate::kit::serve;

#[tokio::test]
async fn a_poller_goes_on_at_once_from_a_truncated_page_and_takes_a_page_with_no_cursor() {
    let answer = async |axum::Json(request): axum::Json<Value>| {
        let result = match (
            request["method"].as_str(),
            request["params"]["cursor"].as_str(),
        ) {
            (Some("events/list"), _) => {
                json!({ "events": [{ "name": "odd", "delivery": ["poll"] }] })
            }
            (_, Some("stale")) => {
                json!({ "events": [], "truncated": true, "cursor": "fresh", "hasMore": true, "nextPollMs": 600_000 })
            }
            (_, Some("fresh")) => {
                json!({ "events": [{ "eventId": "a", "name": "odd", "data": {} }], "nextPollMs": 600_000 })
            }
            _ => json!({}),
        };
        axum::Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
    };
    let url = serve(axum::Router::new().fallback(answer)).await;
    let home = Home::start("").await;
    let _watcher = home.spawn(&[
        "watch", &url, "odd", "--cursor", "stale", "--state", "state", "--exec", RECORD,
    ]);
    assert_eq!(home.runs_up_to("a").await, json!([["a"]]));
}

#[tokio::test]
async fn another_servers_odd_pages_and_early_cursor_lose_nothing() {
    let answer = async |axum::Json(request): axum::Json<Value>| {
        let event = |id: &str| json!({ "eventId": id, "name": "odd", "data": {}, "cursor": id });
        let result = match request["method"].as_str().unwrap() {
            "events/list" => json!({ "events": [{ "name": "odd", "delivery": ["push", "poll"] }] }),
            "events/poll" if request["params"]["maxEvents"].is_null() => {
                json!({ "events": [], "padding": "x".repeat(17 << 20) })
            }
            "events/poll" => json!({ "events": [event("a"), null, event("b")], "cursor": "b" }),
            "events/stream" => {
                let frames = [
                    ("active", json!({ "cursor": "head" })),
                    ("event", event("a")),
                ];
                let frames = frames.map(|(kind, params)| format!("data: {}\n\n", json!({ "method": format!("notifications/events/{kind}"), "params": params })));
                return ([("content-type", "text/event-stream")], frames.concat());
            }
            _ => json!({}),
        };
        (
            [("content-type", "application/json")],
            json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string(),
        )
    };
    let (home, url) = (
        Home::start("").await,
        serve(axum::Router::new().fallback(answer)).await,
    );
    let flags = [
        "watch", &url, "odd", "--cursor", "start", "--state", "state", "--exec",
    ];
    let mut failing = home.spawn(&[&flags[..], &["false"]].concat());
    failing.said("its events wait").await;
    failing.child.kill().await.unwrap();
    assert!(
        fs::read_to_string(home.path("state"))
            .unwrap()
            .contains("start")
    );
    let _watcher = home.spawn(&[&flags[..], &[RECORD, "--mode", "poll"]].concat());
    assert_eq!(home.runs_up_to("b").await, json!([["a", "b"]]));
}

#[tokio::test]
async fn another_server_gets_every_digit_of_the_arguments_and_cannot_be_asked_for_a_time() {
    // Its cursor is the text of the request.
    let answer = async |body: String| {
        let request: Value = body.parse().unwrap();
        let result = match request["method"].as_str().unwrap() {
            "events/list" => json!({ "events": [{ "name": "odd", "delivery": ["poll"] }] }),
            _ => json!({ "events": [], "cursor": body }),
        };
        axum::Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
    };
    let (home, url) = (
        Home::start("").await,
        serve(axum::Router::new().fallback(answer)).await,
    );
    for (index, number) in [
        "9007199254740993",
        "123456789012345678901234567890",
        "123456789012345678901234567891",
    ]
    .into_iter()
    .enumerate()
    {
        let finished = once(
            &home,
            &[
                &url,
                &format!(r#"odd={{"id":{number}}}"#),
                "--state",
                "state",
            ],
        )
        .await;
        assert!(
            fs::read_to_string(home.path("state"))
                .unwrap()
                .contains(number)
        );
        assert_eq!(finished.stderr.contains("other arguments"), index > 0);
    }
    let place = fs::read(home.path("state")).unwrap();
    let refused = home
        .server
        .run(
            &["watch", &url, "odd", "--state", "state", "--since", "1h"],
            b"",
        )
        .await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("no way to start from a time"),
        "{refused:?}"
    );
    assert_eq!(fs::read(home.path("state")).unwrap(), place);
}
