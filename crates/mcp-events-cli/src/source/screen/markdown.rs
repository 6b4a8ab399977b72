//! Removes from Markdown what its rendering leaves out.

use std::borrow::Cow;
use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Parser, Tag, TagEnd};

use super::hidden::{comments, without};
use super::invisible::is_invisible;

/// The attributes that a reader can follow.
const LINKS: [&str; 2] = ["href", "src"];

/// The text without comments, attributes, images' descriptions, links' titles, definitions that no link uses, and
/// references to invisible characters. Code is shown as it is written, so it stays.
pub(super) fn as_rendered(text: &str) -> Cow<'_, str> {
    let (mut cuts, mut code, mut rendered, mut labels) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (mut events, mut open_images) = (Parser::new(text).into_offset_iter(), 0);
    for (event, range) in events.by_ref() {
        let source = &text[range.clone()];
        match &event {
            Event::End(TagEnd::Image) => open_images -= 1,
            _ if open_images > 0 => cuts.push(range.clone()),
            Event::Start(Tag::CodeBlock(_)) | Event::Code(_) => code.push(range.clone()),
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                cuts.extend(hidden_in_html(text, range.clone()))
            }
            Event::Text(shown) if source.starts_with('&') && shown.chars().all(is_invisible) => {
                cuts.push(range.clone())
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
    cuts.extend(comments(text, &code));
    without(text, cuts)
}

/// Between what is rendered lie only space, the marks of lists and quotes, and definitions such as `[//]: # (hidden)`.
fn unused_definitions(text: &str, mut rendered: Vec<Range<usize>>) -> Vec<Range<usize>> {
    rendered.sort_by_key(|range| range.start);
    rendered.push(text.len()..text.len());
    let (mut found, mut at) = (Vec::new(), 0);
    for range in rendered {
        let gap = &text[at..range.start.max(at)];
        // The last line of a gap may have the marks of what follows.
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

/// The title of a link that ends at `end`, with the space before it. It is in quotes or parentheses.
fn title_before(text: &str, end: usize) -> Option<Range<usize>> {
    let (close, closer) = text.get(..end)?.trim_end().char_indices().next_back()?;
    let opener = if closer == ')' { '(' } else { closer };
    let mut openers = text[..close].rmatch_indices(opener);
    let (open, _) = openers.find(|&(at, _)| !text[..at].ends_with('\\'))?;
    Some(text[..open].trim_end().len()..end)
}

/// Where a piece of HTML has comments, declarations and attributes other than links.
fn hidden_in_html(text: &str, Range { start, end }: Range<usize>) -> Vec<Range<usize>> {
    let (html, mut found, mut at) = (&text[..end], Vec::new(), start);
    let until = |from: usize, mark: &str| {
        html[from..]
            .find(mark)
            .map_or(end, |offset| from + offset + mark.len())
    };
    while let Some(open) = html[at..].find('<').map(|offset| at + offset) {
        let tag = &html[open + 1..];
        if tag.starts_with(['!', '?']) {
            // A browser hides all that follows a comment which is never closed.
            at = until(open + 2, if tag.starts_with("!--") { "-->" } else { ">" });
            found.push(open..at);
        } else if tag.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/') {
            at = html[open..]
                .find(|it: char| it.is_whitespace() || it == '>')
                .map_or(end, |offset| open + offset);
            while let Some((name, length)) = attribute(&html[at..]) {
                if !LINKS.iter().any(|link| link.eq_ignore_ascii_case(name)) {
                    found.push(at..at + length);
                }
                at += length;
            }
        } else {
            at = open + 1;
        }
    }
    found
}

/// The name of the attribute that the rest of a tag begins with, and its whole length. `None` at the tag's end.
fn attribute(rest: &str) -> Option<(&str, usize)> {
    let ends_word = |it: char| it.is_whitespace() || it == '>';
    let from_name = Some(rest.trim_start())
        .filter(|it| !it.is_empty() && !it.starts_with('>') && !it.starts_with("/>"))?;
    let (name, mut after) = from_name.split_at(
        from_name
            .find(|it| ends_word(it) || it == '=')
            .unwrap_or(from_name.len()),
    );
    if let Some(value) = after.trim_start().strip_prefix('=').map(str::trim_start) {
        after = match value.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                value[1..].split_once(quote).map_or("", |(_, after)| after)
            }
            _ => value.trim_start_matches(|it| !ends_word(it)),
        };
    }
    Some((name, rest.len() - after.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_rendering_leaves_out_is_removed() {
        for (text, left) in [
            ("a <!-- x --> b", "a  b"),
            ("a <!-- x\n\nx > x --> b", "a  b"),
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
            "if a < b && c > d, a <!-- that is never closed",
            "<details><summary>a</summary>\n\nb <https://example.com/c>\n</details>",
        ] {
            assert_eq!(as_rendered(text), text);
        }
    }

    #[test]
    fn any_mix_of_marks_gives_a_text_that_is_no_longer() {
        const PIECES: [&str; 24] = [
            "<", ">", "<!--", "-->", "<a ", "<?", "=", "\"", "'", "[", "]", "![", "](", "(", ")",
            "]: ", "`", "\n", "\n\n", " ", "é", "&#8203;", "\\", "- ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..12).filter_map(|_| random.choice(PIECES)));
            assert!(as_rendered(&text).len() <= text.len(), "{text:?}");
        }
    }
}
