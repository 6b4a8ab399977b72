//! One field of a summary: where in a provider's body it comes from, and the schema that it always fits.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::OneOrMore;

/// The most items of a list that a summary keeps.
const MAX_ITEMS: usize = 100;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    /// JSON Pointers. The first that finds something is used.
    #[serde(default)]
    from: OneOrMore,
    /// In place of `from`: a text with JSON Pointers in braces.
    template: Option<String>,
    /// The default is `string`. A value of another type becomes null.
    #[serde(rename = "type", default)]
    kind: Kind,
    /// For a list: a JSON Pointer into each item.
    #[serde(default)]
    each: String,
    /// For a flag: the value that raises it. Without this, any value but false does.
    equals: Option<Value>,
    /// For a string: it is null unless it starts with this, which is taken off.
    #[serde(default)]
    strip_prefix: String,
    /// What it holds, for a model to read.
    description: Option<String>,
    #[serde(skip)]
    pub(super) is_built_in: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    /// Of strings.
    List,
    /// True or null, never false. So a `not` filter of true skips these, and one of false skips nothing.
    Flag,
}

/// Cuts text and lists, and remembers having done so.
pub(super) struct Scissors {
    pub(super) max_bytes: usize,
    pub(super) used: bool,
}

impl Scissors {
    fn text(&mut self, text: &str) -> Value {
        self.used |= text.len() > self.max_bytes;
        text[..text.floor_char_boundary(self.max_bytes)].into()
    }
}

impl Field {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.from.all().is_empty() == self.template.is_none() {
            return Err("needs one of from and template");
        }
        if self.template.is_some() && self.kind != Kind::String {
            return Err("has a template, so its type must be string");
        }
        let is_pointer = |pointer: &String| pointer.is_empty() || pointer.starts_with('/');
        let are_pointers = self.from.all().iter().chain([&self.each]).all(is_pointer);
        are_pointers
            .then_some(())
            .ok_or("must be read by JSON Pointers, which start with /")
    }

    /// Null where the body has nothing. `None` where it has something of another type.
    pub(super) fn read(&self, body: &Value, scissors: &mut Scissors) -> Option<Value> {
        if let Some(template) = &self.template {
            return Some(fill(template, body).map_or(Value::Null, |text| scissors.text(&text)));
        }
        let Some(found) = self
            .from
            .all()
            .iter()
            .filter_map(|pointer| body.pointer(pointer))
            .find(|found| !found.is_null())
        else {
            return Some(Value::Null);
        };
        match (self.kind, found) {
            (Kind::String, _) => Some(
                text(found)?
                    .strip_prefix(&self.strip_prefix)
                    .map_or(Value::Null, |text| scissors.text(text)),
            ),
            (Kind::Integer, Value::Number(number)) if !number.is_f64() => Some(found.clone()),
            (Kind::Number, Value::Number(_)) | (Kind::Boolean, Value::Bool(_)) => {
                Some(found.clone())
            }
            (Kind::List, Value::Array(items)) => {
                scissors.used |= items.len() > MAX_ITEMS;
                let texts = items
                    .iter()
                    .take(MAX_ITEMS)
                    .filter_map(|item| text(item.pointer(&self.each)?));
                Some(texts.map(|text| scissors.text(&text)).collect())
            }
            (Kind::Flag, _) => Some(json!(
                self.equals
                    .as_ref()
                    .map_or(*found != false, |wanted| found == wanted)
                    .then_some(true)
            )),
            _ => None,
        }
    }

    pub(super) fn schema(&self) -> Value {
        let mut schema = match self.kind {
            Kind::List => json!({ "type": ["array", "null"], "items": { "type": "string" } }),
            _ => json!({ "type": [self.argument_type(), "null"] }),
        };
        if let Some(description) = &self.description {
            schema["description"] = description.as_str().into();
        }
        schema
    }

    /// The JSON Schema type of what a filter compares it with.
    pub(super) fn argument_type(&self) -> &'static str {
        match self.kind {
            Kind::String | Kind::List => "string",
            Kind::Integer => "integer",
            Kind::Number => "number",
            Kind::Boolean | Kind::Flag => "boolean",
        }
    }
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or_else(|| value.as_number().map(ToString::to_string))
}

/// `None` if any pointer finds no text.
fn fill(template: &str, body: &Value) -> Option<String> {
    let parts = template.split(['{', '}']).enumerate();
    parts
        .map(|(index, part)| {
            if index % 2 == 0 {
                Some(part.to_owned())
            } else {
                text(body.pointer(part)?)
            }
        })
        .collect()
}
