//! Writes an event's notification to a stream in pieces. Streams that stall on a large event then share the event, and
//! each stream holds a copy of only one piece.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::reply::{Reply, member, merged};
use crate::protocol::Event;

const PIECE: usize = 16 << 10;

pub(super) struct EventFrame {
    /// The frame's bytes before the event's data, emptied once they are sent. `tail` has the bytes after the data.
    head: Bytes,
    tail: Bytes,
    event: Arc<Event>,
    /// How many bytes of the data have been sent.
    sent: usize,
}

impl EventFrame {
    pub(super) fn new(reply: &Reply, event: Arc<Event>, cursor: Option<String>) -> Self {
        const HOLE: &[u8] = br#""data":0"#;
        let identity =
            json!({ "eventId": event.id, "name": event.name, "timestamp": event.timestamp });
        let params = merged(
            merged(identity, member("data", 0)),
            member("cursor", cursor),
        );
        let frame = reply.notification("notifications/events/event", params);
        // `"data":0` is a placeholder for the event's data. Its first occurrence is the right one, because no value
        // before it can contain a quotation mark.
        let hole = frame
            .windows(HOLE.len())
            .position(|bytes| bytes == HOLE)
            .expect("the frame has its data");
        let zero = hole + HOLE.len() - 1;
        Self {
            head: frame.slice(..zero),
            tail: frame.slice(zero + 1..),
            event,
            sent: 0,
        }
    }
}

impl Iterator for EventFrame {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let rest = &self.event.data.as_bytes()[self.sent..];
        let data = rest.chunks(PIECE).next()?;
        self.sent += data.len();
        let tail = if data.len() == rest.len() {
            &self.tail[..]
        } else {
            &[]
        };
        let mut piece = Vec::with_capacity(self.head.len() + data.len() + tail.len());
        piece.extend_from_slice(&std::mem::take(&mut self.head));
        // Replace line breaks. In JSON they are only white space, but in an SSE stream they would end the frame.
        piece.extend(data.iter().map(|&byte| {
            if matches!(byte, b'\n' | b'\r') {
                b' '
            } else {
                byte
            }
        }));
        piece.extend_from_slice(tail);
        Some(piece.into())
    }
}
