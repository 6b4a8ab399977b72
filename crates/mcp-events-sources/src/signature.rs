//! A description of how a sender signs with HMAC-SHA256, and the check of a request against it.

use std::time::Duration;

use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, STANDARD_PAD_INDIFFERENT};
use http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use mcp_events_util::span::Span;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::place::{Header, Place};

/// Slack, Stripe and Standard Webhooks all advise five minutes.
const TOLERANCE: Duration = Duration::from_secs(300);

/// How a sender signs with HMAC-SHA256.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// The header that has the signature. It may have several, separated by commas, semicolons or spaces, and one right
    /// signature is enough.
    pub(super) header: Header,
    /// What stands before each signature, such as `sha256=`.
    #[serde(default)]
    prefix: String,
    /// How the signature is written. The default is `hex`.
    #[serde(default)]
    encoding: Encoding,
    /// What is signed: a text with `{body}`, and any of `{header.Name}` and `{timestamp}`. The default is `{body}`.
    #[serde(default)]
    signed: Template,
    /// Whether the key is the secret's own text, or the secret decoded from base64 after any `whsec_`. The default is
    /// `text`.
    #[serde(default)]
    key: Key,
    /// Where the time of sending is: a JSON Pointer, `{ header = "Name" }` or `{ header = "Name", prefix = "t=" }`. The
    /// time must be part of `signed`, in Unix seconds, milliseconds or RFC 3339.
    timestamp: Option<Place>,
    /// How far the time of sending may be from the server's clock. The default is `5m`.
    tolerance: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Hex,
    Base64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Key {
    #[default]
    Text,
    Base64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Body,
    Timestamp,
    Header(Header),
}

impl Signature {
    /// Checks that the settings are consistent and safe. The error completes a sentence that starts with "signature".
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let signs = |part: Part| self.signed.0.contains(&part);
        match &self.timestamp {
            Some(Place::Header { header, .. })
                if signs(Part::Timestamp) || signs(Part::Header(header.clone())) =>
            {
                Ok(())
            }
            Some(Place::Header { .. }) => Err(
                "has a timestamp that is not signed, so anyone could change it; put {timestamp} in signed",
            ),
            _ if signs(Part::Timestamp) => {
                Err(r#"signs {timestamp}, so it needs timestamp = { header = "Name" }"#)
            }
            None if self.tolerance.is_some() => Err("has a tolerance, so it needs a timestamp"),
            None | Some(Place::Body(_)) => Ok(()),
        }
    }

    /// Returns the HMAC key for a secret, or `None` if the secret should be base64 and is not.
    pub(crate) fn key(&self, secret: &str) -> Option<hmac::Key> {
        let bytes = match self.key {
            Key::Text => secret.into(),
            Key::Base64 => {
                let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
                STANDARD_PAD_INDIFFERENT.decode(encoded).ok()?
            }
        };
        Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
    }

    /// Checks that the request is signed with one of the keys, and that its timestamp, if it needs one, is recent. The
    /// error names the likely mistake.
    pub(super) fn verify(
        &self,
        keys: &[hmac::Key],
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<(), String> {
        let pieces = self.signed_pieces(headers, body)?;
        let given = self.header.values_after(&self.prefix, headers);
        let mut tags = Vec::new();
        for key in keys {
            let mut context = hmac::Context::with_key(key);
            pieces.iter().for_each(|piece| context.update(piece));
            let tag = context.sign();
            if self.encoding.any_is(&given, tag) {
                return self.check_time(headers, body, now);
            }
            tags.push(tag);
        }
        Err(self.diagnose(keys, &tags, headers, body))
    }

    fn signed_pieces<'a>(
        &'a self,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Result<Vec<&'a [u8]>, String> {
        let mut pieces = Vec::new();
        for part in &self.signed.0 {
            let (header, prefix) = match (part, &self.timestamp) {
                (Part::Text(text), _) => {
                    pieces.push(text.as_bytes());
                    continue;
                }
                (Part::Header(header), _) => (header, &None),
                (Part::Timestamp, Some(Place::Header { header, prefix })) => (header, prefix),
                // `check` allows `{timestamp}` only from a header.
                (Part::Body | Part::Timestamp, _) => {
                    pieces.push(body);
                    continue;
                }
            };
            let value = match prefix {
                Some(prefix) => header.values_after(prefix, headers).first().copied(),
                None => header.value(headers),
            };
            let what = prefix
                .as_ref()
                .map_or(String::new(), |it| format!("{it} in its "));
            let missing =
                || format!("it has no {what}{header} header, which its signature must cover");
            pieces.push(value.ok_or_else(missing)?.as_bytes());
        }
        Ok(pieces)
    }

    fn check_time(&self, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Result<(), String> {
        let Some(place) = &self.timestamp else {
            return Ok(());
        };
        let body = match place {
            Place::Body(_) => serde_json::from_slice(body).unwrap_or(RawValue::NULL),
            Place::Header { .. } => RawValue::NULL,
        };
        let Some(sent) = place
            .text(headers, body)
            .and_then(|text| super::time(&text))
        else {
            return Err(
                "its signature is right, but its timestamp is missing or cannot be read".into(),
            );
        };
        let tolerance = self.tolerance.map_or(TOLERANCE, |span| span.0);
        if sent.as_second().abs_diff(now.as_second()) > tolerance.as_secs() {
            let tolerance = SignedDuration::try_from(tolerance).unwrap_or_default();
            return Err(format!(
                "its signature is right, but its timestamp is more than {tolerance:#} off; it is a replay, or a clock is wrong"
            ));
        }
        Ok(())
    }

    /// Explains why a signature was refused. The explanation tells a sender more than that the signature is wrong only
    /// if the request holds a correct HMAC, which takes the secret.
    fn diagnose(
        &self,
        keys: &[hmac::Key],
        tags: &[hmac::Tag],
        headers: &HeaderMap,
        body: &[u8],
    ) -> String {
        let Self {
            header,
            prefix,
            encoding,
            ..
        } = self;
        let given = header.values_after(prefix, headers);
        let (other, other_name) = match encoding {
            Encoding::Hex => (Encoding::Base64, "base64"),
            Encoding::Base64 => (Encoding::Hex, "hex"),
        };
        if tags.iter().any(|&tag| other.any_is(&given, tag)) {
            return format!("its signature is right, but its encoding is {other_name}");
        }
        // Try each value without its prefix, by taking what follows the last `=` that is not padding.
        let endings = header.values_after("", headers).into_iter();
        let endings =
            Vec::from_iter(endings.filter_map(|it| it.trim_end_matches('=').rsplit('=').next()));
        if tags.iter().any(|&tag| encoding.any_is(&endings, tag)) {
            return format!("its signature is right, but the prefix before it is not {prefix:?}");
        }
        if given.is_empty() {
            return format!("its {header} header has no signature with the prefix {prefix:?}");
        }
        if self.signed.0.len() > 1
            && keys
                .iter()
                .any(|key| encoding.any_is(&given, hmac::sign(key, body)))
        {
            return "its signature is of the body alone, and the source expects more to be signed"
                .into();
        }
        "its signature does not match the source's secret; the two secrets differ, or a proxy changed the body".into()
    }
}

impl Encoding {
    /// Whether any of the given signatures is `tag` in this encoding. Each comparison takes constant time.
    fn any_is(self, given: &[&str], tag: hmac::Tag) -> bool {
        let expected = match self {
            Self::Hex => mcp_events_util::ids::hex(tag.as_ref()),
            Self::Base64 => STANDARD_NO_PAD.encode(tag),
        };
        given.iter().any(|given| {
            let given = match self {
                Self::Hex => given.to_ascii_lowercase(),
                Self::Base64 => given.trim_end_matches('=').to_owned(),
            };
            constant_time::verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok()
        })
    }
}

impl Default for Template {
    fn default() -> Self {
        Self(vec![Part::Body])
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').ok_or("it has a { with no }")?;
            parts.push(Part::Text(before.into()));
            parts.push(match (name, name.strip_prefix("header.")) {
                ("body", _) => Part::Body,
                ("timestamp", _) => Part::Timestamp,
                (_, Some(header)) => Part::Header(header.to_owned().try_into()?),
                _ => {
                    return Err(format!(
                        "it has {{{name}}}; write {{body}}, {{timestamp}} or {{header.Name}}"
                    ));
                }
            });
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        parts.retain(|part| *part != Part::Text(String::new()));
        if !parts.contains(&Part::Body) {
            return Err("it signs no {body}, so anyone could change the body".into());
        }
        Ok(Self(parts))
    }
}
