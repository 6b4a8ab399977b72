//! RSS, Atom and JSON Feed.

use serde_json::{Value, json};

use super::all_events;
use super::meaning::selected;
use super::polls::{poll_error, polled, site, source};
use crate::support::Server;

fn rss(items: &[&str]) -> String {
    let items = items
        .iter()
        .fold(String::new(), |all, item| all + "<item>" + item + "</item>");
    format!(r#"<rss version="2.0"><channel><title>News</title>{items}</channel></rss>"#)
}

/// The data of the events that the last of these answers makes, after the others.
async fn after(answers: &[&[u8]]) -> (Server, Vec<Value>) {
    let (origin, site) = site(std::str::from_utf8(answers[0]).unwrap()).await;
    let server = Server::start(&source(
        "feed",
        &format!("poll = {{ url = '{origin}/page', every = '20ms' }}"),
    ))
    .await;
    polled(&server).await;
    for answer in &answers[1..] {
        site.lock().body = answer.to_vec();
        polled(&server).await;
    }
    let events = all_events(&server).await;
    assert!(events.iter().all(|(name, _)| name == "it.entry.added"));
    (server, events.into_iter().map(|(_, data)| data).collect())
}

#[tokio::test]
async fn each_format_gives_the_same_fields() {
    let old = rss(&[]);
    let item = "<guid>1</guid><title>Café</title><link>https://example.com/1</link><category>API</category>\
        <pubDate>Thu, 01 Oct 2026 08:00:00 -0400</pubDate><description><![CDATA[<p>Is <b>down</b></p>]]></description>";
    let declared = format!(
        "<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?>\r\n{}",
        rss(&[item])
    );
    let latin = Vec::from_iter(declared.chars().map(|c| c as u8));
    let atom = "\u{feff}\n<feed xmlns='http://www.w3.org/2005/Atom'><title>News</title><entry><id>1</id><title>Café</title>\
        <link rel='replies' href='https://example.com/c'/><link href='https://example.com/1'/><category term='API'/>\
        <updated>2026-10-01T12:00:00Z</updated><content type='html'>&lt;p&gt;Is &lt;b&gt;down&lt;/b&gt;</content></entry></feed>";
    let entry = json!({ "id": 1, "title": "Café", "url": "https://example.com/1", "tags": ["API"], "date_published": "2026-10-01T12:00:00Z", "content_html": "Is&nbsp;<b>down</b>" });
    let json_feed =
        json!({ "version": "https://jsonfeed.org/version/1.1", "title": "News", "items": [entry] })
            .to_string();
    for answer in [&latin, atom.as_bytes(), json_feed.as_bytes()] {
        let (server, events) = after(&[old.as_bytes(), answer]).await;
        let expected = json!({
            "id": "1", "feed": "News", "title": "Café", "url": "https://example.com/1", "authors": [], "categories": ["API"],
            "text": "Café\nIs down", "truncated": false,
        });
        assert_eq!(events, [expected], "{}", poll_error(&server).await);
        assert_eq!(
            server.items("events").await[0]["timestamp"],
            "2026-10-01T12:00:00Z"
        );
    }
}

#[tokio::test]
async fn an_edit_an_error_page_and_an_entry_that_comes_back_wake_nobody() {
    let (first, bare) = (
        "<title>One</title><link>https://example.com/1</link>",
        "<description>No title or link</description>",
    );
    let edited = first.replace("One", "One, mended");
    let answers = [
        rss(&[first, bare]),
        rss(&[&edited, bare]),
        "<html>Down for a while</html>".into(),
        rss(&[]),
        rss(&["<guid>3</guid>", "<guid>2</guid>", first, bare]),
    ];
    let (_, events) = after(&Vec::from_iter(answers.iter().map(|it| it.as_bytes()))).await;
    assert_eq!(
        Value::from_iter(events.iter().map(|it| it["id"].clone())),
        json!(["2", "3"])
    );
}

#[tokio::test]
async fn a_filter_finds_words_as_a_reader_sees_them() {
    let html = "<![CDATA[A <em>Security</em>\n advisory for R&amp;D, 1 < 2. <a href='https://example.com/outage'>More</a><script>outage</script>]]>";
    let item = format!("<guid>1</guid><title>Release</title><description>{html}</description>");
    let (server, _) = after(&[rss(&[]).as_bytes(), rss(&[&item]).as_bytes()]).await;
    for (arguments, count) in [
        (json!({ "text_contains": "security advisory" }), 1),
        (json!({ "text_contains": ["nothing", "r&d, 1 < 2"] }), 1),
        (json!({ "text_contains": "release" }), 1),
        (json!({ "text_contains": "outage" }), 0),
        (json!({ "title_contains": "security" }), 0),
    ] {
        assert_eq!(
            selected(&server, "entry.added", arguments.clone())
                .await
                .len(),
            count,
            "{arguments}"
        );
    }
}
