//! Watches: work that a subscriber's arguments ask for, such as fetching a page or waiting for a time.
//!
//! An [on-demand](crate::EventType::on_demand) event type has a watch for each account and each value of certain
//! arguments. The library keeps the watches and decides when each is checked. A [`Watcher`] does the checking.
//!
//! The store's index of due times is the only timer. Each subscription, stream and poller has a hold on its watches
//! (`holds.rs`), and a watch that comes due with no hold goes idle (`runner.rs`).

mod holds;
mod runner;
mod visit;

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use serde_json::Value;
use url::Url;

pub(crate) use self::holds::{Holder, StreamHold};
pub(crate) use self::runner::Runner;
pub use self::visit::Visit;
pub(crate) use self::visit::Visits;
use crate::engine::NewEvent;
use crate::store::Store;

/// Does the work of the [on-demand](crate::EventType::on_demand) event types.
///
/// Every error is shown to the subscriber, so it should say what to change, and nothing about your network.
#[async_trait]
pub trait Watcher: Send + Sync + 'static {
    /// Checks a watch's arguments, and returns the URL that it fetches, if any. It must do no IO.
    fn url(&self, watch: &Watch) -> Result<Option<Url>, String>;

    /// Takes a first look while a new subscriber waits. An error refuses the subscriber. The result is kept only if the
    /// watch is new, and never its events: to wake the subscriber at once, make the watch due now.
    async fn start(&self, watch: &Watch, visit: &Visit) -> Result<Checked, String>;

    /// Checks watches that are due, and returns a result for each in order. They all have the same URL, or none.
    /// A watch can be checked before the time that it asked for.
    async fn check(&self, watches: &[Watch], visit: &Visit) -> Vec<Checked>;
}

/// One thing that one subscriber has asked to be watched.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Watch {
    /// Whose it is.
    pub principal: String,
    /// Its event type.
    pub name: String,
    /// The on-demand arguments. Of a list, a watch has one item.
    pub arguments: Value,
    /// What its last check returned. Null if it has had none.
    pub state: Value,
    /// Whether a subscriber has begun afresh since that check, and so should hear of a condition that still holds.
    pub is_restarted: bool,
}

/// The result of checking a watch. It is stored in one transaction.
#[derive(Debug)]
pub struct Checked {
    /// What to remember.
    pub state: Value,
    /// When to check again.
    pub due: SystemTime,
    /// The events for the watch's subscriber. One whose `data` has an `error` passes all of that subscriber's filters.
    pub events: Vec<NewEvent>,
    /// Why the check failed, if it did.
    pub error: Option<String>,
}

/// What the holds and the runner share.
pub(crate) struct Watches {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) watcher: Option<Arc<dyn Watcher>>,
    pub(crate) visits: Arc<Visits>,
    /// The most watches of one account.
    pub(crate) limit: usize,
}
