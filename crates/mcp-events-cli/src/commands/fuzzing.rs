//! The commands' entry points for `cargo fuzz`.

use super::objects::Splitter;
use super::period::PeriodFlags;

/// The objects are the same wherever the reads end.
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

/// `--since` on the first line, and `--until` on the second.
pub(crate) fn period(text: &str) {
    let mut lines = text.lines().map(String::from);
    let flags = PeriodFlags {
        since: lines.next().filter(|line| !line.is_empty()),
        until: lines.next(),
    };
    drop(flags.filters());
}
