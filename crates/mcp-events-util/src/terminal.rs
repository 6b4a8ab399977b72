//! Output for people: prints results on stdout, and escapes untrusted text so that it cannot control the terminal.

use std::fmt::Display;
use std::io::Write;

use console::{Alignment, measure_text_width, pad_str, style};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// How times are printed, as in `2026-10-01 15:00:00+02:00`. `--since` and `--until` read this form too.
pub(crate) const TIME_FORMAT: &str = "%F %T%:z";

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone; it returns false.
pub fn say(line: impl Display) -> bool {
    writeln!(std::io::stdout(), "{line}").is_ok()
}

/// Prints rows in columns under a heading. The last column is not padded, so it may be long.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows = rows.into_iter().map(|row| row.map(|cell| plain(&cell)));
    let rows: Vec<_> = [heading.map(|word| style(word).dim().to_string())]
        .into_iter()
        .chain(rows)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..N - 1).map(width).chain([0]).collect();
    for row in &rows {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None))
            .collect();
        say(cells.join("  ").trim_end());
    }
}

/// Escapes whatever could break a line, move the cursor or reorder the text. JSON stays valid JSON.
pub fn plain(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.chars()
        .map(|c| {
            if is_unsafe(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Formats a time in the reader's zone.
pub fn local_time(time: Timestamp) -> String {
    let time = time.to_zoned_datetime(TimeZone::system());
    time.strftime(TIME_FORMAT).to_string()
}

/// Puts each UTC time in a text from the server into the reader's zone. A time in quotes is a user's value, and stays.
pub fn with_local_times(text: &str) -> String {
    let mut is_quoted = false;
    let words = text.split(' ').map(|word| {
        let bare = word.trim_end_matches(['.', ',', ':', ';']);
        is_quoted ^= word.replace("\\\"", "").matches('"').count() % 2 == 1;
        match bare.parse() {
            Ok(time) if bare.ends_with('Z') && !is_quoted => local_time(time) + &word[bare.len()..],
            _ => word.to_owned(),
        }
    });
    Vec::from_iter(words).join(" ")
}

/// Quotes a text, if necessary, so that a POSIX shell reads it as one word.
pub fn shell_word(text: &str) -> String {
    let is_bare = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-:=+".contains(c));
    if is_bare {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Returns the shell word that runs this binary again from any directory.
pub fn own_command() -> String {
    let typed = std::env::args_os()
        .next()
        .map(std::path::PathBuf::from)
        .unwrap_or_default();
    let path = if typed.components().count() > 1 {
        std::path::absolute(&typed).unwrap_or(typed)
    } else {
        typed
    };
    shell_word(&path.to_string_lossy())
}
