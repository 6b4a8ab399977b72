//! Checks of `events/poll`: starting from now, advancing the cursor, paging, and limiting a replay with `maxAgeMs`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::refusals::{UNKNOWN_EVENT, refused};
use super::run::{Error, is_cursor, replayable};
use super::{Check, Cue, Run, Seat, WEBHOOK};
use crate::check::{Evidence, Verdict};
use crate::{Exchange, Mode};

const METHOD: &str = "events/poll";
const POLL: Check = Check {
    mode: Some(Mode::Poll),
    sep_only: true,
    ..WEBHOOK
};

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "poll-start",
        expected: "For a null cursor, no events, with cursor, truncated, hasMore and nextPollMs",
        remedy: "Read a null cursor as now, and return the current position",
        run: |run| Box::pin(start(run)),
        ..POLL
    },
    Check {
        name: "poll",
        expected: "The matching event, well formed, and a cursor that is past it",
        remedy: "Return the events after the cursor, and the position after the last of them",
        cues: &[Cue::First],
        run: |run| Box::pin(poll(run)),
        ..POLL
    },
    Check {
        name: "poll-paging",
        expected: "With maxEvents: 1, one event, hasMore: true, and a cursor that leads to the next",
        remedy: "Stop at maxEvents, and return the position of the last event returned",
        cues: &[Cue::First, Cue::Second],
        run: |run| Box::pin(paging(run)),
        ..POLL
    },
    Check {
        name: "poll-max-age",
        expected: "An event older than maxAgeMs is left out, with truncated: true",
        remedy: "Start at the later of the cursor and now minus maxAgeMs, and say so when that skips events",
        cues: &[Cue::First],
        run: |run| Box::pin(max_age(run)),
        ..POLL
    },
    Check {
        name: "poll-unknown-event",
        expected: "NotFound (-32023)",
        remedy: "Look the name up among the event types that the caller may see",
        run: |run| Box::pin(unknown_event(run)),
        ..POLL
    },
];

async fn start(run: &Run) -> Verdict {
    // Wait for the `poll` check, whatever its verdict. By then the server has any earlier events that this run will
    // give it, and a null cursor must leave them out.
    drop(run.passed("poll").await);
    let page = fetch(run, json!({ "cursor": null })).await?;
    let result = &page.answer["result"];
    page.require(
        result["events"] == json!([]),
        "events is not an empty array",
    )?;
    page.require(
        is_cursor(&result["cursor"]),
        "cursor is neither a string nor null",
    )?;
    page.require(
        result["truncated"] == false && result["hasMore"] == false,
        "truncated or hasMore is not false",
    )?;
    page.require(
        result["nextPollMs"].is_number(),
        "nextPollMs is not a number",
    )?;
    Ok("a null cursor starts from now".into())
}

async fn poll(run: &Seat<'_>) -> Verdict {
    let (_, page) = history(run, Cue::First, 1).await?;
    let event = &events(&page)[0];
    run.examine(event, &page)?;
    let next = fetch(run, json!({ "cursor": page.answer["result"]["cursor"] })).await?;
    next.require(
        !holds(&next, event),
        "the cursor that came with this event brings it again",
    )?;
    Ok("a matching event is returned once".into())
}

async fn paging(run: &Seat<'_>) -> Verdict {
    let (cursor, all) = history(run, Cue::Second, 2)
        .await
        .map_err(|stop| stop.blocking("two events by `poll`"))?;
    let page = fetch(run, json!({ "cursor": cursor, "maxEvents": 1 })).await?;
    page.require(
        events(&page).len() == 1 && holds(&page, &events(&all)[0]),
        "the page is not just the first event",
    )?;
    page.require(
        page.answer["result"]["hasMore"] == true,
        "hasMore is not true, though another event waits",
    )?;
    let rest = fetch(run, json!({ "cursor": page.answer["result"]["cursor"] })).await?;
    rest.require(
        holds(&rest, &events(&all)[1]),
        "the first page's cursor skips the second event",
    )?;
    Ok("maxEvents pages without a loss".into())
}

async fn max_age(run: &Seat<'_>) -> Verdict {
    let (cursor, all) = history(run, Cue::First, 1)
        .await
        .map_err(|stop| stop.blocking("`poll` to pass"))?;
    // Some servers keep times in whole seconds.
    sleep(Duration::from_millis(1500)).await;
    let page = fetch(run, json!({ "cursor": cursor, "maxAgeMs": 1 })).await?;
    page.require(
        !holds(&page, &events(&all)[0]),
        "an event older than maxAgeMs was returned",
    )?;
    page.require(
        page.answer["result"]["truncated"] == true,
        "an event was skipped, but truncated is not true",
    )?;
    Ok("maxAgeMs skips old events, and says so".into())
}

async fn unknown_event(run: &Run) -> Verdict {
    fetch(run, json!({})).await?;
    let answer = run
        .call(METHOD, run.params(json!({ "name": UNKNOWN_EVENT })))
        .await?;
    refused(
        &answer,
        "an unknown event type",
        &[run.code(Error::NotFound)],
    )
}

/// Takes a cursor, waits for `cue`, and polls from that cursor until a page holds at least `count` events. Returns the
/// cursor and that page.
async fn history(run: &Seat<'_>, cue: Cue, count: usize) -> Verdict<(Value, Exchange)> {
    let cursor = replayable(&fetch(run, json!({ "cursor": null })).await?.answer["result"])?;
    run.cue(cue).await?;
    let deadline = Instant::now() + run.wait;
    loop {
        let page = fetch(run, json!({ "cursor": cursor })).await?;
        if events(&page).len() >= count {
            return Ok((cursor, page));
        }
        page.require(
            Instant::now() < deadline,
            format!("no event came within {:?}", run.wait),
        )?;
        sleep(run.settle / 2).await;
    }
}

async fn fetch(run: &Run, more: Value) -> Verdict<Exchange> {
    run.succeed(METHOD, run.params(more)).await
}

fn events(page: &Exchange) -> &[Value] {
    page.answer["result"]["events"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

fn holds(page: &Exchange, event: &Value) -> bool {
    events(page)
        .iter()
        .any(|other| other["eventId"] == event["eventId"])
}
