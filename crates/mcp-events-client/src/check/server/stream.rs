//! Checks of `events/stream`: the confirmation, events, heartbeats, and resuming from a cursor.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::refusals::{UNKNOWN_EVENT, refused};
use super::run::{Error, SLOW_WAIT, is_cursor, replayable};
use super::{Check, Cue, Run, Seat, WEBHOOK};
use crate::check::{Evidence, Stop, Verdict};
use crate::{Exchange, Frames, Mode};

const METHOD: &str = "events/stream";
const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
const PUSH: Check = Check {
    mode: Some(Mode::Push),
    sep_only: true,
    ..WEBHOOK
};

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "stream-start",
        expected: "First notifications/events/active, with cursor, truncated, heartbeatMs and the request's id in _meta",
        remedy: "Answer with an SSE stream, and confirm the subscription before anything else",
        run: |run| Box::pin(start(run)),
        ..PUSH
    },
    Check {
        name: "stream",
        expected: "The matching event as notifications/events/event, well formed, with the request's id in _meta",
        remedy: "Write each event to the stream as it occurs, and flush; a proxy must not buffer it",
        cues: &[Cue::First],
        run: |run| Box::pin(stream(run)),
        ..PUSH
    },
    Check {
        name: "stream-heartbeat",
        expected: "notifications/events/heartbeat whenever the granted heartbeatMs passes in silence",
        remedy: "Send it as a data frame with the cursor, not as an SSE comment",
        run: |run| Box::pin(heartbeat(run)),
        ..PUSH
    },
    Check {
        name: "stream-replay",
        expected: "A stream opened with an earlier cursor brings the event that was missed",
        remedy: "Start the stream after its cursor, or return cursor: null everywhere",
        cues: &[Cue::First],
        run: |run| Box::pin(replay(run)),
        ..PUSH
    },
    Check {
        name: "stream-refusal",
        expected: "NotFound (-32023) for an unknown event type, before any notification",
        remedy: "Validate the request before opening the stream",
        run: |run| Box::pin(refusal(run)),
        ..PUSH
    },
];

async fn start(run: &Run) -> Verdict {
    let (_, active) = confirmed(run, json!({ "cursor": null })).await?;
    let params = &active.answer["params"];
    active.require(
        is_cursor(&params["cursor"]),
        "cursor is neither a string nor null",
    )?;
    active.require(
        params["truncated"] == false,
        "truncated is missing or true, though no cursor was sent",
    )?;
    active.require(params["heartbeatMs"].is_u64(), "heartbeatMs is not granted")?;
    Ok("the stream is confirmed first".into())
}

async fn stream(run: &Seat<'_>) -> Verdict {
    let (mut frames, active) = opened(run, json!({ "cursor": null })).await?;
    run.cue(Cue::First).await?;
    let event = next(&mut frames, "event", run.wait, &active).await?;
    run.examine(&event.answer["params"], &event)?;
    Ok("a matching event is pushed".into())
}

async fn heartbeat(run: &Run) -> Verdict {
    run.passed("stream-start").await?;
    let (mut frames, active) = opened(run, json!({ "heartbeatMs": 1000 })).await?;
    let granted = Duration::from_millis(
        active.answer["params"]["heartbeatMs"]
            .as_u64()
            .unwrap_or_default(),
    );
    if granted > if run.plan.slow { SLOW_WAIT } else { run.wait } {
        return Err(Stop::Excused(format!(
            "the server grants {granted:?} between heartbeats; see --slow, --wait"
        )));
    }
    // Each event of the run postpones the heartbeat, so allow for several intervals.
    let beat = next(&mut frames, "heartbeat", granted * 3 + run.wait, &active).await?;
    let is_consistent = beat.answer["params"]["cursor"].is_string()
        == active.answer["params"]["cursor"].is_string();
    beat.require(
        is_consistent,
        "only one of the confirmation and the heartbeat has a cursor",
    )?;
    Ok(format!("a heartbeat comes, at a granted {granted:?}"))
}

async fn replay(run: &Seat<'_>) -> Verdict {
    let cursor = replayable(&opened(run, json!({ "cursor": null })).await?.1.answer["params"])?;
    let (mut witness, active) = opened(run, json!({ "cursor": null })).await?;
    run.cue(Cue::First).await?;
    let missed = next(&mut witness, "event", run.wait, &active)
        .await
        .map_err(|stop| stop.blocking("`stream` to pass"))?;
    drop(witness);
    let (mut frames, active) = opened(run, json!({ "cursor": cursor })).await?;
    let replayed = next(&mut frames, "event", run.wait, &active).await?;
    let id = &missed.answer["params"]["eventId"];
    replayed.require(
        replayed.answer["params"]["eventId"] == *id,
        format!("the first event after the cursor was {id}"),
    )?;
    Ok("a missed event is replayed from a cursor".into())
}

async fn refusal(run: &Run) -> Verdict {
    opened(run, json!({})).await?;
    let (_, first) = open(run, json!({ "name": UNKNOWN_EVENT })).await?;
    refused(
        &first,
        "an unknown event type",
        &[run.code(Error::NotFound)],
    )
}

/// Opens a confirmed stream, for a check that is not about opening streams. If that fails and the `stream-start` check
/// did not pass either, the calling check is skipped instead of failed.
async fn opened(run: &Run, more: Value) -> Verdict<(Frames, Exchange)> {
    match confirmed(run, more).await {
        Err(stop) => run.passed("stream-start").await.and(Err(stop)),
        stream => stream,
    }
}

async fn confirmed(run: &Run, more: Value) -> Verdict<(Frames, Exchange)> {
    let (frames, first) = open(run, more).await?;
    let frames = frames.ok_or_else(|| first.fault("no stream was opened"))?;
    first.require(
        is(&first.answer, "active"),
        "the first message is not notifications/events/active",
    )?;
    Ok((frames, tagged(first)?))
}

/// Sends `events/stream`. Returns the stream and its first message, or `None` and the answer if no stream was opened.
async fn open(run: &Run, more: Value) -> Verdict<(Option<Frames>, Exchange)> {
    let params = run.params(more);
    let unanswered = |cause: String| Stop::unanswered(format!("{METHOD} {params}"), cause);
    match run
        .client
        .stream(METHOD, params.clone())
        .await
        .map_err(|failure| unanswered(failure.to_string()))?
    {
        Err(plain) => Ok((None, plain)),
        Ok(mut frames) => {
            let first = match timeout(run.wait, frames.next()).await {
                Ok(Ok(Some(first))) => first,
                Ok(Err(error)) => return Err(unanswered(format!("the stream broke: {error}"))),
                Ok(Ok(None)) | Err(_) => {
                    return Err(unanswered(format!(
                        "the stream said nothing within {:?}",
                        run.wait
                    )));
                }
            };
            let first = evidence(&frames, first);
            Ok((Some(frames), first))
        }
    }
}

/// Waits up to `limit` for the next `notifications/events/<kind>`, and passes over other messages.
async fn next(
    frames: &mut Frames,
    kind: &str,
    limit: Duration,
    active: &Exchange,
) -> Verdict<Exchange> {
    let search = async {
        loop {
            match frames.next().await {
                Ok(Some(message)) if !is(&message, kind) => {}
                found => return found,
            }
        }
    };
    match timeout(limit, search).await {
        Ok(Ok(Some(message))) => tagged(evidence(frames, message)),
        Ok(Ok(None)) => Err(active.fault(format!("the stream ended before any {kind}"))),
        Ok(Err(error)) => Err(active.fault(format!("the stream broke before any {kind}: {error}"))),
        Err(_) => Err(active.fault(format!("no {kind} came within {limit:?}"))),
    }
}

fn tagged(message: Exchange) -> Verdict<Exchange> {
    let is_tagged = message.answer["params"]["_meta"][SUBSCRIPTION_ID] == message.request["id"];
    message.require(
        is_tagged,
        format!("_meta[{SUBSCRIPTION_ID:?}] is not the request's id"),
    )?;
    Ok(message)
}

fn evidence(frames: &Frames, answer: Value) -> Exchange {
    Exchange::new(frames.request.clone(), StatusCode::OK, answer.to_string())
}

fn is(message: &Value, kind: &str) -> bool {
    message["method"]
        .as_str()
        .and_then(|method| method.strip_prefix("notifications/events/"))
        == Some(kind)
}
