//! The receiving side: decides what a callback does with each POST.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::SystemTime;

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ID, MAX_BODY, SIGNATURE, SUBSCRIPTION, Secret, TIMESTAMP};

/// How far a timestamp may be from the receiver's clock, either way, in seconds.
const TOLERANCE: u64 = 300;
/// How many `webhook-id`s are remembered to recognise duplicates. At about 100 bytes an id, they take about 10 MiB.
const REMEMBERED_IDS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

/// A strict receiver for one secret, to put behind any HTTP server.
///
/// ```
/// use mcp_events::webhook::{Received, Receiver, Secret};
///
/// # fn enqueue(_: &serde_json::Value) -> std::io::Result<()> { Ok(()) }
/// fn answer(receiver: &Receiver, headers: &http::HeaderMap, body: &[u8]) -> (u16, String) {
///     let handling = match receiver.begin(headers, body, std::time::SystemTime::now()) {
///         Ok(handling) => handling,
///         Err(refusal) => return (refusal.status().as_u16(), refusal.to_string()),
///     };
///     if let Received::Message(message) = handling.received()
///         && let Err(error) = enqueue(message)
///     {
///         // It is not finished, so the sender's retry will be a message again.
///         return (500, error.to_string());
///     }
///     match handling.finish() {
///         Received::Challenge(echo) => (200, echo.to_string()),
///         Received::Message(_) | Received::Duplicate => (200, String::new()),
///     }
/// }
///
/// let receiver = Receiver::new(Secret::generate());
/// assert_eq!(answer(&receiver, &http::HeaderMap::new(), b"{}").0, 401);
/// ```
#[derive(Debug)]
pub struct Receiver {
    secret: Secret,
    ids: Mutex<Ids>,
}

#[derive(Debug)]
struct Ids {
    handled: LruCache<String, ()>,
    being_handled: HashSet<String>,
}

impl Receiver {
    /// Creates a receiver that remembers the latest 100,000 `webhook-id`s, in memory.
    pub fn new(secret: Secret) -> Self {
        let ids = Ids {
            handled: LruCache::sparse(REMEMBERED_IDS),
            being_handled: HashSet::new(),
        };
        Self {
            secret,
            ids: Mutex::new(ids),
        }
    }

    /// Checks one request's size, headers, timestamp and signature, and whether it is a duplicate. `body` must be the
    /// bytes as they arrived. Call [`Handling::finish`] once the message has been handled.
    pub fn begin(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: SystemTime,
    ) -> Result<Handling<'_>, Refusal> {
        if body.len() > MAX_BODY {
            return Err(Refusal::TooLarge);
        }
        let header = |name| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value
                .filter(|value| !value.is_empty())
                .ok_or(Refusal::MissingHeader(name))
        };
        let (id, timestamp, signatures) = (header(ID)?, header(TIMESTAMP)?, header(SIGNATURE)?);
        header(SUBSCRIPTION)?;
        let timestamp: i64 = timestamp.parse().map_err(|_| Refusal::Timestamp)?;
        if !Timestamp::try_from(now)
            .is_ok_and(|now| now.as_second().abs_diff(timestamp) <= TOLERANCE)
        {
            return Err(Refusal::Timestamp);
        }
        if !self.secret.verify(id, timestamp, body, signatures) {
            return Err(Refusal::Signature);
        }

        let message = serde_json::from_slice::<Value>(body)
            .ok()
            .filter(Value::is_object)
            .ok_or(Refusal::Json)?;
        if message["type"] == "verification" {
            let challenge = message["challenge"].as_str().ok_or(Refusal::Json)?;
            return Ok(Handling {
                received: Received::Challenge(json!({ "challenge": challenge })),
                claim: None,
            });
        }
        // Duplicates are found by `webhook-id` alone. The subscription header is not signed, so a replay could vary it.
        let mut ids = self.ids.lock();
        if ids.handled.get(id).is_some() {
            return Ok(Handling {
                received: Received::Duplicate,
                claim: None,
            });
        }
        if !ids.being_handled.insert(id.to_owned()) {
            return Err(Refusal::BeingHandled);
        }
        let claim = Claim {
            ids: &self.ids,
            id: id.to_owned(),
        };
        Ok(Handling {
            received: Received::Message(message),
            claim: Some(claim),
        })
    }

    /// Calls [`begin`](Self::begin) and [`finish`](Handling::finish) at once, for a handler that cannot fail. If your
    /// handler fails after this call, the event is lost, because the sender's retry counts as a duplicate.
    pub fn receive(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: SystemTime,
    ) -> Result<Received, Refusal> {
        self.begin(headers, body, now).map(Handling::finish)
    }
}

/// A request that was accepted. If it is dropped unfinished, its `webhook-id` does not count as seen.
#[derive(Debug)]
#[must_use = "finish it once the message has been handled"]
pub struct Handling<'a> {
    received: Received,
    claim: Option<Claim<'a>>,
}

impl Handling<'_> {
    /// Returns what the request contained.
    pub fn received(&self) -> &Received {
        &self.received
    }

    /// Marks the message as handled, and returns it. The same `webhook-id` is a duplicate from now on.
    pub fn finish(self) -> Received {
        if let Some(claim) = &self.claim {
            claim.ids.lock().handled.put(claim.id.clone(), ());
        }
        self.received
    }
}

#[derive(Debug)]
struct Claim<'a> {
    ids: &'a Mutex<Ids>,
    id: String,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.ids.lock().being_handled.remove(&self.id);
    }
}

/// A request that is to be answered with 200.
#[derive(Debug, PartialEq)]
pub enum Received {
    /// A verification. Answer with this JSON.
    Challenge(Value),
    /// An event, or a `gap` or `terminated` envelope, seen for the first time. Handle it.
    Message(Value),
    /// A message that was handled before.
    Duplicate,
}

/// Why a request is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The body is over [`MAX_BODY`].
    #[error("the body is over {MAX_BODY} bytes")]
    TooLarge,
    /// This header is missing.
    #[error("the {0} header is missing")]
    MissingHeader(&'static str),
    /// The timestamp is no integer, or is more than five minutes off.
    #[error("webhook-timestamp is not a Unix time within five minutes of now")]
    Timestamp,
    /// No signature was made with the secret.
    #[error("no v1 signature matches")]
    Signature,
    /// The signed body is not a JSON object of the expected form.
    #[error("the body is not a JSON event or envelope")]
    Json,
    /// An earlier request with this `webhook-id` is still being handled, and may yet fail.
    #[error("this webhook-id is still being handled")]
    BeingHandled,
}

impl Refusal {
    /// Returns the HTTP status to answer with.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::MissingHeader(_) | Self::Timestamp | Self::Signature => StatusCode::UNAUTHORIZED,
            Self::Json => StatusCode::BAD_REQUEST,
            Self::BeingHandled => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    const NOW: i64 = 1_700_000_000;

    fn signed(receiver: &Receiver, timestamp: i64, body: &[u8]) -> HeaderMap {
        let signature = receiver.secret.sign("msg_1", timestamp, body);
        [
            (ID, "msg_1"),
            (TIMESTAMP, &timestamp.to_string()),
            (SIGNATURE, &signature),
            (SUBSCRIPTION, "sub_1"),
        ]
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect()
    }

    fn receive(receiver: &Receiver, headers: &HeaderMap, body: &[u8]) -> Result<Received, Refusal> {
        receiver.receive(headers, body, UNIX_EPOCH + Duration::from_secs(NOW as u64))
    }

    #[test]
    fn a_replay_is_a_duplicate_even_under_another_subscription_header() {
        let receiver = Receiver::new(Secret::generate());
        let mut headers = signed(&receiver, NOW, b"{}");
        assert_eq!(
            receive(&receiver, &headers, b"{}"),
            Ok(Received::Message(json!({})))
        );
        headers.insert(SUBSCRIPTION, "sub_2".parse().unwrap());
        assert_eq!(receive(&receiver, &headers, b"{}"), Ok(Received::Duplicate));
    }

    #[test]
    fn an_id_counts_as_seen_only_once_it_has_been_handled() {
        let receiver = Receiver::new(Secret::generate());
        let headers = signed(&receiver, NOW, b"{}");
        let begin = || {
            receiver.begin(
                &headers,
                b"{}",
                UNIX_EPOCH + Duration::from_secs(NOW as u64),
            )
        };
        let failing = begin().unwrap();
        assert_eq!(begin().unwrap_err(), Refusal::BeingHandled);
        drop(failing);
        assert_eq!(begin().unwrap().finish(), Received::Message(json!({})));
        assert_eq!(begin().unwrap().finish(), Received::Duplicate);
    }

    #[test]
    fn the_time_window_is_five_minutes_either_way() {
        for (timestamp, accepted) in [
            (NOW - 300, true),
            (NOW + 300, true),
            (NOW - 301, false),
            (i64::MIN, false),
        ] {
            let receiver = Receiver::new(Secret::generate());
            assert_eq!(
                receive(&receiver, &signed(&receiver, timestamp, b"{}"), b"{}").is_ok(),
                accepted
            );
        }
    }

    #[test]
    fn a_refused_request_does_not_use_up_its_id() {
        let receiver = Receiver::new(Secret::generate());
        let headers = signed(&receiver, NOW, b"{}");
        assert_eq!(
            receive(&receiver, &headers, b"{ }"),
            Err(Refusal::Signature)
        );
        assert_eq!(
            receive(&receiver, &signed(&receiver, NOW, b"{"), b"{"),
            Err(Refusal::Json)
        );
        assert_eq!(
            receive(&receiver, &headers, b"{}"),
            Ok(Received::Message(json!({})))
        );
    }
}
