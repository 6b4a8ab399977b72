//! A cron line in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The times of a cron line. A fixed time that daylight saving skips comes when the clocks
/// change, and one that it repeats comes once. A line with `*` or a step in its minute or hour follows real time.
#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Box<Cron>,
    zone: TimeZone,
}

impl Schedule {
    /// Parses a line of five fields, or of six with seconds first if `takes_seconds`. The error names `cron` or
    /// `time_zone`.
    pub fn new(line: &str, zone: Option<&str>, takes_seconds: bool) -> Result<Self, String> {
        let parser = CronParser::builder()
            .seconds(if takes_seconds {
                Seconds::Optional
            } else {
                Seconds::Disallowed
            })
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(line).map_err(|error| {
            format!("cron is not valid: {error}. Its five fields are minute (0-59), hour (0-23), day, month and weekday, as in \"0 8 * * 1-5\"")
        })?;
        // A line that is the same in every hour of every day needs no zone.
        let needs_zone = line
            .split_whitespace()
            .rev()
            .take(4)
            .any(|field| field != "*");
        let zone = match zone {
            None if !needs_zone => Some(TimeZone::UTC),
            zone => zone
                .and_then(|name| TimeZone::get(name.trim()).ok())
                .filter(|it| !it.is_unknown()),
        };
        let schedule = Self {
            cron: Box::new(cron),
            zone: zone.ok_or(
                "time_zone must be the name of an IANA zone, such as \"Europe/Paris\" or \"UTC\"",
            )?,
        };
        schedule
            .after(Timestamp::now())
            .ok_or("cron names a day that never comes")?;
        Ok(schedule)
    }

    /// Returns the first time that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = Timestamp::from_second(time.as_second()).ok()?;
        let next = self
            .cron
            .find_next_occurrence(&second.to_zoned_datetime(self.zone.clone()), false);
        next.ok().map(|it| it.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(line: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new(line, Some("Europe/Paris"), false).unwrap();
        let all = std::iter::successors(from.parse().ok(), |time| schedule.after(*time));
        all.skip(1)
            .take(count)
            .map(|it| it.strftime("%d %H:%M").to_string())
            .collect()
    }

    #[test]
    fn daylight_saving_neither_skips_nor_doubles_a_fixed_time() {
        // The results are in UTC. Paris changes its clocks at 01:00 UTC.
        assert_eq!(
            times("30 2 * * *", "2027-03-27T00:00Z", 3),
            ["27 01:30", "28 01:00", "29 00:30"]
        );
        assert_eq!(
            times("30 2,14 * * *", "2027-10-31T00:00Z", 2),
            ["31 00:30", "31 13:30"]
        );
        assert_eq!(
            times("30 * * * *", "2027-10-31T00:00Z", 3),
            ["31 00:30", "31 01:30", "31 02:30"]
        );
    }

    #[test]
    fn a_line_or_a_zone_that_cannot_be_meant_is_refused() {
        for (line, zone, cause) in [
            ("0 8 * *", Some("UTC"), "five fields"),
            ("* * * * * *", Some("UTC"), "five fields"),
            ("61 8 * * *", Some("UTC"), "five fields"),
            ("0 8 30 2 *", Some("UTC"), "never comes"),
            ("0 8 * * *", Some("Paris"), "IANA"),
            ("0 8 * * *", None, "IANA"),
            ("@daily", None, "IANA"),
        ] {
            assert!(
                Schedule::new(line, zone, false)
                    .unwrap_err()
                    .contains(cause),
                "{line}"
            );
        }
        assert!(Schedule::new("*/5 * * * *", None, false).is_ok());
    }
}
