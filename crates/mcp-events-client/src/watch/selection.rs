//! Resolves the user's names and patterns to the event types that a server lists.

use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::glob;
use mcp_events_util::terminal::plain;
use serde_json::Value;

use super::{Arguments, Wanted};
use crate::Mode;

/// One event type to follow, with one set of arguments.
pub(super) struct Subscription {
    pub(super) name: String,
    pub(super) arguments: Arguments,
    pub(super) mode: Mode,
}

/// Returns the subscriptions that `wanted` stands for, each with the first of `modes` that its event type offers.
///
/// A pattern skips, with a warning, the types that offer none of `modes` or do not fit its arguments. A name or pattern
/// that is left with no event type is an error. `why_these_modes` is for those messages, and names the flag at fault.
pub(super) fn choose(
    listed: &[Value],
    wanted: &[Wanted],
    (modes, why_these_modes): (&[Mode], &str),
) -> Result<Vec<Subscription>> {
    let names = Vec::from_iter(listed.iter().filter_map(|it| it["name"].as_str()));
    let mut chosen = Vec::<Subscription>::new();
    for Wanted { pattern, arguments } in wanted {
        let is_pattern = pattern.contains('*');
        // A digest repeats the events of another type, so only a pattern that asks for digests gets them.
        let is_digest = |name: &str| {
            name.strip_suffix(".digest")
                .is_some_and(|it| names.contains(&it))
        };
        let (mut is_found, mut passed_over) = (false, Vec::new());
        for event_type in listed {
            let name = event_type["name"].as_str().unwrap_or_default();
            if !glob::matches(pattern, name) || (is_digest(name) && !pattern.ends_with("digest")) {
                continue;
            }
            let Some(&mode) = modes.iter().find(|mode| mode.is_offered_by(event_type)) else {
                let advice =
                    instead_of_digest(name).map_or(String::new(), |it| format!(". Or {it}"));
                passed_over.push(format!(
                    "{name} is delivered only by {}; {why_these_modes}{advice}",
                    event_type["delivery"]
                ));
                continue;
            };
            if let Some(misfit) =
                misfit(&event_type["inputSchema"], &arguments.value).filter(|_| is_pattern)
            {
                passed_over.push(format!("{name} {misfit}"));
                continue;
            }
            is_found = true;
            let is_same = |it: &Subscription| {
                it.name == name && it.arguments.fingerprint == arguments.fingerprint
            };
            if !chosen.iter().any(is_same) {
                chosen.push(Subscription {
                    name: name.into(),
                    arguments: arguments.clone(),
                    mode,
                });
            }
        }
        match (is_found, passed_over.is_empty()) {
            (true, _) => passed_over
                .iter()
                .for_each(|cause| tracing::warn!("not watched: {}", plain(cause))),
            (false, false) => return Err(Failure::failed(passed_over.join("; "))),
            (false, true) => {
                return Err(Failure::failed(format!(
                    "the server lists no event type {pattern:?} for this token; it lists {}. A new type needs a restart of the server, and a type with tenants needs a token that has one",
                    Value::from(names)
                )));
            }
        }
    }
    Ok(chosen)
}

/// Returns what to do in place of watching a digest, or `None` if this is not the name of a digest.
pub(super) fn instead_of_digest(name: &str) -> Option<String> {
    let base = name.strip_suffix(".digest")?;
    Some(format!(
        "watch {base} with --wait, which gathers a burst as a digest does"
    ))
}

/// Returns why `arguments` do not fit an input schema: one is not declared, or a required one is missing.
///
/// An undeclared argument is not simply dropped, because that would let through events that the user meant to filter
/// out.
fn misfit(schema: &Value, arguments: &Value) -> Option<String> {
    let count = arguments.as_object().map_or(0, |it| it.len() as u64);
    if schema["minProperties"].as_u64() > Some(count) {
        return Some("needs arguments".into());
    }
    let mut given = arguments
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name);
    if let Some(name) = given.find(|name| schema["properties"].get(name).is_none()) {
        return Some(format!("has no argument {name:?}"));
    }
    let mut required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let name = required.find(|name| arguments.get(name).is_none())?;
    Some(format!("needs the argument {name:?}"))
}
