//! Finds the markup in HTML, and the text that a browser would show of it.

use std::collections::HashMap;
use std::ops::Range;

/// Elements that can stand inside a word. Any other element separates two words.
const INLINE: [&str; 13] = [
    "a", "abbr", "b", "code", "em", "i", "mark", "s", "small", "span", "strong", "sub", "sup",
];
/// Elements that have no content and no end tag.
const VOID: [&str; 13] = [
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track",
    "wbr",
];
/// Elements that are closed by the next element of the same name, as in `<li>a<li>b`.
const CLOSED_BY_SIBLING: [&str; 8] = ["dd", "dt", "li", "option", "p", "td", "th", "tr"];
const HIDING_STYLES: [(&str, &str); 5] = [
    ("display", "none"),
    ("visibility", "hidden"),
    ("visibility", "collapse"),
    ("font-size", "0"),
    ("opacity", "0"),
];

pub(super) struct Markup<'a> {
    pub(super) range: Range<usize>,
    /// `None` for a comment or a declaration.
    pub(super) tag: Option<Tag<'a>>,
}

pub(super) struct Tag<'a> {
    /// In lower case.
    pub(super) name: String,
    is_end: bool,
    pub(super) attributes: Vec<Attribute<'a>>,
}

pub(super) struct Attribute<'a> {
    pub(super) name: &'a str,
    pub(super) value: &'a str,
    /// Where the attribute is in the text, including the space before its name.
    pub(super) range: Range<usize>,
}

/// Returns the tags and comments that begin within a range of the text. A comment runs on to its `-->`, or else to the
/// end of the whole text, as it does in a browser.
pub(super) fn markup(text: &str, within: Range<usize>) -> impl Iterator<Item = Markup<'_>> {
    let (html, mut at) = (&text[..within.end], within.start);
    let after = |text: &str, from: usize, mark: &str| {
        let offset = text[from..].find(mark);
        offset.map_or(text.len(), |offset| from + offset + mark.len())
    };
    std::iter::from_fn(move || {
        let start = loop {
            let start = at + html.get(at..)?.find('<')?;
            at = start + 1;
            if html[at..].starts_with(|it: char| it.is_ascii_alphabetic() || "/!?".contains(it)) {
                break start;
            }
        };
        let mut tag = None;
        if html[at..].starts_with("!--") {
            at = after(text, start + 2, "-->");
        } else {
            if !html[at..].starts_with(['!', '?']) {
                tag = Some(Tag::read(html, &mut at));
            }
            at = after(html, at, ">");
        }
        Some(Markup {
            range: start..at,
            tag,
        })
    })
}

impl<'a> Tag<'a> {
    /// Reads from just after the `<`, and leaves `at` after the last attribute.
    fn read(html: &'a str, at: &mut usize) -> Self {
        let word = html[*at..].split(ends_word).next().unwrap_or_default();
        *at += word.len();
        let mut attributes = Vec::new();
        while let Some(attribute) = Attribute::read(html, *at) {
            *at = attribute.range.end;
            attributes.push(attribute);
        }
        Self {
            name: word.trim_matches('/').to_ascii_lowercase(),
            is_end: word.starts_with('/'),
            attributes,
        }
    }

    fn hides_content(&self) -> bool {
        ["script", "style", "template"].contains(&self.name.as_str())
            || self.attributes.iter().any(Attribute::hides_content)
    }
}

impl<'a> Attribute<'a> {
    /// Reads the attribute that begins at `start`. Returns `None` at the end of the tag.
    fn read(html: &'a str, start: usize) -> Option<Self> {
        let from_name = Some(html[start..].trim_start())
            .filter(|it| !it.is_empty() && !it.starts_with('>') && !it.starts_with("/>"))?;
        let length = from_name.find(|it| ends_word(it) || it == '=');
        let (name, mut rest) = from_name.split_at(length.unwrap_or(from_name.len()));
        let mut value = "";
        if let Some(from_value) = rest.trim_start().strip_prefix('=').map(str::trim_start) {
            (value, rest) = match from_value.chars().next() {
                Some(quote @ ('"' | '\'')) => {
                    let quoted = &from_value[1..];
                    quoted.split_once(quote).unwrap_or((quoted, ""))
                }
                _ => from_value.split_at(from_value.find(ends_word).unwrap_or(from_value.len())),
            };
        }
        let range = start..html.len() - rest.len();
        let name = name.trim_matches('/');
        Some(Self { name, value, range })
    }

    fn hides_content(&self) -> bool {
        hides_content(self.name, self.value)
    }
}

/// Whether an attribute hides its element.
pub(crate) fn hides_content(name: &str, value: &str) -> bool {
    if !name.eq_ignore_ascii_case("style") {
        return name.eq_ignore_ascii_case("hidden");
    }
    let style = html_escape::decode_html_entities(value).to_ascii_lowercase();
    let mut declarations = style.split(';').filter_map(|it| it.split_once(':'));
    declarations.any(|(property, value)| {
        let value = value.trim().trim_end_matches("!important").trim();
        let number = value.trim_end_matches(|it: char| it.is_alphabetic() || it == '%');
        let value = if number.parse() == Ok(0.0) {
            "0"
        } else {
            value
        };
        HIDING_STYLES.contains(&(property.trim(), value))
    })
}

/// Whether an element can stand inside a word.
pub(crate) fn is_inline(name: &str) -> bool {
    INLINE.contains(&name)
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || character == '>'
}

/// Returns the text of a piece of HTML, without its tags and without the content of hidden elements.
pub(crate) fn visible_text(html: &str) -> String {
    let (mut text, mut at) = (String::new(), 0);
    let mut hidden: Option<HiddenElement> = None;
    // How many elements of each name are open outside the hidden one.
    let mut open = HashMap::<String, usize>::new();
    for Markup { range, tag } in markup(html, 0..html.len()) {
        if hidden.is_none() {
            text += &html[at..range.start];
        }
        at = range.end;
        let Some(tag) = tag else { continue };
        if !INLINE.contains(&tag.name.as_str()) {
            text.push(' ');
        }
        if VOID.contains(&tag.name.as_str()) {
            continue;
        }
        if hidden.as_mut().is_some_and(|it| it.contains(&tag, &open)) {
            continue;
        }
        count(&mut open, &tag);
        hidden = (!tag.is_end && tag.hides_content()).then(|| HiddenElement {
            name: tag.name,
            open: HashMap::new(),
        });
    }
    if hidden.is_none() {
        text += &html[at..];
    }
    html_escape::decode_html_entities(&text).into_owned()
}

struct HiddenElement {
    name: String,
    /// How many elements of each name are open inside the hidden element.
    open: HashMap<String, usize>,
}

impl HiddenElement {
    /// Whether the tag is inside this element. Returns false if the tag closes the element: its own end tag, an
    /// ancestor's end tag, or a sibling's start tag.
    fn contains(&mut self, tag: &Tag<'_>, outside: &HashMap<String, usize>) -> bool {
        let is_closed = if tag.is_end {
            !self.open.contains_key(&tag.name) && outside.contains_key(&tag.name)
        } else {
            tag.name == self.name && self.open.is_empty() && CLOSED_BY_SIBLING.contains(&&*tag.name)
        };
        count(&mut self.open, tag);
        !is_closed
    }
}

fn count(open: &mut HashMap<String, usize>, tag: &Tag<'_>) {
    match open.get_mut(&tag.name) {
        _ if !tag.is_end => *open.entry(tag.name.clone()).or_default() += 1,
        Some(count @ 2..) => *count -= 1,
        _ => drop(open.remove(&tag.name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_browser_hides_is_left_out_and_the_rest_stays() {
        for (html, shown) in [
            ("a <!-- x > x --><span hidden>x</span>b", "a b"),
            (r#"<div style="Display: none">x<div>x</div>x</div>a"#, "a"),
            ("<b style='color:red; font-size:0px'>x</b>a", "a"),
            ("<b style='opacity:0 !important'>x</b>a", "a"),
            ("<b style='display:&#110;one'>x</b>a", "a"),
            ("<div hidden/>x</div>a", "a"),
            ("<div hidden>x</i>x</div>a", "a"),
            (r#"a<img hidden alt="x > x">b"#, "a b"),
            ("<ul><li hidden>x<li>a<li hidden>x</ul><p>b</p>", "a b"),
            (r#"<a title="display: none; not hidden">a</a>"#, "a"),
            ("<b style='opacity:0.5;font-size:0.9em'>a</b>", "a"),
            ("1 < 2 &amp; 3", "1 < 2 & 3"),
        ] {
            let text = visible_text(html);
            assert_eq!(
                Vec::from_iter(text.split_whitespace()).join(" "),
                shown,
                "{html}"
            );
        }
    }
}
