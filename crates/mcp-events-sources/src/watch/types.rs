//! The on-demand event types, as a model is shown them. A feed's entries are in `catalogs/feed.toml`.

use mcp_events::{Access, EventType};
use serde_json::{Value, json};

use crate::Provider;
use crate::mapping::FROM_OUTSIDE;

pub(super) const PAGE_CHANGED: &str = "page.changed";
pub(crate) const FEED_ENTRY: &str = "feed.entry";
pub(super) const DUE: &str = "due";
/// The most feeds in one subscription.
const MAX_FEEDS: usize = 20;

/// Returns the provider's event types that come from no mapping, each with its name within the source.
pub(crate) fn own_types(
    source: &str,
    provider: Provider,
    access: &Access,
    has_digest: bool,
) -> Vec<(&'static str, EventType)> {
    let new = |name: &str| EventType::new(format!("{source}.{name}"), access.clone());
    match provider {
        Provider::Web => vec![(
            PAGE_CHANGED,
            page_changed(new(PAGE_CHANGED)).digest(has_digest),
        )],
        Provider::Clock => vec![(DUE, due(new(DUE)))],
        _ => Vec::new(),
    }
}

/// Returns the schema of the arguments that pages and feeds have in common.
pub(crate) fn web_arguments(takes_list: bool) -> Value {
    let url = match takes_list {
        true => json!({
            "type": ["string", "array"], "items": { "type": "string" }, "maxItems": MAX_FEEDS,
            "description": "The address of an RSS, Atom or JSON feed, or several.",
        }),
        false => text("The page's address."),
    };
    let every = json!({
        "type": "integer", "minimum": 0, "maximum": 86_400,
        "description": "How often to look. Choose the longest that will do.",
    });
    json!({ "required": ["url"], "properties": { "url": url, "every_seconds": every } })
}

fn page_changed(event_type: EventType) -> EventType {
    let mut arguments = web_arguments(false);
    let limit = |side: &str| json!({ "type": "number", "description": format!("Wake only when the text's one number goes {side} this.") });
    for (name, schema) in [
        (
            "selector",
            text(
                "A CSS selector for the part to watch, such as #price. Without one, any change on the page counts.",
            ),
        ),
        (
            "contains",
            text("Wake only when the text comes to have this, in any case."),
        ),
        ("below", limit("below")),
        ("above", limit("above")),
    ] {
        arguments["properties"][name] = schema;
    }
    let nullable = json!({ "type": ["string", "null"] });
    let payload = json!({
        "type": "object",
        "required": ["url"],
        "properties": {
            "url": { "type": "string" },
            "text": nullable,
            "previous": nullable,
            "diff": { "type": ["string", "null"], "description": "The lines that went (-) and came (+)." },
            "number": { "type": "number" },
            "truncated": { "type": "boolean" },
        },
    });
    let description = format!(
        "The text of a public web page changed. No JavaScript is run. With contains, below or above, it wakes once \
         when they all become true, or at once if they are. {FROM_OUTSIDE}"
    );
    event_type
        .description(description)
        .payload_schema(payload)
        .on_demand(arguments)
}

fn due(event_type: EventType) -> EventType {
    let arguments = json!({
        "minProperties": 1,
        "properties": {
            "cron": text("To repeat: minute, hour, day, month and weekday, as in 0 8 * * 1-5."),
            "time_zone": text("The user's IANA zone, such as Europe/Paris."),
            "at": text("For one time: RFC 3339 with an offset, such as 2030-01-31T08:00:00+01:00."),
            "note": { "type": "string", "maxLength": 2000, "description": "What to do then. The event repeats it." },
        },
    });
    let payload = json!({
        "type": "object",
        "required": ["due_at", "late"],
        "properties": {
            "due_at": { "type": "string" },
            "late": { "type": "boolean", "description": "If true, this also stands for any later times that were missed." },
            "note": { "type": ["string", "null"] },
        },
    });
    let description = "A time has come. Use it for a reminder or a schedule. Give either cron and time_zone, or at.";
    event_type
        .description(description)
        .payload_schema(payload)
        .on_demand(arguments)
}

fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}
