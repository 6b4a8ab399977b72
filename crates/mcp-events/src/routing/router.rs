//! The router: the one task that follows the head of the log, and passes each event to the routing table.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::budget::Budget;
use super::table::Table;
use crate::protocol::{Event, Position};
use crate::store::{Log, Scan, Scope};

/// How many events are read at once: enough to make the hop to the store's thread negligible.
const PAGE: usize = 256;
/// How many readers the router checks before it yields to other tasks: about ten milliseconds of work. Every event
/// waits for the router, so its time slices are longer than those of other tasks.
const TRIED_PER_SLICE: usize = 25_000;
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const AFTER_NOTHING: Duration = Duration::from_millis(25);

/// Routes each event as it reaches the log. `went_back` is notified when this node has taken a shard that is behind the
/// others, so that the router must go back in the log.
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

/// Returns the next events after `after`. If there are none or the read fails, it sleeps before it returns an empty
/// list, so that the caller does not spin.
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
        // Retention has removed every event that this node had yet to route, so wait for new events.
        Ok(_) => sleep(AFTER_NOTHING).await,
        Err(cause) => {
            tracing::error!(%cause, "cannot read the log");
            sleep(AFTER_FAILURE).await;
        }
    }
    Vec::new()
}
