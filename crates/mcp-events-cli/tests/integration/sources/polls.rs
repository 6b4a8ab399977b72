//! Sources that poll a command or a URL. Those that ask the upstream are in `stdio` and the interop suites.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{all_events, causes, examples_in};
use crate::kit::serve;
use crate::support::{Database, Server, ended, eventually, file_with, outlast};

const LIST: &str = "items = '/rows'\nid = '/key'\npoll = { command = ['cat', 'answer'], every = '20ms', ignore = ['/seen', '/tags/*/at'] }";

pub(crate) fn source(provider: &str, rest: &str) -> String {
    format!("[[sources]]\nname = 'it'\nprovider = '{provider}'\naccess = 'authenticated'\n{rest}")
}

pub(crate) fn put(path: &Path, text: &str) {
    fs::write(path.with_extension("new"), text).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

pub(super) async fn started(rest: &str, answer: &str) -> Server {
    let mut server = Server::prepare(&source("poll", rest));
    put(&server.directory().join("answer"), answer);
    server.launch().await;
    server.logged("took the baseline").await;
    server
}

async fn poll_count(server: &Server) -> f64 {
    let text = server
        .get(format!("{}/metrics", server.admin_url))
        .await
        .text;
    let counts = text
        .lines()
        .filter(|line| line.starts_with("mcp_events_source_polls_total"));
    counts
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// Waits for a poll that began after now to end.
pub(crate) async fn polled(server: &Server) {
    let before = poll_count(server).await;
    eventually("two polls", async || {
        (poll_count(server).await >= before + 2.0).then_some(())
    })
    .await;
}

/// The type, less the source's name, and the body of each event that this answer makes.
pub(super) async fn made_by(server: &Server, answer: impl ToString) -> Value {
    let before = all_events(server).await.len();
    put(&server.directory().join("answer"), &answer.to_string());
    polled(server).await;
    let events = all_events(server).await.into_iter().skip(before);
    events
        .map(|(name, data)| json!([name[3..], data["body"]]))
        .collect()
}

pub(crate) async fn poll_error(server: &Server) -> String {
    server.items("sources").await[0]["pollError"]
        .as_str()
        .unwrap_or_default()
        .into()
}

#[tokio::test]
async fn only_a_real_change_is_an_event_and_each_one_is() {
    let server = started(
        LIST,
        r#"{"rows":[{"key":1,"n":{"a":1,"b":2},"seen":1,"tags":[{"at":1}]},{"key":"x"}]}"#,
    )
    .await;
    let reordered =
        r#"{"total":2, "rows":[{"key":"x"}, {"tags":[{"at":2}],"n":{"b":2,"a":1},"key":1}]}"#;
    assert_eq!(
        made_by(&server, format!("\u{feff}{reordered}\r\n")).await,
        json!([])
    );
    assert_eq!(all_events(&server).await, []);
    let (up, down, other) = (
        json!({ "key": 1, "n": "up" }),
        json!({ "key": 1, "n": "down" }),
        json!({ "key": "x" }),
    );
    for row in [&up, &down, &up, &down] {
        assert_eq!(
            made_by(&server, json!({ "rows": [row] })).await,
            json!([["changed", row]])
        );
    }
    assert_eq!(
        made_by(&server, json!({ "rows": [down, other] })).await,
        json!([["added", other]])
    );
    assert_eq!(made_by(&server, json!({ "rows": [] })).await, json!([]));
    assert_eq!(
        made_by(&server, json!({ "rows": [down] })).await,
        json!([["added", down]])
    );
}

#[tokio::test]
async fn every_digit_counts_and_no_spelling_does_and_an_odd_item_loses_no_other() {
    let server = started(
        LIST,
        r#"{"rows":[{"key":1,"n":100000000000000000001,"p":1.50,"t":"\u00e9"}]}"#,
    )
    .await;
    assert_eq!(
        made_by(
            &server,
            r#"{"rows":[{"key":1,"n":100000000000000000001,"p":1.5,"t":"é"}]}"#
        )
        .await,
        json!([])
    );
    let made = made_by(&server, r#"{"rows":[{"key":1,"n":100000000000000000002,"p":1.5,"t":"é"},{"key":2,"n":1e999},{"key":3,"t":"\ud83d"}]}"#).await;
    assert_eq!(
        json!([made[0][0], made[1], made[2]]),
        json!(["changed", ["added", { "key": 3, "t": "\u{fffd}" }], null])
    );
    assert!(causes(&server).await.contains("an item cannot be read"));
}

#[tokio::test]
async fn a_helper_that_a_command_leaves_running_does_not_fail_its_poll() {
    started(
        "poll = { command = ['sh', '-c', 'sleep 6 >/dev/null & echo 1'], timeout = '5s' }",
        "",
    )
    .await;
}

#[tokio::test]
async fn with_no_items_the_whole_answer_is_one_and_with_lines_each_line_is() {
    let whole = started(
        "poll = { command = ['cat', 'answer'], every = '20ms' }",
        "All is well\n",
    )
    .await;
    assert_eq!(
        made_by(&whole, "$(touch pwned)\n").await,
        json!([["changed", "$(touch pwned)"]])
    );
    assert_eq!(made_by(&whole, "[1]").await, json!([["changed", [1]]]));
    let lines = started(
        "poll = { command = ['cat', 'answer'], every = '20ms', lines = true }",
        "",
    )
    .await;
    assert_eq!(
        made_by(&lines, "a.txt\r\n\r\n{\"id\":1}\n").await,
        json!([["added", "a.txt"], ["added", { "id": 1 }]])
    );
    assert_eq!(
        made_by(&lines, "{\"id\":1,\"n\":2}\na.txt").await,
        json!([["changed", { "id": 1, "n": 2 }]])
    );
}

#[tokio::test]
async fn a_poll_that_fails_is_reported_and_is_no_empty_list() {
    let answer = json!({ "rows": [{ "key": 1 }] });
    let server = started(LIST, &answer.to_string()).await;
    for (bad, cause) in [
        ("", "no list"),
        ("{\"rows\":[", "no list"),
        ("{\"rows\":null}", "no list"),
        ("{\"rows\":[{}]}", "no id"),
        (&" ".repeat(17 << 20), "over 16 MiB"),
    ] {
        assert_eq!(made_by(&server, bad).await, json!([]));
        assert!(poll_error(&server).await.contains(cause), "{cause}");
    }
    fs::remove_file(server.directory().join("answer")).unwrap();
    polled(&server).await;
    assert!(
        poll_error(&server)
            .await
            .contains("cat ended with exit status: 1; it last said: cat: answer")
    );
    assert_eq!(server.metric(r#"source_poll_up{source="it"}"#).await, 0.0);

    assert_eq!(made_by(&server, &answer).await, json!([]));
    assert_eq!(
        (
            poll_error(&server).await.as_str(),
            server.metric(r#"source_poll_up{source="it"}"#).await
        ),
        ("", 1.0)
    );
    assert!(causes(&server).await.contains("a poll failed: cat ended"));
}

#[tokio::test]
async fn items_with_no_id_or_the_same_id_are_reported_once_and_lose_no_other() {
    let server = started(LIST, r#"{"rows":[]}"#).await;
    let rows = json!({ "rows": [{ "n": 1 }, { "key": null }, { "key": "a", "n": 1 }, { "key": "a", "n": 2 }, { "key": "b" }] });
    assert_eq!(
        made_by(&server, &rows).await,
        json!([["added", { "key": "a", "n": 1 }], ["added", { "key": "b" }]])
    );
    assert_eq!(made_by(&server, &rows).await, json!([]));
    let causes = causes(&server).await;
    assert!(
        causes.contains("2 items are left out, with no id") && causes.contains("the same id"),
        "{causes}"
    );
    assert_eq!(server.items("sources").await[0]["refused"], 2);
}

#[tokio::test]
async fn a_command_that_hangs_is_ended_with_its_children_and_polls_never_overlap() {
    let script = "if [ -e hang ]; then rm hang; sleep 600 & echo $! > pid; wait; fi; mkdir busy || touch overlapped; sleep 0.05; rmdir busy; cat answer";
    let poll =
        format!("poll = {{ command = ['sh', '-c', '{script}'], every = '10ms', timeout = '2s' }}");
    let mut server = started(&poll, "1").await;
    fs::write(server.directory().join("hang"), "").unwrap();
    server.logged("did not finish within 2s").await;
    ended(&server.directory().join("pid")).await;
    for _ in 0..3 {
        server.reload("").await;
    }
    assert_eq!(made_by(&server, 2).await, json!([["changed", 2]]));
    assert!(!server.directory().join("overlapped").exists());

    fs::remove_file(server.directory().join("pid")).unwrap();
    fs::write(server.directory().join("hang"), "").unwrap();
    file_with(&server.directory().join("pid"), "\n").await;
    server.kill().await;
    ended(&server.directory().join("pid")).await;
}

#[tokio::test]
async fn a_command_that_makes_its_own_process_group_ends_with_the_server() {
    let script = "if [ -e hang ]; then echo $$ > pid; exec sleep 600; fi; cat answer";
    let poll = format!(
        "poll = {{ command = ['timeout', '600', 'sh', '-c', '{script}'], every = '10ms' }}"
    );
    for name in ["INT", "KILL"] {
        let server = started(&poll, "1").await;
        fs::write(server.directory().join("hang"), "").unwrap();
        file_with(&server.directory().join("pid"), "\n").await;
        server.signal(name);
        ended(&server.directory().join("pid")).await;
    }
}

#[tokio::test]
async fn what_was_seen_outlives_retention_and_another_question_is_another_baseline() {
    let rows = |keys: &[u8]| json!({ "rows": Value::from_iter(keys.iter().map(|key| json!({ "key": key, "n": -i32::from(*key) }))) });
    let mut server = started(LIST, &rows(&[1]).to_string()).await;
    made_by(&server, rows(&[1, 2])).await;
    server.stop().await;
    server.configure("retention = '1s'");
    server.launch().await;
    eventually("retention", async || {
        (server.rows("events").await == 0).then_some(())
    })
    .await;
    server.crash().await;

    put(
        &server.directory().join("answer"),
        &rows(&[1, 2, 3]).to_string(),
    );
    server.configure("retention = '1h'");
    server.launch().await;
    polled(&server).await;
    let ids = async |server: &Server| {
        Value::from_iter(
            all_events(server)
                .await
                .into_iter()
                .map(|(_, data)| data["id"].clone()),
        )
    };
    assert_eq!(ids(&server).await, json!(["3"]));
    server
        .reload(&source("poll", &LIST.replace("'/key'", "'/n'")))
        .await;
    polled(&server).await;
    assert_eq!(
        (ids(&server).await, server.rows("seen").await),
        (json!(["3"]), 3)
    );
}

#[tokio::test]
async fn a_change_that_cannot_be_stored_is_not_counted_as_seen() {
    let server = started(LIST, r#"{"rows":[]}"#).await;
    server.fail_writes(true).await;
    assert_eq!(made_by(&server, r#"{"rows":[{"key":1}]}"#).await, json!([]));
    server.fail_writes(false).await;
    polled(&server).await;
    assert_eq!(all_events(&server).await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn through_50_kills_each_change_is_an_event_once() {
    let mut server = started(LIST, r#"{"rows":[]}"#).await;
    let (mut random, mut rows) = (fastrand::Rng::with_seed(18), Vec::new());
    for round in 0..50 {
        // Some rounds are more than one transaction.
        for _ in 0..if round % 25 == 3 { 600 } else { 5 } {
            rows.push(json!({ "key": rows.len() }));
        }
        put(
            &server.directory().join("answer"),
            &json!({ "rows": rows }).to_string(),
        );
        outlast(random.u64(..120)).await;
        server.crash_and_restart().await;
    }
    polled(&server).await;
    let (mut keys, mut after) = (Vec::new(), String::new());
    loop {
        let page = server
            .get(format!("{}/v1/events?limit=1000{after}", server.admin_url))
            .await
            .json;
        keys.extend(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["data"]["body"]["key"].as_u64().unwrap() as usize),
        );
        let Some(next) = page["next"].as_str() else {
            break;
        };
        after = format!("&after={next}");
    }
    keys.sort_unstable();
    assert_eq!(keys, Vec::from_iter(0..rows.len()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_node_polls_and_another_takes_over() {
    let (database, shared) = (Database::required(), tempfile::tempdir().unwrap());
    let answer = shared.path().join("answer");
    put(&answer, r#"{"rows":[{"key":1}]}"#);
    let config = source(
        "poll",
        &LIST.replace("'answer'", &format!("'{}'", answer.display())),
    );
    let mut first = Server::start_on(Some(database.clone()), &config).await;
    first.logged("took the baseline").await;
    let second = Server::start_on(Some(database), &config).await;
    let has_polled = async |node: &Server| {
        node.get(format!("{}/metrics", node.admin_url))
            .await
            .text
            .contains("source_poll_up{")
    };
    eventually("one node to poll", async || {
        (has_polled(&first).await != has_polled(&second).await).then_some(())
    })
    .await;
    put(&answer, r#"{"rows":[{"key":1},{"key":2}]}"#);
    eventually("the first change", async || {
        (all_events(&second).await.len() == 1).then_some(())
    })
    .await;

    first.kill().await;
    put(&answer, r#"{"rows":[{"key":1},{"key":2},{"key":3}]}"#);
    polled(&second).await;
    let ids = Value::from_iter(
        all_events(&second)
            .await
            .into_iter()
            .map(|(_, data)| data["id"].clone()),
    );
    assert_eq!(ids, json!(["2", "3"]));
}

/// What a site answers, and the headers of each request that it has had.
#[derive(Default)]
pub(super) struct Site {
    pub(super) body: Vec<u8>,
    refusal: Option<(StatusCode, &'static str)>,
    requests: Vec<(std::time::Instant, HeaderMap)>,
}

pub(super) async fn site(body: &str) -> (String, Arc<Mutex<Site>>) {
    let site = Arc::new(Mutex::new(Site {
        body: body.into(),
        ..Site::default()
    }));
    let shared = site.clone();
    let page = get(async move |headers: HeaderMap| {
        let mut site = shared.lock();
        site.requests
            .push((std::time::Instant::now(), headers.clone()));
        let etag = format!("\"{}\"", site.body.len());
        match site.refusal.take() {
            Some((status, wait)) => {
                (status, [("retry-after", wait)], "{\"rows\":[]}").into_response()
            }
            None if headers.get("if-none-match").is_some_and(|it| *it == etag) => {
                StatusCode::NOT_MODIFIED.into_response()
            }
            None => (
                [
                    ("etag", &*etag),
                    ("last-modified", "Thu, 01 Oct 2026 12:00:00 GMT"),
                ],
                site.body.clone(),
            )
                .into_response(),
        }
    });
    let router = Router::new()
        .route("/page", page)
        .route("/moved", get(async || Redirect::permanent("/page")));
    (serve(router).await, site)
}

#[tokio::test]
async fn a_url_is_asked_conditionally_and_not_before_its_retry_after() {
    let (origin, site) = site(r#"{"rows":[{"key":1}]}"#).await;
    let poll = format!(
        "poll = {{ url = '{origin}/moved?key=url-token-0123456789', every = '20ms', headers.X-Key = 'header-token-0123456789' }}"
    );
    let mut server = Server::start(&source(
        "poll",
        &format!("items = '/rows'\nid = '/key'\n{poll}"),
    ))
    .await;
    polled(&server).await;
    server.crash_and_restart().await;
    polled(&server).await;
    for (_, headers) in &site.lock().requests[1..] {
        assert_eq!(
            [
                &headers["if-none-match"],
                &headers["if-modified-since"],
                &headers["x-key"]
            ],
            [
                "\"20\"",
                "Thu, 01 Oct 2026 12:00:00 GMT",
                "header-token-0123456789"
            ]
        );
        assert!(headers.contains_key("user-agent") && !headers.contains_key("referer"));
    }

    site.lock().refusal = Some((StatusCode::NO_CONTENT, ""));
    server.logged("the URL answered 204").await;
    let asked = {
        let mut site = site.lock();
        site.refusal = Some((StatusCode::TOO_MANY_REQUESTS, "1"));
        site.body = r#"{"rows":[{"key":1},{"key":2}]}"#.into();
        site.requests.len()
    };
    server.logged("the URL answered 429").await;
    server.reload("").await;
    polled(&server).await;
    let times = Vec::from_iter(site.lock().requests[asked..].iter().map(|(at, _)| *at));
    assert!((times[1] - times[0]).as_millis() >= 1000);
    assert_eq!(all_events(&server).await.len(), 1);
    assert!(
        !json!(server.items("sources").await)
            .to_string()
            .contains("token-")
    );
}

#[tokio::test]
async fn a_retry_after_does_not_hold_back_the_url_that_a_reload_brings() {
    let (origin, site) = site("1").await;
    site.lock().refusal = Some((StatusCode::TOO_MANY_REQUESTS, "3600"));
    let polling = |query: &str| {
        source(
            "poll",
            &format!("poll = {{ url = '{origin}/page?{query}', every = '20ms' }}"),
        )
    };
    let mut server = Server::start(&polling("old")).await;
    server.logged("the URL answered 429").await;
    server.reload(&polling("new")).await;
    server.logged("polls work again").await;
}

#[tokio::test]
async fn the_log_tells_of_a_baseline_once_and_that_sources_reload() {
    let mut server = started(LIST, r#"{"rows":[]}"#).await;
    server.reload("").await;
    polled(&server).await;
    let log = server.log();
    assert_eq!(log.matches("changes count from now on").count(), 1);
    assert!(log.contains("reloaded the event types, sources and tokens"));
}

#[tokio::test]
async fn a_redirect_takes_no_header_to_another_origin() {
    let (elsewhere, site) = site("1").await;
    let origin = serve(
        Router::new().fallback(async move || Redirect::temporary(&format!("{elsewhere}/page"))),
    )
    .await;
    let server = Server::start(&source(
        "poll",
        &format!("poll = {{ url = '{origin}', headers.X-Key = 'secret' }}"),
    ))
    .await;
    server.logged("which is not followed").await;
    assert!(site.lock().requests.is_empty());
}

#[tokio::test]
async fn a_dry_run_shows_items_and_their_events_and_stores_nothing() {
    let mapping =
        "events = [{ name = 'opened', kind = 'added', fields.title = { from = '/title' } }]";
    let server = Server::prepare_on(None, &source("poll", &format!("{LIST}\n{mapping}")));
    put(
        &server.directory().join("answer"),
        r#"{"rows":[{"key":7,"title":"Crash\u001b[2J"},{"title":"No key"}]}"#,
    );
    let shown = server.run(&["source", "dry-run", "it"], b"").await;
    assert!(
        shown.stdout.contains("item \"7\": {")
            && shown
                .stdout
                .contains("if added: it.opened {\"title\":\"Crash"),
        "{shown:?}"
    );
    assert!(
        shown.stderr.contains("1 item is left out") && !shown.stdout.contains('\u{1b}'),
        "{shown:?}"
    );
    let line: Value = server
        .run(&["source", "dry-run", "it", "--json"], b"")
        .await
        .stdout
        .parse()
        .unwrap();
    assert_eq!(
        (&line["item"]["key"], &line["events"][0]["name"]),
        (&json!(7), &json!("it.opened"))
    );

    put(&server.directory().join("answer"), r#"{"data":[]}"#);
    let failed = server.run(&["source", "dry-run", "it"], b"").await;
    assert!(
        failed.code == Some(1) && failed.stderr.contains(r#"it begins {"data":[]}"#),
        "{failed:?}"
    );
    assert!(!server.directory().join("events.db").exists());
}

#[tokio::test]
async fn the_guides_recipes_are_short_and_load() {
    let recipes = examples_in("polling.md");
    assert_eq!(recipes.len(), 4);
    for recipe in recipes {
        assert!(recipe.lines().count() <= 10, "{recipe}");
        // `plan` reads a config whole, and neither looks for its programs nor asks anything.
        let server = Server::prepare_on(None, &recipe);
        let planned = server
            .run(&["plan", "--against", "mcp-events.toml"], b"")
            .await;
        assert_eq!(planned.code, Some(0), "{recipe}: {planned:?}");
    }
}
