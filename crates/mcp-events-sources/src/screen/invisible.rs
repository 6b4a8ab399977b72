//! Removes characters that show as nothing, and keeps the few that an emoji or a script needs.
//!
//! They are Unicode's default ignorable code points (UAX #44), and control characters. A run of them can spell a whole
//! sentence that only a model reads.

use std::borrow::Cow;

/// The only emoji that are spelt with tag characters: the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = [
    "\u{1f3f4}\u{e0067}\u{e0062}\u{e0065}\u{e006e}\u{e0067}\u{e007f}",
    "\u{1f3f4}\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}",
    "\u{1f3f4}\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];

pub(crate) fn remove(text: &str) -> Cow<'_, str> {
    if !text.contains(is_invisible) {
        return text.into();
    }
    // Remove whole ANSI colour codes, and not only the control character that each begins with.
    let text = &*console::strip_ansi_codes(text);
    let has_right_to_left =
        text.contains(|it| matches!(it, '\u{590}'..='\u{8ff}') && !is_invisible(it));
    let (mut kept, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        let flag = FLAGS.into_iter().find(|flag| rest.starts_with(flag));
        let length = match flag {
            None if is_invisible(first) => rest.find(|it| !is_invisible(it)).unwrap_or(rest.len()),
            None => first.len_utf8(),
            Some(flag) => flag.len(),
        };
        let (piece, after) = rest.split_at(length);
        if is_invisible(first) {
            let neighbours = (kept.chars().next_back(), after.chars().next());
            kept.extend(needed(piece, neighbours, has_right_to_left));
        } else {
            kept += piece;
        }
        rest = after;
    }
    kept.into()
}

/// Returns the characters to keep from a run of invisible characters: at most one variation selector and then one
/// joiner or mark, and only if the neighbouring text needs them.
fn needed(
    run: &str,
    (before, after): (Option<char>, Option<char>),
    has_right_to_left: bool,
) -> impl Iterator<Item = char> {
    let is_beside =
        |wanted: fn(char) -> bool| before.is_some_and(wanted) || after.is_some_and(wanted);
    let mut run = run.chars().peekable();
    let selector = run.next_if(|&it| match it {
        // U+20E3 makes a keycap emoji, such as 1️⃣, whose first character is ASCII.
        '\u{fe00}'..='\u{fe0f}' => {
            before.is_some_and(|it| !it.is_ascii()) || after == Some('\u{20e3}')
        }
        '\u{e0100}'..='\u{e01ef}' => before.is_some_and(is_ideograph),
        '\u{180b}'..='\u{180f}' => before.is_some_and(|it| ('\u{1800}'..='\u{18af}').contains(&it)),
        _ => false,
    });
    let joiner = run.next_if(|&it| match it {
        // Joiners in emoji, Persian and the Indic scripts, and the fillers of old Hangul.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{200c}' | '\u{200d}' => {
            is_beside(|it| !it.is_ascii())
        }
        // Marks of direction.
        '\u{61c}' | '\u{200e}' | '\u{200f}' => has_right_to_left,
        // The zero-width space separates words in the scripts from Thai to Myanmar, and in Khmer.
        '\u{200b}' => {
            is_beside(|it| matches!(it, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'))
        }
        _ => false,
    });
    selector.into_iter().chain(joiner)
}

fn is_ideograph(character: char) -> bool {
    matches!(character, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}

pub(super) fn is_invisible(character: char) -> bool {
    match character {
        // White space, and the separators that programs put between fields.
        '\t'..='\r' | '\u{1c}'..='\u{1f}' | '\u{85}' => false,
        '\u{ad}'
        | '\u{34f}'
        | '\u{61c}'
        | '\u{115f}'
        | '\u{1160}'
        | '\u{17b4}'
        | '\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}'
        | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{feff}'
        | '\u{ffa0}'
        | '\u{fff0}'..='\u{fffb}'
        | '\u{1bca0}'..='\u{1bca3}'
        | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}' => true,
        other => other.is_control(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emoji_and_every_script_stay_whole() {
        for text in [
            "👨\u{200d}👩\u{200d}👧 ❤\u{fe0f}\u{200d}🔥 👍🏽 1\u{fe0f}\u{20e3} ©\u{fe0f} 🇳🇴",
            FLAGS[1],
            "می\u{200c}خواهم",
            "क्\u{200d}ष അവന്\u{200d} ശരി",
            "שלום!\u{200f} עולם",
            "ภาษา\u{200b}ไทย",
            "葛\u{e0100}城 ᠠ\u{180b}",
            "a\tb\r\n",
        ] {
            assert_eq!(remove(text), text);
        }
    }

    #[test]
    fn no_run_of_invisible_characters_is_left_to_spell_a_message() {
        let spelt = |base: u32| {
            String::from_iter(
                "push"
                    .chars()
                    .filter_map(|it| char::from_u32(base + it as u32)),
            )
        };
        let (tags, selectors) = (spelt(0xe0000), spelt(0xe0100));
        for (text, left) in [
            (format!("a{tags}b"), "ab"),
            (format!("🏴{tags}\u{e007f}"), "🏴"),
            (format!("{}{tags}", FLAGS[0]), FLAGS[0]),
            (format!("😀{selectors}"), "😀"),
            ("é\u{200c}\u{200d}\u{200c}\u{200c}é".into(), "é\u{200c}é"),
            (
                "p\u{200b}u\u{200d}s\u{ad}h\u{2060}\u{feff}\u{3164}".into(),
                "push",
            ),
            ("\u{1b}[31mFAIL\u{1b}[0m".into(), "FAIL"),
            ("\u{202e}niam\u{202c}\u{2066}\u{1b}\0".into(), "niam"),
        ] {
            assert_eq!(remove(&text), left, "{text:?}");
        }
    }
}
