//! Searches one event for a text. No IO.

use crate::catalog::fold;
use crate::protocol::{Event, safe_event_id};

const PUNCTUATION: [char; 7] = ['"', '{', '}', '[', ']', ':', ','];

/// A text that an operator searches events for.
pub(super) struct SearchText {
    /// The text as an event's id.
    id: String,
    folded: String,
    /// The text without its whitespace, if it could be a piece of JSON that was copied from a list of events.
    json: Option<String>,
}

impl SearchText {
    pub(super) fn new(text: String) -> Self {
        let folded = fold(&text);
        // Punctuation alone would match nearly every event's JSON.
        let may_be_json = (text.contains(PUNCTUATION) || text.contains('\\'))
            && text.contains(char::is_alphanumeric);
        Self {
            json: may_be_json.then(|| folded.split_whitespace().collect()),
            id: safe_event_id(text),
            folded,
        }
    }

    /// Whether the text is the event's id, is part of a key or a value in its data, or is a piece of the data's JSON.
    pub(super) fn finds(&self, event: &Event) -> bool {
        let is_piece = |json: &String| fold(&plain_json(&event.data)).contains(json);
        event.id == self.id
            || self.is_in_word(&event.data)
            || self.json.as_ref().is_some_and(is_piece)
    }

    /// Whether a key or a value contains the text, once JSON's escapes are decoded.
    fn is_in_word(&self, data: &str) -> bool {
        let text = &self.folded;
        let is_as_written = !data.contains('\\');
        if is_as_written && !fold(data).contains(text) {
            return false;
        }
        let has_punctuation = text.contains(PUNCTUATION) || text.trim() != text;
        (is_as_written && !has_punctuation) || has_text(data, text)
    }
}

/// Returns `json` with no whitespace, and with only the escapes that JSON requires. Numbers stay as they are written.
fn plain_json(mut json: &str) -> String {
    let mut plain = String::new();
    while let Some(quote) = json.find('"')
        && let Some((string, after)) = next_word(&json[quote..])
    {
        plain += &json[..quote];
        plain += &serde_json::Value::from(string).to_string();
        json = after;
    }
    (plain + json).split_whitespace().collect()
}

/// Whether any key or value in `json` contains `text`. The JSON is not parsed as a whole, because that would change how
/// a number is written: `19.90` would become `19.9`.
fn has_text(json: &str, text: &str) -> bool {
    let mut rest = json;
    while let Some((word, after)) = next_word(rest) {
        if fold(&word).contains(text) {
            return true;
        }
        rest = after;
    }
    false
}

/// Returns the next key or value in `json`, and the text after it. A string has its escapes decoded, and any other
/// value is returned as it is written.
fn next_word(json: &str) -> Option<(String, &str)> {
    let is_between = |it: char| it.is_ascii_whitespace() || "{}[]:,".contains(it);
    let json = json.trim_start_matches(is_between);
    if json.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(json).into_iter::<String>();
        let string = strings.next()?.ok()?;
        return Some((string, &json[strings.byte_offset()..]));
    }
    // The data is an object, so at least a bracket follows each value.
    let (word, after) = json.split_at(json.find(is_between)?);
    Some((word.into(), after))
}
