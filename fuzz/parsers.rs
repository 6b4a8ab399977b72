//! Fuzzes the parser that `PARSER` names, which is also the name of its seed. CONTRIBUTING.md has the command.

#![no_main]

use std::panic;
use std::sync::LazyLock;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap_or_default());

/// The server catches the panics of feed-rs, so they do not end a run. One that is not caught still does.
fn pass_over_caught_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic
            .location()
            .is_some_and(|it| it.file().contains("feed-rs"))
        {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(
    init: pass_over_caught_panics(),
    |input: &[u8]| mcp_events_cli::fuzzing::parse(&PARSER, input)
);
