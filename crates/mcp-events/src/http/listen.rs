//! Serves `subscriptions/listen`, by merging our `list_changed` notifications into the inner service's stream, if any.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::Response;
use serde_json::{Value, json};
use sse_stream::Sse;

use super::Body;
use super::inner::{self, Inner};
use super::reply::stream_response;
use super::request::Call;
use crate::access::Caller;
use crate::catalog::Catalog;
use crate::engine::Engine;
use crate::protocol::Error;

const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
/// How often to send a keep-alive comment. Common proxies close a connection that is silent for 60 seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(super) async fn open(
    engine: Arc<Engine>,
    caller: Caller,
    inner: Inner,
    call: &Call,
) -> Result<Response<Body>, Error> {
    let reply = call.reply.clone();
    let wants_ours = call.params["notifications"]["eventsListChanged"] == true;
    if !reply.stateless {
        return Ok(inner.forward().await);
    }
    let permit = engine.stream_permit(&caller)?;
    let time_left = caller.time_left().unwrap_or(Duration::MAX);
    let mut catalogs = engine.catalog.clone();
    let shown = listed(&catalogs.borrow_and_update(), &caller);

    let response = inner.consult().await;
    let theirs = if inner::is_stream(&response) {
        inner::frames(response.into_body())
            .map(move |frame| acknowledge(frame, wants_ours))
            .left_stream()
    } else if wants_ours || response.status() == http::StatusCode::NOT_FOUND {
        let honoured = if wants_ours {
            json!({ "eventsListChanged": true })
        } else {
            json!({})
        };
        let first = reply.notification(ACKNOWLEDGED, json!({ "notifications": honoured }));
        stream::iter([first])
            .chain(stream::pending())
            .right_stream()
    } else {
        return Ok(response);
    };

    let changed = reply.notification("notifications/events/list_changed", json!({}));
    let authenticator = engine.authenticator.clone();
    let ours = stream::unfold((catalogs, shown), move |(mut catalogs, mut shown)| {
        let (caller, authenticator, changed) =
            (caller.clone(), authenticator.clone(), changed.clone());
        async move {
            while let Ok(waited) = tokio::time::timeout(KEEP_ALIVE, catalogs.changed()).await {
                waited.ok()?;
                // A caller is not told of changes to event types that are hidden from it.
                let now = listed(
                    &catalogs.borrow_and_update(),
                    &authenticator.recheck(&caller)?,
                );
                if wants_ours && std::mem::replace(&mut shown, now) != shown {
                    return Some((changed, (catalogs, shown)));
                }
            }
            Some((Bytes::from_static(b":\n\n"), (catalogs, shown)))
        }
    });
    let ours = ours.take_until(async move {
        let _permit = permit;
        drop(tokio::time::timeout(time_left, engine.stopped()).await);
    });
    Ok(stream_response(interleave(
        theirs,
        ours.chain(stream::iter([reply.closing()])),
    )))
}

fn listed(catalog: &Catalog, caller: &Caller) -> Vec<Value> {
    catalog
        .iter()
        .filter(|event_type| caller.is_listed(event_type))
        .map(|event_type| event_type.describe(|_| true))
        .collect()
}

fn acknowledge(mut frame: Sse, wants_ours: bool) -> Bytes {
    if let Some(mut message) =
        inner::message_in(&frame).filter(|message| wants_ours && message["method"] == ACKNOWLEDGED)
        && let Some(Value::Object(honoured)) = message.pointer_mut("/params/notifications")
    {
        honoured.insert("eventsListChanged".into(), true.into());
        frame.data = Some(message.to_string());
    }
    inner::encode(&frame)
}

/// Merges the two streams until either ends. The first frame always comes from `theirs`, since it is the
/// acknowledgement.
fn interleave(
    theirs: impl Stream<Item = Bytes> + Send + 'static,
    ours: impl Stream<Item = Bytes> + Send + 'static,
) -> impl Stream<Item = Bytes> + Send {
    stream::unfold(
        (theirs.boxed(), ours.boxed(), false),
        async |(mut theirs, mut ours, acknowledged)| {
            let frame = tokio::select! {
                frame = theirs.next() => frame,
                frame = ours.next(), if acknowledged => frame,
            };
            Some((frame?, (theirs, ours, true)))
        },
    )
}
