//! The rule for one argument of an event type: which values a subscriber may give, and how they are compared.

use std::cmp::Ordering;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::field::Field;
use super::{Filter, Match, items, schema};
use crate::protocol::json;

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) argument: String,
    pub(super) filter: Filter,
    pub(super) field: Field,
    pub(super) is_required: bool,
    accepts: Option<Validator>,
}

impl Rule {
    /// Compiles an argument's filter. The error is the rest of a sentence that starts with "filters".
    pub(super) fn new(argument: &str, filter: Filter, is_required: bool) -> Result<Self, String> {
        let accepts = filter.accepts.as_ref().map(schema::compile).transpose();
        let accepts =
            accepts.map_err(|problem| format!("gives {argument:?} an accepts that {problem}"))?;
        let field = Field::of(&filter);
        let rule = Self {
            argument: argument.into(),
            filter,
            field,
            is_required,
            accepts,
        };
        if let Some(kind) = rule.filter.default.as_ref().and_then(|it| rule.lacks(it)) {
            return Err(format!(
                "gives {argument:?} a default that is not {kind}, which its match needs"
            ));
        }
        Ok(rule)
    }

    /// Refuses a value that the input schema may allow, but that cannot be what a subscriber meant: a blank value for a
    /// required argument, or a value that does not fit the filter's `accepts`.
    pub(super) fn vet(&self, given: &Value) -> Result<(), String> {
        let argument = &self.argument;
        if is_blank(given) {
            return Err(format!("{argument:?} is required, and cannot be {given}"));
        }
        let (Some(validator), Some(accepts)) = (&self.accepts, &self.filter.accepts) else {
            return Ok(());
        };
        for item in items(given) {
            if validator.is_valid(item) {
                continue;
            }
            let Err(problem) = schema::validate(validator, &self.field.normalized(item)) else {
                continue;
            };
            let advice = accepts["description"].as_str().unwrap_or(&problem);
            return Err(format!(
                "{argument:?} cannot be {:.200}: {advice}",
                item.to_string()
            ));
        }
        Ok(())
    }

    /// Adds the filter's `accepts` schema to the argument's property in `input_schema`, for a model to read.
    pub(super) fn advertise(&self, input_schema: &mut Value) {
        let property = input_schema
            .get_mut("properties")
            .and_then(|it| it.get_mut(&self.argument));
        if let (Some(one), Some(Value::Object(property))) = (&self.filter.accepts, property) {
            let one_or_more = json!([one, { "type": "array", "items": one }]);
            property.entry("anyOf").or_insert(one_or_more);
        }
    }

    /// Returns the kind of value that the comparison needs (such as "text") if `wanted` is of another kind.
    /// Returns `None` if `wanted` is usable.
    pub(super) fn lacks(&self, wanted: &Value) -> Option<&'static str> {
        let (kind, is_of_kind): (_, fn(&Value) -> bool) = match self.filter.comparison {
            Match::Equals | Match::Not => return None,
            Match::Prefix | Match::Contains | Match::NotContains | Match::Word | Match::Mention => {
                ("text", Value::is_string)
            }
            Match::Exists => return (!wanted.is_boolean()).then_some("true or false"),
            Match::Gt | Match::Gte | Match::Lt | Match::Lte => ("a number", Value::is_number),
        };
        (!items(wanted).iter().all(is_of_kind)).then_some(kind)
    }

    /// Whether a payload satisfies this rule for the argument value `wanted`, which the field must have normalised.
    pub(super) fn holds(&self, wanted: &Value, payload: &Value) -> bool {
        let comparison = self.filter.comparison;
        if comparison == Match::Exists {
            let is_empty = |it: &Value| it.is_null() || it == "" || items(it).is_empty();
            return *wanted == self.field.found(payload).any(|it| !is_empty(it));
        }
        let compare = |found: &Value, wanted: &Value| {
            let texts = || found.as_str().zip(wanted.as_str());
            let order = || Some(json::compare(found.as_number()?, wanted.as_number()?));
            match comparison {
                Match::Equals | Match::Not | Match::Mention | Match::Exists => {
                    json::same(found, wanted)
                }
                Match::Prefix => texts().is_some_and(|(found, wanted)| found.starts_with(wanted)),
                Match::Contains => texts().is_some_and(|(found, wanted)| found.contains(wanted)),
                Match::NotContains | Match::Word => texts()
                    .is_some_and(|(found, wanted)| !wanted.is_empty() && found.contains(wanted)),
                Match::Gt => order().is_some_and(Ordering::is_gt),
                Match::Gte => order().is_some_and(Ordering::is_ge),
                Match::Lt => order().is_some_and(Ordering::is_lt),
                Match::Lte => order().is_some_and(Ordering::is_le),
            }
        };
        let is_wanted = |found| items(wanted).iter().any(|wanted| compare(found, wanted));
        let found = self.field.values(payload);
        let is_any_wanted = found.iter().any(is_wanted);
        is_any_wanted != matches!(comparison, Match::Not | Match::NotContains)
    }
}

/// Whether a value is null, `""`, or a list of nothing but `""`, including the empty list. Models and generated clients
/// send these for an argument that they mean to leave out.
pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || items(value).iter().all(|item| item == "")
}

#[cfg(test)]
mod tests {
    use super::Match::*;
    use super::*;

    #[test]
    fn each_comparison_handles_arrays_and_missing_fields() {
        let payload = json!({ "n": 1.0, "text": "hello world", "labels": ["bug", "ui"], "user": { "id": 7 }, "none": null, "blank": "", "empty": [], "off": false, "note": "cc @adam" });
        for (field, comparison, wanted, expected) in [
            ("/n", Equals, json!(1), true),
            ("/n", Equals, json!("1"), false),
            ("/user/id", Equals, json!([6, 7]), true),
            ("/labels", Equals, json!("ui"), true),
            ("/labels", Equals, json!("UI"), false),
            ("/labels", Not, json!(["ui", "docs"]), false),
            ("/labels", Not, json!(["docs"]), true),
            ("/text", Prefix, json!("hello"), true),
            ("/text", Prefix, json!("world"), false),
            ("/text", Contains, json!(["nope", "o w"]), true),
            ("/n", Contains, json!("1"), false),
            ("/absent", Equals, json!(null), false),
            ("/absent", Prefix, json!(""), false),
            ("/absent", Not, json!("x"), true),
            ("/text", NotContains, json!(["nope", "o w"]), false),
            ("/text", NotContains, json!(["nope", ""]), true),
            ("/labels", NotContains, json!("bu"), false),
            ("/absent", NotContains, json!("x"), true),
            ("/text", Word, json!(["hell", "world"]), true),
            ("/text", Word, json!(["hell", " "]), false),
            ("/note", Mention, json!(["@adam"]), true),
            ("/note", Mention, json!(["ada", "cc"]), false),
            ("/off", Exists, json!(true), true),
            ("/labels", Exists, json!(false), false),
            ("/none", Exists, json!(true), false),
            ("/blank", Exists, json!(false), true),
            ("/empty", Exists, json!(false), true),
            ("/absent", Exists, json!(false), true),
            ("/n", Gte, json!(1), true),
            ("/n", Gt, json!(1), false),
            ("/n", Lte, json!(1), true),
            ("/n", Lt, json!([1, 1.5]), true),
            ("/user/id", Lt, json!(7), false),
            ("/text", Gte, json!(0), false),
            ("/absent", Lt, json!(9), false),
        ] {
            let rule = Rule::new("a", Filter::new(field, comparison), false).unwrap();
            assert_eq!(
                rule.holds(&rule.field.normalized(&wanted), &payload),
                expected,
                "{field} {comparison:?} {wanted}"
            );
        }
    }
}
