//! Explains why a value does not fit a schema, so that a person or a model can correct the value.

use std::collections::BTreeMap;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::Value;

/// The most allowed values that a message lists.
const MAX_VALUES: usize = 100;
/// The most alternatives that a message offers, when a value fits no branch of a union.
const MAX_ALTERNATIVES: usize = 5;

/// What is wrong at one place in the value.
#[derive(Default)]
struct Faults {
    allowed: Vec<Value>,
    others: Vec<String>,
}

/// Describes a validation error. The message leaves out the offending value, which can be large or private.
///
/// For a union, only the faults that lie deepest in the value are reported. The branches that matched furthest are most
/// likely the ones that the sender meant.
pub(super) fn describe(error: &ValidationError<'_>) -> String {
    let mut by_place = BTreeMap::new();
    gather(error, &mut by_place);
    let depth = |place: &str| place.matches('/').count();
    let deepest = by_place.keys().map(|place| depth(place)).max().unwrap_or(0);
    let mut alternatives = Vec::new();
    for (place, faults) in by_place.iter().filter(|(place, _)| depth(place) == deepest) {
        let at = if place.is_empty() {
            String::new()
        } else {
            format!("at {place}, ")
        };
        if faults.allowed.is_empty() {
            alternatives.extend(faults.others.iter().map(|fault| format!("{at}{fault}")));
        } else {
            alternatives.push(format!(
                "{at}the value must be one of {}",
                list(&faults.allowed)
            ));
        }
    }
    alternatives.truncate(MAX_ALTERNATIVES);
    alternatives.join("; or ")
}

fn gather(error: &ValidationError<'_>, by_place: &mut BTreeMap<String, Faults>) {
    if let Kind::AnyOf { context } | Kind::OneOfNotValid { context } = error.kind()
        && context.iter().any(|branch| !branch.is_empty())
    {
        return context
            .iter()
            .flatten()
            .for_each(|error| gather(error, by_place));
    }
    let faults = by_place
        .entry(error.instance_path().as_str().to_owned())
        .or_default();
    match error.kind() {
        Kind::Enum { options } => {
            for value in options.as_array().into_iter().flatten() {
                add_once(&mut faults.allowed, value.clone());
            }
        }
        Kind::Constant { expected_value } => {
            add_once(&mut faults.allowed, Value::clone(expected_value))
        }
        _ => add_once(&mut faults.others, error.masked().to_string()),
    }
}

fn add_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn list(values: &[Value]) -> String {
    let shown: Vec<String> = values
        .iter()
        .take(MAX_VALUES)
        .map(Value::to_string)
        .collect();
    match values.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_allowed_value_is_listed_however_the_set_is_written() {
        let levels = json!({ "type": "string", "enum": ["low", "normal", "high", "urgent"] });
        let constants = ["low", "normal", "high", "urgent"].map(|it| json!({ "const": it }));
        let union =
            json!({ "anyOf": [levels, { "type": "array", "items": levels }, { "type": "null" }] });
        for (schema, given, place) in [
            (&levels, json!("High"), "/p"),
            (&json!({ "oneOf": constants }), json!("High"), "/p"),
            (&union, json!("High"), "/p"),
            (&union, json!(["low", "High"]), "/p/1"),
        ] {
            let validator =
                jsonschema::validator_for(&json!({ "properties": { "p": schema } })).unwrap();
            assert_eq!(
                describe(&validator.validate(&json!({ "p": given })).unwrap_err()),
                format!(
                    r#"at {place}, the value must be one of "low", "normal", "high", "urgent""#
                )
            );
        }
    }
}
