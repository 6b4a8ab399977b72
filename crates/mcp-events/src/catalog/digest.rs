//! Derives an event type's digest: a second type, `<name>.digest`, whose events each summarise many of the first
//! type's.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use serde_json::{Map, Value, json};

use super::compiled::Problem;
use super::rule::is_blank;
use super::{EventType, schema};
use crate::time::WallTime;

/// A digest's name is the name of the summarised event type, followed by this suffix.
pub(crate) const DIGEST_SUFFIX: &str = ".digest";
/// The most events that one digest lists.
pub(crate) const MAX_LISTED: usize = 50;

const MAX_NAME: usize = 128;
const MAX_SECONDS: u64 = 86_400;
/// Where the payload of each listed event is, in a digest's payload schema.
const LISTED_DATA: &str = "#/properties/events/items/properties/data";

/// A timing argument, in seconds, that a digest takes in addition to the arguments of its event type.
struct Time {
    argument: &'static str,
    default: u64,
    description: &'static str,
}

const WAIT: Time = Time {
    argument: "wait_seconds",
    default: 30,
    description: "How long to collect after the first event.",
};
/// The default of 120 seconds wakes a subscriber at most 30 times an hour.
const INTERVAL: Time = Time {
    argument: "interval_seconds",
    default: 120,
    description: "The least time between digests.",
};

const DAILY_AT: &str = "daily_at";
/// The length of the day on which daylight saving ends.
const LONGEST_DAY: Duration = Duration::from_secs(25 * 3600);

/// When a subscription's digests close.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Timing {
    /// How long a digest stays open after its first event was stored. With `daily_at`, the longest that it can.
    pub(crate) wait: Duration,
    /// The least time between one digest and the next.
    pub(crate) interval: Duration,
    daily_at: Option<(civil::Time, TimeZone)>,
}

impl Timing {
    pub(crate) fn of(arguments: &Value) -> Result<Self, String> {
        let (wait, interval) = (WAIT.read(arguments)?, INTERVAL.read(arguments)?);
        let daily_at = Some(&arguments[DAILY_AT]).filter(|it| !is_blank(it));
        Ok(match daily_at.map(time_of_day).transpose()? {
            None => Self {
                wait,
                interval,
                daily_at: None,
            },
            daily_at => Self {
                wait: LONGEST_DAY,
                interval: Duration::ZERO,
                daily_at,
            },
        })
    }

    pub(crate) fn is_daily(&self) -> bool {
        self.daily_at.is_some()
    }

    /// Returns when a digest is due whose first event was stored at this time.
    pub(crate) fn due(&self, stored_at: WallTime) -> WallTime {
        let next = |(time, zone): &(civil::Time, TimeZone)| {
            let stored = Timestamp::from_millisecond(stored_at.0).ok()?;
            // A time that daylight saving skips is moved past the gap, and one that it repeats is the first of the two.
            let days = zone
                .to_datetime(stored)
                .date()
                .series(Span::new().days(1))
                .take(3);
            let mut times = days.filter_map(|day| zone.to_timestamp(day.to_datetime(*time)).ok());
            Some(WallTime(times.find(|it| *it > stored)?.as_millisecond()))
        };
        self.daily_at
            .as_ref()
            .and_then(next)
            .unwrap_or(stored_at + self.wait)
    }
}

fn time_of_day(given: &Value) -> Result<(civil::Time, TimeZone), String> {
    let parsed = given.as_str().and_then(|text| {
        let (time, zone) = text.trim().split_once(' ')?;
        let time = ["%H:%M", "%H:%M:%S"]
            .into_iter()
            .find_map(|form| civil::Time::strptime(form, time).ok());
        Some((time?, TimeZone::get(zone.trim()).ok()?))
    });
    parsed.ok_or_else(|| {
        format!(
            r#""{DAILY_AT}" must be a 24-hour time and an IANA zone, such as "08:00 Europe/Paris", and it is {:.200}"#,
            given.to_string()
        )
    })
}

impl Time {
    fn read(&self, arguments: &Value) -> Result<Duration, String> {
        let given = &arguments[self.argument];
        if is_blank(given) {
            return Ok(Duration::from_secs(self.default));
        }
        match given.as_f64() {
            Some(seconds)
                if seconds.fract() == 0.0 && (0.0..=MAX_SECONDS as f64).contains(&seconds) =>
            {
                Ok(Duration::from_secs(seconds as u64))
            }
            _ => Err(format!(
                "{:?} must be a whole number from 0 to {MAX_SECONDS}, and it is {:.200}",
                self.argument,
                given.to_string()
            )),
        }
    }

    fn schema(&self) -> Value {
        json!({
            "type": "integer",
            "minimum": 0,
            "maximum": MAX_SECONDS,
            "default": self.default,
            "description": self.description,
        })
    }
}

pub(super) fn is_time(argument: &str) -> bool {
    [WAIT.argument, INTERVAL.argument, DAILY_AT].contains(&argument)
}

/// Returns the text with which an event's entry in a digest begins, up to the value of its timestamp. An erasure
/// searches for this text to recognise a digest that lists the event.
pub(crate) fn digest_entry_start(event_id: &str) -> String {
    format!(r#"{{"eventId":"{event_id}","timestamp":"#)
}

/// Builds the definition of the digest for `published`, which must already have been checked.
pub(super) fn digest_of(published: &EventType) -> Result<EventType, Problem> {
    let name = format!("{}{DIGEST_SUFFIX}", published.name);
    if name.len() > MAX_NAME {
        let problem = format!("would have a name of over {MAX_NAME} characters; shorten the name");
        return Err(("digest", problem));
    }
    let arguments = schema::properties(&published.input_schema, &published.input_schema);
    if let Some(argument) = arguments.into_keys().find(|argument| is_time(argument)) {
        let problem = format!("needs the argument {argument:?} for itself; rename the type's own");
        return Err(("digest", problem));
    }
    let fields = schema::properties(&published.payload_schema, &published.payload_schema);
    let latest_by = published.latest_by_fields();
    if let Some(field) = latest_by
        .iter()
        .find(|it| !fields.contains_key(it.as_str()))
    {
        let known: Vec<_> = fields.keys().collect();
        let problem = format!(
            "has {field:?} in latest_by, which is no property of payload_schema; there are {known:?}"
        );
        return Err(("digest", problem));
    }

    let mut input_schema = published.input_schema.clone();
    add_times(&mut input_schema);
    Ok(EventType {
        name,
        description: description(published),
        input_schema,
        payload_schema: payload_schema(&published.payload_schema),
        ..published.clone()
    })
}

fn description(published: &EventType) -> String {
    let name = &published.name;
    let latest = match published.latest_by_fields() {
        [] => String::new(),
        fields => format!(
            " It lists only the latest for each {}.",
            fields.join(" and ")
        ),
    };
    let text = format!(
        "Many {name} events in one wake. Choose it for bursts, or to wake less often. With no event, none is \
         sent.{latest} {}",
        published.description
    );
    text.trim_end().to_owned()
}

/// Adds the timing arguments to an input schema. They are also added to each branch of a union,
/// because a branch may refuse properties that it does not declare.
fn add_times(schema: &mut Value) {
    let Some(members) = schema.as_object_mut() else {
        return;
    };
    let properties = members.entry("properties").or_insert_with(|| json!({}));
    for time in [WAIT, INTERVAL] {
        properties[time.argument] = time.schema();
    }
    let description = r#"Send once a day instead, as in "08:00 Europe/Paris"."#;
    properties[DAILY_AT] = json!({ "type": "string", "description": description });
    for keyword in ["allOf", "anyOf", "oneOf"] {
        if let Some(Value::Array(branches)) = members.get_mut(keyword) {
            branches.iter_mut().for_each(add_times);
        }
    }
}

fn payload_schema(of_each: &Value) -> Value {
    let mut of_each = of_each.clone();
    move_references(&mut of_each);
    // Move `$schema` and the definitions to the root of the digest's schema, where clients look for them.
    let mut root = Map::new();
    if let Some(members) = of_each.as_object_mut() {
        members.shift_remove("$id");
        for keyword in ["$schema", "$defs", "definitions"] {
            root.extend(members.shift_remove_entry(keyword));
        }
    }
    let mut schema = json!({
        "type": "object",
        "required": ["count", "from", "to", "events", "truncated"],
        "properties": {
            "count": { "type": "integer", "minimum": 1 },
            "from": { "type": "string" },
            "to": { "type": "string" },
            "events": {
                "type": "array",
                "maxItems": MAX_LISTED,
                "description": "The newest, oldest first.",
                "items": {
                    "type": "object",
                    "required": ["eventId", "timestamp", "data"],
                    "properties": {
                        "eventId": { "type": "string" },
                        "timestamp": { "type": "string" },
                        "data": of_each,
                    },
                },
            },
            "truncated": {
                "type": "boolean",
                "description": "If true, recent_events has the rest: give from as since, and to as until.",
            },
        },
    });
    for (keyword, value) in root {
        schema[keyword] = value;
    }
    schema
}

/// Rewrites a payload schema's local `$ref`s for its new place inside a digest's schema. References to `$defs` and
/// `definitions` are left alone, because the definitions stay at the root.
fn move_references(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(move_references),
        Value::Object(members) => {
            members.values_mut().for_each(move_references);
            if let Some(Value::String(reference)) = members.get_mut("$ref")
                && (reference == "#" || reference.starts_with("#/"))
                && !reference.starts_with("#/$defs/")
                && !reference.starts_with("#/definitions/")
            {
                reference.replace_range(..1, LISTED_DATA);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_schema_that_refers_to_itself_still_holds_inside_a_digest() {
        let schema = payload_schema(&json!({
            "type": "object",
            "properties": { "parent": { "$ref": "#" }, "user": { "$ref": "#/$defs/user" } },
            "$defs": { "user": { "type": "string" } },
        }));
        let validator = schema::compile(&schema).unwrap();
        let fits = |data: Value| {
            let events = json!([{ "eventId": "e", "timestamp": "t", "data": data }]);
            let digest =
                json!({ "count": 1, "from": "t", "to": "t", "events": events, "truncated": false });
            validator.is_valid(&digest)
        };
        assert!(fits(json!({ "parent": { "user": "a" } })));
        assert!(!fits(json!({ "parent": { "user": 7 } })));
    }
}
