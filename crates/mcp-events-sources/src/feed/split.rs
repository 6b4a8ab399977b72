//! Splits a feed into one small document for each entry, and repairs the slips that the parser would stumble over.
//!
//! The parser builds all of a document at once, and at a fault it drops entries and goes on. Given one entry at a time,
//! it needs little memory, and an entry that it drops is noticed.

use mcp_events_util::json::{Members, check_density};
use quick_xml::Reader;
use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::changes::MAX_ITEMS;
use crate::place::scalar;

const MAX_DEPTH: usize = 64;
/// The most bytes of an entry that are not its title or its text. The parser needs up to 60 times as much for them.
const MAX_MARKUP: usize = 1 << 20;
/// The tags around the entries are parsed again for each. This is the most bytes that that may come to.
const MAX_REPEATED: usize = 64 << 20;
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
        version: String,
        title: Option<String>,
        #[serde(default)]
        authors: Value,
        #[serde(default)]
        author: Value,
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    check_density(text).map_err(no_feed)?;
    let feed: Feed<'_> = serde_json::from_str(text).map_err(no_feed)?;
    if !feed.version.contains("jsonfeed.org") {
        return Err(no_feed("its version is not JSON Feed's"));
    }
    if feed.items.len() > MAX_ITEMS {
        return Err(too_many());
    }
    let version = "https://jsonfeed.org/version/1.1";
    let authors = if feed.authors.is_array() {
        feed.authors
    } else {
        json!([feed.author])
    };
    Ok(Parts {
        head: json!({ "version": version, "title": feed.title, "authors": authors, "items": [] })
            .to_string(),
        opening: format!(r#"{{"version":"{version}","items":["#),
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
    let text = with_stray_brackets_escaped(text);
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
    let mut prefix = String::new();
    let plain_name =
        |name: &str, prefix: &str| name.strip_prefix(prefix).unwrap_or(name).to_owned();
    let (mut markup, mut has_items) = (0, false);
    loop {
        let piece = match reader.read_event().map_err(no_feed)? {
            // Markup that should have been escaped is made part of the text.
            Event::Start(start) if is_in_text => escape(format!("<{}>", &*start)).into_owned(),
            Event::Start(start) => {
                if open.is_empty() {
                    prefix = own_prefix(&start).unwrap_or_default();
                }
                let name = plain_name(start.name().as_ref(), &prefix);
                let (tag, is_entry) = (opening_tag(&name, &start), is_entry(&name));
                has_items |= self::is_entry(&start.local_name().as_ref().to_ascii_lowercase());
                match open.len() {
                    0 if !matches!(start.local_name().as_ref(), "rss" | "RDF" | "feed") => {
                        return Err(no_feed(format_args!("it begins with <{name:.64}>")));
                    }
                    MAX_DEPTH => {
                        return Err(format!("the feed is nested more than {MAX_DEPTH} deep"));
                    }
                    ..=MAX_ENTRY_DEPTH if is_entry && entry.is_none() => {
                        parts.begin_entry(&open)?;
                        markup = 0;
                        entry = Some((String::new(), open.len()));
                    }
                    _ => {}
                }
                is_in_text = holds_text(&name, &start);
                open.push((name, tag.clone()));
                tag
            }
            Event::End(end) => {
                let name = plain_name(end.name().as_ref(), &prefix);
                let due = open.last().map_or("", |it| &it.0);
                let tag = format!("</{name}>");
                if name == due {
                    is_in_text = false;
                    open.pop();
                    tag
                } else if is_in_text && !is_entry(&name) {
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
        markup += if is_in_text { 0 } else { piece.len() };
        if markup > MAX_MARKUP {
            return Err(format!(
                "a part of the feed has over {MAX_MARKUP} bytes beside its text"
            ));
        }
        *entry.as_mut().map_or(&mut parts.head, |it| &mut it.0) += &piece;
        parts
            .entries
            .extend(entry.take_if(|it| it.1 == open.len()).map(|it| it.0));
        // Whatever a web server adds after the feed is ignored.
        if open.is_empty() {
            break;
        }
    }
    if has_items && parts.entries.is_empty() {
        return Err("the feed has items, but none where RSS or Atom has them".into());
    }
    Ok(parts)
}

fn is_entry(name: &str) -> bool {
    name == "item" || name == "entry"
}

/// Returns the prefix, if any, that a root gives to its own format's elements. The parser knows those only without one.
fn own_prefix(root: &BytesStart<'_>) -> Option<String> {
    let namespace = match root.local_name().as_ref() {
        "feed" => "http://www.w3.org/2005/Atom",
        "RDF" => "http://purl.org/rss/1.0/",
        _ => return None,
    };
    let mut bindings = root
        .html_attributes()
        .flatten()
        .filter(|it| it.value == namespace);
    bindings.find_map(|it| Some(format!("{}:", it.key.as_ref().strip_prefix("xmlns:")?)))
}

/// Escapes each `<` that begins no tag, as in `latency <5ms`.
fn with_stray_brackets_escaped(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some((before, after)) = rest.split_once('<') {
        let end_of = |start: &str, end: &str| {
            after
                .starts_with(start)
                .then(|| after.find(end).unwrap_or(after.len()))
        };
        let literal = end_of("![CDATA[", "]]>").or_else(|| end_of("!--", "-->"));
        let is_tag = after.starts_with(['!', '?'])
            || (after.starts_with(|it: char| it.is_alphabetic() || "/_".contains(it))
                && after.matches(['<', '>']).next() != Some("<"));
        let (literal, after) = after.split_at(literal.unwrap_or(0));
        text.extend([before, if is_tag { "<" } else { "&lt;" }, literal]);
        rest = after;
    }
    text + rest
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
        if self.opening.len() * self.entries.len() > MAX_REPEATED {
            return Err("the feed's opening tags are too long for so many entries".into());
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
