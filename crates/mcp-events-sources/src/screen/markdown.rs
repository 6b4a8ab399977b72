//! Removes from Markdown what its rendering leaves out.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};

use super::hidden::without;
use super::html::{self, Attribute};
use super::invisible::is_invisible;

/// The extensions that GitHub and GitLab both have, and in which text can hide.
const EXTENSIONS: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_FOOTNOTES)
    .union(Options::ENABLE_MATH);
/// The attributes that hold a link which a reader can follow, each with its element.
const LINKS: [(&str, &str); 4] = [
    ("a", "href"),
    ("img", "src"),
    ("source", "src"),
    ("video", "src"),
];
/// The longest name of a language after a code fence, in bytes. A longer word there is removed.
const MAX_LANGUAGE: usize = 24;

/// Returns the text without what a reader of its rendering cannot see, such as comments, attributes, images'
/// descriptions, links' titles, and definitions and footnotes that nothing refers to. Code is shown as
/// written, so it stays.
pub(super) fn as_rendered(text: &str) -> Cow<'_, str> {
    let (mut cuts, mut rendered, mut labels) = (Vec::new(), Vec::new(), Vec::new());
    let (mut footnotes, mut used_footnotes) = (Vec::new(), HashSet::new());
    let mut events = Parser::new_ext(text, EXTENSIONS).into_offset_iter();
    let (mut open_images, mut cell_end, mut html_end) = (0, 0, 0);
    for (event, range) in events.by_ref() {
        let source = &text[range.clone()];
        match &event {
            Event::End(TagEnd::Image) => open_images -= 1,
            _ if open_images > 0 => cuts.push(range.clone()),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                cuts.extend(hidden_in_fence(text, range.clone(), info));
            }
            // A comment that an earlier block left open may already have covered this HTML.
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) if range.end > html_end => {
                let found = hidden_in_html(text, range.start.max(html_end)..range.end);
                html_end = found.iter().map(|it| it.end).fold(html_end, usize::max);
                cuts.extend(found);
            }
            Event::Text(shown) if source.starts_with('&') && shown.chars().all(is_invisible) => {
                cuts.push(range.clone())
            }
            Event::InlineMath(math) | Event::DisplayMath(math) if has_phantom(math) => {
                cuts.push(range.clone())
            }
            Event::End(TagEnd::TableCell) => cell_end = range.end,
            // Cells past the number of columns are not shown.
            Event::End(TagEnd::TableRow) => {
                let rest = text.get(cell_end..range.end).unwrap_or_default().trim_end();
                cuts.extend(
                    (rest.len() > 1).then(|| cell_end..cell_end + rest.trim_end_matches('|').len()),
                );
            }
            Event::FootnoteReference(label) => drop(used_footnotes.insert(label.to_lowercase())),
            Event::Start(Tag::FootnoteDefinition(label)) => {
                footnotes.push((label.to_lowercase(), range.clone()));
            }
            _ => {}
        }
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::List(_) | Tag::Item) | Event::End(_) => continue,
            Event::Start(Tag::Image { .. }) => open_images += 1,
            _ => {}
        }
        if let Event::Start(
            Tag::Link {
                link_type,
                title,
                id,
                ..
            }
            | Tag::Image {
                link_type,
                title,
                id,
                ..
            },
        ) = event
        {
            if link_type == LinkType::Inline && !title.is_empty() {
                cuts.extend(title_before(text, range.end - 1));
            }
            labels.push(id);
        }
        rendered.push(range);
    }
    labels.sort_by(|one, other| str::cmp(one, other));
    labels.dedup();
    for definition in labels
        .iter()
        .filter_map(|id| events.reference_definitions().get(id))
    {
        rendered.push(definition.span.clone());
        cuts.extend(
            definition
                .title
                .as_ref()
                .and_then(|_| title_before(text, definition.span.end)),
        );
    }
    cuts.extend(unused_definitions(text, rendered));
    // Only the first definition of a footnote is shown.
    footnotes.retain(|(label, _)| !used_footnotes.remove(label));
    cuts.extend(footnotes.into_iter().map(|(_, range)| range));
    without(text, cuts)
}

/// Returns the ranges of the link definitions that nothing uses, such as `[//]: # (hidden)`. They are found in the gaps
/// between the rendered ranges, which otherwise hold only white space and the marks of lists and quotes.
fn unused_definitions(text: &str, mut rendered: Vec<Range<usize>>) -> Vec<Range<usize>> {
    rendered.sort_by_key(|range| range.start);
    rendered.push(text.len()..text.len());
    let (mut found, mut at) = (Vec::new(), 0);
    for range in rendered {
        let gap = &text[at..range.start.max(at)];
        // Skip the last line of a gap, which may hold the list or quote marks of the next rendered range.
        let lines = if range.is_empty() {
            gap.len()
        } else {
            gap.rfind('\n').unwrap_or(0)
        };
        found.extend(gap[..lines].find('[').map(|start| at + start..at + lines));
        at = at.max(range.end);
    }
    found
}

/// Returns the range of the title of a link that ends at `end`, with the space before it. A title is in
/// quotes or parentheses.
fn title_before(text: &str, end: usize) -> Option<Range<usize>> {
    let (close, closer) = text.get(..end)?.trim_end().char_indices().next_back()?;
    let opener = if closer == ')' { '(' } else { closer };
    let mut openers = text[..close].rmatch_indices(opener);
    let (open, _) = openers.find(|&(at, _)| !text[..at].ends_with('\\'))?;
    Some(text[..open].trim_end().len()..end)
}

/// Returns the hidden range of a fenced block: the text after the language on its first line, or the whole block if it
/// is a formula with a phantom.
fn hidden_in_fence(text: &str, block: Range<usize>, info: &str) -> Option<Range<usize>> {
    if info == "math" && has_phantom(&text[block.clone()]) {
        return Some(block);
    }
    let line = text[block.clone()].lines().next()?.trim_end();
    let info = line
        .trim_start()
        .trim_start_matches(['`', '~'])
        .trim_start();
    let language = info.split_whitespace().next()?;
    let kept = Some(language.len()).filter(|&it| it <= MAX_LANGUAGE);
    let end = block.start + line.len();
    Some(end - info.len() + kept.unwrap_or(0)..end)
}

/// TeX's `\phantom`, `\hphantom` and `\vphantom` leave a blank in place of their text.
fn has_phantom(math: &str) -> bool {
    math.contains("phantom")
}

/// Returns the ranges of the comments, declarations, attributes other than links, and references to invisible
/// characters in a piece of HTML.
fn hidden_in_html(text: &str, within: Range<usize>) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (offset, _) in text[within.clone()].match_indices('&') {
        let start = within.start + offset;
        let name = text[start + 1..].split(|it: char| !it.is_ascii_alphanumeric() && it != '#');
        let end = start + name.take(1).map(str::len).sum::<usize>() + 2;
        let shown = text.get(start..end).map(html_escape::decode_html_entities);
        found.extend(
            shown
                .filter(|it| it.chars().all(is_invisible))
                .map(|_| start..end),
        );
    }
    for markup in html::markup(text, within) {
        let Some(tag) = markup.tag else {
            found.push(markup.range);
            continue;
        };
        let is_link = |it: &Attribute<'_>| {
            LINKS.contains(&(&tag.name, &it.name.to_ascii_lowercase()))
                && !it.value.trim().contains(char::is_whitespace)
        };
        let others = tag.attributes.iter().filter(|it| !is_link(it));
        found.extend(others.map(|it| it.range.clone()));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_rendering_leaves_out_is_removed() {
        for (text, left) in [
            ("a <!-- x --> b", "a  b"),
            ("<div>\n<!-- x\n\nx > x --> b", "<div>\n b"),
            ("\u{200b}```\n<!-- x -->\na", "\u{200b}```\n\na"),
            ("a[^1]\n\n[^1]: b\n[^1]: x\n[^2]: x x", "a[^1]\n\n[^1]: b\n"),
            ("```js x x\na\n```", "```js\na\n```"),
            ("| a |\n|---|\n| b | x |\n", "| a |\n|---|\n| b |\n"),
            ("<p src=x><a href='x x'></a>&#xE0078;", "<p><a></a>"),
            (r"a $\phantom{x}$ $b$", "a  $b$"),
            ("a\n\n<!-- x\n\nnever closed", "a\n\n"),
            ("a <?x x?> <!X x>", "a  "),
            ("![x *x* `x`](a.png \"x\")", "![](a.png)"),
            ("[a](b 'x \\' x') [c](d (x))", "[a](b) [c](d)"),
            ("[![x](a.png)](b)", "[![](a.png)](b)"),
            (
                "<img alt=\"x > x\" src='a.png' title=x data-x />",
                "<img src='a.png' />",
            ),
            ("<p x\n  title = 'x'>a</p x>", "<p>a</p>"),
            ("a\n\n[//]: # (x)\n[//]: # (x)\n\n- b", "a\n\n\n- b"),
            ("[a][B]\n\n[b]: c \"x\"\n[x]: <x>", "[a][B]\n\n[b]: c\n"),
            ("a&#xE0078;&#8203; &amp; b", "a &amp; b"),
        ] {
            assert_eq!(as_rendered(text), left, "{text:?}");
        }
    }

    #[test]
    fn what_a_reader_sees_stays() {
        for text in [
            "`<!-- a -->` and\n\n```html\n<!-- b --><p title=\"c\">\n```\n\n    ![d](e)\n",
            "- [ ] a\n- [x] b\n\n> [c](d)\n> 1. [e]\n\n| f | [g] |\n|---|---|\n",
            "Use <!-- to open.\n\nStep 2\n\n```mermaid\nA --> B\n```",
            "It costs $5 or $6.\n\n| a | b |\n|---|---|\n| c |\nd | e\n",
            "if a < b && c > d, a <!-- that is never closed",
            "<details><summary>a</summary>\n\nb <https://example.com/c>\n</details>",
        ] {
            assert_eq!(as_rendered(text), text);
        }
    }

    #[test]
    fn any_mix_of_marks_gives_a_text_that_is_no_longer() {
        const PIECES: [&str; 29] = [
            "<", ">", "<!--", "-->", "<a ", "<?", "=", "\"", "'", "[", "]", "![", "](", "(", ")",
            "]: ", "`", "\n", "\n\n", " ", "é", "&#8203;", "\\", "- ", "|", "\n|-|\n", "```",
            "[^1]", "$",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..12).filter_map(|_| random.choice(PIECES)));
            assert!(as_rendered(&text).len() <= text.len(), "{text:?}");
        }
    }
}
