//! Checking the times, texts and tenants that narrow a list.

use crate::error::OperationError;
use crate::protocol::{Tenant, tenant};
use crate::time::{Period, WallTime};

/// The longest text that can be searched for, in characters.
const MAX_TEXT: usize = 1000;

pub(super) fn period(
    since: &Option<String>,
    until: &Option<String>,
) -> Result<Period, OperationError> {
    let period = Period {
        since: since.as_deref().map(|it| time("since", it)).transpose()?,
        until: until.as_deref().map(|it| time("until", it)).transpose()?,
    };
    match period.since.zip(period.until) {
        Some((since, until)) if since > until => Err(OperationError::Invalid(format!(
            "since is {}, which is after until, {}",
            since.rfc3339(),
            until.rfc3339()
        ))),
        _ => Ok(period),
    }
}

/// Checks a text to search for. An empty text would match everything, so it becomes `None`.
pub(super) fn text(name: &str, text: &Option<String>) -> Result<Option<String>, OperationError> {
    if text.iter().any(|text| text.chars().count() > MAX_TEXT) {
        let problem = format!("{name} is longer than {MAX_TEXT} characters");
        return Err(OperationError::Invalid(problem));
    }
    Ok(text.clone().filter(|text| !text.is_empty()))
}

pub(crate) fn tenant(name: &Option<String>) -> Result<Option<Tenant>, OperationError> {
    let invalid = || OperationError::Invalid(format!("tenant must be {}", tenant::FORM));
    let checked = name
        .as_deref()
        .map(|it| Tenant::new(it).ok_or_else(invalid));
    checked.transpose()
}

fn time(name: &str, text: &str) -> Result<WallTime, OperationError> {
    WallTime::parse(text).ok_or_else(|| {
        OperationError::Invalid(format!(
            "{name} is {:?}, which is no time with a zone; write one like 2026-10-01T15:00:00Z or \
             2026-10-01T15:00:00+02:00, with the + as %2B in a URL",
            format!("{text:.64}")
        ))
    })
}
