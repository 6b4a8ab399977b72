//! `POST /v1/events`

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode};
use mcp_events::report::RefusalKind;
use mcp_events::{NewEvent, Published};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::openapi::{JSON, body, responses};
use super::{Admin, Publisher, Route, parse};
use crate::intake::Limits;
use crate::problem::Problem;

/// The limits on the bodies of publishes. There is room for a batch of 1,000 events of 30 KB, or for a few of the
/// largest records.
pub(super) const LIMITS: Limits = Limits {
    size: 32 << 20,
    wait: Duration::from_secs(60),
    stall: Duration::from_secs(5),
};
const MAX_BATCH: usize = 1000;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(Method::POST, "/v1/events", publish, |schemas| {
        let one_or_many = |one| json!({ "oneOf": [one, { "type": "array", "items": one, "maxItems": MAX_BATCH }] });
        let (request, answer) = (schemas.request::<NewEvent>(), schemas.answer::<Published>());
        json!({
            "operationId": "publish",
            "summary": "Publish an event, or a batch that is stored whole or not at all",
            "parameters": [{
                "name": "traceparent", "in": "header", "schema": { "type": "string" },
                "description": "A W3C trace context, for the events that have none of their own.",
            }],
            "requestBody": body(one_or_many(request)),
            "responses": responses(202, JSON, one_or_many(answer), &[400, 401, 403, 413, 422, 503]),
        })
    })]
}

enum Given {
    One(NewEvent),
    Batch(Vec<NewEvent>),
}

async fn publish(
    _: Publisher,
    State(admin): State<Admin>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    // The library records the refusals of events that reach it. Record here the requests that are refused before that.
    let note = |problem: &Problem| {
        admin
            .events
            .record_refusal(RefusalKind::Publish, problem.detail())
    };
    let mut body = admin.publishes.read(body, None).await.inspect_err(note)?;
    let given = body.parse(read).inspect_err(note)?;
    body.discard();
    // W3C Trace Context counts a header that comes twice as malformed.
    let traced = |event: NewEvent| match Vec::from_iter(headers.get_all("traceparent"))[..] {
        [value] => event.traceparent(value.to_str().unwrap_or_default()),
        _ => event,
    };
    let answer = match given {
        Given::One(event) => {
            let published = admin.events.publish(traced(event)).await;
            Json(published.map_err(|error| Problem::from(error).at(None))?).into_response()
        }
        Given::Batch(events) => {
            let events = events.into_iter().map(traced).collect();
            Json(admin.events.publish_batch(events).await?).into_response()
        }
    };
    Ok((StatusCode::ACCEPTED, answer).into_response())
}

fn read(body: &[u8]) -> Result<Given, Problem> {
    let body = mcp_events_util::without_bom(body).trim_ascii_start();
    if !body.starts_with(b"[") {
        return parse(body).map(Given::One);
    }
    let Batch(batch) = serde_json::from_slice(body).map_err(Problem::malformed)?;
    if batch.len() > MAX_BATCH {
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the batch has more than {MAX_BATCH} events"),
        ));
    }
    let mut events = Vec::with_capacity(batch.len());
    for (index, event) in batch.iter().enumerate() {
        events.push(parse(event.get().as_bytes()).map_err(|problem| problem.at(Some(index)))?);
    }
    Ok(Given::Batch(events))
}

/// A batch's events as unparsed JSON. At most one more than [`MAX_BATCH`] are kept, which is enough to
/// refuse the batch.
struct Batch<'a>(Vec<&'a RawValue>);

impl<'a> Deserialize<'a> for Batch<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Batch<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut events: A) -> Result<Self, A::Error> {
        while let Some(event) = events.next_element()? {
            if self.0.len() <= MAX_BATCH {
                self.0.push(event);
            }
        }
        Ok(self)
    }
}
