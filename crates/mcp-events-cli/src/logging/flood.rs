//! Keeps one kind of line from flooding the log, whether a stranger, a caller or a child process causes it.
//!
//! In each period, the first lines from each place in the code are written, and the rest are summed up at its end.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

const PERIOD: Duration = Duration::from_secs(10);

static TALLIES: LazyLock<Mutex<HashMap<Identifier, Tally>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Tally {
    written: usize,
    left_out: usize,
    /// The message of the first line that was left out.
    example: String,
}

pub(super) struct FloodLimit;

impl FloodLimit {
    pub(super) fn start() -> Self {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(PERIOD);
                sum_up();
            }
        });
        Self
    }
}

impl<S: Subscriber> Layer<S> for FloodLimit {
    fn event_enabled(&self, line: &Event<'_>, _: Context<'_, S>) -> bool {
        let Some(limit) = limit(line.metadata()) else {
            return true;
        };
        let mut tallies = TALLIES.lock();
        let tally = tallies.entry(line.metadata().callsite()).or_default();
        if tally.written < limit {
            tally.written += 1;
            return true;
        }
        if tally.left_out == 0 {
            line.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                if field.name() == "message" {
                    tally.example = format!("{value:?}");
                }
            });
        }
        tally.left_out += 1;
        false
    }
}

/// Returns how many such lines are written in a period, or `None` for all of them.
fn limit(line: &Metadata<'_>) -> Option<usize> {
    match line.target() {
        "mcp_events::refusal" => Some(10),
        // An operator needs every erasure and revocation, and has asked for every attempt or debug line.
        super::AUDIT | "mcp_events::attempt" | module_path!() => None,
        _ if *line.level() > Level::INFO => None,
        _ => Some(200),
    }
}

/// Writes a summary of each kind of line that was left out, and begins a new period.
pub(crate) fn sum_up() {
    let tallies = std::mem::take(&mut *TALLIES.lock());
    for Tally {
        left_out, example, ..
    } in tallies.into_values().filter(|it| it.left_out > 0)
    {
        tracing::warn!(
            "left out {left_out} more lines in the last {PERIOD:?}, such as: {example:.200}"
        );
    }
}
