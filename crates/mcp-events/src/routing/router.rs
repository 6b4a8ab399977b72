//! The one task that follows the head of the log.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::budget::Budget;
use super::table::Table;
use crate::protocol::{Event, Position};
use crate::store::{Log, Scan, Scope};

/// Events that are read at once: enough to make the hop to the store's thread negligible.
const PAGE: usize = 256;
/// Readers that are tried before other tasks get the thread: about ten milliseconds. Every event waits for the
/// router, so its turns are longer than theirs.
const TRIED_PER_SLICE: usize = 25_000;
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const AFTER_NOTHING: Duration = Duration::from_millis(25);

/// `went_back` is notified when this node has taken a shard that is behind the others.
pub(super) async fn run(log: Arc<dyn Log>, table: Arc<Table>, went_back: Arc<Notify>) {
    let (mut head, mut budget) = (log.head(), Budget::default());
    loop {
        let (routed, through) = (table.lowest(), *head.borrow_and_update());
        if through <= routed {
            budget.rest();
            tokio::select! {
                changed = head.changed() => if changed.is_err() { return },
                () = went_back.notified() => {}
            }
            continue;
        }
        let mut tried = 0;
        for event in read(&*log, routed, through).await {
            let waiting = head.borrow().since(event.position);
            tried += table.route(event, waiting, &mut budget);
            if tried > TRIED_PER_SLICE {
                tried = 0;
                tokio::task::yield_now().await;
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Waits a while before it returns nothing.
async fn read(log: &dyn Log, after: Position, through: Position) -> Vec<Event> {
    let fresh = log.take_fresh(after, through);
    if !fresh.is_empty() {
        return fresh;
    }
    match log
        .read(Scan::forward(Scope::All, after, through, PAGE))
        .await
    {
        Ok(log_page) if !log_page.events.is_empty() => return log_page.events,
        // Retention has taken all that this node had yet to see. There is nothing to do but wait for more.
        Ok(_) => sleep(AFTER_NOTHING).await,
        Err(cause) => {
            tracing::error!(%cause, "cannot read the log");
            sleep(AFTER_FAILURE).await;
        }
    }
    Vec::new()
}
