//! Reads the audit lines back from a server's log, in either format.
//!
//! A log quotes what strangers send, and the changes read here destroy data. So a line counts only if the server's own
//! message is an audit message. Text that is quoted further on in a line never counts.

use jiff::Timestamp;
use mcp_events::report::{Erasure, Revocation};
use serde::Deserialize;

const LEVELS: [&str; 5] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR"];

/// A change that a restore undoes.
#[derive(Debug)]
pub(crate) enum Change {
    Revocation(Revocation),
    Erasure(Erasure),
    RemovedConnection { source: String, id: String },
    ChangedSecret { source: String, id: String },
}

/// One line of the log, with the fields that audit lines have.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Line {
    message: String,
    request: String,
    source: String,
    id: String,
}

impl Line {
    /// Returns a line and its time, or `None` if the server did not log it. A prefix such as journalctl's is skipped.
    pub(crate) fn parse(text: &str) -> Option<(Timestamp, Self)> {
        let text = console::strip_ansi_codes(text.trim_start_matches('\u{feff}'));
        let (head, json) = text.split_at(text.find('{').unwrap_or(text.len()));
        Self::of_text(head, json).or_else(|| Self::of_json(json))
    }

    fn of_text(head: &str, request: &str) -> Option<(Timestamp, Self)> {
        let words = Vec::from_iter(head.split_whitespace());
        let level = words.iter().position(|word| LEVELS.contains(word))?;
        let time = words[..level].last()?.parse().ok()?;
        let words = &words[level + 1..];
        let message = words.iter().copied().take_while(|word| !word.contains('='));
        let field = |name| {
            let value = words.iter().find_map(|word| word.strip_prefix(name));
            value.unwrap_or_default().trim_matches('"').into()
        };
        let line = Self {
            message: Vec::from_iter(message).join(" "),
            request: request.into(),
            source: field("source="),
            id: field("id="),
        };
        Some((time, line))
    }

    fn of_json(json: &str) -> Option<(Timestamp, Self)> {
        let line: serde_json::Value = serde_json::from_str(json).ok()?;
        let time = line["timestamp"].as_str()?.parse().ok()?;
        Some((time, Self::deserialize(line).unwrap_or_default()))
    }

    /// Returns the change that an audit line records, or `None` for any other line.
    pub(crate) fn change(self) -> serde_json::Result<Option<Change>> {
        let Self {
            message,
            request,
            source,
            id,
        } = self;
        Ok(Some(match &*message {
            "revoking" => Change::Revocation(serde_json::from_str(&request)?),
            "erasing" => Change::Erasure(serde_json::from_str(&request)?),
            "removed a connection" => Change::RemovedConnection { source, id },
            "changed a connection's secret" => Change::ChangedSecret { source, id },
            _ => return Ok(None),
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const REQUEST: &str = r#"{"tenant":"a  INFO b"}"#;

    fn in_both_formats() -> [String; 2] {
        let json = json!({ "timestamp": "2026-10-01T13:00:00Z", "level": "INFO", "message": "erasing", "request": REQUEST });
        [
            format!("2026-10-01T15:00:00.000+02:00  INFO erasing request={REQUEST}"),
            json.to_string(),
        ]
    }

    #[test]
    fn a_line_is_read_however_it_was_saved() {
        for line in in_both_formats() {
            for prefix in [
                "",
                "\u{feff}",
                "\x1b[2m",
                "Oct 01 15:00:01 host mcp-events[7]: ",
                "events-1  | 2026-10-01T13:00:01Z ",
            ] {
                let (time, line) = Line::parse(&format!("{prefix}{line}\r")).unwrap();
                assert_eq!(time.to_string(), "2026-10-01T13:00:00Z");
                let Ok(Some(Change::Erasure(erasure))) = line.change() else {
                    panic!("no erasure after {prefix:?}");
                };
                assert_eq!(erasure.tenant.unwrap(), "a  INFO b");
            }
        }
    }

    #[test]
    fn an_audit_line_that_another_line_quotes_is_no_change() {
        for quoted in in_both_formats() {
            let json = json!({ "timestamp": "2026-10-01T13:00:00Z", "level": "INFO", "message": format!("upstream: {quoted}") });
            for line in [
                format!("2026-10-01T15:00:00.000+02:00  INFO upstream: {quoted}"),
                json.to_string(),
            ] {
                assert!(
                    Line::parse(&line).unwrap().1.change().unwrap().is_none(),
                    "{line}"
                );
            }
        }
    }
}
