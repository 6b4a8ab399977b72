//! Coordinates this node with the others: its leases, and the messages between nodes. A node that is not in a cluster
//! has [`Peers`] too, so that the engine has one way of doing each thing.
//!
//! [`Peers`] sends queries to other nodes. The [`Member`] renews the leases, reads this node's messages, and passes
//! each query to the [`Node`] to answer.

mod member;
mod node;
mod peers;
mod query;

use std::time::Duration;

pub(crate) use self::member::Member;
pub(crate) use self::node::Node;
pub(crate) use self::peers::Peers;
use crate::catalog::Catalog;
use crate::error::OperationError;
use crate::store::Shared;

/// How often a node polls the database. It bounds the delay before this node sees an event published on another.
pub(crate) const POLL: Duration = Duration::from_millis(50);
/// The wait before trying again after the database has failed.
pub(crate) const PAUSE: Duration = Duration::from_millis(500);
/// How long a node's lease stays fresh after it has read its messages. After that, the node starts no attempt.
const FRESH_FOR: Duration = Duration::from_millis(1500);
/// How long a query waits for its answers. It is longer than [`FRESH_FOR`], so by the time that a query times out, the
/// node that was asked has either read the query or stopped sending.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// Returns the version of the cluster's config, and its catalog.
pub(crate) async fn latest_catalog(shared: &dyn Shared) -> Result<(i64, Catalog), OperationError> {
    let config = shared.config(0).await?;
    let unreadable = |problem| {
        OperationError::Unavailable(format!("the cluster's catalog cannot be read: {problem}"))
    };
    Ok((
        config.version,
        Catalog::from_json(config.catalog.unwrap_or_default()).map_err(unreadable)?,
    ))
}
