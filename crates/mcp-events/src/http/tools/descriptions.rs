//! The read tools as `tools/list` shows them to a model.

use serde_json::{Value, json};

use super::{DEFAULT_LIMIT, MAX_LIMIT, NAMES};

pub(super) fn describe(oauth_scopes: Option<Vec<String>>) -> [Value; 3] {
    let event = json!({
        "type": "object",
        "required": ["eventId", "name", "timestamp", "data"],
        "properties": {
            "eventId": text("The event's id."),
            "name": text("The event type."),
            "timestamp": text("When it happened."),
            "data": { "type": "object" },
        },
    });
    let mut event_with_record = event.clone();
    event_with_record["properties"]["record"] =
        json!({ "description": "The full thing that data summarises, if any." });
    let recent_events = json!({
        "name": NAMES[0],
        "title": "Recent events",
        "description": "Lists the latest events, newest first, with their data. Use it to see what woke you, what happened lately, or what a digest left out.",
        "inputSchema": {
            "type": "object",
            "additionalProperties": false,
            "properties": {
                "name": text("Only events of this type, such as comment.created."),
                "arguments": { "type": "object", "description": "The same filters as a subscription to that type takes." },
                "since": text("Only events stored at or after this time, in RFC 3339, such as a digest's from."),
                "until": text("Only events stored at or before this time, in RFC 3339, such as a digest's to."),
                "cursor": text("The nextCursor of an answer, to read on. Repeat the other arguments with it."),
                "limit": { "type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT },
            },
        },
        "outputSchema": {
            "type": "object",
            "required": ["events", "more"],
            "properties": {
                "events": { "type": "array", "items": event },
                "more": { "type": "boolean", "description": "Whether older events went unsearched." },
                "nextCursor": text("With more, the cursor that reads on."),
            },
        },
    });
    let get_event = json!({
        "name": NAMES[1],
        "title": "Get an event",
        "description": "Reads one event by its type and id, with the full record behind it if there is one.",
        "inputSchema": {
            "type": "object",
            "required": ["name", "eventId"],
            "additionalProperties": false,
            "properties": { "name": text("The event type."), "eventId": text("The event's id.") },
        },
        "outputSchema": event_with_record,
    });
    [recent_events, get_event, my_subscriptions()].map(|mut tool| {
        tool["annotations"] =
            json!({ "readOnlyHint": true, "destructiveHint": false, "idempotentHint": true, "openWorldHint": false });
        if let Some(scopes) = &oauth_scopes {
            // Clients whose SDK drops unknown members of a tool read the copy in `_meta`.
            tool["securitySchemes"] = json!([{ "type": "oauth2", "scopes": scopes }]);
            tool["_meta"] = json!({ "securitySchemes": tool["securitySchemes"] });
        }
        tool
    })
}

fn my_subscriptions() -> Value {
    let count =
        |description: &str| json!({ "type": ["integer", "null"], "description": description });
    let optional =
        |description: &str| json!({ "type": ["string", "null"], "description": description });
    let list = |description: &str| json!({ "type": "array", "items": { "type": "object" }, "description": description });
    let subscription = json!({
        "type": "object",
        "required": ["name", "arguments", "state", "seen", "matched", "lastError", "sourceFailing"],
        "properties": {
            "name": text("The event type."),
            "arguments": { "type": "object" },
            "mode": text("webhook, push or poll."),
            "state": text("healthy; failing or suspended, if your callback fails; or paused by the server, with a pauseReason."),
            "seen": count("The events of this type that you could have got since it began. Only the newest are counted. Null if they cannot be now."),
            "matched": count("How many of those fit its arguments."),
            "mostFailed": { "type": "object", "description": "The argument that ruled out the most events, with an example. Check it for a typo." },
            "lastDeliveryAt": optional("When your callback last took an event."),
            "lastError": optional("How your callback has failed since then."),
            "watches": list("For a page, a feed or a time that you asked for: its last check, and why that failed."),
            "sourceFailing": { "type": "boolean", "description": "Whether the server's latest poll of the source failed, or the source's latest webhook was refused. The operator can see why." },
        },
    });
    json!({
        "name": NAMES[2],
        "title": "My subscriptions",
        "description": "Shows your subscriptions, how many events each has matched, and why a subscribe was refused. Use it when subscribing fails, or when asked why nothing has arrived.",
        "inputSchema": {
            "type": "object",
            "additionalProperties": false,
            "properties": { "name": text("Only this event type.") },
        },
        "outputSchema": {
            "type": "object",
            "required": ["subscriptions", "more", "ended", "refusals"],
            "properties": {
                "subscriptions": { "type": "array", "items": subscription },
                "more": { "type": "boolean", "description": "Whether older subscriptions were left out." },
                "ended": list("Those that ended lately without your asking, with the reason."),
                "refusals": list("Your latest requests that were refused, newest first, with the cause."),
            },
        },
    })
}

fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}
