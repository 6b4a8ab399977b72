//! A stream, as routing sees it. It is told which positions matched, and fetches each event only when its
//! client is ready for it. So one that stalls holds positions, and no events.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::access::Selection;
use crate::delivery::{Found, Matches, Unread};
use crate::protocol::{Error, Position};

/// A stream under one selection. A reload gives its feed a new one of these.
#[derive(Debug)]
pub(crate) struct OpenStream {
    pub(crate) selection: Selection,
    pub(super) feed: Arc<Feed>,
}

/// Where routing leaves what a stream is to know.
#[derive(Debug)]
pub(crate) struct Feed {
    /// From 1.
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
    /// Its feed is held by this, and this by its feed, until the stream is closed.
    Open(Arc<OpenStream>),
    Ended(Error),
    /// The server has closed it, as a shutdown would, so that its client opens it again.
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
    /// Send this event, if it is visible, and then [`pass`](Feed::pass) it.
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

    /// Retention has removed the log through this position.
    pub(crate) fn overtaken(&self, trimmed: Position) {
        self.state.lock().drop_through(trimmed);
    }

    /// It may be cancelled.
    pub(crate) async fn changed(&self) {
        self.wake.notified().await;
    }

    /// Everything through this position has been sent or passed over. `routed` must have been read first.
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

    /// True if the event will be wanted soon. [`notify`](Self::notify) follows, once it is cached.
    pub(super) fn offer(&self, position: Position) -> bool {
        position > self.start && self.state.lock().matches.offer(position)
    }

    pub(super) fn notify(&self) {
        self.wake.notify_one();
    }

    pub(super) fn set_aside(&self, routed: Position) {
        self.state.lock().matches.set_aside(routed.max(self.start));
        self.notify();
    }

    /// True if it was aside, and so must be put back in the index.
    pub(super) fn rejoin(&self, routed: Position) -> bool {
        let matches = &mut self.state.lock().matches;
        let was_aside = matches.is_aside();
        matches.rejoin(routed.max(self.start));
        was_aside
    }

    /// The stretch of the log that it wants read now.
    pub(super) fn begin_read(&self) -> Option<Unread> {
        let mut state = self.state.lock();
        let unread = state
            .matches
            .wanted_read()
            .filter(|_| state.read == ReadState::Idle)?;
        state.read = ReadState::Out;
        Some(unread)
    }

    /// Takes what one page held for a read by `reader` that goes `through` a position. True if it is to go on.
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
            // What is queued already is checked when it is fetched, so that the gap comes in its place.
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
