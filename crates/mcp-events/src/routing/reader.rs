//! Whoever is told of matching events: a webhook subscription's lane, or a stream.

use std::sync::Arc;

use super::streams::OpenStream;
use crate::access::Selection;
use crate::delivery::Subscription;

#[derive(Clone, Debug)]
pub(super) enum Reader {
    Queue(Arc<Subscription>),
    Stream(Arc<OpenStream>),
    /// One of a subscription's closed digests. It only ever reads behind the router.
    Digest(Arc<Subscription>),
}

/// A subscription's key, a stream's number below zero, or for a digest the key counted down from the top.
/// An enum would take 8 bytes more in each entry of the index.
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

    /// A lane of `principal` for the type `t`, whose arguments `a` and `b` are equalities, `has` is a
    /// `contains` on `/text`, `starts` a `prefix` on it, and `not` a `not` on `/a`. `like` and `mentions`
    /// are an equality and a `contains` on `/text` that ignore case. `min` and `under` are a `gte` and
    /// an `lt` on `/b`.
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
        }))
    }
}
