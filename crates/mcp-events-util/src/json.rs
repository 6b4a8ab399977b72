//! Helpers for JSON that is passed on to another party. Values are kept as text, so a number keeps its exact digits.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// An object's members, in their order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members(IndexMap<String, Box<RawValue>>);

impl Members {
    /// Parses a JSON object. Returns `None` if the text is anything else.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(AsRef::as_ref)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Returns a member as a `T`, or `None` if the member is absent or of another type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let json = self.raw(name)?.get();
        check_density(json).ok()?;
        serde_json::from_str(json).ok()
    }

    /// Returns a member that should be an object. If it is absent or of another type, returns an empty object.
    pub fn object(&self, name: &str) -> Self {
        self.get(name).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        let value = to_raw_value(value).expect("our values have only string keys");
        self.0.insert(name.into(), value);
    }

    pub fn remove(&mut self, name: &str) -> Option<Box<RawValue>> {
        self.0.shift_remove(name)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_kept(name));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the object as JSON on one line.
    pub fn line(&self) -> String {
        one_line(&serde_json::to_string(self).expect("it has only string keys"))
    }
}

/// JSON that would take far more memory than its text, if it were parsed.
#[derive(Debug, thiserror::Error)]
#[error("it has too many values for its size")]
pub struct TooDense;

/// Fails if this JSON would take more than 32 MiB plus eight times its length as a [`Value`]. What providers send takes
/// about five times, and `[{"a":1},…]` takes over sixty.
pub fn check_density(json: &str) -> Result<(), TooDense> {
    /// The first allocation of an array or an object, and the room for each further value, in bytes.
    const COLLECTION: usize = 384;
    const VALUE: usize = 160;
    let limit = (32 << 20) + 8 * json.len();
    if json.len() * COLLECTION <= limit {
        return Ok(());
    }
    let (mut bytes, mut memory, mut is_in_string) = (json.bytes(), 0, false);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => memory += COLLECTION,
            (b',', false) => memory += VALUE,
            _ => {}
        }
    }
    if memory > limit {
        Err(TooDense)
    } else {
        Ok(())
    }
}

/// Parses JSON, replacing each lone surrogate with U+FFFD. JavaScript leaves a lone surrogate when it cuts an emoji.
pub fn parse(json: &str) -> serde_json::Result<Value> {
    check_density(json).map_err(serde::de::Error::custom)?;
    json.parse()
        .or_else(|_| without_lone_surrogates(json).parse())
}

fn without_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut repaired, mut rest) = (String::new(), json);
    while let Some(at) = rest.find('\\') {
        repaired += &rest[..at];
        rest = &rest[at..];
        let (length, is_lone) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, false),
            (Some(0xd800..=0xdfff), _) => (6, true),
            _ if rest.starts_with("\\\\") => (2, false),
            _ => (1, false),
        };
        repaired += if is_lone { "\\ufffd" } else { &rest[..length] };
        rest = &rest[length..];
    }
    repaired + rest
}

/// Puts JSON on one line. In valid JSON a raw line break or tab can only be white space, so no value changes.
pub fn one_line(json: &str) -> String {
    json.replace(['\n', '\r', '\t'], " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_values_count_as_dense_and_not_text_that_looks_like_them() {
        let dense = format!("[{}1]", r#"{"a":1},"#.repeat(100_000));
        assert!(super::parse(&dense).is_err());
        assert!(super::parse(&serde_json::json!(dense).to_string()).is_ok());
    }

    #[test]
    fn only_half_a_surrogate_pair_is_replaced() {
        let json = r#""\ud83d \udeb4 \ud83d\ud83d\udeb4 \\ud83d \"\u00e9\ud83d""#;
        assert_eq!(
            super::parse(json).unwrap(),
            "\u{fffd} \u{fffd} \u{fffd}🚴 \\ud83d \"é\u{fffd}"
        );
    }
}
