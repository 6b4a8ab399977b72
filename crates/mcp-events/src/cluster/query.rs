//! What nodes ask each other.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{Erasure, Revocation};
use crate::delivery::{AttemptQuery, RecentAttempt, Status};
use crate::protocol::Position;
use crate::routing::{Consumer, ConsumerQuery};
use crate::store::{Addressees, Health, Key, PauseReason};

/// A query between nodes, with its addressees and the type of its answer.
pub(super) trait Query: Into<AnyQuery> + Clone + Send {
    type Answer: Serialize + DeserializeOwned + Send;

    fn addressees(&self) -> Addressees<'_> {
        Addressees::OtherNodes
    }
}

/// Any query, in the form that is serialized between nodes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AnyQuery {
    Refresh(Refresh),
    Ended(Ended),
    Paused(Paused),
    Revoke(Revoke),
    Cancel(Cancel),
    Health(HealthOf),
    AttemptQuery(AttemptQuery),
    Resend(Resend),
    Erased(Erasure),
    Consumers(ConsumerQuery),
    Told(Told),
}

/// Resume this subscription.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Refresh(pub(super) Key);

impl Query for Refresh {
    /// `None` from a node that no longer delivers the subscription.
    type Answer = Option<Status>;

    fn addressees(&self) -> Addressees<'_> {
        Addressees::HoldersOf(std::slice::from_ref(&self.0))
    }
}

/// Stop delivering to these subscriptions, and answer once nothing more will be sent to them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ended(pub(super) Vec<Key>);

impl Query for Ended {
    type Answer = ();

    fn addressees(&self) -> Addressees<'_> {
        Addressees::HoldersOf(&self.0)
    }
}

/// Pause these subscriptions, and answer once no further attempt can start. The second list has the reason for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Paused(pub(super) Vec<Key>, pub(super) Vec<PauseReason>);

impl Query for Paused {
    type Answer = ();

    fn addressees(&self) -> Addressees<'_> {
        Addressees::HoldersOf(&self.0)
    }
}

/// End the streams, cancel the pending requests and forget the hook's answers that this revocation covers. The
/// list has the records of those streams, and of the pollers that it covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Revoke(pub(super) Revocation, pub(super) Vec<Consumer>);

impl Query for Revoke {
    /// How many streams ended.
    type Answer = usize;
}

/// Cancel the pending requests for this subscription id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cancel(pub(super) String);

impl Query for Cancel {
    /// Whether any request was pending.
    type Answer = bool;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct HealthOf(pub(super) Vec<Key>);

impl Query for HealthOf {
    type Answer = HashMap<Key, Health>;

    fn addressees(&self) -> Addressees<'_> {
        Addressees::HoldersOf(&self.0)
    }
}

impl Query for AttemptQuery {
    type Answer = Vec<RecentAttempt>;
}

/// Schedule these given-up deliveries again. Each node takes only the deliveries of its own subscriptions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Resend(pub(super) Vec<(Key, Position)>);

impl Query for Resend {
    /// How many the node scheduled, or `None` if it could not save the checkpoint that records them.
    type Answer = Option<usize>;
}

/// Drop from memory whatever this erasure removed from the store.
impl Query for Erasure {
    type Answer = ();
}

impl Query for ConsumerQuery {
    type Answer = Vec<Consumer>;
}

/// These revoked pollers have been told, so refuse none of their polls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Told(pub(super) Vec<Consumer>);

impl Query for Told {
    type Answer = ();
}

macro_rules! variants {
    ($($variant:ident($query:ty)),*) => {$(
        impl From<$query> for AnyQuery {
            fn from(query: $query) -> Self {
                Self::$variant(query)
            }
        }
    )*};
}

variants!(
    Refresh(Refresh),
    Ended(Ended),
    Paused(Paused),
    Revoke(Revoke),
    Cancel(Cancel),
    Health(HealthOf),
    AttemptQuery(AttemptQuery),
    Resend(Resend),
    Erased(Erasure),
    Consumers(ConsumerQuery),
    Told(Told)
);
