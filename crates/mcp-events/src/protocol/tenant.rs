//! Tenants, and how a payload or a token names one.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json;

/// The longest tenant name, in bytes. There is a limit because the name is part of a key in the store.
const MAX_LENGTH: usize = 256;

/// Describes the values that [`named_by`] accepts, for error messages of the form "must be ...".
pub(crate) const FORM: &str =
    "a whole number, or a text of 1 to 256 bytes with no control character";

/// One customer of an app. Its name is never empty, so the store can use the empty text for no tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Tenant(Arc<str>);

impl Tenant {
    /// Returns the tenant of this name, or `None` unless the name is 1 to 256 bytes with no control character.
    pub(crate) fn new(name: &str) -> Option<Self> {
        is_name(name).then(|| Self(name.into()))
    }
}

impl Deref for Tenant {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<Tenant> for String {
    fn from(tenant: Tenant) -> Self {
        (*tenant).into()
    }
}

/// Returns the tenant name that a JSON value stands for. `7` and `"7"` name the same tenant. A value that does not fit
/// [`FORM`], such as a list, gives `None`.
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

fn is_name(text: &str) -> bool {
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
