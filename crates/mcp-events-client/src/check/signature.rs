//! Verifies a Standard Webhooks signature. If it is wrong, finds the likely cause by trying the usual mistakes.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use mcp_events::webhook::Secret;
use serde_json::Value;

/// How far a timestamp may be from the clock, either way, in seconds.
pub(super) const TOLERANCE: u64 = 300;

/// A message as it arrived.
#[derive(Debug)]
pub struct Signed<'a> {
    pub id: &'a str,
    pub timestamp: i64,
    pub body: &'a [u8],
    pub signatures: &'a str,
}

impl Signed<'_> {
    /// Verifies the signature and the timestamp. `now` is in Unix seconds. The error describes the likely cause.
    pub fn verify(&self, secret: &Secret, now: i64) -> Result<(), String> {
        if !secret.verify(self.id, self.timestamp, self.body, self.signatures) {
            return Err(format!("no signature matches: {}", self.mistake(secret)));
        }
        let problem = match now.abs_diff(self.timestamp) {
            ..=TOLERANCE => return Ok(()),
            _ if now.abs_diff(self.timestamp / 1000) < 365 * 86_400 => {
                "is in milliseconds, not seconds".into()
            }
            age if self.timestamp < now => {
                format!("is stale: {age} s old, and receivers allow {TOLERANCE}")
            }
            lead => format!("is {lead} s in the future, and receivers allow {TOLERANCE}"),
        };
        Err(format!(
            "the signature matches, but the timestamp {problem}"
        ))
    }

    fn mistake(&self, secret: &Secret) -> &'static str {
        let text = secret.expose();
        let encoded = text.trim_start_matches("whsec_");
        let key = STANDARD.decode(encoded).unwrap_or_default();
        let prefix = format!("{}.{}.", self.id, self.timestamp);
        let tag = |key: &[u8], prefix: &str, body: &[u8]| {
            hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, key),
                &[prefix.as_bytes(), body].concat(),
            )
        };
        let is_there = |tag: hmac::Tag| self.signatures.contains(&STANDARD.encode(tag));
        let signs = |body: &[u8]| is_there(tag(&key, &prefix, body));
        let is_key = |text: &str| is_there(tag(text.as_bytes(), &prefix, self.body));
        let right = tag(&key, &prefix, self.body);
        let hex = mcp_events_util::ids::hex(right.as_ref());

        if is_there(right) {
            "the value is right, but each entry must read v1,<base64>, with only a space between entries"
        } else if self.signatures.contains(&hex)
            || self.signatures.contains(&URL_SAFE_NO_PAD.encode(right))
        {
            "the value is right, but it must be in standard base64 with padding"
        } else if [&text, encoded]
            .into_iter()
            .any(|text| is_key(text) || is_key(text.trim_end_matches('=')))
        {
            "the secret's text was used as the key; the key is the base64-decoded part after whsec_"
        } else if self.body.ends_with(b"\n") && signs(self.body.trim_ascii_end()) {
            "a trailing newline was added to the body after signing (echo adds one; printf does not)"
        } else if ["\n", "\r\n"]
            .into_iter()
            .any(|end| signs(&[self.body, end.as_bytes()].concat()))
        {
            "the body was signed with a trailing newline, which it has since lost"
        } else if spellings(self.body)
            .iter()
            .any(|body| signs(body.as_bytes()))
        {
            "the body was serialized again after signing; sign, send and verify the very same bytes"
        } else if is_there(tag(&key, "", self.body)) {
            "only the body was signed; sign <id>.<timestamp>.<body>"
        } else {
            "it was signed with a different secret, or the id, the timestamp or the body changed after signing"
        }
    }
}

/// Returns the texts that common JSON libraries would produce from this body by parsing and serializing it.
fn spellings(body: &[u8]) -> Vec<String> {
    let Ok(value) = serde_json::from_slice::<Value>(body) else {
        return Vec::new();
    };
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    let layouts = [value, sorted].into_iter().flat_map(|value| {
        // JSON escapes a newline inside a string, so every literal newline here is only layout.
        let pretty = format!("{value:#}");
        let spaced: String = pretty
            .replace(",\n", ", \n")
            .lines()
            .map(str::trim_start)
            .collect();
        let wide = pretty
            .lines()
            .map(|line| format!("{}{line}", &line[..line.len() - line.trim_start().len()]));
        let wide = wide.collect::<Vec<_>>().join("\n");
        [value.to_string(), spaced, wide, pretty]
    });
    layouts.flat_map(|text| [ascii(&text), text]).collect()
}

/// Escapes every character outside ASCII as `\uXXXX`, as Python's `json.dumps` does.
pub(super) fn ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
