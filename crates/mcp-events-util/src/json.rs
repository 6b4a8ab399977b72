//! JSON that passes through us. Its values stay text, so a number keeps its digits.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// An object's members, in their order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members(IndexMap<String, Box<RawValue>>);

impl Members {
    /// `None` if it is no JSON object.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(AsRef::as_ref)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `None` if it is absent, or of another type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    /// A member that should be an object. Anything else gives an empty one.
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

    /// On one line.
    pub fn line(&self) -> String {
        one_line(&serde_json::to_string(self).expect("it has only string keys"))
    }
}

/// Half of a surrogate pair, as JavaScript leaves when it cuts an emoji, becomes U+FFFD.
pub fn parse(json: &str) -> serde_json::Result<Value> {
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

/// In JSON these characters can only be white space.
pub fn one_line(json: &str) -> String {
    json.replace(['\n', '\r', '\t'], " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_half_a_surrogate_pair_is_replaced() {
        let json = r#""\ud83d \udeb4 \ud83d\ud83d\udeb4 \\ud83d \"\u00e9\ud83d""#;
        assert_eq!(
            super::parse(json).unwrap(),
            "\u{fffd} \u{fffd} \u{fffd}🚴 \\ud83d \"é\u{fffd}"
        );
    }
}
