//! Limits concurrent calls to an outside service, shares the permits fairly, and backs off while the calls fail.
//!
//! Each failure lowers the limit by one, and each success raises it by one, up to its starting value. When the limit
//! reaches zero, only the [`Reserve`] gives out permits, at intervals. Those calls find out when the service is back.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{FairQueue, Owner, Reserve, ReservedPermit};

#[derive(Clone)]
pub(crate) struct Limiter(Arc<Mutex<State>>);

struct State {
    queue: FairQueue<oneshot::Sender<Permit>>,
    reserve: Reserve,
    size: usize,
    /// The current limit: `size`, less what failures have taken off. Reserved permits do not count against it.
    open: usize,
    used: usize,
    /// Whether a timer task is running that will wake the limiter when the next reserved permit is due.
    has_timer: bool,
}

/// The right to make one call. Dropping the permit releases it without counting a success or a failure.
pub(crate) struct Permit {
    /// `None` once the permit has been released.
    limiter: Option<Limiter>,
    owner: Owner,
    reserved: Option<ReservedPermit>,
}

impl Limiter {
    /// Makes a limiter of `limit` permits, a third of which are the reserve. `longest` is how long a call can take.
    pub(crate) fn new(limit: usize, longest: Duration) -> Self {
        let size = limit - limit / 3;
        let reserve = Reserve::new(limit / 3, longest);
        Self(Arc::new(Mutex::new(State {
            queue: FairQueue::default(),
            reserve,
            size,
            open: size,
            used: 0,
            has_timer: false,
        })))
    }

    /// Waits for a permit. The future is safe to cancel.
    pub(crate) async fn acquire(&self, owner: Owner) -> Permit {
        let (admit, admitted) = oneshot::channel();
        self.change(|state| {
            state.queue.push(owner, admit);
            state.reserve.welcome(owner);
        });
        admitted
            .await
            .expect("the queue keeps each sender until it is used")
    }

    /// Whether there is another handle to this limiter, which each permit and each waiter has.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Applies a change to the state, and then gives a permit to each waiter that can now have one.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let (mut state, now) = (self.0.lock(), Instant::now().into_std());
        change(&mut state);
        while let Some((owner, admit, reserved)) = state.next(now) {
            if let Err(mut unwanted) = admit.send(Permit {
                limiter: Some(self.clone()),
                owner,
                reserved,
            }) {
                unwanted.limiter = None;
                state.release(&mut unwanted, None, now);
            }
        }
        // A permit can be dropped outside a runtime, while the runtime shuts down. No timer can be started then.
        if state.queue.is_waiting()
            && !state.has_timer
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            state.has_timer = true;
            let (limiter, interval) = (self.clone(), state.reserve.interval());
            drop(state);
            runtime.spawn(limiter.come_back(interval));
        }
    }

    async fn come_back(self, after: Duration) {
        tokio::time::sleep(after).await;
        self.change(|state| state.has_timer = false);
    }
}

impl State {
    fn next(
        &mut self,
        now: std::time::Instant,
    ) -> Option<(Owner, oneshot::Sender<Permit>, Option<ReservedPermit>)> {
        if let Some((owner, admit)) = self.queue.pop(self.open.saturating_sub(self.used)) {
            self.used += 1;
            return Some((owner, admit, None));
        }
        let (owner, admit, reserved) = self.reserve.take(&mut self.queue, now)?;
        Some((owner, admit, Some(reserved)))
    }

    fn release(&mut self, permit: &mut Permit, succeeded: Option<bool>, now: std::time::Instant) {
        let (owner, is_success) = (permit.owner, succeeded == Some(true));
        self.queue.release(owner, 1);
        if let Some(reserved) = permit.reserved.take() {
            self.reserve.release(reserved, owner, is_success, now);
        } else {
            self.used -= 1;
        }
        match succeeded {
            Some(true) => self.open = self.size.min(self.open + 1),
            Some(false) => self.open = self.open.saturating_sub(1),
            None => {}
        }
    }
}

impl Permit {
    /// Releases the permit and reports how the call went. A success raises the limit, and a failure lowers it.
    pub(crate) fn release(mut self, succeeded: bool) {
        self.give_back(Some(succeeded));
    }

    fn give_back(&mut self, succeeded: Option<bool>) {
        if let Some(limiter) = self.limiter.take() {
            limiter.change(|state| state.release(self, succeeded, Instant::now().into_std()));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.give_back(None);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

    use futures_util::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    const LONGEST: Duration = Duration::from_secs(5);

    #[derive(Default)]
    struct Service {
        is_away: AtomicBool,
        calls: AtomicUsize,
        at_once: AtomicUsize,
        most_at_once: AtomicUsize,
    }

    /// Starts 3,000 users, each of which calls the service until it succeeds. A call takes `span`.
    fn crowd(
        limiter: &Limiter,
        service: &Arc<Service>,
        span: Duration,
    ) -> tokio::task::JoinSet<()> {
        let user = |user: usize| {
            let (limiter, service) = (limiter.clone(), service.clone());
            async move {
                loop {
                    let permit = limiter.acquire(Owner::new(user.to_string(), ())).await;
                    service.calls.fetch_add(1, Relaxed);
                    service
                        .most_at_once
                        .fetch_max(service.at_once.fetch_add(1, Relaxed) + 1, Relaxed);
                    sleep(span).await;
                    service.at_once.fetch_sub(1, Relaxed);
                    let succeeded = !service.is_away.load(Relaxed);
                    permit.release(succeeded);
                    if succeeded {
                        return;
                    }
                }
            }
        };
        (0..3000).map(user).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_gets_few_calls_and_everyone_is_served_soon_after_it() {
        let (limiter, service) = (Limiter::new(384, LONGEST), Arc::<Service>::default());
        service.is_away.store(true, Relaxed);
        let users = crowd(&limiter, &service, Duration::from_millis(200));
        sleep(Duration::from_secs(15)).await;
        assert!(service.calls.load(Relaxed) < 600, "{:?}", service.calls);
        service.is_away.store(false, Relaxed);
        timeout(Duration::from_secs(5), users.join_all())
            .await
            .unwrap();
        assert!(service.most_at_once.load(Relaxed) <= 384);
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_hang_do_not_keep_a_quick_caller_out() {
        let (limiter, service) = (Limiter::new(384, LONGEST), Arc::<Service>::default());
        service.is_away.store(true, Relaxed);
        let _users = crowd(&limiter, &service, LONGEST);
        for _ in 0..20 {
            sleep(Duration::from_millis(1300)).await;
            timeout(
                Duration::from_millis(200),
                limiter.acquire(Owner::new("healthy", ())),
            )
            .await
            .unwrap()
            .release(true);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_takes_no_place() {
        let (limiter, owner) = (Limiter::new(3, LONGEST), Owner::new("a", ()));
        let held = limiter.acquire(owner).await;
        (0..100).for_each(|_| assert!(limiter.acquire(owner).now_or_never().is_none()));
        drop(held);
        let state = limiter.0.lock();
        assert!(state.used == 0 && !state.queue.is_waiting());
    }
}
