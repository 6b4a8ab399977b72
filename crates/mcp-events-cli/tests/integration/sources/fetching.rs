//! A poll as an HTTP client: compression, charsets, pages and rate limits. Also what counts when the reading changes.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::response::IntoResponse;
use flate2::write::GzEncoder;
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::polls::{made_by, poll_error, polled, put, source, started};
use super::{all_events, causes};
use crate::kit::serve;
use crate::support::{Server, eventually, outlast};

type Page = (u16, HeaderMap, Vec<u8>);

/// A web server whose pages a test sets, by path and query. It answers 304 to any conditional request.
#[derive(Clone, Default)]
pub(super) struct Web {
    pub(super) origin: String,
    pages: Arc<Mutex<HashMap<String, Page>>>,
    pub(super) requests: Arc<Mutex<Vec<(String, HeaderMap)>>>,
}

impl Web {
    pub(super) async fn start() -> Self {
        let web = Self::default();
        let shared = web.clone();
        let answer = async move |uri: Uri, asked: HeaderMap| {
            let page = shared.pages.lock().get(&uri.to_string()).cloned();
            let (status, headers, body) = page.unwrap_or((404, HeaderMap::new(), Vec::new()));
            let is_conditional =
                asked.contains_key("if-none-match") || asked.contains_key("if-modified-since");
            shared.requests.lock().push((uri.to_string(), asked));
            let status = if is_conditional { 304 } else { status };
            (StatusCode::from_u16(status).unwrap(), headers, body).into_response()
        };
        let origin = serve(Router::new().fallback(answer)).await;
        Self { origin, ..web }
    }

    pub(super) fn set(
        &self,
        path: &str,
        status: u16,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        self.pages.lock().insert(
            path.into(),
            (status, headers.collect(), body.as_ref().into()),
        );
    }

    fn source(&self, top: &str, poll: &str) -> String {
        source(
            "poll",
            &format!(
                "{top}\npoll = {{ url = '{}/a', every = '20ms'{poll} }}",
                self.origin
            ),
        )
    }

    async fn polled_by(&self, top: &str, poll: &str) -> Server {
        let server = Server::start(&self.source(top, poll)).await;
        polled(&server).await;
        server
    }
}

async fn bodies(server: &Server) -> Value {
    polled(server).await;
    all_events(server)
        .await
        .into_iter()
        .map(|it| it.1["body"].clone())
        .collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_change_is_seen_through_compression_and_any_charset() {
    let web = Web::start().await;
    let headers = [
        ("content-type", "text/csv; charset=windows-1251"),
        ("content-encoding", "gzip"),
    ];
    web.set("/a", 200, &headers, gzip(b"door;\xee\xf2\xea\xf0\xfb\xf2"));
    let server = web.polled_by("", "").await;
    web.set("/a", 200, &headers, gzip(b"door;\xe7\xe0\xea\xf0\xfb\xf2"));
    assert_eq!(bodies(&server).await, json!(["door;закрыт"]));
    for (coding, body, cause) in [
        ("gzip", gzip(&vec![b' '; 17 << 20]), "over 16 MiB"),
        (
            "gzip",
            gzip(b"door")[..15].to_vec(),
            "cannot be decompressed",
        ),
        ("br", b"door".to_vec(), "Content-Encoding br"),
    ] {
        web.set("/a", 200, &[("content-encoding", coding)], body);
        assert_eq!(bodies(&server).await, json!(["door;закрыт"]));
        assert!(poll_error(&server).await.contains(cause), "{cause}");
    }

    let server = started(
        "poll = { command = ['sh', '-c', 'printf \"$(cat answer)\"'], every = '20ms' }",
        r"a\351",
    )
    .await;
    assert_eq!(made_by(&server, r"a\350").await, json!([["changed", "aè"]]));
}

#[tokio::test]
async fn a_list_is_read_to_its_last_page_or_says_why_not() {
    let web = Web::start().await;
    let set = |path: &str, next: &str, items: Value| {
        let link = format!(r#"</a>; rel="first", <{next}>; rel="next""#);
        web.set(
            path,
            200,
            &[("link", &link), ("etag", "\"same\"")],
            items.to_string(),
        );
    };
    set("/a", "?p=2,x", json!([1, 2]));
    set("/a?p=2,x", "/b", json!([3, 4]));
    set("/b", "/a", json!([5]));
    let mut server = web.polled_by("items = ''", ", pages = 2").await;
    assert!(
        causes(&server)
            .await
            .contains("more pages than poll.pages = 2")
    );
    // A page that could not be read before is a baseline.
    server.reload(&web.source("items = ''", "")).await;
    assert_eq!(bodies(&server).await, json!([]));

    set("/a", "?p=2,x", json!([2, 3]));
    set("/b", "/a", json!([4, 5, 6]));
    assert_eq!(bodies(&server).await, json!([6]));
    web.set("/b", 500, &[], "");
    polled(&server).await;
    assert!(
        poll_error(&server)
            .await
            .contains("at page 3, the URL answered 500")
    );

    let elsewhere = Web::start().await;
    set("/b", &elsewhere.origin, json!([5, 6]));
    assert_eq!(bodies(&server).await, json!([6]));
    assert!(causes(&server).await.contains("which is not followed"));
    assert!(elsewhere.requests.lock().is_empty());
}

#[tokio::test]
async fn a_server_that_wants_rest_is_left_alone() {
    let reset = (jiff::Timestamp::now().as_second() + 600).to_string();
    let used_up = [
        ("x-ratelimit-remaining", "0"),
        ("x-ratelimit-reset", reset.as_str()),
    ];
    let check = async |(status, headers, most): (u16, &[(&str, &str)], usize)| {
        let web = Web::start().await;
        web.set("/a", status, headers, "");
        let server = Server::start(&web.source("", "")).await;
        server.logged("a poll failed").await;
        outlast(1000).await;
        let count = web.requests.lock().len();
        assert!(count <= most, "{status} was asked {count} times");
    };
    futures_util::future::join_all(
        [(403, &used_up[..], 1), (429, &[], 10), (410, &[], 10)].map(check),
    )
    .await;
}

#[tokio::test]
async fn a_second_write_in_the_second_of_last_modified_is_seen() {
    let (web, now) = (
        Web::start().await,
        httpdate::fmt_http_date(SystemTime::now()),
    );
    let headers = [("last-modified", now.as_str()), ("date", &now)];
    web.set("/a", 200, &headers, "one");
    let server = web.polled_by("", "").await;
    web.set("/a", 200, &headers, "two");
    assert_eq!(bodies(&server).await, json!(["two"]));
}

#[tokio::test]
async fn no_output_is_an_empty_list_and_ids_count_across_an_edit_of_ignore() {
    let list = |ignore: &str| {
        format!(
            "items = ''\npoll = {{ command = ['cat', 'answer'], every = '20ms', ignore = [{ignore}] }}"
        )
    };
    let mut server = started(&list(""), "").await;
    let first = json!({ "id": 1, "age": 1 });
    assert_eq!(
        made_by(&server, json!([first])).await,
        json!([["added", first]])
    );
    server.stop().await;
    put(
        &server.directory().join("answer"),
        r#"[{"id":1,"age":2},{"id":2}]"#,
    );
    server.configure(&source("poll", &list("'/age'")));
    server.launch().await;
    assert_eq!(bodies(&server).await, json!([first, { "id": 2 }]));
}

#[tokio::test]
async fn entries_that_share_an_id_are_told_apart_and_links_are_relative_to_the_feed() {
    let web = Web::start().await;
    let publish = |titles: &[&str]| {
        let items = titles.iter().map(|it| {
            format!("<item><guid>same</guid><title>{it}</title><link>{it}.html</link></item>")
        });
        let feed = format!("<rss><channel>{}</channel></rss>", String::from_iter(items));
        web.set("/blog/feed?key=k", 200, &[], feed);
    };
    publish(&["one"]);
    let server = Server::start(&source(
        "feed",
        &format!(
            "poll = {{ url = '{}/blog/feed?key=k', every = '20ms' }}",
            web.origin
        ),
    ))
    .await;
    for titles in [&["one"][..], &["two", "one"], &["three", "two"], &["three"]] {
        publish(titles);
        polled(&server).await;
    }
    let urls = Value::from_iter(
        all_events(&server)
            .await
            .into_iter()
            .map(|it| it.1["url"].clone()),
    );
    assert_eq!(
        urls,
        json!(["two", "three"].map(|it| format!("{}/blog/{it}.html", web.origin)))
    );
}

#[tokio::test]
async fn what_the_last_release_could_not_read_wakes_nobody_and_what_is_new_does() {
    let web = Web::start().await;
    let publish = |items: &str| {
        web.set(
            "/feed",
            200,
            &[],
            format!("<rss><channel>{items}</channel></rss>"),
        )
    };
    let (first, second) = (
        "<item><guid>same</guid><title>1</title></item>",
        "<item><guid>same</guid><title>2</title></item>",
    );
    let undated = "<item><link>https://e.test/1</link></item>";
    publish(&format!("{first}{undated}"));
    web.set("/a", 200, &[], "[1]");
    let feed = source(
        "feed",
        &format!("poll = {{ url = '{}/feed', every = '20ms' }}", web.origin),
    );
    let mut server = Server::start(&format!(
        "{}\n{}",
        web.source("items = ''", ""),
        feed.replace("'it'", "'news'")
    ))
    .await;
    eventually("both baselines", async || {
        (server.log().matches("took the baseline").count() == 2).then_some(())
    })
    .await;
    server.stop().await;
    // That release saw only the first page, the first entry of each id, and only some forms of a date.
    server.sql(r#"UPDATE polls SET note = replace(replace(note, '"pages"', '"a"'), '"id_fingerprint"', '"b"')"#).await;

    let dated = undated.replace("</link>", "</link><pubDate>2026-10-01</pubDate>");
    publish(&format!(
        "<item><guid>new</guid></item>{second}{first}{dated}"
    ));
    web.set("/a", 200, &[("link", "</b>; rel=next")], "[0,1]");
    web.set("/b", 200, &[], "[2]");
    server.launch().await;
    eventually("both events", async || {
        (all_events(&server).await.len() >= 2).then_some(())
    })
    .await;
    polled(&server).await;
    let mut ids = Vec::from_iter(
        all_events(&server)
            .await
            .into_iter()
            .map(|it| it.1["id"].to_string()),
    );
    ids.sort();
    assert_eq!(ids, [r#""0""#, r#""new""#]);
}
