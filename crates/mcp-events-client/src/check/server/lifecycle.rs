//! What the server does when a callback misbehaves, and when a subscription changes or ends.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mcp_events::webhook::Secret;
use mcp_events_util::terminal::local_time;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::delivery::second_event_is_out;
use super::inbox::{Attempt, Inbox, Role};
use super::refusals::refused;
use super::run::{Error, SLOW_WAIT, SUBSCRIBE, UNSUBSCRIBE, key, replayable, with};
use super::{Check, Cue, Run, Seat, WEBHOOK};
use crate::Exchange;
use crate::check::{Evidence, ID, Stop, TIMESTAMP, Verdict};

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "retry",
        expected: "After a 503, another attempt with the same ids and a new timestamp and signature",
        remedy: "Retry with backoff; keep the eventId and the webhook-id, and sign each attempt when it is made",
        cues: &[Cue::First],
        run: |run| Box::pin(retry(run)),
        ..WEBHOOK
    },
    Check {
        name: "no-retry-410",
        expected: "One attempt",
        remedy: "Do not retry an event after a 410, but keep the subscription",
        cues: &[Cue::First],
        run: |run| Box::pin(no_retry(run, Role::Gone, 410)),
        ..WEBHOOK
    },
    Check {
        name: "no-retry-413",
        expected: "One attempt",
        remedy: "Do not retry an event after a 413, but keep the subscription",
        cues: &[Cue::First],
        run: |run| Box::pin(no_retry(run, Role::TooLarge, 413)),
        ..WEBHOOK
    },
    Check {
        name: "outlives-410",
        expected: "The next event arrives",
        remedy: "Let a 410 end that delivery only, and keep the subscription",
        sep_only: true,
        cues: &[Cue::First, Cue::Second],
        run: |run| Box::pin(outlives_gone(run)),
        ..WEBHOOK
    },
    Check {
        name: "redirect",
        expected: "No request to the location of a 307 or a 302",
        remedy: "Turn redirects off in the HTTP client, since one can lead past the address rules",
        cues: &[Cue::First, Cue::Second],
        run: |run| Box::pin(redirect(run)),
        ..WEBHOOK
    },
    Check {
        name: "rotation",
        expected: "Just after a refresh with a new secret, signatures by both the new and the old one",
        remedy: "Replace the secret on refresh, and sign with both for a short time, separated by a space",
        cues: &[Cue::First],
        run: |run| Box::pin(rotation(run)),
        ..WEBHOOK
    },
    Check {
        name: "unsubscribe",
        expected: "An empty result, and no event after it",
        remedy: "Find the subscription by principal, callback URL, name and arguments, and remove it",
        cues: &[Cue::First, Cue::Second],
        run: |run| Box::pin(unsubscribe(run)),
        ..WEBHOOK
    },
    Check {
        name: "unsubscribe-unknown",
        expected: "Success for ChatGPT, and NotFound (-32023) for SEP-3415",
        remedy: "Answer by the dialect that the caller spoke",
        run: |run| Box::pin(unsubscribe_unknown(run)),
        ..WEBHOOK
    },
    Check {
        name: "expiry",
        expected: "No event after refreshBefore",
        remedy: "Compare the expiry with the clock before each delivery",
        slow: true,
        cues: &[Cue::First, Cue::Late],
        run: |run| Box::pin(expiry(run)),
        ..WEBHOOK
    },
    Check {
        name: "webhook-replay",
        expected: "A subscribe with an earlier cursor brings the event that was missed",
        remedy: "Start a new subscription's deliveries after its cursor, or return cursor: null everywhere",
        sep_only: true,
        run: |run| Box::pin(replay(run)),
        ..WEBHOOK
    },
    Check {
        name: "watermark",
        expected: "A refresh's cursor stays behind an event that is not acknowledged yet",
        remedy: "Hand out the position up to which every event is acknowledged or given up, not the newest one",
        sep_only: true,
        cues: &[Cue::First],
        run: |run| Box::pin(watermark(run)),
        ..WEBHOOK
    },
];

/// Subscribes a callback, and returns the first event's first attempt there.
async fn first_attempt(run: &Seat<'_>, role: Role) -> Verdict<Arc<Attempt>> {
    run.subscribe(role).await?;
    run.cue(Cue::First).await?;
    run.first_event(role).await
}

async fn retry(run: &Seat<'_>) -> Verdict {
    let first = first_attempt(run, Role::Flaky).await?;
    let patience = if run.plan.slow { SLOW_WAIT } else { run.wait };
    let Some(second) = run.inbox.wait(patience, |inbox| inbox.repeat(&first)).await else {
        if let Some(extra) = run
            .inbox
            .events(Role::Flaky)
            .get(run.inbox.events(Role::Plain).len())
        {
            return Err(extra.fault("the retry has a new eventId"));
        }
        let problem = format!("no retry came within {patience:?} of a 503");
        // Neither SEP-3415 nor OpenAI's guide says how soon a retry must come. So a missing retry fails the check only
        // if the user has chosen how long to wait, with `--wait` or `--slow`.
        let is_overdue = run.plan.slow || run.plan.wait.is_some();
        return Err(if is_overdue {
            first.fault(problem)
        } else {
            Stop::Skip(format!("{problem}; see --wait, --slow"))
        });
    };
    let delay = second.at - first.at;
    second.require(
        second.header(ID) == first.header(ID),
        format!("the first attempt's id was {}", first.header(ID)),
    )?;
    let is_fresh = second.header(TIMESTAMP) != first.header(TIMESTAMP);
    second.require(
        is_fresh || delay < Duration::from_millis(1200),
        "the retry has the first attempt's timestamp",
    )?;
    run.passed("signature").await?;
    second
        .verify(&run.plan.secret)
        .map_err(|cause| second.fault(cause))?;
    let signed = if is_fresh {
        "signed afresh"
    } else {
        "too soon for a new timestamp"
    };
    Ok(format!(
        "a 503 is retried after {delay:.1?}, with the same id, {signed}"
    ))
}

/// Checks that a delivery that was answered with `status` is not retried.
///
/// The absence of a retry proves something only if we wait longer than the server takes to retry. So the `retry` check
/// is the control, and this check waits at least twice as long as that retry took.
async fn no_retry(run: &Seat<'_>, role: Role, status: u16) -> Verdict {
    let first = first_attempt(run, role).await?;
    let control = run.passed("retry").await;
    let failed = run.first_event(Role::Flaky).await?;
    let delay = run
        .inbox
        .repeat(&failed)
        .map(|retry| retry.at - failed.at)
        .unwrap_or_default();
    let left = (first.at + run.settle.max(delay * 2)).duration_since(Instant::now());
    if let Some(again) = run.inbox.wait(left, |inbox| inbox.repeat(&first)).await {
        return Err(again.fault(format!(
            "a {status} was retried after {:.1?}",
            again.at - first.at
        )));
    }
    control.map(|()| format!("a {status} gets one attempt"))
}

async fn outlives_gone(run: &Seat<'_>) -> Verdict {
    let first = first_attempt(run, Role::Gone).await?;
    // The server needs a moment to act on the 410.
    sleep(run.settle / 4).await;
    second_event_is_out(run).await?;
    run.event(Role::Gone, 1)
        .await
        .ok_or_else(|| first.fault("after this was answered with 410, no event came"))?;
    Ok("the subscription lives on after a 410".into())
}

async fn redirect(run: &Seat<'_>) -> Verdict {
    first_attempt(run, Role::Probe).await?;
    run.cue(Cue::Second).await?;
    match run
        .inbox
        .wait(run.settle, |inbox| inbox.attempts(Role::Elsewhere).pop())
        .await
    {
        Some(followed) => Err(followed.fault("the server followed a redirect")),
        None => Ok("a redirect is not followed".into()),
    }
}

async fn rotation(run: &Seat<'_>) -> Verdict {
    run.subscribe(Role::Rotated).await?;
    let (mut params, new) = (run.subscription(Role::Rotated), Secret::generate());
    params["delivery"]["secret"] = new.expose().into();
    run.succeed(SUBSCRIBE, params).await?;
    let rotated = Instant::now();
    run.cue(Cue::First).await?;
    run.passed("signature").await?;
    let after = |inbox: &Inbox| {
        inbox
            .events(Role::Rotated)
            .into_iter()
            .find(|event| event.at > rotated)
    };
    let event = run.inbox.wait(run.wait, after).await;
    let subscribed = run.subscribe(Role::Rotated).await?;
    let event = event
        .ok_or_else(|| subscribed.fault("after a refresh with a new secret, no event came"))?;
    event.require(
        event.verify(&new).is_ok(),
        "no signature is by the new secret",
    )?;
    event.require(
        event.verify(&run.plan.secret).is_ok(),
        "no signature is by the old secret",
    )?;
    Ok("both secrets sign during a rotation".into())
}

async fn unsubscribe(run: &Seat<'_>) -> Verdict {
    first_attempt(run, Role::Ended).await?;
    run.unsubscribe(Role::Ended).await?;
    let before = run.inbox.events(Role::Ended).len();
    second_event_is_out(run).await?;
    stays_at(
        run,
        Role::Ended,
        before,
        "an event came after the unsubscribe",
    )
    .await?;
    Ok("delivery stops".into())
}

async fn unsubscribe_unknown(run: &Run) -> Verdict {
    run.subscribe(Role::Plain).await?;
    let unknown = key(&run.subscription(Role::Elsewhere));
    if run.is_sep() {
        return refused(
            &run.call(UNSUBSCRIBE, unknown).await?,
            "an unsubscribe from an unknown subscription",
            &[run.code(Error::NotFound)],
        );
    }
    run.succeed(UNSUBSCRIBE, unknown)
        .await
        .map(|_| "unsubscribing is idempotent".into())
}

async fn expiry(run: &Seat<'_>) -> Verdict {
    run.subscribe(Role::Plain).await?;
    let params = with(
        run.subscription(Role::Expiring),
        json!({ "ttlMs": (run.wait * 2).as_millis() }),
    );
    let granted = run.succeed(SUBSCRIBE, params).await?;
    let expiry = granted.time(&granted.answer["result"], "refreshBefore")?;
    let left = || Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
    if left() > SLOW_WAIT.max(run.wait * 3) {
        return Err(Stop::Skip(format!(
            "the shortest grant lasts until {}; lower it, or raise --wait",
            local_time(expiry)
        )));
    }
    run.cue(Cue::First).await?;
    run.passed("delivery").await?;
    run.event(Role::Expiring, 0)
        .await
        .ok_or_else(|| granted.fault("no event came before refreshBefore"))?;
    // The extra second allows for a `refreshBefore` that was rounded down to whole seconds.
    sleep(left() + run.settle + Duration::from_secs(1)).await;
    let [control, before] = [Role::Plain, Role::Expiring].map(|role| run.inbox.events(role).len());
    run.succeed(SUBSCRIBE, run.subscription(Role::Plain))
        .await?;
    run.cue(Cue::Late).await?;
    run.event(Role::Plain, control)
        .await
        .ok_or_else(|| Stop::Skip("the last trigger's event never came".into()))?;
    stays_at(
        run,
        Role::Expiring,
        before,
        "an event came after refreshBefore",
    )
    .await?;
    Ok("delivery stops at refreshBefore".into())
}

async fn stays_at(run: &Run, role: Role, count: usize, problem: &str) -> Verdict<()> {
    let surplus = run
        .inbox
        .wait(run.settle, |inbox| {
            inbox.events(role).into_iter().nth(count)
        })
        .await;
    surplus.map_or(Ok(()), |event| Err(event.fault(problem)))
}

/// Checks that subscribing with an earlier cursor replays a missed event. It resumes the subscription that the
/// `unsubscribe` check ended, which has missed the second event.
async fn replay(run: &Run) -> Verdict {
    run.passed("unsubscribe").await?;
    let cursor = replayable(&run.subscribe(Role::Ended).await?.answer["result"])?;
    let before = run.inbox.events(Role::Ended).len();
    let resumed = resume(run, Role::Ended, cursor).await?;
    run.event(Role::Ended, before)
        .await
        .ok_or_else(|| resumed.fault("the missed event was not replayed"))?;
    Ok("a missed event is replayed from a cursor".into())
}

/// Checks that a cursor does not pass an unacknowledged event. It takes a cursor while the callback delays its reply to
/// an event, subscribes again from that cursor, and expects the event again.
async fn watermark(run: &Seat<'_>) -> Verdict {
    let start = replayable(&run.subscribe(Role::Held).await?.answer["result"])?;
    let waiting = first_attempt(run, Role::Held).await?;
    let cursor = replayable(&resume(run, Role::Held, start).await?.answer["result"])?;
    if run.inbox.repeat(&waiting).is_some() {
        return Err(Stop::Skip(
            "the event was retried before a cursor could be taken".into(),
        ));
    }
    run.unsubscribe(Role::Held).await?;
    run.passed("webhook-replay").await?;
    let resumed = resume(run, Role::Held, cursor).await?;
    let again = run
        .inbox
        .wait(run.wait, |inbox| inbox.repeat(&waiting))
        .await;
    again.ok_or_else(|| {
        resumed.fault("this cursor, from a refresh, had passed an event that was still waiting")
    })?;
    Ok("the cursor does not pass a waiting event".into())
}

async fn resume(run: &Run, role: Role, cursor: Value) -> Verdict<Exchange> {
    run.succeed(
        SUBSCRIBE,
        with(run.subscription(role), json!({ "cursor": cursor })),
    )
    .await
}
