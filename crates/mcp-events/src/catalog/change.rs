//! Decides whether a change to an event type's schemas can break existing subscriptions.

use std::collections::BTreeSet;

use serde_json::Value;

use super::schema::{follow, keywords, kinds, properties, requires};
use super::{CompiledType, items};

/// Describes a breaking change from the `old` payload schema to the `new` one, or returns `None` if there is none.
///
/// As in SEP-3415, a change is breaking if it removes a declared field, changes the field's type, or narrows its
/// `enum`.
pub(crate) fn payload_break<'a>(old: &'a Value, new: &'a Value) -> Option<String> {
    let mut pending = vec![(String::new(), old, new)];
    let mut compared = BTreeSet::new();
    while let Some((place, before, after)) = pending.pop() {
        if !compared.insert((std::ptr::from_ref(before), std::ptr::from_ref(after))) {
            continue;
        }
        let (was, is) = (kinds(old, before), kinds(new, after));
        if !was.is_empty() && was != is {
            return Some(format!(
                "{place} was {}, and is {}",
                either(was),
                either(is)
            ));
        }
        let still_allowed = enumerated(new, after);
        let is_dropped =
            |value: &&Value| !still_allowed.is_empty() && !still_allowed.contains(value);
        if let Some(value) = enumerated(old, before).into_iter().find(is_dropped) {
            return Some(format!("{place} can no longer be {value}"));
        }

        let of_items = (
            keywords(old, before, "items"),
            keywords(new, after, "items"),
        );
        let mut inner = vec![(format!("{place}/*"), of_items)];
        for name in properties(old, before).into_keys() {
            let kept = declarations(new, after, name);
            if kept.is_empty() {
                return Some(format!("{place}/{name} is no longer declared"));
            }
            inner.push((
                format!("{place}/{name}"),
                (declarations(old, before, name), kept),
            ));
        }
        for (place, (was, is)) in inner {
            // Compare only if each side has exactly one schema for this place. When several branches of a union
            // describe the place, there is no telling which old branch goes with which new one.
            if let (&[was], &[is]) = (&was[..], &is[..]) {
                pending.push((place, was, is));
            }
        }
    }
    None
}

/// Describes why arguments that were valid for `old` may be invalid for `new`, or returns `None` if all stay valid.
///
/// The check is conservative: a change that it cannot show to be safe is reported as a break.
pub(crate) fn input_break(old: &CompiledType, new: &CompiledType) -> Option<String> {
    let (was, is) = (&old.input_schema, &new.input_schema);
    let (before, after) = (properties(was, was), properties(is, is));
    if let Some(name) = after
        .keys()
        .find(|it| requires(is, it) && !requires(was, it))
    {
        return Some(format!("the argument {name:?} is now required"));
    }
    for (name, schema) in before {
        match after.get(name) {
            None => return Some(format!("the argument {name:?} is gone")),
            Some(now) if !is_no_stricter(schema, now, &[]) || new.needs_more_of(name, old) => {
                return Some(format!("the argument {name:?} may take fewer values"));
            }
            Some(_) => {}
        }
    }
    let judged = ["properties", "required", "additionalProperties"];
    (!is_no_stricter(was, is, &judged)).then(|| "input_schema has a new condition".into())
}

/// Whether a payload that fits the schema `root` could have `value` at `pointer`, alone or as an item of a list. With
/// `is_exact`, any `enum` there must include `value`. Otherwise only the JSON type has to match.
pub(super) fn could_hold(root: &Value, pointer: &str, value: &Value, is_exact: bool) -> bool {
    let Some(schema) = follow(root, pointer) else {
        return false;
    };
    let fits = |schema| {
        let (kinds, allowed) = (kinds(root, schema), enumerated(root, schema));
        let is_of_kind = |kind: &&str| match *kind {
            "string" => value.is_string(),
            "number" | "integer" => value.is_number(),
            "boolean" => value.is_boolean(),
            "object" => value.is_object(),
            _ => false,
        };
        (kinds.is_empty() || kinds.iter().any(is_of_kind))
            && (!is_exact || allowed.is_empty() || allowed.contains(&value))
    };
    let of_items = keywords(root, schema, "items");
    let is_list = kinds(root, schema).contains("array");
    fits(schema) || is_list && (of_items.is_empty() || of_items.into_iter().any(fits))
}

/// Whether the schema `new` is no stricter than `old`, keyword by keyword. Annotations such as `description` are
/// ignored, and so are the keywords in `judged`, which the caller checks itself.
fn is_no_stricter(old: &Value, new: &Value, judged: &[&str]) -> bool {
    const NOTES: [&str; 7] = [
        "$schema",
        "default",
        "deprecated",
        "description",
        "examples",
        "title",
        "x-mcp-header",
    ];
    let Some(keywords) = new.as_object() else {
        return *new == true || old == new;
    };
    keywords.iter().all(|(keyword, now)| {
        let keyword = keyword.as_str();
        if NOTES.contains(&keyword) || judged.contains(&keyword) {
            return true;
        }
        let Some(was) = old.get(keyword) else {
            return false;
        };
        match keyword {
            "type" | "enum" => items(was).iter().all(|it| items(now).contains(it)),
            "minimum" | "minLength" | "minItems" => now.as_f64() <= was.as_f64(),
            "maximum" | "maxLength" | "maxItems" => now.as_f64() >= was.as_f64(),
            "items" => is_no_stricter(was, now, &[]),
            _ => was == now,
        }
    })
}

fn enumerated<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let sets = keywords(root, schema, "enum");
    sets.into_iter().flat_map(items).collect()
}

fn declarations<'a>(root: &'a Value, schema: &'a Value, name: &str) -> Vec<&'a Value> {
    let sets = keywords(root, schema, "properties");
    sets.into_iter().filter_map(|it| it.get(name)).collect()
}

fn either(kinds: BTreeSet<&str>) -> String {
    if kinds.is_empty() {
        return "of any type".into();
    }
    Vec::from_iter(kinds).join(" or ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Access, EventType};

    fn with(properties: Value) -> Value {
        json!({ "type": "object", "properties": properties })
    }

    fn breaks(old: &Value, new: &Value) -> bool {
        payload_break(old, new).is_some()
    }

    #[test]
    fn only_removing_retyping_and_narrowing_break_a_payload() {
        let old = with(json!({ "a": { "type": "string", "enum": ["x", "y"] } }));
        for (properties, broken) in [
            (
                json!({ "a": { "type": "string", "enum": ["x", "y", "z"], "description": "A" }, "b": {} }),
                false,
            ),
            (json!({ "a": { "type": "string", "enum": ["x"] } }), true),
            (json!({ "a": { "type": "integer" } }), true),
            (json!({ "b": { "type": "string" } }), true),
        ] {
            assert_eq!(
                breaks(&old, &with(properties.clone())),
                broken,
                "{properties}"
            );
        }
    }

    #[test]
    fn another_branch_of_a_union_breaks_nothing() {
        let union = |kinds: &[&str]| {
            let branch =
                |kind: &&str| with(json!({ "tag": { "enum": [kind] }, "value": { "type": kind } }));
            let tags = kinds.iter().map(|kind| json!({ "enum": [kind] }));
            with(
                json!({ "a": { "oneOf": kinds.iter().map(branch).collect::<Value>() }, "b": { "oneOf": tags.collect::<Value>() } }),
            )
        };
        assert!(!breaks(
            &union(&["string"]),
            &union(&["integer", "string", "null"])
        ));
        assert!(breaks(&union(&["integer", "string"]), &union(&["string"])));
    }

    #[test]
    fn a_schema_that_refers_to_itself_is_compared_once_and_the_break_has_its_place() {
        let of = |id: &str| {
            let user = with(json!({ "id": { "type": id }, "boss": { "$ref": "#/$defs/user" } }));
            let mut schema = with(json!({ "user": { "$ref": "#/$defs/user" } }));
            schema["$defs"] = json!({ "user": user });
            schema
        };
        assert_eq!(payload_break(&of("string"), &of("string")), None);
        assert_eq!(
            payload_break(&of("string"), &of("integer")).unwrap(),
            "/user/id was string, and is integer"
        );
    }

    #[test]
    fn arguments_are_safe_only_under_an_input_schema_that_asks_no_more() {
        let event_type = |input: Value| {
            let event_type = EventType::new("t", Access::Authenticated)
                .input_schema(input)
                .payload_schema(with(json!({ "a": {}, "b": {} })));
            CompiledType::compile(event_type).unwrap()
        };
        let old = event_type(with(json!({ "a": { "enum": ["x"], "maxLength": 5 } })));
        for (new, is_safe) in [
            (
                with(json!({ "a": { "enum": ["x", "y"], "description": "A" }, "b": {} })),
                true,
            ),
            (with(json!({ "a": { "enum": ["y"] } })), false),
            (with(json!({ "a": { "maxLength": 4 } })), false),
            (with(json!({ "a": { "pattern": "^y" } })), false),
            (with(json!({ "b": {} })), false),
            (
                json!({ "properties": { "a": {}, "b": {} }, "required": ["b"] }),
                false,
            ),
            (
                json!({ "properties": { "a": {} }, "minProperties": 1 }),
                false,
            ),
        ] {
            assert_eq!(
                input_break(&old, &event_type(new.clone())).is_none(),
                is_safe,
                "{new}"
            );
        }
    }
}
