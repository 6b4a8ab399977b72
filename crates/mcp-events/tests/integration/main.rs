//! The library, as a program that embeds it sees it.

#![expect(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod batch;
mod middleware;
mod sources;
