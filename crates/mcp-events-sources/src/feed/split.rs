//! Splits a feed into one small document for each entry, and repairs the slips that the parser would stumble over.
//!
//! The parser builds all of a document at once, and at a fault it drops entries and goes on. Given one entry at a time,
//! it needs little memory, and an entry that it drops is noticed.

use mcp_events_util::json::{Members, check_density};
use quick_xml::Reader;
use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::changes::MAX_ITEMS;
use crate::place::scalar;

const MAX_DEPTH: usize = 64;
/// The most bytes in the tags around the entries, which are parsed again for each.
const MAX_OPENING: usize = 8 << 10;
/// The deepest that an entry can be: inside `<rss>` and `<channel>`.
const MAX_ENTRY_DEPTH: usize = 2;

/// A feed in parts. `opening`, an entry and `closing` make a feed of that one entry.
#[derive(Default)]
pub(super) struct Parts {
    /// The feed without its entries.
    pub(super) head: String,
    pub(super) opening: String,
    pub(super) entries: Vec<String>,
    pub(super) closing: String,
}

pub(super) fn split(text: &str) -> Result<Parts, String> {
    let text = text.trim_start();
    if text.starts_with('{') {
        split_json(text)
    } else {
        split_xml(text)
    }
}

fn no_feed(cause: impl std::fmt::Display) -> String {
    format!("the answer is no RSS, Atom or JSON Feed ({cause})")
}

fn too_many() -> String {
    format!("the feed has more than {MAX_ITEMS} entries")
}

fn split_json(text: &str) -> Result<Parts, String> {
    #[derive(Deserialize)]
    struct Feed<'a> {
        title: Option<String>,
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    check_density(text).map_err(no_feed)?;
    let feed: Feed<'_> = serde_json::from_str(text).map_err(no_feed)?;
    if feed.items.len() > MAX_ITEMS {
        return Err(too_many());
    }
    let start = r#"{"version":"https://jsonfeed.org/version/1.1""#;
    Ok(Parts {
        head: format!(
            r#"{start},"title":{},"items":[]}}"#,
            Value::from(feed.title)
        ),
        opening: format!(r#"{start},"items":["#),
        entries: feed.items.iter().map(|it| with_text_id(it)).collect(),
        closing: "]}".into(),
    })
}

/// JSON Feed asks readers to accept a number as an id, which the parser does not.
fn with_text_id(item: &RawValue) -> String {
    let mut members = Members::parse(item.get()).unwrap_or_default();
    if let Some(id) = members.raw("id").and_then(scalar) {
        members.set("id", &id);
    }
    members.line()
}

fn split_xml(text: &str) -> Result<Parts, String> {
    let text = text.replace("< ", "&lt; ");
    let mut reader = Reader::from_str(&text);
    let config = reader.config_mut();
    // The parser takes `<title/>` for an opening tag. Ends are checked below, since HTML in a text has tags without one.
    config.expand_empty_elements = true;
    config.check_end_names = false;
    config.allow_unmatched_ends = true;
    config.allow_dangling_amp = true;

    let mut parts = Parts::default();
    // The name and the opening tag of each open element.
    let mut open = Vec::<(String, String)>::new();
    // The entry that is being read, and its depth.
    let mut entry: Option<(String, usize)> = None;
    let mut is_in_text = false;
    // The parser knows Atom's elements only without a prefix.
    let mut prefix = None;
    let plain_name = |name: &str, prefix: Option<&str>| {
        name.strip_prefix(prefix.unwrap_or_default())
            .unwrap_or(name)
            .to_owned()
    };
    loop {
        let piece = match reader.read_event().map_err(no_feed)? {
            // Markup that should have been escaped is made part of the text.
            Event::Start(start) if is_in_text => escape(format!("<{}>", &*start)).into_owned(),
            Event::Start(start) => {
                if open.is_empty() {
                    prefix = start
                        .name()
                        .as_ref()
                        .strip_suffix(":feed")
                        .map(|it| format!("{it}:"));
                }
                let name = plain_name(start.name().as_ref(), prefix.as_deref());
                let (tag, is_entry) = (
                    opening_tag(&name, &start),
                    name == "item" || name == "entry",
                );
                match open.len() {
                    0 if !matches!(start.local_name().as_ref(), "rss" | "RDF" | "feed") => {
                        return Err(no_feed(format_args!("it begins with <{name:.64}>")));
                    }
                    MAX_DEPTH => {
                        return Err(format!("the feed is nested more than {MAX_DEPTH} deep"));
                    }
                    ..=MAX_ENTRY_DEPTH if is_entry && entry.is_none() => {
                        parts.begin_entry(&open)?;
                        entry = Some((String::new(), open.len()));
                    }
                    _ => {}
                }
                is_in_text = holds_text(&name, &start);
                open.push((name, tag.clone()));
                tag
            }
            Event::End(end) => {
                let name = plain_name(end.name().as_ref(), prefix.as_deref());
                let due = open.last().map_or("", |it| &it.0);
                let tag = format!("</{name}>");
                if name == due {
                    is_in_text = false;
                    open.pop();
                    tag
                } else if is_in_text {
                    escape(tag).into_owned()
                } else {
                    return Err(no_feed(format_args!(
                        "it has {tag:.64} where </{due:.64}> belongs"
                    )));
                }
            }
            Event::Eof if open.is_empty() => return Err(no_feed("it has no element")),
            Event::Eof => return Err("the feed is cut short".into()),
            _ if open.is_empty() => continue,
            Event::Text(text) => text.replace('&', "&amp;"),
            Event::GeneralRef(name) => format!("&{};", &*name),
            Event::CData(text) => escape(&*text).into_owned(),
            _ => continue,
        };
        *entry.as_mut().map_or(&mut parts.head, |it| &mut it.0) += &piece;
        parts
            .entries
            .extend(entry.take_if(|it| it.1 == open.len()).map(|it| it.0));
        // Whatever a web server adds after the feed is ignored.
        if open.is_empty() {
            return Ok(parts);
        }
    }
}

impl Parts {
    fn begin_entry(&mut self, open: &[(String, String)]) -> Result<(), String> {
        if self.entries.is_empty() {
            self.opening = open.iter().map(|it| it.1.as_str()).collect();
            self.closing = open.iter().rev().map(|it| format!("</{}>", it.0)).collect();
            // RSS 0.90 and 1.0 have their items beside the channel, and some RSS 2.0 feeds do too.
            if self.closing == "</rss>" {
                self.opening += "<channel>";
                self.closing.insert_str(0, "</channel>");
            }
        }
        if self.opening.len() > MAX_OPENING {
            return Err(format!(
                "the feed's opening tags are over {MAX_OPENING} bytes"
            ));
        }
        if self.entries.len() == MAX_ITEMS {
            return Err(too_many());
        }
        Ok(())
    }
}

/// Returns an opening tag in which a bare `&` is escaped. RSS loses its version, of which the parser knows only some.
fn opening_tag(name: &str, start: &BytesStart<'_>) -> String {
    let mut tag = format!("<{name}");
    for attribute in start.html_attributes().with_checks(false).flatten() {
        let (key, value) = (attribute.key.as_ref(), &*attribute.value);
        if (name, key) != ("rss", "version") {
            tag += &format!(
                r#" {key}="{}""#,
                escape(unescape(value).unwrap_or(value.into()))
            );
        }
    }
    tag + ">"
}

/// Whether an element holds text or escaped HTML, and no elements. Atom's XHTML is the exception.
fn holds_text(name: &str, start: &BytesStart<'_>) -> bool {
    let kind = start.try_get_attribute("type").ok().flatten();
    matches!(
        name,
        "title" | "description" | "summary" | "content" | "content:encoded"
    ) && kind.is_none_or(|kind| !kind.value.contains("xhtml"))
}
