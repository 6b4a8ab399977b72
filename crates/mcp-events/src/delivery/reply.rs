//! What a callback's reply, or the lack of one, means.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};

use super::scheduler::{Attempted, Fault};
use crate::egress::Failure;

impl Attempted {
    pub(super) fn of_reply<B>(reply: &Response<B>) -> Self {
        match reply.status() {
            status if status.is_success() => Self::Delivered,
            status @ (StatusCode::GONE | StatusCode::PAYLOAD_TOO_LARGE) => {
                Self::Refused(Failure::of_status(status))
            }
            status => Self::Failed {
                failure: Failure::of_status(status),
                fault: Fault::of_status(status),
                retry_after: retry_after(reply.headers()),
            },
        }
    }

    pub(super) fn of_failure(failure: Failure) -> Self {
        Self::Failed {
            failure,
            fault: Fault::Callback,
            retry_after: None,
        }
    }

    pub(super) fn into_cause(self) -> Option<String> {
        match self {
            Self::Failed { failure, .. } | Self::Refused(failure) => Some(failure.cause),
            _ => None,
        }
    }
}

/// Reads a `Retry-After` header, which is a number of seconds or a date. Returns `None` for a date that has passed.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let read = |value: &str| {
            retry_after(&HeaderMap::from_iter([(
                RETRY_AFTER,
                value.parse().unwrap(),
            )]))
        };
        assert_eq!(read("120"), Some(Duration::from_secs(120)));
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!((3000..=3600).contains(&read(&in_an_hour).unwrap().as_secs()));
        assert_eq!(
            (
                read("-1"),
                read("soon"),
                read("Thu, 01 Jan 1970 00:00:00 GMT")
            ),
            (None, None, None)
        );
    }
}
