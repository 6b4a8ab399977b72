//! Writing for people: results on stdout, logs on stderr, and other people's text kept harmless.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use console::{Alignment, measure_text_width, pad_str, style};
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::prelude::*;

static IS_HUSHED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start_logging(format: LogFormat) {
    let level = std::env::var("MCP_EVENTS_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    // Only our own lines: a dependency's debug output could hold a URL or a header.
    let ours = Targets::new().with_target("mcp_events", level.unwrap_or(LevelFilter::INFO));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(console::colors_enabled_stderr()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let unless_hushed = dynamic_filter_fn(move |line, _| {
        level.is_some() || *line.level() == Level::ERROR || !IS_HUSHED.load(Ordering::Relaxed)
    });
    tracing_subscriber::registry()
        .with(lines)
        .with(unless_hushed)
        .with(ours)
        .init();
}

/// While hushed, only errors are logged, unless `MCP_EVENTS_LOG` asks for more.
pub(crate) fn hush(is_hushed: bool) {
    IS_HUSHED.store(is_hushed, Ordering::Relaxed);
}

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone; it returns false.
pub(crate) fn say(line: impl Display) -> bool {
    writeln!(std::io::stdout(), "{line}").is_ok()
}

/// Prints rows in columns under a heading. The last column is not padded, so it may be long.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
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
pub(crate) fn plain(text: &str) -> String {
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

/// One word for a POSIX shell.
pub(crate) fn shell_word(text: &str) -> String {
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

/// How to run this binary again from any directory.
pub(crate) fn own_command() -> String {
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
