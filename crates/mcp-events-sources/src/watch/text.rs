//! The text that a person would read on a page, or in the part of it that a CSS selector picks.
//!
//! The page and the selector come from strangers, so the work that they can cause is bounded.

use std::time::{Duration, Instant};

use dom_query::{Document, Matcher, NodeRef};
use html5ever::tendril::{StrTendril, TendrilSink};

use crate::screen::{hides_content, is_inline, without_invisible};

const MAX_SELECTOR: usize = 256;
/// How deep parentheses may go. Each level of `:not()` or `:has()` multiplies the time that a match can take.
const MAX_NESTING: i32 = 2;
/// Browsers flatten a page at this depth.
const MAX_DEPTH: usize = 512;
/// How long parsing a page, or searching it, may take. Parsing is quadratic in the depth of unclosed elements.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// How many bytes are parsed between two looks at the clock.
const STEP: usize = 4096;
const TOO_COMPLEX: &str = "the page is too complex to read";
/// Elements whose content is not shown as text.
const UNSHOWN: [&str; 8] = [
    "head", "iframe", "noscript", "object", "script", "style", "svg", "template",
];
/// Text that is struck out, such as an old price, no longer counts unless the selector picks it.
const STRUCK_OUT: [&str; 3] = ["del", "s", "strike"];

/// A CSS selector that has been checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector(String);

impl Selector {
    /// The error is the rest of a sentence that starts with "selector".
    pub fn new(text: &str) -> Result<Self, String> {
        let mut depths = text.chars().scan(0, |depth, it| {
            *depth += i32::from(it == '(') - i32::from(it == ')' && *depth > 0);
            Some(*depth)
        });
        if text.len() > MAX_SELECTOR || depths.any(|it| it > MAX_NESTING) {
            return Err(format!(
                "may have at most {MAX_SELECTOR} bytes, and parentheses {MAX_NESTING} deep"
            ));
        }
        match Matcher::new(text) {
            Ok(_) => Ok(Self(text.into())),
            Err(_) => Err(format!(
                "is not valid CSS, as #price or main h1 would be: {text:?}"
            )),
        }
    }

    /// Returns it as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A parsed HTML page.
pub struct Page(Document);

impl Page {
    /// Parses HTML as a browser would.
    pub fn parse(html: &str) -> Result<Self, String> {
        let mut parser = html5ever::parse_document(Document::default(), Default::default());
        let (began, mut rest) = (Instant::now(), html);
        while !rest.is_empty() {
            let step;
            (step, rest) = rest.split_at(rest.ceil_char_boundary(STEP));
            parser.process(StrTendril::from(step));
            if began.elapsed() > TIME_LIMIT {
                return Err(TOO_COMPLEX.into());
            }
        }
        Ok(Self(parser.finish()))
    }

    /// Returns the visible text, with a line for each block. It is empty only if the selector picks something empty.
    pub fn text(&self, selector: Option<&Selector>) -> Result<String, String> {
        let mut reader = Reader {
            matcher: selector.and_then(|it| Matcher::new(&it.0).ok()),
            began: Instant::now(),
            text: String::new(),
            has_matched: false,
        };
        reader.read(&self.0.root(), selector.is_none(), true, 0)?;
        let text = tidy(&reader.text);
        match selector {
            _ if !text.is_empty() || reader.has_matched => Ok(text),
            None => Err("the page has no text; it may need JavaScript, which is not run".into()),
            Some(Selector(selector)) => Err(format!(
                "the selector {selector:?} finds nothing in the page's HTML; JavaScript is not run"
            )),
        }
    }
}

/// Returns a text with single spaces, no empty lines, and no invisible characters.
pub(super) fn tidy(text: &str) -> String {
    let text = without_invisible(text);
    let lines = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n")
}

struct Reader {
    matcher: Option<Matcher>,
    began: Instant,
    text: String,
    has_matched: bool,
}

impl Reader {
    fn read(
        &mut self,
        parent: &NodeRef<'_>,
        is_picked: bool,
        is_shown: bool,
        depth: usize,
    ) -> Result<(), String> {
        for node in parent.children_it(false) {
            if node.is_text() && is_picked && is_shown {
                let keeps_lines = parent.has_name("pre");
                let text = node.text();
                self.push(&if keeps_lines {
                    text.to_string()
                } else {
                    text.replace('\n', " ")
                });
            }
            let Some(name) = node.node_name().filter(|_| node.is_element()) else {
                continue;
            };
            if depth > MAX_DEPTH || self.began.elapsed() > TIME_LIMIT {
                return Err(TOO_COMPLEX.into());
            }
            let is_match = !is_picked && self.matcher.as_ref().is_some_and(|it| node.is_match(it));
            self.has_matched |= is_match;
            let is_hidden = UNSHOWN.contains(&&*name)
                || (STRUCK_OUT.contains(&&*name) && !is_match)
                || node
                    .attrs()
                    .iter()
                    .any(|it| hides_content(&it.name.local, &it.value));
            // A tab shows the title, so it can be picked.
            let is_shown = (is_shown && !is_hidden) || (is_match && &*name == "title");
            let separator = match &*name {
                _ if is_match => "\n",
                "td" | "th" => " ",
                "bdi" | "data" | "font" | "ins" | "label" | "sup" | "time" | "u" | "wbr" => "",
                name if is_inline(name) => "",
                _ => "\n",
            };
            let separator = if is_shown { separator } else { "" };
            self.text += separator;
            if is_shown && (is_picked || is_match) && is_button(&node) {
                self.push(&node.attr_or("value", ""));
            }
            self.read(&node, is_picked || is_match, is_shown, depth + 1)?;
            self.text += separator;
        }
        Ok(())
    }

    /// Adds a node's text. Digits in two elements, such as a price and its raised cents, must not read as one number.
    fn push(&mut self, text: &str) {
        let is_digit = |it: char| it.is_ascii_digit();
        let is_gap = |it: char| it.is_whitespace() && it != '\n';
        if text.trim_start().starts_with(is_digit)
            && self.text.trim_end_matches(is_gap).ends_with(is_digit)
        {
            self.text += " | ";
        }
        self.text += text;
    }
}

fn is_button(node: &NodeRef<'_>) -> bool {
    node.has_name("input")
        && ["submit", "button"].contains(&&*node.attr_or("type", "").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(html: &str, selector: &str) -> Result<String, String> {
        let selector = Some(selector)
            .filter(|it| !it.is_empty())
            .map(Selector::new);
        Page::parse(html)?.text(selector.transpose()?.as_ref())
    }

    #[test]
    fn only_what_a_person_reads_counts() {
        let page = "<title>Shop</title><style>p{}</style><script>nonce=1</script><!-- built at noon -->
            <h1>Big \n  <b>s</b>ale&nbsp;&amp; more</h1><p hidden>old<p style='DISPLAY: none'>older</p>
            <table><tr><td>Tea<td class=p>4<sup>50</sup><tr><td>Ja\u{200b}m<td class=p><span class=p>7</span></table>";
        assert_eq!(
            text(page, "").unwrap(),
            "Big sale & more\nTea 4 | 50\nJam 7"
        );
        assert_eq!(text(page, ".p").unwrap(), "4 | 50\n7");
        assert_eq!(text(page, "title").unwrap(), "Shop");
        assert_eq!(text(page, "[hidden], script").unwrap(), "");
        for (selector, cause) in [("#none", "finds nothing"), ("p >", "not valid CSS")] {
            assert!(
                text(page, selector).unwrap_err().contains(cause),
                "{selector}"
            );
        }
        assert!(
            text("<div id=root></div><script>render()</script>", "")
                .unwrap_err()
                .contains("JavaScript")
        );
    }

    #[test]
    fn prices_and_buttons_read_as_they_look() {
        for (html, read) in [
            ("<del>$120</del> <ins>$89</ins>", "$89"),
            ("$89<sup>.99</sup>", "$89.99"),
            ("<span>89</span><span>99</span>", "89 | 99"),
            ("<table><td>120<td>100</table>", "120 | 100"),
            (
                "<input type=SUBMIT value='Add to cart'><input value=token>",
                "Add to cart",
            ),
            (
                "<select><option>S<option>M, sold out</select>",
                "S\nM, sold out",
            ),
        ] {
            assert_eq!(text(html, "").unwrap(), read);
        }
        let selector = "body:nth-child(2) > p:nth-child(1) > del:nth-child(1)";
        assert_eq!(text("<p><del>120</del>", selector).unwrap(), "120");
    }

    #[test]
    fn a_page_or_a_selector_that_would_take_too_much_is_refused() {
        assert_eq!(text(&"<div>x".repeat(2000), "").unwrap_err(), TOO_COMPLEX);
        assert!(
            text("x", ":not(* :not(* :not(*)))")
                .unwrap_err()
                .contains("parentheses")
        );
    }
}
