//! The graders against things that are no MCP server, or that answer with hostile text.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::Html;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use super::{kit, named, reserve, serve, set};
use crate::support::{ALICE, Finished, SECRET};

async fn check(url: &str, flags: &[&str]) -> Finished {
    kit(&[
        &[
            "check",
            "server",
            url,
            "--token",
            ALICE,
            "--listen",
            "127.0.0.1:0",
        ],
        flags,
    ]
    .concat())
    .await
}

fn assert_one_line(finished: &Finished, cause: &str) {
    assert_eq!(
        (finished.code, finished.stdout.as_str()),
        (Some(1), ""),
        "{finished:?}"
    );
    assert!(
        finished.stderr.lines().count() == 1 && finished.stderr.contains(cause),
        "{finished:?}"
    );
}

/// Answers with `chunk` for ever, or stalls after it.
fn endless(kind: &'static str, chunk: &'static [u8], repeats: usize) -> Router {
    let chunks = move || {
        stream::repeat(Ok::<_, Infallible>(chunk))
            .take(repeats)
            .chain(stream::pending())
    };
    Router::new().fallback(async move || ([("content-type", kind)], Body::from_stream(chunks())))
}

#[tokio::test]
async fn whatever_is_no_mcp_server_gets_one_clear_line() {
    let cases = [
        (Router::new().fallback(StatusCode::UNAUTHORIZED), "401"),
        (
            Router::new().fallback(Html("<h1>Welcome</h1>")),
            "text/html",
        ),
        (
            endless("application/json", b"{", 1),
            "did not finish its reply",
        ),
        (
            endless("application/json", &[b' '; 1 << 16], usize::MAX),
            "the reply is over",
        ),
        (
            endless("text/event-stream", &[b'x'; 1 << 16], usize::MAX),
            "the reply is over",
        ),
    ];
    let run =
        async |(router, cause)| assert_one_line(&check(&serve(router).await, &[]).await, cause);
    futures_util::future::join_all(cases.map(run)).await;
}

#[tokio::test]
async fn a_receiver_that_refuses_every_valid_message_gets_one_clear_line() {
    for (status, advice) in [
        (
            StatusCode::UNAUTHORIZED,
            "401 Unauthorized to a valid event; check that --secret",
        ),
        (
            StatusCode::NOT_FOUND,
            "404 Not Found to a valid event; check the URL",
        ),
    ] {
        let url = serve(Router::new().fallback(status)).await;
        assert_one_line(
            &kit(&["check", "receiver", &url, "--secret", SECRET]).await,
            advice,
        );
    }
}

#[tokio::test]
async fn an_unreachable_address_gets_one_line_that_hides_a_link_token() {
    let (_reserved, closed) = reserve();
    let url = format!("http://{closed}/mcp/{ALICE}");
    let (server, receiver) = (
        check(&url, &[]).await,
        kit(&["check", "receiver", &url, "--secret", SECRET]).await,
    );
    assert_one_line(&server, "cannot be reached");
    assert_one_line(&receiver, "gave no answer");
    assert!(!server.stderr.contains(ALICE) && !receiver.stderr.contains(ALICE));
    assert_eq!(
        named(&check(&url, &["--json"]).await, "fail"),
        set("connection")
    );
}

#[tokio::test]
async fn a_servers_text_is_escaped_and_its_echo_of_our_secrets_is_masked() {
    let answer = async |Json(request): Json<Value>| {
        let hostile = "\u{1b}[2J\u{9b}\u{202e}</failure><x a=\"&\">\u{ffff}";
        Json(match request["method"].as_str().unwrap() {
            "server/discover" => json!({ "result": {} }),
            "events/list" => {
                json!({ "result": { "events": [{ "name": hostile, "delivery": ["webhook"] }] } })
            }
            _ => {
                json!({ "error": { "code": 1, "message": format!("{hostile} {ALICE} {}", &SECRET[6..]) } })
            }
        })
    };
    let directory = tempfile::tempdir().unwrap();
    let junit = directory.path().join("report.xml");
    let url = serve(Router::new().fallback(answer)).await;
    let finished = check(
        &url,
        &["--secret", SECRET, "--junit", junit.to_str().unwrap()],
    )
    .await;
    let xml = std::fs::read_to_string(junit).unwrap();

    for report in [&finished.stdout, &xml] {
        assert!(
            report.contains(r"\u001b[2J\u009b\u202e") && report.contains(" *** ***"),
            "{report}"
        );
        assert!(
            !report.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{ffff}']),
            "{report}"
        );
        assert!(
            !report.contains(ALICE) && !report.contains(&SECRET[6..]),
            "{report}"
        );
    }
    assert!(
        xml.contains("&lt;/failure&gt;&lt;x a=") && xml.contains(r#"failures="3""#),
        "{xml}"
    );
    assert_eq!(xml.matches("</failure>").count(), 3, "{xml}");
    assert_eq!(
        named(&check(&url, &["--json"]).await, "pass"),
        set(""),
        "refusing everything earns no pass"
    );
}

#[tokio::test]
async fn wrong_usage_is_exit_2_and_quotes_no_secret() {
    let (_reserved, closed) = reserve();
    let url = format!("http://{closed}");
    let cases = [
        ("ftp://host/hunter2", ["--dialect", "chatgpt"], "http://"),
        (&url, ["--secret", "hunter2"], "whsec_"),
        (&url, ["--callback-url", "hunter2"], "--callback-url"),
        (&url, ["--arguments", "[]"], "JSON object"),
        (&url, ["--wait", "0s"], "between"),
        (
            &url,
            ["--junit", "/no/such/directory/report.xml"],
            "cannot write",
        ),
    ];
    for (url, flags, cause) in cases {
        let Finished { code, stderr, .. } = check(url, &flags).await;
        assert!(
            code == Some(2) && stderr.contains(cause) && !stderr.contains("hunter2"),
            "{flags:?}: {stderr}"
        );
    }
}
