//! A period, as people write its start and its end. The commands and the dashboard both read times here.

use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::span::Span;
use crate::terminal::TIME_FORMAT;

const EXAMPLES: &str = "write 1h for an hour ago; a local time such as 15:00, \"yesterday 15:00\", 2026-10-01 or \
                        \"2026-10-01 15:00\"; or 2026-10-01T15:00:00Z";

/// Reads the start and the end of a period, in the time zone of `now`. Each end comes as the name that an error calls
/// it by, and its text.
pub fn read(
    [since, until]: [(&str, Option<&str>); 2],
    now: &ZonedDateTime,
) -> Result<[Option<Timestamp>; 2], String> {
    let read = |(name, text): (&str, Option<&str>), end| {
        let read = |text: &str| {
            moment(text.trim(), end, now)
                .and_then(|time| time.checked_add(rest_of_second(text, end)).ok())
                .ok_or_else(|| format!("{name} {text:?} is no time; {EXAMPLES}"))
        };
        text.map(read).transpose()
    };
    let start = read(since, End::Since)?;
    let end = read(until, End::Until { since: start })?;
    let local = |time: Timestamp| {
        time.to_zoned_datetime(now.time_zone().clone())
            .strftime(TIME_FORMAT)
    };
    match start.zip(end) {
        Some((start, end)) if start > end => Err(format!(
            "{} is {}, which is after {}, {}",
            since.0,
            local(start),
            until.0,
            local(end)
        )),
        _ => Ok([start, end]),
    }
}

#[derive(Clone, Copy)]
enum End {
    Since,
    Until { since: Option<Timestamp> },
}

/// Tables print whole seconds. So a period includes all of its last second, or a time from a table would miss its row.
fn rest_of_second(text: &str, end: End) -> SignedDuration {
    match end {
        End::Until { .. } if text.contains(':') && !text.contains('.') => {
            SignedDuration::from_millis(999)
        }
        _ => SignedDuration::ZERO,
    }
}

fn moment(text: &str, end: End, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = &text
        .replace("today", &now.date().to_string())
        .replace("yesterday", &now.date().yesterday().ok()?.to_string())
        .replace("now", "0s");
    // jiff wants two digits for the hour after a date.
    let text = &match text.split_once(' ') {
        Some((day, time)) if time.find(':') == Some(1) => format!("{day} 0{time}"),
        _ => text.clone(),
    };
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    // jiff would read 15:00:00 as a span too.
    let span = text.trim_start_matches('-').trim_end_matches(" ago");
    if let (Ok(Span(span)), false) = (span.parse(), text.contains(':')) {
        return now.timestamp().checked_sub(span).ok();
    }
    let local = |time: DateTime| {
        Some(
            time.to_zoned_datetime(now.time_zone().clone())
                .ok()?
                .timestamp(),
        )
    };
    if !text.contains(':') {
        let day: Date = text.parse().ok()?;
        return match end {
            End::Since => local(day.into()),
            End::Until { .. } => {
                Some(local(day.tomorrow().ok()?.into())? - SignedDuration::from_millis(1))
            }
        };
    }
    if let Ok(time) = text.parse() {
        return local(time);
    }

    // For `--since`, a time with no date means its latest occurrence. For `--until`, it means the first occurrence
    // after `--since`, or today's if there is no `--since`.
    let (hour, rest) = text
        .split_once(':')
        .filter(|(_, rest)| !rest.contains(['+', '-']))?;
    let time: Time = format!("{hour:0>2}:{rest}").parse().ok()?;
    if let End::Until { since } = end {
        let Some(since) = since else {
            return local(now.date().to_datetime(time));
        };
        let day = since.to_zoned_datetime(now.time_zone().clone()).date();
        let same_day = local(day.to_datetime(time)).filter(|&until| until >= since);
        return same_day.or(local(day.tomorrow().ok()?.to_datetime(time)));
    }
    let today = local(now.date().to_datetime(time)).filter(|&today| today <= now.timestamp());
    today.or(local(now.date().yesterday().ok()?.to_datetime(time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(since: &str, until: &str) -> Result<[String; 2], String> {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(2));
        let now = jiff::civil::date(2026, 10, 2)
            .at(15, 0, 0, 0)
            .to_zoned_datetime(zone)
            .unwrap();
        let ends = [("--since", since), ("--until", until)];
        let ends = ends.map(|(name, text)| (name, Some(text).filter(|text| !text.is_empty())));
        Ok(super::read(ends, &now)?
            .map(|time| time.map(|it| format!("{it:.0}")).unwrap_or_default()))
    }

    #[test]
    fn times_are_read_as_people_mean_them() {
        for (since, meant) in [
            ("1h", "2026-10-02T12:00:00Z"),
            ("90m ago", "2026-10-02T11:30:00Z"),
            ("2d", "2026-09-30T13:00:00Z"),
            ("3:00", "2026-10-02T01:00:00Z"),
            ("14:30:00", "2026-10-02T12:30:00Z"),
            ("23:00", "2026-10-01T21:00:00Z"),
            ("yesterday 09:00", "2026-10-01T07:00:00Z"),
            ("today", "2026-10-01T22:00:00Z"),
            ("2026-10-01 15:00", "2026-10-01T13:00:00Z"),
            ("2026-10-01 15:00:00+09:00", "2026-10-01T06:00:00Z"),
            ("2026-10-01T15:00:00-05:00", "2026-10-01T20:00:00Z"),
        ] {
            assert_eq!(read(since, "").unwrap()[0], meant, "{since}");
        }
        for (since, until, meant) in [
            ("14:00", "16:00", "2026-10-02T14:00:00Z"),
            ("", "16:00", "2026-10-02T14:00:00Z"),
            ("", "14:00", "2026-10-02T12:00:00Z"),
            ("23:00", "1:00", "2026-10-01T23:00:00Z"),
            ("", "2026-10-01", "2026-10-01T21:59:59Z"),
            ("1h", "now", "2026-10-02T13:00:00Z"),
        ] {
            assert_eq!(read(since, until).unwrap()[1], meant, "{until}");
        }
    }

    #[test]
    fn what_could_mean_two_times_or_none_is_refused_with_examples() {
        for since in [
            "3",
            "15",
            "three",
            "25:00",
            "15:00+02:00",
            "10/01/2026",
            "1 month",
            "2026-02-31",
        ] {
            let refusal = read(since, "").unwrap_err();
            assert!(refusal.contains(EXAMPLES), "{since}: {refusal}");
        }
        assert!(read("1h", "2h").unwrap_err().contains("after --until"));
    }

    #[test]
    fn a_period_includes_its_last_second_unless_a_fraction_is_given() {
        let read = |text| {
            let ends = [("--since", Some(text)), ("--until", Some(text))];
            super::read(ends, &ZonedDateTime::now())
                .unwrap()
                .map(|it| format!("{:.3}", it.unwrap()))
        };
        assert_eq!(
            read("2026-10-01 15:00:07+02:00"),
            ["2026-10-01T13:00:07.000Z", "2026-10-01T13:00:07.999Z"]
        );
        assert_eq!(
            read("2026-10-01T13:00:07.250Z"),
            ["2026-10-01T13:00:07.250Z"; 2]
        );
    }

    #[test]
    fn an_hour_may_have_one_digit_after_a_day_too() {
        for since in ["yesterday 9:00", "2026-10-01 9:00", "2026-10-01 9:00:00"] {
            assert_eq!(read(since, "").unwrap()[0], "2026-10-01T07:00:00Z");
        }
    }
}
