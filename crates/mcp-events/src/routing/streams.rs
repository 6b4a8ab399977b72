//! Routing's side of a stream. A stream is told which positions matched, and fetches each event only when its client is
//! ready for it. So a stalled stream holds only positions, and no events.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::access::Selection;
use crate::delivery::{Found, Matches, Unread};
use crate::protocol::{Error, Position};

/// A stream with its current selection. A reload makes a new `OpenStream` for the same feed.
#[derive(Debug)]
pub(crate) struct OpenStream {
    pub(crate) selection: Selection,
    pub(super) feed: Arc<Feed>,
}

/// The state that routing shares with a stream: its matches, any gap, and whether it has ended.
#[derive(Debug)]
pub(crate) struct Feed {
    /// Identifies the stream on this node. Numbers start at 1.
    pub(super) number: i64,
    /// The stream covers the positions after this one.
    start: Position,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Debug, Default)]
struct State {
    stream_state: StreamState,
    matches: Matches,
    read: ReadState,
    /// Retention has removed matches through this position, and the client has yet to be told.
    gap: Option<Position>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum StreamState {
    /// The `OpenStream` and its feed refer to each other. Closing or ending the stream breaks that cycle.
    Open(Arc<OpenStream>),
    Ended(Error),
    /// The server has closed the stream without an error, as a shutdown would, so that the client opens it again.
    #[default]
    Closed,
}

#[derive(Debug, Default, PartialEq)]
enum ReadState {
    #[default]
    Idle,
    Out,
    Failed,
}

/// What a stream is to do next.
#[derive(Debug)]
pub(crate) enum Next {
    /// Send this event if it is visible, and then call [`pass`](Feed::pass) to move past it.
    Event(Position),
    /// Say that events were lost, and that the stream goes on after this position.
    Gap(Position),
    /// Say that the log cannot be read.
    Failure,
    Wait,
}

impl Feed {
    pub(super) fn new(number: i64, start: Position, routed: Position) -> Self {
        let state = State {
            matches: Matches::between(start, routed),
            ..State::default()
        };
        Self {
            number,
            start,
            state: Mutex::new(state),
            wake: Notify::new(),
        }
    }

    pub(crate) fn stream_state(&self) -> StreamState {
        self.state.lock().stream_state.clone()
    }

    pub(crate) fn next(&self) -> Next {
        let mut state = self.state.lock();
        if let Some(trimmed) = state.gap.take() {
            return Next::Gap(trimmed);
        }
        if let Some(position) = state.matches.oldest() {
            return Next::Event(position);
        }
        if state.read == ReadState::Failed {
            state.read = ReadState::Idle;
            return Next::Failure;
        }
        Next::Wait
    }

    pub(crate) fn pass(&self, position: Position) {
        let matches = &mut self.state.lock().matches;
        if matches.oldest() == Some(position) {
            matches.pop_oldest();
        }
    }

    /// Drops the positions through `trimmed`, which retention has removed, and records a gap if a match
    /// may have been among them.
    pub(crate) fn overtaken(&self, trimmed: Position) {
        self.state.lock().drop_through(trimmed);
    }

    /// Waits until the feed may have changed. It is safe to cancel.
    pub(crate) async fn changed(&self) {
        self.wake.notified().await;
    }

    /// Returns the position through which every event has been sent or skipped, or `None` if a gap has yet to be
    /// reported. The caller must read `routed` before this call, so that every match through it is already here.
    pub(super) fn reached(&self, routed: Position) -> Option<Position> {
        let state = self.state.lock();
        state.gap.is_none().then(|| {
            state
                .matches
                .resume_after()
                .unwrap_or(routed)
                .max(self.start)
        })
    }

    pub(super) fn set_stream_state(&self, stream_state: StreamState) {
        self.state.lock().stream_state = stream_state;
        self.notify();
    }

    /// Adds the router's next match. Returns true if the event will be needed soon, and so is worth caching. The router
    /// calls [`notify`](Self::notify) afterwards, once it has cached the event.
    pub(super) fn offer(&self, position: Position) -> bool {
        position > self.start && self.state.lock().matches.offer(position)
    }

    pub(super) fn notify(&self) {
        self.wake.notify_one();
    }

    pub(super) fn throttle(&self, routed: Position) {
        self.state.lock().matches.throttle(routed.max(self.start));
        self.notify();
    }

    /// Stops throttling the stream. Returns true if it was throttled, and so must be put back in the index.
    pub(super) fn rejoin(&self, routed: Position) -> bool {
        let matches = &mut self.state.lock().matches;
        let was_throttled = matches.is_throttled();
        matches.rejoin(routed.max(self.start));
        was_throttled
    }

    /// Returns the range of the log to read now, if any. No other read begins until this read ends.
    pub(super) fn begin_read(&self) -> Option<Unread> {
        let mut state = self.state.lock();
        let unread = state
            .matches
            .wanted_read()
            .filter(|_| state.read == ReadState::Idle)?;
        state.read = ReadState::Out;
        Some(unread)
    }

    /// Adds the matches that a read found in one page. `reader` made the request, for a range that ends at `through`.
    /// Returns true if the read should continue with the next page.
    pub(super) fn catch_up(
        &self,
        reader: &Arc<OpenStream>,
        through: Position,
        found: &Found,
    ) -> bool {
        let mut state = self.state.lock();
        let is_current =
            matches!(&state.stream_state, StreamState::Open(open) if Arc::ptr_eq(open, reader));
        if is_current {
            // Record a gap here only if retention cut into the unread range. Positions that are already queued are
            // checked when they are fetched, so that the client is told of the gap at the right point.
            if state
                .matches
                .wanted_read()
                .is_some_and(|unread| unread.after < found.trimmed)
            {
                state.drop_through(found.trimmed);
            }
            state
                .matches
                .catch_up(found.matches.iter().copied(), found.reached);
        }
        let goes_on =
            is_current && found.reached < through && state.matches.wanted_read().is_some();
        if !goes_on {
            state.read = ReadState::Idle;
        }
        self.notify();
        goes_on
    }

    pub(super) fn read_failed(&self) {
        self.state.lock().read = ReadState::Failed;
        self.notify();
    }
}

impl State {
    fn drop_through(&mut self, trimmed: Position) {
        if self.matches.drop_through(trimmed) {
            self.gap = Some(trimmed);
        }
    }
}
