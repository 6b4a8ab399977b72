//! Entry points for `cargo fuzz`, which cannot reach private parsers. This module is compiled only for fuzzing.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue};
use mcp_events_server::config::Outline;
use mcp_events_sources::{Source, changes};
use mcp_events_util::mask::Mask;
use serde_json::Value;

const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

/// Runs the named parser on the bytes. A name that is not matched here is passed to the library's entry point.
pub fn parse(parser: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match parser {
        "config" => config(&text),
        "feed" | "poll" => answer(parser, bytes),
        "objects" => crate::commands::fuzzing::objects(bytes),
        "reply" => reply(&text),
        "schema" => schema(&text),
        "time" => time(&text),
        "webhook" => request(bytes),
        _ => mcp_events::fuzzing::parse(parser, bytes),
    }
}

fn config(text: &str) {
    let Ok(outline) = Outline::of_text("mcp-events.toml".as_ref(), text) else {
        return;
    };
    for source in &outline.sources {
        source.examples();
    }
}

/// Checks that listing the same poll answer twice finds no changes.
fn answer(name: &str, bytes: &[u8]) {
    static SOURCES: LazyLock<Vec<Source>> = LazyLock::new(|| {
        let polls = [
            "name = 'feed'\nprovider = 'feed'\npoll.url = 'https://example.com/feed'",
            "name = 'poll_whole'\nprovider = 'poll'\npoll.command = ['ls']",
            "name = 'poll_lines'\nprovider = 'poll'\npoll = { command = ['ls'], lines = true }",
            "name = 'poll_items'\nprovider = 'poll'\nitems = '/a/0'\nid = '/id'\npoll = { command = ['ls'], ignore = ['/b/c'] }",
        ];
        sources(polls.map(String::from))
    });
    for source in SOURCES.iter().filter(|it| it.name.starts_with(name)) {
        let Some(poll_config) = source.poll_config() else {
            unreachable!("each is polled");
        };
        let pages = [changes::Page {
            text: String::from_utf8_lossy(bytes).into_owned(),
            url: "https://example.com/feed".parse().ok(),
        }];
        let list = || changes::list(source, poll_config, &pages, &Mask::new([], []));
        let (Ok(first), Ok(again)) = (list(), list()) else {
            continue;
        };
        let seen = first.entries.iter().map(|it| (it.key, it.hash)).collect();
        assert!(changes::compare(source, &again, &seen).is_empty());
        for entry in &first.entries {
            drop(entry.events(source, "added"));
        }
    }
}

/// Runs the parsers that read what a child or an upstream sends.
fn reply(text: &str) {
    mcp_events_server::fuzz_reply(text);
    if let Ok(value) = text.parse::<Value>() {
        assert_eq!(mcp_events_util::json::parse(text).ok(), Some(value));
    } else {
        drop(mcp_events_util::json::parse(text));
    }
    let shown = Mask::new(["swordfish".into()], []).clean(text);
    assert!(!shown.contains("swordfish"));
}

fn schema(text: &str) {
    let Ok(schema) = text.parse::<Value>() else {
        return;
    };
    let event_type = mcp_events::EventType::new("t", mcp_events::Access::Authenticated)
        .input_schema(schema.clone())
        .payload_schema(schema.clone())
        .digest(true);
    drop(mcp_events::Catalog::new([event_type]));
    // The test kit makes samples from a stranger's schema, which no catalog has checked.
    mcp_events_util::sample::realistic(&schema);
}

fn time(text: &str) {
    crate::commands::fuzzing::period(text);
    if let Some(time) = mcp_events::to_rfc3339(text) {
        assert_eq!(mcp_events::to_rfc3339(&time), Some(time));
    }
}

/// Reads the bytes as lines of headers, an empty line, and a body. Gives that request to a source of each provider.
fn request(bytes: &[u8]) {
    static SOURCES: LazyLock<Vec<Source>> = LazyLock::new(|| {
        let providers = "github gitlab slack stripe linear sentry pagerduty alertmanager standard-webhooks token";
        let source = |(index, provider)| {
            format!("name = 's{index}'\nprovider = '{provider}'\nsecret = '{SECRET}'")
        };
        sources(providers.split(' ').enumerate().map(source))
    });
    let end = bytes.windows(2).position(|pair| pair == b"\n\n");
    let (head, body) = bytes.split_at(end.map_or(0, |end| end + 2));
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
        Some((HeaderName::from_bytes(name).ok()?, value))
    };
    let headers: HeaderMap = head.split(|&it| it == b'\n').filter_map(header).collect();
    for source in SOURCES.iter() {
        mcp_events_sources::fuzz_request(source, &headers, body);
    }
}

fn sources(tables: impl IntoIterator<Item = String>) -> Vec<Source> {
    let table = |keys| format!("[[sources]]\naccess = 'authenticated'\n{keys}\n");
    let text: String = tables.into_iter().map(table).collect();
    match Outline::of_text("mcp-events.toml".as_ref(), &text) {
        Ok(outline) => outline.sources,
        Err(failure) => panic!("{failure}"),
    }
}
