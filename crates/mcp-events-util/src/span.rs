//! Durations as people write them, in the config and in flags.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

/// A duration such as `250ms`, `30s` or `7d`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        let span = text
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(days_are_24_hours));
        let duration = span.and_then(Duration::try_from);
        duration.map(Self).map_err(|_| {
            format!(r#"{text:?} is no duration; write one like "250ms", "30s", "2h" or "7d""#)
        })
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
