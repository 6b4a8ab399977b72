//! Periodic maintenance: expiring subscriptions, applying retention, counting events for usage and closing idle connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::terminator::Terminator;
use crate::access::Locks;
use crate::delivery::{Dispatcher, WebhookClient};
use crate::store::{EndReason, Store, StoreError};
use crate::time::{CLOCK_JUMP, Now, WallTime};

/// How often maintenance runs. This does not delay an expiry, because each attempt checks the expiry itself.
/// Maintenance only cleans up afterwards.
const INTERVAL: Duration = Duration::from_millis(500);
/// How long the clock must stay ahead after a jump before expiry and retention trust it.
const DOUBT: Duration = Duration::from_secs(60);

pub(super) struct Maintenance {
    pub(super) store: Arc<dyn Store>,
    pub(super) retention: Duration,
    pub(super) locks: Arc<Locks>,
    pub(super) terminator: Arc<Terminator>,
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) webhook_client: Arc<WebhookClient>,
}

impl Maintenance {
    pub(super) async fn run(self) {
        let mut clock = TrustedClock::new(Now::read());
        loop {
            self.webhook_client.egress.sweep();
            match self.step(clock.read(Now::read())).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(cause) => tracing::error!(%cause, "cannot apply expiry and retention"),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Does one step of expiry and retention. Returns true if there is more to do at once.
    async fn step(&self, now: WallTime) -> Result<bool, StoreError> {
        let expired = self.store.expire(now).await?;
        if !expired.is_empty() {
            // Wait for the grants that are under way. A subscription that was granted a moment ago may not have reached
            // the scheduler yet.
            drop(self.locks.all_subscriptions().await);
            self.terminator.stop_delivering(&expired);
            self.terminator.count(EndReason::Expired, expired.len());
        }
        let trimmed = self.store.trim(now - self.retention).await?;
        self.dispatcher
            .update(|scheduler, now| scheduler.trim(trimmed.through, now));
        self.store
            .count_events_through(self.store.latest().await?)
            .await?;
        Ok(trimmed.more || !expired.is_empty())
    }
}

/// The wall clock, except that a jump ahead is ignored until it has lasted for [`DOUBT`]. A clock that is briefly wrong
/// would otherwise delete events and subscriptions for good.
struct TrustedClock {
    trusted: Now,
    ahead_since: Option<Instant>,
}

impl TrustedClock {
    fn new(now: Now) -> Self {
        Self {
            trusted: now,
            ahead_since: None,
        }
    }

    fn read(&mut self, now: Now) -> WallTime {
        let expected = self.trusted.wall_at(now.steady);
        if now.wall.since(expected) > CLOCK_JUMP {
            let since = *self.ahead_since.get_or_insert_with(|| {
                tracing::warn!("the clock has jumped ahead; expiry and retention follow it if it stays for a minute");
                now.steady
            });
            if now.steady < since + DOUBT {
                return expected;
            }
        }
        *self = Self::new(now);
        now.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_ahead_is_followed_only_once_it_has_lasted() {
        let (start, year) = (Now::read(), Duration::from_secs(365 * 24 * 3600));
        let right = |seconds| start + Duration::from_secs(seconds);
        let ahead = |seconds| Now {
            wall: right(seconds).wall + year,
            ..right(seconds)
        };
        let mut clock = TrustedClock::new(start);
        assert_eq!(clock.read(ahead(1)), right(1).wall);
        assert_eq!(clock.read(right(2)), right(2).wall);
        assert_eq!(clock.read(ahead(100)), right(100).wall);
        assert_eq!(clock.read(ahead(159)), right(159).wall);
        assert_eq!(clock.read(ahead(160)), ahead(160).wall);
    }
}
