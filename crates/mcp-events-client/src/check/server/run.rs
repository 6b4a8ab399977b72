//! What the checks of one run share: the client, the callbacks' subscriptions, and each other's verdicts.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use mcp_events::Dialect;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::sample::sample;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, SetOnce};
use tokio::time::{Instant, sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Plan;
use super::inbox::{Attempt, Inbox, ROLES, Role};
use super::triggers::{Cue, Triggers};
use crate::check::{Evidence, Stop, Verdict};
use crate::{Client, Exchange, Mode, TIMEOUT};

/// Twice the five seconds after which senders commonly make their first retry.
const DEFAULT_WAIT: Duration = Duration::from_secs(10);
/// How long `--slow` waits for a retry, a heartbeat, an expiry or a rate limit.
pub(super) const SLOW_WAIT: Duration = Duration::from_secs(300);
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(super) const SUBSCRIBE: &str = "events/subscribe";
pub(super) const UNSUBSCRIBE: &str = "events/unsubscribe";

/// The errors whose codes differ between the dialects. Each discriminant is ChatGPT's code.
#[derive(Clone, Copy, Debug)]
pub(super) enum Error {
    NotFound = -32011,
    Forbidden = -32012,
    ResourceExhausted = -32013,
    CallbackEndpoint = -32015,
}

impl Error {
    fn in_chatgpt(self) -> i64 {
        self as i64
    }

    /// Returns SEP-3415's code. SEP-3415 numbers the same errors in the same order, but 12 lower, in the range that
    /// core MCP allocates.
    fn in_sep(self) -> i64 {
        self as i64 - 12
    }

    /// Whether `code` is this error's, in either dialect.
    pub(super) fn is(self, code: i64) -> bool {
        code == self.in_chatgpt() || code == self.in_sep()
    }
}

pub(super) struct Run {
    pub(super) client: Client,
    pub(super) plan: Plan,
    pub(super) inbox: Arc<Inbox>,
    pub(super) triggers: Triggers,
    pub(super) greeting: Exchange,
    pub(super) listing: Exchange,
    pub(super) event_type: Value,
    pub(super) name: String,
    pub(super) arguments: Value,
    /// How long to wait for something that should arrive.
    pub(super) wait: Duration,
    /// How long to watch for something that should not arrive, after its control has arrived.
    pub(super) settle: Duration,
    /// Requests go one at a time, since servers limit the challenges under way.
    turn: Mutex<()>,
    halted: Cell<Option<&'static str>>,
    subscriptions: [OnceCell<Verdict<Exchange>>; ROLES.len()],
    /// The unsubscribe params of each subscription that the server may hold. They are keyed by their JSON text, because
    /// a faulty server may treat reordered arguments as another subscription.
    keys: RefCell<HashMap<String, Value>>,
    verdicts: Vec<(&'static str, SetOnce<Verdict<()>>)>,
}

impl Run {
    pub(super) async fn start(
        mut client: Client,
        plan: Plan,
        inbox: Arc<Inbox>,
        checks: impl Iterator<Item = &'static str>,
    ) -> Result<Self> {
        let greeting = client.connect().await?;
        let listing = client.list().await?;
        listing.result()?;
        let listed = &client.event_types;
        let event_type = match &plan.event {
            Some(name) => client.event_type(name)?,
            None => (listed
                .iter()
                .find(|it| Mode::Webhook.is_offered_by(it))
                .or(listed.first()))
            .ok_or_else(|| Failure::failed("the server lists no event type for this token"))?,
        };
        let sampled = || Some(sample(&event_type["inputSchema"])).filter(Value::is_object);
        let wait = plan.wait.unwrap_or(DEFAULT_WAIT);
        Ok(Self {
            name: event_type["name"].as_str().unwrap_or_default().to_owned(),
            arguments: plan
                .arguments
                .clone()
                .or_else(sampled)
                .unwrap_or_else(|| json!({})),
            event_type: event_type.clone(),
            triggers: Triggers::new(plan.triggers.clone()),
            verdicts: checks.map(|name| (name, SetOnce::new())).collect(),
            settle: wait / 5,
            turn: Mutex::default(),
            halted: Cell::default(),
            subscriptions: Default::default(),
            keys: RefCell::default(),
            client,
            plan,
            inbox,
            greeting,
            listing,
            wait,
        })
    }

    pub(super) fn is_sep(&self) -> bool {
        self.client.dialect == Dialect::Sep3415
    }

    pub(super) fn code(&self, error: Error) -> i64 {
        if self.is_sep() {
            error.in_sep()
        } else {
            error.in_chatgpt()
        }
    }

    /// Returns params with the run's event name and arguments, and with the members of `more` added or replaced.
    pub(super) fn params(&self, more: Value) -> Value {
        with(
            json!({ "name": self.name, "arguments": self.arguments }),
            more,
        )
    }

    /// Returns the params of a valid subscribe for this callback.
    pub(super) fn subscription(&self, role: Role) -> Value {
        let delivery = json!({ "mode": "webhook", "url": self.inbox.url(role), "secret": self.plan.secret.expose() });
        self.params(json!({ "delivery": delivery, "cursor": null }))
    }

    /// Subscribes a callback and returns the exchange. The request is sent only once, and later calls share its result.
    pub(super) async fn first_subscribe(&self, role: Role) -> Verdict<&Exchange> {
        let subscribe = || self.succeed(SUBSCRIBE, self.subscription(role));
        self.subscriptions[role as usize]
            .get_or_init(subscribe)
            .await
            .as_ref()
            .map_err(Stop::clone)
    }

    /// Like [`first_subscribe`](Self::first_subscribe), for a check that is not about subscribing. If even the `Plain`
    /// callback cannot be subscribed, the calling check is skipped instead of failed.
    pub(super) async fn subscribe(&self, role: Role) -> Verdict<&Exchange> {
        self.first_subscribe(Role::Plain)
            .await
            .map_err(|stop| stop.blocking("`subscribe` to pass"))?;
        self.first_subscribe(role).await
    }

    pub(super) async fn unsubscribe(&self, role: Role) -> Verdict<Exchange> {
        self.succeed(UNSUBSCRIBE, key(&self.subscription(role)))
            .await
    }

    /// Calls a method, and fails the check unless the answer is a result.
    pub(super) async fn succeed(&self, method: &str, params: Value) -> Verdict<Exchange> {
        let exchange = self.call(method, params).await?;
        exchange.require(
            exchange.result().is_ok(),
            format!("a valid {method} was refused"),
        )?;
        Ok(exchange)
    }

    pub(super) async fn call(&self, method: &str, params: Value) -> Verdict<Exchange> {
        self.call_with(method, params, |_| {}).await
    }

    /// Calls a method, after `edit` has changed the request's headers.
    ///
    /// Hitting a rate limit says nothing about the behaviour under test. So the call is retried after the server's
    /// `retryAfterMs`, and the check is skipped if there is none or the wait would be too long.
    pub(super) async fn call_with(
        &self,
        method: &str,
        params: Value,
        edit: fn(&mut HeaderMap),
    ) -> Verdict<Exchange> {
        let deadline = Instant::now() + if self.plan.slow { SLOW_WAIT } else { self.wait };
        loop {
            let exchange = self.call_in_turn(method, &params, edit).await?;
            if exchange.code() != Some(self.code(Error::ResourceExhausted)) {
                return Ok(exchange);
            }
            let limit = &exchange.answer["error"]["data"];
            match limit["retryAfterMs"]
                .as_u64()
                .map(|pause| self.settle.max(Duration::from_millis(pause)))
            {
                Some(pause) if pause < deadline.duration_since(Instant::now()) => {
                    sleep(pause).await
                }
                _ => {
                    return Err(Stop::Skip(format!(
                        "the server is at a limit, {limit}; --slow waits for it"
                    )));
                }
            }
        }
    }

    async fn call_in_turn(
        &self,
        method: &str,
        params: &Value,
        edit: fn(&mut HeaderMap),
    ) -> Verdict<Exchange> {
        let _turn = self.turn.lock().await;
        if let Some(reason) = self.halted.get() {
            return Err(Stop::Skip(reason.into()));
        }
        let started = Instant::now();
        let answer = self.client.call_with(method, params.clone(), edit).await;
        // Remember the subscription whatever the answer, since a faulty server may keep one that it says it refused.
        if method == SUBSCRIBE {
            let key = key(params);
            self.keys.borrow_mut().insert(key.to_string(), key);
        }
        if answer.is_err() && started.elapsed() >= TIMEOUT {
            self.halted
                .set(Some("needs a server that finishes its replies"));
        }
        answer.map_err(|failure| Stop::unanswered(format!("{method} {params}"), failure))
    }

    /// Blocks further requests, and waits for the request under way, so that its subscription is known at cleanup.
    pub(super) async fn halt(&self) {
        self.halted.set(Some("interrupted"));
        drop(self.turn.lock().await);
    }

    /// Unsubscribes every subscription that the run may have made. Error answers are ignored, because the server
    /// refused some of the subscriptions, and checks have ended others.
    pub(super) async fn unsubscribe_all(&self) -> Result {
        let calls = self
            .keys
            .take()
            .into_values()
            .map(|key| self.client.call(UNSUBSCRIBE, key));
        futures_util::future::join_all(calls)
            .await
            .into_iter()
            .try_for_each(|answer| answer.map(drop))
    }

    /// Waits for the `index`th event at a callback, counted from 0. Returns `None` if it does not arrive in time.
    pub(super) async fn event(&self, role: Role, index: usize) -> Option<Arc<Attempt>> {
        self.inbox
            .wait(self.wait, |inbox| inbox.events(role).into_iter().nth(index))
            .await
    }

    /// Waits for the first event at a callback, for a check that is about what happens next. That check is skipped
    /// unless the `delivery` check passes.
    pub(super) async fn first_event(&self, role: Role) -> Verdict<Arc<Attempt>> {
        self.passed("delivery").await?;
        let subscribed = self.subscribe(role).await?;
        self.event(role, 0)
            .await
            .ok_or_else(|| subscribed.fault("the event reached another subscription, but not this"))
    }

    /// Checks that an event has the shape that every delivery mode requires.
    pub(super) fn examine(&self, event: &Value, evidence: &impl Evidence) -> Verdict<()> {
        evidence.require(
            event["eventId"].as_str().is_some_and(|id| !id.is_empty()),
            "the event has no eventId",
        )?;
        evidence.require(
            event["name"] == self.name,
            "the event's name is not the subscribed one",
        )?;
        evidence.time(event, "timestamp")?;
        evidence.require(event["data"].is_object(), "data is not an object")?;
        evidence.require(
            is_cursor(&event["cursor"]),
            "cursor is neither a string nor null",
        )?;
        evidence.require(
            event.get("type").is_none(),
            "a top-level type marks a control envelope, not an event",
        )?;
        // The `catalog` check reports a schema that does not compile, so it is no failure here.
        let Ok(schema) = jsonschema::validator_for(&self.event_type["payloadSchema"]) else {
            return Ok(());
        };
        schema
            .validate(&event["data"])
            .map_err(|error| evidence.fault(format!("data breaks payloadSchema: {error}")))
    }

    /// Waits for the verdict of another check, and returns a skip unless that check passed.
    ///
    /// The other check must not need a cue that the calling check still holds back, or the two would deadlock.
    pub(super) async fn passed(&self, check: &str) -> Verdict<()> {
        self.verdict(check)
            .wait()
            .await
            .clone()
            .map_err(|stop| stop.blocking(format!("`{check}` to pass")))
    }

    pub(super) fn conclude(&self, check: &str, verdict: &Verdict) {
        drop(self.verdict(check).set(verdict.clone().map(drop)));
    }

    pub(super) fn unconcluded(&self) -> Vec<&'static str> {
        self.verdicts
            .iter()
            .filter(|(_, verdict)| !verdict.initialized())
            .map(|(name, _)| *name)
            .collect()
    }

    fn verdict(&self, check: &str) -> &SetOnce<Verdict<()>> {
        &self
            .verdicts
            .iter()
            .find(|(name, _)| *name == check)
            .expect("the check is in a table")
            .1
    }
}

/// One check's handle on the [`Run`]. A seat holds back the triggers that its check is not yet ready for.
pub(super) struct Seat<'a> {
    run: &'a Run,
    held: RefCell<Vec<(Cue, TaskTrackerToken)>>,
}

impl<'a> Seat<'a> {
    pub(super) fn take(run: &'a Run, cues: &[Cue]) -> Verdict<Self> {
        cues.iter()
            .try_for_each(|cue| run.triggers.command(*cue).map(drop))?;
        Ok(Self {
            run,
            held: RefCell::new(
                cues.iter()
                    .map(|cue| (*cue, run.triggers.hold(*cue)))
                    .collect(),
            ),
        })
    }

    /// Releases this check's hold on `cue` and on all earlier cues, and waits until the trigger for `cue` has run.
    pub(super) async fn cue(&self, cue: Cue) -> Verdict<()> {
        self.held.borrow_mut().retain(|(held, _)| *held > cue);
        self.triggers
            .fired(cue)
            .await
            .map_err(|stop| stop.blocking("`triggers` to pass"))
    }
}

impl Deref for Seat<'_> {
    type Target = Run;

    fn deref(&self) -> &Run {
        self.run
    }
}

/// Returns `params` with the members of `more` added or replaced.
pub(super) fn with(mut params: Value, more: Value) -> Value {
    if let (Value::Object(params), Value::Object(more)) = (&mut params, more) {
        params.extend(more);
    }
    params
}

/// Returns the `events/unsubscribe` params that match these `events/subscribe` params.
pub(super) fn key(params: &Value) -> Value {
    let delivery = json!({ "mode": "webhook", "url": params["delivery"]["url"] });
    json!({ "name": params["name"], "arguments": params["arguments"], "delivery": delivery })
}

/// Whether a value is a valid cursor: a string or null. An absent cursor reads as null.
pub(super) fn is_cursor(value: &Value) -> bool {
    value.is_string() || value.is_null()
}

/// Returns the cursor of a message, for a check that replays from it. Without a cursor, the check is excused.
pub(super) fn replayable(message: &Value) -> Verdict<Value> {
    let cursor = Some(message["cursor"].clone()).filter(Value::is_string);
    cursor.ok_or_else(|| Stop::Excused("the event type has no replay; see --event".into()))
}
