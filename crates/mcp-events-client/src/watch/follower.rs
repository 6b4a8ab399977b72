//! Follows one subscription in any mode, passes each event on once, and resumes from its cursor after a loss.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use lru::LruCache;
use mcp_events::webhook::Secret;
use mcp_events_util::backoff::Backoff;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::json::Members;
use mcp_events_util::mask::Mask;
use mcp_events_util::rpc;
use mcp_events_util::terminal::{local_time, plain};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::inbox::{News, Outbox, Page};
use super::report::Reporter;
use super::selection::instead_of_digest;
use super::state::Place;
use crate::{CallError, Client, Exchange, Mode, TIMEOUT};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The shortest pause between polls. SEP-3415 asks clients for this floor, so that a server cannot cause a tight loop.
const MIN_POLL: Duration = Duration::from_secs(1);
/// The longest pause between refreshes. A server that keeps subscriptions in memory forgets them on a restart, and only
/// a refresh restores them.
const MAX_REFRESH: Duration = Duration::from_secs(60);
const DEFAULT_HEARTBEAT_MS: u64 = 30_000;
/// The most events that servers usually return in one poll.
const USUAL_PAGE: usize = 1000;
/// How many event ids to remember for dropping duplicates. A replay repeats only recent events.
const REMEMBERED_IDS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// How many polls in a row may be lost under `--once`. Three are enough to shrink a page that is too large to one event.
const LOSSES_WITH_ONCE: u32 = 3;
/// The codes of temporary errors, which are worth a retry: InternalError, and ResourceExhausted in both dialects.
const PASSING_ERRORS: [i64; 3] = [rpc::INTERNAL_ERROR, -32013, -32025];

pub(super) struct Follower {
    client: Client,
    arguments: Value,
    pub(super) progress: Arc<Progress>,
    place: Place,
    /// Whether to finish on reaching the server's newest event.
    once: bool,
    is_finished: bool,
    /// Whether the server has accepted the subscription since the start.
    has_connected: bool,
    backoff: Backoff,
    /// The most events to ask for in a poll. `None` leaves it to the server.
    page_size: Option<usize>,
}

/// The ids of an event type's recent events. All subscriptions to the type share them, so an event that matches
/// several subscriptions is passed on once.
#[derive(Clone)]
pub(super) struct Seen(Arc<Mutex<LruCache<String, ()>>>);

impl Default for Seen {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_IDS))))
    }
}

/// What has been received so far for one subscription. The follower and the webhook callback share it.
pub(super) struct Progress {
    name: Arc<str>,
    cursor: Mutex<Option<String>>,
    seen: Seen,
    termination: Mutex<Option<Failure>>,
    outbox: Outbox,
    mask: Mask,
    stop: CancellationToken,
}

/// Why events stopped coming.
pub(super) enum Break {
    Lost(Failure),
    Refused(Failure),
}

type Step<T = ()> = std::result::Result<T, Break>;

/// Returns the backoff between attempts to reconnect to the server.
pub(super) fn backoff() -> Backoff {
    Backoff::new(FIRST_PAUSE, MAX_PAUSE)
}

impl Follower {
    pub(super) fn new(
        client: Client,
        arguments: Value,
        progress: Progress,
        place: Place,
        max_events: usize,
        once: bool,
    ) -> Self {
        Self {
            client,
            arguments,
            progress: Arc::new(progress),
            place,
            once,
            is_finished: false,
            has_connected: false,
            backoff: backoff(),
            // In a poll, only the end of a page has a cursor. So ask for no more events than the handler takes in one
            // batch, or a handled batch could leave no cursor to save.
            page_size: (max_events < USUAL_PAGE).then_some(max_events),
        }
    }

    pub(super) fn reporter(&self, mode: Mode) -> Reporter {
        let mut client = self.client.clone();
        // The tool has arguments of its own.
        client.exact_arguments = None;
        Reporter {
            client,
            name: self.progress.name.to_string(),
            arguments: self.arguments.clone(),
            mode,
            mask: self.progress.mask.clone(),
        }
    }

    pub(super) async fn poll(mut self) -> Result {
        let stop = self.progress.stop.clone();
        self.persist(async |follower| {
            stop.run_until_cancelled(follower.poll_once())
                .await
                .unwrap_or(Ok(()))
        })
        .await
    }

    pub(super) async fn push(mut self) -> Result {
        let stop = self.progress.stop.clone();
        self.persist(async |follower| {
            stop.run_until_cancelled(follower.read_stream())
                .await
                .unwrap_or(Ok(()))
        })
        .await
    }

    pub(super) async fn webhook(mut self, url: &Url, secret: &Secret) -> Result {
        let delivery = json!({ "mode": "webhook", "url": url, "secret": secret.expose() });
        let result = self
            .persist(async |follower| follower.refresh(&delivery).await)
            .await;
        if !self.has_connected || self.progress.termination.lock().is_some() {
            return result;
        }
        let delivery = json!({ "mode": "webhook", "url": url });
        let key = json!({ "name": &*self.progress.name, "arguments": self.arguments, "delivery": delivery });
        let unsubscribed = self.client.call("events/unsubscribe", key).await;
        match unsubscribed.and_then(|exchange| exchange.result().map(drop)) {
            Ok(()) => tracing::info!("unsubscribed"),
            Err(failure) => tracing::warn!(
                "the subscription is left to expire: {}",
                self.progress.mask.failure(failure)
            ),
        }
        result
    }

    /// Repeats `step` until the watch stops, and reconnects after each lost connection. A refusal ends the follower. So
    /// does a loss, if the follower has never connected and has no saved cursor, or if losses go on under `--once`.
    async fn persist(&mut self, mut step: impl AsyncFnMut(&mut Self) -> Step) -> Result {
        let progress = self.progress.clone();
        while !progress.stop.is_cancelled() && !self.is_finished {
            let outcome = step(self).await;
            let has_place = self.place.cursor().is_some();
            let is_patient = if self.once {
                self.backoff.failures() < LOSSES_WITH_ONCE
            } else {
                self.has_connected || has_place
            };
            match outcome {
                Ok(()) => {}
                Err(Break::Lost(failure)) if is_patient => {
                    tracing::warn!(
                        "{}; trying again, from where it left off",
                        progress.mask.failure(failure)
                    );
                    let reconnect = async {
                        sleep(self.backoff.next_pause_with_jitter()).await;
                        // A session from `initialize` does not survive a server restart, so connect again. An error is
                        // ignored here, because the next step then fails too.
                        drop(self.client.connect().await);
                    };
                    progress.stop.run_until_cancelled(reconnect).await;
                }
                Err(Break::Refused(failure))
                    if has_place && failure.to_string().to_lowercase().contains("cursor") =>
                {
                    let advice =
                        "if the saved place is another server's, start afresh with --since now";
                    return Err(Failure::failed(format!(
                        "{}; {advice}",
                        progress.mask.failure(failure)
                    )));
                }
                Err(Break::Refused(failure) | Break::Lost(failure)) => {
                    return Err(progress.mask.failure(failure));
                }
            }
        }
        progress
            .termination
            .lock()
            .as_ref()
            .map_or(Ok(()), |failure| Err(progress.mask.failure(failure)))
    }

    async fn poll_once(&mut self) -> Step {
        let (mut params, progress) = (self.params(), self.progress.clone());
        if let Some(size) = self.page_size {
            params["maxEvents"] = size.into();
        }
        let answer = match self
            .client
            .call_for_page("events/poll", params.clone())
            .await
        {
            Ok(exchange) => accepted(&exchange)?,
            Err(CallError::TooLarge(failure)) => {
                self.page_size = Some(self.page_size.unwrap_or(USUAL_PAGE).div_ceil(10));
                return Err(Break::Lost(failure));
            }
            Err(CallError::Other(failure)) => return Err(Break::Lost(failure)),
        };
        let events = match answer.get::<Option<Vec<Box<RawValue>>>>("events") {
            None if answer.has("events") => {
                return Err(Break::Lost(Failure::failed(
                    "the server's events are no list",
                )));
            }
            events => events.flatten().unwrap_or_default(),
        };
        let cursor = answer.get::<String>("cursor");
        self.connected("poll", cursor.as_deref(), events.is_empty())?;

        let mut page = Page::new();
        if answer.get("truncated") == Some(true) {
            page.push((progress.gap(), None));
        }
        // An event's own cursor is ignored: only the cursor of the whole answer is valid for the next poll.
        for event in events {
            match Members::parse(event.get()) {
                Some(event) => page.push((progress.event(event), None)),
                None => tracing::warn!(
                    "the server gave an event that is no object: {}",
                    progress.mask.failure(event)
                ),
            }
        }
        page.push((News::Nothing, cursor.clone()));
        progress.pass_on(page).await;
        let is_at_end = answer.get("hasMore") != Some(true) || json!(cursor) == params["cursor"];
        self.is_finished = is_at_end && self.once;
        if is_at_end && !self.once {
            sleep(MIN_POLL.max(Duration::from_millis(
                answer.get("nextPollMs").unwrap_or_default(),
            )))
            .await;
        }
        Ok(())
    }

    async fn read_stream(&mut self) -> Step {
        let (lost, progress) = (
            |cause| Break::Lost(Failure::failed(cause)),
            self.progress.clone(),
        );
        let mut frames = match self
            .client
            .stream("events/stream", self.params())
            .await
            .map_err(Break::Lost)?
        {
            Ok(frames) => frames,
            Err(exchange) => {
                return accepted(&exchange).and(Err(lost("the server opened no stream")));
            }
        };
        let mut patience = TIMEOUT;
        loop {
            let message = timeout(patience, frames.next_members())
                .await
                .map_err(|_| lost("the stream fell silent"))?;
            let message = match message {
                Ok(Some(message)) => message,
                Ok(None) => return Err(lost("the stream ended")),
                Err(error) => {
                    let failure = Failure::failed(format!("the stream broke: {error}"));
                    return Err(Break::Lost(failure));
                }
            };
            let Some(method) = message.get::<String>("method") else {
                accepted(&Exchange::new(
                    frames.request,
                    StatusCode::OK,
                    message.line(),
                ))?;
                return Err(lost("the server closed the stream"));
            };
            let params = message.object("params");
            let cursor = params.get::<String>("cursor");
            let error = || params.raw("error").unwrap_or(RawValue::NULL).to_string();
            let news = match method.trim_start_matches("notifications/events/") {
                "active" => {
                    let heartbeat = params.get("heartbeatMs").unwrap_or(DEFAULT_HEARTBEAT_MS);
                    patience = MIN_POLL.max(Duration::from_millis(heartbeat) * 3);
                    self.connected("push", cursor.as_deref(), true)?;
                    if params.get("truncated") == Some(true) {
                        progress.gap()
                    } else if progress.cursor.lock().is_some() {
                        // Keep our own cursor. A server may send its latest cursor here and then replay earlier events.
                        continue;
                    } else {
                        News::Nothing
                    }
                }
                "event" => progress.event(params),
                "heartbeat" => News::Nothing,
                "error" => {
                    tracing::warn!("the server reports {}", progress.mask.failure(error()));
                    continue;
                }
                "terminated" => {
                    progress.terminate(&error());
                    return Ok(());
                }
                _ => continue,
            };
            progress.pass_on(vec![(news, cursor)]).await;
        }
    }

    /// Subscribes, or refreshes the subscription, and sleeps until the next refresh is due.
    ///
    /// Stopping the watch does not cancel the request. A cancelled subscribe could reach the server after the final
    /// unsubscribe, and leave a subscription behind.
    async fn refresh(&mut self, delivery: &Value) -> Step {
        let mut params = self.params();
        params["delivery"] = delivery.clone();
        let exchange = self.client.call("events/subscribe", params).await;
        let exchange = exchange.map_err(Break::Lost)?;
        if let Some(failure) = self.refused_callback(&exchange) {
            return Err(Break::Refused(failure));
        }
        let granted = accepted(&exchange)?;
        if granted.get("truncated") == Some(true) {
            self.progress
                .outbox
                .try_put(vec![(self.progress.gap(), None)]);
        }
        self.progress.move_to(granted.get("cursor").as_ref());
        self.connected("webhook", None, false)?;
        let expiry = granted.get::<Timestamp>("refreshBefore");
        let left = expiry.map(|expiry| {
            Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default()
        });
        let pause = left.map_or(MAX_REFRESH, |left| {
            (left / 2).clamp(FIRST_PAUSE, MAX_REFRESH)
        });
        self.progress.stop.run_until_cancelled(sleep(pause)).await;
        Ok(())
    }

    /// If the server has refused the callback's URL, as most do for one on this machine, says what else to do.
    fn refused_callback(&self, exchange: &Exchange) -> Option<Failure> {
        let cause = exchange.answer["error"]["message"].as_str()?;
        if !cause.contains("delivery.url") && !cause.to_lowercase().contains("use https") {
            return None;
        }
        let name = &self.progress.name;
        let instead = instead_of_digest(name).map_or(String::new(), |it| format!(", or {it}"));
        Some(Failure::failed(format!(
            "the server will not send webhooks for {name} to this machine ({cause}); give --callback-url an HTTPS \
             tunnel to --listen, or put that address in an mcp-events server's delivery.trusted_origins{instead}"
        )))
    }

    fn params(&self) -> Value {
        json!({ "name": &*self.progress.name, "arguments": self.arguments, "cursor": *self.progress.cursor.lock() })
    }

    /// Records that the server has accepted the subscription, and resets the backoff.
    ///
    /// `is_start` says that the answer has no event before `cursor`. On the first connection, such a cursor is saved at
    /// once if the event type has none saved yet, even while other event types' events wait in the inbox.
    fn connected(&mut self, mode: &str, cursor: Option<&str>, is_start: bool) -> Step {
        let name = plain(&format!("{:?}", self.progress.name));
        if self.backoff.failures() > 0 && self.has_connected {
            tracing::info!("resumed {name}");
        }
        self.backoff.reset();
        if std::mem::replace(&mut self.has_connected, true) {
            return Ok(());
        }
        match cursor {
            Some(cursor) if is_start => self.place.begin(cursor).map_err(Break::Refused)?,
            None if self.place.is_kept() => {
                tracing::warn!(
                    "{name} has no cursors, so its events are missed while the watch is not connected"
                );
            }
            _ => {}
        }
        tracing::info!("watching {name} by {mode}");
        Ok(())
    }
}

impl Progress {
    pub(super) fn new(
        name: String,
        cursor: Option<String>,
        seen: Seen,
        outbox: Outbox,
        mask: Mask,
        stop: CancellationToken,
    ) -> Self {
        Self {
            name: name.into(),
            cursor: Mutex::new(cursor),
            seen,
            termination: Mutex::default(),
            outbox,
            mask,
            stop,
        }
    }

    /// Takes in a message from the webhook callback. Returns false if the inbox cannot take it now, in which case the
    /// server must send it again.
    pub(super) fn take_webhook(&self, message: &Value, line: String) -> bool {
        let id = message["eventId"].as_str();
        let news = match message["type"].as_str() {
            Some("terminated") => {
                self.terminate(&message["error"].to_string());
                return true;
            }
            Some("gap") => self.gap(),
            _ if id.is_some_and(|id| self.seen.0.lock().contains(id)) => News::Nothing,
            _ => News::Event(line),
        };
        if !self.outbox.try_put(vec![(news, None)]) {
            return false;
        }
        if let Some(id) = id {
            self.seen.0.lock().put(id.to_owned(), ());
        }
        self.move_to(message["cursor"].as_str().map(str::to_owned).as_ref());
        true
    }

    fn event(&self, mut event: Members) -> News {
        let id = event.get::<String>("eventId");
        if id.is_some_and(|id| self.seen.0.lock().put(id, ()).is_some()) {
            return News::Nothing;
        }
        event.remove("_meta");
        News::Event(plain(&event.line()))
    }

    fn gap(&self) -> News {
        tracing::warn!(
            "there is a gap in {}: the server skipped some events, which will not come",
            plain(&self.name)
        );
        News::Gap
    }

    async fn pass_on(&self, mut page: Page) {
        page.retain(|(news, cursor)| {
            self.move_to(cursor.as_ref()) || !matches!(news, News::Nothing)
        });
        if !page.is_empty() {
            self.outbox.put(page).await;
        }
    }

    /// Sets the cursor, if one is given. Returns whether the cursor changed.
    fn move_to(&self, cursor: Option<&String>) -> bool {
        cursor.is_some_and(|cursor| {
            self.cursor.lock().replace(cursor.clone()).as_ref() != Some(cursor)
        })
    }

    fn terminate(&self, error: &str) {
        let failure = Failure::failed(format!(
            "the server ended the subscription to {}: {error}",
            self.name
        ));
        *self.termination.lock() = Some(failure);
        self.stop.cancel();
    }
}

/// Asks the server for the cursor at a time, with our own server's `since`.
pub(super) async fn cursor_at(
    client: &Client,
    name: &str,
    arguments: &Value,
    since: Timestamp,
) -> Result<String> {
    let params = json!({ "name": name, "arguments": arguments, "cursor": null, "since": since });
    let cannot = |cause| Failure::failed(format!("--since cannot go back in {name}: {cause}"));
    let exchange = client.call("events/poll", params).await?;
    let answer = exchange
        .result()
        .map_err(|failure| cannot(failure.to_string()))?;
    let Some(cursor) = answer["cursor"]
        .as_str()
        .filter(|_| answer["since"].is_string())
    else {
        return Err(cannot(
            "this server has no way to start from a time; use --since now, or --cursor".into(),
        ));
    };
    if answer["truncated"] == true {
        tracing::warn!(
            "the server may have removed some {} events since {}; the watch starts at the oldest that it has",
            plain(name),
            local_time(since)
        );
    }
    Ok(cursor.into())
}

/// Returns the result of an exchange, with each value kept as JSON text. An error answer becomes [`Break::Lost`] if a
/// retry may help, and [`Break::Refused`] otherwise.
pub(super) fn accepted(exchange: &Exchange) -> Step<Members> {
    if let Some(result) = Members::parse(&exchange.text).and_then(|answer| answer.get("result")) {
        return Ok(result);
    }
    let is_passing = exchange.status.is_server_error()
        || matches!(
            exchange.status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::NOT_FOUND
        )
        || exchange
            .code()
            .is_some_and(|code| PASSING_ERRORS.contains(&code));
    let failure = exchange
        .result()
        .err()
        .unwrap_or_else(|| Failure::failed("the server's result is no object"));
    Err(if is_passing {
        Break::Lost(failure)
    } else {
        Break::Refused(failure)
    })
}
