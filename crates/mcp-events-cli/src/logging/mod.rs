//! The log on stderr.

mod flood;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::ZonedDateTime;
use mcp_events_util::terminal::plain;
use tracing::Level;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

use self::flood::FloodLimit;
pub(crate) use self::flood::sum_up;

/// The library's target for erasures and revocations. They are logged at any level, to be repeated after a restore.
const AUDIT: &str = "mcp_events::audit";

static IS_HUSHED: AtomicBool = AtomicBool::new(false);
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Starts each line of a text log with the time in the reader's zone. A JSON log stays in UTC.
struct LocalTime;

impl FormatTime for LocalTime {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "{}", ZonedDateTime::now().strftime("%FT%T%.3f%:z"))
    }
}

/// Writes one field of a text log. A value can quote a stranger, so its control characters are escaped, and its further
/// lines are indented. It can then neither control a terminal nor pass for a line of the server's own.
fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    let value = format!("{value:?}");
    line.write_str(&Vec::from_iter(value.lines().map(plain)).join("\n    "))
}

pub(crate) fn start(format: LogFormat) {
    IS_JSON.store(matches!(format, LogFormat::Json), Ordering::Relaxed);
    let level = std::env::var("MCP_EVENTS_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    // Only our own lines: a dependency's debug output could hold a URL or a header.
    let ours = Targets::new()
        .with_target("mcp_events", level.unwrap_or(LevelFilter::INFO))
        .with_target(AUDIT, Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines
            .with_timer(LocalTime)
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .with_ansi(console::colors_enabled_stderr())
            .boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let unless_hushed = dynamic_filter_fn(move |line, _| {
        level.is_some() || *line.level() == Level::ERROR || !IS_HUSHED.load(Ordering::Relaxed)
    });
    tracing_subscriber::registry()
        .with(lines)
        .with(FloodLimit::start())
        .with(unless_hushed)
        .with(ours)
        .init();
}

/// While hushed, only errors are logged, unless `MCP_EVENTS_LOG` asks for more.
pub(crate) fn hush(is_hushed: bool) {
    IS_HUSHED.store(is_hushed, Ordering::Relaxed);
}

pub(crate) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}
