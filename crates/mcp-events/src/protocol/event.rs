//! An event, and its form on the wire.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Tenant;
use crate::crypto;
use crate::time::WallTime;

/// A place in the log. The first event is at 1, and positions grow in commit order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Position(pub(crate) i64);

impl Position {
    /// Before the first event.
    pub(crate) const START: Self = Self(0);
    pub(crate) const MAX: Self = Self(i64::MAX);

    pub(crate) fn next(self) -> Self {
        self.plus(1)
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0 - 1)
    }

    pub(crate) fn plus(self, events: usize) -> Self {
        Self(self.0.saturating_add_unsigned(events as u64))
    }

    /// Returns how many positions lie after `earlier`, up to and including `self`. Zero if `earlier` is not earlier.
    pub(crate) fn since(self, earlier: Self) -> usize {
        usize::try_from(self.0 - earlier.0).unwrap_or(0)
    }
}

/// Every cursor has this many characters, so the size of a delivery is known at publish.
pub(crate) const CURSOR_LENGTH: usize = 22;

#[derive(Clone, Debug)]
pub(crate) struct Event {
    /// [`Position::START`] until the event is stored.
    pub(crate) position: Position,
    pub(crate) id: String,
    /// The event type's name. It is empty once the event has been erased, which leaves only the event's position and
    /// time of receipt.
    pub(crate) name: String,
    /// The event's tenant. `None` unless the event's type had tenants when the event was published.
    pub(crate) tenant: Option<Tenant>,
    pub(crate) timestamp: String,
    /// The publisher's own bytes: a JSON object.
    pub(crate) data: String,
    pub(crate) audience: Option<Vec<String>>,
    /// The publisher's trace context, which the event's webhooks carry as a header.
    pub(crate) traceparent: Option<String>,
    /// When the event was received. This time does not decrease along the log, except at positions where the store has
    /// recorded that the clock was set back. So the log can be searched by time.
    pub(crate) received_at: WallTime,
}

impl Event {
    pub(crate) fn is_erased(&self) -> bool {
        self.name.is_empty()
    }

    /// Returns the JSON body of this event's webhook.
    ///
    /// Ids, names, timestamps and cursors are limited to characters that need no escaping in JSON,
    /// which lets the hot path skip a serializer and a second pass over `data`.
    pub(crate) fn webhook_body(&self, cursor: Option<&str>) -> String {
        let Self {
            id,
            name,
            timestamp,
            data,
            ..
        } = self;
        let (quote, cursor) = cursor.map_or(("", "null"), |cursor| ("\"", cursor));
        #[rustfmt::skip]
        let parts = [
            r#"{"eventId":""#, id, r#"","name":""#, name, r#"","timestamp":""#, timestamp,
            r#"","data":"#, data, r#","cursor":"#, quote, cursor, quote, "}",
        ];
        parts.concat()
    }

    /// Returns the event in the form that it has inside a result or a notification.
    pub(crate) fn occurrence(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Occurrence<'a> {
            event_id: &'a str,
            name: &'a str,
            timestamp: &'a str,
            data: Option<&'a RawValue>,
        }
        let data = serde_json::from_str(&self.data).ok();
        Occurrence {
            event_id: &self.id,
            name: &self.name,
            timestamp: &self.timestamp,
            data,
        }
    }

    /// Returns the size in bytes of the event's data and audience. The other fields are small, and are not counted.
    pub(crate) fn size(&self) -> usize {
        self.data.len()
            + self
                .audience
                .iter()
                .flatten()
                .map(|principal| size_of::<String>() + principal.len())
                .sum::<usize>()
    }

    /// Parses `data` for filters to read. This does not fail, because the same text was parsed at publish.
    pub(crate) fn payload(&self) -> Value {
        serde_json::from_str(&self.data).unwrap_or_default()
    }
}

/// Returns an event id that is safe in an HTTP header. A safe id is returned unchanged. Any other id is replaced by
/// `evt_` and its hash, so the same id always gets the same replacement.
pub(crate) fn safe_event_id(id: String) -> String {
    let is_safe = id.len() <= 128
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_safe {
        id
    } else {
        format!("evt_{}", crypto::derived_id(&[&id]))
    }
}

#[cfg(test)]
impl Event {
    pub(crate) fn example(position: i64, name: &str, data: &Value) -> Self {
        let (id, name, timestamp) = (
            format!("evt_{position}"),
            name.to_owned(),
            WallTime::EPOCH.rfc3339(),
        );
        Self {
            position: Position(position),
            id,
            name,
            tenant: None,
            timestamp,
            data: data.to_string(),
            audience: None,
            traceparent: None,
            received_at: WallTime::EPOCH,
        }
    }
}
