//! How a check ends, and the evidence that goes with a failure.

use std::fmt::Display;

use jiff::Timestamp;
use serde_json::Value;

use crate::Exchange;

/// The outcome of a check, or of a step in one. A check that passes returns a few words on what it saw.
pub(super) type Verdict<T = String> = Result<T, Stop>;

/// The fixed texts of a check, which do not depend on its outcome.
#[derive(Clone, Copy, Debug)]
pub(super) struct About {
    pub(super) name: &'static str,
    pub(super) expected: &'static str,
    pub(super) remedy: &'static str,
}

/// Why a check did not pass.
#[derive(Clone, Debug)]
pub(super) enum Stop {
    Fail {
        problem: String,
        sent: String,
        received: String,
        /// Advice that replaces the check's default remedy, which is written for the check's likeliest fault.
        remedy: Option<&'static str>,
    },
    /// The check could not run. The text says what it needs, such as a flag or another check to pass.
    Skip(String),
    /// A skip that `--strict` accepts: the check is slow, or is about a feature that the server may leave out.
    Excused(String),
}

impl Stop {
    /// Returns the failure for a request that got no usable answer.
    pub(super) fn unanswered(sent: impl Display, cause: impl Display) -> Self {
        Self::Fail {
            problem: cause.to_string(),
            sent: sent.to_string(),
            received: "no usable answer".into(),
            remedy: None,
        }
    }

    pub(super) fn with_remedy(mut self, advice: &'static str) -> Self {
        if let Self::Fail { remedy, .. } = &mut self {
            *remedy = Some(advice);
        }
        self
    }

    /// Turns the failure of a prerequisite into a skip that says "needs `need`". A skip is returned unchanged.
    pub(super) fn blocking(self, need: impl Display) -> Self {
        match self {
            Self::Fail { .. } => Self::Skip(format!("needs {need}")),
            skip => skip,
        }
    }
}

/// Something that went over the wire, and can be shown beside a failure.
pub(super) trait Evidence {
    fn sent(&self) -> String;
    fn received(&self) -> String;

    fn fault(&self, problem: impl Display) -> Stop {
        Stop::Fail {
            problem: problem.to_string(),
            sent: self.sent(),
            received: self.received(),
            remedy: None,
        }
    }

    fn require(&self, holds: bool, problem: impl Display) -> Verdict<()> {
        if holds {
            Ok(())
        } else {
            Err(self.fault(problem))
        }
    }

    /// Like [`require`](Self::require), for a fault that the check's default remedy would not fix.
    fn require_or(&self, holds: bool, problem: impl Display, remedy: &'static str) -> Verdict<()> {
        self.require(holds, problem)
            .map_err(|stop| stop.with_remedy(remedy))
    }

    /// Parses `message[member]` as a time with a zone, and fails the check if it is not one.
    fn time(&self, message: &Value, member: &str) -> Verdict<Timestamp> {
        let text = message[member].as_str().unwrap_or_default();
        if let Ok(time) = text.parse() {
            return Ok(time);
        }
        let (problem, remedy) = if text.parse::<jiff::civil::DateTime>().is_ok() {
            (
                "has no time zone",
                "Write the time with its zone, as in 2026-10-01T12:05:00Z; in Python, use datetime.now(UTC)",
            )
        } else {
            (
                "is not an ISO 8601 time",
                "Send the time as a string, such as 2026-10-01T12:05:00Z",
            )
        };
        Err(self
            .fault(format!("{member} {problem}"))
            .with_remedy(remedy))
    }
}

impl Evidence for Exchange {
    fn sent(&self) -> String {
        let mut params = self.request["params"].clone();
        params
            .as_object_mut()
            .and_then(|params| params.shift_remove("_meta"));
        format!(
            "{} {params}",
            self.request["method"].as_str().unwrap_or_default()
        )
    }

    fn received(&self) -> String {
        format!("HTTP {} {}", self.status.as_u16(), self.answer)
    }
}
