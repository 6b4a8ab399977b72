//! Checks of what the server declares: its events capability and its event types.

use serde_json::Value;

use super::{Check, Run, WEBHOOK};
use crate::check::{Evidence, Verdict};
use crate::{EXTENSION, Mode, VERSION};

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "discovery",
        expected: "The dialect's capability. A server that answers server/discover must list 2026-07-28 in supportedVersions",
        remedy: r#"Declare capabilities.events = {} for ChatGPT, and capabilities.extensions["io.modelcontextprotocol/events"] for SEP-3415; some SDKs drop keys that they do not know"#,
        mode: None,
        run: |run| Box::pin(async { discovery(run) }),
        ..WEBHOOK
    },
    Check {
        name: "catalog",
        expected: "Each event type has a name, a description, delivery modes and two JSON Schemas",
        remedy: "Complete the entry in events/list; ChatGPT can use only event types that offer webhook",
        mode: None,
        run: |run| Box::pin(async { catalog(run) }),
        ..WEBHOOK
    },
];

fn discovery(run: &Run) -> Verdict {
    let (greeting, result) = (&run.greeting, &run.greeting.answer["result"]);
    let capabilities = &result["capabilities"];
    let (capability, path) = match run.is_sep() {
        true => (
            &capabilities["extensions"][EXTENSION],
            format!("capabilities.extensions[{EXTENSION:?}]"),
        ),
        false => (&capabilities["events"], "capabilities.events".into()),
    };
    greeting.require(capability.is_object(), format!("{path} is missing"))?;
    if greeting.request["method"] == "initialize" {
        greeting.require(
            !run.is_sep(),
            format!("server/discover was refused, and the extension needs {VERSION}"),
        )?;
        return Ok(format!("{path} is declared, by initialize only"));
    }
    let is_supported = result["supportedVersions"]
        .as_array()
        .is_some_and(|all| all.iter().any(|it| it == VERSION));
    greeting.require(is_supported, format!("supportedVersions lacks {VERSION}"))?;
    Ok(format!("{path} is declared, for {VERSION}"))
}

fn catalog(run: &Run) -> Verdict {
    let (listing, listed) = (&run.listing, &run.client.event_types);
    listing.require(
        listing.answer["result"].get("nextCursor").is_none(),
        "nextCursor is there, but is no string",
    )?;
    let modes: &[Mode] = if run.is_sep() {
        &[Mode::Webhook, Mode::Push, Mode::Poll]
    } else {
        &[Mode::Webhook]
    };
    for event_type in listed {
        let name = &event_type["name"];
        for key in ["name", "description"] {
            listing.require(event_type[key].is_string(), format!("{name} has no {key}"))?;
        }
        let is_usable = modes.iter().any(|mode| mode.is_offered_by(event_type));
        listing.require(
            is_usable,
            format!("{name} offers no delivery mode that this client can use"),
        )?;
        for key in ["inputSchema", "payloadSchema"] {
            listing.require(
                is_schema(&event_type[key]),
                format!("the {key} of {name} is missing, or is not a usable JSON Schema"),
            )?;
        }
    }
    Ok(format!(
        "event types listed and well formed: {}",
        listed.len()
    ))
}

fn is_schema(schema: &Value) -> bool {
    schema.is_object() && jsonschema::validator_for(schema).is_ok()
}
