//! Locates a value in a request: in its body, or in a header.

use std::collections::HashMap;
use std::fmt;

use http::{HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The characters that separate the values in one header. None of them occurs in hex or base64.
const DELIMITERS: [char; 3] = [',', ';', ' '];

/// A JSON Pointer, such as `/data/id`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pointer(String);

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with('/') {
            let guess = text.trim_start_matches(['$', '.']).replace('.', "/");
            return Err(format!("{text:?} is no JSON Pointer; write \"/{guess}\""));
        }
        if text
            .split('~')
            .skip(1)
            .any(|rest| !rest.starts_with(['0', '1']))
        {
            return Err(format!(
                "{text:?} is no JSON Pointer; in a name, write ~0 for ~ and ~1 for /"
            ));
        }
        Ok(Self(text))
    }
}

impl Pointer {
    /// Returns the pointer as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = String> {
        let steps = self.0.split('/').skip(1);
        steps.map(|step| step.replace("~1", "/").replace("~0", "~"))
    }

    /// Returns the JSON at this pointer, exactly as the sender wrote it.
    pub(super) fn find<'a>(&self, mut json: &'a RawValue) -> Option<&'a RawValue> {
        for step in self.steps() {
            json = if json.get().starts_with('[') {
                let items: Vec<&RawValue> = serde_json::from_str(json.get()).ok()?;
                items.get(index(&step)?)?
            } else {
                let members: HashMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
                members.get(&step)?
            };
        }
        Some(json)
    }
}

/// Parses a step as an array index. RFC 6901, section 4, allows no sign and no leading zero.
fn index(step: &str) -> Option<usize> {
    let index: usize = step.parse().ok()?;
    (index.to_string() == step).then_some(index)
}

/// The name of a header.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Header {
    name: HeaderName,
    /// In the sender's own case, for messages.
    written: String,
}

impl TryFrom<String> for Header {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        match written.parse() {
            Ok(name) => Ok(Self { name, written }),
            Err(_) => Err(format!("{written:?} is not the name of a header")),
        }
    }
}

impl PartialEq for Header {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl Header {
    pub(super) fn value<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        std::str::from_utf8(headers.get(&self.name)?.as_bytes()).ok()
    }

    /// Returns each of the header's values that starts with the prefix, without the prefix. For example, with the
    /// prefix `v1=`, the header `t=1,v1=a,v1=b` gives `a` and `b`.
    pub(super) fn values_after<'a>(&self, prefix: &str, headers: &'a HeaderMap) -> Vec<&'a str> {
        let mut values = Vec::new();
        for line in headers.get_all(&self.name) {
            let line = line.to_str().unwrap_or_default();
            let later = line.match_indices(DELIMITERS).map(|(at, _)| at + 1);
            for start in [0].into_iter().chain(later) {
                if let Some(rest) = line[start..].strip_prefix(prefix) {
                    values.extend(rest.split(DELIMITERS).next());
                }
            }
        }
        values
    }
}

/// A JSON Pointer into the body, or a header.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"write a JSON Pointer such as "/id", or { header = "Name" }"#
)]
pub enum Place {
    /// In the body.
    Body(Pointer),
    /// In a header.
    Header {
        /// The header's name.
        header: Header,
        /// Where the header has several values, what stands before this one, such as `t=`.
        prefix: Option<String>,
    },
}

impl Place {
    /// Returns the string, or the number's digits, at this place. Returns `None` for any other value or
    /// an empty string.
    pub(super) fn text(&self, headers: &HeaderMap, body: &RawValue) -> Option<String> {
        let text = match self {
            Self::Body(pointer) => scalar(pointer.find(body)?)?,
            Self::Header {
                header,
                prefix: None,
            } => header.value(headers)?.into(),
            Self::Header {
                header,
                prefix: Some(prefix),
            } => (*header.values_after(prefix, headers).first()?).into(),
        };
        Some(text).filter(|text| !text.is_empty())
    }
}

/// Returns the text of a JSON string, or the digits of a number. Returns `None` for any other value.
pub(super) fn scalar(json: &RawValue) -> Option<String> {
    let text = json.get();
    if text.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        Some(text.into())
    } else {
        serde_json::from_str(text).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_has_no_sign_and_no_leading_zero() {
        let list: &RawValue = serde_json::from_str("[5,6]").unwrap();
        for (pointer, found) in [
            ("/0", Some("5")),
            ("/1", Some("6")),
            ("/01", None),
            ("/+1", None),
        ] {
            let pointer = Pointer(pointer.into());
            assert_eq!(pointer.find(list).map(RawValue::get), found, "{pointer:?}");
        }
    }
}
