//! Splits a text into its words, and finds its mentions.

use icu_normalizer::ComposingNormalizerBorrowed;
use unicode_segmentation::UnicodeSegmentation;

/// Returns a text's words and punctuation marks, with one space before and after each. One such text contains another
/// exactly if it has it as whole words. A text of nothing but spaces becomes empty.
pub(super) fn spaced(text: &str) -> String {
    let text = ComposingNormalizerBorrowed::new_nfkc().normalize(text);
    let text = text
        .replace(['‘', '’', 'ʼ'], "'")
        .replace(['“', '”'], "\"")
        .replace(['‐', '‑'], "-")
        .replace(['\u{ad}', '\u{fe0f}'], "");
    let mut spaced = String::with_capacity(text.len() + 2);
    for segment in text.split_word_bounds().filter(|it| !it.trim().is_empty()) {
        let mut start = 0;
        let marks = segment.match_indices(|it: char| it.is_ascii_punctuation());
        for (at, mark) in marks.filter(|&(at, _)| !is_within_word(segment, at)) {
            push(&mut spaced, &segment[start..at]);
            push(&mut spaced, mark);
            start = at + 1;
        }
        push(&mut spaced, &segment[start..]);
    }
    spaced
}

fn push(spaced: &mut String, word: &str) {
    if !word.is_empty() {
        let before = if spaced.is_empty() { " " } else { "" };
        spaced.extend([before, word, " "]);
    }
}

/// Whether the mark at `at` is part of a number such as `1.5`, or of a negation such as `can't`. Unicode also joins
/// `Rust's`, `node.js` and `_down_`, in which a person expects to find `Rust`, `node` and `down`.
fn is_within_word(segment: &str, at: usize) -> bool {
    matches!(
        segment.as_bytes()[at.saturating_sub(1)..],
        [b'0'..=b'9', b'.' | b',', b'0'..=b'9', ..] | [b'n' | b'N', b'\'', b't' | b'T']
    )
}

/// Returns each login that a text has as `@login`. An email address or a URL's path is no mention.
pub(super) fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let is_of_login = |it: char| it.is_ascii_alphanumeric() || "-_./".contains(it);
    text.split_whitespace().flat_map(move |chunk| {
        let url_start = chunk.find("://").unwrap_or(chunk.len());
        chunk.match_indices('@').filter_map(move |(at, _)| {
            let (before, after) = (&chunk[..at], &chunk[at + 1..]);
            let is_address = before.ends_with(|it: char| it.is_ascii_alphanumeric());
            let is_path = url_start < at && before.ends_with('/');
            let login = after.split(|it| !is_of_login(it)).next()?;
            let login = login.trim_end_matches(['-', '_', '.', '/']);
            (!is_address && !is_path && !login.is_empty()).then_some(login)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_found_only_as_a_whole() {
        for (text, words, is_found) in [
            ("the site is down!", "down", true),
            ("download it", "down", false),
            ("we trust it", "rust", false),
            ("rust’s borrow checker", "rust", true),
            ("it is _down_ now", "down", true),
            ("i can’t \u{a0}\nlog in", "can't log in", true),
            ("i can't login", "can't log in", false),
            ("we won't", "won", false),
            ("l’école", "e\u{301}cole", true),
            ("written in c++.", "c++", true),
            ("written in c.", "c++", false),
            ("node.js 22", "node", true),
            ("it costs 1,500", "500", false),
            ("error 500.", "500", true),
            ("сервер упал", "упал", true),
            ("сервер упала", "упал", false),
            ("服务器宕机了", "宕机", true),
            ("ระบบล่มแล้ว", "ล่ม", true),
            ("किताबें", "किताब", false),
        ] {
            assert_eq!(spaced(text).contains(&spaced(words)), is_found, "{text}");
        }
        assert_eq!(spaced(" \n"), "");
    }

    #[test]
    fn a_mention_is_a_whole_login() {
        let text = "@ada, (@adam) @a-b. @org/team @x/@y <@U01|jo> _@it_ 请@li看 @ada.l's \
                    bob@ada.example https://e.test/@path @ @";
        let expected = "ada adam a-b org/team x y U01 it li ada.l";
        assert_eq!(Vec::from_iter(mentions(text)).join(" "), expected);
    }
}
