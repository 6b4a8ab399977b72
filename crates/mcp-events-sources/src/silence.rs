//! When a source expects to hear, and the events that say that it has not, and that it has again. No IO.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcp_events::{Access, EventType, NewEvent};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Schedule, Source};

const SILENT: &str = "silent";
const RESUMED: &str = "resumed";
/// Downtime of up to this long is taken for a restart in which nothing was missed.
const RESTART: SignedDuration = SignedDuration::from_secs(60);

/// When a source expects to hear.
#[derive(Clone, Debug)]
pub struct Expectation {
    /// How often.
    pub rule: Rule,
    /// How much later is still in time.
    pub grace: Duration,
    /// The rule in the config's words. A change to it starts the wait afresh.
    pub description: String,
}

/// How often a source is heard from.
#[derive(Clone, Debug)]
pub enum Rule {
    /// At least this often.
    Every(Duration),
    /// At least once from each of these times to the next.
    By(Schedule),
}

/// What is remembered of an expectation. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vigil {
    description: String,
    /// When the server last knew that it could have heard.
    pub listening_at: Timestamp,
    /// The source is not silent before this time, which allows for the expectation's start and for downtime.
    not_before: Timestamp,
    /// If the source is silent, when that was found.
    pub silent_since: Option<Timestamp>,
}

impl Expectation {
    /// Returns the state of an expectation that is new or has changed, and otherwise the stored one.
    pub fn resume(&self, stored: Option<Vigil>, now: Timestamp) -> Vigil {
        match stored {
            Some(stored) if stored.description == self.description => stored,
            stored => Vigil {
                description: self.description.clone(),
                listening_at: now,
                not_before: self.end_of_period(now),
                silent_since: stored.and_then(|it| it.silent_since),
            },
        }
    }

    /// Allows for the time since `listening_at`, in which the server could not hear. A report counts as heard if one was
    /// likely then: if the downtime covers the deadline or a tenth of a period, or is near the sender's usual time or later.
    pub fn excuse(&self, vigil: &mut Vigil, heard_at: Option<Timestamp>, now: Timestamp) {
        let last = heard_at.unwrap_or(now);
        let period = match self.rule {
            Rule::Every(every) => SignedDuration::try_from(every).unwrap_or_default(),
            Rule::By(_) => self
                .after_hearing(last)
                .duration_since(self.end_of_period(last)),
        };
        let (downtime, tenth) = (now.duration_since(vigil.listening_at), period / 10);
        let is_usual_time = heard_at.is_none_or(|it| now.duration_since(it) > period - tenth);
        if self.deadline(vigil, heard_at) <= now
            || downtime > tenth
            || (downtime > RESTART && is_usual_time)
        {
            vigil.not_before = self.after_hearing(now);
        }
    }

    /// Returns the name and the `data` of the event, if the source has fallen silent or has resumed.
    pub fn check(
        &self,
        vigil: &mut Vigil,
        heard_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<(&'static str, Value)> {
        let deadline = self.deadline(vigil, heard_at);
        match vigil.silent_since {
            None if deadline <= now => {
                vigil.silent_since = Some(deadline);
                Some((
                    SILENT,
                    json!({ "expected": self.description, "expected_by": deadline, "last_heard_at": heard_at }),
                ))
            }
            Some(since) if heard_at > Some(since) => {
                vigil.silent_since = None;
                Some((
                    RESUMED,
                    json!({ "expected": self.description, "expected_by": since, "last_heard_at": heard_at }),
                ))
            }
            _ => None,
        }
    }

    fn deadline(&self, vigil: &Vigil, heard_at: Option<Timestamp>) -> Timestamp {
        heard_at.map_or(vigil.not_before, |it| {
            self.after_hearing(it).max(vigil.not_before)
        })
    }

    /// Returns when the source is silent, if it is last heard at this time.
    fn after_hearing(&self, time: Timestamp) -> Timestamp {
        match self.rule {
            Rule::Every(_) => self.end_of_period(time),
            // What was heard answers for its own period.
            Rule::By(_) => self.end_of_period(self.end_of_period(time)),
        }
    }

    fn end_of_period(&self, time: Timestamp) -> Timestamp {
        let end = match &self.rule {
            Rule::Every(every) => time.checked_add(*every).ok(),
            Rule::By(schedule) => schedule.after(time - self.grace),
        };
        end.and_then(|it| it.checked_add(self.grace).ok())
            .unwrap_or(Timestamp::MAX)
    }
}

impl Source {
    /// Makes the event that [`Expectation::check`] has called for.
    pub fn silence_event(&self, (name, data): (&str, Value)) -> serde_json::Result<NewEvent> {
        let event = NewEvent::new(format!("{}.{name}", self.name), &data)?;
        Ok(match &self.audience {
            Some(audience) => event.audience(audience),
            None => event,
        })
    }
}

/// Returns the two event types, each with its name within the source.
pub(crate) fn event_types(
    source: &str,
    access: &Access,
    expected: &str,
) -> [(&'static str, EventType); 2] {
    let mut properties = json!({
        "expected": { "type": "string" },
        "expected_by": { "type": "string" },
        "last_heard_at": { "type": ["string", "null"] },
    });
    // The hook is asked about these fields for each of the source's events, and gets null for them here.
    if let Access::Hook { resource } = access {
        resource
            .iter()
            .for_each(|field| properties[field] = json!({}));
    }
    let descriptions = [
        (
            SILENT,
            format!(
                "Nothing has come from {source}, which is expected {expected}. It is sent once for each silence."
            ),
        ),
        (
            RESUMED,
            format!("Something has come from {source} again, after it was silent."),
        ),
    ];
    descriptions.map(|(name, description)| {
        let event_type =
            EventType::new(format!("{source}.{name}"), access.clone()).description(description);
        (
            name,
            event_type.payload_schema(json!({ "type": "object", "properties": properties })),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Step {
        Heard,
        Up,
        /// The server has been down since the step before.
        Back,
    }

    /// Runs from midnight of day 1 for four days, a minute at a time. Returns each event with its day and time.
    fn events(rule: Rule, grace_minutes: u64, steps: &[(&str, Step)]) -> Vec<String> {
        let expectation = Expectation {
            rule,
            grace: Duration::from_secs(60 * grace_minutes),
            description: String::new(),
        };
        let time = |text: &str| format!("2027-01-0{text}Z").parse::<Timestamp>().unwrap();
        let (mut now, mut heard_at, mut events) = (time("1T00:00"), None, Vec::new());
        let (mut vigil, mut steps) = (expectation.resume(None, now), steps.iter().peekable());
        while now < time("5T00:00") {
            match steps.peek() {
                Some((at, Step::Back)) => {
                    now = time(at);
                    expectation.excuse(&mut vigil, heard_at, now);
                    steps.next();
                }
                Some((at, Step::Heard)) if time(at) == now => {
                    (heard_at, _) = (Some(now), steps.next())
                }
                Some((at, Step::Up)) if time(at) == now => _ = steps.next(),
                _ => now += SignedDuration::from_mins(1),
            }
            vigil.listening_at = now;
            if let Some((name, _)) = expectation.check(&mut vigil, heard_at, now) {
                events.push(format!("{name} {}", now.strftime("%-dT%H:%M")));
            }
        }
        events
    }

    fn by_six() -> Rule {
        Rule::By(Schedule::new("0 6 * * *", Some("UTC"), false).unwrap())
    }

    #[test]
    fn a_report_before_the_time_or_within_its_grace_counts_for_that_day_only() {
        let steps = [
            ("1T05:30", Step::Heard),
            ("2T06:10", Step::Heard),
            ("4T09:00", Step::Heard),
        ];
        assert_eq!(
            events(by_six(), 15, &steps),
            ["silent 3T06:15", "resumed 4T09:00"]
        );
        assert_eq!(events(by_six(), 0, &[]), ["silent 1T06:00"]);
    }

    #[test]
    fn a_period_counts_from_the_last_report() {
        let daily = Rule::Every(Duration::from_secs(24 * 3600));
        let steps = [("1T09:00", Step::Heard), ("3T12:00", Step::Heard)];
        assert_eq!(
            events(daily, 60, &steps),
            ["silent 2T10:00", "resumed 3T12:00", "silent 4T13:00"]
        );
    }

    #[test]
    fn downtime_is_no_silence_and_a_quick_restart_is_no_excuse() {
        let asleep = [
            ("1T05:30", Step::Heard),
            ("2T01:00", Step::Heard),
            ("3T05:50", Step::Back),
        ];
        assert_eq!(events(by_six(), 0, &asleep), ["silent 4T06:00"]);
        let away = |from, to| {
            events(
                by_six(),
                0,
                &[("1T02:00", Step::Heard), (from, Step::Up), (to, Step::Back)],
            )
        };
        assert_eq!(away("1T14:00", "1T15:00"), ["silent 2T06:00"]);
        assert_eq!(away("2T01:55", "2T02:05"), ["silent 3T06:00"]);
        let restarted = [("1T05:59", Step::Heard), ("1T06:00", Step::Back)];
        assert_eq!(events(by_six(), 0, &restarted), ["silent 2T06:00"]);
    }
}
