//! Checks of what reaches a well-behaved callback: the matching event, signed and well formed, and nothing else.

use std::time::Duration;

use mcp_events::webhook::{Received, Receiver};

use super::inbox::{Inbox, Role};
use super::{Check, Cue, Run, Seat, WEBHOOK};
use crate::check::signature::TOLERANCE;
use crate::check::{Evidence, ID, Stop, Verdict};

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "triggers",
        expected: "Each trigger command runs and exits with 0; the oversized one may fail",
        remedy: "Run the command by hand; the kit runs it with sh -c, in the current directory",
        mode: None,
        cues: &[Cue::First],
        run: |run| Box::pin(triggers(run)),
        ..WEBHOOK
    },
    Check {
        name: "delivery",
        expected: "A POST to the callback for the matching event",
        remedy: "Check that the trigger's event matches --event and --arguments; raise --wait for a slow sender",
        cues: &[Cue::First],
        run: |run| Box::pin(delivery(run)),
        ..WEBHOOK
    },
    Check {
        name: "signature",
        expected: "The Standard Webhooks headers and X-MCP-Subscription-Id, with a current, valid signature",
        remedy: "Send all four headers. Sign <id>.<Unix seconds>.<the bytes sent> with HMAC-SHA256, keyed with the decoded secret",
        run: |run| Box::pin(signature(run)),
        ..WEBHOOK
    },
    Check {
        name: "envelope",
        expected: "{eventId, name, timestamp, data, cursor}, with data that fits payloadSchema",
        remedy: "Send one event a POST, with the application's fields inside data",
        run: |run| Box::pin(envelope(run)),
        ..WEBHOOK
    },
    Check {
        name: "webhook-id",
        expected: "For ChatGPT, the eventId; for SEP-3415, a random id for each event and subscription",
        remedy: "Choose the id by the dialect that the subscriber spoke",
        cues: &[Cue::First],
        run: |run| Box::pin(webhook_id(run)),
        ..WEBHOOK
    },
    Check {
        name: "replay-tampering",
        expected: "A strict receiver handles each event once, and refuses it changed or five minutes on",
        remedy: "Give each event its own webhook-id, and sign at the moment of sending",
        cues: &[Cue::Second],
        run: |run| Box::pin(replay_and_tampering(run)),
        ..WEBHOOK
    },
    Check {
        name: "filter",
        expected: "No delivery for an event that the arguments do not match",
        remedy: "Apply the subscription's arguments before sending; let nothing else emit matching events meanwhile",
        cues: &[Cue::Unmatched, Cue::First],
        run: |run| Box::pin(filter(run)),
        ..WEBHOOK
    },
    Check {
        name: "oversize",
        expected: "No body over 262,144 bytes",
        remedy: "Measure the whole body before sending; send a summary, and offer a tool that reads the rest",
        cues: &[Cue::Oversized, Cue::First],
        run: |run| Box::pin(oversize(run)),
        ..WEBHOOK
    },
];

/// Waits for the second event to reach the `Plain` callback, which shows that the server has sent that event out.
pub(super) async fn second_event_is_out(run: &Seat<'_>) -> Verdict<()> {
    run.cue(Cue::Second).await?;
    run.passed("delivery").await?;
    let second = run.event(Role::Plain, 1).await;
    second
        .map(drop)
        .ok_or_else(|| Stop::Skip("needs a --trigger that emits a new eventId each time".into()))
}

async fn triggers(run: &Seat<'_>) -> Verdict {
    drop(run.cue(Cue::First).await);
    run.triggers.all_fired().await?;
    Ok("the trigger commands ran".into())
}

async fn delivery(run: &Seat<'_>) -> Verdict {
    let subscribed = run.subscribe(Role::Plain).await?;
    run.cue(Cue::First).await?;
    run.event(Role::Plain, 0)
        .await
        .ok_or_else(|| subscribed.fault(format!("no event came within {:?}", run.wait)))?;
    Ok("a matching event arrives".into())
}

async fn signature(run: &Run) -> Verdict {
    let event = run.first_event(Role::Plain).await?;
    event.authenticate(
        &run.plan.secret,
        &run.subscribe(Role::Plain).await?.answer["result"]["id"],
    )?;
    Ok("the headers are complete, and the signature verifies".into())
}

async fn envelope(run: &Run) -> Verdict {
    let event = run.first_event(Role::Plain).await?;
    run.examine(&event.json, &*event)?;
    Ok("the body is well formed, and fits payloadSchema".into())
}

async fn webhook_id(run: &Seat<'_>) -> Verdict {
    run.subscribe(Role::Probe).await?;
    run.cue(Cue::First).await?;
    let (event, twin) = (
        run.first_event(Role::Plain).await?,
        run.first_event(Role::Probe).await?,
    );
    let (id, event_id) = (
        event.header(ID),
        event.json["eventId"].as_str().unwrap_or_default(),
    );
    if !run.is_sep() {
        event.require(id == event_id, "webhook-id is not the body's eventId")?;
        return Ok("webhook-id equals eventId".into());
    }
    let is_safe = id
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    event.require(
        is_safe,
        "webhook-id has characters other than letters, digits, _ and -",
    )?;
    // A short eventId can turn up in a random id by chance.
    event.require(
        event_id.len() < 8 || !id.contains(event_id),
        "webhook-id is the eventId, or contains it",
    )?;
    event.require(
        id != twin.header(ID),
        "two subscriptions got the same webhook-id",
    )?;
    Ok("webhook-id is the message's own".into())
}

async fn replay_and_tampering(run: &Seat<'_>) -> Verdict {
    second_event_is_out(run).await?;
    run.passed("signature").await?;
    let receiver = Receiver::new(run.plan.secret.clone());
    for event in run.inbox.events(Role::Plain) {
        let receive = |body: &[u8], delay| {
            receiver.receive(
                &event.headers,
                body,
                event.time + Duration::from_secs(delay),
            )
        };
        match receive(&event.body, 0) {
            Ok(Received::Message(_)) => {}
            Ok(_) => {
                return Err(event
                    .fault("a new event reuses a webhook-id, so a receiver drops it as a replay"));
            }
            Err(refusal) => {
                return Err(event.fault(format!("a strict receiver refuses it: {refusal}")));
            }
        }
        event.require(
            receive(&event.body, 0) == Ok(Received::Duplicate),
            "a replay is handled again",
        )?;
        event.require(
            receive(&[&event.body[..], b" "].concat(), 0).is_err(),
            "a changed body is accepted",
        )?;
        let is_stale = receive(&event.body, TOLERANCE + 60).is_err();
        event.require(
            is_stale,
            "webhook-timestamp is ahead of the clock, so a replay still works six minutes on",
        )?;
    }
    Ok("a captured delivery is handled once, and is refused if changed or old".into())
}

async fn filter(run: &Seat<'_>) -> Verdict {
    run.subscribe(Role::Plain).await?;
    run.cue(Cue::Unmatched).await?;
    // Finds a delivery beyond the number of matching events emitted so far. Until a matching event is emitted, any
    // delivery is one too many. A slow server may send the unmatched event later, so the count is checked again after
    // the first matching event.
    let surplus = |inbox: &Inbox| {
        inbox
            .events(Role::Plain)
            .into_iter()
            .nth(run.triggers.emitted.get())
    };
    if let Some(event) = run.inbox.wait(run.settle, surplus).await {
        return Err(event.fault("an event that does not match was delivered"));
    }
    run.cue(Cue::First).await?;
    run.passed("delivery").await?;
    match run.inbox.wait(run.wait / 2, surplus).await {
        Some(event) => Err(event.fault("more events came than matching ones were emitted")),
        None => Ok("an event that does not match stays away".into()),
    }
}

async fn oversize(run: &Seat<'_>) -> Verdict {
    run.subscribe(Role::Plain).await?;
    run.cue(Cue::Oversized).await?;
    run.passed("delivery").await?;
    let oversized = |inbox: &Inbox| {
        inbox
            .attempts(Role::Plain)
            .into_iter()
            .find(|it| it.is_oversized)
    };
    match run.inbox.wait(run.wait / 2, oversized).await {
        Some(attempt) => Err(attempt.fault("a body of over 262,144 bytes was sent")),
        None => Ok("an oversized event is not sent".into()),
    }
}
