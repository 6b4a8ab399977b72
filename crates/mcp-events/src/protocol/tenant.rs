//! The name of a tenant, as a payload or a token gives it.

use std::borrow::Cow;

use serde_json::Value;

use super::json;

/// In bytes. It is part of a key in the store.
const MAX_LENGTH: usize = 256;

/// What [`named_by`] takes, as the rest of a sentence.
pub(crate) const FORM: &str =
    "a whole number, or a text of 1 to 256 bytes with no control character";

/// `7` and `"7"` name one tenant. Anything else than [`FORM`] names none, and so does a list.
pub(crate) fn named_by(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => is_name(text).then_some(Cow::Borrowed(text)),
        Value::Number(_) => {
            let digits = json::canonical(value);
            let is_whole = digits.bytes().all(|it| it.is_ascii_digit() || it == b'-');
            (is_whole && json::is_exact(value)).then_some(Cow::Owned(digits))
        }
        _ => None,
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    (1..=MAX_LENGTH).contains(&text.len()) && !text.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_and_its_digits_are_one_tenant_and_nothing_vague_is_any() {
        let named = |text: &str| named_by(&json::parse(text)).map(Cow::into_owned);
        for text in ["7", "7.0", r#""7""#] {
            assert_eq!(named(text).as_deref(), Some("7"));
        }
        assert_eq!(named("18446744073709551615"), Some(u64::MAX.to_string()));
        let long = format!("{:?}", "x".repeat(257));
        for text in [
            "null",
            "true",
            "7.5",
            "1e30",
            "[7]",
            "{}",
            r#""""#,
            r#""a\u0000""#,
            &long,
        ] {
            assert_eq!(named(text), None, "{text}");
        }
    }
}
