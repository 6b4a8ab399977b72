//! A reader is whatever is told of matching events: a webhook subscription's queue, a stream, or a closed digest.

use std::sync::Arc;

use super::streams::OpenStream;
use crate::access::Selection;
use crate::delivery::Subscription;

#[derive(Clone, Debug)]
pub(super) enum Reader {
    Queue(Arc<Subscription>),
    Stream(Arc<OpenStream>),
    /// A closed digest that is finding its events in the log. It reads only through shared
    /// scans, never from the router.
    Digest(Arc<Subscription>),
}

/// Identifies a reader. For a queue it is the subscription's key, for a stream the negated stream number, and for a
/// digest `i64::MAX` minus the key. An enum would take 8 bytes more in each entry of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ReaderId(i64);

impl ReaderId {
    pub(super) const MIN: Self = Self(i64::MIN);
    pub(super) const MAX: Self = Self(i64::MAX);
}

impl Reader {
    pub(super) fn id(&self) -> ReaderId {
        match self {
            Self::Queue(subscription) => ReaderId(subscription.key.0),
            Self::Stream(stream) => ReaderId(-stream.feed.number),
            Self::Digest(subscription) => ReaderId(i64::MAX - subscription.key.0),
        }
    }

    pub(super) fn selection(&self) -> &Selection {
        match self {
            Self::Queue(subscription) | Self::Digest(subscription) => &subscription.selection,
            Self::Stream(stream) => &stream.selection,
        }
    }

    /// Returns a queue's reader for `principal` and the event type `t`, which takes these arguments:
    ///
    /// - `a` and `b`: equalities on the fields of the same names
    /// - `has` and `starts`: a `contains` and a `prefix` on `/text`
    /// - `like` and `mentions`: an equality and a `contains` on `/text` that ignore case
    /// - `not`: a `not` on `/a`
    /// - `min` and `under`: a `gte` and an `lt` on `/b`
    #[cfg(test)]
    pub(super) fn example(key: i64, principal: &str, arguments: &serde_json::Value) -> Self {
        use std::sync::LazyLock;

        use crate::protocol::Position;
        use crate::store::Key;
        use crate::{Access, Caller, Catalog, EventType, Filter, Match};

        static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
            let properties = serde_json::json!({ "a": {}, "b": {}, "text": {}, "has": {}, "starts": {}, "not": {}, "like": {}, "mentions": {}, "min": {}, "under": {} });
            let schema = serde_json::json!({ "type": "object", "properties": properties });
            let event_type = EventType::new("t", Access::Authenticated)
                .input_schema(schema.clone())
                .payload_schema(schema)
                .filter("has", Filter::new("/text", Match::Contains))
                .filter("starts", Filter::new("/text", Match::Prefix))
                .filter(
                    "like",
                    Filter::new("/text", Match::Equals).ignore_case(true),
                )
                .filter(
                    "mentions",
                    Filter::new("/text", Match::Contains).ignore_case(true),
                )
                .filter("min", Filter::new("/b", Match::Gte))
                .filter("under", Filter::new("/b", Match::Lt))
                .filter("not", Filter::new("/a", Match::Not));
            Catalog::new([event_type]).unwrap()
        });
        let selection =
            Selection::new(&CATALOG, &Caller::new(principal), "t", Some(arguments)).unwrap();
        let start = Position::START;
        Self::Queue(Arc::new(Subscription {
            key: Key(key),
            start,
            expires_at: None,
            selection,
            target: None,
            paused: None,
        }))
    }
}
