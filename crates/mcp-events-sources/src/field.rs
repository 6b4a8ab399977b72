//! One field of a summary, which is an event's `data`: where a provider's body has the field, and its schema.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Item, OneOrMore};

/// The most items of a list that a summary keeps.
const MAX_ITEMS: usize = 100;
/// A `json` field is kept whole if it is at most this many times the limit for a text.
const WHOLE: usize = 16;
/// The deepest nesting that a `json` field keeps: half of what an event's data may have.
const MAX_DEPTH: usize = 32;
/// In place of a pointer, these give the item's id and kind.
const ID: &str = "#id";
const KIND: &str = "#kind";

/// One field of an event's `data`, and where a body has it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// A JSON Pointer into the body, or a list of which the first that finds something is used. `#id` and `#kind` stand
    /// for the body's id and kind.
    #[serde(default)]
    from: OneOrMore,
    /// In place of `from`, a text with JSON Pointers in braces.
    template: Option<String>,
    /// The field's type. The default is `string`. A value of another type is logged, and becomes null.
    #[serde(rename = "type", default)]
    kind: Kind,
    /// For a list, a JSON Pointer into each item.
    #[serde(default)]
    each: String,
    /// For a list, collects what each pointer in `from` finds.
    #[serde(default)]
    gather: bool,
    /// For a flag, the value that makes it true. By default, any value but false does.
    equals: Option<Value>,
    /// For a string, a prefix to take off. A string without the prefix becomes null.
    #[serde(default)]
    strip_prefix: String,
    /// Leaves the field out of the data when it is null.
    #[serde(default)]
    pub(super) omit_null: bool,
    /// What the field holds, for a model to read.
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
    /// A list of strings.
    List,
    /// True or null, and never false. With a `not` filter on it, an argument of true skips the flagged events, and
    /// false skips nothing.
    Flag,
    /// Any value, cut to fit.
    Json,
}

/// Truncates texts and lists, and records in `used` whether anything was cut.
pub(super) struct Truncation {
    pub(super) max_bytes: usize,
    pub(super) used: bool,
}

impl Truncation {
    fn text(&mut self, text: &str) -> Value {
        self.used |= text.len() > self.max_bytes;
        text[..text.floor_char_boundary(self.max_bytes)].into()
    }

    fn json(&mut self, value: &Value) -> Value {
        let is_small = value.to_string().len() <= self.max_bytes * WHOLE;
        let mut truncation = Self {
            max_bytes: if is_small { usize::MAX } else { self.max_bytes },
            used: false,
        };
        let value = truncation.prune(value, MAX_DEPTH);
        self.used |= truncation.used;
        value
    }

    /// Returns a copy of the value, truncated to fit. With the usual `max_bytes`, it keeps 100 items of a list and
    /// 1,000 members of an object.
    fn prune(&mut self, value: &Value, depth: usize) -> Value {
        let room = |share: usize| {
            if depth == 0 {
                0
            } else {
                self.max_bytes / share
            }
        };
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                let room = room(40);
                self.used |= items.len() > room;
                items
                    .iter()
                    .take(room)
                    .map(|item| self.prune(item, depth - 1))
                    .collect()
            }
            Value::Object(members) => {
                let room = room(4);
                self.used |= members.len() > room;
                let kept = members.iter().take(room);
                kept.map(|(name, member)| (name, self.prune(member, depth - 1)))
                    .collect()
            }
            other => other.clone(),
        }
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
        if self.gather && self.kind != Kind::List {
            return Err("has gather, so its type must be list");
        }
        let is_pointer = |pointer: &String| pointer.is_empty() || pointer.starts_with('/');
        let pointers = self
            .from
            .all()
            .iter()
            .filter(|from| ![ID, KIND].contains(&from.as_str()));
        let are_pointers = pointers.chain([&self.each]).all(is_pointer);
        are_pointers
            .then_some(())
            .ok_or("must be read by JSON Pointers, which start with /")
    }

    /// Returns the field's JSON Pointers, including those in its template. An unclosed brace is returned with the text
    /// after it, so that the caller's check of the pointers fails.
    pub(super) fn pointers(&self) -> Vec<&str> {
        let from = self
            .from
            .all()
            .iter()
            .map(String::as_str)
            .filter(|it| ![ID, KIND].contains(it));
        let template = self.template.as_deref().unwrap_or_default();
        let unclosed = template
            .rfind('{')
            .map(|at| &template[at..])
            .filter(|rest| !rest.contains('}'));
        let in_braces = template.split(['{', '}']).skip(1).step_by(2);
        from.chain([self.each.as_str()])
            .chain(unclosed)
            .chain(in_braces)
            .collect()
    }

    /// Reads the field's value from an item. Returns null if the body has nothing there, and `None` if the body has a
    /// value of another type.
    pub(super) fn read(&self, item: &Item<'_>, truncation: &mut Truncation) -> Option<Value> {
        if let Some(template) = &self.template {
            return Some(
                fill(template, &item.value).map_or(Value::Null, |text| truncation.text(&text)),
            );
        }
        let Some(found) = self.find(item) else {
            return Some(Value::Null);
        };
        let found = found.as_ref();
        match (self.kind, found) {
            (Kind::String, _) => Some(
                text(found)?
                    .strip_prefix(&self.strip_prefix)
                    .map_or(Value::Null, |text| truncation.text(text)),
            ),
            (Kind::Integer, Value::Number(number)) if !number.is_f64() => Some(found.clone()),
            (Kind::Number, Value::Number(_)) | (Kind::Boolean, Value::Bool(_)) => {
                Some(found.clone())
            }
            (Kind::List, Value::Array(items)) => {
                truncation.used |= items.len() > MAX_ITEMS;
                let texts = items
                    .iter()
                    .take(MAX_ITEMS)
                    .filter_map(|item| text(item.pointer(&self.each)?));
                Some(texts.map(|text| truncation.text(&text)).collect())
            }
            (Kind::Flag, _) => Some(json!(
                self.equals
                    .as_ref()
                    .map_or(*found != false, |wanted| found == wanted)
                    .then_some(true)
            )),
            (Kind::Json, _) => Some(truncation.json(found)),
            _ => None,
        }
    }

    fn find<'a>(&self, item: &'a Item<'_>) -> Option<Cow<'a, Value>> {
        let at = |from: &String| match from.as_str() {
            ID => Some(Cow::Owned(item.id.as_deref()?.into())),
            KIND if item.kind.is_empty() => None,
            KIND => Some(Cow::Owned(item.kind.as_str().into())),
            pointer => item
                .value
                .pointer(pointer)
                .filter(|it| !it.is_null())
                .map(Cow::Borrowed),
        };
        let mut found = self.from.all().iter().filter_map(at).peekable();
        if self.gather && found.peek().is_some() {
            return Some(Cow::Owned(found.map(Cow::into_owned).collect()));
        }
        found.next()
    }

    pub(super) fn schema(&self) -> Value {
        let mut schema = match self.kind {
            Kind::List => json!({ "type": ["array", "null"], "items": { "type": "string" } }),
            Kind::Json => json!({}),
            _ => json!({ "type": [self.argument_type(), "null"] }),
        };
        if let Some(description) = &self.description {
            schema["description"] = description.as_str().into();
        }
        schema
    }

    /// Returns the JSON Schema type of the argument that a filter compares this field with.
    pub(super) fn argument_type(&self) -> &'static str {
        match self.kind {
            Kind::String | Kind::List | Kind::Json => "string",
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

/// Fills in a template from the body. Returns `None` if any pointer finds neither a string nor a number.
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
