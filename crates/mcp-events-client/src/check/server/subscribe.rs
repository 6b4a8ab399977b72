//! Checks of a valid subscribe: the result, the subscription's id, its lifetime and the challenge.

use jiff::{SignedDuration, Timestamp};
use mcp_events_util::sample::sample;
use mcp_events_util::terminal::local_time;
use serde_json::{Map, Value, json};

use super::inbox::Role;
use super::refusals::refused;
use super::run::{Error, SUBSCRIBE, is_cursor, with};
use super::{Check, Run, WEBHOOK};
use crate::check::{Evidence, Stop, Verdict};

/// The lifetime to ask for. It is above any minimum that a server would set only to prevent storms of refreshes.
const ASKED_TTL: SignedDuration = SignedDuration::from_hours(2);
/// How far the server's clock may be ahead of ours.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "subscribe",
        expected: "A result with id, a refreshBefore in the future, cursor and truncated",
        remedy: "If the callback was refused, have the server trust the origin of --listen, or give a tunnel in --callback-url. If the arguments were refused, give valid ones in --arguments",
        run: |run| Box::pin(subscribe(run)),
        ..WEBHOOK
    },
    Check {
        name: "idempotent",
        expected: "The same id for the same request, and another id for another callback",
        remedy: "Derive the id from the principal, the callback URL, the name and the arguments, and update in place",
        run: |run| Box::pin(idempotent(run)),
        ..WEBHOOK
    },
    Check {
        name: "key-order",
        expected: "The same id when the keys of the arguments are reordered",
        remedy: "Sort the keys before comparing or hashing arguments",
        run: |run| Box::pin(key_order(run)),
        ..WEBHOOK
    },
    Check {
        name: "lifetime",
        expected: "Any ttlMs is accepted. A request for two hours or less gets at most two hours",
        remedy: "Clamp ttlMs between a minimum and a maximum. Return refreshBefore: null only if the request had ttlMs: null",
        run: |run| Box::pin(lifetime(run)),
        ..WEBHOOK
    },
    Check {
        name: "challenge",
        expected: "A fresh challenge, with the same signature and headers as an event, before the subscribe is answered",
        remedy: r#"POST {"type":"verification","challenge":<random>} to each new callback first, with the three webhook-* headers and X-MCP-Subscription-Id"#,
        run: |run| Box::pin(challenge(run)),
        ..WEBHOOK
    },
    Check {
        name: "wrong-echo",
        expected: "CallbackEndpointError (-32015 for ChatGPT, -32027 for SEP-3415) with data.reason challenge_failed",
        remedy: "Compare the echoed challenge with the one sent, and store nothing if they differ",
        run: |run| Box::pin(wrong_echo(run)),
        ..WEBHOOK
    },
];

async fn subscribe(run: &Run) -> Verdict {
    let subscribed = run.first_subscribe(Role::Plain).await?;
    let result = &subscribed.answer["result"];
    subscribed.require_or(
        result["id"].as_str().is_some_and(|id| !id.is_empty()),
        "the result has no id",
        "Return the subscription's id as a string",
    )?;
    let expiry = subscribed.time(result, "refreshBefore")?;
    subscribed.require_or(
        expiry > Timestamp::now(),
        "refreshBefore is not a time in the future",
        "Return when the subscription will expire; check the server's clock, and that a local time is not marked Z",
    )?;
    subscribed.require_or(
        is_cursor(&result["cursor"]),
        "cursor is neither a string nor null",
        "Return the cursor as a string, or null if there is no replay",
    )?;
    subscribed.require_or(
        result["truncated"] == false,
        "truncated is missing or true, though no cursor was sent",
        "Return truncated: false, unless events after the given cursor are gone",
    )?;
    Ok(format!("granted until {}", local_time(expiry)))
}

async fn idempotent(run: &Run) -> Verdict {
    let id = &run.subscribe(Role::Probe).await?.answer["result"]["id"];
    let again = run
        .succeed(SUBSCRIBE, run.subscription(Role::Probe))
        .await?;
    again.require(
        again.answer["result"]["id"] == *id,
        format!("the same request first got the id {id}"),
    )?;
    let other = run.subscribe(Role::Plain).await?;
    other.require(
        other.answer["result"]["id"] != *id,
        "another callback got the same id",
    )?;
    Ok("the same request gets the same id".into())
}

async fn key_order(run: &Run) -> Verdict {
    run.subscribe(Role::Probe).await?;
    let mut arguments = run.arguments.as_object().cloned().unwrap_or_default();
    for (name, schema) in run.event_type["inputSchema"]["properties"]
        .as_object()
        .into_iter()
        .flatten()
    {
        if arguments.len() < 2 {
            arguments.entry(name).or_insert_with(|| sample(schema));
        }
    }
    if arguments.len() < 2 {
        return Err(Stop::Excused(format!(
            "does not apply, since {} takes fewer than two arguments",
            run.name
        )));
    }
    let subscribe = |arguments: Map<String, Value>| {
        run.succeed(
            SUBSCRIBE,
            with(
                run.subscription(Role::Probe),
                json!({ "arguments": arguments }),
            ),
        )
    };
    let first = subscribe(arguments.clone())
        .await
        .map_err(|stop| stop.blocking("--arguments with two keys"))?;
    let reversed = subscribe(arguments.into_iter().rev().collect()).await?;
    let id = &first.answer["result"]["id"];
    reversed.require(
        reversed.answer["result"]["id"] == *id,
        format!("in the other order they got the id {id}"),
    )?;
    Ok("reordered arguments get the same id".into())
}

async fn lifetime(run: &Run) -> Verdict {
    run.subscribe(Role::Probe).await?;
    for ttl in [1000, ASKED_TTL.as_millis()] {
        let granted = run
            .succeed(
                SUBSCRIBE,
                with(run.subscription(Role::Probe), json!({ "ttlMs": ttl })),
            )
            .await?;
        let expiry = granted.time(&granted.answer["result"], "refreshBefore")?;
        let is_bounded = expiry.duration_since(Timestamp::now()) <= ASKED_TTL + CLOCK_SLACK;
        granted.require(
            is_bounded,
            format!("ttlMs was {ttl}, but the subscription lasts for over two hours"),
        )?;
    }
    Ok("ttlMs limits the lifetime".into())
}

async fn challenge(run: &Run) -> Verdict {
    let mut challenges = Vec::new();
    for role in [Role::Plain, Role::Probe] {
        let subscribed = run.subscribe(role).await?;
        let first = run
            .inbox
            .attempts(role)
            .into_iter()
            .next()
            .filter(|attempt| attempt.is_challenge());
        let first = first
            .ok_or_else(|| subscribed.fault("the callback was accepted without a challenge"))?;
        first.authenticate(&run.plan.secret, &subscribed.answer["result"]["id"])?;
        let challenge = first.json["challenge"].clone();
        first.require(
            challenge.is_string() && !challenges.contains(&challenge),
            "the challenge is not a fresh string",
        )?;
        challenges.push(challenge);
    }
    Ok("each new callback gets a fresh, signed challenge".into())
}

async fn wrong_echo(run: &Run) -> Verdict {
    run.subscribe(Role::Probe).await?;
    let answer = run
        .call(SUBSCRIBE, run.subscription(Role::WrongEcho))
        .await?;
    let detail = refused(
        &answer,
        "a wrong echo",
        &[run.code(Error::CallbackEndpoint)],
    )?;
    let problem = match &answer.answer["error"]["data"]["reason"] {
        reason if reason == "challenge_failed" => None,
        Value::Null => {
            Some("a wrong echo is refused, as it should be; only data.reason is missing".into())
        }
        reason => Some(format!(
            "a wrong echo is refused, as it should be, but data.reason is {reason}"
        )),
    };
    if let Some(problem) = problem {
        return Err(answer
            .fault(problem)
            .with_remedy(r#"Give the error "data": {"reason": "challenge_failed"}"#));
    }
    // If this run delivers events at all, none may reach the callback that failed its challenge.
    if run.passed("delivery").await.is_ok()
        && let Some(event) = run
            .inbox
            .wait(run.settle, |inbox| inbox.events(Role::WrongEcho).pop())
            .await
    {
        return Err(event.fault("the subscribe was refused, but an event was delivered"));
    }
    Ok(format!("{detail} challenge_failed"))
}
