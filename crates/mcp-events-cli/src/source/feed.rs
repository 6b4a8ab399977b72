//! RSS, Atom and JSON Feed, as one form of JSON.

use feed_rs::model::{Entry, Text};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

/// Tags that can stand inside a word. Any other parts two words.
const INLINE: [&str; 13] = [
    "a", "abbr", "b", "code", "em", "i", "mark", "s", "small", "span", "strong", "sub", "sup",
];

/// A list of the feed's entries.
pub(super) fn entries(bytes: &[u8], url: &Url) -> Result<Box<RawValue>, String> {
    // Relative links start from it. The rest of the URL may be a secret, which subscribers must not get.
    let base = url.origin().ascii_serialization();
    // The library would make up a new id at each reading, or one that an edit of the title changes.
    let parser = feed_rs::parser::Builder::new()
        .base_uri(Some(base))
        .id_generator(|_, _, _| String::new());
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mended = with_ids_as_text(bytes);
    let feed = parser
        .build()
        .parse(mended.as_deref().unwrap_or(bytes.trim_ascii_start()));
    let feed =
        feed.map_err(|error| format!("the answer is no RSS, Atom or JSON Feed ({error})"))?;
    let title = feed.title.as_ref().map(words);
    let entries = Vec::from_iter(feed.entries.iter().map(|it| entry(it, title.as_deref())));
    to_raw_value(&entries).map_err(|error| error.to_string())
}

/// JSON Feed asks readers to take a number for an id, and the library does not.
fn with_ids_as_text(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut feed: Value = serde_json::from_slice(bytes).ok()?;
    for item in feed.get_mut("items")?.as_array_mut()? {
        if item["id"].is_number() {
            item["id"] = item["id"].to_string().into();
        }
    }
    serde_json::to_vec(&feed).ok()
}

fn entry(entry: &Entry, feed: Option<&str>) -> Value {
    // RSS does not say whether a title is HTML. Entities in one are common, and a `<` is more often code than a tag.
    let title = entry
        .title
        .as_ref()
        .map(|it| html_escape::decode_html_entities(&words(it)).into_owned());
    let summary = entry
        .summary
        .as_ref()
        .or(entry.media.first().and_then(|it| it.description.as_ref()));
    let content = entry
        .content
        .as_ref()
        .and_then(|it| Some(plain(it.body.as_ref()?, it.content_type.as_str())));
    let summary = summary
        .map(words)
        .filter(|summary| !content.as_ref().is_some_and(|it| it.contains(summary)));
    let parts = Vec::from_iter(
        [title.clone(), summary, content]
            .into_iter()
            .flatten()
            .filter(|it| !it.is_empty()),
    );

    let is_page = |link: &&feed_rs::model::Link| {
        link.target.is_none() && link.rel.as_ref().is_none_or(|rel| rel == "alternate")
    };
    let url = entry
        .links
        .iter()
        .find(is_page)
        .or(entry.links.first())
        .map(|link| &link.href);
    let published = entry
        .published
        .or(entry.updated)
        .map(|time| time.to_rfc3339());
    let id = match (entry.id.trim(), url) {
        // Some feeds give every entry the same link.
        ("", Some(url)) => format!(
            "{url} {}",
            entry
                .published
                .map(|time| time.to_rfc3339())
                .unwrap_or_default()
        ),
        ("", None) => format!(
            "{} {:.200}",
            published.as_deref().unwrap_or_default(),
            parts.first().map_or("", |it| it)
        ),
        (id, _) => id.to_owned(),
    };
    let authors = entry
        .authors
        .iter()
        .filter_map(|it| it.name.as_ref().or(it.email.as_ref()));
    json!({
        "id": id.trim(),
        "feed": feed,
        "title": title,
        "url": url,
        "published": published,
        "authors": Vec::from_iter(authors),
        "categories": Vec::from_iter(entry.categories.iter().map(|it| &it.term)),
        "text": parts.join("\n"),
    })
}

fn words(text: &Text) -> String {
    plain(&text.content, text.content_type.as_str())
}

/// As a reader sees it, so that a filter finds a phrase across a tag or a line, and nothing in a link's address.
fn plain(text: &str, content_type: &str) -> String {
    let text = if content_type.contains("html") {
        html_escape::decode_html_entities(&without_tags(text)).into_owned()
    } else {
        text.to_owned()
    };
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn without_tags(html: &str) -> String {
    let mut pieces = html.split('<');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    let mut is_code = false;
    for piece in pieces {
        let is_tag =
            piece.starts_with(|first: char| first.is_ascii_alphabetic() || "/!?".contains(first));
        let Some((tag, after)) = piece.split_once('>').filter(|_| is_tag) else {
            if !is_code {
                text.extend(["<", piece]);
            }
            continue;
        };
        let name = tag
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase();
        match name.as_str() {
            "script" | "style" => is_code = true,
            "/script" | "/style" => is_code = false,
            _ => {}
        }
        if !INLINE.contains(&name.trim_matches('/')) {
            text.push(' ');
        }
        if !is_code {
            text.push_str(after);
        }
    }
    text
}
