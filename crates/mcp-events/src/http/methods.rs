//! The `events/*` methods: parses their params, calls the engine, and formats their results.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Body;
use super::event_frame::EventFrame;
use super::reply::{Reply, member, merged, stream_response};
use super::request::{Call, NAME_HEADER, check_header, present};
use crate::access::Caller;
use crate::engine::{Engine, Item, Resume, Subscribe};
use crate::protocol::{Error, Event};
use crate::time::WallTime;

/// The page size of `events/list`. It is large enough that a client that does not page still sees a usual catalog
/// whole.
const LIST_PAGE: usize = 200;
const DEFAULT_POLL_EVENTS: f64 = 100.0;
const MAX_POLL_EVENTS: f64 = 1000.0;
/// An empty poll is cheap, so clients are asked to come back soon.
const NEXT_POLL_MS: u32 = 2000;
const DEFAULT_HEARTBEAT_MS: f64 = 30_000.0;
const MIN_HEARTBEAT_MS: f64 = 100.0;
const MAX_HEARTBEAT_MS: f64 = 300_000.0;

/// The params of `events/subscribe`, `events/unsubscribe`, `events/poll` and `events/stream`. Each method uses only
/// some of the fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    name: String,
    arguments: Option<Value>,
    delivery: Option<Delivery>,
    cursor: Option<String>,
    max_age_ms: Option<f64>,
    /// Our own addition to `events/poll`. The protocol has no way to go back without a cursor.
    since: Option<String>,
    #[serde(default, deserialize_with = "present")]
    ttl_ms: Option<Option<f64>>,
    max_events: Option<f64>,
    heartbeat_ms: Option<f64>,
}

#[derive(Deserialize)]
struct Delivery {
    mode: Option<String>,
    #[serde(default)]
    url: String,
    #[serde(default)]
    secret: String,
}

pub(super) fn list(
    engine: &Engine,
    caller: &Caller,
    call: &Call,
    headers: &HeaderMap,
) -> Result<Response<Body>, Error> {
    #[derive(Deserialize)]
    struct Paging {
        cursor: Option<String>,
    }
    let (catalog, client) = (engine.catalog(), call.client(headers));
    let listed: Vec<_> = catalog
        .iter()
        .filter(|event_type| caller.is_listed(event_type))
        .collect();
    let first = match call.params::<Paging>()?.cursor {
        Some(cursor) => listed
            .iter()
            .position(|event_type| event_type.name == cursor),
        None => Some(0),
    };
    let rest = &listed[first.ok_or_else(|| {
        Error::InvalidParams("The cursor is not valid; list from the start".into())
    })?..];
    let events = rest
        .iter()
        .take(LIST_PAGE)
        .map(|event_type| event_type.describe(|mode| client.is_offered(mode)));
    let mut result = json!({ "events": events.collect::<Value>() });
    if let Some(next) = rest.get(LIST_PAGE) {
        result["nextCursor"] = next.name.as_str().into();
    }
    Ok(call.reply.result(result))
}

/// Serves `events/subscribe`, `events/unsubscribe`, `events/poll` or `events/stream`. `required` says whether the
/// routing headers, `Mcp-Name` and `Mcp-Param-*`, must be present.
pub(super) async fn call(
    engine: &Arc<Engine>,
    caller: Caller,
    call: &Call,
    headers: &HeaderMap,
    required: bool,
) -> Result<Response<Body>, Error> {
    check_header(headers, NAME_HEADER, &call.params["name"], required)?;
    let params: Params = call.params()?;
    let (reply, name) = (&call.reply, params.name);
    let arguments = params.arguments.unwrap_or_else(|| json!({}));
    let catalog = engine.catalog();
    for routing in catalog
        .get(&name)
        .filter(|event_type| caller.is_listed(event_type))
        .iter()
        .flat_map(|it| &it.routing_headers)
    {
        let value = routing
            .path
            .iter()
            .fold(&arguments, |value, step| &value[step]);
        check_header(headers, routing.header.as_str(), value, required)?;
    }
    let since = params
        .since
        .filter(|_| call.method == "events/poll" && params.cursor.is_none());
    let resume = Resume {
        since: since.as_deref().map(time).transpose()?,
        cursor: params.cursor,
        max_age: params.max_age_ms.map(span),
    };

    match call.method.as_str() {
        "events/subscribe" => {
            let Delivery { url, secret, .. } = webhook(params.delivery)?;
            let ttl = params.ttl_ms.map(|ttl| ttl.map(span));
            subscribe(
                engine,
                caller,
                Subscribe {
                    name,
                    arguments,
                    url,
                    secret,
                    resume,
                    ttl,
                    dialect: reply.dialect,
                },
                reply,
            )
            .await
        }
        "events/unsubscribe" => {
            engine
                .unsubscribe(
                    caller,
                    (&name, &arguments, &webhook(params.delivery)?.url),
                    reply.dialect,
                )
                .await?;
            Ok(reply.result(json!({})))
        }
        "events/poll" => {
            let limit = params
                .max_events
                .unwrap_or(DEFAULT_POLL_EVENTS)
                .clamp(1.0, MAX_POLL_EVENTS) as usize;
            let poll = engine
                .poll(&caller, (&name, &arguments), &resume, limit)
                .await?;
            let events = member(
                "events",
                poll.events
                    .iter()
                    .map(Event::occurrence)
                    .collect::<Vec<_>>(),
            );
            let mut rest = json!({
                "cursor": poll.cursor, "truncated": poll.truncated, "hasMore": poll.has_more, "nextPollMs": NEXT_POLL_MS,
            });
            // The echo tells a client that this server did not ignore `since`.
            if let Some(since) = since {
                rest["since"] = since.into();
            }
            Ok(reply.result(merged(events, rest)))
        }
        _ => {
            let heartbeat = span(
                params
                    .heartbeat_ms
                    .unwrap_or(DEFAULT_HEARTBEAT_MS)
                    .clamp(MIN_HEARTBEAT_MS, MAX_HEARTBEAT_MS),
            );
            let items = engine
                .stream(&caller, (&name, &arguments), &resume, heartbeat)
                .await?;
            let items = stream::unfold(items, async |mut items| Some((items.next().await?, items)));
            let (reply, closing) = (reply.clone(), reply.closing());
            let frames = items.flat_map(move |item| stream::iter(notify(&reply, item, heartbeat)));
            Ok(stream_response(frames.chain(stream::iter([closing]))))
        }
    }
}

async fn subscribe(
    engine: &Arc<Engine>,
    caller: Caller,
    request: Subscribe,
    reply: &Reply,
) -> Result<Response<Body>, Error> {
    let subscribed = engine.subscribe(caller, request).await?;
    let mut result = json!({
        "id": subscribed.id,
        "refreshBefore": subscribed.expires_at.map(WallTime::rfc3339),
        "cursor": subscribed.cursor,
        "truncated": subscribed.truncated,
    });
    if let Some(status) = subscribed.status {
        result["deliveryStatus"] = json!({
            "active": !status.suspended,
            "lastDeliveryAt": status.health.delivered_at.map(WallTime::rfc3339),
            "lastError": status.health.last_error,
        });
        if let Some(since) = status.health.failed_since {
            result["deliveryStatus"]["failedSince"] = since.rfc3339().into();
        }
    }
    Ok(reply.result(result))
}

/// Returns the SSE frame for one item of a stream. A large event's frame comes in several pieces.
fn notify(
    reply: &Reply,
    item: Item,
    heartbeat: Duration,
) -> Box<dyn Iterator<Item = Bytes> + Send> {
    let (kind, params) = match item {
        Item::Event { event, cursor } => return Box::new(EventFrame::new(reply, event, cursor)),
        Item::Active { cursor, truncated } => (
            "active",
            json!({ "cursor": cursor, "truncated": truncated, "heartbeatMs": heartbeat.as_millis() }),
        ),
        Item::Heartbeat { cursor } => ("heartbeat", json!({ "cursor": cursor })),
        Item::Error(error) => ("error", json!({ "error": error.to_json(reply.dialect) })),
        Item::Terminated(error) => (
            "terminated",
            json!({ "error": error.to_json(reply.dialect) }),
        ),
    };
    Box::new(std::iter::once(
        reply.notification(&format!("notifications/events/{kind}"), params),
    ))
}

fn webhook(delivery: Option<Delivery>) -> Result<Delivery, Error> {
    match delivery {
        Some(Delivery {
            mode: Some(mode), ..
        }) if mode != "webhook" => Err(Error::UnsupportedMode(mode)),
        Some(delivery) if !delivery.url.is_empty() => Ok(delivery),
        _ => Err(Error::InvalidParams(
            "Invalid params: delivery.url is missing".into(),
        )),
    }
}

fn time(since: &str) -> Result<WallTime, Error> {
    WallTime::parse(since).ok_or_else(|| {
        Error::InvalidParams("Invalid params: since must be a time in RFC 3339".into())
    })
}

/// Converts milliseconds to a duration. An out-of-range value is clamped, not refused: a negative one becomes zero.
fn span(milliseconds: f64) -> Duration {
    Duration::from_millis(milliseconds as u64)
}
