//! JSON-RPC batches, which MCP had up to 2025-03-26. Each message is served as if it had come alone.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH};
use http::{Method, Request, Response, StatusCode};
use http_body_util::LengthLimitError;
use serde_json::Value;
use serde_json::value::RawValue;

use super::inner::{MAX_ANSWER, collect_within, encode, frames, is_stream};
use super::reply::{Reply, empty_response, frame, json_response, stream_response};
use super::request::{Message, allows_batches};
use super::{Body, Endpoint};
use crate::access::Caller;
use crate::protocol::Error;

const MAX_MESSAGES: usize = 100;

pub(super) fn is_batch(request: &Request<Bytes>) -> bool {
    request.method() == Method::POST
        && request.body().trim_ascii_start().starts_with(b"[")
        && allows_batches(request.headers())
}

/// Serves a batch. Its messages are started one after another, so a batch causes no more load than the same requests
/// sent in sequence.
pub(super) async fn serve(
    endpoint: Arc<Endpoint>,
    caller: Caller,
    request: Request<Bytes>,
) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let messages = match split(&body) {
        Ok(messages) => messages,
        Err(error) => return Reply::anonymous().error(&error),
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(ACCEPT_ENCODING);
    let mut answers = Answers::default();
    for (index, message) in messages.into_iter().enumerate() {
        let message = body.slice_ref(message.get().as_bytes());
        let id = match Message::parse(&message) {
            Ok(parsed) if parsed.method == "initialize" => {
                let error = Error::InvalidRequest("initialize cannot be in a batch".into());
                answers.refuse(parsed.id, &error);
                continue;
            }
            // A notification, or the client's response to the server, gets no answer.
            Ok(parsed) => parsed.id.filter(|_| !parsed.method.is_empty()),
            Err(error) => {
                answers.refuse(Some(Value::Null), &error);
                continue;
            }
        };
        // Once the answers are over the size limit, further requests are refused. Notifications are still served: they
        // add no answer, and the client could not be told to send them again.
        if answers.is_full && id.is_some() {
            let problem = format!(
                "The batch's answers are over {MAX_ANSWER} bytes, so this request was not carried out; send it alone"
            );
            answers.refuse(id, &Error::InvalidRequest(problem));
            continue;
        }
        let request = Request::from_parts(head.clone(), message);
        let response = endpoint.clone().serve_one(caller.clone(), request).await;
        // A refused token or session concerns the whole batch, and the client learns of it only from the HTTP status.
        if index == 0 && matches!(response.status().as_u16(), 401 | 403 | 404) {
            return response;
        }
        if let Some(id) = id {
            answers.add(id, response).await;
        }
    }
    answers.into_response()
}

fn split(body: &[u8]) -> Result<Vec<&RawValue>, Error> {
    let messages: Vec<&RawValue> =
        serde_json::from_slice(body).map_err(|error| Error::Parse(error.to_string()))?;
    if !(1..=MAX_MESSAGES).contains(&messages.len()) {
        return Err(Error::InvalidRequest(format!(
            "A batch must have 1 to {MAX_MESSAGES} messages"
        )));
    }
    Ok(messages)
}

#[derive(Default)]
struct Answers {
    whole: Vec<Box<RawValue>>,
    bytes: usize,
    /// Whether an answer has already been too large for what was left of `MAX_ANSWER`.
    is_full: bool,
    streams: Vec<Body>,
}

impl Answers {
    async fn add(&mut self, id: Value, response: Response<Body>) {
        if is_stream(&response) {
            return self.streams.push(response.into_body());
        }
        let body = match collect_within(response.into_body(), MAX_ANSWER - self.bytes).await {
            Ok(body) => body,
            Err(error) if error.is::<LengthLimitError>() => {
                self.is_full = true;
                let problem = format!(
                    "This request was carried out, but its answer does not fit in a batch's {MAX_ANSWER} bytes"
                );
                return self.refuse(Some(id), &Error::InvalidRequest(problem));
            }
            Err(_) => return self.refuse(Some(id), &Error::Unavailable("The upstream")),
        };
        self.bytes += body.len();
        let has_id = Message::parse(&body).is_ok_and(|answer| answer.id.is_some());
        // Replace line breaks. In JSON they are only white space, but in an SSE stream they would end the frame.
        let line = String::from_utf8_lossy(&body).replace(['\r', '\n'], " ");
        match RawValue::from_string(line) {
            Ok(answer) if has_id => self.whole.push(answer),
            _ => self.refuse(Some(id), &Error::Unavailable("The upstream")),
        }
    }

    fn refuse(&mut self, id: Option<Value>, error: &Error) {
        let answer = Reply {
            id,
            ..Reply::anonymous()
        }
        .error_message(error);
        self.whole
            .extend(serde_json::value::to_raw_value(&answer).ok());
    }

    fn into_response(self) -> Response<Body> {
        if self.streams.is_empty() && self.whole.is_empty() {
            return empty_response(StatusCode::ACCEPTED);
        }
        if self.streams.is_empty() {
            return json_response(StatusCode::OK, &self.whole);
        }
        let ready: Vec<Bytes> = self.whole.iter().map(frame).collect();
        let rest = futures_util::stream::select_all(self.streams.into_iter().map(frames));
        // Drop the SSE ids. An id would invite the client to resume, which would resume only one of the merged streams.
        let rest = rest.map(|frame| encode(&sse_stream::Sse { id: None, ..frame }));
        stream_response(stream::iter(ready).chain(rest))
    }
}
