//! A subscriber's schedule, or its one time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, civil};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Schedule, Source};

/// An event is late if it comes this long after its time, or if the server was not running then.
const LATE: SignedDuration = SignedDuration::from_secs(5);

/// The arguments of `due`.
#[derive(Debug)]
pub struct Alarm {
    times: Times,
    note: Value,
}

#[derive(Debug)]
enum Times {
    Once(Timestamp),
    Repeating(Schedule),
}

/// A stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct AlarmState {
    /// The earliest time that has had no event. `None` once there is no such time.
    pub next: Option<Timestamp>,
}

impl Alarm {
    /// Reads arguments that fit the event type's schema.
    pub fn new(source: &Source, arguments: &Value) -> Result<Self, String> {
        let times = match (arguments["cron"].as_str(), arguments["at"].as_str()) {
            (Some(line), None) => {
                let takes_seconds = source.min_every < Duration::from_secs(60);
                Times::Repeating(Schedule::new(
                    line,
                    arguments["time_zone"].as_str(),
                    takes_seconds,
                )?)
            }
            (None, Some(at)) => Times::Once(
                one_time(at.trim(), arguments["time_zone"].as_str()).ok_or_else(|| {
                    format!(
                        "at must be a date and a time with an offset, in RFC 3339; it is now {:.0}",
                        Timestamp::now()
                    )
                })?,
            ),
            _ => return Err("give either cron with time_zone, or at".into()),
        };
        Ok(Self {
            times,
            note: arguments["note"].clone(),
        })
    }

    /// Returns the state of an alarm that is set now.
    pub fn set(&self, now: Timestamp) -> AlarmState {
        AlarmState {
            next: match &self.times {
                Times::Once(at) => Some(*at),
                Times::Repeating(schedule) => schedule.after(now),
            },
        }
    }

    /// Returns the `data` of an event if a time has come, and moves on to the first time after now. So the times that
    /// were missed make one event. `min_every` is the least time until the next.
    pub fn ring(
        &self,
        state: &mut AlarmState,
        min_every: Duration,
        running_since: Timestamp,
        now: Timestamp,
    ) -> Option<Value> {
        let due = state.next.filter(|due| *due <= now)?;
        state.next = match &self.times {
            Times::Once(_) => None,
            Times::Repeating(schedule) => {
                schedule.after(now.max(due + min_every - Duration::from_secs(1)))
            }
        };
        let is_late = due < running_since || now.duration_since(due) > LATE;
        Some(json!({ "due_at": due, "late": is_late, "note": self.note }))
    }
}

/// Reads a time that has its own offset, or else a local time in `zone`.
fn one_time(text: &str, zone: Option<&str>) -> Option<Timestamp> {
    let local = || {
        Some(
            text.parse::<civil::DateTime>()
                .ok()?
                .in_tz(zone?.trim())
                .ok()?
                .timestamp(),
        )
    };
    text.parse().ok().or_else(local)
}
