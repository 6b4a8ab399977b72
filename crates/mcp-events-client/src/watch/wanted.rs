//! What the user asks to watch: a name or a pattern, and its arguments with every digit kept.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::ids::hex;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::parse_object;

type Object = BTreeMap<String, Box<RawValue>>;

/// An event type's name, or a pattern with `*`, and the arguments for each type that it matches.
pub struct Wanted {
    pub(super) pattern: String,
    pub(super) arguments: Arguments,
}

/// The arguments of a subscription.
#[derive(Clone, Debug)]
pub struct Arguments {
    pub(super) value: Value,
    /// The same as text, with sorted keys. Unlike `value`, it keeps an integer of over 64 bits.
    pub(super) exact: Box<RawValue>,
    /// A hash of `exact`. It is stored in place of the arguments, which may hold a secret such as a private feed's URL.
    pub(super) fingerprint: String,
}

impl Wanted {
    /// Parses `NAME` or `NAME=JSON`. A type's own arguments are added to the shared ones, and replace any of the same
    /// name.
    pub fn parse(word: &str, shared: &Arguments) -> Result<Self> {
        let (pattern, own) = word.split_once('=').unwrap_or((word, "{}"));
        if pattern.trim_start().starts_with('{') {
            return Err(Failure::usage(
                "join arguments to their event type, as in 'NAME={...}'",
            ));
        }
        let arguments = Arguments::parse(own)
            .and_then(|own| Arguments::merge([shared.exact.get(), own.exact.get()]))
            .map_err(|cause| Failure::usage(format!("after {pattern}=, {cause}")))?;
        Ok(Self {
            pattern: pattern.into(),
            arguments,
        })
    }
}

impl Arguments {
    pub fn parse(text: &str) -> std::result::Result<Self, String> {
        // This also bounds the depth to which `canonical` recurses.
        parse_object(text)?;
        Self::merge([text])
    }

    fn merge<const N: usize>(objects: [&str; N]) -> std::result::Result<Self, String> {
        let merge = || -> serde_json::Result<Self> {
            let mut members = Object::new();
            for object in objects {
                members.extend(serde_json::from_str::<Object>(object)?);
            }
            let exact = canonical(&to_raw_value(&members)?)?;
            Ok(Self {
                value: exact.get().parse()?,
                fingerprint: fingerprint(exact.get()),
                exact,
            })
        };
        merge().map_err(|error| error.to_string())
    }
}

/// Returns the JSON with sorted keys, no white space, and one spelling of each string. Numbers stay as they are written.
fn canonical(json: &RawValue) -> serde_json::Result<Box<RawValue>> {
    let text = json.get();
    match text.as_bytes().first() {
        Some(b'{') => {
            let mut members: Object = serde_json::from_str(text)?;
            for member in members.values_mut() {
                *member = canonical(member)?;
            }
            to_raw_value(&members)
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            to_raw_value(
                &items
                    .into_iter()
                    .map(canonical)
                    .collect::<serde_json::Result<Vec<_>>>()?,
            )
        }
        Some(b'"') => to_raw_value(&serde_json::from_str::<String>(text)?),
        _ => Ok(json.to_owned()),
    }
}

/// Returns the first 128 bits of a text's SHA-256, in hex. State files and their names hold it, so it must never change.
pub(super) fn fingerprint(text: &str) -> String {
    hex(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_arguments_join_the_shared_ones_in_one_spelling_with_every_digit() {
        let shared = Arguments::parse(r#"{"z": 1, "kept": "\u0061"}"#).unwrap();
        let word = r#"a.*={ "z": [ {"b": 123456789012345678901234567891, "a": "x=y"} ] }"#;
        let wanted = Wanted::parse(word, &shared).unwrap();
        assert_eq!(wanted.pattern, "a.*");
        assert_eq!(
            wanted.arguments.exact.get(),
            r#"{"kept":"a","z":[{"a":"x=y","b":123456789012345678901234567891}]}"#
        );
    }
}
