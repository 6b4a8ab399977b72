//! Reads request bodies within a budget of bytes.
//!
//! Anyone can begin a request and declare any length. So only the bytes that have arrived count against the budget, and
//! a body that stalls is dropped once other requests are waiting for room.
//!
//! A tenant has only a few bodies in the budget, and only a few whole bodies being worked on. So one tenant's flood
//! takes no more of the budget, the processor or the store's queue than that many requests do.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use mcp_events_util::net::{BODY_TIMEOUT, BodyError};
use tokio::sync::{Mutex, MutexGuard, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::problem::Problem;

/// This many bytes of each body are not counted, so a typical body never waits. Each connection already has a
/// buffer of this size.
const FREE: usize = 64 << 10;
/// Bodies that declare at most this many bytes share a separate budget, so that they do not wait behind large bodies.
const SMALL: usize = 1 << 20;
const SMALL_BUDGET: usize = 16 << 20;
const LARGE_BUDGET: usize = 16 << 20;
/// This many requests still share a commit, and leave most of the budget for small bodies to other tenants.
const PER_TENANT: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The largest body, in bytes.
    pub(super) size: usize,
    /// How long a body waits for room, and how long it may take to arrive while others wait.
    pub(super) wait: Duration,
    /// How long a body may send nothing while others wait.
    pub(super) stall: Duration,
}

pub(super) struct Intake {
    limits: Limits,
    small: Budget,
    large: Budget,
    shares: parking_lot::Mutex<HashMap<String, Weak<Share>>>,
}

/// What one tenant may have under way. The two limits are apart, so that slow uploads never hold up a typical body.
struct Share {
    /// A permit for each body that counts against the budget.
    uploads: Arc<Semaphore>,
    /// How many bodies wait for one of those permits.
    waiting: AtomicUsize,
    /// A permit for each body that has arrived whole.
    turns: Arc<Semaphore>,
}

struct Budget {
    bytes: Semaphore,
    /// Lets one body at a time exceed the budget. Otherwise several half-read bodies could wait for
    /// each other for ever.
    overdraft: Mutex<()>,
    waiting: AtomicUsize,
}

/// A body, which counts against its budget until it is dropped.
#[derive(Default)]
pub(super) struct Held<'a> {
    bytes: Vec<u8>,
    room: Option<SemaphorePermit<'a>>,
    overdraft: Option<MutexGuard<'a, ()>>,
    share: Option<Arc<Share>>,
    upload: Option<OwnedSemaphorePermit>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Held<'_> {
    /// Runs `work` on the bytes. For a large body this uses `block_in_place`, because parsing megabytes would hold up
    /// every task that shares the thread.
    pub(super) fn parse<T>(&self, work: impl FnOnce(&[u8]) -> T) -> T {
        if self.len() > SMALL {
            tokio::task::block_in_place(|| work(self))
        } else {
            work(self)
        }
    }

    /// Frees the bytes but keeps their share of the budget, which now stands for what was parsed from them.
    pub(super) fn discard(&mut self) {
        self.bytes = Vec::new();
    }
}

impl Deref for Held<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Intake {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            small: Budget::new(SMALL_BUDGET),
            large: Budget::new(LARGE_BUDGET),
            shares: Default::default(),
        }
    }

    fn share_of(&self, tenant: &str) -> Arc<Share> {
        let mut shares = self.shares.lock();
        shares
            .get(tenant)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let share = Arc::new(Share {
                    uploads: Arc::new(Semaphore::new(PER_TENANT)),
                    waiting: AtomicUsize::new(0),
                    turns: Arc::new(Semaphore::new(PER_TENANT)),
                });
                shares.retain(|_, it| it.strong_count() > 0);
                shares.insert(tenant.into(), Arc::downgrade(&share));
                share
            })
    }

    /// Reads a body, waiting for room in the budget as it arrives. A body that declares itself too large
    /// is refused unread. A tenant's body then waits for that tenant's turn, which lasts until the body is dropped.
    pub(super) async fn read(
        &self,
        mut body: Body,
        tenant: Option<&str>,
    ) -> Result<Held<'_>, Problem> {
        let (declared, too_large) = (body.size_hint(), || {
            Problem::of_body(BodyError::TooLarge, self.limits.size)
        });
        if declared.lower() > self.limits.size as u64 {
            return Err(too_large());
        }
        let budget = if declared.upper().is_some_and(|size| size <= SMALL as u64) {
            &self.small
        } else {
            &self.large
        };
        let (mut held, began, mut waited) = (Held::default(), Instant::now(), Duration::ZERO);
        held.share = tenant.map(|tenant| self.share_of(tenant));
        while let Some(chunk) = self
            .next_chunk(&mut body, (budget, held.share.as_deref()), began + waited)
            .await?
        {
            let size = held.len() + chunk.len();
            if size > self.limits.size {
                return Err(too_large());
            }
            if size > FREE && held.overdraft.is_none() {
                let asked = Instant::now();
                let room = timeout(
                    self.limits.wait.saturating_sub(waited),
                    budget.make_room(&mut held, chunk.len()),
                );
                room.await
                    .map_err(|_| busy("too many bytes are being read"))?;
                waited += asked.elapsed();
            }
            held.bytes.extend_from_slice(&chunk);
        }
        if let Some(share) = &held.share {
            let turn = timeout(
                self.limits.wait.saturating_sub(waited),
                share.turns.clone().acquire_owned(),
            );
            held._turn = turn
                .await
                .map_err(|_| busy("too many of this tenant's requests are waiting"))?
                .ok();
        }
        Ok(held)
    }

    /// Returns the body's next chunk, or `None` at its end. `began` is when reading began, moved later by the time
    /// spent waiting for room, since that wait is not the client's fault.
    async fn next_chunk(
        &self,
        body: &mut Body,
        (budget, share): (&Budget, Option<&Share>),
        began: Instant,
    ) -> Result<Option<Bytes>, Problem> {
        let incomplete = || Problem::of_body(BodyError::Incomplete, self.limits.size);
        let is_in_the_way = || {
            let mut waiting = [&budget.waiting]
                .into_iter()
                .chain(share.map(|it| &it.waiting));
            waiting.any(|count| count.load(Ordering::Relaxed) > 0)
        };
        loop {
            let frame = timeout(self.limits.stall, body.frame()).await;
            let is_slow = frame.is_err() || began.elapsed() > self.limits.wait;
            match frame {
                Ok(None) => return Ok(None),
                Ok(Some(Err(_))) => return Err(incomplete()),
                _ if began.elapsed() > BODY_TIMEOUT => return Err(incomplete()),
                _ if is_slow && is_in_the_way() => {
                    return Err(busy("the body came slowly while others were waiting"));
                }
                Ok(Some(Ok(frame))) => return Ok(Some(frame.into_data().unwrap_or_default())),
                Err(_) => {}
            }
        }
    }
}

impl Budget {
    fn new(bytes: usize) -> Self {
        Self {
            bytes: Semaphore::new(bytes),
            overdraft: Mutex::new(()),
            waiting: AtomicUsize::new(0),
        }
    }

    /// Waits until the budget has room for `bytes` more, or the overdraft is free. The future is safe to cancel.
    async fn make_room<'a>(&'a self, held: &mut Held<'a>, bytes: usize) {
        if let (Some(share), None) = (&held.share, &held.upload) {
            let _waiting = Waiting::on(&share.waiting);
            held.upload = share.uploads.clone().acquire_owned().await.ok();
        }
        let _waiting = Waiting::on(&self.waiting);
        tokio::select! {
            biased;
            Ok(more) = self.bytes.acquire_many(bytes as u32) => match &mut held.room {
                Some(room) => room.merge(more),
                None => held.room = Some(more),
            },
            overdraft = self.overdraft.lock() => held.overdraft = Some(overdraft),
        }
    }
}

/// Counts one more waiter, until it is dropped.
struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn on(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn busy(cause: &str) -> Problem {
    Problem::new(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("{cause}; send it again"),
    )
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, future, stream};

    use super::*;

    #[tokio::test]
    async fn a_tenant_with_all_its_turns_taken_is_refused_in_the_end_and_another_is_not() {
        let wait = Duration::from_millis(10);
        let intake = Intake::new(Limits {
            size: SMALL,
            wait,
            stall: wait,
        });
        let read = |tenant| intake.read(Body::from("{}"), Some(tenant));
        let mut held = future::try_join_all([(); PER_TENANT].map(|()| read("busy")))
            .await
            .unwrap();
        let refusal = read("busy").await.err().unwrap();
        assert!(refusal.detail().contains("this tenant's requests") && read("quiet").await.is_ok());
        held.pop();
        assert!(read("busy").await.is_ok());
    }

    #[tokio::test]
    async fn many_large_bodies_all_arrive_and_few_of_their_bytes_are_held_at_once() {
        const CHUNK: usize = 64 << 10;
        const SIZE: usize = 8 << 20;
        let hour = Duration::from_secs(3600);
        let (intake, held) = (
            Intake::new(Limits {
                size: SIZE,
                wait: hour,
                stall: hour,
            }),
            Arc::new(AtomicUsize::new(0)),
        );
        let read = async |_| {
            let counter = held.clone();
            let chunks = stream::iter(0..SIZE / CHUNK).then(move |_| {
                let before = counter.fetch_add(CHUNK, Ordering::Relaxed);
                assert!(before < LARGE_BUDGET + SIZE + 16 * (FREE + CHUNK));
                async {
                    tokio::task::yield_now().await;
                    Ok::<_, Infallible>(vec![0_u8; CHUNK])
                }
            });
            let body = intake.read(Body::from_stream(chunks), None).await.unwrap();
            held.fetch_sub(body.len(), Ordering::Relaxed);
            body.len()
        };
        assert_eq!(future::join_all((0..16).map(read)).await, [SIZE; 16]);
    }
}
