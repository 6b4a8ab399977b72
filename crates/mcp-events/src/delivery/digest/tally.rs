//! Counts a digest's events and chooses which of them to list, in bounded memory however many there are. No IO.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;

use crate::catalog::{CompiledType, MAX_LISTED, digest_entry_start};
use crate::crypto;
use crate::protocol::{Event, Position, json};
use crate::store::Digest;
use crate::time::WallTime;
use crate::webhook::MAX_BODY;

/// The bytes available for listed events. The rest of a webhook's body takes under 500, even with the longest name.
const ROOM: usize = MAX_BODY - 512;
/// The keys and punctuation around each listed event, with its comma.
const FRAME: usize = r#"{"eventId":"","timestamp":"","data":},"#.len();

#[derive(Debug)]
pub(crate) struct Tally {
    pub(crate) digest: Digest,
    /// The digest's event type, as it was when the events were judged.
    pub(in crate::delivery) event_type: Arc<CompiledType>,
    count: usize,
    from: WallTime,
    to: WallTime,
    /// The events that the digest will list, oldest first.
    listed: VecDeque<Sighting>,
    is_truncated: bool,
}

/// What a tally needs of one event.
#[derive(Debug)]
pub(super) struct Sighting {
    pub(super) position: Position,
    stored_at: WallTime,
    /// The bytes that the event takes in the digest's list.
    size: usize,
    /// A hash of the event's `latest_by` fields. Of the events with one hash, only the one that happened last is listed.
    /// `None` if it has none of those fields, and so replaces no other event.
    subject: Option<String>,
    happened_at: Option<jiff::Timestamp>,
}

impl Sighting {
    pub(super) fn of(event: &Event, payload: &Value, latest_by: &[String]) -> Self {
        let values: Vec<Value> = latest_by.iter().map(|it| payload[it].clone()).collect();
        let has_subject = values.iter().any(|value| !value.is_null());
        Self {
            position: event.position,
            stored_at: event.received_at,
            size: FRAME + event.id.len() + event.timestamp.len() + event.data.len(),
            happened_at: has_subject.then(|| event.timestamp.parse().ok()).flatten(),
            subject: has_subject.then(|| crypto::derived_id(&[&json::canonical(&values.into())])),
        }
    }
}

impl Tally {
    pub(in crate::delivery) fn new(mut digest: Digest, event_type: Arc<CompiledType>) -> Self {
        digest.withheld.clear();
        Self {
            digest,
            event_type,
            count: 0,
            from: WallTime::EPOCH,
            to: WallTime::EPOCH,
            listed: VecDeque::new(),
            is_truncated: false,
        }
    }

    /// Counts and lists the next event that the subscriber may see. If the list is full, its oldest event is dropped.
    pub(super) fn add(&mut self, sighting: Sighting) {
        if self.count == 0 {
            self.from = sighting.stored_at;
        }
        self.count += 1;
        self.to = sighting.stored_at;
        if sighting.subject.is_some() {
            // Senders do not keep the order in which things happened.
            let is_later = |it: &Sighting| {
                it.subject == sighting.subject && it.happened_at > sighting.happened_at
            };
            if self.listed.iter().any(is_later) {
                return;
            }
            self.listed.retain(|it| it.subject != sighting.subject);
        }
        self.listed.push_back(sighting);
        if self.listed.len() > MAX_LISTED {
            self.listed.pop_front();
            self.is_truncated = true;
        }
    }

    /// Adds to the count the events that were not read, because they are neither the first nor among the newest.
    pub(super) fn add_unlisted(&mut self, count: usize) {
        self.count += count;
    }

    pub(super) fn withhold(&mut self, position: Position) {
        if self.digest.withheld.len() < Digest::MAX_WITHHELD {
            self.digest.withheld.push(position);
        }
    }

    /// Drops the listed events that do not fit in a webhook's body. The newest events get the room first.
    pub(super) fn fit(&mut self) {
        let mut room = ROOM;
        for sighting in std::mem::take(&mut self.listed).into_iter().rev() {
            if sighting.size <= room {
                room -= sighting.size;
                self.listed.push_front(sighting);
            } else {
                self.is_truncated = true;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn listed(&self) -> Vec<Position> {
        self.listed.iter().map(|it| it.position).collect()
    }

    /// Returns the approximate size of the digest's webhook body, in bytes.
    pub(in crate::delivery) fn size(&self) -> usize {
        self.listed.iter().map(|it| it.size).sum()
    }

    /// Returns the digest as an event. `entries` are the listed events, each formatted by [`entry`].
    pub(super) fn event(&self, entries: &[String]) -> Event {
        let Digest {
            id,
            through,
            closed_at,
            ..
        } = &self.digest;
        let data = format!(
            r#"{{"count":{},"from":"{}","to":"{}","events":[{}],"truncated":{}}}"#,
            self.count,
            self.from.rfc3339(),
            self.to.rfc3339(),
            entries.join(","),
            self.is_truncated || entries.len() < self.listed.len(),
        );
        Event {
            position: *through,
            id: id.clone(),
            name: self.event_type.name.clone(),
            tenant: None,
            timestamp: closed_at.rfc3339(),
            data,
            audience: None,
            traceparent: None,
            received_at: *closed_at,
        }
    }
}

/// Formats an event for a digest's list. Its `data` is copied as the publisher sent it.
pub(super) fn entry(event: &Event) -> String {
    let Event {
        id,
        timestamp,
        data,
        ..
    } = event;
    let start = digest_entry_start(id);
    format!(r#"{start}"{timestamp}","data":{data}}}"#)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::CURSOR_LENGTH;
    use crate::{Access, Catalog, EventType};

    fn digest() -> Digest {
        Digest {
            id: format!("dig_{}", "0".repeat(32)),
            first: Position(1),
            through: Position::MAX,
            closed_at: WallTime::EPOCH,
            withheld: Vec::new(),
        }
    }

    #[test]
    fn the_event_that_happened_last_is_listed_whenever_it_arrived() {
        let catalog = Catalog::new([EventType::new("t", Access::Authenticated).digest(true)]);
        let event_type = catalog.unwrap().iter().last().unwrap().clone();
        let mut tally = Tally::new(digest(), event_type);
        let payload = json!({ "issue": 1 });
        for (position, time, listed) in [
            (1, "10:00:30Z", 1),
            (2, "12:00:00+02:00", 1),
            (3, "10:00:30Z", 3),
        ] {
            let mut event = Event::example(position, "t", &payload);
            event.timestamp = format!("2026-10-01T{time}");
            tally.add(Sighting::of(&event, &payload, &["issue".into()]));
            assert_eq!(tally.listed(), [Position(listed)]);
        }
        assert_eq!(tally.count, 3);
    }

    /// Returns the webhook body for a digest of these payloads, whose event type has the longest possible name.
    fn webhook(payloads: impl IntoIterator<Item = Value>, latest_by: &[String]) -> String {
        let name = "n".repeat(121);
        let catalog = Catalog::new([EventType::new(&name, Access::Authenticated).digest(true)]);
        let event_type = catalog.unwrap().iter().last().unwrap().clone();
        let (mut tally, mut events) = (Tally::new(digest(), event_type), Vec::new());
        for (position, payload) in (1..).zip(payloads) {
            let event = Event::example(position, &name, &payload);
            tally.add(Sighting::of(&event, &payload, latest_by));
            events.push(event);
        }
        tally.fit();
        events.retain(|event| tally.listed().contains(&event.position));
        let entries: Vec<_> = events.iter().map(entry).collect();
        let cursor = "c".repeat(CURSOR_LENGTH);
        tally.event(&entries).webhook_body(Some(&cursor))
    }

    /// Returns a digest's count, the positions of its listed events, and whether it is truncated.
    fn summary(webhook: &str) -> (u64, Vec<i64>, bool) {
        let data = &json::parse(webhook)["data"];
        let position = |event: &Value| event["eventId"].as_str().unwrap()[4..].parse().unwrap();
        let listed = data["events"].as_array().unwrap().iter().map(position);
        let count = data["count"].as_u64().unwrap();
        (count, listed.collect(), data["truncated"] == true)
    }

    #[test]
    fn the_newest_fifty_are_listed_oldest_first() {
        let of = |count| summary(&webhook(vec![json!({}); count], &[]));
        assert_eq!(of(50), (50, (1..=50).collect(), false));
        assert_eq!(of(200), (200, (151..=200).collect(), true));
    }

    #[test]
    fn one_hot_thing_crowds_out_no_other() {
        let mut payloads = vec![json!({ "id": "quiet" }), json!({}), json!({ "id": null })];
        payloads.extend(vec![json!({ "id": 7 }); 99]);
        payloads.push(json!({ "id": 7.0 }));
        assert_eq!(
            summary(&webhook(payloads, &["id".into()])),
            (103, vec![1, 2, 3, 103], false)
        );
    }

    #[test]
    fn it_fits_a_webhook_whatever_the_size_of_its_events() {
        let text = |bytes| json!({ "t": "x".repeat(bytes) });
        for bytes in (ROOM - 200..MAX_BODY).step_by(7) {
            assert!(webhook([text(bytes)], &[]).len() <= MAX_BODY, "{bytes}");
        }
        let payloads = [
            text(1),
            text(100_000),
            text(100_000),
            text(100_000),
            text(ROOM),
        ];
        assert_eq!(summary(&webhook(payloads, &[])), (5, vec![1, 3, 4], true));
    }
}
