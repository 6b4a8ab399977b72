//! The read tools, which are listed beside the inner service's tools. If the inner service has a tool of the same name
//! (a clash), the inner service's tool wins.

mod descriptions;

use std::sync::Arc;

use http::Response;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::descriptions::describe;
use super::inner::{Inner, rewrite};
use super::reply::{Reply, member, merged, to_json};
use super::request::{self, Call, NAME_HEADER, check_header};
use super::{Body, Endpoint, standalone};
use crate::access::Caller;
use crate::engine::{Engine, Recent};
use crate::protocol::{Error, Event};
use crate::time::WallTime;

pub(super) const NAMES: [&str; 3] = ["recent_events", "get_event", "my_subscriptions"];
const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 100;
/// The most pages of the inner service's tools that are read in search of a clash.
const MAX_PAGES: usize = 100;
/// How long the search for a clash may take. After that, the last known clashes are used.
const SEARCH_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
const METHOD_NOT_FOUND: i32 = -32601;

/// The read tools' names that the inner service was last seen to use. This is the fallback when it cannot be asked.
#[derive(Debug, Default)]
pub(super) struct Clashes(Mutex<Vec<&'static str>>);

impl Clashes {
    /// Returns the read tools' names that the inner service also uses. The inner service is asked each time, since its
    /// tools can differ by caller and change at any moment.
    async fn find(&self, inner: &Inner, call: &Call) -> Vec<&'static str> {
        let search = async {
            let (mut taken, mut params) = (Vec::new(), json!({}));
            for _ in 0..MAX_PAGES {
                let answer = inner.clone().ask(call, "tools/list", params).await?;
                if answer["error"]["code"] == METHOD_NOT_FOUND {
                    break;
                }
                taken.extend(taken_in(answer.get("result")?));
                let Some(cursor) = answer["result"]["nextCursor"].as_str() else {
                    break;
                };
                params = json!({ "cursor": cursor });
            }
            Some(taken)
        };
        if let Ok(Some(taken)) = tokio::time::timeout(SEARCH_TIMEOUT, search).await {
            *self.0.lock() = taken;
        }
        self.0.lock().clone()
    }
}

fn taken_in(page: &Value) -> Vec<&'static str> {
    NAMES
        .into_iter()
        .filter(|&name| {
            page["tools"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|tool| tool["name"] == name)
        })
        .collect()
}

/// Serves `tools/list`. The read tools are appended to the last page, so the inner service's cursors need no change.
pub(super) async fn list(endpoint: Arc<Endpoint>, inner: Inner, call: Call) -> Response<Body> {
    let (response, reply) = (inner.clone().consult().await, call.reply.clone());
    let add_tools = move |mut answer: Value| async move {
        if answer["error"]["code"] == METHOD_NOT_FOUND {
            answer = json!(call.reply.message(standalone::no_tools(&call.reply)));
        }
        if !answer["result"]["tools"].is_array() || answer["result"]["nextCursor"].is_string() {
            return answer;
        }
        let is_only_page = call.params["cursor"].is_null();
        let taken = if is_only_page {
            taken_in(&answer["result"])
        } else {
            endpoint.clashes.find(&inner, &call).await
        };
        if let Value::Array(tools) = &mut answer["result"]["tools"] {
            let ours = describe(endpoint.layer.scopes());
            tools.extend(
                ours.into_iter()
                    .filter(|tool| !taken.iter().any(|&name| tool["name"] == name)),
            );
        }
        *endpoint.clashes.0.lock() = taken;
        answer
    };
    rewrite(response, &reply, add_tools).await
}

pub(super) async fn call(
    endpoint: &Endpoint,
    caller: &Caller,
    inner: Inner,
    call: &Call,
) -> Result<Response<Body>, Error> {
    let name = &call.params["name"];
    if endpoint
        .clashes
        .find(&inner, call)
        .await
        .iter()
        .any(|&taken| name == taken)
    {
        return Ok(inner.forward().await);
    }
    check_header(
        inner.request.headers(),
        NAME_HEADER,
        name,
        call.reply.stateless,
    )?;
    let (engine, reply) = (&endpoint.layer.events.engine(), &call.reply);
    let arguments = Some(&call.params["arguments"])
        .filter(|given| !given.is_null())
        .cloned()
        .unwrap_or_else(|| json!({}));
    let answer = match name.as_str() {
        Some("get_event") => get_event(engine, caller, &arguments, reply).await,
        Some("my_subscriptions") => my_subscriptions(engine, caller, &arguments, reply).await,
        _ => recent_events(engine, caller, &arguments, reply).await,
    };
    // Return errors as tool results, except for an outage. A model can correct its call if it sees the error, and it
    // sees only results.
    answer.or_else(|error| match error {
        Error::Unavailable(_) => Err(error),
        _ => Ok(failure(reply, &error.to_string())),
    })
}

async fn recent_events(
    engine: &Engine,
    caller: &Caller,
    arguments: &Value,
    reply: &Reply,
) -> Result<Response<Body>, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        name: Option<String>,
        arguments: Option<Value>,
        since: Option<String>,
        until: Option<String>,
        cursor: Option<String>,
        limit: Option<usize>,
    }
    let given: Arguments = request::parse(arguments)?;
    let unless_blank = |text: Option<String>| text.filter(|text| !text.is_empty());
    let wanted = Recent {
        name: unless_blank(given.name),
        // Treat `{}` as no filter, which is what models mean by it. Validated as a subscription's arguments, `{}` could
        // be refused for lacking a required argument.
        arguments: given.arguments.filter(|arguments| *arguments != json!({})),
        since: time("since", unless_blank(given.since))?,
        until: time("until", unless_blank(given.until))?,
        cursor: unless_blank(given.cursor),
        limit: given.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT),
    };
    if wanted.until.is_some() && wanted.since > wanted.until {
        return Err(Error::InvalidParams("since is after until".into()));
    }
    let (events, cursor) = engine.recent(caller, &wanted).await?;
    let events = member(
        "events",
        events.iter().map(Event::occurrence).collect::<Vec<_>>(),
    );
    let mut rest = json!({ "more": cursor.is_some() });
    if let Some(cursor) = cursor {
        rest["nextCursor"] = cursor.into();
    }
    Ok(success(reply, merged(events, rest)))
}

fn time(argument: &str, text: Option<String>) -> Result<Option<WallTime>, Error> {
    let Some(text) = text else {
        return Ok(None);
    };
    match WallTime::parse(&text) {
        Some(time) => Ok(Some(time)),
        None => Err(Error::InvalidParams(format!(
            "{argument} must be a date and a time with a zone, such as 2026-10-01T12:05:00Z"
        ))),
    }
}

async fn get_event(
    engine: &Engine,
    caller: &Caller,
    arguments: &Value,
    reply: &Reply,
) -> Result<Response<Body>, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Arguments {
        name: String,
        event_id: String,
    }
    let Arguments { name, event_id } = request::parse(arguments)?;
    let Some((event, record)) = engine.get(caller, &name, &event_id).await? else {
        return Ok(failure(
            reply,
            "There is no such event. It may be older than the server keeps.",
        ));
    };
    let record: Option<&RawValue> = record
        .as_deref()
        .and_then(|record| serde_json::from_str(record).ok());
    Ok(success(
        reply,
        merged(
            event.occurrence(),
            record.map(|record| member("record", record)),
        ),
    ))
}

async fn my_subscriptions(
    engine: &Engine,
    caller: &Caller,
    arguments: &Value,
    reply: &Reply,
) -> Result<Response<Body>, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        name: Option<String>,
    }
    let Arguments { name } = request::parse(arguments)?;
    let name = name.as_deref().filter(|name| !name.is_empty());
    Ok(success(reply, engine.my_subscriptions(caller, name).await?))
}

fn success(reply: &Reply, output: impl Serialize) -> Response<Body> {
    let text =
        json!({ "content": [{ "type": "text", "text": to_json(&output) }], "isError": false });
    reply.result(merged(text, member("structuredContent", output)))
}

fn failure(reply: &Reply, text: &str) -> Response<Body> {
    reply.result(json!({ "content": [{ "type": "text", "text": text }], "isError": true }))
}
