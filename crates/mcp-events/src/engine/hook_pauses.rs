//! Pauses the subscriptions that the hook refuses, and resumes them once it allows them again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use crate::access::{Guard, Locks};
use crate::catalog::Catalog;
use crate::cluster::Peers;
use crate::delivery::{Dispatcher, Subscription};
use crate::store::{Key, PauseReason, StoreError, Subscriptions};

/// The hook is asked again after a quarter of the time for which a subscription has been paused, within these bounds.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The most questions in flight, so that many paused subscriptions do not overload a hook that has just been repaired.
const AT_ONCE: usize = 8;

pub(super) struct HookPauses {
    pub(super) store: Arc<dyn Subscriptions>,
    pub(super) catalog: watch::Receiver<Arc<Catalog>>,
    pub(super) guard: Arc<Guard>,
    pub(super) locks: Arc<Locks>,
    pub(super) peers: Arc<Peers>,
    pub(super) dispatcher: Arc<Dispatcher>,
}

#[derive(Clone, Copy)]
struct Backoff {
    since: Instant,
    ask_at: Instant,
}

impl HookPauses {
    pub(super) async fn pause(&self, keys: Vec<Key>) -> Result<(), StoreError> {
        self.set(keys, Some(PauseReason::HookRefused)).await
    }

    /// Keeps asking the hook about the paused subscriptions that this node delivers.
    pub(super) async fn run(self: Arc<Self>) {
        let mut backoffs = HashMap::<Key, Backoff>::new();
        loop {
            tokio::time::sleep(SHORTEST_WAIT).await;
            let mut paused = self
                .dispatcher
                .read(|scheduler| Vec::from_iter(scheduler.paused_by_hook().cloned()));
            let (now, earlier) = (Instant::now(), std::mem::take(&mut backoffs));
            paused.retain(|subscription| {
                let first = Backoff {
                    since: now,
                    ask_at: now,
                };
                let mut backoff = earlier.get(&subscription.key).copied().unwrap_or(first);
                let is_due =
                    backoff.ask_at <= now && !subscription.selection.event_type.is_placeholder;
                if is_due {
                    backoff.ask_at = now + LONGEST_WAIT.min((now - backoff.since) / 4);
                }
                backoffs.insert(subscription.key, backoff);
                is_due
            });
            let answers = stream::iter(paused)
                .map(|it| self.key_if_allowed(it))
                .buffer_unordered(AT_ONCE);
            let allowed = answers.filter_map(std::future::ready).collect().await;
            if let Err(cause) = self.set(allowed, None).await {
                tracing::error!(%cause, "cannot resume the subscriptions that the hook allows again");
            }
        }
    }

    async fn key_if_allowed(&self, subscription: Arc<Subscription>) -> Option<Key> {
        self.guard.admit(&subscription.selection).await.ok()?;
        Some(subscription.key)
    }

    async fn set(&self, keys: Vec<Key>, paused: Option<PauseReason>) -> Result<(), StoreError> {
        if keys.is_empty() {
            return Ok(());
        }
        let _alone = self.locks.all_subscriptions().await;
        let changes = keys.into_iter().map(|key| (key, paused)).collect();
        let changed = self.store.set_paused(changes, true).await?;
        let catalog = self.catalog.borrow().clone();
        for stored in changed {
            let subscription = &stored.params.id;
            if paused.is_some() {
                tracing::warn!(%subscription, "the hook refuses a subscription, so it is paused");
            } else {
                tracing::info!(%subscription, "the hook allows a paused subscription again");
                // A cached refusal from the time of the pause would make the subscription skip events.
                self.guard.forget(Some(&stored.params.principal));
            }
            self.peers.amend(&stored, &catalog);
        }
        Ok(())
    }
}
