//! Push delivery. Routing tells a stream which positions matched, and the stream fetches an event only when its client
//! is ready for the next item. So a stalled stream holds no events, and delays nobody.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Engine, Resume};
use crate::access::{Account, Caller, Requester, Verdict};
use crate::delivery::Loaded;
use crate::protocol::{Error, Event, Mode, Position};
use crate::routing::{Consumer, Feed, Next, OpenStream, StreamState};
use crate::time::WallTime;
use crate::watches::{Holder, StreamHold};

/// How long a stream may stay open. The server then closes it, so that the client must show a valid token again. If the
/// token expires sooner, the stream closes then.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// The wait after the hook or the store has failed.
const PAUSE: Duration = Duration::from_secs(1);
/// How many bytes a stream sends before it waits for its next time slice. Each event counts as its size plus 1 KiB.
const TIME_SLICE: usize = 32 << 10;
const STORE_IS_AWAY: Error = Error::Unavailable("The store");

/// What a stream sends to its client. Each cursor is `None` for an event type without replay.
#[derive(Debug)]
pub(crate) enum Item {
    Active {
        cursor: Option<String>,
        truncated: bool,
    },
    Event {
        event: Arc<Event>,
        cursor: Option<String>,
    },
    Heartbeat {
        cursor: Option<String>,
    },
    /// A temporary failure. The stream stays open.
    Error(Error),
    Terminated(Error),
}

pub(crate) struct Stream {
    permit: StreamPermit,
    _hold: Option<StreamHold>,
    feed: Arc<Feed>,
    /// What an operator is shown of the stream.
    record: Arc<Mutex<Consumer>>,
    /// The stream with the selection that it was opened with. While that selection is current, the queued positions are
    /// known to match it. After a change of selection, each event must be matched again.
    first: Option<Arc<OpenStream>>,
    heartbeat: Duration,
    closes_at: Instant,
    /// Everything through this position has been sent or passed over.
    position: Position,
    /// The bytes sent since the stream's last time slice began, or since it last had nothing to send.
    sent: usize,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Opening { truncated: bool },
    Flowing,
    Failing,
    Over,
}

impl Engine {
    pub(crate) async fn stream(
        self: &Arc<Self>,
        caller: &Caller,
        (name, arguments): (&str, &Value),
        resume: &Resume,
        heartbeat: Duration,
    ) -> Result<Stream, Error> {
        let selection = self.select(caller, name, Some(arguments))?;
        if selection.event_type.is_digest() {
            return Err(Error::UnsupportedMode("push".into()));
        }
        let permit = self.stream_permit(caller)?;
        let pending = self.locks.begin(None, &selection);
        self.guard.admit(&selection).await?;
        let hold = self
            .watches
            .prepare(&selection, Holder::Stream, resume.cursor.is_some())
            .await?;
        let (position, truncated) = self.locate(&selection, resume).await?;
        let hold = match hold {
            Some(hold) => Some(self.watches.hold_for_stream(hold, &self.tasks).await?),
            None => None,
        };

        let _no_reconciliation = self.locks.steady_catalog().await;
        let feed = self
            .routing
            .table
            .open_stream(self.renewed(&selection, arguments)?, position);
        let first = if let StreamState::Open(open) = feed.stream_state() {
            Some(open)
        } else {
            None
        };
        let closes_at = Instant::now() + caller.time_left().unwrap_or(LIFETIME).min(LIFETIME);
        let state = State::Opening { truncated };
        let from = (position, resume.cursor.is_some());
        let stream = Stream {
            permit,
            _hold: hold,
            feed,
            record: self
                .routing
                .consumers
                .begin(&selection, Mode::Push, from, WallTime::now()),
            first,
            heartbeat,
            closes_at,
            position,
            sent: 0,
            state,
        };
        // A revocation first cancels pending requests and then ends open streams. This request is still pending and its
        // stream is already open, so a concurrent revocation cannot miss both.
        if pending.is_cancelled() {
            Err(Error::REVOKED)
        } else {
            Ok(stream)
        }
    }

    /// Counts a long-lived response against its principal's cap.
    pub(crate) fn stream_permit(self: &Arc<Self>, caller: &Caller) -> Result<StreamPermit, Error> {
        let (max, mut counts) = (self.settings.streams_per_principal, self.streams.0.lock());
        if counts.get(caller.account()).copied().unwrap_or(0) >= max {
            return Err(Error::Exhausted {
                limit: "streams",
                max,
                retry_after: None,
            });
        }
        *counts.entry(caller.account().clone()).or_default() += 1;
        Ok(StreamPermit {
            engine: self.clone(),
            account: caller.account().clone(),
        })
    }
}

impl Stream {
    /// Returns the next item, or `None` once the server has closed the stream. This is not safe to cancel: after a
    /// cancelled call, drop the stream.
    pub(crate) async fn next(&mut self) -> Option<Item> {
        let engine = self.permit.engine.clone();
        let heartbeat_at = Instant::now() + self.heartbeat;
        while self.state != State::Over
            && !engine.tasks.is_stopping()
            && Instant::now() < self.closes_at
        {
            tokio::task::coop::consume_budget().await;
            match self.step(&engine, heartbeat_at).await {
                Ok(None) => {}
                Ok(item) => return item,
                Err(error @ Error::Unavailable(_)) => {
                    // The client is told of an outage once, and then gets only heartbeats until the outage ends.
                    if std::mem::replace(&mut self.state, State::Failing) != State::Failing {
                        return Some(Item::Error(error));
                    }
                    sleep(PAUSE.min(self.heartbeat)).await;
                }
                Err(error) => {
                    self.state = State::Over;
                    return Some(Item::Terminated(error));
                }
            }
        }
        None
    }

    async fn step(
        &mut self,
        engine: &Engine,
        heartbeat_at: Instant,
    ) -> Result<Option<Item>, Error> {
        let open = match self.feed.stream_state() {
            StreamState::Open(open) => open,
            StreamState::Ended(error) => return Err(error),
            StreamState::Closed => {
                self.state = State::Over;
                return Ok(None);
            }
        };
        if let State::Opening { truncated } = self.state {
            self.state = State::Flowing;
            return Ok(Some(Item::Active {
                cursor: engine.cursor(&open.selection, self.position),
                truncated,
            }));
        }
        if Instant::now() >= heartbeat_at {
            return self.beat(engine, &open).await.map(Some);
        }
        engine.routing.read_for_stream(&open);
        match self.feed.next() {
            // A slow hook or store must not hold back a heartbeat.
            Next::Event(position) => {
                let deadline = heartbeat_at.min(self.closes_at);
                let fetched = timeout_at(deadline, self.fetch(engine, &open, position)).await;
                fetched.unwrap_or(Ok(None))
            }
            Next::Gap(trimmed) => {
                self.position = self.position.max(trimmed);
                let cursor = engine.cursor(&open.selection, self.position);
                Ok(cursor.is_some().then_some(Item::Active {
                    cursor,
                    truncated: true,
                }))
            }
            Next::Failure => Err(STORE_IS_AWAY),
            Next::Wait => {
                self.sent = 0;
                tokio::select! {
                    () = self.feed.changed() => {}
                    () = sleep_until(heartbeat_at.min(self.closes_at)) => {}
                    () = engine.stopped() => {}
                }
                Ok(None)
            }
        }
    }

    async fn beat(&mut self, engine: &Engine, open: &OpenStream) -> Result<Item, Error> {
        // Check access at each heartbeat. A stream with no events would otherwise never learn that it has lost access.
        if let Ok(Ok(false)) = timeout(
            self.heartbeat / 2,
            engine.guard.still_allows(&open.selection),
        )
        .await
        {
            return Err(Error::REVOKED);
        }
        if let Some(reached) = engine.routing.table.stream_reached(&self.feed) {
            self.record
                .lock()
                .read(self.position, self.position.max(reached));
            self.position = self.position.max(reached);
        }
        Ok(Item::Heartbeat {
            cursor: engine.cursor(&open.selection, self.position),
        })
    }

    /// Returns the event at a position as an item, if the event is visible. The future is safe to cancel.
    async fn fetch(
        &mut self,
        engine: &Engine,
        open: &Arc<OpenStream>,
        position: Position,
    ) -> Result<Option<Item>, Error> {
        let event = match engine
            .delivery
            .cache
            .load(position)
            .await
            .map_err(|_| STORE_IS_AWAY)?
        {
            Loaded::Event(event) => event,
            Loaded::Trimmed(through) => {
                self.feed.overtaken(through);
                return Ok(None);
            }
        };
        self.sent += event.size() + 1024;
        if self.sent > TIME_SLICE {
            engine
                .stream_throttle
                .wait(std::mem::take(&mut self.sent))
                .await;
        }
        let is_matched = self
            .first
            .as_ref()
            .is_some_and(|first| Arc::ptr_eq(first, open));
        let verdict = match engine
            .guard
            .known_verdict(&open.selection, &event, is_matched)
        {
            Some(verdict) => verdict,
            None => {
                engine
                    .guard
                    .judge(&open.selection, &event, Requester::Reader)
                    .await?
            }
        };
        if verdict == Verdict::Revoked {
            return Err(Error::REVOKED);
        }
        // Check again before sending. A revocation may have come while the hook was answering. If the lease is not
        // fresh, this node may also have missed a revocation on another node.
        if !engine.is_lease_fresh() {
            return Err(STORE_IS_AWAY);
        }
        let is_open = matches!(self.feed.stream_state(), StreamState::Open(still) if Arc::ptr_eq(&still, open));
        if !is_open || engine.delivery.erased.invalidates(&event) {
            return Ok(None);
        }
        self.feed.pass(position);
        let mut record = self.record.lock();
        record.read(self.position.min(position), position);
        (self.position, self.state) = (position, State::Flowing);
        if verdict == Verdict::Visible {
            record.gave(&event.id, 1, WallTime::now());
        }
        let cursor = engine.cursor(&open.selection, position);
        Ok((verdict == Verdict::Visible).then_some(Item::Event { event, cursor }))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.permit.engine.routing.table.close_stream(&self.feed);
        let mut record = self.record.lock();
        record.open_streams -= 1;
        record.seen_at = WallTime::now();
    }
}

#[derive(Default)]
pub(super) struct StreamCounts(Mutex<HashMap<Account, usize>>);

pub(crate) struct StreamPermit {
    engine: Arc<Engine>,
    account: Account,
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let mut counts = self.engine.streams.0.lock();
        if let Some(left @ 1..) = counts.remove(&self.account).map(|count| count - 1) {
            counts.insert(self.account.clone(), left);
        }
    }
}
