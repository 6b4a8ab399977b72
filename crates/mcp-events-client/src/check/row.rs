//! One row of a report. The table, JSON and JUnit outputs are all made from rows.

use serde::Serialize;

/// One check's outcome. Its text is already masked and escaped.
#[derive(Debug, Serialize)]
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) status: Status,
    pub(super) detail: String,
    #[serde(flatten)]
    pub(super) finding: Option<Finding>,
    /// True for a failure, and for a skip that `--strict` does not accept.
    #[serde(skip)]
    pub(super) fails_the_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Pass,
    Fail,
    Skip,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) sent: String,
    pub(super) received: String,
    pub(super) expected: &'static str,
    pub(super) remedy: &'static str,
}

impl Finding {
    pub(super) fn lines(&self) -> [(&'static str, &str); 4] {
        [
            ("sent", &self.sent),
            ("received", &self.received),
            ("expected", self.expected),
            ("remedy", self.remedy),
        ]
    }
}
