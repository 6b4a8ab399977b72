//! Canonical JSON, and comparison of JSON values however they are written: `1.0` equals `1`, and key order is ignored.
//!
//! RFC 8785 is not used because it turns every number into a double, which would merge the
//! subscriptions to two neighbouring 64-bit ids.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// Above this, a double no longer tells neighbouring integers apart.
const EXACT: f64 = (1u64 << 53) as f64;

/// Returns the canonical text of a value: keys sorted, whole numbers without a fraction, no spaces.
///
/// Subscription ids are derived from this text, so the format must never change.
pub(crate) fn canonical(value: &Value) -> String {
    normalized(value).to_string()
}

pub(crate) fn same(a: &Value, b: &Value) -> bool {
    a == b || (!a.is_string() && normalized(a) == normalized(b))
}

/// Compares two numbers exactly, even where a double could not tell them apart.
pub(crate) fn compare(a: &Number, b: &Number) -> Ordering {
    let double = |number: &Number| number.as_f64().unwrap_or_default();
    // Rounding to a double never reverses an order. If two numbers round to the same double, then either they are equal
    // or both are whole, so comparing them as integers settles it.
    let whole = |number: &Number| number.as_i128().unwrap_or(double(number) as i128);
    match double(a).partial_cmp(&double(b)) {
        Some(Ordering::Equal) | None => whole(a).cmp(&whole(b)),
        Some(order) => order,
    }
}

/// Whether no number in the value can have been rounded to a neighbouring integer. False for a double of 2^53 or more.
pub(crate) fn is_exact(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            !number.is_f64() || number.as_f64().is_some_and(|float| float.abs() < EXACT)
        }
        Value::Array(items) => items.iter().all(is_exact),
        Value::Object(members) => members.values().all(is_exact),
        _ => true,
    }
}

pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Like [`Value::pointer`], but faster for the usual top-level field. `Value::pointer` allocates for each segment.
pub(crate) fn at<'a>(value: &'a Value, pointer: &str) -> Option<&'a Value> {
    match (value, pointer.strip_prefix('/')) {
        (Value::Object(members), Some(key))
            if !key.bytes().any(|byte| byte == b'/' || byte == b'~') =>
        {
            members.get(key)
        }
        _ => value.pointer(pointer),
    }
}

/// Parses JSON text that this server wrote. Invalid text gives null.
pub(crate) fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

/// Parses one member out of an object's JSON text. The other members are only skipped, so they may hold what a
/// [`Value`] cannot: half a surrogate pair, a number out of range, or very deep nesting.
pub(crate) fn member(object: &str, name: &str) -> Option<Value> {
    let members: HashMap<MemberName, &RawValue> = serde_json::from_str(object).ok()?;
    let member = members.get(&MemberName(name.into()))?;
    serde_json::from_str(member.get()).ok()
}

/// The name of an object's member. It is read as bytes, because a name can also contain half a surrogate pair.
#[derive(PartialEq, Eq, Hash)]
struct MemberName(Vec<u8>);

impl<'de> Deserialize<'de> for MemberName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(MemberNameVisitor)
    }
}

struct MemberNameVisitor;

impl Visitor<'_> for MemberNameVisitor {
    type Value = MemberName;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a member")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<MemberName, E> {
        Ok(MemberName(bytes.into()))
    }
}

/// Returns the name that serde gives an enum variant with no fields.
pub(crate) fn word(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

fn normalized(value: &Value) -> Value {
    match value {
        Value::Number(number) => Value::Number(whole(number).unwrap_or_else(|| number.clone())),
        Value::Array(items) => items.iter().map(normalized).collect(),
        Value::Object(members) => {
            let mut members: serde_json::Map<_, _> = members
                .iter()
                .map(|(k, v)| (k.clone(), normalized(v)))
                .collect();
            members.sort_keys();
            Value::Object(members)
        }
        other => other.clone(),
    }
}

fn whole(number: &Number) -> Option<Number> {
    let float = number
        .as_f64()
        .filter(|float| float.fract() == 0.0 && float.abs() < EXACT)?;
    Some((float as i64).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_ordered_exactly() {
        let ascending = [
            "-1e300",
            "-9223372036854775808",
            "-9223372036854775807",
            "-0.5",
            "0",
            "0.5",
            "9007199254740992.0",
            "9007199254740993",
            "18446744073709551614",
            "18446744073709551615",
            "18446744073709551616",
        ];
        let numbers = ascending.map(|text| text.parse::<Number>().unwrap());
        for (a, first) in numbers.iter().enumerate() {
            for (b, second) in numbers.iter().enumerate() {
                assert_eq!(compare(first, second), a.cmp(&b), "{first} {second}");
            }
        }
    }

    fn parse(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn spellings_of_one_value_have_one_text() {
        let spelled = parse(r#"{ "b": [1.0, -0.0, 1e2, 0.50], "a": {"y": "\u00e9", "x": null} }"#);
        let text = r#"{"a":{"x":null,"y":"é"},"b":[1,0,100,0.5]}"#;
        assert_eq!(canonical(&spelled), text);
        assert!(same(&spelled, &parse(text)));
    }

    #[test]
    fn large_integers_stay_apart_or_are_known_to_be_rounded() {
        assert!(!same(
            &parse("9007199254740992"),
            &parse("9007199254740993")
        ));
        assert!(is_exact(&parse("[18446744073709551615]")));
        assert!(!is_exact(&parse("[18446744073709551617]")));
    }
}
