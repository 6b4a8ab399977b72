//! Makes every decision about webhook delivery. It does no IO, and takes the time as an argument.
//!
//! This file adds, refreshes and removes subscriptions. The scheduler's other methods are in four files: [`reads`]
//! takes in matching positions, [`attempts`] hands out attempts and takes their outcomes, [`checkpoint`] collects the
//! progress to save, and [`closing`] closes digests. Most of the other files are parts of a [`queue`], which holds one
//! subscription's deliveries.

mod attempts;
mod backlog;
mod checkpoint;
mod closing;
mod concurrency;
mod digests;
mod endpoint_health;
mod gap;
mod in_flight;
mod policy;
mod queue;
mod queues;
mod reads;
mod shards;
#[cfg(test)]
mod simulation;
mod slots;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(super) use self::attempts::Ticket;
use self::checkpoint::{Spills, Unsaved};
pub(crate) use self::policy::Policy;
pub(super) use self::policy::{Attempted, Fate, Fault};
use self::queue::Reputation;
use self::queues::{Open, QueueId, Queues};
pub(crate) use self::reads::Read;
use self::shards::Shards;
use self::slots::Slots;
use super::{DigestRead, Subscription};
use crate::protocol::Position;
use crate::store::{EndReason, Health, Key, PauseReason, QueueRecord, Shard};
use crate::time::Now;

/// How often an abandoned subscription's queue repeats its [`Command::End`], in case the store failed to end it.
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// IO that the scheduler needs done, other than delivery attempts. Each variant says where to report the result.
#[derive(Debug)]
pub(crate) enum Command {
    /// Read the log for a queue that is behind. Report to [`Scheduler::catch_up`] or [`Scheduler::read_failed`].
    Read(Read),
    /// Read the log for a digest. The sender issues this command, and gets the result on the request's own channel.
    ReadForDigest(DigestRead),
    /// Tell the subscriber that retention removed undelivered events. Report to [`Scheduler::gap_announced`].
    AnnounceGap(Key),
    /// End the subscription, and then call [`Scheduler::remove`]. The command may be repeated until that call.
    End(Key, EndReason),
    /// Pause the subscription, because the hook has refused it. Each attempt repeats the command until that is done.
    Pause(Key),
}

/// The state of a subscription's delivery, as reported in the answer to a subscribe request.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) watermark: Position,
    pub(crate) truncated: bool,
    pub(crate) suspended: bool,
    pub(crate) health: Health,
}

pub(crate) struct Stats {
    pub(crate) subscriptions: usize,
    pub(crate) failing: usize,
    pub(crate) paused_by_config: usize,
    pub(crate) paused_by_hook: usize,
    /// Every event through this position is routed, and is either settled or in a digest. Paused subscriptions
    /// do not count. `None` if this node holds no shard.
    pub(crate) watermark: Option<Position>,
    /// Like `watermark`, but it ignores retries and the queues that are waiting for their callbacks. So it shows only
    /// the delay that this node causes.
    pub(crate) own_watermark: Option<Position>,
}

pub(crate) struct Scheduler {
    policy: Policy,
    pub(crate) shards: Shards,
    entries: HashMap<Key, Entry>,
    queues: Queues,
    slots: Slots,
    commands: VecDeque<Command>,
    /// For each removed subscription, how many of its attempts still hold a slot.
    draining: HashMap<Key, usize>,
    unsaved: Unsaved,
    spills: Spills,
    /// The queues whose open digests are due to close, in the order that they fell due.
    closing: VecDeque<QueueId>,
    /// The clocks at the latest checkpoint.
    checkpointed_at: Option<Now>,
    random: fastrand::Rng,
}

struct Entry {
    subscription: Arc<Subscription>,
    /// The callback's health and speed when the subscription's last queue closed. It is boxed to keep entries small,
    /// since over half of the hash table's buckets can be empty.
    reputation: Option<Box<Reputation>>,
    /// Positions after this one were matched under the subscription's current selection.
    selected_at: Position,
}

impl Entry {
    fn reputation(&self) -> Reputation {
        self.reputation.as_deref().copied().unwrap_or_default()
    }
}

impl Scheduler {
    pub(crate) fn new(policy: Policy, shards: usize, slots: usize, seed: u64) -> Self {
        Self {
            shards: Shards::new(shards),
            entries: HashMap::default(),
            queues: Queues::default(),
            slots: Slots::new(slots, policy.timeout),
            commands: VecDeque::new(),
            draining: HashMap::default(),
            unsaved: Unsaved::default(),
            spills: Spills::default(),
            closing: VecDeque::new(),
            checkpointed_at: None,
            random: fastrand::Rng::with_seed(seed),
            policy,
        }
    }

    /// Adds a subscription, and restores its queue from `record` if the store had one. A subscription that
    /// is already here gets the new parameters and keeps its queue. Returns false if this node does not hold
    /// the subscription's shard.
    pub(crate) fn upsert(
        &mut self,
        subscription: Arc<Subscription>,
        record: Option<&QueueRecord>,
        now: Now,
    ) -> bool {
        let key = subscription.key;
        let Some(routed) = self.shards.position(key) else {
            return false;
        };
        if let Some(entry) = self.entries.get_mut(&key) {
            if !Arc::ptr_eq(
                &entry.subscription.selection.event_type,
                &subscription.selection.event_type,
            ) {
                entry.selected_at = routed;
            }
            entry.subscription = subscription.clone();
            if let Some(open) = self.queues.get_mut(key) {
                open.queue
                    .set_params(subscription.clone(), routed.max(subscription.start));
            }
        } else {
            if let Some(record) = record {
                let open = self.queues.open(&subscription, Reputation::default());
                open.queue.restore(record, routed, &self.policy, now);
                open.is_recorded = true;
                if record.spill.is_some() {
                    self.watch_spill(key);
                }
                if record.gap_unsent {
                    self.commands.push_back(Command::AnnounceGap(key));
                }
            }
            self.entries.insert(
                key,
                Entry {
                    subscription: subscription.clone(),
                    reputation: None,
                    selected_at: routed,
                },
            );
        }
        if subscription.is_paused() {
            // The router offers a paused subscription nothing, so its queue must remember where to read on.
            self.throttle(key, now);
        }
        self.wake(key, now);
        true
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<Arc<Subscription>> {
        let entry = self.entries.remove(&key)?;
        if let Some(sending @ 1..) = self
            .queues
            .close(key)
            .map(|queue| queue.in_flight.sending())
        {
            *self.draining.entry(key).or_default() += sending;
        }
        Some(entry.subscription)
    }

    /// Forgets a shard, and returns its subscriptions.
    pub(crate) fn drop_shard(&mut self, shard: Shard) -> Vec<Arc<Subscription>> {
        let keys: Vec<Key> = self
            .entries
            .keys()
            .copied()
            .filter(|&key| self.shards.of(key) == shard)
            .collect();
        let removed = keys
            .into_iter()
            .filter_map(|key| self.remove(key))
            .collect();
        self.shards.remove(shard);
        self.unsaved.forget_unheld(&self.shards);
        removed
    }

    /// Handles a refresh, and returns the status from just before it. A refresh resumes a suspended queue. It also
    /// clears `truncated`, because the returned status tells the subscriber of the gap.
    pub(crate) fn refresh(&mut self, key: Key, now: Now) -> Option<Status> {
        let status = self.status(key)?;
        if let Some(open) = self.queues.get_mut(key) {
            open.queue.refresh(&self.policy, now);
            self.wake(key, now);
        }
        Some(status)
    }

    /// Asks for a subscription to be ended.
    pub(crate) fn end_soon(&mut self, key: Key, end_reason: EndReason) {
        self.commands.push_back(Command::End(key, end_reason));
    }

    /// Asks for a subscription that the hook has refused to be paused or ended, whichever its dialect calls for.
    pub(crate) fn refused(&mut self, key: Key) {
        let target = self.get(key).and_then(|it| it.target.as_ref());
        self.commands.push_back(match target {
            Some(target) if target.dialect.pauses() => Command::Pause(key),
            _ => Command::End(key, EndReason::Revoked),
        });
    }

    pub(crate) fn paused_by_hook(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        let subscriptions = self.queues.iter().map(|(_, queue)| &queue.subscription);
        subscriptions.filter(|it| it.paused == Some(PauseReason::HookRefused))
    }

    pub(crate) fn next_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Arc<Subscription>> {
        self.entries.get(&key).map(|entry| &entry.subscription)
    }

    /// Returns the subscription if it may be sent to now: it is neither paused nor expired, this node's lease is fresh, and its shard
    /// is not being handed over.
    pub(crate) fn live(&self, key: Key, now: Now) -> Option<&Arc<Subscription>> {
        let subscription = self
            .get(key)
            .filter(|it| !it.is_paused() && self.shards.may_send(key, now.steady))?;
        subscription
            .expires_at
            .is_none_or(|at| now.wall < at)
            .then_some(subscription)
    }

    /// Whether the subscription is here but cannot be sent to, because this node's lease is not fresh or its shard is
    /// being handed over to another node.
    pub(crate) fn is_on_hold(&self, key: Key, now: Now) -> bool {
        self.entries.contains_key(&key) && !self.shards.may_send(key, now.steady)
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        self.entries.keys().copied().collect()
    }

    pub(crate) fn status(&self, key: Key) -> Option<Status> {
        let level = Status {
            watermark: self.routed(key)?,
            health: self.entries.get(&key)?.reputation().health,
            ..Status::default()
        };
        let Some(Open { queue, .. }) = self.queues.get(key) else {
            return Some(level);
        };
        Some(Status {
            watermark: queue.watermark().unwrap_or(level.watermark),
            truncated: queue.gap.is_untold,
            suspended: queue.endpoint_health.is_suspended(),
            health: queue.endpoint_health.health,
        })
    }

    pub(crate) fn stats(&self, now: Instant) -> Stats {
        let all = || self.queues.iter().map(|(_, queue)| queue);
        let queues = || all().filter(|queue| !queue.subscription.is_paused());
        let paused_by_hook = self.paused_by_hook().count();
        Stats {
            paused_by_config: all().count() - queues().count() - paused_by_hook,
            paused_by_hook,
            subscriptions: self.entries.len(),
            failing: queues()
                .filter(|queue| queue.endpoint_health.health.failed_since.is_some())
                .count(),
            watermark: queues()
                .filter_map(|queue| queue.backlog.watermark())
                .chain(self.shards.lowest())
                .min(),
            own_watermark: queues()
                .filter(|queue| !queue.waits_for_callback(now))
                .filter_map(|queue| queue.backlog.before_unattempted())
                .chain(self.shards.lowest())
                .min(),
        }
    }

    pub(crate) fn is_draining(&self, key: Key) -> bool {
        self.draining.contains_key(&key)
    }

    pub(crate) fn is_sending(&self, shard: Shard) -> bool {
        self.queues
            .iter()
            .any(|(key, queue)| queue.in_flight.sending() > 0 && self.shards.of(key) == shard)
    }

    /// The position through which the router has nothing more to offer a subscription.
    fn routed(&self, key: Key) -> Option<Position> {
        Some(self.shards.position(key)?.max(self.get(key)?.start))
    }

    fn open_queue(&mut self, key: Key) -> Option<&mut Open> {
        let entry = self.entries.get(&key)?;
        Some(self.queues.open(&entry.subscription, entry.reputation()))
    }

    /// Issues whatever a queue now needs: closing its digest, a read of the log, ending an abandoned subscription, a
    /// slot or a timer. Call it after every change to the queue.
    fn wake(&mut self, key: Key, now: Now) {
        let Some(open) = self.queues.get_mut(key) else {
            return;
        };
        if open.queue.digests.is_some() {
            let routed = self.shards.position(key).unwrap_or(Position::START);
            open.queue.gather(routed, now.wall, now);
            if open.queue.joins_closing_line(now.steady) {
                self.closing.push_back(open.id);
            }
        }
        if let Some(mut unread) = open.queue.begin_read(now.steady) {
            unread.through = unread
                .through
                .min(self.shards.position(key).unwrap_or(unread.after));
            let subscription = open.queue.subscription.clone();
            self.commands.push_back(Command::Read(Read {
                subscription,
                unread,
                queue: open.id,
            }));
        }
        let is_abandoned = open.queue.abandon_time().is_some_and(|at| at <= now.steady);
        if is_abandoned {
            self.commands
                .push_back(Command::End(key, EndReason::Abandoned));
        }
        self.queues.book(
            key,
            &mut self.slots,
            is_abandoned.then(|| now.steady + ASK_AGAIN),
            now.steady,
        );
    }
}
