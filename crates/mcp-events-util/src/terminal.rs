//! Output for people: prints results on stdout, and escapes untrusted text so that it cannot control the terminal.

use std::fmt::Display;
use std::io::Write;

use console::{Alignment, measure_text_width, pad_str, style};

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
