//! This node among the others: its leases, and the messages between them. A node that is alone has [`Peers`]
//! too, so that the engine has one way of doing each thing.
//!
//! [`Peers`] asks. The [`Member`] keeps the leases, reads this node's messages, and has the [`Node`] answer.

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

/// How often a node asks the database for news. It bounds the delay of an event that another node took.
pub(crate) const POLL: Duration = Duration::from_millis(50);
/// After the database has failed.
pub(crate) const PAUSE: Duration = Duration::from_millis(500);
/// A node that has not read its messages for this long starts no attempt.
const FRESH_FOR: Duration = Duration::from_millis(1500);
/// How long a query waits. Being longer than [`FRESH_FOR`], it ends only once the node that was asked has
/// either heard it or stopped sending.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// The version of the cluster's config, and its catalog.
pub(crate) async fn latest_catalog(shared: &dyn Shared) -> Result<(i64, Catalog), OperationError> {
    let (version, catalog) = shared.config(0).await?;
    let unreadable = |problem| {
        OperationError::Unavailable(format!("the cluster's catalog cannot be read: {problem}"))
    };
    Ok((
        version,
        Catalog::from_json(catalog.unwrap_or_default()).map_err(unreadable)?,
    ))
}
