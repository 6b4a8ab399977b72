//! Fuzzes the parser that `PARSER` names, which is also the name of its seed. CONTRIBUTING.md has the command.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|input: &[u8]| mcp_events_cli::fuzzing::parse(&PARSER, input));
