//! Shows callers only some of the inner service's tools, and none of its resources or prompts.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tower::ServiceExt;

use super::inner::rewrite;
use super::reply::{Reply, to_json};
use super::request::Message;
use super::{Body, InnerService, Standalone};

const MESSAGE_MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const CALL_MEMBERS: [&str; 5] = [
    "name",
    "arguments",
    "_meta",
    "inputResponses",
    "requestState",
];

pub(super) fn wrap(inner: InnerService, tools: Arc<[String]>) -> InnerService {
    InnerService::new(tower::service_fn(move |request| {
        serve(inner.clone(), tools.clone(), request)
    }))
}

/// Forwards an allowed request to the inner service. Any other request goes to [`Standalone`], which answers as a
/// server with no tools would.
async fn serve(
    inner: InnerService,
    tools: Arc<[String]>,
    request: Request<Full<Bytes>>,
) -> Result<Response<Body>, Infallible> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    head.headers.remove(CONTENT_LENGTH);
    if head.method == Method::DELETE {
        let end_of_session = Request::from_parts(head, Full::default());
        return inner.oneshot(end_of_session).await;
    }
    let message = Message::parse(&body).ok();
    let allowed = message
        .filter(|message| head.method == Method::POST && is_allowed(message, &tools))
        .and_then(|message| Some((with_known_members(&message, &body)?, message)));
    let Some((checked, message)) = allowed else {
        let request = Request::from_parts(head, Full::new(body));
        return Standalone.oneshot(request).await;
    };

    let request = Request::from_parts(head, Full::from(checked));
    let response = inner.oneshot(request).await?;
    if !["initialize", "server/discover", "tools/list"].contains(&message.method.as_str()) {
        return Ok(response);
    }
    let reply = Reply {
        id: message.id,
        ..Reply::anonymous()
    };
    let narrow = move |answer| std::future::ready(narrowed(answer, &tools));
    Ok(rewrite(response, &reply, narrow).await)
}

fn is_allowed(message: &Message<'_>, tools: &[String]) -> bool {
    match message.method.as_str() {
        "tools/call" => message.name().is_some_and(|name| tools.contains(&name)),
        // A message with no method is the client's response to a request from the server, such as a tool's question.
        "" | "initialize" | "server/discover" | "ping" | "tools/list" => true,
        method => method.starts_with("notifications/"),
    }
}

/// Returns the message with unknown members removed, both at the top level and in the params of a `tools/call`.
///
/// An unknown member could get past the allowlist. Go's JSON parser, for example, reads `Name` as `name`.
fn with_known_members(message: &Message<'_>, body: &[u8]) -> Option<String> {
    let only = |known: &[&str], object: &[u8]| {
        let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(object).ok()?;
        members.retain(|name, _| known.contains(&name.as_str()));
        Some(members)
    };
    let mut members = only(&MESSAGE_MEMBERS, body)?;
    if message.method == "tools/call" {
        let params = members.get_mut("params")?;
        *params = to_raw_value(&only(&CALL_MEMBERS, params.get().as_bytes())?).ok()?;
    }
    Some(to_json(&members))
}

fn narrowed(mut answer: Value, tools: &[String]) -> Value {
    let Some(Value::Object(result)) = answer.get_mut("result") else {
        return answer;
    };
    if let Some(Value::Array(listed)) = result.get_mut("tools") {
        listed.retain(|tool| tools.iter().any(|name| tool["name"] == *name));
    }
    if let Some(capabilities) = result.get_mut("capabilities") {
        *capabilities = json!({ "tools": {} });
    }
    if tools.is_empty() {
        result.shift_remove("instructions");
    }
    answer
}
