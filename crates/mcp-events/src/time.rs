//! The two clocks. A time that is stored or told to others is a [`WallTime`], a deadline is an [`Instant`],
//! and a span is a [`Duration`].

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::{Deserialize, Serialize};

/// Longer spans count as this long, so that no sum of a time and a span can overflow.
const LONGEST_SPAN: Duration = Duration::from_secs(200 * 365 * 24 * 3600);

/// The difference between two readings of the wall clock above which the clock is taken to have jumped. Drift or a slow
/// request cannot explain so much.
pub(crate) const CLOCK_JUMP: Duration = Duration::from_secs(60);

/// A reading of the wall clock, in milliseconds since the Unix epoch. That clock can jump either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct WallTime(pub(crate) i64);

impl WallTime {
    pub(crate) const EPOCH: Self = Self(0);

    pub(crate) fn now() -> Self {
        Self(Timestamp::now().as_millisecond())
    }

    /// Parses a time in any form that [`to_rfc3339`] takes. Returns `None` if the text is not a time, or has no zone.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let time: Timestamp = to_rfc3339(text)?.parse().ok()?;
        Some(Self(time.as_millisecond()))
    }

    /// Returns the time from `earlier` to `self`, or zero if `earlier` is not earlier.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    pub(crate) fn unix_seconds(self) -> i64 {
        self.0 / 1000
    }

    pub(crate) fn rfc3339(self) -> String {
        format!(
            "{:.3}",
            Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
        )
    }
}

impl Add<Duration> for WallTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + bounded(span).as_millis() as i64)
    }
}

impl Sub<Duration> for WallTime {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0 - bounded(span).as_millis() as i64)
    }
}

/// A UTC day, as the number of days since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct Day(pub(crate) i64);

impl Day {
    const MILLISECONDS: i64 = 86_400_000;

    pub(crate) fn of(time: WallTime) -> Self {
        Self(time.0.div_euclid(Self::MILLISECONDS))
    }

    /// Parses a date such as `2026-10-01`, or a time with a zone, which stands for its UTC day.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let time = WallTime::parse(text).or_else(|| WallTime::parse(&format!("{text}T00:00:00Z")));
        time.map(Self::of)
    }

    pub(crate) fn date(self) -> String {
        let mut start = WallTime(self.0 * Self::MILLISECONDS).rfc3339();
        start.truncate("2026-10-01".len());
        start
    }
}

/// A range of time that includes both its ends. An end that is `None` is unbounded.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Period {
    pub(crate) since: Option<WallTime>,
    pub(crate) until: Option<WallTime>,
}

impl Period {
    pub(crate) fn includes(self, time: WallTime) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time <= until)
    }
}

/// One reading of both clocks. Decisions take it as an argument, so their tests never sleep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) wall: WallTime,
    pub(crate) steady: Instant,
}

impl Now {
    pub(crate) fn read() -> Self {
        Self {
            wall: WallTime::now(),
            steady: Instant::now(),
        }
    }

    /// Converts a deadline on the steady clock to a wall-clock time. The deadline may be in the past.
    pub(crate) fn wall_at(self, deadline: Instant) -> WallTime {
        self.wall + deadline.saturating_duration_since(self.steady)
            - self.steady.saturating_duration_since(deadline)
    }

    /// Converts a stored wall-clock time to a deadline on the steady clock. The deadline is at most `longest` away, in
    /// case the wall clock has been set back since the time was stored.
    pub(crate) fn deadline(self, stored: WallTime, longest: Duration) -> Instant {
        self.steady + stored.since(self.wall).min(longest)
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self {
            wall: self.wall + span,
            steady: self.steady + bounded(span),
        }
    }
}

/// Caps a span, such as one from the settings, so that adding it to an [`Instant`] cannot overflow.
pub(crate) fn bounded(span: Duration) -> Duration {
    span.min(LONGEST_SPAN)
}

/// Converts a time to RFC 3339, from any form that [`NewEvent::timestamp`](crate::NewEvent::timestamp) takes.
/// Returns `None` if the text is no time, or has no zone.
pub fn to_rfc3339(text: &str) -> Option<String> {
    if is_rfc3339(text) {
        return Some(text.into());
    }
    let joined = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [date, time, "UTC" | "GMT" | "Z"] => format!("{date}T{time}Z"),
        // After the offset, Go adds the zone's name and a reading of its steady clock.
        [date, time, offset, ..] if offset.starts_with(['+', '-']) => {
            format!("{date}T{time}{offset}")
        }
        _ => text.trim().into(),
    };
    let time = joined
        .parse::<Timestamp>()
        .or_else(|_| DateTimeParser::new().parse_timestamp(text));
    Some(time.ok()?.to_string()).filter(|text| is_rfc3339(text))
}

/// Whether a text is strictly RFC 3339. jiff accepts more forms than some subscribers' parsers do, so the text's shape
/// is checked too.
fn is_rfc3339(text: &str) -> bool {
    let shape: String = text
        .chars()
        .map(|c| if c.is_ascii_digit() { '0' } else { c })
        .collect();
    let Some(rest) = shape.strip_prefix("0000-00-00T00:00:00") else {
        return false;
    };
    let zone = rest
        .strip_prefix(".0")
        .map_or(rest, |digits| digits.trim_start_matches('0'));
    matches!(zone, "Z" | "+00:00" | "-00:00") && text.parse::<Timestamp>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_is_read_as_programs_print_it() {
        for printed in [
            "2026-12-01 10:00:00+00:00",
            "2026-12-01T10:00:00+0000",
            "2026-12-01 10:00:00+00",
            "2026-12-01 15:30:00+05:30",
            "2026-12-01T10:00Z",
            "2026-12-01T11:00+01:00[Europe/Paris]",
            "2026-12-01 10:00:00 +0000 UTC",
            "2026-12-01 02:00:00 -0800 PST m=+0.000012345",
            "2026-12-01 10:00:00 UTC",
            "2026-12-01t10:00:00z",
            "Tue, 01 Dec 2026 10:00:00 GMT",
        ] {
            assert_eq!(
                to_rfc3339(printed).as_deref(),
                Some("2026-12-01T10:00:00Z"),
                "{printed}"
            );
        }
        let exact = "2026-10-01T12:05:00.123456+02:00";
        assert_eq!(to_rfc3339(exact).as_deref(), Some(exact));
    }

    #[test]
    fn a_timestamp_needs_a_zone_and_a_real_date() {
        for bad in [
            "2026-10-01T12:05:00",
            "2026-10-01 12:05:00",
            "2026-10-01 12:05:00 IST",
            "2026-02-30T12:05:00Z",
            "-000001-10-01T12:05:00Z",
            "2026-10-01",
            "now",
        ] {
            assert_eq!(to_rfc3339(bad), None, "{bad}");
        }
    }
}
