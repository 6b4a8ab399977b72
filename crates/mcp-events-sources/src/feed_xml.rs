//! Makes one pass over a feed's XML before feed-rs parses it. The pass repairs what feed-rs would refuse, and notes
//! what feed-rs would not report.

use std::collections::HashSet;

use quick_xml::encoding::DecodingReader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, BytesStart, BytesText, Event};
use quick_xml::{Reader, Writer};

use super::feed_person;

/// The deepest that an item can be nested: inside `<rss>` and `<channel>`.
const MAX_ITEM_DEPTH: usize = 2;

#[derive(Default)]
pub(super) struct Prepared {
    /// The repaired XML, in UTF-8.
    pub(super) bytes: Vec<u8>,
    /// How many items or entries the feed has.
    pub(super) items: usize,
    /// The items, counted from 0, whose `guid` is marked as the item's URL.
    pub(super) permalinks: HashSet<usize>,
}

pub(super) fn prepare(xml: &[u8]) -> quick_xml::Result<Prepared> {
    let mut reader = Reader::from_reader(DecodingReader::new(xml));
    reader.config_mut().expand_empty_elements = true;
    let mut writer = Writer::new(Vec::new());
    let mut prepared = Prepared::default();
    let mut buffer = Vec::new();
    let mut depth = 0;
    let mut is_in_person = false;
    // A person's text comes in pieces if it has entity references. It is collected here, and repaired as a whole.
    let mut person = String::new();
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer)?;
        if matches!(event, Event::Start(_) | Event::End(_)) && !person.is_empty() {
            let repaired = feed_person::repaired(&std::mem::take(&mut person));
            writer.write_event(Event::Text(BytesText::new(&repaired)))?;
        }
        match event {
            // The declaration is not copied, because the copy is in UTF-8 whatever encoding was declared.
            Event::Decl(declaration) => {
                if let Some(encoding) = declaration.encoder() {
                    reader.get_mut().set_encoding(encoding);
                }
            }
            Event::Start(mut start) => {
                prepared.note(&start, depth);
                is_in_person = names_a_person(&start);
                // feed-rs refuses a feed for a `podcast:person` whose role or group it does not know.
                if start.local_name().as_ref() == "person" {
                    start.clear_attributes();
                }
                writer.write_event(Event::Start(start))?;
                depth += 1;
            }
            Event::Text(text) if is_in_person => person.push_str(&text),
            Event::CData(text) if is_in_person => person.push_str(&text),
            Event::GeneralRef(reference) if is_in_person => person.push_str(&resolved(&reference)?),
            Event::End(end) => {
                is_in_person = false;
                // feed-rs also refuses a feed for an empty `media:title` or `media:description`, so add a space. The
                // space is trimmed later.
                let has_prefix = end.name().prefix().is_some();
                if has_prefix && matches!(end.local_name().as_ref(), "title" | "description") {
                    writer.write_event(Event::Text(BytesText::new(" ")))?;
                }
                writer.write_event(Event::End(end))?;
                depth -= 1;
                // Stop at the end of the root element, so that anything a web server adds after the feed is ignored.
                if depth == 0 {
                    break;
                }
            }
            Event::Eof => break,
            other => writer.write_event(other)?,
        }
    }
    prepared.bytes = writer.into_inner();
    Ok(prepared)
}

impl Prepared {
    fn note(&mut self, start: &BytesStart<'_>, depth: usize) {
        match start.name().as_ref() {
            "item" | "entry" if depth <= MAX_ITEM_DEPTH => self.items += 1,
            "guid" if self.items > 0 && is_permalink(start) => {
                self.permalinks.insert(self.items - 1);
            }
            _ => {}
        }
    }
}

/// Whether feed-rs looks for an address in the element's text. It does in `itunes:name`, and not in Atom's `name`.
fn names_a_person(start: &BytesStart<'_>) -> bool {
    match start.local_name().as_ref() {
        "author" | "creator" | "managingEditor" | "webMaster" => true,
        "name" => start.name().prefix().is_some(),
        _ => false,
    }
}

/// Returns the text of a reference. An entity that XML does not define stays as written, as it does in feed-rs.
fn resolved(reference: &BytesRef<'_>) -> quick_xml::Result<String> {
    if let Some(character) = reference.resolve_char_ref()? {
        return Ok(character.into());
    }
    let name: &str = reference;
    Ok(match resolve_predefined_entity(name) {
        Some(text) => text.into(),
        None => format!("&{name};"),
    })
}

/// Whether a `guid` is a permalink. In RSS 2.0 it is, unless `isPermaLink` says otherwise.
fn is_permalink(guid: &BytesStart<'_>) -> bool {
    match guid.try_get_attribute("isPermaLink") {
        Ok(Some(attribute)) => attribute.value == "true",
        Ok(None) => true,
        Err(_) => false,
    }
}
