//! The commands' entry points for `cargo fuzz`.

use super::objects::Splitter;
use super::period::PeriodFlags;

/// Checks that the same objects are found however the input is divided into reads.
pub(crate) fn objects(bytes: &[u8]) {
    let split = |read_size: usize| {
        let mut splitter = Splitter::new(200);
        let reads = bytes.chunks(read_size);
        let mut objects = Vec::from_iter(reads.flat_map(|read| splitter.feed(read)));
        objects.extend(splitter.finish());
        objects
    };
    assert_eq!(split(3), split(usize::MAX));
}

/// Parses the first line as `--since`, and the second as `--until`.
pub(crate) fn period(text: &str) {
    let mut lines = text.lines().map(String::from);
    let flags = PeriodFlags {
        since: lines.next().filter(|line| !line.is_empty()),
        until: lines.next(),
    };
    drop(flags.filters());
}
