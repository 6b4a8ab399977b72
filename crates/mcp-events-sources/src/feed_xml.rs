//! One pass over a feed's XML before feed-rs reads it, to mend what that would refuse and note what it would not tell.

use std::collections::HashSet;

use quick_xml::encoding::DecodingReader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, BytesStart, BytesText, Event};
use quick_xml::{Reader, Writer};

use super::feed_person;

/// An item lies within `<rss>` and `<channel>` at most.
const MAX_ITEM_DEPTH: usize = 2;

#[derive(Default)]
pub(super) struct Prepared {
    /// In UTF-8.
    pub(super) bytes: Vec<u8>,
    /// How many items or entries it has.
    pub(super) items: usize,
    /// The items, counted from 0, whose `guid` says that it is their address.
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
    // A person's text comes in pieces if it has references, and is mended whole.
    let mut person = String::new();
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer)?;
        if matches!(event, Event::Start(_) | Event::End(_)) && !person.is_empty() {
            let repaired = feed_person::repaired(&std::mem::take(&mut person));
            writer.write_event(Event::Text(BytesText::new(&repaired)))?;
        }
        match event {
            // It is not copied, since the copy has another encoding.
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
                // It also refuses one for an empty `media:title` or `media:description`. Readers drop the space.
                let has_prefix = end.name().prefix().is_some();
                if has_prefix && matches!(end.local_name().as_ref(), "title" | "description") {
                    writer.write_event(Event::Text(BytesText::new(" ")))?;
                }
                writer.write_event(Event::End(end))?;
                depth -= 1;
                // What a web server adds after the feed does no harm.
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

/// An entity that XML does not define stays as it is written, as it does in feed-rs.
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

/// RSS 2.0 takes a `guid` for one unless it says otherwise.
fn is_permalink(guid: &BytesStart<'_>) -> bool {
    match guid.try_get_attribute("isPermaLink") {
        Ok(Some(attribute)) => attribute.value == "true",
        Ok(None) => true,
        Err(_) => false,
    }
}
