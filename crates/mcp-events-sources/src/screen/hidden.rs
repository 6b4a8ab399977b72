//! Removes text that a person cannot see when they read the item on the provider's own pages.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::Value;

use super::invisible;
use super::markdown::as_rendered;

/// The members that hold a diff. A diff is displayed with its markup, so comments in it are not hidden.
const DIFFS: [&str; 2] = ["diff", "diff_hunk"];

/// Removes hidden text from every string and member name in a value, and returns true if it changed anything.
/// `markdown` names the members that are Markdown.
pub(super) fn remove(value: &mut Value, markdown: &[String]) -> bool {
    remove_within("", value, markdown)
}

/// Whether the text is printable ASCII with no `<`. It has no early exit, so that the compiler can vectorize it.
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| {
        all & matches!(byte, b' '..=b'~') & (byte != b'<')
    })
}

fn remove_within(name: &str, value: &mut Value, markdown: &[String]) -> bool {
    let mut is_changed = false;
    match value {
        // Most texts are URLs and ids, in which nothing can hide.
        Value::String(text) if is_plain(text) && !markdown.iter().any(|it| it == name) => {}
        Value::String(text) => {
            // Markup is parsed before invisible characters are removed, because an invisible character can decide
            // whether a line is a code fence.
            let unmarked = match name {
                _ if markdown.iter().any(|it| it == name) => as_rendered(text),
                _ if DIFFS.contains(&name) => Cow::Borrowed(text.as_str()),
                _ => without_comments(text),
            };
            let visible = invisible::remove(&unmarked);
            if visible != *text {
                *text = visible.into_owned();
                is_changed = true;
            }
        }
        Value::Array(items) => {
            for item in items {
                is_changed |= remove_within(name, item, markdown);
            }
        }
        Value::Object(members) => {
            if members
                .keys()
                .any(|name| !is_plain(name) && invisible::remove(name) != *name)
            {
                let renamed = std::mem::take(members).into_iter();
                members
                    .extend(renamed.map(|(name, it)| (invisible::remove(&name).into_owned(), it)));
                is_changed = true;
            }
            for (name, member) in members {
                is_changed |= remove_within(name, member, markdown);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
    is_changed
}

/// Returns the text without HTML comments. An unclosed comment stays, since in plain text it hides nothing.
pub(super) fn without_comments(text: &str) -> Cow<'_, str> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = text[at..].find("<!--").map(|offset| at + offset) {
        // `<!-->` is a whole comment.
        let Some(length) = text[start + 2..].find("-->") else {
            break;
        };
        at = start + 2 + length + 3;
        found.push(start..at);
    }
    without(text, found)
}

/// Returns the text without these ranges, which may overlap.
pub(super) fn without(text: &str, mut cuts: Vec<Range<usize>>) -> Cow<'_, str> {
    if cuts.is_empty() {
        return text.into();
    }
    cuts.sort_by_key(|cut| cut.start);
    let (mut kept, mut at) = (String::new(), 0);
    for cut in cuts {
        kept += &text[at..cut.start.max(at)];
        at = at.max(cut.end);
    }
    (kept + &text[at..]).into()
}
