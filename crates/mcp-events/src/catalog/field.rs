//! The place in a payload that a filter looks at, and the form in which its text is compared.

use std::borrow::Cow;

use serde_json::Value;

use super::{Filter, Match, items, words};
use crate::protocol::json;

/// JSON Pointers into a payload, with the normalisation to apply there. Filters with equal fields see the
/// same values in a payload, so the router's index looks up each distinct field only once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub(super) pointers: Vec<String>,
    pub(super) ignores_case: bool,
    trim: Vec<String>,
    form: Form,
}

/// What a payload's text is turned into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    Text,
    /// See [`words::spaced`].
    Words,
    /// A list of the logins that it mentions.
    Mentions,
}

impl Field {
    pub(super) fn of(filter: &Filter) -> Self {
        let mut trim = filter.trim.clone();
        if filter.ignore_case {
            trim = trim.iter().map(|text| fold(text)).collect();
        }
        let form = match filter.comparison {
            Match::Word => Form::Words,
            Match::Mention => Form::Mentions,
            _ => Form::Text,
        };
        if form == Form::Mentions {
            trim.push("@".into());
        }
        Self {
            pointers: [std::slice::from_ref(&filter.field), &filter.or_fields].concat(),
            ignores_case: filter.ignore_case,
            trim,
            form,
        }
    }

    /// Returns the payload's normalised values at this field: one value, an array's items, or nothing if it is missing.
    pub(crate) fn values<'a>(&self, payload: &'a Value) -> Cow<'a, [Value]> {
        if let ([pointer], true) = (&self.pointers[..], self.is_exact()) {
            return Cow::Borrowed(json::at(payload, pointer).map(items).unwrap_or_default());
        }
        let found = self.found(payload).flat_map(items);
        if self.form == Form::Mentions {
            let logins = found.filter_map(Value::as_str).flat_map(words::mentions);
            return logins.map(|it| self.normalized(&it.into())).collect();
        }
        found.map(|value| self.normalized(value)).collect()
    }

    /// Returns what each pointer finds, as it is written.
    pub(super) fn found<'a>(&self, payload: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.pointers.iter().filter_map(|it| json::at(payload, it))
    }

    /// Whether text is compared just as it is written.
    pub(super) fn is_exact(&self) -> bool {
        !self.ignores_case && self.trim.is_empty() && self.form == Form::Text
    }

    /// Applies this field's normalisation to an argument or to a payload's value.
    pub(super) fn normalized(&self, value: &Value) -> Value {
        match value {
            Value::String(text) if self.ignores_case => self.formed(&fold(text)),
            Value::String(text) => self.formed(text),
            Value::Array(items) => items.iter().map(|item| self.normalized(item)).collect(),
            other => other.clone(),
        }
    }

    fn formed(&self, text: &str) -> Value {
        match self.form {
            Form::Words => words::spaced(self.trimmed(text)).into(),
            Form::Text | Form::Mentions => self.trimmed(text).into(),
        }
    }

    /// Strips each `trim` text from both ends of `text`. A strip that would leave the text empty is skipped, because
    /// `contains` would find an empty text everywhere.
    fn trimmed<'a>(&self, mut text: &'a str) -> &'a str {
        for decoration in &self.trim {
            text = text
                .strip_prefix(decoration)
                .filter(|rest| !rest.is_empty())
                .unwrap_or(text);
            text = text
                .strip_suffix(decoration)
                .filter(|rest| !rest.is_empty())
                .unwrap_or(text);
        }
        text
    }
}

/// Folds a text's case, so that texts which differ only in case become equal.
///
/// The text is converted by way of upper case, because some letters have several lower-case forms: `ς` and `σ`, `ß` and
/// `ss`.
pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let letters = text
        .chars()
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase);
    let folded: String = letters.flat_map(char::to_lowercase).collect();
    // Lower-casing the Turkish `İ` gives `i` and a combining dot. Drop the dot.
    folded.replace("i\u{307}", "i")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Match;

    #[test]
    fn case_is_folded_in_any_script() {
        for (one, other) in [
            ("Example-Org/Hinge", "example-org/hinge"),
            ("ПРИВЕТ", "привет"),
            ("ΟΔΟΣ", "οδος"),
            ("Straße", "STRASSE"),
            ("GROẞ", "groß"),
            ("İSTANBUL", "istanbul"),
            ("ÉCOLE", "école"),
        ] {
            assert_eq!(fold(one), fold(other), "{one}");
        }
        assert_ne!(fold("école"), fold("ecole"));
    }

    #[test]
    fn decoration_comes_off_either_end_but_is_not_all_that_is_left() {
        let filter = Filter::new("/a", Match::Equals)
            .ignore_case(true)
            .trim(["@", "[Bot]"]);
        let given = json!(["@Ada", "Renovate[bot]", "a@b", "@", 7]);
        assert_eq!(
            Field::of(&filter).normalized(&given),
            json!(["ada", "renovate", "a@b", "@", 7])
        );
    }
}
