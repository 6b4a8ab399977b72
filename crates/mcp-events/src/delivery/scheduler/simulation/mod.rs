//! Drives the scheduler through seeded random histories, with a fake clock, log, store and callbacks.
//!
//! [`safety`] lets anything happen in any order, and checks that nothing is lost. [`progress`] gives each callback a
//! fixed behaviour and lets time run, and checks that misbehaving callbacks do not delay a good event. [`digests`]
//! checks that each event is in exactly one digest, and that digests close on time.

mod digests;
mod progress;
mod safety;
mod store;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{Attempted, Fault};
use crate::access::Selection;
use crate::delivery::{Subscription, Target};
use crate::egress::Failure;
use crate::protocol::{Dialect, Position, Reason};
use crate::store::Key;
use crate::webhook::Secret;
use crate::{Access, Caller, Catalog, EventType};

fn catalog() -> Catalog {
    Catalog::new([EventType::new("t", Access::Authenticated)]).unwrap()
}

/// Returns a subscription to the type `t`. All callbacks are on one host, as ChatGPT's are.
fn subscription(catalog: &Catalog, key: Key, principal: &str, start: Position) -> Subscription {
    let selection =
        Selection::new(catalog, &Caller::new(principal), "t", Some(&json!({}))).unwrap();
    let (callback, secret) = ("https://a.example/".parse().unwrap(), Secret::generate());
    let target = Target {
        id: Box::default(),
        callback,
        dialect: Dialect::Sep3415,
        secret,
        previous_secret: None,
    };
    Subscription {
        key,
        start,
        expires_at: None,
        selection,
        target: Some(target),
        paused: None,
    }
}

fn reselected(subscription: &Subscription, catalog: &Catalog) -> Arc<Subscription> {
    let selection = Selection::new(
        catalog,
        &subscription.selection.caller,
        "t",
        Some(&json!({})),
    )
    .unwrap();
    Arc::new(Subscription {
        selection,
        ..subscription.clone()
    })
}

fn failed(fault: Fault, retry_after: Option<Duration>) -> Attempted {
    Attempted::Failed {
        failure: Failure::new(Reason::Http5xx, "simulated"),
        fault,
        retry_after,
    }
}

fn positions(after: Position, through: Position) -> impl Iterator<Item = Position> {
    (after.0 + 1..=through.0).map(Position)
}
